"""Stencils, pooling and tables of pairs: each thread computes a column of results.

What the results of a column have in common is loaded or computed once. Producers are computed with
their halos, in each thread's registers or else for a whole block in shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.instructions import instructions_of
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.access_patterns import in_memory_order
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.footprints import Footprint, volume
from tex.auto.facts.shapes import Shapes, lanes_for
from tex.auto.facts.stencils import (
    MOST_CHANNELS,
    Stencil,
    branches,
    by_pixels,
    is_long_window,
    rolled,
    stencils_of,
)
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.steps import (
    BLOCK_SIZES,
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
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, product
from tex.ir.slow_paths import can_branch
from tex.ir.visit import post_order
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import clamped_reads_of
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

_HEIGHTS, _TALL_ENOUGH = (32, 16, 8, 4, 2, 1), 8
# For one thread: the elements that it holds, and the instructions of its unrolled loops.
_MOST_HELD, _MOST_INSTRUCTIONS = 72, 1500
_MOST_SHARED_BYTES = 48 * 1024
# A tile in shared memory has guards and addresses, and its threads idle at the barriers.
_SHARED_OVERHEAD = 1.2
# The results of a block's row are whole sectors of memory.
_ALIGNMENT = 8
# The terms that a loop over a long window takes at once: down a column, and along a row.
_TERMS_DOWN, _TERMS_ACROSS = 16, 32
# With so many terms to a result, it does not matter that stores are no whole vectors.
_MANY_TERMS = 12


@dataclass(frozen=True)
class _Tiling:
    """A thread has `height` results along the role `down`, by `lanes` across.

    With `shared` stages, a block has `width` results across, and `columns` by `strips` threads.
    A thread has all `channels` of its pixels, if the stencil has a role for those.
    """

    down: int | None
    height: int = 1
    lanes: int = 1
    threads: int = THREADS
    shared: Sequence[Node] = ()
    columns: int = 0
    width: int = 0
    channels: int = 1

    @property
    def strips(self) -> int:
        return self.threads // self.columns

    def of_thread(self, stencil: Stencil) -> dict[int, int]:
        counts = {
            stencil.across: self.lanes,
            self.down: self.height,
            stencil.channel: self.channels,
        }
        return {role: count for role, count in counts.items() if role is not None}

    def of_block(self, stencil: Stencil) -> dict[int, int]:
        assert self.down is not None
        return {stencil.across: self.width, self.down: self.height * self.strips}


def offer_stencils(flow: Dataflow) -> Iterator[Candidate]:
    for stencil in stencils_of(flow):
        if not _has_reuse(stencil, flow.shapes):
            continue
        for name, form, tile in _forms(stencil, flow.shapes):
            shapes = flow.shapes.trial()
            if (tiling := tile(form, shapes)) is None:
                continue
            work = _work(form, tiling, shapes)
            if tiling.shared or _is_unclamped(form):
                apply = partial(_schedule, form, flow, partial(tile, form, flow.shapes))
                yield Candidate(name, form.nodes, work, apply)
            elif _can_extend(form):
                yield Candidate(name, form.nodes, work, partial(_extend, form, flow), prepares=True)


def _forms(
    stencil: Stencil, shapes: Shapes
) -> Iterator[tuple[str, Stencil, Callable[[Stencil, Shapes], _Tiling | None]]]:
    if not any(is_long_window(node, shapes) for node in stencil.nodes):
        yield "register stencil", stencil, _in_registers
        yield "shared stencil", stencil, _in_shared_memory
        if (pixels := by_pixels(stencil, shapes)) is not None:
            yield "stencil of pixels", pixels, _in_whole_pixels
    if not any(node.reduction for node in stencil.nodes):
        return
    down = _down(stencil, shapes)
    if down is not None and (looped := rolled(stencil, down, _TERMS_DOWN, shapes)):
        yield "sliding window", looped, partial(_rolled_down, down=down)
    elif looped := rolled(stencil, stencil.across, _TERMS_ACROSS, shapes):
        yield "sliding window", looped, _rolled_across


def _rolled_down(stencil: Stencil, shapes: Shapes, down: int) -> _Tiling | None:
    """A thread has a tall column. It has several only where those do not overlap."""
    _fix_windows(stencil, shapes)
    axes, named = stencil.leader.of_kind("spatial"), _named(stencil)
    spans = [span for each in stencil.footprints.tensors.values() for span in each or ()]
    shifts = any(span.role == stencil.across and span.base.variables() for span in spans)
    widest = 1 if shifts else max(4 // size_in_bytes(stencil.leader.stores[0].dtype), 1)
    lanes = knob(named, "lanes", min(widest, 2), (1, 2, 4), shapes)
    tiling = _Tiling(down, lanes=shapes.divisor(axes[stencil.across].extent, lanes), threads=128)
    tiling = replace(tiling, height=_height(stencil, tiling, axes[down], shapes))
    return tiling if _is_unclamped(stencil) else None


def _rolled_across(stencil: Stencil, shapes: Shapes) -> _Tiling | None:
    _fix_windows(stencil, shapes)
    _has_whole_rows(stencil, shapes)
    lanes = knob(_named(stencil), "lanes", 8, (4, 16), shapes)
    return _Tiling(None, lanes=lanes, threads=128) if _is_unclamped(stencil) else None


def _is_unclamped(stencil: Stencil) -> bool:
    """Registers cannot be picked by a clamped subscript."""
    stages = stencil.footprints.stages
    return not any(span.is_clamped for node in stencil.inner for span in stages[node])


def _can_extend(stencil: Stencil) -> bool:
    """Whether no window that is read with a clamp slides over another stage in that direction."""
    stages = stencil.footprints.stages
    return all(node.meant_for is None for node in stencil.inner) and not any(
        span.is_clamped and span.role == theirs.role and span.length({}) != theirs.length({})
        for node in stencil.inner
        for span in stages[node]
        for producer in node.producers
        for theirs in (stages[producer] if producer in stencil.inner else ())
    )


def _extend(stencil: Stencil, flow: Dataflow) -> None:
    """Leaves the clamps to the reads of the kernel's inputs."""
    s, shapes = flow.schedule, flow.shapes
    _fix_windows(stencil, shapes)
    for stage in (node.stage for node in reversed(stencil.nodes) if node in stencil.inner):
        _read_directly(s, stage)
        for dim in range(len(stage.spatial_axes)):
            if clamped_reads_of(s, stage, dim, shapes.analyzer):
                shapes.assume(stage.spatial_axes[dim].extent > 0)
                s.extend_edges(stage, stage.spatial_axes[dim])
                stage.compute_inline()
                stage = s.stages[s.stages.index(stage) - 1]


