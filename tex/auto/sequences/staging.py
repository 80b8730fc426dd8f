"""Fetches the inputs of a recurrence a tile of steps ahead, so that no step waits for memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tex.auto.facts.access_patterns import in_memory_order
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.shapes import lanes_for
from tex.auto.sequences.chains import Link
from tex.auto.strategies.steps import arrange, fused, on_threads, vectorized
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, Load
from tex.schedule.graph import readers_of
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis

# Both tiles of all inputs together, which leaves room for several blocks.
_MOST_SHARED_BYTES = 96 * 1024


class Block(NamedTuple):
    """Its threads have neighbouring values of the last link's axis `across`, if it has rows."""

    width: int
    height: int
    across: Axis | None


def stage_inputs(
    chain: Sequence[Link],
    stages: Sequence[Stage],
    flow: Dataflow,
    site: tuple[Stage, Axis],
    block: Block,
    steps: int,
) -> None:
    """Each that is read at plain indices goes through registers to a pair of shared tiles."""
    s, shapes, nodes = flow.schedule, flow.shapes, [link.node for link in chain]
    reads: dict[Buffer, list[tuple[Link, Load]]] = defaultdict(list)
    for link in chain:
        for load in (each for each in link.node.loads if flow.producer_of(each) not in nodes):
            reads[load.buffer].append((link, load))
    room = min(_MOST_SHARED_BYTES, shapes.limits.shared_bytes)
    for (link, load), *others in reads.values():
        lengths: dict[Expr, int] = {axis.index: shapes.count([axis]) for axis in link.inner}
        lengths[link.time.index] = steps
        axes: dict[Expr, Axis] = {axis.index: axis for axis in link.node.axes}
        is_plain = len(set(load.args)) == len(load.args) and axes.keys() >= set(load.args)
        if others or not is_plain or link.time.index not in load.args:
            continue
        count = math.prod(lengths.get(each, 1) for each in load.args)
        for own_row, row in zip(link.rows, chain[-1].rows, strict=True):
            if row is block.across and own_row.index in load.args:
                count *= block.height if block.height > 1 else block.width
        if (room := room - 2 * count * size_in_bytes(load.dtype)) < 0:
            return
        tensor = s.tensor_read_by(load)
        readers = _readers(flow, stages, tensor)
        if not readers:
            continue
        tile = s[s.cache_read(tensor, "shared", readers)]
        fetched = s[s.cache_read(tensor, "local", [tile])]
        own = [axes[each] for each in load.args]
        order = [own.index(axis) for axis in in_memory_order(own, load, link.node, shapes)]
        fastest, lanes = own[order[-1]], 1
        if shapes.step(load, fastest, link.node.axes) == 1:
            most = min(
                lanes_for([load.dtype]), steps, max(count // (block.width * block.height), 1)
            )
            lanes = shapes.divisor(fastest.extent, 1 << most.bit_length() - 1)
        tile.storage_order(*(tile.spatial_axes[dim] for dim in order))
        if fastest is link.time and len(order) > 1:
            # Neighbouring threads read neighbouring rows of the tile, which must differ in bank.
            tile.storage_align(tile.spatial_axes[order[-2]], 2 * lanes, lanes)
        tile.double_buffer()
        for stage in (fetched, tile):
            stage.compute_at(*site)
            arrange(stage, loops := [stage.spatial_axes[dim] for dim in order])
            rest, _ = vectorized(stage, fused(stage, loops), lanes)
            rest, _ = on_threads(stage, rest, block.width)
            if block.height > 1:
                rest, _ = on_threads(stage, rest, block.height, "threadIdx.y")
            stage.unroll(rest)


def _readers(flow: Dataflow, stages: Sequence[Stage], tensor: Buffer) -> list[Stage]:
    """Those of `stages` that read it, or the inlined formulas through which only they do."""
    s, own = flow.schedule, {flow.nodes.get(stage) for stage in stages}
    readers = readers_of(s, tensor)
    return [r for r in readers if r in stages or (r.inlined and flow.users_of(r) <= own)]
