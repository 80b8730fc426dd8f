"""Expressions as users write them."""

from __future__ import annotations

from tex.ir.expr import Expr


class Value:
    """An expression with the type that the number rules give it.

    `dtype` can be narrower than `expr.dtype`: 16-bit floats are computed in float32, and an
    index is an exact integer.
    """

    def __init__(self, expr: Expr, dtype: str | None = None) -> None:
        self.expr = expr
        self.dtype = dtype or expr.dtype
