"""The ways to run the loops of one stage over a tile, each with its cycles."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tex.auto.cpu.loops import (
    LINE,
    LONGEST_SHUFFLE,
    SCATTERED,
    SHUFFLES,
    Access,
    Region,
    dense_strides,
    refill_cycles,
)
from tex.auto.strategies.steps import arrange, fused, partial_results
from tex.ir.expr import Const, Var
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

# The most points, and cycles, that are unrolled within a lane.
_MOST_UNROLLED, _MOST_UNROLLED_CYCLES = 27, 120
# The most rows that a lane reads side by side.
_MOST_STREAMS = 8
# Less work does not pay for a kernel that serves only one length.
_LEAST_SPECIALIZED, _LONGEST_SPECIALIZED = 4096, 64
# An addition has to wait so long for the one before it.
LATENCY = 3.5
_INTERLEAVED_SCANS = 4
_JOINED, _FEWEST_JOINED = 4, 64
_RAGGED_ROW = 40
# The core overlaps a chain of at most so many additions with the next one.
_OVERLAPPED_CHAIN = 32


@dataclass(frozen=True)
class Place:
    """A stage's `loops` for its axes, in the tile of `site`.

    `add` schedules a further stage, given its extents and its site.
    """

    schedule: Schedule
    stage: Stage
    loops: dict[Axis, Axis]
    site: tuple[Stage, Axis]
    add: Callable[[Stage, Sequence[int], tuple[Stage, Axis]], None]

    def of(self, axes: Sequence[Axis]) -> list[Axis]:
        return [self.loops[axis] for axis in axes if axis in self.loops]

    def site_within(self, loops: Sequence[Axis]) -> tuple[Stage, Axis]:
        return (self.stage, loops[-1]) if loops else self.site


class Nest(ABC):
    """One that `is_direct` can write its results straight to their tensor."""

    cycles: float
    is_direct = False

    def prepare(self, s: Schedule, stage: Stage) -> None:
        """Takes the steps that have to come before any on the stage's loops."""
        return

    @abstractmethod
    def apply(self, place: Place) -> None:
        """Takes the steps on the stage's loops."""


def in_memory_order(region: Region, axes: Sequence[Axis], access: Access) -> list[Axis]:
    """Slowest first. Axes that do not move the access, or have one value, stand outermost."""

    def step(axis: Axis) -> float:
        return abs(region.steps(axis)[access]) * (region.extents[axis] > 1) or float("inf")

    return sorted(axes, key=step, reverse=True)


def terms_in_order(region: Region) -> list[Axis]:
    loops = region.loops
    steps = [each for each in loops.loads if each.is_step]
    if not (loops.regroups and loops.is_box and steps):
        return loops.reduced
    return in_memory_order(region, loops.reduced, max(steps, key=region.bytes_of))


def _continues(region: Region, slow: Axis, fast: Axis, is_step: bool | None = None) -> bool:
    """Whether every access goes on along `slow` where it ends along `fast`."""
    loops = region.loops
    if not (region.is_whole(fast) and loops.is_fixed(slow) and loops.is_fixed(fast)):
        return False
    if not loops.only_subscripts([slow, fast]) or not loops.shapes.knows(fast.extent):
        return False
    outer, inner = region.steps(slow), region.steps(fast)
    return all(
        outer[each] == inner[each] * region.extents[fast] < float("inf")
        for each in loops.accesses
        if is_step in (None, each.is_step)
    )


def _can_unroll(region: Region, axes: Sequence[Axis], is_step: bool) -> bool:
    loops, count = region.loops, region.count(axes)
    is_large = loops.shapes.count(loops.axes) >= _LEAST_SPECIALIZED
    far = (a for a in axes if any(abs(step) > 64 for step in region.steps(a).values()))
    return (
        count <= _MOST_UNROLLED
        and region.count(far) <= _MOST_STREAMS
        and count * region.scalar_cycles(is_step) <= _MOST_UNROLLED_CYCLES
        and all(region.is_whole(axis) and loops.is_fixed(axis) for axis in axes)
        and all(
            isinstance(axis.extent, Const) or (is_large and loops.shapes.knows(axis.extent))
            for axis in axes
        )
    )


