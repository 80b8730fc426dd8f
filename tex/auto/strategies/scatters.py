"""Updates at places from data. Where many hit few places, each block combines its own first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.costs.counting import SECTOR_BYTES, Sweep, tensor_bytes, warp_spread, work_of
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.steps import (
    THREADS,
    arrange,
    bind,
    fused,
    knob,
    on_grid,
    on_threads,
    unrolled,
    vectorized,
)
from tex.ir.dtypes import is_float, size_in_bytes
from tex.ir.expr import Expr, Load
from tex.schedule.stage import Stage
from tex.target import VECTOR_ATOMICS_CAPABILITY, WARP_SIZE
from tex.tensor.axis import Axis
from tex.tensor.operations import UpdateOp

# In cycles: of the common cache for a sector, on all its parts; and for one address, in turn.
_SECTOR_CYCLES, _ADDRESS_CYCLES = 1 / 40, 2.5
# Of shared memory for a warp. Floats are added by a loop that compares and swaps.
_SHARED_CYCLES, _SHARED_FLOAT_CYCLES = 4, 16
_VECTOR_LANES = 4


@dataclass(frozen=True)
class _Run:
    """A thread takes `steps` times `lanes` updates at once. Each of `blocks` has its own copy."""

    lanes: int
    steps: int
    threads: int = THREADS
    blocks: int = 0


def offer_scatters(flow: Dataflow) -> Iterator[Candidate]:
    for node in flow.open_nodes:
        if not isinstance(node.stage.op, UpdateOp):
            continue
        for name, choose in (("scatter", _direct), ("private scatter", _private)):
            shapes = flow.shapes.trial()
            if (run := choose(node, shapes)) is not None:
                apply = partial(_schedule, node, flow, partial(choose, node, flow.shapes))
                yield Candidate(name, [node], _work(node, run, shapes), apply)


def _op(node: Node) -> UpdateOp:
    assert isinstance(node.stage.op, UpdateOp)
    return node.stage.op


def _spread_axes(node: Node, shapes: Shapes) -> list[Axis]:
    """In the order of an input that has them all. A ragged range stays a loop of the thread."""
    axes = [axis for axis in node.axes if axis not in set(_op(node).ragged_axes)]
    named: dict[Expr, Axis] = {axis.index: axis for axis in axes}
    if axes and shapes.step(node.stores[0], axes[-1], node.axes) == 1:
        return axes
    whole = (x for x in node.loads if len(x.args) == len(axes) and set(x.args) == named.keys())
    return next(([named[each] for each in load.args] for load in whole), axes)


def _moves_rows(node: Node, shapes: Shapes) -> bool:
    """Whether neighbouring updates go to neighbouring places."""
    axes = _spread_axes(node, shapes)
    return bool(axes) and shapes.step(node.stores[0], axes[-1], node.axes) == 1


def _streams(node: Node, shapes: Shapes) -> list[Load]:
    """The large inputs that it reads only at its own point, in their own order."""
    axes, op = _spread_axes(node, shapes), _op(node)
    own = tuple(axis.index for axis in axes)
    return [
        load
        for load in node.loads
        if load.args == own and own and not op.ragged_axes and load.buffer is not op.base
        if sum(each.buffer is load.buffer for each in node.loads) == 1
        if all(map(shapes.analyzer.equal, load.buffer.extents, (a.extent for a in axes)))
    ]


def _adds_vectors(node: Node, shapes: Shapes) -> bool:
    """Whether it adds to rows of whole vectors, each of which one instruction can take."""
    op, target = _op(node), node.stores[0]
    is_float_sum = op.mode == "add" and target.dtype == "float32" and not op.ragged_axes
    if not is_float_sum or shapes.target.capability < VECTOR_ATOMICS_CAPABILITY:
        return False
    last, others = _spread_axes(node, shapes)[-1], (*target.args[:-1], op.condition)
    is_row = target.args[-1] is last.index and all(last.index not in e.variables for e in others)
    is_whole = shapes.trial().divisor(last.extent, _VECTOR_LANES) == _VECTOR_LANES
    return is_row and is_whole and _moves_rows(node, shapes)


def _direct(node: Node, shapes: Shapes) -> _Run:
    is_large = shapes.count(node.axes) >= 4096 * shapes.multiprocessors
    if _op(node).mode == "set" and _moves_rows(node, shapes) and not _op(node).ragged_axes:
        last = _spread_axes(node, shapes)[-1]
        lanes = shapes.divisor(last.extent, lanes_for([node.stores[0].dtype]))
        return _Run(lanes, 4 if lanes == 1 and is_large else 1)
    if is_large and _adds_vectors(node, shapes):
        return _Run(shapes.divisor(_spread_axes(node, shapes)[-1].extent, _VECTOR_LANES), 1)
    if not is_large or not _streams(node, shapes):
        return _Run(1, 1)
    return _Run(1, knob(node.stage, "steps", 4, (1, 2, 8), shapes))


def _private(node: Node, shapes: Shapes) -> _Run | None:
    tensor, points = node.stage.tensors[0], shapes.count(node.axes)
    count = shapes.analyzer.simplify(tensor.element_count)
    bins = power_at_least(shapes.value(count))
    if not count.variables or 2 * bins * size_in_bytes(tensor.dtype) > shapes.limits.shared_bytes:
        # Room is short, so the copy has just the example's size.
        bins = shapes.value(count)
    size = bins * size_in_bytes(tensor.dtype)
    fits = shapes.knows(count) and shapes.value(count) > 0 and size <= shapes.limits.shared_bytes
    if _op(node).mode in ("set", "mul") or not fits or points < 8 * max(bins, THREADS):
        return None
    shapes.bound(count, 0, bins)
    resident = clamp(shapes.limits.shared_bytes // size, 1, 4)
    threads = knob(
        node.stage,
        "threads",
        4 * THREADS if resident <= 2 else 2 * THREADS,
        (256, 512, 1024),
        shapes,
    )
    # Each block has to start its copy and hand it on, which enough updates must pay for.
    worthwhile = power_at_least(points // (4 * max(bins, threads)) + 1) // 2
    blocks = clamp(worthwhile, 1, resident * shapes.multiprocessors)
    streams = _streams(node, shapes)
    lanes = 1 if _moves_rows(node, shapes) or not streams else lanes_for(x.dtype for x in streams)
    steps = knob(node.stage, "steps", 2 if lanes > 1 else 8, (1, 2, 4, 8, 16), shapes)
    return _Run(lanes, steps, threads, blocks)


def _work(node: Node, run: _Run, shapes: Shapes) -> Work:
    points, axes, target = shapes.count(node.axes), _spread_axes(node, shapes), node.stores[0]
    sweep = Sweep(node, axes, run.lanes)
    work = work_of([sweep], shapes, [target.buffer] if run.blocks else [])
    each_block = run.threads * run.steps * run.lanes
    blocks = run.blocks or -(-shapes.count(axes) // each_block)
    work = replace(
        work, blocks=blocks, threads=run.threads, waits=1 + points / max(blocks, 1) / each_block
    )
    if _op(node).mode == "set":
        return work
    size, bins = (
        tensor_bytes(target.buffer, shapes),
        max(shapes.value(target.buffer.element_count), 1),
    )
    if run.blocks:
        each = (
            _SHARED_FLOAT_CYCLES
            if is_float(target.dtype) and _op(node).mode == "add"
            else _SHARED_CYCLES
        )
        return replace(
            work,
            instructions=work.instructions + points * each / 2 + blocks * bins * 12,
            access_cycles=work.access_cycles + points / WARP_SIZE * each,
            atomic_cycles=blocks * max(size / SECTOR_BYTES * _SECTOR_CYCLES, _ADDRESS_CYCLES),
            shared_bytes=size,
        )
    runs, length = warp_spread(target, sweep, shapes)
    sectors = points / run.lanes / WARP_SIZE * runs * max(length / SECTOR_BYTES, 1)
    busiest = sectors / max(size / SECTOR_BYTES, 1) * _ADDRESS_CYCLES
    # A place that has left the cache is read before it is written.
    reread = min(sectors * SECTOR_BYTES, work.memory_bytes) * (
        size > machine_for(shapes).cached_bytes
    )
    cycles = max(sectors * _SECTOR_CYCLES, busiest)
    return replace(work, memory_bytes=work.memory_bytes + reread, atomic_cycles=cycles)


def _schedule(node: Node, flow: Dataflow, choose: partial[_Run | None]) -> Stage:
    run, stage, s = choose(), node.stage, flow.schedule
    assert run is not None
    axes, streams = _spread_axes(node, flow.shapes), _streams(node, flow.shapes)
    arrange(stage, [*axes, *_op(node).ragged_axes])
    if run.steps == 1 and not run.blocks:
        rows = [*axes[:-1], vectorized(stage, axes[-1], run.lanes)[0]] if axes else []
        on_grid(stage, fused(stage, rows))
        return stage
    rest, lane = unrolled(stage, fused(stage, axes), run.lanes)
    rest, thread = on_threads(stage, rest, run.threads)
    site, step = unrolled(stage, rest, run.steps)
    block = site
    if run.blocks:
        site, block = stage.split(site, factor=run.blocks)
        stage.privatize()
    bind(stage, block, "blockIdx.x")
    arrange(stage, [block, thread, *([site] if run.blocks else []), *step, *lane])
    # An atomic holds back the loads that follow it, so they all go first.
    for load in streams:
        tensor = s.tensor_read_by(load)
        copy = s[s.cache_read(tensor, "local", flow.readers_within(tensor, [node]))]
        copy.compute_at(stage, site if run.blocks else thread)
        copy.unroll(vectorized(copy, fused(copy, copy.spatial_axes), run.lanes)[0])
    return stage
