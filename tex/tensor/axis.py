"""Axes: the loops of a definition, and the ones that a schedule makes from them."""

from __future__ import annotations

from typing import Literal

from tex.ir.expr import ZERO, Expr, Var
from tex.tensor.values import Value

AxisKind = Literal["spatial", "reduce", "scan", "thread"]


class Axis(Value):
    """`index` runs from `start` through `start + extent - 1`.

    A spatial axis starts at 0. The range of a reduction axis may depend on the stage's spatial
    axes, on reduction axes listed before it, and on data; a negative extent means no iteration.
    A thread axis has a `tag` such as "threadIdx.x", and `sized` says whether it has an extent.
    """

    def __init__(
        self,
        index: Var,
        extent: Expr,
        kind: AxisKind = "spatial",
        start: Expr = ZERO,
        tag: str = "",
        sized: bool = True,
    ) -> None:
        super().__init__(index)
        self.index = index
        self.start = start
        self.extent = extent
        self.kind = kind
        self.tag = tag
        self.sized = sized

    @property
    def name(self) -> str:
        return self.index.name
