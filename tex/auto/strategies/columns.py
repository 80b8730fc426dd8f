"""Reductions across the memory: neighbouring threads keep neighbouring results."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.machine import Work
from tex.auto.facts.access_patterns import Style
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.groups import Group, Member, groups_of
from tex.auto.facts.shapes import Shapes, clamp, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import conversions, cut_reductions, folding_parts, for_group
from tex.auto.strategies.steps import (
    THREADS,
    around,
    arrange,
    bind,
    fused,
    join,
    knob,
    on_threads,
    partial_results,
    roots_of,
    share_loops,
    unrolled,
    vectorized,
    widest_lanes,
)
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis

_IN_FLIGHT = 8
_PLACE_INSTRUCTIONS = 5
# A row of up to this many vectors gets exactly as many threads, so that warps read across rows.
_NARROW = 64
_LENGTHS = tuple(2 << 3 * power for power in range(8))
_BLOCKS_EACH = 4
_SMALLEST_SPLIT = 2**20


@dataclass(frozen=True)
class _Tile:
    """`width` threads with `lanes` results each, `height` along the reduction, `depth` of those."""

    lanes: int
    width: int
    height: int
    depth: int
    # Whether the threads go on in the next row of results, since a row may be very short.
    wraps: bool


def offer_columns(flow: Dataflow) -> Iterator[Candidate]:
    for group in groups_of(flow, Style.COLUMNS, Group.stores_with):
        if group.stores_formulas:
            yield _beside_formulas(group, flow)
    for group in groups_of(flow, Style.COLUMNS, Group.streams_with):
        shapes = flow.shapes.trial()
        tile = _tile(group, shapes)
        yield for_group("columns", group, flow, _work(group, tile, 1, shapes), _schedule)
        if group.seed.node.is_pinned or (parts := _strips_needed(group, shapes)) == 1:
            continue
        yield Candidate(
            "columns in strips",
            group.nodes,
            _work(group, tile, parts, shapes),
            partial(_cut, group, flow),
            [folding_parts(group.nodes, parts, shapes)],
            prepares=True,
        )


def _beside_formulas(group: Group, flow: Dataflow) -> Candidate:
    """As for a gradient that is stored, and also summed for a bias."""
    shapes, sums = flow.shapes.trial(), [m.node for m in group.members if m.folds_inner]
    parts = _strips_needed(group, shapes)
    work = _work(group, _tile(group, shapes), parts, shapes)
    later = ([folding_parts(sums, parts, shapes)], conversions(sums)) if parts > 1 else ()
    return for_group("pointwise with column sums", group, flow, work, _schedule_strips, *later)


def _schedule_strips(group: Group, flow: Dataflow) -> Stage:
    """It leaves the stages that fold the strips' results."""
    tile, parts = _tile(group, flow.shapes), _strips_needed(group, flow.shapes)
    steps, members = _steps(group, tile, flow.shapes), []
    for member in group.members if parts > 1 else ():
        stage, rows = member.stage, member.rows
        arrange(stage, member.inner if member.folds_inner else [*rows, *member.inner])
        strip, inner = stage.split(fused(stage, member.inner), nparts=parts)
        if member.folds_inner:
            dims = [stage.spatial_axes.index(root) for a in rows for root in roots_of(stage, a)]
            stage = partial_results(flow.schedule, stage, strip)
            strip, *columns = stage.spatial_axes
            rows, inner = [columns[dim] for dim in dims], stage.root_axes[-1]
        members.append(Member(Node(stage), [strip, *rows], [inner]))
    return _tiled(replace(group, members=members or group.members), tile, steps, flow.shapes)


def _cut(group: Group, flow: Dataflow) -> None:
    cut_reductions(group, flow, parts=_strips_needed(group, flow.shapes))


