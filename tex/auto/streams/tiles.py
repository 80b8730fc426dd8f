"""Chooses the tiles of a stream so that they fit registers and shared memory, and prices them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tex.auto.contractions.operands import fits_tma, has_aligned_rows
from tex.auto.contractions.tilings import box_of
from tex.auto.facts.shapes import Shapes, clamp, power_at_least
from tex.auto.streams.decoding import encoded_tensor
from tex.auto.streams.folds import Fold
from tex.auto.streams.roles import FEATURE, Stream, factors
from tex.errors import ScheduleError
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Expr, Load
from tex.ir.tile_operators import MOST_MAP_DIMENSIONS, TILE_OPERATORS
from tex.ir.tiles.matrix_instructions import MATRIX_INSTRUCTIONS, TERM_BYTES
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import loop_variables

USUAL_TILE = 128
# A part of a split fold has at least so many columns.
_SHORTEST_PART = 512
_MOST_PARTS = 128
# Rows of a table's left factor up to this length stay in shared memory for a whole pass.
_LONGEST_RESIDENT_BYTES = 512
_STREAMED_BYTES = 128
# What a thread can spare for tiles, by the number of warpgroups.
_REGISTERS = {1: 200, 2: 200, 3: 130}
_STAGED_COLUMNS = 64
_RESERVED_BYTES = 4096
# The driver takes so much shared memory for each block.
BLOCK_BYTES = 1024


@dataclass(frozen=True)
class Tiles:
    """`groups` of threads, each a warp or a warpgroup, share the `rows` of a block.

    The right factors have `depth` slots, and the left ones `resident` slots; with none, those are
    fetched anew for each tile of columns. Results leave `staged` columns at a time, if any.
    """

    instruction: str
    groups: int
    rows: tuple[int, ...]
    columns: int
    depth: int = 2
    resident: int = 1
    staged: int = 0
    overlaps: bool = False

    @property
    def has_producers(self) -> bool:
        return self.instruction == "wgmma"

    @property
    def strip(self) -> int:
        return MATRIX_INSTRUCTIONS[self.instruction].rows


def padded(length: int, dtype: str) -> int:
    """The length in whole instructions."""
    terms = TERM_BYTES // size_in_bytes(dtype)
    return -(-length // terms) * terms


def streamed_terms(dtype: str) -> int:
    return _STREAMED_BYTES // size_in_bytes(dtype)


def parts_by_time(fold: Fold, shapes: Shapes) -> list[int]:
    """Into how many parts to cut the columns, the best first. One stands unless more are faster."""
    columns, own = shapes.count([fold.columns]), {*fold.rows, fold.width}
    batch = shapes.count(axis for axis in fold.stage.spatial_axes if axis not in own)
    tiles = batch * math.ceil(shapes.count(fold.rows) / USUAL_TILE)
    # Blocks that widen bytes for one warpgroup's rows run in pairs.
    widens = any(size_in_bytes(each.dtype) == 1 for each in loads_in(fold.right))
    is_short = shapes.count(fold.rows) <= MATRIX_INSTRUCTIONS["wgmma"].rows
    blocks = shapes.multiprocessors * (2 if widens and is_short else 1)

    def time(parts: int) -> float:
        """In tiles of columns. Each part costs a few, and so does the kernel that merges them."""
        each = columns / USUAL_TILE / parts + 3
        merging = (1.15, 4) if parts > 1 else (1, 0)
        return math.ceil(tiles * parts / blocks) * each * merging[0] + merging[1]

    return sorted(range(1, clamp(columns // _SHORTEST_PART, 1, _MOST_PARTS) + 1), key=time)


class Sizes:
    """In bytes for each row or column: of the tables' factors, and of the products' right ones.

    Of the latter, `shared` bytes are in a table's tile already. The right factors of some stages
    are `encoded` in a tensor of bytes, and take `decoded` bytes once they are widened.
    """

    def __init__(self, s: Schedule, stream: Stream, shapes: Shapes, extra_bytes: int = 0) -> None:
        def bytes_of(stage: Stage, length: int) -> int:
            dtype = factors(s, stage)[1].dtype
            return padded(length, dtype) * size_in_bytes(dtype)

        widths = (stream.roles[each].width for each in stream.products)
        self.widths = [shapes.count([axis]) for axis in widths if axis is not None]
        self.terms = [bytes_of(t, shapes.count(t.root_axes[-1:])) for t in stream.tables]
        self.values = [*map(bytes_of, stream.products, self.widths)]
        keys = {_shared_read(s, stream, table, shapes) for table in stream.tables} - {None}
        pairs = zip(stream.products, self.values, strict=True)
        self.shared = sum(n for p, n in pairs if _shared_read(s, stream, p, shapes) in keys)
        # A factor in two halves has a reduce axis more.
        halves = (
            len(p.root_axes) - len(p.spatial_axes) - len(stream.frame.outer)
            for p in stream.products
        )
        self.left_factors, self.extra_bytes = sum(halves), extra_bytes
        fetched = [each for table in stream.tables for each in factors(s, table)]
        fetched += [factors(s, each)[1] for each in stream.products]
        self.fit_tma = fits_tma(s, map(s.tensor_read_by, loads_in(fetched)), shapes)
        self.fit_tma &= not any(_needs_a_deep_copy(s, each) for each in fetched)
        rights = dict(
            zip((*stream.tables, *stream.products), self.terms + self.values, strict=True)
        )
        may_decode = self.fit_tma and _has_warpgroups(shapes) and self.may_stay
        found = {each: encoded_tensor(s, stream, each, shapes) for each in rights if may_decode}
        self.encoded = {stage: tensor for stage, tensor in found.items() if tensor is not None}
        self.decoded = sum(rights[stage] for stage in self.encoded)

    @property
    def may_stay(self) -> bool:
        """Whether the left factors of its tables can stay in shared memory for a whole pass."""
        return max(self.terms) <= _LONGEST_RESIDENT_BYTES

    def registers(self, tiles: Tiles) -> int:
        """Without overlap, a left factor takes the place of the entries that it is made from."""
        entries, lefts = (
            len(self.terms) * tiles.columns // 2,
            self.left_factors * tiles.columns // 4,
        )
        return sum(self.widths) // 2 + (entries + lefts if tiles.overlaps else max(entries, lefts))

    def shared_bytes(self, tiles: Tiles) -> int:
        height, staged = math.prod(tiles.rows), 2 * tiles.staged * 2 * len(self.widths)
        entries = self.extra_bytes * tiles.columns * height
        if tiles.resident:
            column = sum(self.terms + self.values) - self.shared - self.decoded // 2
            fetched = tiles.depth * (tiles.columns * column + entries)
            fetched += tiles.columns * self.decoded
            return fetched + height * (tiles.resident * sum(self.terms) + staged) + _RESERVED_BYTES
        fetched = tiles.depth * (height + tiles.columns) * _STREAMED_BYTES * len(self.terms)
        later = 2 * (tiles.columns * sum(self.values) + entries)
        return fetched + later + height * staged + _RESERVED_BYTES


def _needs_a_deep_copy(s: Schedule, factor: Expr) -> bool:
    """Whether it is no box of a tensor, and its copy has too many dimensions for a tensor map."""
    indices = loop_variables(factor)
    if isinstance(factor, Load) and not s.stage_read_by(factor).inlined:
        places = [loop_variables(at) for at in factor.args]
        is_spread = any(sum(index in each for each in places) > 1 for index in indices)
        if not is_spread or not all(at.pure for at in factor.args):
            return False
    return len(indices) > MOST_MAP_DIMENSIONS


def _shared_read(s: Schedule, stream: Stream, stage: Stage, shapes: Shapes) -> Expr | None:
    """Its right factor, if that comes straight from a tensor, and so one tile can serve others."""
    read = stream.read_by(s, stage, 1)
    if not isinstance(read, Load) or s.stage_read_by(read).inlined:
        return None
    assert stream.frame.columns is not None
    tensor, (*others, last) = s.tensor_read_by(read), read.args
    is_box = (
        last is FEATURE and stream.frame.columns.index in others and all(e.pure for e in others)
    )
    is_dense = shapes.strides(tensor)[-1] == 1 and has_aligned_rows(tensor, shapes)
    return read if is_box and is_dense else None


def choose_tiles(stream: Stream, sizes: Sizes, kept: float, shapes: Shapes) -> Tiles:
    """The mask leaves the share `kept` of all tiles."""
    name, pick, frame = stream.folds[-1].name, shapes.knobs.pick, stream.frame
    assert frame.columns is not None
    lengths, columns = [shapes.count([axis]) for axis in frame.rows], shapes.count([frame.columns])
    is_hopper = sizes.fit_tma and _has_warpgroups(shapes)
    instruction = "wgmma" if is_hopper else "mma.sync"
    strip, count = MATRIX_INSTRUCTIONS[instruction].rows, math.prod(lengths)
    longest = clamp(power_at_least(columns), 16, 128 if sizes.values else 256)
    longest = longest if is_hopper else min(longest, 64)
    may_stay = sizes.may_stay
    overlaps = is_hopper and may_stay and bool(sizes.values) and not sizes.decoded
    overlaps = overlaps and pick(f"{name}.products", "overlapped", ["awaited"]) == "overlapped"

    def fits(tiles: Tiles) -> bool:
        has_registers = sizes.registers(tiles) <= _REGISTERS[tiles.groups if is_hopper else 1]
        return has_registers and sizes.shared_bytes(tiles) <= shapes.limits.shared_bytes

    def fitting(groups: int, resident: bool) -> dict[int, Tiles]:
        """By their columns."""
        rows = box_of(lengths, groups * strip)
        options = (
            Tiles(instruction, groups, rows, n, 2 if resident else 3, int(resident), 0, overlap)
            for n in (16, 32, 64, 128, 256)
            for overlap in (False, True)
            if n <= longest and (overlap == (overlaps and resident) or (n <= 64 and not overlap))
        )
        return {tiles.columns: tiles for tiles in filter(fits, options)}

    counts = [4]
    if is_hopper:
        # Narrow tiles have more arithmetic than two warpgroups can hide from each other.
        is_narrow = sum(sizes.terms + sizes.values) <= 256 and bool(sizes.values)
        is_long = len(lengths) == 1 and count >= 2048 and kept * columns >= 1024
        usual = 1 if count <= strip else 3 if is_narrow and is_long else 2
        counts = [*dict.fromkeys([usual, 2, 1, *[3] * (len(lengths) == 1)])]
    found = {n: (may_stay and fitting(n, True)) or fitting(n, False) for n in counts}
    if sizes.decoded and is_hopper and found[counts[0]]:
        return _for_decoding(found[counts[0]], sizes, name, shapes)
    counts = [n for n in counts if found[n]]
    if not counts:
        hint = "store one of its tables, by making it an output"
        raise ScheduleError(
            f"no tile of {name} fits in shared memory", stream.folds[-1].op.span, hint
        )
    by_columns = found[pick(f"{name}.warpgroups", counts[0], counts) if is_hopper else counts[0]]
    tiles = by_columns[pick(f"{name}.columns", max(by_columns), sorted(by_columns)[-2:])]
    if not is_hopper:
        return tiles
    # A tile that serves a table and a product is held for a whole iteration, so a third is needed.
    if sizes.shared and fits(roomier := replace(tiles, depth=3)):
        tiles = roomier
    has_rows_to_stage = sizes.values and tiles.groups > 1
    if has_rows_to_stage and fits(roomier := replace(tiles, staged=_STAGED_COLUMNS)):
        tiles = roomier
    if tiles.resident and fits(roomier := replace(tiles, resident=2)):
        tiles = roomier
    deepest = max(n for n in range(tiles.depth, 7) if fits(replace(tiles, depth=n)))
    return replace(tiles, depth=pick(f"{name}.depth", deepest, [*range(tiles.depth, deepest)][:2]))


def _for_decoding(by_columns: dict[int, Tiles], sizes: Sizes, name: str, shapes: Shapes) -> Tiles:
    """Two blocks share a multiprocessor if they can, so that one widens while one multiplies."""
    room = shapes.limits.shared_bytes // 2 - BLOCK_BYTES
    halves = [n for n, tiles in by_columns.items() if n >= 64 and sizes.shared_bytes(tiles) <= room]
    usual = max(halves or by_columns)
    tiles = by_columns[shapes.knobs.pick(f"{name}.columns", usual, sorted(by_columns)[-2:])]
    room = room if tiles.columns in halves else shapes.limits.shared_bytes
    deeper = (replace(tiles, depth=n) for n in (4, 3))
    return next((each for each in deeper if sizes.shared_bytes(each) <= room), tiles)


def _has_warpgroups(shapes: Shapes) -> bool:
    return TILE_OPERATORS["wgmma"].runs_on(shapes.target)
