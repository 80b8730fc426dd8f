"""Tensors, and the operations that give them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tex.errors import Span
from tex.ir.expr import Buffer, Expr, Var
from tex.ir.visit import loads_in


class Tensor(Buffer):
    """The result number `value_index` of `op`. Definitions read it with `Load(tensor, indices)`.

    Its extents are never negative, and depend only on sizes.
    """

    def __init__(
        self, op: Operation, value_index: int, name: str, dtype: str, extents: Sequence[Expr]
    ) -> None:
        super().__init__(name, dtype, tuple(extents))
        self.op = op
        self.value_index = value_index

    @cached_property
    def stride_symbols(self) -> tuple[Var, ...]:
        """Stand for the strides of the array that is passed for this tensor."""
        return tuple(Var(f"{self.name}.stride{dim}") for dim in range(len(self.extents)))


class Operation:
    """One step of a program. It is never changed once made."""

    outputs: tuple[Tensor, ...]

    def __init__(self, name: str, span: Span | None) -> None:
        self.name = name
        self.span = span

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    def _give(self, dtypes: Sequence[str], extents: Sequence[Expr]) -> None:
        several = len(dtypes) > 1
        self.outputs = tuple(
            Tensor(self, n, f"{self.name}.v{n}" if several else self.name, dtype, extents)
            for n, dtype in enumerate(dtypes)
        )

    def expressions(self) -> list[Expr]:
        """Every expression that the operation evaluates."""
        return []

    @cached_property
    def input_tensors(self) -> list[Tensor]:
        """The tensors that it reads, each once."""
        buffers = dict.fromkeys(load.buffer for load in loads_in(self.expressions()))
        return [buffer for buffer in buffers if isinstance(buffer, Tensor)]

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)


class PlaceholderOp(Operation):
    """An input."""

    def __init__(
        self, name: str, dtype: str, extents: Sequence[Expr], span: Span | None = None
    ) -> None:
        super().__init__(name, span)
        self._give([dtype], extents)