def _work(group: Group, tile: _Tile, parts: int, shapes: Shapes) -> Work:
    sweeps = []
    for member in group.members:
        block = {axis: shapes.count([axis]) for axis in member.inner}
        block[member.rows[-1]] = tile.width * tile.lanes
        order = [*member.inner, member.rows[-1]]
        sweeps.append(Sweep(member.node, order, tile.lanes, block=block))
    results = shapes.count(group.seed.rows)
    work, vectors = work_of(sweeps, shapes), shapes.count(group.frame) / tile.lanes
    return replace(
        work,
        instructions=work.instructions + vectors * _PLACE_INSTRUCTIONS * len(group.seed.inner),
        blocks=parts * -(-results // (tile.lanes * tile.width * tile.depth)),
        threads=tile.width * tile.height * tile.depth,
        registers=24 + _IN_FLIGHT * tile.lanes,
        waits=-(-shapes.count(group.seed.inner) // (parts * tile.height * _IN_FLIGHT)),
    )


def _length(group: Group, shapes: Shapes) -> int:
    """Of the reduction. One that varies counts as the nearest of a few, to share compilations."""
    length = shapes.count(group.seed.inner)
    if not any(axis.extent.variables for axis in group.seed.inner):
        return length
    return min(_LENGTHS, key=lambda each: abs(math.log(each / max(length, 1))))


def _tile(group: Group, shapes: Shapes) -> _Tile:
    last, length = group.seed.rows[-1].extent, _length(group, shapes)
    lanes = shapes.divisor(last, widest_lanes(group, shapes))
    vectors, results = max(shapes.value(last) // lanes, 1), shapes.count(group.seed.rows) // lanes
    plenty = results >= shapes.multiprocessors * 1024
    if vectors <= _NARROW and shapes.knows(last):
        width = vectors
    elif plenty or length < 2 * _IN_FLIGHT:
        width = min(THREADS, power_at_least(vectors))
    else:
        # A small problem needs many narrow blocks to occupy the device.
        width = (8 if results * lanes * length < 8 * _SMALLEST_SPLIT else 32) * max(1, 4 // lanes)
    stage = group.seed.stage
    if width != vectors or vectors > _NARROW:
        width = knob(stage, "width", width, around(width, 4, min(vectors, THREADS)), shapes)
    tallest = (2 * THREADS if width < 32 or width == vectors or lanes == 1 else THREADS) // width
    height = clamp(_coarse(length // 4), 1, clamp(tallest, 1, 32 if width >= 4 else tallest))
    height = knob(
        stage, "height", height, around(height, 1, min(length, 4 * THREADS // width)), shapes
    )
    depth = clamp(THREADS // 2 // (width * height), 1, 64)
    return _Tile(lanes, width, height, depth, wraps=not shapes.knows(last))


def _coarse(count: int) -> int:
    """The power of four at or below `count`, so that few classes of shape cover many sizes."""
    return 1 << max(count.bit_length() - 1, 0) // 2 * 2


def _strips_needed(group: Group, shapes: Shapes) -> int:
    """Into how many parts to cut the reduction, for blocks to fill the device in one wave."""
    tile, length = _tile(group, shapes), _length(group, shapes)
    results = shapes.count(group.seed.rows)
    blocks = power_at_least(-(-results // (tile.lanes * tile.width * tile.depth)))
    if results * length < 8 * _SMALLEST_SPLIT and length < 64 * tile.height:
        return 1
    each = knob(group.seed.stage, "blocks_each", _BLOCKS_EACH, (1, 2, 4, 8, 16), shapes)
    wanted = shapes.multiprocessors * each // blocks
    return max(1, min(wanted, _coarse(length // (tile.height * _IN_FLIGHT))))


def _schedule(group: Group, flow: Dataflow) -> Stage:
    tile = _tile(group, flow.shapes)
    return _tiled(group, tile, _steps(group, tile, flow.shapes), flow.shapes)


def _steps(group: Group, tile: _Tile, shapes: Shapes) -> int:
    most = _IN_FLIGHT * (2 if tile.lanes == 1 and tile.width > _NARROW else 1)
    most //= 4 if group.stores_formulas else 1
    steps = clamp(_coarse(_length(group, shapes) // tile.height) * 4, 1, most)
    return knob(group.seed.stage, "steps", steps, around(steps, 1, 32), shapes)


def _tiled(group: Group, tile: _Tile, steps: int, shapes: Shapes) -> Stage:
    last = group.seed.rows[-1].extent
    if shapes.knows(last) and tile.width * tile.lanes == shapes.value(last):
        shapes.fix(last)
    sites: dict[Member, Axis] = {}
    for member in group.members:
        stage = member.stage
        arrange(stage, [*member.rows, *member.inner])
        if member in group.sinks:
            sites[member], lane = _columns(member, tile)
        else:
            lane = member.rows[-1:]
            if tile.lanes > 1:
                stage.vectorize(lane[0])
        if member.inner:
            rest, thread = on_threads(stage, fused(stage, member.inner), tile.height, "threadIdx.y")
            rest, step = unrolled(stage, rest, steps)
            arrange(stage, [rest, *step, thread, *lane])
    if all(member.inner for member in group.members):
        sites = {member: member.stage.leaves[-1] for member in sites}
    else:
        share_loops(group, sites)
    return join(group, sites)[0]


def _columns(member: Member, tile: _Tile) -> tuple[Axis, list[Axis]]:
    stage = member.stage
    rest, lane = vectorized(stage, member.rows[-1], tile.lanes)
    if tile.wraps:
        block, thread = on_threads(stage, fused(stage, [*member.rows[:-1], rest]), tile.width)
    else:
        rest, thread = on_threads(stage, rest, tile.width)
        block = fused(stage, [*member.rows[:-1], rest])
    if tile.depth > 1:
        block, _ = on_threads(stage, block, tile.depth, "threadIdx.z")
    bind(stage, block, "blockIdx.x")
    return thread, lane
