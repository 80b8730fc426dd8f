"""Inputs that are transposed views, which a kernel may read faster from a copy."""

from __future__ import annotations

from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.machine import machine_for
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.plans import Plan
from tex.schedule.graph import readers_of
from tex.schedule.schedule import Schedule
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import PlaceholderOp, Tensor

_SMALLEST_BYTES = 2**20
# Copies need workspace, so they have to bring the time down to this share.
WORTH_A_COPY = 0.8


def transposed_inputs(s: Schedule, shapes: Shapes) -> list[Tensor]:
    """The large ones whose last dimension is not the fastest, and that only formulas read."""
    inputs = (each.tensors[0] for each in s.stages if isinstance(each.op, PlaceholderOp))
    changed = {tensor for stage in s.stages for tensor in stage.op.memory_taken_over}
    return [
        tensor
        for tensor in inputs
        if shapes.target.has_threads and tensor not in changed and _is_transposed(tensor, shapes)
        if all(isinstance(each.op, ComputeOp) for each in readers_of(s, tensor))
    ]


def _is_transposed(tensor: Tensor, shapes: Shapes) -> bool:
    if (strides := shapes.known_strides(tensor)) is None:
        return False
    steps = [abs(n) for n, extent in zip(strides, tensor.extents) if shapes.value(extent) > 1]
    is_large = tensor_bytes(tensor, shapes) >= _SMALLEST_BYTES
    return is_large and 0 < min(steps) < steps[-1]


def could_gain(plan: Plan, inputs: list[Tensor], shapes: Shapes) -> bool:
    """With copies, each input is read, written and read again, and the arithmetic stays."""
    moved = 3 * sum(tensor_bytes(tensor, shapes) for tensor in inputs)
    computing = sum(each.seconds for each in plan.kernels if each.bound == "arithmetic")
    return computing + moved / machine_for(shapes).bytes_a_second < WORTH_A_COPY * plan.seconds


def copy_in_order(s: Schedule, inputs: list[Tensor]) -> None:
    """Their readers get row-major copies."""
    for tensor in inputs:
        copy = s[s.cache_read(tensor, "global", readers_of(s, tensor))]
        copy.storage_order(*copy.spatial_axes)
