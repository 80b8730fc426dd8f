"""Runs of primitives that several kinds of schedule take."""

from __future__ import annotations

from collections.abc import Sequence

from tex.auto.facts.access_patterns import heaviest
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.groups import Group, Member
from tex.auto.facts.shapes import Shapes, lanes_for
from tex.ir.expr import Expr
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.threads import thread_axis
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

THREADS = 256
BLOCK_SIZES = (64, 128, 256, 512, 1024)


def bind(stage: Stage, axis: Axis, tag: str) -> None:
    stage.bind(axis, thread_axis(tag))


def arrange(stage: Stage, axes: Sequence[Axis]) -> None:
    """Reorders, unless the loops are in this order already."""
    named = set(axes)
    if [leaf for leaf in stage.leaves if leaf in named] != list(axes):
        stage.reorder(*axes)


def fused(stage: Stage, axes: Sequence[Axis]) -> Axis:
    return axes[0] if len(axes) == 1 else stage.fuse(*axes)


def roots_of(stage: Stage, axis: Axis) -> list[Axis]:
    """The axes that were fused into this one."""
    fuse = next((each for each in stage.relations if each.made[0] is axis), None)
    return [root for part in fuse.consumed for root in roots_of(stage, part)] if fuse else [axis]


def vectorized(stage: Stage, axis: Axis, lanes: int) -> tuple[Axis, list[Axis]]:
    """The loop over vectors, and the loop over lanes if there is one."""
    if lanes == 1:
        return axis, []
    rest, lane = stage.split(axis, factor=lanes)
    stage.vectorize(lane)
    return rest, [lane]


def on_threads(
    stage: Stage, axis: Axis, threads: int, tag: str = "threadIdx.x"
) -> tuple[Axis, Axis]:
    rest, thread = stage.split(axis, factor=threads)
    bind(stage, thread, tag)
    return rest, thread


def unrolled(stage: Stage, axis: Axis, count: int) -> tuple[Axis, list[Axis]]:
    if count == 1:
        return axis, []
    rest, step = stage.split(axis, factor=count)
    stage.unroll(step)
    return rest, [step]


def in_parts(stage: Stage, axis: Axis, parts: int, grain: int) -> tuple[Axis, Axis]:
    """The loops over parts and within one. Each starts at a multiple of `grain`, as sectors do."""
    if grain == 1:
        return stage.split(axis, nparts=parts)
    grains, inside = stage.split(axis, factor=grain)
    part, grains = stage.split(grains, nparts=parts)
    return part, stage.fuse(grains, inside)


def over_cluster(
    stage: Stage, axis: Axis, blocks: int, steps: int, is_exact: bool
) -> tuple[Axis, Axis]:
    """The loops of blocks and of unrolled steps, in that order.

    Unless the length `is_exact`, blocks take turns, so that only the last step needs a guard.
    """
    if is_exact:
        block, step = stage.split(axis, factor=steps)
    else:
        step, block = stage.split(axis, factor=blocks)
        stage.reorder(block, step)
    stage.unroll(step)
    bind(stage, block, "blockIdx.y")
    if block.kind == "reduce":
        stage.combine_blocks("cluster")
    return block, step


def knob(stage: Stage, name: str, default: int, options: Sequence[int], shapes: Shapes) -> int:
    """`default`, unless a search has set this parameter of the stage's kernel."""
    return shapes.knobs.pick(f"{stage.name}.{name}", default, options)


