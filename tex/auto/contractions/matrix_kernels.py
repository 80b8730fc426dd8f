"""What all kernels for contractions have in common: their stages, and their loop over terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tex.auto.contractions.operands import (
    Operand,
    has_aligned_rows,
    store_last,
    swizzle_rows,
)
from tex.auto.contractions.tilings import Frame, Tiling
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.strategies.steps import arrange, fused, on_threads, unrolled, vectorized, written_to
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Expr, all_of, equal
from tex.ir.tiles.matrix_instructions import TERM_BYTES
from tex.ir.visit import loads_in
from tex.schedule.relations import Split
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.numbers.values import Value
from tex.tensor.operations import UpdateOp
from tex.tensor.tensor import Tensor

_STORES_IN_FLIGHT = 8


@dataclass(frozen=True)
class Decoder:
    """A local stage that makes the left factor from an operand with `packing` terms an element."""

    stage: Stage
    packing: int


@dataclass(frozen=True)
class RowValues:
    """An input of the sink with one value for each row, and its dimension for each row axis."""

    tensor: Tensor
    readers: list[Stage]
    dims: tuple[int, ...]


@dataclass(frozen=True)
class TiledProduct:
    """A local stage of sums. Tiles run along its reduce axis `inner`."""

    stage: Stage
    frame: Frame
    operands: tuple[Operand, Operand]
    left: int
    inner: Axis
    decoder: Decoder | None = None
    # Whether data leaves most tiles of terms empty.
    skips: bool = False
    # Whether it has so few terms that it is multiplied part by part, as the results leave.
    is_late: bool = False

    def term_loops(self, length: int) -> tuple[Axis, Axis]:
        """One loop over all tiles of `length` terms, and the loop within one."""
        outer = [a for a in self.stage.leaves if a.kind == "reduce" and a is not self.inner]
        tile, within = self.stage.split(self.inner, factor=length)
        arrange(self.stage, [*outer, tile, within])
        return fused(self.stage, [*outer, tile]), within


@dataclass(frozen=True)
class MatrixKernel:
    """The `products` are computed in tiles of `sink`, which stores the results.

    If there is a `total`, the one product sums a block of terms, and that adds up the blocks.
    `row_vectors` are the inputs of the sink that depend only on the column, each with the stages
    that read it. It `stores_rows` if its columns are neighbours in memory, and `stores_boxes` if a
    tile is a box of its tensor. If its rows are neighbours instead, `column_run` says how many.
    Where it `alternates`, each warpgroup has tiles of its own.
    """

    schedule: Schedule
    shapes: Shapes
    name: str
    products: list[TiledProduct]
    total: tuple[Stage, Frame] | None
    sink: Stage
    sink_frame: Frame
    row_vectors: dict[Tensor, list[Stage]]
    row_values: list[RowValues]
    stores_rows: bool
    column_run: Expr | None
    stores_boxes: bool
    alternates: bool = False

    @property
    def tiling(self) -> Tiling:
        return self.sink_frame.tiling

    @property
    def dtype(self) -> str:
        """Of the first product's right factor."""
        return self.products[0].operands[1].tensor.dtype

    @property
    def scatters(self) -> bool:
        """Whether the sink is an update, with as many tiles as its data says."""
        return isinstance(self.sink.op, UpdateOp)

    def longest_tile(self, most_bytes: int) -> int:
        """The most bytes of terms that are of use in a tile for tensor cores."""
        count = max(self.shapes.count([each.inner]) for each in self.products)
        return clamp(power_at_least(count * size_in_bytes(self.dtype)), TERM_BYTES, most_bytes)

    def staging(self) -> Stage:
        """The shared stage through which results leave. The sink keeps the loops that it has."""
        s, sink = self.schedule, self.sink
        if self.scatters:
            (load,) = loads_in(s.definition(sink).formulas)
            (held := s.stage_read_by(load)).set_scope("shared")
            return held
        splits = [each for each in sink.relations if isinstance(each, Split)]
        dims = {sink.spatial_axes.index(each.whole): each.count for each in splits}
        staging = written_to(s, sink, "shared", rounded=True)
        for dim, count in dims.items():
            sink.split(sink.spatial_axes[dim], factor=Value(count))
        return staging

    @property
    def stores_vectors(self) -> bool:
        has_runs = self.stores_rows or self.column_run is not None
        return has_runs and has_aligned_rows(self.sink.tensors[0], self.shapes)

    def copy_out(self, rows: Sequence[Axis], columns: Axis, threads: Sequence[int]) -> None:
        """Spreads these loops of the sink over a block of this shape, along its memory."""
        sink, (tensor,) = self.sink, self.sink.tensors
        is_atomic = isinstance(sink.op, UpdateOp) and sink.op.mode != "set"
        lanes = lanes_for([tensor.dtype]) if self.stores_vectors and not is_atomic else 1
        tile = [*rows, columns]
        if self.column_run is not None and not is_atomic:
            arrange(sink, tile := [columns, *rows])
            lanes = self._lanes_along(self.column_run)
        rest, _ = vectorized(sink, fused(sink, tile), lanes)
        for letter, count in zip("xyz", threads, strict=False):
            rest, _ = on_threads(sink, rest, count, f"threadIdx.{letter}")
        unrolled(sink, rest, _STORES_IN_FLIGHT)

    def _lanes_along(self, extent: Expr) -> int:
        """As many results as fill a vector, and as every run of this length is a multiple of."""
        shapes, most = self.shapes, lanes_for([self.sink.tensors[0].dtype])
        lanes = math.gcd(
            most, self.tiling.rows[-1], shapes.value(extent) if shapes.knows(extent) else 1
        )
        sizes = sorted(extent.variables, key=lambda size: size.serial)
        # The length of a strided convolution's rows is a quotient.
        for period in (lanes * stride for stride in (1, 2, 4) if lanes > 1):
            facts = [equal(size % period, shapes.value(size) % period) for size in sizes]
            if shapes.analyzer.assuming(all_of(facts)).proves(equal(extent % lanes, 0)):
                shapes.assume(all_of(facts))
                return lanes
        return 1

    def staged_tile(self, staging: Stage, site: Axis, width: int) -> tuple[list[Axis], Axis]:
        """Places the shared stage through which results leave. Gives its rows and columns."""
        frame = self.sink_frame
        staging.compute_at(self.sink, site)
        dims, length = [*frame.rows, frame.column], width
        if self.column_run is not None:
            # The columns of a warp's fragment then lie in different banks.
            dims, length = [*frame.rows[:-1], frame.column, frame.rows[-1]], self.tiling.rows[-1]
        store_last(staging, dims)
        swizzle_rows(staging, length)
        return frame.tile(staging, width)[1:]
