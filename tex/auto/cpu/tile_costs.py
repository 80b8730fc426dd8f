"""The time of a fused kernel for one size of tile, and the search for the best size."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from tex.auto.cpu.fusion import Fusion, Member, Tile
from tex.auto.cpu.loops import LINE, Access, Layouts, Loops, Region, dense_strides, refill_cycles
from tex.auto.cpu.masks import masked_rows
from tex.auto.cpu.nests import Nest, plain_nests
from tex.auto.cpu.register_tiles import nests_with_reuse
from tex.auto.cpu.time import Time, fetch_cycles
from tex.auto.facts.shapes import Shapes, clamp
from tex.ir.expr import Buffer

_TILE_START, _MEMBER_START = 60, 25
# For each element that is copied out of the kernel's own buffer, in order or transposed.
_COPYING, _TRANSPOSING = 0.12, 1.0
_USUAL_POINTS, _USUAL_SIDE = 2**13, 96
_FEWEST_SEARCHED = 32_000


@dataclass(frozen=True)
class Tiling:
    """The kernel's own buffers have the axis `last` of the frame as their fastest, if it is set."""

    tile: Tile
    last: int | None
    time: Time


def best_nest(region: Region) -> Nest:
    return min((*plain_nests(region), *nests_with_reuse(region)), key=lambda nest: nest.cycles)


def dimension_order(member: Member, last: int | None) -> list[int]:
    """Slowest first."""
    strides = member.loops.strides[member.node.stage.tensors[0]]
    follows = [bool(span and last is not None and span.steps[last]) for span in member.spans]
    return sorted(range(len(strides)), key=lambda dim: (follows[dim], -abs(strides[dim])))


