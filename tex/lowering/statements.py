"""Writes placed stages as loops. Each store carries its whole guard; later passes move them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import ONE, TRUE, ZERO, Buffer, Expr, Load, Var, all_of, apply, equal
from tex.ir.stmt import Allocate, Body, For, If, Let, Produce, Stmt, Store, ThreadExtent
from tex.ir.visit import loads_in, rewrite, substitute
from tex.lowering.nest import HARDWARE_ORDER, Loop
from tex.lowering.placement import Placed
from tex.lowering.storage import OWNERS, register_shape
from tex.target import VECTOR_BYTES
from tex.tensor.tensor import Tensor


def launch_extents(root: Placed, base: Analyzer) -> dict[Var, Expr]:
    """The grid and the block: wide enough for every stage of the kernel."""
    wanted: dict[Var, list[Expr]] = {}
    for member in root.family():
        for loop in member.nest.loops:
            if loop.on_hardware and loop.axis is not None:
                extents = wanted.setdefault(loop.var, [])
                extents += [loop.extent, member.nest.stage.bindings[loop.axis].extent]
                if member is not root or loop.reduces:
                    # An empty inner stage must not keep the whole kernel from running.
                    extents.append(ONE)
    launch: dict[Var, Expr] = {}
    for var in HARDWARE_ORDER:
        for extent in wanted.get(var, ()):
            launch[var] = base.simplify(apply("max", launch.get(var, extent), extent))
    return launch


def write_root(
    root: Placed, launch: Mapping[Var, Expr], buffers: Mapping[Tensor, Buffer], base: Analyzer
) -> Produce:
    threads = (ThreadExtent(var, extent) for var, extent in launch.items())
    body = _Writer(root, launch, buffers, base).body()
    stage = root.nest.stage
    return Produce(stage.name, (*threads, *body), origin=stage.op.span)


class _Writer:
    def __init__(
        self,
        placed: Placed,
        launch: Mapping[Var, Expr],
        buffers: Mapping[Tensor, Buffer],
        base: Analyzer,
    ) -> None:
        self._placed, self._launch, self._buffers, self._base = placed, launch, buffers, base
        self._nest = nest = placed.nest
        self._origin = nest.stage.op.span
        self._resolved: dict[Expr, Expr] = {}
        # Memory that several threads share is written by the first of those that would repeat it.
        owners = OWNERS[placed.storage.scope]
        firsts = [equal(var, 0) for var in launch if var not in nest.threads and var not in owners]
        self._guards = [*nest.thread_guards(reduces=False), *firsts, *nest.guards]

    def body(self) -> Body:
        depth = self._nest.reduction_depth
        if self._nest.reduction is None:
            return self._loops(0, depth, self._guarded(self._stores(self._nest.formulas)))
        return self._loops(0, depth, self._reduction(depth))

    def _loops(self, first: int, last: int, body: Body) -> Body:
        """The loops from `first` up to `last` around `body`, with the stages computed in them."""
        for depth in range(last, first, -1):
            producers: list[Stmt] = []
            for producer in self._placed.inside.get(depth, ()):
                stage = producer.nest.stage
                inner = _Writer(producer, self._launch, self._buffers, self._base).body()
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
        guard = self._resolve(all_of([*self._guards, *more]))
        return tuple(body) if guard is TRUE else (If(guard, tuple(body), origin=self._origin),)

    def _stores(self, values: Sequence[Expr], targets: Sequence[Load] = ()) -> list[Stmt]:
        pairs = zip(targets or self._placed.storage.targets, values, strict=True)
        return [Store(target, self._resolve(value), origin=self._origin) for target, value in pairs]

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
            results = dict(zip(reduction.results, sums, strict=True))
            formulas = [substitute(self._resolve(each), results) for each in nest.formulas]
            body += self._around(spread, self._guarded(self._stores(formulas)))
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
        results = nest.reduction.results
        unfinished = tuple(nest.formulas) != results
        if not unfinished and (not nest.around.on_gpu or self._placed.storage.scope == "local"):
            return []
        extents: list[Expr] | None = [loop.extent for loop in spread]
        if nest.around.on_gpu:
            element_bytes = sum(size_in_bytes(result.dtype) for result in results)
            extents = register_shape([loop.extent for loop in spread], element_bytes, self._base)
        if extents is None:
            if not unfinished:
                return []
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
                found = Load(self._buffers[load.buffer], load.args) if found is None else found
                done[load] = load.moved(found.buffer, map(through, found.args))
        return through(expr)
