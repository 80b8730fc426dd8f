"""How many results of a stencil a thread and a block take, and what they hold for those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tex.auto.costs.instructions import instructions_of
from tex.auto.facts.access_patterns import in_memory_order
from tex.auto.facts.dataflow import Node
from tex.auto.facts.footprints import Footprint, volume
from tex.auto.facts.shapes import Shapes, lanes_for
from tex.auto.facts.stencils import (
    MOST_CHANNELS,
    Stencil,
)
from tex.auto.strategies.steps import (
    BLOCK_SIZES,
    THREADS,
    knob,
)
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, product
from tex.ir.visit import post_order
from tex.schedule.stage import Stage
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis

_HEIGHTS, _TALL_ENOUGH = (32, 16, 8, 4, 2, 1), 8
# For one thread: the elements that it holds, and the instructions of its unrolled loops.
_MOST_HELD, _MOST_INSTRUCTIONS = 72, 1500
_MOST_SHARED_BYTES = 48 * 1024
# The results of a block's row are whole sectors of memory.
_ALIGNMENT = 8
# The terms that a loop over a long window takes at once: down a column, and along a row.
TERMS_DOWN, TERMS_ACROSS = 16, 32
# With so many terms to a result, it does not matter that stores are no whole vectors.
_MANY_TERMS = 12


@dataclass(frozen=True)
class Tiling:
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


def rolled_down(stencil: Stencil, shapes: Shapes, down: int) -> Tiling | None:
    """A thread has a tall column. It has several only where those do not overlap."""
    fix_windows(stencil, shapes)
    axes, named = stencil.leader.of_kind("spatial"), _named(stencil)
    spans = [span for each in stencil.footprints.tensors.values() for span in each or ()]
    shifts = any(span.role == stencil.across and span.base.variables() for span in spans)
    widest = 1 if shifts else max(4 // size_in_bytes(stencil.leader.stores[0].dtype), 1)
    lanes = knob(named, "lanes", min(widest, 2), (1, 2, 4), shapes)
    tiling = Tiling(down, lanes=shapes.divisor(axes[stencil.across].extent, lanes), threads=128)
    tiling = replace(tiling, height=_height(stencil, tiling, axes[down], shapes))
    return tiling if is_unclamped(stencil) else None


def rolled_across(stencil: Stencil, shapes: Shapes) -> Tiling | None:
    fix_windows(stencil, shapes)
    _has_whole_rows(stencil, shapes)
    lanes = knob(_named(stencil), "lanes", 8, (4, 16), shapes)
    return Tiling(None, lanes=lanes, threads=128) if is_unclamped(stencil) else None


def is_unclamped(stencil: Stencil) -> bool:
    """Registers cannot be picked by a clamped subscript."""
    stages = stencil.footprints.stages
    return not any(span.is_clamped for node in stencil.inner for span in stages[node])


def downward_role(stencil: Stencil, shapes: Shapes) -> int | None:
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


def windows_of(stencil: Stencil, tiling: Tiling) -> dict[Buffer, Footprint]:
    """The inputs that a thread loads first: those read again and again, or between branches."""
    footprints, tile = stencil.footprints, tiling.of_thread(stencil)
    own = {tensor for node in stencil.nodes for tensor in node.stage.tensors}
    return {
        tensor: footprint
        for tensor, footprint in footprints.tensors.items()
        if footprint is not None and tensor not in own and not tiling.shared
        if any(span.role == stencil.across for span in footprint)
        if not any(span.is_clamped for span in footprint)
        if 1.25 * volume(footprint, tile) < reads_of(stencil, tensor, tiling)
        or (stencil.branches and any(span.role == tiling.down is not None for span in footprint))
    }


def reads_of(stencil: Stencil, tensor: Buffer, tiling: Tiling) -> int:
    tile, footprints = tiling.of_thread(stencil), stencil.footprints
    return sum(
        reads[tensor] * volume(footprints.stages[n], tile) for n, reads in footprints.reads.items()
    )


def held_values(stencil: Stencil, tiling: Tiling) -> int:
    local = (stencil.footprints.stages[node] for node in stencil.inner if node not in tiling.shared)
    tile = tiling.of_thread(stencil)
    windows = (
        min(volume(f, tile), reads_of(stencil, t, tiling))
        for t, f in windows_of(stencil, tiling).items()
    )
    return sum(volume(footprint, tile) for footprint in local) + sum(windows)


def arithmetic_on_data(node: Node) -> list[Expr]:
    """A column's results have most of their subscripts in common."""
    assert node.definition is not None
    parts = post_order(node.definition.expressions(), lambda each: not each.pure)
    return [each for each in parts if not each.pure]


def _instructions(stencil: Stencil, node: Node, shapes: Shapes) -> float:
    """Those that are written out for one result."""
    count = sum(map(instructions_of, arithmetic_on_data(node)))
    return count * math.prod(
        stencil.chunks.get(a, shapes.count([a])) for a in node.of_kind("reduce")
    )


def _named(stencil: Stencil) -> Stage:
    """The stage after which the knobs are named."""
    return next((node for node in stencil.nodes if node.reduction), stencil.leader).stage


