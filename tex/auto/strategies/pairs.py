"""Reductions over all pairs, as in n-body forces and nearest neighbours.

Each thread keeps a tile of results, so that one load of a term serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.costs.counting import NEAR_BYTES, Sweep, tensor_bytes, work_of
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.access_patterns import Style, style_of
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.groups import Group, Member, groups_of
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import cut_reductions, folding_parts, for_group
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
    share_loops,
    unrolled,
    vectorized,
)
from tex.ir.slow_paths import has_slow_path
from tex.schedule.stage import Stage
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis

_MOST_ACCUMULATORS, _TALLEST = 24, 8
_THREADS_EACH = 4096
_FEWEST_TERMS_EACH = 32


@dataclass(frozen=True)
class _Tile:
    """A thread has `counts` results along each row axis, and `team` threads share their terms."""

    counts: tuple[int, ...]
    team: int
    lanes: int
    steps: int

    @property
    def in_a_block(self) -> int:
        return max(THREADS // 2 // self.team, 1)


def offer_pairs(flow: Dataflow) -> Iterator[Candidate]:
    is_seed = partial(_rereads, shapes=flow.shapes)
    for group in groups_of(flow, Style.ROWS, Group.streams_with, is_seed):
        shapes = flow.shapes.trial()
        if (by_rows := _by_rows(group, flow)) is not None:
            yield by_rows
        tile = _tile(group, shapes)
        if math.prod(tile.counts) == 1:
            continue
        whole = _work(group, tile, 1, shapes)
        yield for_group("pairs", group, flow, whole, _schedule)
        bounds = machine_for(shapes).bounds(whole)
        # Parts add threads, which gains nothing once enough blocks keep the memory busy.
        if whole.blocks >= 4 * shapes.multiprocessors and bounds["memory"] == max(bounds.values()):
            continue
        if (parts := _parts(group, tile, shapes)) > 1 and not group.seed.node.is_pinned:
            work, later = (
                _work(group, tile, parts, shapes),
                folding_parts(group.nodes, parts, shapes),
            )
            cut = partial(cut_reductions, group, flow, parts=parts)
            yield Candidate("pairs in parts", group.nodes, work, cut, [later], prepares=True)


def _by_rows(group: Group, flow: Dataflow) -> Candidate | None:
    """A total over all pairs, such as an energy, is first taken for each point of one side."""
    seed, shapes = group.seed, flow.shapes.trial()
    terms = seed.node.of_kind("reduce")
    if len(group.members) > 1 or len(terms) != 2 or seed.node.is_pinned or seed.stage.relations:
        return None
    if any({a.index for a in terms} <= load.variables for load in seed.node.step_loads):
        return None
    member = Member(seed.node, [*seed.rows, terms[0]], terms[1:])
    rows = replace(group, seed=member, members=[member])
    work = _work(rows, _tile(rows, shapes), 1, shapes)
    cut = partial(partial_results, flow.schedule, seed.stage, terms[0], -1)
    later = [folding_parts(group.nodes, shapes.count(terms[:1]), shapes)]
    return Candidate("pairs by rows", group.nodes, work, cut, later, prepares=True)


def _rereads(node: Node, shapes: Shapes) -> bool:
    """Whether it is a reduction that goes over an input more than once."""
    if style_of(node, shapes) not in (Style.ROWS, Style.COLUMNS):
        return False
    sizes = {load.buffer: shapes.value(load.buffer.element_count) for load in node.step_loads}
    points = shapes.count(node.axes)
    # What is small enough comes from the nearest cache, even for one result at a time.
    is_far = any(
        points >= 2 * size and tensor_bytes(t, shapes) > NEAR_BYTES for t, size in sizes.items()
    )
    return is_far or points >= 1.9 * sum(sizes.values())


def _tile(group: Group, shapes: Shapes) -> _Tile:
    seed, terms = group.seed, {axis.index for axis in group.seed.inner}
    streamed = [load for load in seed.node.loads if terms & load.variables]
    room = _MOST_ACCUMULATORS // sum(len(m.stage.tensors) for m in group.members if m.folds_inner)
    counts = [1] * len(seed.rows)
    shared = [
        n for n, a in enumerate(seed.rows) if any(a.index not in x.variables for x in streamed)
    ]
    for number in sorted(shared, key=lambda n: shapes.count([seed.rows[n]])):
        extent, length = seed.rows[number].extent, shapes.count([seed.rows[number]])
        if 1 < length <= min(room, _TALLEST) and shapes.knows(extent):
            shapes.fix(extent)
            counts[number] = length
        elif length > _TALLEST and room > 1:
            # The code of many terms with slow paths would fall out of the instruction cache.
            sources = (e for node in group.nodes if node.reduction for e in node.reduction.sources)
            tallest = _TALLEST // 2 if has_slow_path(sources) else _TALLEST
            count = min(power_at_least(room + 1) // 2, tallest)
            count = knob(seed.stage, "rows", count, around(count, 1, 2 * _TALLEST), shapes)
            counts[number] = count
            if length % count == 0:
                shapes.divisor(extent, count)
            break
        room //= counts[number]
    last, length = seed.inner[-1], shapes.count(seed.inner)
    along = [x for x in streamed if shapes.step(x, last, seed.node.axes) == 1]
    lanes = (
        shapes.divisor(last.extent, lanes_for(x.dtype for x in along))
        if len(along) == len(streamed)
        else 1
    )
    # What comes from memory has to be read by whole warps.
    is_large = any(tensor_bytes(x.buffer, shapes) > machine_for(shapes).cached_bytes for x in along)
    tiles = max(shapes.count(seed.rows) // math.prod(counts), 1)
    wanted = max(_THREADS_EACH * shapes.multiprocessors // tiles, WARP_SIZE * is_large)
    useful = max(length // _FEWEST_TERMS_EACH, min(length // lanes, WARP_SIZE * is_large))
    team = clamp(power_at_least(wanted), 1, min(power_at_least(useful), THREADS))
    team = knob(seed.stage, "threads", team, around(team, 1, 2 * THREADS), shapes)
    steps = knob(seed.stage, "steps", 2 if lanes > 1 else 4, (1, 2, 4, 8), shapes)
    return _Tile(tuple(counts), team, lanes, steps)


def _parts(group: Group, tile: _Tile, shapes: Shapes) -> int:
    threads = max(shapes.count(group.seed.rows) // math.prod(tile.counts), 1) * tile.team
    longest = shapes.count(group.seed.inner) // (tile.team * _FEWEST_TERMS_EACH)
    return power_at_least(min(_THREADS_EACH * shapes.multiprocessors // threads, longest) + 1) // 2


def _work(group: Group, tile: _Tile, parts: int, shapes: Shapes) -> Work:
    sweeps = []
    for member in group.members:
        own = dict(zip(member.rows, tile.counts, strict=True))
        block = {axis: count * tile.in_a_block for axis, count in own.items() if count > 1}
        block |= {axis: shapes.count([axis]) for axis in member.inner}
        lanes = tile.lanes if member.inner else 1
        # What no term changes stays in registers.
        own |= {a: max(shapes.count([a]) // (tile.team * lanes), 1) for a in member.inner[-1:]}
        sweeps.append(
            Sweep(member.node, member.inner or member.rows, lanes, own, block, team=tile.team)
        )
    work, held = work_of(sweeps, shapes), math.prod(tile.counts)
    tiles = math.prod(-(-shapes.count([a]) // n) for a, n in zip(group.seed.rows, tile.counts))
    exchanges = tiles * parts * tile.team * held * 4 * tile.team.bit_length()
    return replace(
        work,
        instructions=work.instructions + exchanges,
        blocks=-(-tiles * parts // tile.in_a_block),
        threads=tile.team * tile.in_a_block,
        registers=32 + 4 * held,
        # Terms mostly come from a cache, which answers sooner.
        waits=1
        + shapes.count(group.seed.inner) / (parts * tile.team * tile.lanes * tile.steps * 4),
    )


def _schedule(group: Group, flow: Dataflow) -> Stage:
    tile, sites = _tile(group, flow.shapes), {}
    rows_tag = "threadIdx.y" if tile.team > 1 else "threadIdx.x"
    for member in group.members:
        stage, outer, own = member.stage, list[Axis](), list[Axis]()
        for axis, count in zip(member.rows, tile.counts, strict=True):
            if member in group.sinks and count > 1:
                rest, axis = stage.split(axis, factor=count)
                outer.append(rest)
            (own if count > 1 else outer).append(axis)
        arrange(stage, [*outer, *member.inner, *own])
        if member in group.sinks:
            block, sites[member] = on_threads(stage, fused(stage, outer), tile.in_a_block, rows_tag)
            bind(stage, block, "blockIdx.x")
        if member.inner:
            rest, lane = vectorized(stage, fused(stage, member.inner), tile.lanes)
            threads: list[Axis] = []
            if tile.team > 1:
                rest, *threads = on_threads(stage, rest, tile.team)
            rest, step = unrolled(stage, rest, tile.steps)
            arrange(stage, [*threads, rest, *step, *own, *lane])
        for axis in own:
            stage.unroll(axis)
    share_loops(group, sites)
    return join(group, sites)[0]