class Lanes(Nest):
    """Each lane has a result of its own. The axes of the `run` are one vectorized loop.

    Short axes are unrolled `within` a lane, and the other terms and any scan go `around` the run.
    Where the compiler has no shuffles for what is unrolled, the loop `is_scalar`.
    """

    def __init__(self, region: Region, axis: Axis, unrolls: bool = True) -> None:
        self._region, loops = region, region.loops
        is_gathered = any(each.scattered for each in region.heaviest.subscripts)
        order = in_memory_order(
            region, loops.spatial, loops.stores[0] if is_gathered else region.heaviest
        )
        order = order if loops.is_box else loops.spatial
        others = [each for each in order if each is not axis and each.kind != "scan"]
        self._run, self._within = [axis], self._interleaved(axis, others) if unrolls else []
        terms, unrolled = terms_in_order(region), 0
        while (
            unrolls
            and unrolled < len(terms)
            and _can_unroll(region, [*self._within, *terms[-unrolled - 1 :]], is_step=True)
        ):
            unrolled += 1
        scans = [each for each in loops.spatial if each.kind == "scan"]
        self._around = [*scans, *terms[: len(terms) - unrolled]]
        others = [each for each in others if each not in set(self._within)]
        while others and not self._within and _continues(region, others[-1], self._run[0]):
            self._run.insert(0, others.pop())
        # Results that share their largest operand take each part of it in turn.
        largest = region.heaviest.load.variables | loops.in_ranges
        sharing = [each for each in others if terms and each.index not in largest]
        self._outer = [each for each in others if each not in set(sharing)]
        self._around += sharing
        self._within += terms[len(terms) - unrolled :]
        # If all accesses of a formula run along what is unrolled, gcc needs few shuffles.
        inner_steps = {step for inner in self._within for step in region.steps(inner).values()}
        self.is_scalar = (bool(terms) or inner_steps != {1}) and any(
            0 < abs(region.steps(inner)[access]) < abs(gap) <= _MOST_UNROLLED
            and abs(gap) not in SHUFFLES
            for access, gap in region.steps(axis).items()
            for inner in self._within
            if region.extents[inner] > 1
        )
        self.cycles = self._cycles(axis, sharing)
        self.is_direct = not self._around

    def _interleaved(self, axis: Axis, others: Sequence[Axis]) -> list[Axis]:
        """The axes that fill the gaps between the lanes."""
        region = self._region
        found: list[Axis] = []
        for other in (each for each in others if each.index not in region.loops.in_ranges):
            pairs = zip(region.steps(other).values(), region.steps(axis).values(), strict=True)
            fills = any(0 < abs(own) < abs(gap) <= 2 * LONGEST_SHUFFLE for own, gap in pairs)
            if fills and region.extents[other] > 1 and _can_unroll(region, [*found, other], False):
                found.append(other)
        return found if region.count(found) <= 2 * LONGEST_SHUFFLE else []

    def _cycles(self, axis: Axis, sharing: Sequence[Axis]) -> float:
        region, loops, length = self._region, self._region.loops, self._region.count(self._run)
        results = region.count(loops.spatial)
        if self.is_scalar:
            terms = region.count(loops.reduced) * region.scalar_cycles(is_step=True)
            return results * (region.scalar_cycles(is_step=False) + terms * bool(loops.reduction))
        cycles = results / length * region.run_cycles(axis, length, is_step=False)
        if loops.reduction is None:
            return cycles
        within = region.count(each for each in self._within if each.kind == "reduce")
        runs = results / length * region.count(loops.reduced)
        cycles += runs * region.run_cycles(axis, length, True, 1 / within)
        if self._around:
            sizes = sum(each.size for each in loops.stores)
            held = region.count([*self._run, *sharing]) * sizes
            each = length * sizes * (1 / (4 * loops.lanes) + refill_cycles(held))
            cycles += runs / within * max(each, 2 * LATENCY)
        return cycles

    def _terms_a_pass(self) -> int:
        """Several of them share one load and one store of the running values."""
        region, loops, axis = self._region, self._region.loops, self._around[-1]
        is_light = region.scalar_cycles(is_step=True) <= 2 * LATENCY and not loops.gathers
        is_light &= loops.reduction is not None and len(loops.reduction.results) == 1
        is_long = (
            region.extents[axis] >= _FEWEST_JOINED and region.count(self._run) > 4 * loops.lanes
        )
        return _JOINED if axis.kind == "reduce" and loops.is_box and is_light and is_long else 1

    def apply(self, place: Place) -> None:
        stage, loops = place.stage, self._region.loops
        for axis in self._within:
            loops.shapes.fix(axis.extent)
        outer, around, run, within = map(
            place.of, (self._outer, self._around, self._run, self._within)
        )
        if around and not within and (draws := loops.draws_along(self._around[-1])) is not None:
            around[-1], word = stage.split(around[-1], factor=loops.shapes.value(draws))
            within = [word]
        elif around and not within and (count := self._terms_a_pass()) > 1:
            around[-1], term = stage.split(around[-1], factor=count)
            within = [term]
        arrange(stage, [*outer, *around, *run, *within])
        lanes = fused(stage, run)
        divisor = loops.divisor_of(self._run[-1])
        if divisor is not None and len(run) == 1 and loops.shapes.knows(divisor):
            count = loops.shapes.value(divisor)
            if 1 < count <= 2 * LONGEST_SHUFFLE and 2 * count < self._region.count(self._run):
                loops.shapes.fix(divisor)
                lanes, digit = stage.split(lanes, factor=count)
                within.insert(0, digit)
        stage.vectorize(lanes)
        for axis in within:
            stage.unroll(axis)