def _read_directly(s: Schedule, stage: Stage) -> None:
    """Writes out the inlined formulas that read the stage, so that their readers' clamps show."""
    for between in [each for each in s.stages if each.inlined]:
        if stage.tensors[0] in s.inputs(between):
            for tensor in between.tensors:
                if readers := [each for each in s.stages if tensor in s.inputs(each)]:
                    s.inline_into(tensor, readers)


def _has_reuse(stencil: Stencil, shapes: Shapes) -> bool:
    """Without a halo, columns pay only where a flat loop would not keep up with the memory."""
    spans = (span for each in stencil.footprints.tensors.values() for span in each or ())
    if any(node.reduction for node in stencil.nodes) or any(span.overlaps for span in spans):
        return True
    if _down(stencil, shapes) is None:
        return False
    lanes = lanes_for([stencil.leader.stores[0].dtype])
    flat = work_of([Sweep(node, node.axes, lanes) for node in stencil.nodes], shapes)
    bounds = machine_for(shapes).bounds(replace(flat, blocks=64 * shapes.multiprocessors))
    return max(bounds["arithmetic"], bounds["cache"]) > 0.7 * bounds["memory"]


def _down(stencil: Stencil, shapes: Shapes) -> int | None:
    """The role along which neighbouring results share the most reads; the last among equals."""
    footprints, savings, leader = stencil.footprints, {}, stencil.leader
    order = in_memory_order(leader.of_kind("spatial"), leader.stores[0], leader, shapes)
    # Past a few interleaved channels, the threads of a warp go on along the next axis.
    in_warp = set(order[-2:]) if shapes.count(order[-1:]) <= MOST_CHANNELS else set()
    for role, axis in enumerate(leader.of_kind("spatial")):
        if (
            role in (stencil.across, stencil.channel)
            or (length := min(shapes.count([axis]), 8)) < 2
        ):
            continue
        saved = 0.0
        for tensor, footprint in footprints.tensors.items():
            reads = sum(each[tensor] for each in footprints.reads.values())
            if footprint is None:
                loads = (x for node in stencil.sinks for x in node.loads if x.buffer is tensor)
                saved += sum(axis.index not in load.variables for load in loads) * (1 - 1 / length)
            elif any(span.role == stencil.across for span in footprint):
                growth = volume(footprint, {role: length}) / volume(footprint, {})
                saved += reads * max(1 - growth / length, 0)
        savings[saved / (4 if axis in in_warp else 1), role] = role
    return savings[max(savings)] if savings and max(savings)[0] > 0 else None


