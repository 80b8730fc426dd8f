"""Copies of expressions with some variables and tensors exchanged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tex.ir.expr import Buffer, Expr, Load, Var
from tex.ir.visit import post_order
from tex.tensor.tensor import Tensor


def rebuilt(node: Expr, args: Sequence[Expr], buffer: Buffer | None = None) -> Expr:
    """`node` over other operands; a read, perhaps of another `buffer`, keeps its place."""
    if not isinstance(node, Load):
        return node if tuple(args) == node.args else node.with_args(args)
    load = node.moved(node.buffer if buffer is None else buffer, args)
    old, new = node.buffer, load.buffer
    if isinstance(old, Tensor) and isinstance(new, Tensor) and node in old.read_places:
        new.read_places[load] = old.read_places[node]
    return load


class Copier:
    """Substitutes `values`, and the `tensors` and other `buffers` that have been entered so far."""

    def __init__(self, values: Mapping[Var, Expr]) -> None:
        self.tensors: dict[Buffer, Tensor] = {}
        self.buffers: dict[Buffer, Buffer] = {}
        self._copies: dict[Expr, Expr] = {var: values[var] for var in values}

    def __call__(self, root: Expr) -> Expr:
        for node in post_order((root,), known=self._copies):
            buffer = None
            if isinstance(node, Load):
                buffer = self.tensors.get(node.buffer, self.buffers.get(node.buffer))
            self._copies[node] = rebuilt(node, [self._copies[arg] for arg in node.args], buffer)
        return self._copies[root]
