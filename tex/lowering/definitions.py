"""The formulas that each stage evaluates: reads are made safe, then inlined stages filled in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import INDEX
from tex.ir.expr import Call, Expr, Load, Op, Text, all_of, cast, select
from tex.ir.visit import post_order, substitute
from tex.schedule.schedule import Schedule
from tex.schedule.state import StageState
from tex.tensor.operations import ComputeOp, Reduction
from tex.tensor.program import Program
from tex.tensor.subscripts import Doubt, doubts_of, in_range
from tex.tensor.tensor import Operation, Tensor


@dataclass(frozen=True)
class Definition:
    """The expressions of a `ComputeOp`, over the same index variables."""

    formulas: tuple[Expr, ...]
    reduction: Reduction | None

    def mapped(self, change: Callable[[Expr], Expr]) -> Definition:
        reduction = self.reduction and self.reduction.mapped(change)
        return Definition(tuple(map(change, self.formulas)), reduction)

    def expressions(self) -> list[Expr]:
        return [*(self.reduction.expressions() if self.reduction else ()), *self.formulas]


def definitions_of(
    schedule: Schedule, program: Program, analyzer: Analyzer
) -> dict[StageState, Definition]:
    """For each computed stage that is not inlined."""
    unchecked: dict[Operation, list[Doubt]] = defaultdict(list)
    for doubt in doubts_of(program):
        if doubt.exactly_when is None:
            unchecked[doubt.op].append(doubt)
    written: dict[StageState, Definition] = {}
    for stage in schedule.stages:
        if isinstance(op := stage.op, ComputeOp):
            written[stage] = Definition(op.formulas, op.reduction)
            if doubts := unchecked.get(stage.tensors[0].op):
                written[stage] = written[stage].mapped(_checker(doubts))
    inliner = _Inliner({stage: each for stage, each in written.items() if stage.inlined}, analyzer)
    return {
        stage: definition.mapped(inliner.fill)
        for stage, definition in written.items()
        if not stage.inlined
    }


def _checker(doubts: list[Doubt]) -> Callable[[Expr], Expr]:
    """Guards, on the device, each read that nothing else keeps inside its tensor."""
    by_load: dict[Expr, dict[int, Doubt]] = defaultdict(dict)
    for doubt in doubts:
        by_load[doubt.access.load][doubt.dim] = doubt
    done: dict[Expr, Expr] = {}

    def check(root: Expr) -> Expr:
        for node in post_order((root,), lambda e: not e.pure, known=done):
            args = node.args if node.pure else [done[arg] for arg in node.args]
            done[node] = rebuilt = node if node.pure else node.with_args(args)
            if node in by_load and isinstance(rebuilt, Load):
                tests, place = checked_place(rebuilt, list(by_load[node]))
                doubt = next(iter(by_load[node].values()))
                done[node] = select(tests, place, fault(rebuilt, doubt.op, doubt.span))
        return done[root]

    return check


def checked_place(place: Load, dims: list[int]) -> tuple[Expr, Load]:
    """Whether the subscripts `dims` are in range, and the place for use where they are."""
    tests, indices = [], list(place.args)
    for dim in dims:
        index, extent = indices[dim], place.buffer.extents[dim]
        if isinstance(index, Op) and index.name == "cast":
            # Data is compared before it is narrowed to the width of an index.
            (data,) = index.args
            tests.append(cast(data, "uint64") < cast(extent, "uint64"))
            indices[dim] = Op("bounded", (data, extent), INDEX)
        else:
            tests.append(in_range(index, extent))
            indices[dim] = Op("bounded", (index, extent), INDEX)
    return all_of(tests), Load(place.buffer, indices)


def fault(place: Load, op: Operation, span: object) -> Call:
    where = f" at {span}" if span else ""
    text = f"{op.name} uses a subscript of {place.buffer.name} that is out of range{where}"
    return Call("fault", (Text(text),), place.dtype)


class _Inliner:
    """Expands each read of an inlined tensor once, from the reader down."""

    def __init__(self, inlined: dict[StageState, Definition], analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._formulas = {
            tensor: (stage, formula)
            for stage, definition in inlined.items()
            for tensor, formula in zip(stage.tensors, definition.formulas, strict=True)
        }
        self._done: dict[Expr, Expr] = {}

    def fill(self, root: Expr) -> Expr:
        if not self._formulas:
            return root
        expansions: dict[Expr, Expr] = {}
        pending = [root]
        while pending:
            node = pending[-1]
            if node not in self._done:
                if node not in expansions and (expanded := self._expanded(node)) is not None:
                    expansions[node] = expanded
                parts = (
                    (expansions[node],) if node in expansions else () if node.pure else node.args
                )
                if waiting := [part for part in parts if part not in self._done]:
                    pending += waiting
                    continue
                results = tuple(self._done[part] for part in parts)
                if node in expansions:
                    self._done[node] = results[0]
                else:
                    self._done[node] = node if results == parts else node.with_args(results)
            pending.pop()
        return self._done[root]

    def _expanded(self, node: Expr) -> Expr | None:
        if not (isinstance(node, Load) and isinstance(node.buffer, Tensor)):
            return None
        if node.buffer not in self._formulas:
            return None
        stage, formula = self._formulas[node.buffer]
        indices = map(self._analyzer.simplify, node.args)
        variables = (axis.index for axis in stage.root_axes)
        return substitute(formula, dict(zip(variables, indices, strict=True)))
