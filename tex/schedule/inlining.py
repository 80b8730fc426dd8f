"""Fills in the formulas of inlined stages."""

from __future__ import annotations

from collections.abc import Collection

from tex.arith.analyzer import Analyzer
from tex.ir.expr import Expr, Load, all_of, conjuncts
from tex.ir.visit import post_order, rewrite, substitute
from tex.schedule.graph import StageGraph
from tex.schedule.stage import Stage
from tex.schedule.state import StageState
from tex.tensor.analysis.masks import mask_of
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp
from tex.tensor.subscripts import inside_axes, is_checked
from tex.tensor.tensor import Tensor


def definitions_of(
    graph: StageGraph, analyzer: Analyzer, only: Collection[StageState] = ()
) -> dict[StageState, Definition]:
    """For each computed stage that is not inlined, or for `only` some of them."""
    for stage in (each for each in graph.stages if each.inlined):
        stage.check_inlinable(stage.spans.get(("compute_inline", None)))
    inliner = _Inliner(graph, analyzer)
    computed = (stage for stage in graph.stages if isinstance(stage.op, ComputeOp))
    wanted = (stage for stage in computed if not stage.inlined and (stage in only or not only))
    return {stage: inliner.written_out(stage) for stage in wanted}


def written_out(graph: StageGraph, stage: Stage, analyzer: Analyzer) -> Definition:
    """The same for one stage, in a time that does not depend on the others."""
    return _Inliner(graph, analyzer).written_out(stage)


def index_mask(graph: StageGraph, stage: StageState, analyzer: Analyzer) -> Expr:
    """A condition on indices that holds for all terms of the stage's reduction that count.

    It sees through the formulas that are computed in a loop.
    """
    inliner = _Inliner(graph, analyzer)

    def formula_at(element: Load) -> Expr | None:
        source = graph.stage_read_by(element)
        if source.site is None or (own := inliner.written_out(source)).reduction or own.scatter:
            return None
        at = dict(zip((axis.index for axis in source.spatial_axes), element.args, strict=True))
        return substitute(own.formulas[graph.tensor_read_by(element).value_index], at)

    reduction = inliner.written_out(graph[stage.tensors[0]]).reduction
    assert reduction is not None
    return all_of(part for part in conjuncts(mask_of(reduction, formula_at)) if part.pure)


class _Inliner:
    """Expands each read of an inlined tensor once, from the reader down."""

    def __init__(self, graph: StageGraph, analyzer: Analyzer) -> None:
        self._graph, self._analyzer = graph, analyzer
        self._done: dict[Expr, Expr] = {}

    def written_out(self, stage: Stage) -> Definition:
        definition = self._graph.definition(stage)
        is_plain = not any(map(self._is_inlined, definition.inputs))
        definition = definition if is_plain else definition.mapped(self._fill)
        return self._without_settled_checks(definition, stage)

    def _without_settled_checks(self, definition: Definition, stage: Stage) -> Definition:
        """What the schedule assumes can prove a subscript that holds only for some sizes."""
        reads = post_order(definition.expressions(), lambda node: not node.pure)
        checked = [node for node in reads if is_checked(node) and node.args[0].pure]
        if not checked:
            return definition
        inside = inside_axes(self._analyzer, stage.root_axes)
        settled = {e: inside.simplify(e.args[1]) for e in checked if inside.proves(e.args[0])}
        return definition.mapped(lambda root: rewrite(root, lambda node: node, done=dict(settled)))

    def _is_inlined(self, tensor: Tensor) -> bool:
        stage = self._graph[tensor]
        return stage.inlined or stage.recomputed

    def _fill(self, root: Expr) -> Expr:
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
        if not self._is_inlined(node.buffer):
            return None
        stage = self._graph[node.buffer]
        stage.check_inlinable(stage.spans.get(("compute_inline", None)))
        formula = self._graph.definition(stage).formulas[node.buffer.value_index]
        indices = map(self._analyzer.simplify, node.args)
        variables = (axis.index for axis in stage.root_axes)
        return substitute(formula, dict(zip(variables, indices, strict=True)))
