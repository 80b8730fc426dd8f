"""Brings the scales, offsets and tables that a loop over terms reads along with its tiles.

A thread that read them from memory itself would wait behind all the tiles that are in flight.
"""

from __future__ import annotations

from dataclasses import dataclass

from tex.auto.contractions.operands import has_aligned_rows, store_last
from tex.auto.facts.shapes import Shapes
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import ZERO, Expr, Load, Op, Var, constant_of, equal
from tex.ir.tile_operators import CHUNK_BYTES, TMA_ALIGNMENT
from tex.ir.visit import loads_in, post_order, substitute
from tex.schedule.inlining import written_out
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.subscripts import inside_axes
from tex.tensor.tensor import Tensor

_MOST_STEPS = 16
# Of one row's scales in a slot, and of a whole table.
_LONGEST_ROW_BYTES, _LONGEST_TABLE = 64, 256


@dataclass(frozen=True)
class Scales:
    """The shared `tiles` take `bytes`, and serve so many `steps` of the loop over terms."""

    tiles: list[Stage]
    bytes: int
    steps: int


NO_SCALES = Scales([], 0, 1)


def shared_scales(
    s: Schedule, stage: Stage, row: Axis, inner: Axis, tile: tuple[int, int], shapes: Shapes
) -> Scales:
    """For a `stage` that has a `tile` along its axes `row` and `inner` in each step."""
    (height, terms), loads = tile, loads_in(s.definition(stage).expressions())
    every = [x.buffer for x in loads_in(written_out(s, stage, shapes.analyzer).expressions())]
    own = {
        s.tensor_read_by(load): load
        for load in loads
        if every.count(load.buffer) == 1 and s.stage_read_by(load).scope not in ("shared", "local")
        if has_aligned_rows(s.tensor_read_by(load), shapes)
    }
    if shapes.knobs.pick(f"{stage.name}.scales", "fetched", ["read"] * bool(own)) == "read":
        return NO_SCALES
    found: dict[Tensor, tuple[tuple[int, int], int, int]] = {}
    for tensor, load in own.items():
        if (group := _group_of(load, row.index, inner.index, shapes)) is None:
            continue
        (dim, length), fastest = group, shapes.strides(tensor).index(1)
        # TMA moves rows in whole chunks.
        span = length * (CHUNK_BYTES // size_in_bytes(tensor.dtype) if fastest == dim else 1)
        start = substitute(load.args[dim], {inner.index: ZERO}) * length
        is_aligned = inside_axes(shapes.analyzer, stage.root_axes).proves(equal(start % span, 0))
        is_whole = shapes.count([inner]) % span == 0 and span <= _MOST_STEPS * terms
        if is_aligned and is_whole and (fastest == dim or load.args[fastest] is row.index):
            found[tensor] = group, span, fastest
    span = max([terms, *(span for _, span, _ in found.values())])
    tiles, size = [], 0
    for tensor, ((dim, length), _, fastest) in found.items():
        if (row_bytes := span // length * size_in_bytes(tensor.dtype)) <= _LONGEST_ROW_BYTES:
            tiles.append(s[s.cache_read(tensor, "shared", [stage])])
            store_last(tiles[-1], [fastest])
            size += height * row_bytes + TMA_ALIGNMENT
            for extent in filter(shapes.knows, (inner.extent, tensor.extents[dim])):
                shapes.fix(extent)
    steps = span // terms if tiles else 1
    for tensor in (tensor for tensor, load in own.items() if _is_table(load, shapes)):
        tiles.append(s[s.cache_read(tensor, "shared", [stage])])
        size += shapes.value(tensor.element_count) * size_in_bytes(tensor.dtype) + TMA_ALIGNMENT
    return Scales(tiles, size, steps)


def _group_of(load: Load, row: Var, inner: Var, shapes: Shapes) -> tuple[int, int] | None:
    """If each row has a value for each group of terms: the dimension of those, and their length."""
    moving = [at for at in load.args if at is not row and at.variables & {row, inner}]
    if load.args.count(row) != 1 or len(moving) != 1 or not all(at.pure for at in load.args):
        return None
    for length in (1, *_divisors(moving[0])):
        rest = shapes.analyzer.simplify(moving[0] - inner // length)
        if length.bit_count() == 1 and rest.variables.isdisjoint({row, inner}):
            return load.args.index(moving[0]), length
    return None


def _divisors(subscript: Expr) -> list[int]:
    divisions = (e for e in post_order([subscript]) if isinstance(e, Op) and e.name == "floordiv")
    return [n for each in divisions if (n := constant_of(each.args[1]) or 0) > 0]


def _is_table(load: Load, shapes: Shapes) -> bool:
    """Whether it looks up what a code stands for in a short list."""
    length = constant_of(shapes.analyzer.simplify(load.buffer.element_count)) or 0
    is_whole = length * size_in_bytes(load.dtype) % CHUNK_BYTES == 0
    is_looked_up = len(load.args) == 1 and not load.args[0].pure
    return is_looked_up and is_whole and 0 < length <= _LONGEST_TABLE
