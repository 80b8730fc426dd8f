"""Writes the stages that are computed whole, in order, each with those computed in its loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tex.arith.analyzer import Analyzer
from tex.ir.expr import Expr, Var
from tex.ir.stmt import Allocate, Body, Produce, Stmt, ThreadExtent
from tex.lowering.device_limits import check_kernel, check_shared_memory
from tex.lowering.hand_written import write_hand_written
from tex.lowering.memory import GlobalMemory
from tex.lowering.placement import Placed, Placement
from tex.lowering.recurrences import over_time, threads_exchange
from tex.lowering.statements import launch_extents, write_stage
from tex.schedule.schedule import Schedule
from tex.schedule.state import StageState
from tex.target import Target
from tex.tensor.extern import ExternOp
from tex.tensor.recurrence import RecurrenceOp


def write_root_stages(
    schedule: Schedule,
    placement: Placement,
    memory: GlobalMemory,
    base: Analyzer,
    target: Target | None,
) -> Body:
    writer = _RootWriter(placement, memory, base, target)
    stages: list[Stmt] = []
    for stage in schedule.stages:
        if isinstance(stage.op, ExternOp):
            stages.append(write_hand_written(stage, stage.op, memory))
        elif isinstance(stage.op, RecurrenceOp):
            stages.append(writer.recurrence(stage, stage.op))
        elif stage.site is None and stage in placement.placed and stage not in placement.scan_of:
            stages.append(writer.alone(placement.placed[stage]))
    return (*map(Allocate, reversed(memory.workspaces)), *stages)


class _RootWriter:
    def __init__(
        self, placement: Placement, memory: GlobalMemory, base: Analyzer, target: Target | None
    ) -> None:
        self._placement, self._memory, self._base, self._target = placement, memory, base, target

    def _launch(self, roots: Sequence[Placed]) -> dict[Var, Expr]:
        launch = launch_extents(roots, self._base)
        if self._target is not None:
            members = [member for root in roots for member in root.family()]
            check_kernel(members, launch, self._target)
            check_shared_memory(members, self._target)
        return launch

    def _within(self, root: Placed, launch: Mapping[Var, Expr], start: Body = ()) -> Produce:
        body = write_stage(root, launch, self._memory, self._base)
        return Produce(root.nest.stage.name, (*start, *body), origin=root.nest.stage.op.span)

    def alone(self, root: Placed) -> Produce:
        launch = self._launch([root])
        return self._within(root, launch, _launching(launch))

    def recurrence(self, stage: StageState, op: RecurrenceOp) -> Produce:
        placement = self._placement
        parts = [
            placement.placed[part]
            for part, scan in placement.scan_of.items()
            if scan is stage and part.site is None and part in placement.placed
        ]
        launch = self._launch(parts) if stage.environment else {}
        first: list[Stmt] = []
        cell: list[Stmt] = []
        for part in parts:
            written = self._within(part, launch) if stage.environment else self.alone(part)
            (cell if part.nest.around.loops else first).append(written)
        waits = bool(launch) and threads_exchange(stage, op, parts, launch)
        body = over_time(placement.times[stage], first, cell, waits)
        return Produce(stage.name, (*_launching(launch), *body), origin=op.span)


def _launching(launch: Mapping[Var, Expr]) -> Body:
    return tuple(ThreadExtent(var, extent) for var, extent in launch.items())
