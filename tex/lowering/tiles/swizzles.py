"""Moves the accesses of threads to a swizzled tile, whose 16-byte pieces change places."""

from __future__ import annotations

from dataclasses import replace

from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, Load, apply
from tex.ir.function import LoopFunction
from tex.ir.stmt import Allocate, Body, Stmt
from tex.ir.tile_operators import CHUNK_BYTES, LINE_BYTES
from tex.ir.tiles.statements import MatrixProduct, TileCopy
from tex.ir.visit import map_bodies, map_own_expressions, replace_loads, walk
from tex.lowering.passes.flat_indices import offset_of


def swizzles_in(body: Body) -> dict[Buffer, int]:
    """The width in bytes of each swizzled buffer."""
    return {s.buffer: s.swizzle for s in walk(body) if isinstance(s, Allocate) and s.swizzle}


def swizzled(place: Load, width: int) -> Load:
    """Where an element really is. Its last subscript runs through one row of a panel."""
    if not width:
        return place
    *rows, column = place.args
    size = size_in_bytes(place.dtype)
    row = offset_of(Load(place.buffer, [*rows, column * 0])) // (width // size)
    line, chunk = row // (LINE_BYTES // width) % (width // CHUNK_BYTES), CHUNK_BYTES // size
    column = apply("bitxor", column // chunk, line) * chunk + column % chunk
    return place.moved(place.buffer, [*rows, column])


def apply_swizzles(function: LoopFunction) -> LoopFunction:
    """Copies and products keep their subscripts, because their instructions know the swizzle."""
    if not (widths := swizzles_in(function.body)):
        return function

    def moved(place: Load) -> Expr:
        return swizzled(place, widths.get(place.buffer, 0))

    def in_statement(stmt: Stmt) -> Stmt:
        if isinstance(stmt, TileCopy | MatrixProduct):
            return stmt
        stmt = map_own_expressions(stmt, lambda expr: replace_loads(expr, moved))
        return map_bodies(stmt, lambda body: tuple(map(in_statement, body)))

    return replace(function, body=tuple(map(in_statement, function.body)))
