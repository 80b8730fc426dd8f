"""Turns a vectorized loop of a GPU kernel into wide loads, unrolled arithmetic and wide stores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.arith.polynomial import Poly
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import FALSE, TRUE, ZERO, Address, Buffer, Call, Const, Expr, Load, Var, equal
from tex.ir.function import LoopFunction
from tex.ir.stmt import Allocate, Body, Evaluate, For, If, Let, Produce, Stmt, Store, VectorCopy
from tex.ir.visit import (
    loads_in,
    map_bodies,
    map_expressions,
    post_order,
    reads_of,
    replace_loads,
    substitute,
    walk,
    writes_of,
)
from tex.lowering.passes.guards import guarded
from tex.lowering.scopes import ScopedRewriter, in_kernel, is_vectorized
from tex.target import VECTOR_BYTES
from tex.tensor.accesses import guarded_loads


def vectorize(function: LoopFunction) -> LoopFunction:
    return _Vectorizer().function(function)


class _Vectorizer(ScopedRewriter):
    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if not any(map(is_vectorized, walk((stmt,)))):
            return [stmt]
        if not (isinstance(stmt, For) and stmt.kind == "vectorized" and in_kernel(analyzer)):
            return super().statement(stmt, analyzer)
        match stmt.body:
            case (For(extent=extent) as inner,) if (
                stmt.var not in extent.variables and inner.kind != "vectorized" and extent.pure
            ):
                # The lanes are independent, so they can go innermost.
                sunk = replace(inner, body=(replace(stmt, body=inner.body),))
                return self.statement(sunk, analyzer)
        if (pieces := _unswitched(stmt) or _values_first(stmt)) is not None:
            return self.body(pieces, analyzer)
        (loop,) = super().statement(stmt, analyzer)
        assert isinstance(loop, For)
        return _Lanes(loop, analyzer).statements()


def _values_first(loop: For) -> Body | None:
    """Atomic updates in a loop of their own, since each would hold back the loads after it."""
    match loop.body:
        case (Evaluate(Call("atomic_add", (Address(buffer, (offset,)), value)) as call) as stmt,):
            if any(each.buffer is buffer for each in loads_in([offset, value])):
                return None
        case _:
            return None
    held = Buffer(f"{buffer.name}.lanes", value.dtype, (loop.extent,), None, "local", VECTOR_BYTES)
    lane = Load(held, [loop.var])
    update = replace(stmt, value=call.with_args((call.args[0], lane)))
    return (
        Allocate(held),
        replace(loop, body=(Store(lane, value, origin=stmt.origin),)),
        replace(loop, body=(update,), kind="unrolled"),
    )


def _unswitched(loop: For) -> Body | None:
    """A loop for each statement, with the guards that all lanes agree on outside it."""
    statements = list(walk(loop.body))
    targets = [place for stmt in statements for place in writes_of(stmt)]
    written = {place.buffer for place in targets}

    def is_common(stmt: Stmt) -> bool:
        if not isinstance(stmt, If) or loop.var in stmt.condition.variables:
            return False
        return written.isdisjoint(load.buffer for load in loads_in([stmt.condition]))

    if not any(map(is_common, loop.body)) or any(isinstance(s, Let | Allocate) for s in loop.body):
        return None
    if len(loop.body) > 1 and any(loop.var not in place.variables for place in targets):
        # A running value goes from each lane to the next.
        return None

    def looped(body: Body) -> Body:
        return (replace(loop, body=body),) if body else ()

    return tuple(
        map_bodies(stmt, looped) if is_common(stmt) else replace(loop, body=(stmt,))
        for stmt in loop.body
    )


def _certain(body: Body) -> Iterator[Stmt]:
    """The statements that run once in every iteration."""
    for stmt in body:
        if isinstance(stmt, Produce):
            yield from _certain(stmt.body)
        elif isinstance(stmt, Store | Let):
            yield stmt


class _Lanes:
    def __init__(self, loop: For, outside: Analyzer) -> None:
        assert isinstance(loop.extent, Const)
        self._loop, self._outside, self._count = loop, outside, int(loop.extent.value)
        self._inside = outside.with_range(loop.var, loop.start, loop.extent)
        self._statements = list(walk(loop.body))
        self._inner = {stmt.var for stmt in self._statements if isinstance(stmt, For | Let)}
        self._written = {place.buffer for stmt in self._statements for place in writes_of(stmt)}
        self._private = {stmt.buffer for stmt in self._statements if isinstance(stmt, Allocate)}

    def statements(self) -> list[Stmt]:
        match self._loop.body:
            case (Store(target, Load() as source),) if direct := self._direct(target, source):
                return direct
        loads, stores = self._wide_accesses()
        registers = {
            place: Buffer(
                f"{place.buffer.name}.lanes",
                place.dtype,
                (self._loop.extent,),
                None,
                "local",
                VECTOR_BYTES,
            )
            for place in (*loads, *stores)
        }
        lanes = {place: Load(buffer, [self._loop.var]) for place, buffer in registers.items()}
        result: list[Stmt] = [Allocate(buffer) for buffer in registers.values()]
        for place, guard in loads.items():
            copies = tuple(self._copies(lanes[place], place))
            result += guarded([] if guard is TRUE else [guard], copies)
        body = map_expressions(
            self._loop.body, lambda expr: replace_loads(expr, lambda load: lanes.get(load, load))
        )
        result.append(replace(self._loop, body=body, kind="unrolled"))
        for place in stores:
            result += self._copies(place, lanes[place])
        return result

    def _direct(self, target: Load, source: Load) -> list[Stmt]:
        """A plain copy needs no registers in between."""
        widths = [self._width(place) for place in (target, source)]
        both_local = target.buffer.scope == source.buffer.scope == "local"
        if both_local or widths[0] != widths[1] or widths[0] == 1:
            return []
        locals_ = [place for place in (target, source) if place.buffer.scope == "local"]
        if not all(self._aligned(place, widths[0]) is TRUE for place in locals_):
            return []
        # A side that is always aligned keeps its wide access when the other has to do without.
        sure = [self._aligned(place, widths[0]) is TRUE for place in (target, source)]
        return self._copies(target, source) if locals_ or sure[0] == sure[1] else []

    def _wide_accesses(self) -> tuple[dict[Load, Expr], list[Load]]:
        """Loads, each with its guard, and stores that can be moved out of the loop."""
        touched: dict[Buffer, set[Load]] = {}
        for stmt in self._statements:
            for place in (*reads_of(stmt), *writes_of(stmt)):
                touched.setdefault(place.buffer, set()).add(place)

        def movable(place: Load) -> bool:
            alone = place.buffer not in self._written or len(touched[place.buffer]) == 1
            own = place.buffer.scope == "local" or place.buffer in self._private
            return alone and not own and self._width(place) > 1

        certain = list(_certain(self._loop.body))
        stores = list(dict.fromkeys(p for stmt in certain for p in writes_of(stmt) if movable(p)))
        guards: dict[Load, list[Expr | None]] = {}
        for stmt in certain:
            assert isinstance(stmt, Store | Let)
            for load, guard, data_decides in guarded_loads(stmt.value):
                uniform = not data_decides and self._is_outside(guard)
                guards.setdefault(load, []).append(guard if uniform else None)
        loads: dict[Load, Expr] = {}
        for load, found in guards.items():
            weakest = TRUE if any(each is TRUE for each in found) else found[0]
            shared = weakest is TRUE or all(each is weakest for each in found)
            unstored = load.buffer not in self._written
            if weakest is not None and shared and movable(load) and (unstored or load in stores):
                loads[load] = weakest
        # What is both read and written moves in both directions or not at all.
        read = {place for stmt in self._statements for place in reads_of(stmt)}
        firsts = {
            p: next(s for s in self._statements if p in (*reads_of(s), *writes_of(s)))
            for p in stores
        }
        for place, first in firsts.items():
            if place not in reads_of(first):
                loads.pop(place, None)
            elif place in read and loads.get(place) is not TRUE:
                stores.remove(place)
                loads.pop(place, None)
        return loads, stores

    def _is_outside(self, expr: Expr) -> bool:
        nodes = list(post_order([expr], lambda node: not node.pure))
        steady = not any(
            isinstance(n, Call) or (isinstance(n, Load) and n.buffer in self._written)
            for n in nodes
        )
        return (
            steady
            and self._loop.var not in expr.variables
            and self._inner.isdisjoint(expr.variables)
        )

    def _start(self, place: Load) -> Expr | None:
        """The offset of lane 0, if the lanes are neighbours in memory."""
        start = self._inside.poly(place.args[0]) - Poly.atom(self._loop.var)
        rendered = self._inside.render(start)
        return rendered if self._is_outside(rendered) else None

    def _aligned(self, place: Load, width: int) -> Expr:
        start = self._start(place)
        assert start is not None
        return self._outside.simplify(equal(start % width, 0))

    def _width(self, place: Load) -> int:
        """How many lanes one access can move."""
        if self._start(place) is None:
            return 1
        size = size_in_bytes(place.dtype)
        width = max(
            1, min(self._count & -self._count, min(VECTOR_BYTES, place.buffer.alignment) // size)
        )
        while width > 1 and self._aligned(place, width) is FALSE:
            width //= 2
        return width

    def _copies(self, target: Load, source: Load) -> list[Stmt]:
        """Vector copies, and a scalar loop in their place where a call's offsets are misaligned."""
        lane, origin = self._loop.var, self._statements[-1].origin
        width = min(self._width(target), self._width(source))

        def at(place: Load, index: Expr) -> Load:
            offset = substitute(place.args[0], {lane: index})
            return Load(place.buffer, [self._outside.simplify(offset)])

        wide = tuple(
            VectorCopy(at(target, Const(first)), at(source, Const(first)), width, origin=origin)
            for first in range(0, self._count, width)
        )
        tests = [self._aligned(place, width) for place in (target, source)]
        if all(test is TRUE for test in tests):
            return list(wide)
        own = Var(lane.name)
        single = Store(at(target, own), at(source, own), origin=origin)
        narrow = For(own, ZERO, self._loop.extent, (single,), "unrolled")
        (branch,) = guarded([test for test in dict.fromkeys(tests) if test is not TRUE], wide)
        assert isinstance(branch, If)
        return [replace(branch, otherwise=(narrow,))]
