"""The work of a stencil under one tiling."""

from __future__ import annotations

import math
from dataclasses import replace

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.machine import Work
from tex.auto.facts.footprints import volume
from tex.auto.facts.shapes import Shapes
from tex.auto.facts.stencils import (
    Stencil,
    branches,
)
from tex.auto.stencils.tilings import (
    Tiling,
    arithmetic_on_data,
    axis_of,
    held_values,
    reads_of,
    shared_bytes_of,
    windows_of,
)
from tex.ir.slow_paths import can_branch

# A tile in shared memory has guards and addresses, and its threads idle at the barriers.
_SHARED_OVERHEAD = 1.2


def work_of_stencil(stencil: Stencil, tiling: Tiling, shapes: Shapes) -> Work:
    own, footprints = tiling.of_thread(stencil), stencil.footprints
    unit = tiling.of_block(stencil) if tiling.shared else own
    axes = stencil.leader.of_kind("spatial")
    units = math.prod(-(-shapes.count([axis]) // unit.get(n, 1)) for n, axis in enumerate(axes))
    threads = units * tiling.threads if tiling.shared else units
    shares = {
        tensor: min(volume(footprint, own) / max(reads_of(stencil, tensor, tiling), 1), 1)
        for tensor, footprint in footprints.tensors.items()
        if footprint is not None and any(span.overlaps for span in footprint)
    }
    for tensor, footprint in windows_of(stencil, tiling).items():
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
        across, down = (axis_of(stencil, node, role) for role in (stencil.across, tiling.down))
        tile = dict.fromkeys(axis_of(stencil, node, stencil.channel), tiling.channels)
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
        registers=24 + held_values(stencil, tiling),
        shared_bytes=shared_bytes_of(stencil, tiling),
        waits=1 + _further_waits(stencil, tiling, shapes) + (_rounds(stencil, shapes) - 1) / 4,
    )


def _rounds(stencil: Stencil, shapes: Shapes) -> int:
    """The iterations of its rolled reductions."""
    terms = (a for node in stencil.rolled[:1] for a in node.axes if a in stencil.chunks)
    return math.prod(-(-shapes.count([axis]) // stencil.chunks[axis]) for axis in terms)


def _further_waits(stencil: Stencil, tiling: Tiling, shapes: Shapes) -> float:
    """A block at the edge checks each element of a shared stage before it loads the next one."""
    if not tiling.shared:
        # Loads that belong to no window stay between the slow paths.
        footprints, own = stencil.footprints, tiling.of_thread(stencil)
        return sum(
            volume(footprints.stages[node], own) / 4
            for node in stencil.nodes
            if any(map(can_branch, arithmetic_on_data(node)))
            if any(footprints.tensors[load.buffer] is None for load in node.loads)
        )
    axes, tile = stencil.leader.of_kind("spatial"), tiling.of_block(stencil)
    counts = [-(-shapes.count([axes[role]]) // length) for role, length in tile.items()]
    edge_share = 1 - math.prod(max(count - 2, 0) / max(count, 1) for count in counts)
    elements = max(volume(stencil.footprints.stages[node], tile) for node in tiling.shared)
    # So does every block, if a function's slow path lies between the loads.
    in_turn = 1 if any(map(branches, tiling.shared)) else edge_share
    return len(tiling.shared) + in_turn * elements / tiling.threads
