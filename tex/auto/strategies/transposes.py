"""Formulas whose tensors run different ways: tiles, transposed in shared memory or in registers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.facts.access_patterns import fastest_axis, heaviest
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.groups import Group, Member
from tex.auto.facts.shapes import Shapes, lanes_for
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import for_group
from tex.auto.strategies.steps import (
    BLOCK_SIZES,
    THREADS,
    arrange,
    bind,
    cached,
    fused,
    join,
    knob,
    on_threads,
    vectorized,
    widest_lanes,
)
from tex.ir.expr import Load
from tex.schedule.stage import Stage
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis, loop_variables

# The side of a tile and its threads. Inputs that run with the output do best with short blocks.
_LARGE_TILE, _SMALL_TILE = (64, 2 * THREADS), (32, THREADS)
_SIDES = (16, 32, 64, 128)
_SHORTEST_TRANSPOSED = 16
_MOST_TILES = 2
_MOST_OWN_PHASES = 4
# Threads along the output's rows, so that a warp has whole sectors in both directions.
_COLUMNS, _PAIR = 8, 2


def in_shared_tiles(group: Group, flow: Dataflow) -> Candidate | None:
    """For one formula, whose crossing inputs are each read in one place."""
    shapes = flow.shapes.trial()
    if (crossing := _crossing(group, shapes)) is None:
        return None
    lanes = shapes.divisor(group.frame[-1].extent, widest_lanes(group, shapes))
    sweep = Sweep(group.seed.node, group.frame, lanes)
    work = work_of([sweep], shapes, [load.buffer for load in crossing[1]])
    work = replace(work, blocks=-(-shapes.count(group.frame) // _SMALL_TILE[0] ** 2))
    return for_group("transposing", group, flow, work, partial(_transposing, *crossing))


def in_register_tiles(group: Group, flow: Dataflow) -> Candidate | None:
    """For any formulas. A thread has a square tile, whose accesses are merged either way."""
    shapes = flow.shapes.trial()
    if len(group.sinks) < len(group.members) or not all(each.inner for each in group.members):
        return None
    if (position := _other_way(group, shapes)) is None:
        return None
    (height, lanes), sweeps = _square(group, position, shapes), []
    for member in group.members:
        y, x = member.inner[position], member.inner[-1]
        block = {y: height * THREADS // _COLUMNS, x: lanes * _COLUMNS}
        sweeps.append(Sweep(member.node, member.inner, lanes, {y: height}, block))
    work = work_of(sweeps, shapes)
    blocks = -(-shapes.count(group.frame) // (height * lanes * THREADS))
    # A warp's loads fall into few lines, because its threads or their rows are neighbours.
    shared = height if height > 1 else _COLUMNS
    work = replace(work, access_cycles=work.access_cycles / shared, blocks=blocks, registers=64)
    return for_group(
        "transposing in registers", group, flow, work, partial(_in_registers, position)
    )


def _other_way(group: Group, shapes: Shapes) -> int | None:
    """An axis of the frame but the last, along which a large tensor runs."""
    for member in (each for each in group.members if len(each.inner) > 1):
        node = member.node
        for load in heaviest([*node.loads, *node.stores], node, shapes):
            axis, last = fastest_axis(load, node, shapes), member.inner[-1]
            if axis is None or axis is last or last.index not in load.variables:
                continue
            if shapes.step(load, axis, node.axes) == 1 and all(e.pure for e in load.args):
                is_wide = shapes.count([last]) >= _SHORTEST_TRANSPOSED
                return member.inner.index(_along(load, axis, member, shapes)) if is_wide else None
    return None


def _along(load: Load, fastest: Axis, member: Member, shapes: Shapes) -> Axis:
    """Where a short axis only picks the phase of a stride, it is the axis with that stride."""
    if _is_short(fastest, shapes) and fastest.index not in load.args:
        for axis in member.inner[:-1]:
            step = shapes.step(load, axis, member.node.axes)
            if 1 < step <= shapes.count([fastest]) and not _is_short(axis, shapes):
                return axis
    return fastest


def _is_phase(axis: Axis, member: Member, shapes: Shapes) -> bool:
    node = member.node
    steps = (shapes.step(load, axis, node.axes) for load in node.loads)
    return _is_short(axis, shapes) and 1 in steps


def _square(group: Group, position: int, shapes: Shapes) -> tuple[int, int]:
    """A thread's results down and across. It takes a short axis whole."""
    y, x, lanes = group.frame[position], group.frame[-1], widest_lanes(group, shapes)
    if _is_short(y, shapes):
        shapes.fix(y.extent)
        return shapes.count([y]), shapes.divisor(x.extent, min(lanes, 4))
    return shapes.divisor(y.extent, lanes), shapes.divisor(x.extent, lanes)


def _is_short(axis: Axis, shapes: Shapes) -> bool:
    return shapes.knows(axis.extent) and 0 < shapes.count([axis]) < _SHORTEST_TRANSPOSED


