"""Whether a result is right."""

from __future__ import annotations

import torch
from torch import Tensor

from benchmarks.workloads import Tensors, Workload

HALF_TOLERANCE = 5e-3


class WrongResult(Exception):
    """A result differs from the float64 reference."""


def as_tuple(results: Tensor | Tensors) -> Tensors:
    """The outputs of a call, however many there are."""
    return (results,) if isinstance(results, Tensor) else tuple(results)


def expected_outputs(workload: Workload, inputs: Tensors) -> Tensors:
    """The workload computed by PyTorch in float64, where the inputs live."""
    return as_tuple(
        workload.peer(*(each.double() if each.is_floating_point() else each for each in inputs))
    )


def poison(outputs: Tensors) -> None:
    """Fills the outputs with values that no check accepts, so that an unwritten element shows."""
    for output in outputs:
        output.fill_(torch.nan if output.is_floating_point() else torch.iinfo(output.dtype).min)


def check(workload: Workload, outputs: Tensors, expected: Tensors) -> None:
    """Raises `WrongResult` unless floats are close in norm and integers are equal."""
    if len(outputs) != len(expected):
        raise WrongResult(f"there are {len(outputs)} outputs, not {len(expected)}")
    for number, (output, right) in enumerate(zip(outputs, expected)):
        dtype = workload.dtype if right.is_floating_point() else right.dtype
        if (output.dtype, output.shape) != (dtype, right.shape):
            raise WrongResult(
                f"output {number} is {output.dtype}{list(output.shape)}, "
                f"not {dtype}{list(right.shape)}"
            )
        if right.is_floating_point():
            tolerance = HALF_TOLERANCE if dtype.itemsize == 2 else workload.tolerance
            norm = torch.linalg.vector_norm
            error = float(norm(output.double() - right) / norm(right))
            if not error <= tolerance:  # NaN fails too
                raise WrongResult(f"output {number} has error {error:.1e}, over {tolerance:.0e}")
        elif wrong := int((output != right).sum()):
            raise WrongResult(f"output {number} is wrong in {wrong} of {right.numel()} places")
