"""Shared tiles that are cut into panels, each as wide as a swizzle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Const, Expr, ceil_div
from tex.ir.tile_operators import PATTERN_ROWS
from tex.lowering.placing.nest import Nest


@dataclass(frozen=True)
class Panels:
    """Cuts the last of the dimensions in `order` into panels, and makes those the first."""

    order: tuple[int, ...]
    row_bytes: int
    element_bytes: int

    @property
    def width(self) -> int:
        """In elements."""
        return self.row_bytes // self.element_bytes

    @property
    def alignment(self) -> int:
        return PATTERN_ROWS * self.row_bytes

    def extents_of(self, extents: Sequence[Expr]) -> tuple[Expr, ...]:
        *rows, columns = (extents[dim] for dim in self.order)
        return ceil_div(columns, self.width), *rows, Const(self.width)

    def indices_of(self, place: Sequence[Expr]) -> tuple[Expr, ...]:
        *rows, column = (place[dim] for dim in self.order)
        return column // self.width, *rows, column % self.width


def panels_of(nest: Nest, scope: str, spread: bool) -> Panels | None:
    """The layout that `swizzle` asks for."""
    stage = nest.stage
    if not stage.swizzle_bytes:
        return None
    if scope != "shared" or spread or stage.paddings or stage.tensorized:
        raise stage.late_refusal(
            "swizzle",
            None,
            "it has to be a shared stage without storage_align, an intrinsic, or axes on blocks",
        )
    order = stage.dimension_order or tuple(range(len(stage.spatial_axes)))
    return Panels(order, stage.swizzle_bytes, size_in_bytes(stage.tensors[0].dtype))