class Transposed(Nest):
    """A formula with an operand that runs across its results, and is copied to the cache first."""

    def __init__(self, region: Region, axis: Axis, across: Access) -> None:
        self._tensor, loops = across.load.buffer, region.loops
        own = {each.index: region.extents[each] for each in loops.spatial}
        self._extents = [own.get(at, 1) if isinstance(at, Var) else 1 for at in across.load.args]
        strides = region.strides(self._tensor)
        self._order = sorted(range(len(strides)), key=lambda dim: -abs(strides[dim]))
        padded = list(self._extents)
        # Rows of an odd number of lines use all sets of the cache.
        self._line = LINE // across.size
        padded[self._order[-1]] += (self._line - padded[self._order[-1]]) % (2 * self._line)
        layouts = {**region.layouts, self._tensor: dense_strides(padded, self._order)}
        self._lanes = Lanes(Region(loops, list(region.extents.values()), layouts), axis)
        size = region.bytes_of(across)
        self.cycles = self._lanes.cycles + size * (1 / 24 + 2 * refill_cycles(size))

    def apply(self, place: Place) -> None:
        s, tensor = place.schedule, self._tensor
        assert isinstance(tensor, Tensor)
        while between := [x for x in s.inputs(place.stage) if s[x].inlined or s[x].recomputed]:
            s.inline_into(between[0], [place.stage])
        copy = s[s.cache_read(tensor, "local", [place.stage])]
        axes = [copy.spatial_axes[dim] for dim in self._order]
        if self._order != sorted(self._order):
            copy.storage_order(*axes)
        copy.storage_align(axes[-2], 2 * self._line, self._line)
        place.add(copy, self._extents, place.site)
        self._lanes.apply(place)


