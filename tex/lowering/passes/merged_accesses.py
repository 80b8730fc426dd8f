"""Moves neighbouring elements that unrolled loops touch one by one in aligned vectors instead.

That serves interleaved channels, shifted windows and packed bits, whose lanes are no plain run.
Where a window is clamped or wraps around, only the elements that could pass an edge move singly.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from tex.arith.analyzer import Analyzer
from tex.arith.bounds import away_from_edges
from tex.arith.polynomial import Poly, expand
from tex.ir.dtypes import size_in_bytes
from tex.ir.evaluate import evaluate, is_evaluable
from tex.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Load, Var, equal
from tex.ir.function import LoopFunction
from tex.ir.stmt import Allocate, Body, For, If, Let, Produce, Stmt, Store, VectorCopy
from tex.ir.visit import (
    calls_in,
    map_bodies,
    map_own_expressions,
    reads_of,
    replace_loads,
    substitute,
    walk,
    writes_of,
    written_buffers,
)
from tex.lowering.scopes import ScopedRewriter, in_kernel
from tex.target import VECTOR_BYTES
from tex.tensor.accesses import guarded_loads

# With any other statement, such as a barrier or a call, accesses have to stay where they are.
_PLAIN = For | If | Produce | Allocate | Let | Store | VectorCopy
# A run is held in registers while its loops go on.
_MOST_HELD, _MOST_ITERATIONS = 96, 1024


def merge_accesses(function: LoopFunction) -> LoopFunction:
    return _Merger(written_buffers(function.body)).function(function)


@dataclass(frozen=True)
class _Run:
    """Elements at constant offsets from `base`, for each iteration of the inner loops `rows`."""

    buffer: Buffer
    base: Poly
    rows: tuple[tuple[Var, int], ...]
    is_store: bool


@dataclass
class _Accesses:
    """`places` has the offset of each, and `offsets` the values that those take.

    At the `edges`, a subscript may be clamped or wrap around, and has that distance from the base.
    """

    places: dict[Load, Expr] = field(default_factory=dict)
    offsets: set[int] = field(default_factory=set)
    edges: dict[int, Poly] = field(default_factory=dict)

    def add(self, place: Load, at: Expr, distances: Mapping[int, Poly]) -> None:
        """Unless one of its offsets stands for another element already."""
        known = {each: Poly.constant(each) for each in self.offsets} | self.edges
        if all(known.get(offset, distance) == distance for offset, distance in distances.items()):
            self.places[place] = at
            self.offsets.update(n for n, distance in distances.items() if distance.value == n)
            self.edges |= {n: distance for n, distance in distances.items() if distance.value != n}

    @property
    def span(self) -> int:
        offsets = self.offsets | self.edges.keys()
        return max(offsets) - min(offsets) + 1


class _Merger(ScopedRewriter):
    def __init__(self, written: set[Buffer]) -> None:
        self._written = written

    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if not any(map(is_unrolled, walk((stmt,)))):
            return [stmt]
        if not (isinstance(stmt, For) and is_unrolled(stmt) and in_kernel(analyzer)):
            return super().statement(stmt, analyzer)
        certain = dict(certain_statements(stmt, {}))
        before: list[Stmt] = []
        after: list[Stmt] = []
        held: dict[Load, Load] = {}
        for run, accesses in _runs(stmt, certain, analyzer).items():
            may_skip = run.buffer not in self._written and run.buffer.strides is None
            pieces = list(_pieces(accesses.offsets, _width(run, analyzer), may_skip))
            if len(pieces) < len(accesses.offsets):
                pieces += [(offset, 1) for offset in accesses.edges]
                local, start = _registers(run, pieces)
                held |= {place: Load(local, [start + at]) for place, at in accesses.places.items()}
                before.append(Allocate(local))
                copies = _copies(run, pieces, accesses.edges, Load(local, [start]), stmt, analyzer)
                (after if run.is_store else before).extend(copies)

        def changed(each: Stmt) -> Stmt:
            return map_own_expressions(each, lambda e: replace_loads(e, lambda x: held.get(x, x)))

        rest = map_certain(stmt, certain, changed) if held else stmt
        return [*before, *super().statement(rest, analyzer), *after]


def is_unrolled(stmt: Stmt) -> bool:
    if not isinstance(stmt, For) or stmt.kind != "unrolled" or stmt.start is not ZERO:
        return False
    return isinstance(stmt.extent, Const) and stmt.extent.value > 0


def certain_statements(stmt: Stmt, loops: dict[Var, int]) -> Iterator[tuple[Stmt, dict[Var, int]]]:
    """The statements that run in every iteration, each with the extents of the loops around it."""
    if isinstance(stmt, Store | Let):
        yield stmt, loops
    elif isinstance(stmt, For | Produce) and (isinstance(stmt, Produce) or is_unrolled(stmt)):
        own = {stmt.var: int(evaluate(stmt.extent, {}))} if isinstance(stmt, For) else {}
        for inner in stmt.body:
            yield from certain_statements(inner, loops | own)


def is_plain_nest(loop: For) -> bool:
    return all(isinstance(each, _PLAIN) for each in walk((loop,))) and not calls_in((loop,))


def map_certain(stmt: Stmt, certain: Container[Stmt], change: Callable[[Stmt], Stmt]) -> Stmt:
    if stmt in certain:
        return change(stmt)
    return map_bodies(stmt, lambda body: tuple(map_certain(e, certain, change) for e in body))


def _runs(
    loop: For, certain: Mapping[Stmt, dict[Var, int]], analyzer: Analyzer
) -> dict[_Run, _Accesses]:
    """Of global buffers that the loop only reads, or only writes and that in one statement."""
    inside = list(walk((loop,)))
    if not is_plain_nest(loop):
        return {}
    named = {each.var for each in inside if isinstance(each, Let)}
    written = written_buffers((loop,))
    touched = Counter(x.buffer for each in inside for x in (*reads_of(each), *writes_of(each)))
    runs: dict[_Run, _Accesses] = defaultdict(_Accesses)
    for stmt, loops in certain.items():
        assert isinstance(stmt, Store | Let)
        reads = guarded_loads(stmt.value)
        places = [x for x, guard, by_data in reads if guard is TRUE and not by_data]
        places = [x for x in places if x.buffer not in written]
        places += [x for x in writes_of(stmt) if touched[x.buffer] == 1]
        for place in places:
            is_plain = type(place) is Load and place.buffer.scope == "global"
            if not is_plain or not place.args[0].pure or not named.isdisjoint(place.variables):
                continue
            _add_to_run(place, place.buffer in written, loop, loops, runs, analyzer)
    return {
        run: found
        for run, found in runs.items()
        if found.offsets and found.span * _row_count(run) <= _MOST_HELD
    }


def _add_to_run(
    place: Load,
    is_store: bool,
    nest: For,
    loops: dict[Var, int],
    runs: dict[_Run, _Accesses],
    analyzer: Analyzer,
) -> None:
    index = expand(place.args[0])
    inner = index if is_store else away_from_edges(analyzer, index, loops)
    offset, base = inner.partition(lambda term: all(a.variables <= loops.keys() for a in term))
    moving = {var: count for var, count in loops.items() if var in offset.variables()}
    rows = tuple(each for each in loops.items() if each[0] in base.variables())
    # Otherwise an inner loop has the whole run, and needs fewer registers for it.
    is_outermost = not rows or (nest.var in moving and moving.keys().isdisjoint(dict(rows)))
    at = Analyzer().render(offset)
    is_known = is_evaluable(at) and (index - inner).variables() & loops.keys() <= moving.keys()
    if is_outermost and is_known and math.prod(moving.values()) <= _MOST_ITERATIONS:
        points = [dict(zip(moving, each)) for each in product(*map(range, moving.values()))]
        if (distances := _distances(at, index - inner, points, analyzer)) is not None:
            runs[_Run(place.buffer, base, rows, is_store)].add(place, at, distances)


def _distances(
    at: Expr, displacement: Poly, points: list[dict[Var, int]], analyzer: Analyzer
) -> dict[int, Poly] | None:
    """From the base, for each offset `at`. None if an edge could take one offset to two places."""
    offsets = [int(evaluate(at, point)) for point in points]
    distances = {offset: Poly.constant(offset) for offset in offsets}
    if not displacement:
        return distances
    if max(offsets) - min(offsets) >= _MOST_HELD:
        return None
    moved, found = Analyzer().render(displacement), dict[int, Poly]()
    for offset, point in zip(offsets, points, strict=True):
        shift = analyzer.poly(substitute(moved, {var: Const(n) for var, n in point.items()}))
        if found.setdefault(offset, shift + offset) != shift + offset:
            return None
    return found


def _row_count(run: _Run) -> int:
    return math.prod(count for _, count in run.rows)


def _width(run: _Run, analyzer: Analyzer) -> int:
    """The most lanes of a vector that can begin at its base."""
    for var, count in run.rows:
        analyzer = analyzer.with_range(var, ZERO, Const(count))
    buffer, start = run.buffer, analyzer.render(run.base)
    width = max(min(VECTOR_BYTES, buffer.alignment) // size_in_bytes(buffer.dtype), 1)
    while width > 1 and not analyzer.proves(equal(start % width, 0)):
        width //= 2
    return width


def _pieces(offsets: set[int], width: int, may_skip: bool) -> Iterator[tuple[int, int]]:
    """The start and the lanes of each access. If it `may_skip`, one can span a gap."""
    allowed = set(range(min(offsets), max(offsets) + 1)) if may_skip else offsets
    left = set(offsets)
    while left:
        first, start, lanes = min(left), 0, 2 * width
        while lanes > 1:
            lanes //= 2
            start = first // lanes * lanes
            needed = left.intersection(range(start, start + lanes))
            if len(needed) > 1 and allowed.issuperset(range(start, start + lanes)):
                break
        yield start, lanes
        left.difference_update(range(start, start + lanes))


def _registers(run: _Run, pieces: list[tuple[int, int]]) -> tuple[Buffer, Expr]:
    """A buffer in which each piece is aligned, and the place in it of the run's base."""
    widest = max(lanes for _, lanes in pieces)
    first = min(at for at, _ in pieces) // widest * widest
    length = -((first - max(at + lanes for at, lanes in pieces)) // widest) * widest
    row: Expr = ZERO
    for var, count in run.rows:
        row = row * count + var
    name, size = f"{run.buffer.name}.run", Const(length * _row_count(run))
    return Buffer(
        name, run.buffer.dtype, (size,), None, "local", VECTOR_BYTES
    ), row * length - first


def _copies(
    run: _Run,
    pieces: list[tuple[int, int]],
    edges: Mapping[int, Poly],
    held: Load,
    loop: For,
    analyzer: Analyzer,
) -> Body:
    """Between the run and the registers, in which its base is `held`."""
    fresh: dict[Var, Expr] = {var: Var(var.name) for var, _ in run.rows}
    copies: list[Stmt] = []
    for at, lanes in pieces:
        distance = edges.get(at, at) if lanes == 1 else at
        starts = (held.buffer, expand(held.args[0]) + at), (run.buffer, run.base + distance)
        sides = [Load(each, [substitute(analyzer.render(start), fresh)]) for each, start in starts]
        target, source = sides[::-1] if run.is_store else sides
        copies.append(
            VectorCopy(target, source, lanes, origin=loop.origin)
            if lanes > 1
            else Store(target, source, origin=loop.origin)
        )
    body = tuple(copies)
    for var, count in reversed(run.rows):
        own = fresh[var]
        assert isinstance(own, Var)
        body = (replace(loop, var=own, extent=Const(count), body=body),)
    return body
