"""A reduction that is spelt as one inside another, as in `sum[c](sum[p, q](...))`."""

from __future__ import annotations

from collections import Counter

from tex.auto.facts.shapes import Shapes
from tex.ir.expr import Load
from tex.schedule.graph import cell_operations
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import has_loop_steps, statement_of
from tex.tensor.operations import ComputeOp
from tex.transforms.ranges import unmasked
from tex.transforms.reductions import with_inner_terms


def unnest_reductions(s: Schedule, shapes: Shapes) -> None:
    """Only where that repeats no work."""
    cells = cell_operations(s)
    readers = Counter(tensor for stage in s.stages for tensor in s.inputs(stage))
    taken: set[Stage] = set()
    for stage in [each for each in reversed(s.stages) if each.op not in cells]:
        while stage not in taken and (inner := _inner_of(s, stage, shapes)):
            if inner.op in cells or readers[inner.tensors[0]] > 1:
                break
            own, theirs = (statement_of(s, each, shapes.analyzer) for each in (stage, inner))
            if not with_inner_terms(own, theirs, inner.tensors[0]):
                break
            s.unnest(stage, inner)
            taken.add(inner)


def _inner_of(s: Schedule, stage: Stage, shapes: Shapes) -> Stage | None:
    """The reduction whose results are its terms, if that has at least as many results."""
    reduction = s.definition(stage).reduction if _reduces(stage) else None
    if reduction is None or not isinstance(term := unmasked(reduction).sources[0], Load):
        return None
    inner = s.stage_read_by(term)
    if inner.is_output or not _reduces(inner) or any(a.depends_on_data for a in stage.root_axes):
        return None
    return inner if shapes.count(stage.root_axes) <= shapes.count(inner.spatial_axes) else None


def _reduces(stage: Stage) -> bool:
    op = stage.op
    return type(op) is ComputeOp and bool(op.reduce_axis) and not has_loop_steps(stage)