class Partials(Nest):
    """The lanes share the terms of one result.

    They are folded at once, or for short rows after the whole tile, a vector of results at a time.
    """

    def __init__(self, region: Region) -> None:
        self._region, loops = region, region.loops
        *self._around, axis = terms_in_order(region)
        self._run = [axis]
        while self._around and _continues(region, self._around[-1], self._run[0], is_step=True):
            self._run.insert(0, self._around.pop())
        length, width = region.count(self._run), loops.lanes
        vector = region.vector_cycles(axis, is_step=True)
        vectors = 4 if length >= 32 * width else 2 if length >= 16 * width else 1
        self._lanes = width * vectors
        # The chains of short rows overlap.
        latency = (LATENCY + loops.combining) / vectors if length > 8 * width else 0
        run = length // self._lanes * max(vector, latency) * vectors
        is_ragged = not axis.extent.pure
        # The ends of loops are mispredicted, and each gathered vector is checked first.
        run += is_ragged * _RAGGED_ROW + loops.gathers * length
        if rest := (self._lanes - 1 if is_ragged else length % self._lanes):
            run += region.run_cycles(axis, rest, is_step=True) + LATENCY
        run += length * region.miss_cycles(axis, length, is_step=True)
        results = region.count(loops.spatial)
        self._folds_late = vectors == 1 and region.count(loops.spatial[-1:]) >= 2 * width
        folding = (width + 2 * vectors) * (1 + loops.combining) + region.scalar_cycles(False)
        if self._folds_late:
            held = results * width * sum(each.size for each in loops.stores)
            folding = 4 + 3 * len(loops.stores) + 2 * held / results * refill_cycles(held)
        self.cycles = results * (region.count(self._around) * run + folding)

    def apply(self, place: Place) -> None:
        s, stage, region = place.schedule, place.stage, self._region
        loops, width = region.loops, region.loops.lanes
        # Tuning records name the user's stage, also where a copy does its work.
        name = f"{stage.name.removesuffix('.local')}.lanes"
        lanes = loops.shapes.knobs.pick(name, self._lanes, (8, 16, 32, 64, 128, 256))
        if loops.is_box and region.is_whole(self._run[-1]):
            extent, is_large = (
                self._run[-1].extent,
                loops.shapes.count(loops.axes) >= _LEAST_SPECIALIZED,
            )
            if (
                is_large
                and region.count(self._run) <= _LONGEST_SPECIALIZED
                and loops.shapes.knows(extent)
            ):
                loops.shapes.fix(extent)
            loops.shapes.divisor(extent, lanes)
        arrange(stage, [*self._around, *self._run])
        lane = stage.split(fused(stage, self._run), factor=lanes)[1]
        parts = [partial_results(s, stage, lane, -1)]
        if lanes > width:
            lane = stage.split(stage.root_axes[-1], factor=width)[1]
            parts.append(partial_results(s, stage, lane, -1))
        outer = loops.spatial
        outer = in_memory_order(region, outer, region.heaviest) if loops.is_box else outer
        for part in parts:
            *rows, lane = part.spatial_axes
            own = dict(zip(loops.spatial, rows, strict=True))
            terms = part.root_axes[len(part.spatial_axes) :]
            arrange(part, [*(own[axis] for axis in outer), *terms, lane])
            if part is parts[0] and lanes > width and loops.arithmetic(is_step=True) < LATENCY:
                vector, lane = part.split(lane, factor=width)
                part.unroll(vector)
            part.vectorize(lane)
            part.compute_at(*(place.site if self._folds_late else place.site_within(outer)))
        if self._folds_late:
            stage.vectorize(loops.spatial[-1])
            stage.unroll(stage.root_axes[-1])
        else:
            arrange(stage, outer)


class InterleavedPartials(Nest):
    """The lanes run through the memory of many rows of a few `channels`, each with its own sum."""

    def __init__(self, region: Region, channel: Axis) -> None:
        self._region, self._channel, loops = region, channel, region.loops
        self._terms, self._rows = terms_in_order(region), 2 * loops.lanes
        vectors = region.count(loops.axes) / loops.lanes
        folding = region.count(loops.spatial) * self._rows * (1 + loops.combining)
        self.cycles = vectors * region.vector_cycles(channel, is_step=True) + folding

    def apply(self, place: Place) -> None:
        stage, loops = place.stage, self._region.loops
        loops.shapes.fix(self._channel.extent)
        arrange(stage, self._terms)
        part = partial_results(place.schedule, stage, stage.split(self._terms[-1], self._rows)[1])
        row, *results = part.spatial_axes
        channel = results.pop(loops.spatial.index(self._channel))
        part.storage_order(*results, row, channel)
        arrange(part, [*results, *part.root_axes[len(part.spatial_axes) :], row, channel])
        part.vectorize(part.fuse(row, channel))
        part.compute_at(*place.site)


