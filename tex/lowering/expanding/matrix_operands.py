"""Finds how the operands of a `MatrixProduct` lie in shared memory, or in registers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tex.arith.analyzer import Analyzer
from tex.errors import ScheduleError
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import ZERO, Buffer, Expr, Load, Var, as_index, constant_of, equal
from tex.ir.stmt import For
from tex.ir.tile_operators import CHUNK_BYTES, PATTERN_ROWS
from tex.ir.tiles.layouts import SQUARE, fragment_layout
from tex.ir.tiles.matrix_instructions import OPERAND_TYPES
from tex.ir.tiles.statements import MatrixProduct
from tex.ir.visit import loads_in, substitute, walk
from tex.lowering.passes.flat_indices import offset_of
from tex.lowering.tiles.effects import store_in
from tex.lowering.tiles.instructions import by_offset, call, read_address


@dataclass(frozen=True)
class Operand:
    """`place` is its element for the term `k` of the row or column `x`, of `length`."""

    product: MatrixProduct
    place: Load
    x: Var
    k: Var
    length: int
    swizzle: int
    analyzer: Analyzer

    def at(self, x: Expr | int, k: Expr | int) -> Load:
        values = {self.x: as_index(x), self.k: as_index(k)}
        return Load(self.place.buffer, [substitute(index, values) for index in self.place.args])

    @property
    def chunk(self) -> int:
        """The elements in a row of one of the squares that both instructions read."""
        return CHUNK_BYTES // size_in_bytes(self.place.dtype)

    @property
    def in_registers(self) -> bool:
        return self.place.buffer.scope == "local"

    @property
    def transposed(self) -> bool:
        """Whether neighbours in memory differ in `x`, not in `k`."""
        if self._distance(1, 0) != 1:
            return False
        if not OPERAND_TYPES[self.place.dtype].transposes:
            hint = "copy it first, with cache_read and storage_order"
            raise self._refusal(f"the terms of {self.place.dtype} have to be neighbours", hint)
        return True

    def registers(self) -> Load:
        """The first of the thread's elements, which have to follow it as the layout says."""
        layout, first = fragment_layout(self.length, 2 * self.chunk), self.at(0, 0)
        expected = offset_of(first) + layout.register_of(self.x, self.k)
        if not self.analyzer.equal(offset_of(self.place), expected):
            hint = "bind_fragment all of its terms at once, and split them by 16 only here"
            raise self._refusal("its terms are not in neighbouring registers", hint)
        return first

    def check_squares(self) -> None:
        """`ldmatrix` reads rows of 16 aligned bytes, wherever they are."""
        along, chunk = self.x if self.transposed else self.k, self.chunk
        first = substitute(offset_of(self.place), {along: along // chunk * chunk})
        if not self.analyzer.equal(offset_of(self.place), first + along % chunk):
            raise self._refusal(f"its elements are not neighbours in runs of {chunk}")
        if not self.analyzer.proves(equal(first % chunk, 0)):
            raise self._refusal("its rows do not start at multiples of 16 bytes")

    def descriptor(self) -> Expr:
        """`wgmma` reads only the layouts that a `matrix_tile` can describe."""
        x, k, width = self.x, self.k, self.swizzle // size_in_bytes(self.place.dtype)
        if not width:
            raise self._refusal("it is not swizzled", f's["{self.place.buffer.name}"].swizzle()')
        pattern = PATTERN_ROWS * width
        if self.transposed:
            leading = self._distance(width, 0) if self.length > width else 0
            stride, run = self._distance(0, SQUARE), min(self.length, width)
            within = x // width * leading + x % width + k // SQUARE * stride + k % SQUARE * width
        else:
            stride = self._distance(SQUARE, 0) if self.length > SQUARE else pattern
            leading, run = 0, 2 * self.chunk
            within = x // SQUARE * stride + x % SQUARE * width + k
        first = offset_of(self.at(0, 0))
        aligned = [equal(first % self.chunk, 0), first % pattern + run <= width]
        fits = self.analyzer.equal(offset_of(self.place), first + within)
        fits = fits and all(map(self.analyzer.proves, aligned))
        if not fits or min(leading, stride) < 0 or leading % pattern or stride % pattern:
            raise self._refusal(
                f"the part that one instruction reads is not made of whole groups of {PATTERN_ROWS}"
                f" rows, within panels of {width} elements",
                'use a narrower swizzle, other tiles, or "mma.sync"',
            )
        start = read_address(by_offset(self.at(0, 0)))
        return call("matrix_tile", [start, self.swizzle, int(self.transposed), leading, stride])

    def _distance(self, x: int, k: int) -> int:
        gap = offset_of(self.at(x, k)) - offset_of(self.at(0, 0))
        return constant_of(self.analyzer.simplify(gap)) or 0

    def _refusal(self, reason: str, hint: str | None = None) -> ScheduleError:
        stage = store_in(self.product).target.buffer.name
        what = f"{self.product.instruction} cannot read {self.place.buffer.name}"
        message = f"tensorize on stage {stage}: {what}: {reason}"
        return ScheduleError(message, self.product.origin, hint)


def operands_of(
    product: MatrixProduct, swizzles: Mapping[Buffer, int], analyzer: Analyzer
) -> tuple[Operand, Operand]:
    """The one that differs from row to row, and the one that differs from column to column."""
    rows, columns, terms = (each for each in walk(product.body) if isinstance(each, For))
    for loop in (rows, columns, terms):
        analyzer = analyzer.with_range(loop.var, ZERO, loop.extent)
    factors = [each for each in loads_in([store_in(product).value]) if terms.var in each.variables]

    def along(loop: For) -> Operand:
        place = next(each for each in factors if loop.var in each.variables)
        length, swizzle = constant_of(loop.extent) or 0, swizzles.get(place.buffer, 0)
        return Operand(product, place, loop.var, terms.var, length, swizzle, analyzer)

    return along(rows), along(columns)