def _windows(stencil: Stencil, tiling: _Tiling) -> dict[Buffer, Footprint]:
    """The inputs that a thread loads first: those read again and again, or between branches."""
    footprints, tile = stencil.footprints, tiling.of_thread(stencil)
    own = {tensor for node in stencil.nodes for tensor in node.stage.tensors}
    return {
        tensor: footprint
        for tensor, footprint in footprints.tensors.items()
        if footprint is not None and tensor not in own and not tiling.shared
        if any(span.role == stencil.across for span in footprint)
        if not any(span.is_clamped for span in footprint)
        if 1.25 * volume(footprint, tile) < _reads(stencil, tensor, tiling)
        or (stencil.branches and any(span.role == tiling.down is not None for span in footprint))
    }


def _reads(stencil: Stencil, tensor: Buffer, tiling: _Tiling) -> int:
    tile, footprints = tiling.of_thread(stencil), stencil.footprints
    return sum(
        reads[tensor] * volume(footprints.stages[n], tile) for n, reads in footprints.reads.items()
    )


def _held(stencil: Stencil, tiling: _Tiling) -> int:
    local = (stencil.footprints.stages[node] for node in stencil.inner if node not in tiling.shared)
    tile = tiling.of_thread(stencil)
    windows = (
        min(volume(f, tile), _reads(stencil, t, tiling))
        for t, f in _windows(stencil, tiling).items()
    )
    return sum(volume(footprint, tile) for footprint in local) + sum(windows)


def _arithmetic_on_data(node: Node) -> list[Expr]:
    """A column's results have most of their subscripts in common."""
    assert node.definition is not None
    parts = post_order(node.definition.expressions(), lambda each: not each.pure)
    return [each for each in parts if not each.pure]


def _instructions(stencil: Stencil, node: Node, shapes: Shapes) -> float:
    """Those that are written out for one result."""
    count = sum(map(instructions_of, _arithmetic_on_data(node)))
    return count * math.prod(
        stencil.chunks.get(a, shapes.count([a])) for a in node.of_kind("reduce")
    )


def _named(stencil: Stencil) -> Stage:
    """The stage after which the knobs are named."""
    return next((node for node in stencil.nodes if node.reduction), stencil.leader).stage


def _in_registers(stencil: Stencil, shapes: Shapes) -> _Tiling | None:
    axes = stencil.leader.of_kind("spatial")
    _fix_windows(stencil, shapes)
    spans = [span for each in stencil.footprints.tensors.values() for span in each or ()]
    across = [span for span in spans if span.role == stencil.across]
    down, lanes = _down(stencil, shapes), lanes_for([stencil.leader.stores[0].dtype])
    terms = sum(shapes.count(node.of_kind("reduce")) for node in stencil.nodes if node.reduction)
    overhangs = down is None and terms >= _MANY_TERMS and any(span.overlaps for span in across)
    lanes = lanes if overhangs else shapes.divisor(axes[stencil.across].extent, lanes)
    # Where shifted or strided loads cannot be merged, a warp's lie further apart with each lane.
    is_ragged = not _has_whole_rows(stencil, shapes)
    if is_ragged and any(span.scale > 1 for span in across):
        lanes = 1
    elif is_ragged and any(span.overlaps for span in across):
        lanes = min(lanes, 2)
    while down is not None and lanes > 2 and not _fits(stencil, _Tiling(down, 4, lanes), shapes):
        lanes //= 2
    lanes = knob(_named(stencil), "lanes", lanes, (1, 2, 4, 8), shapes)
    lanes = lanes if overhangs else shapes.divisor(axes[stencil.across].extent, lanes)
    tiling = replace(
        _Tiling(down, lanes=lanes),
        threads=knob(_named(stencil), "threads", THREADS, BLOCK_SIZES, shapes),
    )
    if tiling.down is not None:
        tiling = replace(tiling, height=_height(stencil, tiling, axes[tiling.down], shapes))
    return tiling if _held(stencil, tiling) <= 3 * _MOST_HELD or not stencil.inner else None