def _in_registers(position: int, group: Group, flow: Dataflow) -> Stage:
    (height, lanes), sites = _square(group, position, flow.shapes), {}
    columns = THREADS if _is_short(group.frame[position], flow.shapes) else _COLUMNS
    # With one row each, threads read neighbours only if a warp lies mostly down the tile.
    columns = _PAIR if height == 1 and columns == _COLUMNS else columns
    columns = knob(group.seed.stage, "width", columns, (4, 8, 16, 32), flow.shapes)
    rows = min(THREADS // columns, WARP_SIZE) if columns == _PAIR else THREADS // columns
    for member in group.members:
        stage, outer = member.stage, list(member.inner)
        phases = [axis for axis in outer if _is_phase(axis, member, flow.shapes)]
        down, row = stage.split(outer[position], factor=height)
        across, lane = stage.split(outer[-1], factor=lanes)
        outer[position], y = on_threads(stage, down, rows, "threadIdx.y")
        across, sites[member] = on_threads(stage, across, columns)
        outer[-1], z = on_threads(stage, across, THREADS // rows // columns, "threadIdx.z")
        # Blocks that read the same sectors, as the phases of a stride do, run side by side.
        outer.sort(key=set(phases).__contains__)
        # A thread that has all of a few phases finds the later ones in its own cache.
        is_few = len(group.members) == 1 and flow.shapes.count(phases) <= _MOST_OWN_PHASES
        own = [axis for axis in phases if is_few and height == 1 and axis in set(outer)]
        for axis in own:
            flow.shapes.fix(axis.extent)
            stage.unroll(outer.pop())
        arrange(stage, [*outer, z, y, sites[member], *own, row, lane])
        bind(stage, fused(stage, outer), "blockIdx.x")
        stage.unroll(row)
        stage.unroll(lane)
    return join(group, sites)[0]


def _crossing(group: Group, shapes: Shapes) -> tuple[int, list[Load]] | None:
    """An axis along which large inputs run, though the output does not; and those inputs."""
    node, frame = group.seed.node, group.frame
    found: dict[int, list[Load]] = {}
    for load in heaviest([*node.loads, *node.stores], node, shapes):
        axis = fastest_axis(load, node, shapes)
        moving = [each for each in load.args if loop_variables(each) or not each.pure]
        plain = len(set(moving)) == len(moving) and set(moving) <= {a.index for a in frame}
        if axis is None or axis is frame[-1] or not plain or frame[-1].index not in load.args:
            continue
        long = min(shapes.value(each.extent) for each in (axis, frame[-1])) >= _SHORTEST_TRANSPOSED
        if long and load in node.loads and len(group.accesses[load.buffer]) == 1:
            found.setdefault(frame.index(axis), []).append(load)
    if not found or len(group.members) > 1:
        return None
    position = max(found, key=lambda each: len(found[each]))
    return position, found[position][:_MOST_TILES]


def _transposing(position: int, loads: list[Load], group: Group, flow: Dataflow) -> Stage:
    shapes, stage, frame = flow.shapes, group.seed.stage, group.frame
    y, x = frame[position], frame[-1]
    lanes = min(4, lanes_for(load.dtype for load in loads))
    if any(shapes.divisor(axis.extent, lanes) != lanes for axis in (y, x)):
        lanes = 1
    others = [axis for axis in frame[:-1] if axis is not y]
    arrange(stage, [*others, y, x])
    node = group.seed.node
    mixed = len(heaviest(node.loads, node, shapes)) > len(loads)
    side, threads = _SMALL_TILE if mixed else _LARGE_TILE
    height, width = (knob(stage, name, side, _SIDES, shapes) for name in ("height", "width"))
    threads = knob(stage, "threads", threads, BLOCK_SIZES, shapes)
    block_y, block_x, tile_y, tile_x = stage.tile(y, x, height, width)
    blocks = [block_y, block_x]
    if shapes.knobs.pick(f"{stage.name}.order", "rows", ("rows", "columns")) == "columns":
        blocks.reverse()
        stage.reorder(*blocks)
    site = stage.fuse(*others, *blocks)
    bind(stage, site, "blockIdx.x")
    _over_tile(stage, tile_y, tile_x, lanes, threads)
    for load in loads:
        copy = cached(flow, flow.schedule.tensor_read_by(load), "shared", group.members)
        copy.compute_at(stage, site)
        slow, fast = (copy.spatial_axes[load.args.index(axis.index)] for axis in (x, y))
        order = [*(a for a in copy.spatial_axes if a is not slow and a is not fast), slow, fast]
        arrange(copy, order)
        copy.storage_order(*order)
        # An odd number of vectors to a row spreads a column of the tile over the banks.
        copy.storage_align(slow, 2 * lanes, lanes)
        _over_tile(copy, slow, fast, lanes, threads)
    return stage


def _over_tile(stage: Stage, slow: Axis, fast: Axis, lanes: int, threads: int) -> None:
    rest, _ = vectorized(stage, stage.fuse(slow, fast), lanes)
    stage.unroll(on_threads(stage, rest, threads)[0])
