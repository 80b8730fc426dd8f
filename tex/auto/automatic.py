"""The automatic schedule: cheap stages are inlined, and each of the others is one flat loop."""

from __future__ import annotations

from tex.auto.example import Example
from tex.auto.inlining import inline_cheap_stages
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Const
from tex.ir.visit import substitute
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.threads import thread_axis
from tex.target import VECTOR_BYTES, Target
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.program import Program
from tex.tensor.values import Value

_THREADS = 256


def automatic_schedule(
    program: Program, target: Target, example: Example | None = None, source: object = None
) -> Schedule:
    """With an example, the schedule assumes what that call's class of shapes has in common."""
    s = Schedule(list(dict.fromkeys(tensor.op for tensor in program.outputs)), program, source)
    inline_cheap_stages(s)
    for stage in s.stages:
        if isinstance(stage.op, ComputeOp) and not stage.inlined:
            if target.has_threads:
                _on_gpu(s, stage, stage.op, example or Example())
            else:
                _on_cpu(stage, stage.op)
    return s


def _on_gpu(s: Schedule, stage: Stage, op: ComputeOp, example: Example) -> None:
    flat = stage.fuse(*_independent_axes(stage, op))
    if _is_plain(op):
        lanes = VECTOR_BYTES // max(size_in_bytes(tensor.dtype) for tensor in op.outputs)
        row = op.axis[-1].extent
        length = substitute(row, {var: Const(size) for var, size in example.sizes.items()})
        for size in sorted(row.variables, key=lambda var: var.serial):
            if isinstance(length, Const) and example.sizes[size] % lanes == 0:
                s.assume(Value(size) % lanes == 0)
        flat, lane = stage.split(flat, factor=lanes)
        stage.vectorize(lane)
    block, thread = stage.split(flat, factor=_THREADS)
    stage.bind(block, thread_axis("blockIdx.x"))
    stage.bind(thread, thread_axis("threadIdx.x"))


def _on_cpu(stage: Stage, op: ComputeOp) -> None:
    axes = _independent_axes(stage, op)
    outer = axes if op.scanned_axis is not None else axes[:-1]
    if outer and not isinstance(op, UpdateOp):
        stage.parallel(stage.fuse(*outer))
    if _is_plain(op):
        stage.vectorize(axes[-1])


def _is_plain(op: ComputeOp) -> bool:
    return bool(op.axis) and op.reduction is None and not isinstance(op, UpdateOp)


def _independent_axes(stage: Stage, op: ComputeOp) -> list[Axis]:
    """The spatial axes, moved outside the axis of a scan."""
    axes = [axis for axis in op.axis if axis.kind == "spatial"]
    if op.scanned_axis is not None:
        stage.reorder(*axes, op.scanned_axis)
    return axes
