"""The steps that make one kernel of a tiled stencil."""

from __future__ import annotations

from functools import partial

from tex.auto.facts.access_patterns import in_memory_order
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.footprints import Footprint
from tex.auto.facts.shapes import Shapes
from tex.auto.facts.stencils import (
    Stencil,
)
from tex.auto.stencils.tilings import Tiling, axis_of, windows_of
from tex.auto.strategies.steps import (
    arrange,
    bind,
    fused,
    on_grid,
    on_threads,
    unrolled,
    vectorized,
)
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor


def schedule_stencil(stencil: Stencil, flow: Dataflow, tile: partial[Tiling | None]) -> Stage:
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
    for tensor, footprint in windows_of(stencil, tiling).items():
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


def _tile_sink(stencil: Stencil, node: Node, tiling: Tiling, shapes: Shapes) -> tuple[Axis, Axis]:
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


def _over_block(stencil: Stencil, node: Node, tiling: Tiling) -> None:
    stage, terms = node.stage, node.of_kind("reduce")
    (across,), (down,) = (axis_of(stencil, node, role) for role in (stencil.across, tiling.down))
    others = [axis for axis in node.of_kind("spatial") if axis is not across and axis is not down]
    further, thread = on_threads(stage, across, tiling.columns)
    strip, row = stage.split(down, nparts=tiling.strips)
    bind(stage, strip, "threadIdx.y")
    arrange(stage, [*others, further, strip, thread, row, *terms])
    for axis in (further, row, *terms):
        stage.unroll(axis)


def _share_steps(stencil: Stencil, tiling: Tiling, shapes: Shapes) -> None:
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
