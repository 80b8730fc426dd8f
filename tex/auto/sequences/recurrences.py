"""Recurrences whose state stays in registers, and linear ones as scans that threads share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.access_patterns import fastest_axis, heaviest, in_memory_order
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.sequences.chains import Link, axis_for, chains_from
from tex.auto.sequences.staging import Block, stage_inputs
from tex.auto.strategies.steps import (
    around,
    arrange,
    bind,
    fused,
    give_registers,
    knob,
    on_threads,
    vectorized,
    written_to,
)
from tex.schedule.stage import Stage
from tex.schedule.steps.recurrences import composed, steps_of
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

_THREADS, _MOST_STATES, _MOST_STATES_ON_A_CORE = 128, 64, 4096
# With so many threads on a multiprocessor, they hide each other's arithmetic, and their loads.
_BUSY_THREADS, _HIDING_THREADS = 192, 1024
# Bounds the instructions in the steps that are unrolled together.
_MOST_UNROLLED = 2048
# The cycles that a lone warp takes for a step, beside two for each instruction.
_STEP_CYCLES = 12
_COMPOSING_INSTRUCTIONS = 40
_CPU_LANES = 64


class _Layout(NamedTuple):
    """So many `lanes` share the states of a row, and go through time in tiles of `steps`."""

    lanes: int
    threads: int
    steps: int
    is_staged: bool


def offer_recurrences(flow: Dataflow) -> Iterator[Candidate]:
    shapes, on_gpu = flow.shapes, flow.shapes.target.has_threads
    for node in flow.open_nodes:
        if not node.of_kind("scan") or not steps_of(node.definition):
            continue
        for chain in chains_from(node, flow):
            inner = [axis for link in chain for axis in link.inner]
            most = _MOST_STATES * _most_lanes(chain, flow) if on_gpu else _MOST_STATES_ON_A_CORE
            is_known = all(shapes.knows(axis.extent) for axis in inner)
            if is_known and all(0 < shapes.count(link.inner) <= most for link in chain):
                apply = partial(_on_threads if on_gpu else _on_cores, chain, flow)
                nodes = [link.node for link in chain]
                yield Candidate("recurrence", nodes, _work(chain, flow), apply)
        is_narrow = shapes.count(node.of_kind("spatial")) < _BUSY_THREADS * shapes.multiprocessors
        if on_gpu and is_narrow and composed(node.stage, flow.schedule.definition(node.stage)):
            compose = partial(flow.schedule.compose_steps, node.stage)
            work = _composed_work(node, shapes)
            yield Candidate("composed steps", [node], work, compose, prepares=True)


def _composed_work(node: Node, shapes: Shapes) -> Work:
    assert node.reduction is not None
    work = work_of([Sweep(node, node.axes)], shapes)
    points, lags = shapes.count(node.axes), len(node.reduction.results)
    more = points * _COMPOSING_INSTRUCTIONS * lags**3
    return replace(work, instructions=work.instructions + more, blocks=-(-points // 2048), waits=3)


def _totals(chain: list[Link], shapes: Shapes) -> Work:
    sweeps = [
        Sweep(link.node, link.rows, tile={axis: shapes.count([axis]) for axis in link.inner})
        if shapes.target.has_threads
        else Sweep(link.node, [*link.rows, *link.inner])
        for link in chain
    ]
    return work_of(sweeps, shapes, [load.buffer for link in chain for load in link.node.loads])


def _work(chain: list[Link], flow: Dataflow) -> Work:
    shapes = flow.shapes
    rows, length = shapes.count(chain[-1].rows), shapes.count([chain[-1].time])
    work = _totals(chain, shapes)
    if not shapes.target.has_threads:
        return replace(work, access_cycles=0, blocks=-(-rows // _CPU_LANES), threads=1)
    layout = _layout(chain, flow, shapes.trial())
    cycles = 2 * work.instructions / max(rows * layout.lanes, 1) + length * _STEP_CYCLES
    tiles, computing = length / layout.steps, cycles / machine_for(shapes).wait_cycles
    waits = max(tiles, computing) if layout.is_staged else tiles + computing
    blocks = -(-rows * layout.lanes // layout.threads)
    return replace(work, blocks=blocks, threads=layout.threads, waits=waits)


def _folding(chain: list[Link], flow: Dataflow) -> int | None:
    """The place of the one link that folds the states, if threads can share that."""
    folding = [n for n, link in enumerate(chain) if link.node.of_kind("reduce")]
    if len(folding) != 1 or not chain[folding[0]].node.regroups:
        return None
    earlier, link = chain[folding[0] - 1], chain[folding[0]]
    if any(len(each.inner) != 1 for each in chain[: folding[0] + 1]):
        return None
    loads = [load for load in link.node.loads if flow.producer_of(load) is earlier.node]
    own = axis_for(earlier.inner[0], earlier.node, link.node, loads, flow, "reduce")
    return None if own is None else folding[0]


def _most_lanes(chain: list[Link], flow: Dataflow) -> int:
    states = flow.shapes.count(chain[0].inner)
    return 1 if _folding(chain, flow) is None else min(max(states & -states, 1), WARP_SIZE)


def _layout(chain: list[Link], flow: Dataflow, shapes: Shapes) -> _Layout:
    leader, most = chain[-1], _most_lanes(chain, flow)
    stage, rows, length = leader.node.stage, shapes.count(leader.rows), shapes.count([leader.time])
    states, lanes = shapes.count(chain[0].inner), 1
    while lanes < most and (
        states > lanes * _MOST_STATES // 2
        or (states > 4 * lanes and rows * lanes < _BUSY_THREADS * shapes.multiprocessors)
    ):
        lanes *= 2
    lanes = knob(stage, "lanes", lanes, around(lanes, -(-states // _MOST_STATES), most), shapes)
    threads = clamp(power_at_least(rows * lanes // shapes.multiprocessors), WARP_SIZE, _THREADS)
    threads = knob(stage, "threads", threads, around(threads, WARP_SIZE, 512), shapes)
    is_staged = rows * lanes < _HIDING_THREADS * shapes.multiprocessors and length >= 64
    is_staged = bool(knob(stage, "staged", int(is_staged), (0, 1), shapes))
    each = _totals(chain, shapes).instructions / max(rows * lanes * length, 1)
    steps = clamp(
        power_at_least(int(_MOST_UNROLLED / max(each, 1)) + 1) // 2, 2, 8 << 2 * is_staged
    )
    return _Layout(
        lanes, threads, knob(stage, "steps", steps, around(steps, 2, 64), shapes), is_staged
    )


def _in_memory_order(link: Link, shapes: Shapes) -> tuple[list[Axis], bool]:
    """Its rows, and whether its results follow each other in time."""
    store = link.node.stores[0]
    largest = heaviest([store, *link.node.loads], link.node, shapes)[0]
    rows = in_memory_order(link.rows, largest, link.node, shapes)
    return rows, fastest_axis(store, link.node, shapes) is link.time


def _on_threads(chain: list[Link], flow: Dataflow) -> Stage:
    shapes, leader = flow.shapes, chain[-1]
    layout, stage = _layout(chain, flow, shapes), leader.node.stage
    rows, runs_in_time = _in_memory_order(leader, shapes)
    stages, folding = [link.node.stage for link in chain], _folding(chain, flow)
    fastest = rows[-1] if rows else None
    time, inner = leader.time, [link.inner for link in chain]
    for axis in (axis for axes in inner for axis in axes):
        shapes.fix(axis.extent)
    is_backwards = any(link.node.reduction and link.node.reduction.reverse for link in chain)
    width = 1
    if runs_in_time and layout.lanes == 1 and not is_backwards and len(stage.tensors) == 1:
        width = shapes.divisor(time.extent, min(lanes_for([stage.tensors[0].dtype]), layout.steps))
    if width > 1:
        # A tile of results waits in registers, and leaves in vectors.
        dims = [stage.spatial_axes.index(axis) for axis in (time, *rows)]
        stages[-1] = written_to(flow.schedule, stage, "local", rounded=True)
        time, *rows = (stage.spatial_axes[dim] for dim in dims)
        inner[-1] = stages[-1].root_axes[len(dims) :]
    arrange(stage, [*rows, time])
    across = layout.threads // layout.lanes
    is_boxed = bool(rows) and shapes.count(rows[-1:]) >= across
    last = fused(stage, rows[-1:] if is_boxed else rows)
    block, _ = on_threads(stage, last, across, "threadIdx.y" if layout.lanes > 1 else "threadIdx.x")
    bind(stage, fused(stage, [*rows[:-1], block] if is_boxed else [block]), "blockIdx.x")
    if is_boxed and shapes.count(rows[-1:]) % across == 0:
        shapes.divisor(rows[-1].extent, across)
    shapes.divisor(time.extent, layout.steps)
    tile, step = stage.split(time, factor=layout.steps)
    if width > 1:
        stage.unroll(vectorized(stage, step, width)[0])
        stages[-1].compute_at(stage, tile)
        step = stages[-1].spatial_axes[dims[0]]
    stages[-1].unroll(step)
    site = stages[-1], step
    for number in reversed(range(len(chain))):
        own = stages[number]
        if own is not site[0]:
            own.compute_at(*site)
        if number == folding and layout.lanes > 1:
            lane, inner[number][0] = own.split(inner[number][0], nparts=layout.lanes)
            bind(own, lane, "threadIdx.x")
            site = own, lane
        for axis in inner[number]:
            own.unroll(axis)
    if layout.is_staged and (is_boxed or len(rows) <= 1):
        threads = Block(*((layout.lanes, across) if layout.lanes > 1 else (across, 1)), fastest)
        stage_inputs(chain, stages, flow, (stage, tile), threads, layout.steps)
    give_registers(stage, shapes)
    return stage


def _on_cores(chain: list[Link], flow: Dataflow) -> Stage:
    """A core takes a run of rows through all steps. The run is a vector, unless rows are few."""
    shapes, leader = flow.shapes, chain[-1]
    stage, (rows, runs_in_time) = leader.node.stage, _in_memory_order(leader, shapes)
    arrange(stage, [*rows, leader.time])
    run, site = [], leader.time
    if rows and not runs_in_time:
        rows[-1], site = stage.split(rows[-1], factor=_CPU_LANES)
        stage.reorder(rows[-1], leader.time, site)
        run = [site]
    outer = rows[-1:]
    if rows and shapes.count(chain[0].node.axes) >= 2**15:
        outer = [fused(stage, rows)]
        stage.parallel(outer[0])
    if run and chain[0].inner and shapes.count(_in_memory_order(leader, shapes)[0][-1:]) >= 8:
        return _with_rows_as_lanes(chain, flow, run[0], outer[0])
    if not chain[0].inner:
        site = leader.time
    for link in chain:
        own = run if link is leader else []
        if link is not leader:
            link.node.stage.compute_at(stage, site)
            own = link.inner or _in_memory_order(link, shapes)[0] * bool(run)
            arrange(link.node.stage, [link.time, *own[-1:]])
        if own and not link.node.of_kind("reduce") and not (link is leader and chain[0].inner):
            link.node.stage.vectorize(own[-1])
    return stage


def _with_rows_as_lanes(chain: list[Link], flow: Dataflow, run: Axis, tile: Axis) -> Stage:
    """Each state is a vector of rows, so that no step has to fold across lanes."""
    s, shapes, leader = flow.schedule, flow.shapes, chain[-1]
    stage = leader.node.stage
    place = leader.rows.index(_in_memory_order(leader, shapes)[0][-1])
    for link in chain:
        own, lane = link.node.stage, link.rows[place]
        for load in link.node.loads:
            is_steady = link.time.index not in load.variables and lane.index in load.args
            is_once = sum(x.buffer is load.buffer for e in chain for x in e.node.loads) == 1
            if is_steady and is_once and shapes.step(load, lane, link.node.axes) > 1:
                assert isinstance(load.buffer, Tensor)
                readers = flow.readers_within(load.buffer, [link.node])
                copy = s[s.cache_read(load.buffer, "local", readers)]
                _store_last(copy, copy.spatial_axes[load.args.index(lane.index)])
                copy.compute_at(stage, tile)
        if link is leader:
            stage.reorder(*link.inner, run)
            stage.vectorize(run)
            continue
        own.compute_at(stage, leader.time)
        _store_last(own, lane)
        arrange(own, [*(a for a in link.rows if a is not lane), link.time, *link.inner, lane])
        own.vectorize(lane)
    return stage


def _store_last(stage: Stage, last: Axis) -> None:
    if last is not stage.spatial_axes[-1]:
        stage.storage_order(*(axis for axis in stage.spatial_axes if axis is not last), last)
