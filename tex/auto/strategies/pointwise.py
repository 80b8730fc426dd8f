"""Formulas: one flat loop of vectors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tex.auto.costs.counting import SECTOR_BYTES, Sweep, tensor_bytes, work_of
from tex.auto.costs.machine import Work
from tex.auto.facts.access_patterns import Style, heaviest
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.groups import Group, Member, groups_of
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import for_group
from tex.auto.strategies.steps import (
    BLOCK_SIZES,
    THREADS,
    around,
    arrange,
    bind,
    fused,
    join,
    knob,
    on_threads,
    unrolled,
    vectorized,
    widest_lanes,
)
from tex.auto.strategies.transposes import in_register_tiles, in_shared_tiles
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Load
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis

_MOST_LANES, _MOST_CHANNELS = 40, 4096
# A smaller problem needs all the threads that it can get.
_FEWEST_IN_PIXELS = 2**16
_PLACE_INSTRUCTIONS = 5
# A thread's pixels take several loads of one sector. With more bytes than this to each thread, the
# near cache has lost the sector before its second half is read.
_MOST_BYTES_IN_PIXELS = 192


@dataclass(frozen=True)
class _Share:
    """A thread has `steps` runs of `lanes` elements.

    If there are `channels`, as of RGB or xyz, a run covers that last axis a whole number of times.
    """

    lanes: int
    steps: int = 1
    channels: int = 1


def offer_pointwise(flow: Dataflow) -> Iterator[Candidate]:
    for group in groups_of(flow, Style.POINTWISE, lambda _, member: member.node.is_formula):
        shapes = flow.shapes.trial()
        if (transposing := in_shared_tiles(group, flow)) is not None:
            yield transposing
            continue
        yield for_group("pointwise", group, flow, _work(group, shapes), _schedule_flat)
        if (in_registers := in_register_tiles(group, flow)) is not None:
            yield in_registers


def _usual_lanes(group: Group, shapes: Shapes) -> int:
    """Fewer if the bytes are mostly results, of which a thread would store part of a sector."""
    lanes, node = widest_lanes(group, shapes), group.seed.node
    loaded, stored = (
        sum(tensor_bytes(each, shapes) for each in {access.buffer for access in accesses})
        for accesses in (node.loads, node.stores)
    )
    run = _share(group, lanes, shapes.trial()).lanes * size_in_bytes(node.stores[0].dtype)
    return lanes // 2 if run >= SECTOR_BYTES and stored > loaded and lanes > 1 else lanes


def _share(group: Group, lanes: int, shapes: Shapes) -> _Share:
    """Of `lanes` elements, or of the few more that make whole pixels."""
    frame = group.frame
    if len(frame) < 2 or group.seed.stage.paddings or not shapes.knows(frame[-1].extent):
        return _Share(lanes)
    last, count = frame[-1].extent, shapes.count(frame[-1:])
    if shapes.trial().divisor(last, lanes) == lanes:
        return _Share(shapes.divisor(last, lanes))
    if _is_one_run(group, group.accesses, shapes):
        return _Share(lanes)
    node = group.seed.node
    bulk = heaviest([*node.loads, *node.stores], node, shapes)
    if math.lcm(count, lanes) > 4 * lanes and _has_whole_vectors(group, bulk, lanes, shapes):
        shapes.fix(last * frame[-2].extent)
        return _Share(lanes)
    if 0 < math.lcm(count, lanes) <= _MOST_LANES and shapes.count(frame) >= _FEWEST_IN_PIXELS:
        shapes.fix(last)
        shapes.divisor(frame[-2].extent, lanes // math.gcd(count, lanes))
        return _Share(math.lcm(count, lanes), channels=count)
    if count % 2 and _is_one_run(group, [access.buffer for access in bulk], shapes):
        shapes.assume(last > 0)
        return _Share(lanes)
    narrow = shapes.divisor(last, lanes)
    return _Share(narrow, steps=lanes // narrow if narrow < 4 else 1)


def _has_whole_vectors(group: Group, bulk: Iterable[Load], lanes: int, shapes: Shapes) -> bool:
    """Whether the last two axes are a few groups of channels, which together fill vectors."""
    node, (groups, channels) = group.seed.node, group.seed.inner[-2:]
    length, steps = shapes.count([groups, channels]), [shapes.count([channels]), 1]
    is_short = shapes.knows(groups.extent) and length <= _MOST_CHANNELS and length % lanes == 0
    return is_short and all(
        [shapes.step(access, axis, node.axes) for axis in (groups, channels)] == steps
        for access in bulk
    )


def _is_one_run(group: Group, tensors: Iterable[Buffer], shapes: Shapes) -> bool:
    """Whether the rows of these tensors follow each other, so that a vector can cross them."""
    frame = group.frame
    own = tuple(axis.index for axis in frame)
    return all(
        (at == own and all(map(shapes.analyzer.equal, tensor.extents, (a.extent for a in frame))))
        or not any(each.variables & set(own) for each in at)
        for tensor in tensors
        for at in group.accesses[tensor]
    )


def _work(group: Group, shapes: Shapes) -> Work:
    share, points = _share(group, widest_lanes(group, shapes), shapes), shapes.count(group.frame)
    sweeps = [
        Sweep(m.node, m.inner[:-1], share.lanes // share.channels, {m.inner[-1]: share.channels})
        if share.channels > 1 and m.inner
        else Sweep(m.node, m.inner, share.lanes)
        for m in group.members
    ]
    work = work_of(sweeps, shapes)
    finding = points / share.lanes * _PLACE_INSTRUCTIONS * len(group.frame)
    blocks = -(-points // (share.lanes * share.steps * THREADS))
    is_plain = all(each.pure for load in group.seed.node.loads for each in load.args)
    if (
        is_plain
        and share.channels > 1
        and work.memory_bytes > _MOST_BYTES_IN_PIXELS * blocks * THREADS
    ):
        work = replace(work, memory_bytes=2 * work.memory_bytes)
    return replace(work, instructions=work.instructions + finding, blocks=blocks)


def _schedule_flat(group: Group, flow: Dataflow) -> Stage:
    shapes, seed = flow.shapes, group.seed.stage
    lanes = _usual_lanes(group, shapes) if group.frame else 1
    lanes = knob(seed, "lanes", lanes, around(lanes, 2, 16) if group.frame else (), shapes)
    threads = knob(seed, "threads", THREADS, BLOCK_SIZES, shapes)
    share = _share(group, lanes, shapes)
    sites: dict[Member, Axis] = {}
    for member in group.sinks:
        stage = member.stage
        arrange(stage, member.inner)
        # Padded rows start at whole vectors, whatever their length.
        cut = len(member.inner) - 1 if stage.paddings else 0
        rest, lane = vectorized(stage, fused(stage, member.inner[cut:]), share.lanes)
        rest, thread = on_threads(stage, fused(stage, [*member.inner[:cut], rest]), threads)
        block, step = unrolled(stage, rest, share.steps)
        arrange(stage, [block, thread, *step, *lane])
        bind(stage, block, "blockIdx.x")
        sites[member] = [thread, *step, *lane][-1]
    return join(group, sites)[0]
