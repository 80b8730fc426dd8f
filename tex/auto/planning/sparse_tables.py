"""Tables of which only a few entries are read, such as the scores of a graph's edges."""

from __future__ import annotations

from tex.auto.facts.shapes import Shapes
from tex.ir.visit import loads_in
from tex.schedule.graph import cell_operations, readers_of
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.duplicates import comparing_stage
from tex.tensor.axis import loop_variables
from tex.tensor.operations import ComputeOp, UpdateOp

_SMALLEST = 2**16
# A table is sparse if it has so many times the entries that all its readers together need.
_SPARSE_RATIO = 4


def share_out_sparse_tables(s: Schedule, shapes: Shapes) -> None:
    """Each reader gets its own copy, which it can compute where it needs an entry."""
    cells = cell_operations(s)
    ragged = (each for each in s.stages if any(a.depends_on_data for a in each.root_axes))
    tables = {s[tensor] for each in ragged for tensor in s.inputs(each)}
    for stage in reversed(list(s.stages)):
        op = stage.op
        if stage not in tables or not isinstance(op, ComputeOp) or isinstance(op, UpdateOp):
            continue
        readers = [each for each in readers_of(s, stage.tensors[0]) if not each.inlined]
        if cells & {each.op for each in (stage, *readers)} or not _is_sparse(
            s, stage, readers, shapes
        ):
            continue
        if op.reduction is None:
            tables |= {s[tensor] for tensor in s.inputs(stage)}
            s.inline_into(stage, readers)
            if not stage.inlined:
                stage.compute_inline()
        elif op.reduce_axis and op.reduction.rank is None and not comparing_stage(s, stage):
            for reader in readers[1:]:
                s.duplicate(stage, [reader])


def _is_sparse(s: Schedule, stage: Stage, readers: list[Stage], shapes: Shapes) -> bool:
    size, needed = shapes.count(stage.spatial_axes), 0
    if stage.is_output or len(stage.tensors) > 1 or size < _SMALLEST or not readers:
        return False
    for reader in readers:
        if not isinstance(reader.op, ComputeOp) or stage.tensors[0] in reader.op.memory_taken_over:
            return False
        expressions = s.definition(reader).expressions()
        shapes.expect(reader.root_axes, expressions)
        loads = [load for load in loads_in(expressions) if load.buffer is stage.tensors[0]]
        if len(loads) != 1 or not all(at.pure for at in loads[0].args):
            return False
        moving = [axis for axis in reader.root_axes if axis.index in loads[0].variables]
        ranges = (loop_variables(each.start + each.extent) for each in moving)
        is_pair = all(each <= loads[0].variables for each in ranges)
        if not is_pair or not any(axis.depends_on_data for axis in moving):
            return False
        needed += shapes.count(moving)
    return needed * _SPARSE_RATIO <= size