class Tiler:
    def __init__(self, fusion: Fusion, shapes: Shapes) -> None:
        self.fusion, self._shapes = fusion, shapes
        self.whole = tuple(max(shapes.value(axis.extent), 1) for axis in fusion.frame)
        self._cuttable = [number for number in fusion.cuttable if self.whole[number] > 1]
        own = {tensor for member in fusion.members for tensor in member.node.stage.tensors}
        self._inputs: dict[Buffer, dict[Member, list[Access]]] = {}
        for member in fusion.members:
            for access in (each for each in member.loops.loads if each.load.buffer not in own):
                self._inputs.setdefault(access.load.buffer, {}).setdefault(member, []).append(
                    access
                )
        self._masked, self._masked_rows = masked_rows(fusion, shapes)
        self._times: dict[tuple[Tile, int | None], Time] = {}

    def cut(self, tile: Tile) -> list[int]:
        return [number for number, length in enumerate(tile) if length < self.whole[number]]

    def best(self, earlier: Tiling | None = None) -> Tiling:
        """Descends from a few likely tiles, one axis at a time."""
        has_terms = any(member.loops.reduced for member in self.fusion.members)
        lasts = [None, *(self._cuttable if has_terms else ())]
        starts: list[tuple[Tile, int | None]] = [(self._leading(), None), (self.whole, None)]
        if earlier is not None:
            tile = tuple(
                n if d in self._cuttable else self.whole[d] for d, n in enumerate(earlier.tile)
            )
            starts.append((tile, earlier.last))
        starts += [(self._square(), last) for last in lasts]
        starts += [(self._leading(last), last) for last in lasts[1:]]
        starts = sorted(dict.fromkeys(starts), key=lambda start: self.time(*start).cycles)
        least = self.time(*starts[0]).cycles
        rivals = [each for each in starts[1:] if each[1] != starts[0][1]][:1]
        likely = [starts[0], *(each for each in rivals if self.time(*each).cycles < 1.3 * least)]
        return min((self._descended(*each) for each in likely), key=lambda each: each.time.cycles)

    def lengths(self, number: int) -> list[int]:
        divisor = self.fusion.divisors.get(number)
        return _lengths(self.whole[number], 1 if divisor is None else self._shapes.value(divisor))

    def _nearest(self, number: int, wanted: float) -> int:
        return min(self.lengths(number), key=lambda each: abs(math.log(each / max(wanted, 1))))

    def _leading(self, last: int | None = None) -> Tile:
        """Whole rows, or a part of one."""
        tile, room = list(self.whole), float(_USUAL_POINTS)
        order = sorted(range(len(tile)), key=lambda n: (n not in self._cuttable, n == last, n))
        for number in reversed(order):
            if number in self._cuttable:
                tile[number] = self._nearest(number, 64 if number == last else room)
            room /= tile[number]
        return tuple(tile)

    def _square(self) -> Tile:
        tile, frame = list(self.whole), self.fusion.frame
        spatial = [number for number in self._cuttable if frame[number].kind == "spatial"]
        sides = sorted(spatial, key=lambda number: min(self.whole[number], _USUAL_SIDE))[-2:]
        for number in spatial:
            tile[number] = self._nearest(number, _USUAL_SIDE if number in sides else 1)
        return tuple(tile)

    def _descended(self, tile: Tile, last: int | None) -> Tiling:
        time = self.time(tile, last)
        # What is over in a few microseconds is not worth the search.
        pending = list(self._cuttable) if time.cycles > _FEWEST_SEARCHED else []
        while pending:
            number = pending.pop()
            other = min(self._near(tile, number), key=lambda each: self.time(each, last).cycles)
            if self.time(other, last).cycles < 0.995 * time.cycles:
                tile, time = other, self.time(other, last)
                pending = [*(each for each in self._cuttable if each != number), number]
        return Tiling(tile, last, time)

    def _near(self, tile: Tile, number: int) -> Iterator[Tile]:
        lengths = self.lengths(number)
        place = min(bisect_left(lengths, tile[number]), len(lengths) - 1)
        for other in sorted({clamp(place + jump, 0, len(lengths) - 1) for jump in (-4, -1, 1, 4)}):
            yield (*tile[:number], lengths[other], *tile[number + 1 :])

    def time(self, tile: Tile, last: int | None) -> Time:
        if (tile, last) not in self._times:
            self._times[tile, last] = self._time(tile, last)
        return self._times[tile, last]

    def _time(self, tile: Tile, last: int | None) -> Time:
        fusion, cut = self.fusion, self.cut(tile)
        if len({tuple(folded) for sink in fusion.sinks if (folded := sink.folded(cut))}) > 1:
            return Time(math.inf)
        tiles = math.prod(-(-whole // length) for whole, length in zip(self.whole, tile))
        # The last tile along each axis is shorter.
        repeats = math.prod(whole / length for whole, length in zip(self.whole, tile))
        extents = {member: member.extents(tile) for member in fusion.members}
        layouts: dict[Buffer, tuple[int, ...]] = {}
        arithmetic = held = passed = memory = 0.0
        for member in reversed(fusion.members):
            loops, own = member.loops, extents[member]
            count = math.prod(own[: len(loops.spatial)])
            size = count * sum(each.size for each in loops.stores)
            order = dimension_order(member, last)
            if member.is_staged:
                layouts |= dict.fromkeys(member.node.stage.tensors, dense_strides(own, order))
            cycles, is_direct = _nest_cycles(loops, own, layouts)
            arithmetic += cycles + _MEMBER_START
            is_turned = order[-1:] != dimension_order(member, None)[-1:]
            if member.is_staged and (member.is_read or is_turned or not is_direct):
                held, passed = held + size, passed + 2 * size
                if member.roles is not None:
                    arithmetic += count * (_TRANSPOSING if is_turned else _COPYING)
            if member.roles is not None:
                memory += self._storing(member, own, repeats, cut)
        for tensor, reads in self._inputs.items():
            read, cycles = self._reading(tensor, tile, extents, repeats)
            memory += cycles
            if len(reads) > 1:
                held, passed = held + read, passed + (len(reads) - 1) * read
        # A tile skips only what is masked in all of its rows.
        covered = max((tile[n] / self.whole[n] for n in self._masked_rows), default=1)
        arithmetic += passed * refill_cycles(held)
        arithmetic *= 1 - self._masked * (1 - covered)
        return Time(arithmetic * (0.8 * repeats + 0.2 * tiles) + _TILE_START * tiles, memory, tiles)

    def _storing(
        self, sink: Member, extents: Sequence[int], repeats: float, cut: list[int]
    ) -> float:
        tensor, count = sink.node.stage.tensors[0], len(sink.loops.spatial)
        size = sum(each.size for each in sink.loops.stores)
        whole, own = sink.loops.extents[:count], extents[:count]
        run = size * _run_length(own, whole, sink.loops.strides[tensor])
        if not sink.folded(cut):
            return 1.5 * fetch_cycles(size * math.prod(whole), size * math.prod(whole), run)
        # Partial results are written, and read by a further kernel.
        parts = size * math.prod(own) * repeats
        return 3 * fetch_cycles(parts, parts, parts) + parts / 8 + 4000

    def _reading(
        self, tensor: Buffer, tile: Tile, extents: dict[Member, tuple[int, ...]], repeats: float
    ) -> tuple[float, float]:
        """The bytes that a tile reads of an input, and the cycles to fetch those of all tiles."""
        readers = self._inputs[tensor].items()
        member, accesses = max(readers, key=lambda reader: math.prod(extents[reader[0]]))
        loops, access = member.loops, accesses[0]
        counts = dict(zip((axis.index for axis in loops.axes), extents[member], strict=True))
        whole, lengths = loops.shapes_of[tensor], []
        for span, at, most in zip(self.fusion.reach[tensor], access.load.args, whole, strict=True):
            reached = (
                span.length(tile) if span else math.prod(counts.get(v, 1) for v in at.variables)
            )
            lengths.append(min(reached, most))
        points = math.prod(counts[axis.index] for axis in access.axes)
        size = access.size * min(math.prod(lengths), points * len(accesses))
        run = access.size * _run_length(lengths, whole, loops.strides[tensor])
        cycles = fetch_cycles(size * repeats, access.size * math.prod(whole), run)
        if not loops.reused:
            # A formula goes over an operand again for each value of an axis that the operand lacks.
            cycles += (
                repeats * (math.prod(extents[member]) / points - 1) * size * refill_cycles(size)
            )
        return size, cycles


def _run_length(lengths: Sequence[int], whole: Sequence[int], strides: Sequence[int]) -> int:
    run = 1
    for dim in sorted(range(len(whole)), key=lambda dim: abs(strides[dim])):
        if whole[dim] > 1 and strides[dim]:
            if abs(strides[dim]) > run + LINE:
                break
            run *= lengths[dim]
            if lengths[dim] < whole[dim]:
                break
    return run


def _nest_cycles(loops: Loops, extents: tuple[int, ...], layouts: Layouts) -> tuple[float, bool]:
    """Those of the best nest, and whether it is direct."""
    key = extents, tuple(layouts.get(each.load.buffer) for each in loops.accesses)
    if key not in loops.cycles:
        nest = best_nest(Region(loops, extents, layouts))
        loops.cycles[key] = nest.cycles, nest.is_direct
    return loops.cycles[key]


@cache
def _lengths(whole: int, unit: int) -> list[int]:
    """Round numbers, and those that cut the axis into a few equal parts."""
    round_ones = {base << shift for base in (1, 3) for shift in range(whole.bit_length())}
    found = {1, whole} | {
        each * unit for each in round_ones if each < 8 or each % 4 == 0 or unit > 1
    }
    for parts in (2, 4) if unit == 1 else ():
        step = 48 if whole >= 192 * parts else 16 if whole >= 32 * parts else 1
        found.add(-(-whole // (parts * step)) * step)
    return sorted(each for each in found if each <= whole)
