"""Writes placed stages as loops. Each store carries its whole guard; later passes move them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Address,
    Buffer,
    Call,
    Expr,
    Load,
    Var,
    all_of,
    apply,
    equal,
)
from tex.ir.stmt import Allocate, Body, Evaluate, For, If, Let, Produce, Stmt, Store
from tex.ir.visit import loads_in, rewrite, substitute
from tex.lowering.memory import GlobalMemory
from tex.lowering.nest import HARDWARE_ORDER, Loop
from tex.lowering.placement import Placed
from tex.lowering.storage import OWNERS, register_shape
from tex.target import VECTOR_BYTES
from tex.tensor.definition import Scatter
from tex.tensor.operations import UpdateOp
from tex.tensor.tensor import Tensor


def launch_extents(roots: Sequence[Placed], base: Analyzer) -> dict[Var, Expr]:
    """The grid and the block: wide enough for every stage of the kernel."""
    wanted: dict[Var, list[Expr]] = {}
    for member in (member for root in roots for member in root.family()):
        for loop in member.nest.loops:
            if loop.on_hardware and loop.axis is not None:
                extents = wanted.setdefault(loop.var, [])
                extents += [loop.extent, member.nest.stage.bindings[loop.axis].extent]
                if [member] != roots or loop.reduces:
                    # An empty inner stage must not keep the whole kernel from running.
                    extents.append(ONE)
    launch: dict[Var, Expr] = {}
    for var in HARDWARE_ORDER:
        for extent in wanted.get(var, ()):
            launch[var] = base.simplify(apply("max", launch.get(var, extent), extent))
    return launch


def write_stage(
    placed: Placed, launch: Mapping[Var, Expr], memory: GlobalMemory, base: Analyzer
) -> Body:
    return _Writer(placed, launch, memory, base).body()


class _Writer:
    def __init__(
        self,
        placed: Placed,
        launch: Mapping[Var, Expr],
        memory: GlobalMemory,
        base: Analyzer,
    ) -> None:
        self._placed, self._launch, self._memory, self._base = placed, launch, memory, base
        self._nest = nest = placed.nest
        self._origin = nest.stage.op.span
        self._resolved: dict[Expr, Expr] = {}
        # Memory that several threads share is written by the first of those that would repeat it.
        owners = OWNERS[placed.storage.scope]
        firsts = [equal(var, 0) for var in launch if var not in nest.threads and var not in owners]
        self._guards = [*nest.thread_guards(reduces=False), *firsts, *nest.guards]

    def body(self) -> Body:
        depth = self._nest.reduction_depth
        if self._nest.scatter is not None:
            return self._loops(0, depth, self._update(self._nest.scatter))
        if self._nest.reduction is None:
            return self._loops(0, depth, self._guarded(self._stores(self._nest.formulas)))
        scans = any(loop.scans for loop in self._nest.loops)
        return self._loops(0, depth, self._scan(depth) if scans else self._reduction(depth))

    def _loops(self, first: int, last: int, body: Body) -> Body:
        """The loops from `first` up to `last` around `body`, with the stages computed in them."""
        for depth in range(last, first, -1):
            producers: list[Stmt] = []
            for producer in self._placed.inside.get(depth, ()):
                stage = producer.nest.stage
                inner = _Writer(producer, self._launch, self._memory, self._base).body()
                producers += map(Allocate, producer.storage.buffers)
                producers.append(Produce(stage.name, inner, origin=stage.op.span))
            body = self._around([self._nest.loops[depth - 1]], (*producers, *body))
        return body

    def _around(self, loops: Sequence[Loop], body: Body) -> Body:
        for loop in reversed(loops):
            if loop.iterates:
                body = (For(loop.var, ZERO, self._resolve(loop.extent), body, loop.kind),)
        return body

    def _guarded(self, body: Iterable[Stmt], more: Sequence[Expr] = ()) -> Body:
        return self._under([*self._guards, *more], body)

    def _under(self, guards: Sequence[Expr], body: Iterable[Stmt]) -> Body:
        guard = self._resolve(all_of(guards))
        return tuple(body) if guard is TRUE else (If(guard, tuple(body), origin=self._origin),)

    def _stores(self, values: Sequence[Expr], targets: Sequence[Load] = ()) -> list[Stmt]:
        pairs = zip(targets or self._placed.storage.targets, values, strict=True)
        return [Store(target, self._resolve(value), origin=self._origin) for target, value in pairs]

    def _update(self, scatter: Scatter) -> Body:
        op, origin = self._nest.stage.op, self._origin
        assert isinstance(op, UpdateOp)
        (buffer,) = self._placed.storage.buffers
        place = Load(buffer, map(self._resolve, scatter.subscripts))
        value = self._resolve(self._nest.formulas[0])
        write: Stmt
        if op.mode == "set":
            write = Store(place, value, origin=origin)
        elif any(loop.on_hardware or loop.kind == "parallel" for loop in self._nest.loops):
            call = Call(f"atomic_{op.mode}", (Address(buffer, place.args), value), buffer.dtype)
            write = Evaluate(call, origin=origin)
        else:
            write = Store(place, apply(op.mode, place, value), origin=origin)
        if scatter.fault is not None:
            report = Evaluate(scatter.fault, origin=origin)
            write = If(self._resolve(scatter.inside), (write,), (report,), origin=origin)
        return self._guarded([write], [scatter.condition])

    def _scan(self, depth: int) -> Body:
        nest = self._nest
        assert nest.reduction is not None
        spread = [loop for loop in nest.loops[depth:] if loop.iterates and not loop.scans]
        sums = self._registers(spread)
        start = self._stores(nest.reduction.init or nest.reduction.reducer.identity, sums)
        along = {loop.var for loop in nest.loops if loop.scans}
        outer_guards = [guard for guard in self._guards if guard.variables.isdisjoint(along)]
        step = [*self._under(nest.step_guards, self._step(sums)), *self._finish(sums)]
        return (
            *(Allocate(place.buffer) for place in sums),
            *self._around(spread, self._under(outer_guards, start)),
            *self._loops(depth, len(nest.loops), self._guarded(step)),
        )

    def _finish(self, sums: Sequence[Load]) -> list[Stmt]:
        assert self._nest.reduction is not None
        results = dict(zip(self._nest.reduction.results, sums, strict=True))
        return self._stores([substitute(self._resolve(f), results) for f in self._nest.formulas])

    def _reduction(self, depth: int) -> Body:
        nest = self._nest
        reduction = nest.reduction
        assert reduction is not None
        spread = [loop for loop in nest.loops[depth:] if loop.iterates and not loop.reduces]
        own = self._accumulators(spread)
        sums = own or self._placed.storage.targets
        start = self._stores(reduction.init or reduction.reducer.identity, sums)
        more = [*nest.thread_guards(reduces=True), *nest.step_guards]
        body: list[Stmt] = [Allocate(place.buffer) for place in own]
        body += self._around(spread, self._guarded(start))
        body += self._loops(depth, len(nest.loops), self._guarded(self._step(sums), more))
        if own:
            body += self._around(spread, self._guarded(self._finish(sums)))
        return tuple(body)

    def _step(self, sums: Sequence[Load]) -> list[Stmt]:
        assert self._nest.reduction is not None
        reducer, sources = self._nest.reduction.reducer, self._nest.reduction.sources
        if len(sums) == 1:
            return self._stores(reducer.combine(sums, sources), sums)
        # Every new value of a tuple is computed from the old ones.
        lets = [Let(Var("next", each.dtype), self._resolve(each)) for each in sources]
        combined = reducer.combine(sums, [let.var for let in lets])
        news = [Let(Var("folded", each.dtype), each) for each in combined]
        return [*lets, *news, *self._stores([let.var for let in news], sums)]

    def _accumulators(self, spread: Sequence[Loop]) -> list[Load]:
        """Registers for the running values; none where the result itself can hold them."""
        nest = self._nest
        assert nest.reduction is not None
        if tuple(nest.formulas) == nest.reduction.results:
            in_registers = not nest.around.on_gpu or self._placed.storage.scope == "local"
            if in_registers or self._register_extents(spread) is None:
                return []
        return self._registers(spread)

    def _register_extents(self, spread: Sequence[Loop]) -> list[Expr] | None:
        assert self._nest.reduction is not None
        extents = [loop.extent for loop in spread]
        element_bytes = sum(size_in_bytes(each.dtype) for each in self._nest.reduction.results)
        on_gpu = self._nest.around.on_gpu
        return register_shape(extents, element_bytes, self._base) if on_gpu else extents

    def _registers(self, spread: Sequence[Loop]) -> list[Load]:
        nest = self._nest
        assert nest.reduction is not None
        results = nest.reduction.results
        if (extents := self._register_extents(spread)) is None:
            names = ", ".join(loop.var.name for loop in spread)
            raise nest.stage.late_refusal(
                "reorder",
                None,
                f"a thread would keep running values for all of {names}, which has no small bound",
                "move those loops outside the reduction, or split them by a constant",
            )
        suffixes = [""] if len(results) == 1 else map(str, range(len(results)))
        return [
            Load(
                Buffer(
                    f"{nest.stage.name}.acc{suffix}",
                    result.dtype,
                    tuple(extents),
                    None,
                    "local",
                    VECTOR_BYTES,
                ),
                [loop.var for loop in spread],
            )
            for suffix, result in zip(suffixes, results, strict=True)
        ]

    def _resolve(self, expr: Expr) -> Expr:
        """Turns reads of tensors into loads from their buffers."""
        done = self._resolved

        def through(part: Expr) -> Expr:
            return rewrite(part, lambda node: node, lambda node: not node.pure, done)

        for load in loads_in([expr]):
            if isinstance(load.buffer, Tensor) and load not in done:
                found = self._placed.located.get(load)
                found = Load(self._memory[load.buffer], load.args) if found is None else found
                done[load] = load.moved(found.buffer, map(through, found.args))
        return through(expr)
