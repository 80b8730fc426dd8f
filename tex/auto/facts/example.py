"""What an automatic schedule may know of the arguments and the device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tex.auto.facts.knobs import Knobs
from tex.ir.evaluate import Evaluator
from tex.ir.expr import Var
from tex.ir.function import Signature
from tex.target import Limits
from tex.tensor.tensor import Tensor


@dataclass(frozen=True)
class Example:
    """The sizes of one call, and the strides (in elements) and alignments of its arrays.

    `limits` are those of the device at hand, which may be only a part of a GPU.
    """

    sizes: Mapping[Var, int] = field(default_factory=dict)
    strides: Mapping[Tensor, tuple[int, ...]] = field(default_factory=dict)
    alignments: Mapping[Tensor, int] = field(default_factory=dict)
    multiprocessors: int = 132
    knobs: Knobs = field(default_factory=Knobs)
    limits: Limits | None = None
    # A multiprocessor's share of the memory's peak rate, in bytes a second; by default an H100's.
    memory_share: float | None = None


def with_dense_strides(example: Example, signature: Signature) -> Example:
    """For arguments in row-major order."""
    tensors = (each for each in signature.parameters if isinstance(each, Tensor))
    value = Evaluator(example.sizes).integer
    return replace(example, strides={e: tuple(map(value, e.element_strides)) for e in tensors})
