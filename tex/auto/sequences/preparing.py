"""Steps that always pay, and that come before any other."""

from __future__ import annotations

from tex.auto.facts.shapes import Shapes
from tex.ir.expr import ZERO
from tex.schedule.graph import readers_of
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.expanded_loops import expanded
from tex.schedule.steps.folded_loops import body_of, loop_as_stages
from tex.schedule.steps.recurrences import only_row_read
from tex.schedule.steps.sorts import ranking_of
from tex.tensor.loops import LoopOp
from tex.tensor.operations import ComputeOp

_SHORT = 8


def collecting_loops(s: Schedule, shapes: Shapes) -> list[Stage]:
    """The loops that write a row in each iteration or add up a sum, and that can be expanded."""
    loops = (stage for stage in s.stages if isinstance(stage.op, LoopOp))
    return [e for e in loops if (found := expanded(s, e, shapes.analyzer)) and found.collects]


def expand_loops(s: Schedule, shapes: Shapes) -> None:
    for stage in collecting_loops(s, shapes):
        s.expand_loop(stage)


def prepare_sequences(s: Schedule, shapes: Shapes) -> None:
    """Folds loops, leaves out rows of recurrences that nothing reads, and sorts each row once."""
    for stage in list(s.stages):
        if isinstance(stage.op, LoopOp) and stage.op.count is not ZERO:
            _fold(s, stage, shapes)
    for stage in [each for each in s.stages if isinstance(each.op, ComputeOp)]:
        if (ranking := ranking_of(stage, s.definition(stage))) and not ranking.is_direct:
            s.cache_sorted(stage)
        elif any(axis.kind == "scan" for axis in stage.spatial_axes) and not stage.is_output:
            readers = [*dict.fromkeys(e for tensor in stage.tensors for e in readers_of(s, tensor))]
            of_one_row = [each for each in readers if only_row_read(s, stage, each) is not None]
            # With more readers of other rows it is stored, and its rows cost nothing.
            for reader in of_one_row if len(readers) - len(of_one_row) <= 1 else ():
                s.cache_row(stage, reader)


def _fold(s: Schedule, stage: Stage, shapes: Shapes) -> None:
    """If need be, for the lengths that its short dimensions have in the example."""
    assert isinstance(stage.op, LoopOp)
    if loop_as_stages(s, stage, shapes.analyzer) is None:
        axes = (axis for each in body_of(s, stage.op) for axis in each.root_axes)
        known = (each for each in dict.fromkeys(a.extent for a in axes) if shapes.knows(each))
        short = [each for each in known if 0 < shapes.value(each) <= _SHORT]
        trial = shapes.trial()
        for extent in short:
            trial.fix(extent)
        if not short or loop_as_stages(s, stage, trial.analyzer) is None:
            return
        for extent in short:
            shapes.fix(extent)
    s.fold_loop(stage)
