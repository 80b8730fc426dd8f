"""Reductions across the memory with their consumers: a strip of columns stays in registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tex.auto.costs.counting import SECTOR_BYTES, Sweep, work_of
from tex.auto.costs.machine import Work
from tex.auto.facts.access_patterns import Style, heaviest
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.groups import Group, groups_of
from tex.auto.facts.shapes import Shapes, clamp, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import for_group
from tex.auto.strategies.steps import (
    THREADS,
    around,
    arrange,
    bind,
    fused,
    join,
    knob,
    on_threads,
    over_cluster,
    register_copies,
    vectorized,
    widest_lanes,
)
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import product
from tex.schedule.stage import Stage
from tex.target import PORTABLE_CLUSTER_BLOCKS, VECTOR_BYTES, WARP_SIZE
from tex.tensor.axis import Axis

# Vectors for each thread: what runs best, and what its registers can hold.
_BEST_STEPS, _MOST_STEPS = 8, 13


@dataclass(frozen=True)
class _Strip:
    """It is `width` threads of `lanes` wide, and `blocks` by `steps` by `height` threads long."""

    lanes: int
    width: int
    height: int
    steps: int
    blocks: int
    is_exact: bool


def offer_resident_columns(flow: Dataflow) -> Iterator[Candidate]:
    for group in groups_of(flow, Style.COLUMNS, lambda _, member: not member.folds_rows):
        shapes = flow.shapes.trial()
        if group.rereads and (strip := _strip(group, shapes)) is not None:
            yield for_group("resident columns", group, flow, _work(group, strip, shapes), _schedule)


def _strip(group: Group, shapes: Shapes) -> _Strip | None:
    seed, length = group.seed, shapes.count(group.seed.inner)
    if not length or not all(shapes.knows(axis.extent) for axis in seed.inner):
        return None
    lanes = shapes.divisor(seed.rows[-1].extent, widest_lanes(group, shapes))
    vectors = power_at_least(shapes.count(seed.rows[-1:]) // lanes)
    vector_bytes = lanes * size_in_bytes(heaviest(seed.node.loads, seed.node, shapes)[0].dtype)
    most_steps = min(_MOST_STEPS * VECTOR_BYTES // (vector_bytes * _held(group)), 4 * _BEST_STEPS)
    most_blocks = min(shapes.limits.cluster_blocks, PORTABLE_CLUSTER_BLOCKS)
    # Two sectors side by side are fetched at full speed, but one is better than a larger cluster.
    width = max(
        2 * SECTOR_BYTES // vector_bytes, THREADS // power_at_least(-(-length // _BEST_STEPS))
    )
    if length * width > 2 * THREADS * most_steps:
        width //= 2
    width = clamp(width, 1, vectors)
    width = knob(seed.stage, "width", width, around(width, 1, min(vectors, THREADS)), shapes)
    # A few small blocks of a cluster overlap their loads better than a large one.
    is_long = length * width > THREADS * most_steps * min(most_blocks, 2)
    threads = 2 * THREADS if is_long else THREADS // 2 if most_blocks >= 4 else THREADS
    threads = knob(seed.stage, "threads", threads, (128, 256, 512, 1024), shapes)
    height = clamp(threads // width, 1, power_at_least(length))
    if shapes.count(seed.rows) >= lanes * THREADS * shapes.multiprocessors:
        # With threads to spare, each keeps more terms, so that fewer exchange their results.
        fewest = power_at_least(-(-length // clamp(most_steps, 1, _BEST_STEPS)))
        height = min(height, max(fewest, 2 * WARP_SIZE // width))
    blocks = power_at_least(-(-length // (height * max(most_steps, 1))))
    if blocks > most_blocks or not most_steps:
        return None
    blocks = knob(seed.stage, "cluster", blocks, around(blocks, blocks, most_blocks), shapes)
    steps = -(-length // (blocks * height))
    blocks = -(-length // (steps * height))
    most = blocks * steps * height
    below = most - height * blocks
    shapes.bound(shapes.analyzer.simplify(product(axis.extent for axis in seed.inner)), below, most)
    return _Strip(lanes, width, height, steps, blocks, length == most)


def _held(group: Group) -> int:
    """How many tensors a thread keeps at once."""
    frame = {axis.index for axis in group.frame}
    produced = {store.buffer for node in group.nodes for store in node.stores}
    whole = [t for t, each in group.accesses.items() if any(frame <= set(at) for at in each)]
    return max(sum(tensor not in produced for tensor in whole), 1)


def _work(group: Group, strip: _Strip, shapes: Shapes) -> Work:
    sweeps = [Sweep(m.node, [*m.inner, m.rows[-1]], strip.lanes) for m in group.members]
    work = work_of(sweeps, shapes)
    *others, last = group.seed.rows
    strips = shapes.count(others) * -(-shapes.count([last]) // (strip.width * strip.lanes))
    threads = strip.width * strip.height
    folds = sum(len(member.stage.tensors) for member in group.members if member.folds_inner)
    exchanges = (
        strips * strip.blocks * threads * folds * strip.lanes * 3 * strip.height.bit_length()
    )
    return replace(
        work,
        instructions=work.instructions + exchanges,
        blocks=strips * strip.blocks,
        threads=threads,
        registers=24 + strip.steps * min(strip.lanes, 4) * _held(group),
        waits=1 + folds * (1 if strip.blocks > 1 else 0.5),
        has_phases=True,
    )


def _schedule(group: Group, flow: Dataflow) -> Stage:
    strip = _strip(group, flow.shapes)
    assert strip is not None
    copies = register_copies(group, flow, group.members)
    sites = {}
    for member in group.members:
        stage, lane = member.stage, member.rows[-1:]
        arrange(stage, [*member.rows, *member.inner])
        if member in group.sinks:
            rest, lane = vectorized(stage, member.rows[-1], strip.lanes)
            rest, sites[member] = on_threads(stage, rest, strip.width)
            bind(stage, fused(stage, [*member.rows[:-1], rest]), "blockIdx.x")
        else:
            stage.set_scope("local")
            if strip.lanes > 1:
                stage.vectorize(lane[0])
        if member.inner:
            _down(stage, member.inner, lane, strip)
    leader, site = join(group, sites)
    for copy, rows, inner in copies:
        copy.compute_at(leader, site)
        if strip.lanes > 1:
            copy.vectorize(rows[-1])
        _down(copy, inner, rows[-1:], strip)
    return leader


def _down(stage: Stage, inner: list[Axis], lane: list[Axis], strip: _Strip) -> None:
    rest, thread = on_threads(stage, fused(stage, inner), strip.height, "threadIdx.y")
    if strip.blocks == 1:
        stage.unroll(rest)
        arrange(stage, [rest, thread, *lane])
        return
    block, step = over_cluster(stage, rest, strip.blocks, strip.steps, strip.is_exact)
    arrange(stage, [block, step, thread, *lane])
