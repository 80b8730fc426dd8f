"""Updates that are really formulas or reductions."""

from __future__ import annotations

from tex.auto.facts.shapes import Shapes
from tex.auto.normal_form.rules import (
    MASKED_RATIO,
    terms_in,
)
from tex.ir.expr import Load
from tex.schedule.graph import cell_operations, readers_of
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import (
    statement_of,
)
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.transforms import (
    updates,
)
from tex.transforms.statements import Statement


def gather_updates(s: Schedule, shapes: Shapes) -> None:
    """An update that is really a reduction becomes one, before anything looks for reductions."""
    cells = cell_operations(s)
    for stage in [each for each in s.stages if each.op not in cells]:
        if isinstance(op := stage.op, UpdateOp) and op.mode != "set":
            places = set(op.target.args)
            if places < {axis.index for axis in op.axis} and len(places) == op.base.ndim:
                statement = statement_of(s, stage, shapes.analyzer)
                shapes.expect(stage.root_axes, statement.definition.expressions())
                if gather(s, stage, statement, shapes):
                    _bypass_copy(s, stage)


def _bypass_copy(s: Schedule, stage: Stage) -> None:
    """If it only copies a reduction, its readers then name that, as in any other spelling."""
    tensor = stage.tensors[0]
    readers = readers_of(s, tensor)
    are_plain = all(
        isinstance(each.op, ComputeOp) and tensor not in each.op.memory_taken_over
        for each in readers
    )
    if readers and are_plain and isinstance(s.definition(stage).formulas[0], Load):
        s.inline_into(stage, readers)


def gather(s: Schedule, stage: Stage, statement: Statement, shapes: Shapes) -> bool:
    """Unless it would write all of a tensor of which the update touches little."""
    op = stage.op
    if not isinstance(op, UpdateOp) or (ops := updates.gathered(statement)) is None:
        return False
    base, terms = s[op.base].op, shapes.count(op.axis)
    is_written_anyway = isinstance(base, ComputeOp) and not isinstance(base, UpdateOp)
    size = shapes.value(op.base.element_count)
    if size > 2 * terms and not is_written_anyway:
        return False
    if terms_in(ops, shapes) > MASKED_RATIO * (terms + size * is_written_anyway):
        return False
    s.to_gather(stage)
    return True