def around(count: int, least: int, most: int) -> list[int]:
    """A quarter, half, twice and four times `count`, as far as they lie within these bounds."""
    return [n for n in (count // 4, count // 2, count * 2, count * 4) if least <= n <= most]


def on_grid(stage: Stage, axis: Axis, threads: int = THREADS) -> Axis:
    """One thread for each iteration. Gives the threads' loop."""
    block, thread = on_threads(stage, axis, threads)
    bind(stage, block, "blockIdx.x")
    return thread


def give_registers(leader: Stage, shapes: Shapes) -> None:
    """For threads that have long work. Left alone, ptxas saves registers by putting off loads."""
    block = next(axis for axis, index in leader.hardware.items() if index.name == "blockIdx.x")
    if count := knob(leader, "resident_blocks", 1, (0, 1), shapes):
        leader.pragma(block, "resident_blocks", count)


def written_to(s: Schedule, stage: Stage, scope: str, **options: bool) -> Stage:
    """The stage that `cache_write` adds."""
    written = s.cache_write(stage, scope, **options)
    assert not isinstance(written, list)
    return s[written]


def partial_results(s: Schedule, stage: Stage, axis: Axis, place: int = 0) -> Stage:
    factored = s.rfactor(stage, axis, place)
    return s[factored[0] if isinstance(factored, list) else factored]


def widest_lanes(group: Group, shapes: Shapes) -> int:
    """Enough lanes that the bulk of the data moves in whole vectors."""
    node = group.seed.node
    moved = [*heaviest([*node.loads, *node.stores], node, shapes)]
    moved += [store for member in group.sinks if member.is_full for store in member.node.stores]
    return lanes_for(load.dtype for load in moved)


def join(group: Group, sites: dict[Member, Axis]) -> tuple[Stage, Axis]:
    """Makes one kernel of the members that have `sites`, and puts the others in that loop."""
    leader = next(member for member in reversed(group.members) if member in sites)
    for member in group.members:
        if member not in sites:
            member.stage.compute_at(leader.stage, sites[leader])
        elif member is not leader:
            member.stage.compute_with(leader.stage, sites[leader])
    return leader.stage, sites[leader]


def share_loops(group: Group, sites: dict[Member, Axis]) -> None:
    """Reductions in the same place go through their terms together, and so share loads."""
    folding = [member for member in group.members if member.folds_inner]
    if all(member in sites for member in folding) and len(folding) == len(group.members):
        sites |= {member: member.stage.leaves[-1] for member in folding}
        return
    attached = [
        m for m in folding if m not in sites and len(m.stage.leaves) == len(folding[0].stage.leaves)
    ]
    for member in attached[:-1]:
        member.stage.compute_with(attached[-1].stage, attached[-1].stage.leaves[-1])


def cached(flow: Dataflow, tensor: Tensor, scope: str, members: Sequence[Member]) -> Stage:
    """A copy of `tensor` for these members."""
    readers = flow.readers_within(tensor, [member.node for member in members])
    s = flow.schedule
    return s[s.cache_read(tensor, scope, readers)]


def own_points(group: Group, shapes: Shapes) -> dict[Tensor, tuple[Expr, ...]]:
    """The inputs whose whole rows members read at their own point, with those subscripts."""
    produced = {store.buffer for node in group.nodes for store in node.stores}
    frame, found = {axis.index for axis in group.frame}, {}
    for tensor, accesses in group.accesses.items():
        own = next((at for at in accesses if frame <= set(at) and len(at) == len(frame)), None)
        if own is None or tensor in produced or not isinstance(tensor, Tensor):
            continue
        if all(
            shapes.analyzer.equal(tensor.extents[own.index(axis.index)], axis.extent)
            and axis.start.variables == frozenset()
            and shapes.value(axis.start) == 0
            for axis in group.seed.inner
        ):
            found[tensor] = own
    return found


def register_copies(
    group: Group, flow: Dataflow, members: list[Member]
) -> list[tuple[Stage, list[Axis], list[Axis]]]:
    """Of each input that several members read at their own point; with its row and inner axes."""
    copies = []
    for tensor, own in own_points(group, flow.shapes).items():
        readers = [
            member
            for member in members
            if {group.in_frame(member, x) for x in member.node.loads if x.buffer is tensor} == {own}
        ]
        if len(readers) > 1:
            copy = cached(flow, tensor, "local", readers)
            rows, inner = (
                [copy.spatial_axes[own.index(axis.index)] for axis in axes]
                for axes in (group.seed.rows, group.seed.inner)
            )
            arrange(copy, [*(a for a in copy.spatial_axes if a not in set(inner)), *inner])
            copies.append((copy, rows, inner))
    return copies
