"""Products that hold a band of a table by its diagonals, as `S[i, w]` for the key `i - w`.

Tiles can be cut only from the whole table, which is far larger. So a program is planned in both
forms, and the cheaper plan is taken.
"""

from __future__ import annotations

from tex.auto.facts.shapes import Shapes
from tex.auto.streams.folds import may_be_a_table
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import statement_of
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.transforms import ranges
from tex.transforms.tiles.bands import can_skew, diagonal_of

# A narrower band fills too little of a tile.
_FEWEST_DIAGONALS = 16


def bands_in(s: Schedule, shapes: Shapes) -> dict[Stage, Axis]:
    """Each product of 16-bit factors with the axis that counts its diagonals."""
    found = {}
    for table in s.stages if shapes.target.has_threads else ():
        is_narrow = any(size_in_bytes(each.dtype) <= 2 for each in s.inputs(table))
        is_fixed = not any(axis.depends_on_data for axis in table.root_axes)
        if table.is_output or not (is_narrow and is_fixed and may_be_a_table(table, shapes)):
            continue
        statement = statement_of(s, table, shapes.analyzer)
        for axis in table.spatial_axes:
            row = (diagonal_of(statement, axis) or [axis])[0]
            is_band = _FEWEST_DIAGONALS <= shapes.count([axis]) < shapes.count([row])
            if is_band and can_skew(statement, axis):
                found[table] = axis
    return found


def skew_bands(s: Schedule, shapes: Shapes) -> None:
    """Their readers then run over the columns of whole tables."""
    bands = bands_in(s, shapes)
    formulas, wholes = set(bands), set[Buffer]()
    for table, axis in bands.items():
        s.skew(table, axis)
        wholes.update(s.stages[s.stages.index(table) - 1].tensors)
    for stage in list(s.stages):
        op = stage.op
        is_reader = any(s[tensor] in formulas for tensor in s.inputs(stage))
        if not isinstance(op, ComputeOp) or isinstance(op, UpdateOp):
            continue
        if stage in bands or (is_reader and op.reduction is None and not stage.is_output):
            formulas.add(stage)
            stage.compute_inline()
        elif is_reader and op.reduce_axis:
            _skew_fold(s, stage, wholes, shapes)


def _skew_fold(s: Schedule, stage: Stage, tables: set[Buffer], shapes: Shapes) -> None:
    """Any other reader stays as it is, and then keeps the tables from being streamed."""
    statement = statement_of(s, stage, shapes.analyzer)
    if boxed := ranges.boxed(statement):
        statement = statement.of(boxed[0])
    loads = loads_in(statement.definition.expressions())
    used = {var for load in loads if load.buffer in tables for var in load.variables}
    for number, axis in enumerate(statement.all_axes):
        if axis.kind == "reduce" and axis.index in used and can_skew(statement, axis):
            if boxed:
                s.box_range(stage)
            s.skew(stage, stage.root_axes[number])
            return