def _in_whole_pixels(stencil: Stencil, shapes: Shapes) -> _Tiling | None:
    """A thread has so many pixels side by side that their channels make whole words."""
    assert stencil.channel is not None
    axes, down = stencil.leader.of_kind("spatial"), _down(stencil, shapes)
    _fix_windows(stencil, shapes)
    shapes.fix(axes[stencil.channel].extent)
    most = max(4 // size_in_bytes(stencil.leader.stores[0].dtype), 1)
    most = knob(_named(stencil), "lanes", most, (1, 2, 4), shapes)
    lanes = shapes.divisor(axes[stencil.across].extent, most)
    for tensor, footprint in stencil.footprints.tensors.items():
        if footprint and len(footprint) > 2 and footprint[-2].role == stencil.across:
            shapes.divisor(tensor.extents[-2], most)
    tiling = _Tiling(down, lanes=lanes, threads=128, channels=shapes.count([axes[stencil.channel]]))
    if down is not None:
        tiling = replace(tiling, height=_height(stencil, tiling, axes[down], shapes))
    return tiling if _held(stencil, tiling) <= 3 * _MOST_HELD else None


def _has_whole_rows(stencil: Stencil, shapes: Shapes) -> bool:
    """Whether the rows that its windows slide along start at whole vectors."""
    own = {tensor for node in stencil.nodes for tensor in node.stage.tensors}
    return all(
        shapes.divisor(tensor.extents[-1], 4) == 4
        for tensor, footprint in stencil.footprints.tensors.items()
        if footprint and tensor not in own and footprint[-1].role == stencil.across
        if len(footprint) > 1
    )


def _fits(stencil: Stencil, tiling: _Tiling, shapes: Shapes) -> bool:
    stages, tile = stencil.footprints.stages.items(), tiling.of_thread(stencil)
    code = sum(_instructions(stencil, n, shapes) * volume(each, tile) for n, each in stages)
    room = 1 if stencil.channel is None else 2
    return code <= room * _MOST_INSTRUCTIONS and _held(stencil, tiling) <= room * _MOST_HELD


def _height(stencil: Stencil, tiling: _Tiling, axis: Axis, shapes: Shapes) -> int:
    length = shapes.count([axis])
    tallest = next(
        (each for each in _HEIGHTS[1:] if _fits(stencil, replace(tiling, height=each), shapes)), 1
    )
    if length <= tallest and shapes.knows(axis.extent):
        shapes.fix(axis.extent)
        return knob(_named(stencil), "height", max(length, 1), _HEIGHTS[1:], shapes)
    spans = (span for each in stencil.footprints.tensors.values() for span in each or ())
    halo = max((each.high - each.low for each in spans if each.role == tiling.down), default=0)
    # With a thin halo, a taller column saves few loads and leaves fewer threads to hide them.
    highest = min(tallest, max(_TALL_ENOUGH, _TALL_ENOUGH * halo // 2)) if halo else tallest
    # Columns get shorter where there would be too few threads to fill the device.
    threads = shapes.count(stencil.leader.of_kind("spatial")) // tiling.lanes
    usual = next(
        (h for h in _HEIGHTS if h <= highest and threads >= h * 512 * shapes.multiprocessors), 1
    )
    if length % usual and length % (usual // 2) == 0 and usual > 4:
        usual //= 2
    height = knob(
        _named(stencil), "height", usual, [h for h in _HEIGHTS if h <= 2 * tallest], shapes
    )
    if length % height == 0:
        shapes.divisor(axis.extent, height)
    return height


def _in_shared_memory(stencil: Stencil, shapes: Shapes) -> _Tiling | None:
    stages, down = stencil.footprints.stages, _down(stencil, shapes)
    shared: list[Node] = []
    for node in (each for each in reversed(stencil.nodes) if each in stencil.inner):
        if stencil.has_halo(node) or not set(shared).isdisjoint(node.consumers):
            shared.append(node)
    length = shapes.count([stencil.leader.of_kind("spatial")[stencil.across]])
    if not shared or down is None or length < WARP_SIZE:
        return None
    if any(span.is_clamped for n in stencil.inner if n not in shared for span in stages[n]):
        return None
    across = [span for node in shared for span in stages[node] if span.role == stencil.across]
    if len(across) < len(shared) or any(all(s.role != down for s in stages[n]) for n in shared):
        return None
    _fix_windows(stencil, shapes)
    named, halo = _named(stencil), max(-(-(span.high - span.low) // span.scale) for span in across)
    columns = knob(named, "width", 128 if length > 512 else 64, (32, 64, 128, 256), shapes)
    threads = knob(named, "threads", THREADS, [n for n in BLOCK_SIZES if n >= columns], shapes)
    width = (columns - halo) // _ALIGNMENT * _ALIGNMENT
    tiling = _Tiling(down, 1, 1, max(threads, columns), shared, columns, width)
    fitting = [
        h
        for h in _HEIGHTS
        if _shared_bytes(stencil, replace(tiling, height=h)) <= _MOST_SHARED_BYTES
    ]
    if width <= 0 or not fitting:
        return None
    return replace(tiling, height=knob(named, "height", min(fitting[0], 16), fitting, shapes))


def _fix_windows(stencil: Stencil, shapes: Shapes) -> None:
    shapes.fix(product(axis.extent for node in stencil.nodes for axis in node.of_kind("reduce")))


def _shared_bytes(stencil: Stencil, tiling: _Tiling) -> int:
    return sum(
        volume(stencil.footprints.stages[node], tiling.of_block(stencil))
        * size_in_bytes(tensor.dtype)
        for node in tiling.shared
        for tensor in node.stage.tensors
    )


def _axis_of(stencil: Stencil, node: Node, role: int | None) -> list[Axis]:
    """The stage's axis that follows this role, if it has one."""
    pairs = zip(node.of_kind("spatial"), stencil.footprints.stages[node], strict=True)
    return [axis for axis, span in pairs if role is not None and span.role == role]


def _work(stencil: Stencil, tiling: _Tiling, shapes: Shapes) -> Work:
    own, footprints = tiling.of_thread(stencil), stencil.footprints
    unit = tiling.of_block(stencil) if tiling.shared else own
    axes = stencil.leader.of_kind("spatial")
    units = math.prod(-(-shapes.count([axis]) // unit.get(n, 1)) for n, axis in enumerate(axes))
    threads = units * tiling.threads if tiling.shared else units
    shares = {
        tensor: min(volume(footprint, own) / max(_reads(stencil, tensor, tiling), 1), 1)
        for tensor, footprint in footprints.tensors.items()
        if footprint is not None and any(span.overlaps for span in footprint)
    }
    for tensor, footprint in _windows(stencil, tiling).items():
        if footprint[-1].role is None and footprint[-1].length(own) in (2, 4):
            shares[tensor] = shares.get(tensor, 1) / footprint[-1].length(own)
    sweeps = []
    for node, footprint in footprints.stages.items():
        points = threads * volume(footprint, own)
        if node in stencil.in_loop and node not in stencil.rolled:
            points *= _rounds(stencil, shapes)
        elif any(shapes.count([a]) % stencil.chunks.get(a, 1) for a in node.axes):
            # The last iteration tests each term, and so takes as long as a few.
            points += 3 * points // _rounds(stencil, shapes)
        if node in tiling.shared:
            points = units * volume(footprint, unit) * tiling.columns // tiling.width
        across, down = (_axis_of(stencil, node, role) for role in (stencil.across, tiling.down))
        tile = dict.fromkeys(_axis_of(stencil, node, stencil.channel), tiling.channels)
        order = [*(a for a in node.of_kind("spatial") if a not in {*across, *tile}), *across]
        repeats = points / max(shapes.count(node.of_kind("spatial")), 1)
        tile |= dict.fromkeys(down, tiling.height)
        sweep = Sweep(node, order, tiling.lanes, tile, repeats=repeats, shares=shares)
        terms = [axis for axis in node.of_kind("reduce") if axis not in stencil.chunks]
        sweeps.append(replace(sweep, unrolled=terms))
    shared = [tensor for node in tiling.shared for tensor in node.stage.tensors]
    work = work_of(sweeps, shapes, shared)
    return replace(
        work,
        # Each thread first finds its place.
        instructions=work.instructions * (_SHARED_OVERHEAD if shared else 1)
        + threads * 16 * len(axes),
        blocks=-(-threads // tiling.threads),
        threads=tiling.threads,
        registers=24 + _held(stencil, tiling),
        shared_bytes=_shared_bytes(stencil, tiling),
        waits=1 + _further_waits(stencil, tiling, shapes) + (_rounds(stencil, shapes) - 1) / 4,
    )


def _rounds(stencil: Stencil, shapes: Shapes) -> int:
    """The iterations of its rolled reductions."""
    terms = (a for node in stencil.rolled[:1] for a in node.axes if a in stencil.chunks)
    return math.prod(-(-shapes.count([axis]) // stencil.chunks[axis]) for axis in terms)


def _further_waits(stencil: Stencil, tiling: _Tiling, shapes: Shapes) -> float:
    """A block at the edge checks each element of a shared stage before it loads the next one."""
    if not tiling.shared:
        # Loads that belong to no window stay between the slow paths.
        footprints, own = stencil.footprints, tiling.of_thread(stencil)
        return sum(
            volume(footprints.stages[node], own) / 4
            for node in stencil.nodes
            if any(map(can_branch, _arithmetic_on_data(node)))
            if any(footprints.tensors[load.buffer] is None for load in node.loads)
        )
    axes, tile = stencil.leader.of_kind("spatial"), tiling.of_block(stencil)
    counts = [-(-shapes.count([axes[role]]) // length) for role, length in tile.items()]
    edge_share = 1 - math.prod(max(count - 2, 0) / max(count, 1) for count in counts)
    elements = max(volume(stencil.footprints.stages[node], tile) for node in tiling.shared)
    # So does every block, if a function's slow path lies between the loads.
    in_turn = 1 if any(map(branches, tiling.shared)) else edge_share
    return len(tiling.shared) + in_turn * elements / tiling.threads


def _schedule(stencil: Stencil, flow: Dataflow, tile: partial[_Tiling | None]) -> Stage:
    tiling, s, knobs = tile(), flow.schedule, flow.shapes.knobs
    if tiling is None:
        # Settings that do not fit together are passed over, like those that are not offered.
        settings, knobs.settings = knobs.settings, {}
        tiling, knobs.settings = tile(), settings
    assert tiling is not None
    sites = [_tile_sink(stencil, node, tiling, flow.shapes) for node in stencil.sinks]
    leader, (block, thread) = stencil.leader.stage, sites[0]
    own, inner = tiling.of_thread(stencil), [n for n in stencil.nodes if n in stencil.inner]
    for node in inner:
        if node in tiling.shared:
            _over_block(stencil, node, tiling)
        else:
            _over_thread(stencil, node.stage, stencil.footprints.stages[node], own)
    home, site = leader, thread
    if stencil.rolled:
        home = stencil.rolled[-1].stage
        site = [a for a in home.leaves if a.kind == "reduce" and a not in home.kinds][-1]
    for node in inner:
        if node in stencil.in_loop and node not in stencil.rolled:
            node.stage.compute_at(home, site)
        else:
            node.stage.compute_at(leader, block if node in tiling.shared else thread)
    for node in stencil.sinks[1:]:
        node.stage.compute_with(leader, thread)
    for node in stencil.rolled[:-1]:
        node.stage.compute_with(home, home.leaves[-1])
    for tensor, footprint in _windows(stencil, tiling).items():
        assert isinstance(tensor, Tensor)
        readers = [node for node in stencil.nodes if stencil.footprints.reads[node][tensor]]
        window = s[s.cache_read(tensor, "local", flow.readers_within(tensor, readers))]
        window.compute_at(
            *((home, site) if set(readers) <= set(stencil.in_loop) else (leader, thread))
        )
        _over_thread(stencil, window, footprint, own)
    if not stencil.rolled:
        _share_steps(stencil, tiling, flow.shapes)
    return leader


def _tile_sink(stencil: Stencil, node: Node, tiling: _Tiling, shapes: Shapes) -> tuple[Axis, Axis]:
    """Gives the loops of blocks and of threads."""
    stage, outer, leader = node.stage, node.of_kind("spatial"), stencil.leader
    rounds, terms = _in_chunks(stencil, stage)
    order = in_memory_order(leader.of_kind("spatial"), leader.stores[0], leader, shapes)
    roles = [leader.of_kind("spatial").index(axis) for axis in order]
    column: list[Axis] = []
    if tiling.down is not None and (tiling.height > 1 or tiling.shared):
        outer[tiling.down], row = stage.split(outer[tiling.down], factor=tiling.height)
        column = [row]
    if tiling.shared:
        assert tiling.down is not None
        outer[tiling.down], strip = on_threads(
            stage, outer[tiling.down], tiling.strips, "threadIdx.y"
        )
        outer[stencil.across], thread = on_threads(stage, outer[stencil.across], tiling.width)
        arrange(stage, [*(outer[role] for role in roles), strip, thread, *column, *terms])
        bind(stage, block := fused(stage, [outer[role] for role in roles]), "blockIdx.x")
    elif stencil.channel is not None:
        outer[stencil.across], lane = unrolled(stage, outer[stencil.across], tiling.lanes)
        terms += [*lane, outer[roles.pop()]]
        arrange(stage, [*(outer[role] for role in roles), *column, *terms])
        block = thread = on_grid(stage, fused(stage, [outer[n] for n in roles]), tiling.threads)
    else:
        outer[stencil.across], lane = vectorized(stage, outer[stencil.across], tiling.lanes)
        arrange(stage, [*(outer[role] for role in roles), *rounds, *column, *terms, *lane])
        block = thread = on_grid(
            stage, fused(stage, [outer[role] for role in roles]), tiling.threads
        )
    for axis in (*column, *terms):
        stage.unroll(axis)
    return block, thread


def _in_chunks(stencil: Stencil, stage: Stage) -> tuple[list[Axis], list[Axis]]:
    """The stage's reduce loops: those that stay, and those that are written out."""
    rounds, terms = [], []
    for axis in (each for each in stage.root_axes if each.kind == "reduce"):
        if axis not in stencil.chunks:
            terms.append(axis)
        elif stencil.chunks[axis] == 1:
            rounds.append(axis)
        else:
            outer, inner = stage.split(axis, factor=stencil.chunks[axis])
            rounds.append(outer)
            terms.append(inner)
    return rounds, terms


def _over_thread(
    stencil: Stencil, stage: Stage, footprint: Footprint, tile: dict[int, int]
) -> None:
    """Unrolls the loops, apart from rolled ones and from a last one that can move whole vectors."""
    pairs = [(a, span) for a, span in zip(stage.spatial_axes, footprint) if span.length(tile) > 1]
    loops = [axis for axis, _ in pairs]
    rounds, terms = _in_chunks(stencil, stage)
    if rounds:
        arrange(stage, [*rounds, *loops, *terms])
    if pairs and loops[-1] is stage.spatial_axes[-1]:
        last = pairs[-1][1]
        is_lanes = last.role == stencil.across and not last.overlaps and last.scale == 1
        if is_lanes or (last.role is None and last.length(tile) in (2, 4) and not terms):
            arrange(stage, [*terms, loops[-1]])
            stage.vectorize(loops.pop())
    for axis in (*loops, *terms):
        stage.unroll(axis)


def _over_block(stencil: Stencil, node: Node, tiling: _Tiling) -> None:
    stage, terms = node.stage, node.of_kind("reduce")
    (across,), (down,) = (_axis_of(stencil, node, role) for role in (stencil.across, tiling.down))
    others = [axis for axis in node.of_kind("spatial") if axis is not across and axis is not down]
    further, thread = on_threads(stage, across, tiling.columns)
    strip, row = stage.split(down, nparts=tiling.strips)
    bind(stage, strip, "threadIdx.y")
    arrange(stage, [*others, further, strip, thread, row, *terms])
    for axis in (further, row, *terms):
        stage.unroll(axis)


def _share_steps(stencil: Stencil, tiling: _Tiling, shapes: Shapes) -> None:
    """Stages that are alike and equally far from the sinks share their loops and their loads."""
    leaders: dict[object, Node] = {}
    depths = dict.fromkeys(stencil.sinks, 0)
    for node in (each for each in reversed(stencil.nodes) if each in stencil.inner):
        depths[node] = 1 + max(depths[each] for each in node.consumers)
        terms = tuple(shapes.count([axis]) for axis in node.of_kind("reduce"))
        extents = tuple(shapes.analyzer.simplify(axis.extent) for axis in node.of_kind("spatial"))
        kind = stencil.footprints.stages[node], extents, terms, depths[node]
        is_whole = len(node.consumers) == 1 and node.consumers[0] in stencil.sinks
        readers = None if node in tiling.shared else frozenset(node.consumers)
        if is_whole or node in tiling.shared:
            leader = leaders.setdefault((kind, readers), node)
            if leader is not node:
                node.stage.compute_with(leader.stage, leader.stage.leaves[-1])
