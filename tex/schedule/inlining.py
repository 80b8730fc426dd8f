"""Fills in the formulas of inlined stages."""

from __future__ import annotations

from collections.abc import Collection

from tex.arith.analyzer import Analyzer
from tex.ir.expr import Expr, Load
from tex.ir.visit import substitute
from tex.schedule.schedule import Schedule
from tex.schedule.state import StageState
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import Tensor


def definitions_of(
    schedule: Schedule, analyzer: Analyzer, only: Collection[StageState] = ()
) -> dict[StageState, Definition]:
    """For each computed stage that is not inlined, or for `only` some of them."""
    computed = [stage for stage in schedule.stages if isinstance(stage.op, ComputeOp)]
    inlined = [stage for stage in computed if stage.inlined or stage.recomputed]
    inliner = _Inliner({stage: schedule.definition(stage) for stage in inlined}, analyzer)
    wanted = (stage for stage in computed if not stage.inlined and (stage in only or not only))
    return {stage: schedule.definition(stage).mapped(inliner.fill) for stage in wanted}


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
