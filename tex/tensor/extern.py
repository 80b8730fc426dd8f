"""A stage that the user has written as loop IR."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tex.errors import Span
from tex.ir.expr import Buffer, Expr
from tex.ir.stmt import Body
from tex.ir.visit import expressions_of, walk
from tex.tensor.tensor import Operation, Tensor


class ExternOp(Operation):
    """`body` reads `inputs` through `input_buffers` and writes its results to `output_buffers`.

    Each access has one index: the offset in the layout that its buffer declares.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        input_buffers: Sequence[Buffer],
        output_buffers: Sequence[Buffer],
        body: Body,
        span: Span | None = None,
    ) -> None:
        super().__init__(name, span)
        self.inputs = list(inputs)
        self.input_buffers = list(input_buffers)
        self.output_buffers = list(output_buffers)
        self.body = body
        several = len(output_buffers) > 1
        self.outputs = tuple(
            Tensor(self, n, f"{name}.v{n}" if several else name, buffer.dtype, buffer.extents)
            for n, buffer in enumerate(output_buffers)
        )

    def expressions(self) -> list[Expr]:
        return [expr for stmt in walk(self.body) for expr in expressions_of(stmt)]

    @cached_property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(self.inputs))