def in_registers(stencil: Stencil, shapes: Shapes) -> Tiling | None:
    axes = stencil.leader.of_kind("spatial")
    fix_windows(stencil, shapes)
    spans = [span for each in stencil.footprints.tensors.values() for span in each or ()]
    across = [span for span in spans if span.role == stencil.across]
    down, lanes = downward_role(stencil, shapes), lanes_for([stencil.leader.stores[0].dtype])
    terms = sum(shapes.count(node.of_kind("reduce")) for node in stencil.nodes if node.reduction)
    overhangs = down is None and terms >= _MANY_TERMS and any(span.overlaps for span in across)
    lanes = lanes if overhangs else shapes.divisor(axes[stencil.across].extent, lanes)
    # Where shifted or strided loads cannot be merged, a warp's lie further apart with each lane.
    is_ragged = not _has_whole_rows(stencil, shapes)
    if is_ragged and any(span.scale > 1 for span in across):
        lanes = 1
    elif is_ragged and any(span.overlaps for span in across):
        lanes = min(lanes, 2)
    while down is not None and lanes > 2 and not _fits(stencil, Tiling(down, 4, lanes), shapes):
        lanes //= 2
    lanes = knob(_named(stencil), "lanes", lanes, (1, 2, 4, 8), shapes)
    lanes = lanes if overhangs else shapes.divisor(axes[stencil.across].extent, lanes)
    tiling = replace(
        Tiling(down, lanes=lanes),
        threads=knob(_named(stencil), "threads", THREADS, BLOCK_SIZES, shapes),
    )
    if tiling.down is not None:
        tiling = replace(tiling, height=_height(stencil, tiling, axes[tiling.down], shapes))
    return tiling if held_values(stencil, tiling) <= 3 * _MOST_HELD or not stencil.inner else None


def in_whole_pixels(stencil: Stencil, shapes: Shapes) -> Tiling | None:
    """A thread has so many pixels side by side that their channels make whole words."""
    assert stencil.channel is not None
    axes, down = stencil.leader.of_kind("spatial"), downward_role(stencil, shapes)
    fix_windows(stencil, shapes)
    shapes.fix(axes[stencil.channel].extent)
    most = max(4 // size_in_bytes(stencil.leader.stores[0].dtype), 1)
    most = knob(_named(stencil), "lanes", most, (1, 2, 4), shapes)
    lanes = shapes.divisor(axes[stencil.across].extent, most)
    for tensor, footprint in stencil.footprints.tensors.items():
        if footprint and len(footprint) > 2 and footprint[-2].role == stencil.across:
            shapes.divisor(tensor.extents[-2], most)
    tiling = Tiling(down, lanes=lanes, threads=128, channels=shapes.count([axes[stencil.channel]]))
    if down is not None:
        tiling = replace(tiling, height=_height(stencil, tiling, axes[down], shapes))
    return tiling if held_values(stencil, tiling) <= 3 * _MOST_HELD else None


def _has_whole_rows(stencil: Stencil, shapes: Shapes) -> bool:
    """Whether the rows that its windows slide along start at whole vectors."""
    own = {tensor for node in stencil.nodes for tensor in node.stage.tensors}
    return all(
        shapes.divisor(tensor.extents[-1], 4) == 4
        for tensor, footprint in stencil.footprints.tensors.items()
        if footprint and tensor not in own and footprint[-1].role == stencil.across
        if len(footprint) > 1
    )


def _fits(stencil: Stencil, tiling: Tiling, shapes: Shapes) -> bool:
    stages, tile = stencil.footprints.stages.items(), tiling.of_thread(stencil)
    code = sum(_instructions(stencil, n, shapes) * volume(each, tile) for n, each in stages)
    room = 1 if stencil.channel is None else 2
    return code <= room * _MOST_INSTRUCTIONS and held_values(stencil, tiling) <= room * _MOST_HELD


def _height(stencil: Stencil, tiling: Tiling, axis: Axis, shapes: Shapes) -> int:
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


def in_shared_memory(stencil: Stencil, shapes: Shapes) -> Tiling | None:
    stages, down = stencil.footprints.stages, downward_role(stencil, shapes)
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
    fix_windows(stencil, shapes)
    named, halo = _named(stencil), max(-(-(span.high - span.low) // span.scale) for span in across)
    columns = knob(named, "width", 128 if length > 512 else 64, (32, 64, 128, 256), shapes)
    threads = knob(named, "threads", THREADS, [n for n in BLOCK_SIZES if n >= columns], shapes)
    width = (columns - halo) // _ALIGNMENT * _ALIGNMENT
    tiling = Tiling(down, 1, 1, max(threads, columns), shared, columns, width)
    fitting = [
        h
        for h in _HEIGHTS
        if shared_bytes_of(stencil, replace(tiling, height=h)) <= _MOST_SHARED_BYTES
    ]
    if width <= 0 or not fitting:
        return None
    return replace(tiling, height=knob(named, "height", min(fitting[0], 16), fitting, shapes))


def fix_windows(stencil: Stencil, shapes: Shapes) -> None:
    shapes.fix(product(axis.extent for node in stencil.nodes for axis in node.of_kind("reduce")))


def shared_bytes_of(stencil: Stencil, tiling: Tiling) -> int:
    return sum(
        volume(stencil.footprints.stages[node], tiling.of_block(stencil))
        * size_in_bytes(tensor.dtype)
        for node in tiling.shared
        for tensor in node.stage.tensors
    )


def axis_of(stencil: Stencil, node: Node, role: int | None) -> list[Axis]:
    """The stage's axis that follows this role, if it has one."""
    pairs = zip(node.of_kind("spatial"), stencil.footprints.stages[node], strict=True)
    return [axis for axis, span in pairs if role is not None and span.role == role]