def _channels(region: Region) -> Iterator[Axis]:
    """The short axes of results that fill the gaps between the terms of every operand."""
    loops, term = region.loops, terms_in_order(region)[-1]
    for axis in loops.spatial if loops.is_box else ():
        count, steps = region.extents[axis], (region.steps(axis), region.steps(term))
        is_short = 1 < count < loops.lanes and loops.shapes.knows(axis.extent)
        gaps = {(steps[0][each], steps[1][each]) for each in loops.loads if each.is_step}
        if is_short and region.is_whole(axis) and gaps - {(0, 0)} == {(1, count)}:
            yield axis


class Scalars(Nest):
    """No vectors. A few scans run side by side, so that none waits for its own last step."""

    def __init__(self, region: Region) -> None:
        self._region, loops = region, region.loops
        self._scans = [axis for axis in loops.spatial if axis.kind == "scan"]
        self._rows = [axis for axis in loops.spatial if axis.kind != "scan"]
        if loops.is_box:
            self._rows = in_memory_order(region, self._rows, region.heaviest)
        is_wide = region.count(self._rows[-1:]) >= _INTERLEAVED_SCANS
        self._together = _INTERLEAVED_SCANS if self._scans and is_wide else 1
        chains = (
            2
            if 0 < region.count(loops.reduced) <= _OVERLAPPED_CHAIN and not self._scans
            else self._together
        )
        step = max(region.scalar_cycles(True), LATENCY / chains) if loops.reduction else 0
        each = region.scalar_cycles(is_step=False) + region.count(loops.reduced) * step
        for axis in [*self._rows, *self._scans, *loops.reduced][-1:]:
            is_step = loops.reduction is not None
            misses = region.miss_cycles(axis, region.extents[axis], is_step)
            each += misses * region.count(loops.reduced)
        self.cycles = region.count(loops.spatial) * (each + 0.5)

    def apply(self, place: Place) -> None:
        stage, rows, scans = place.stage, place.of(self._rows), place.of(self._scans)
        together = []
        if self._together > 1:
            rows[-1], row = stage.split(rows[-1], factor=self._together)
            together.append(row)
        arrange(stage, [*rows, *scans, *together])
        for axis in together:
            stage.unroll(axis)


def _running_across(region: Region, axis: Axis) -> list[Access]:
    """The largest operand of a formula, if it runs across results that run along `axis`."""
    loops, steps = region.loops, region.steps(axis)
    if loops.reduction is not None or steps[loops.stores[0]] != 1:
        return []
    others = [each for each in loops.spatial if region.extents[each] > 1]
    found = [
        each
        for each in loops.loads
        if LINE <= abs(steps[each]) * each.size < SCATTERED and len(each.load.args) > 1
        if each.load.buffer not in region.layouts
        if any(0 < abs(region.steps(other)[each]) < abs(steps[each]) for other in others)
        if all(isinstance(at, Var) for at in each.load.args)
        if sum(other.load.buffer is each.load.buffer for other in loops.loads) == 1
    ]
    return sorted(found, key=region.bytes_of)[-1:]


def plain_nests(region: Region) -> Iterator[Nest]:
    loops = region.loops
    yield Scalars(region)
    if loops.reduction is not None and loops.reduction.rank is not None:
        return
    nearest = {
        axis: min(filter(None, map(abs, region.steps(axis).values())), default=0)
        for axis in loops.spatial
    }
    likely = {axis for axis, step in nearest.items() if step <= 2 * LONGEST_SHUFFLE}
    if any(SCATTERED in region.steps(axis).values() for axis in likely):
        # Lanes that gather at the same place find it, and check it, only once.
        likely |= {a for a in loops.spatial if SCATTERED not in region.steps(a).values()}
    likely.update(
        sorted(loops.spatial, key=region.extents.__getitem__)[-1:]
        if not likely or loops.reduced
        else ()
    )
    for axis in loops.spatial:
        is_free = axis.kind == "spatial" and axis.index not in loops.in_ranges
        if is_free and region.extents[axis] > 1 and axis in likely:
            yield (lanes := Lanes(region, axis))
            if lanes.is_scalar:
                yield Lanes(region, axis, unrolls=False)
            yield from (Transposed(region, axis, each) for each in _running_across(region, axis))
    if loops.regroups and loops.reduced[-1].index not in loops.in_ranges:
        yield Partials(region)
        yield from (InterleavedPartials(region, axis) for axis in _channels(region))
