"""Many small problems: a thread computes all stages of one item, with its short axes written out.

Where results are folded over items, threads go from item to item and keep the running values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.instructions import instructions_in
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.access_patterns import Style, heaviest
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.groups import Group, Member
from tex.auto.facts.items import groups_of_items, held_values, own_axes, running_values
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import folding_parts, for_group
from tex.auto.strategies.steps import (
    around,
    arrange,
    bind,
    fused,
    give_registers,
    in_parts,
    knob,
    on_threads,
    partial_results,
    unrolled,
    vectorized,
    written_to,
)
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, product
from tex.schedule.graph import readers_of
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.target import VECTOR_BYTES, WARP_SIZE
from tex.tensor.axis import Axis

_THREADS = 128
# Longer code takes too long to compile, and falls out of the instruction cache.
_MOST_INSTRUCTIONS = 4000
# A thread should fold so many items, to pay for the exchange of its running values.
_FEWEST_ITEMS_EACH = 8
_MOST_STAGED_BYTES = 32 * 1024


@dataclass(frozen=True)
class _Share:
    """The folded axes are cut into `parts`, and `team` threads take `steps` of one's items each."""

    threads: int
    registers: int
    team: int = 1
    steps: int = 1
    parts: int = 1
    # Whether a thread's items are neighbours, so that narrow ones move in whole words.
    is_run: bool = False
    # Whether results go through shared memory, from where a block stores them as one run.
    is_staged: bool = False


def offer_items(flow: Dataflow) -> Iterator[Candidate]:
    for group in groups_of_items(flow):
        shapes = flow.shapes.trial()
        has_short_axes = any(shapes.count(own_axes(member)) > 1 for member in group.members)
        if not has_short_axes or _code(group, shapes) > _MOST_INSTRUCTIONS:
            continue
        share, sums = _share(group, flow, shapes), [m.node for m in group.members if m.folds_inner]
        later = [folding_parts(sums, share.parts, shapes)] if share.parts > 1 else []
        yield for_group("items", group, flow, _work(group, share, shapes), _schedule, later)


def _code(group: Group, shapes: Shapes) -> float:
    """At most so many instructions are written out for an item."""
    return sum(
        instructions_in(m.node.definition.expressions()) * shapes.count(own_axes(m)) / 2
        for m in group.members
        if m.node.definition
    )


def _share(group: Group, flow: Dataflow, shapes: Shapes) -> _Share:
    stage, length = group.seed.stage, shapes.count(group.seed.inner)
    threads = knob(stage, "threads", _THREADS, (64, 256), shapes)
    values = held_values(group, shapes) + running_values(group, shapes)
    share = _Share(threads, min(40 + values * 3 // 2, 255))
    if not group.seed.inner:
        inlined = (member.stage for member in group.sinks if member.stage.recomputed)
        is_closed = all(flow.users_of(each) <= set(group.nodes) for each in inlined)
        return replace(share, is_staged=is_closed and _stores_in_pieces(group, threads, shapes))
    work = Work(threads=threads, registers=share.registers)
    room = machine_for(shapes).resident_blocks(work) * threads * shapes.multiprocessors
    rows, team = max(shapes.count(group.seed.rows), 1), 1
    if group.style is Style.ROWS:
        most = threads if rows * WARP_SIZE < room else WARP_SIZE
        team = clamp(power_at_least(length // _FEWEST_ITEMS_EACH), 4, most)
        team = knob(stage, "team", team, around(team, 1, threads), shapes)
    useful = power_at_least(length // (team * _FEWEST_ITEMS_EACH) + 1) // 2
    parts = 1 if group.seed.node.is_pinned else min(room // (power_at_least(rows) * team), useful)
    steps = clamp(power_at_least(int(128 // (_code(group, shapes) + 1))), 1, 4)
    steps = knob(stage, "steps", steps if length >= steps * team else 1, (1, 2, 4), shapes)
    is_run = team > 1 and steps > 1 and _has_narrow_items(group, steps, shapes)
    return replace(share, team=team, steps=steps, parts=max(parts, 1), is_run=is_run)


def _has_narrow_items(group: Group, steps: int, shapes: Shapes) -> bool:
    """Whether those of its largest inputs are less than vectors, and come in runs of `steps`."""
    node, last = group.seed.node, group.seed.inner[-1]
    gaps = (
        shapes.step(load, last, node.axes) * size_in_bytes(load.dtype)
        for load in heaviest(node.loads, node, shapes)
    )
    return (
        all(0 < gap < VECTOR_BYTES for gap in gaps) and shapes.divisor(last.extent, steps) == steps
    )


def _run_of(member: Member, shapes: Shapes) -> int:
    """How many results of an item lie side by side; 0 unless its axes are the first ones."""
    spatial = member.node.of_kind("spatial")
    is_first = set(spatial[: len(member.rows)]) == set(member.rows)
    in_order = is_first and spatial[len(member.rows) - 1] is member.rows[-1]
    return shapes.count(spatial[len(member.rows) :]) if in_order else 0


def _stores_in_pieces(group: Group, threads: int, shapes: Shapes) -> bool:
    """Whether a thread would write to a sector several times, and staging can mend that."""
    runs = [(_run_of(member, shapes), member.stage.tensors) for member in group.sinks]
    if not all(run and len(tensors) == 1 for run, tensors in runs) or group.kept_for_others:
        return False
    sizes = [run * size_in_bytes(tensors[0].dtype) for run, tensors in runs]
    is_long = shapes.count(group.seed.rows[-1:]) >= 2 * threads
    is_cut = any(size.bit_count() > 1 or size > VECTOR_BYTES for size in sizes)
    return is_long and is_cut and sum(sizes) * threads <= _MOST_STAGED_BYTES


def _shares(group: Group, shapes: Shapes) -> dict[Buffer, float]:
    """Of the accesses as they are written. An item's run of a tensor moves once, in vectors."""
    written: Counter[Buffer] = Counter()
    distinct: dict[Buffer, float] = {}
    irregular: set[Buffer] = set()
    for member in group.members:
        node, own = member.node, own_axes(member)
        frame = {axis.index for axis in (*member.rows, *member.inner)}
        for access in (*node.loads, *node.stores):
            written[access.buffer] += shapes.count(a for a in own if a.index in access.variables)
            moving = [not frame.isdisjoint(each.variables) for each in access.args]
            if not all(at in frame for at, moves in zip(access.args, moving) if moves):
                irregular.add(access.buffer)
            else:
                extents = [shapes.value(each) for each in access.buffer.extents]
                whole, run = 1, 1
                for extent, moves in zip(extents, moving, strict=True):
                    whole, run = (whole, 1) if moves else (whole * extent, run * extent)
                distinct[access.buffer] = whole / min(run & -run or 1, lanes_for([access.dtype]))
    return {t: min(count / written[t], 1) for t, count in distinct.items() if t not in irregular}


def _work(group: Group, share: _Share, shapes: Shapes) -> Work:
    shares, sweeps = _shares(group, shapes), []
    lanes = share.steps if share.is_run else 1
    rounds = shapes.count(group.seed.inner) / (share.parts * share.team * share.steps)
    for member in group.members:
        own = {axis: shapes.count([axis]) for axis in own_axes(member)}
        order = [*member.rows, *member.inner] if group.style is Style.ROWS else member.rows
        block = own | {axis: shapes.count([axis]) for axis in member.inner}
        block |= dict.fromkeys(member.rows[-1:], share.threads // share.team)
        # What no item changes stays in registers.
        tile = own | dict.fromkeys(member.inner[-1:], max(int(rounds) * share.steps // lanes, 1))
        sweeps.append(Sweep(member.node, order, lanes, tile, block, shares=shares, unrolled=own))
    staged = [member.stage.tensors[0] for member in group.sinks if share.is_staged]
    work = work_of(sweeps, shapes, staged, in_order=staged)
    threads = shapes.count(group.seed.rows) * share.parts * share.team
    sums = running_values(group, shapes)
    # A loop over items also counts and branches.
    finding = shapes.count(group.frame) * (6 * len(group.frame) + 4 * (rounds > 1)) / lanes
    exchanges = threads * sums * 3 * (share.team.bit_length() - 1)
    return replace(
        work,
        instructions=work.instructions + finding + exchanges,
        blocks=-(-threads // share.threads),
        threads=share.threads,
        registers=share.registers,
        # Items that come from a cache come sooner.
        waits=1 + rounds / (4 if work.memory_bytes < machine_for(shapes).cached_bytes else 1),
    )


def _schedule(group: Group, flow: Dataflow) -> Stage:
    """It leaves the stages that fold the parts' results."""
    share, shapes = _share(group, flow, flow.shapes), flow.shapes
    shapes.fix(product(axis.extent for member in group.members for axis in own_axes(member)))
    blocks: dict[Stage, Axis] = {}
    if share.is_staged:
        pairs = [_through_shared(member, share, flow.schedule) for member in group.sinks]
        blocks, sites = dict(pair[0] for pair in pairs), dict(pair[1] for pair in pairs)
    else:
        sites = dict(_over_items(member, share, flow.schedule) for member in group.sinks)
    leader = _joined(blocks or sites)
    for stage in sites if blocks else ():
        stage.compute_at(leader, blocks[leader])
    home = _joined(sites) if blocks else leader
    for member in (each for each in group.members if each not in group.sinks):
        member.stage.compute_at(home, sites[home])
        member.stage.set_scope("local")
        for axis in own_axes(member):
            member.stage.unroll(axis)
    give_registers(leader, shapes)
    return leader


def _joined(sites: dict[Stage, Axis]) -> Stage:
    *others, leader = sites
    for stage in others:
        stage.compute_with(leader, sites[leader])
    return leader


def _through_shared(
    member: Member, share: _Share, s: Schedule
) -> tuple[tuple[Stage, Axis], tuple[Stage, Axis]]:
    """The stage that stores with its loop of blocks, and the one that computes with its threads."""
    copy, count = member.stage, len(member.rows)
    order = [copy.spatial_axes.index(axis) for axis in member.rows]
    if copy.recomputed:
        # Its readers get the formula for good, so that a stage can come before this one.
        s.inline_into(copy, readers_of(s, copy.tensors[0]))
        copy.compute_root()
    computing = written_to(s, copy, "shared", rounded=True)
    _, thread = on_threads(computing, computing.spatial_axes[count - 1], share.threads)
    for axis in computing.root_axes[count:]:
        computing.unroll(axis)
    *others, last = (copy.spatial_axes[dim] for dim in order)
    own = copy.spatial_axes[count:]
    arrange(copy, [*others, last, *own])
    block, item = copy.split(last, factor=share.threads)
    bind(copy, block := fused(copy, [*others, block]), "blockIdx.x")
    lanes = lanes_for([copy.tensors[0].dtype]) if own else 1
    rest, _ = vectorized(copy, fused(copy, [item, *own]), lanes)
    copy.unroll(on_threads(copy, rest, share.threads)[0])
    return (copy, block), (computing, thread)


def _over_items(member: Member, share: _Share, s: Schedule) -> tuple[Stage, Axis]:
    """Gives the stage that runs in the kernel, and its loop in which a thread has one item."""
    stage, rows, own = member.stage, member.rows, own_axes(member)
    arrange(stage, [*rows, *member.inner, *own])
    inner = [fused(stage, member.inner)] if member.inner else []
    if share.parts > 1:
        part, *inner = in_parts(stage, inner[0], share.parts, share.team * share.steps)
        rows = [part, *rows]
        if member.folds_inner:
            before = [part, *stage.spatial_axes, *inner, *(a for a in own if a.kind == "reduce")]
            stage = partial_results(s, stage, part)
            new = dict(zip(before, stage.root_axes, strict=True))
            rows, inner, own = ([new[axis] for axis in each] for each in (rows, inner, own))
        arrange(stage, [*rows, *inner, *own])
    tag = "threadIdx.y" if share.team > 1 else "threadIdx.x"
    block, site = on_threads(stage, fused(stage, rows), share.threads // share.team, tag)
    bind(stage, block, "blockIdx.x")
    for axis in inner:
        rest, step = unrolled(stage, axis, share.steps) if share.is_run else (axis, [])
        rest, *thread = on_threads(stage, rest, share.team) if share.team > 1 else [rest]
        rest, step = (rest, step) if share.is_run else unrolled(stage, rest, share.steps)
        arrange(stage, [*thread, rest, *step])
        site = step[0] if step else rest
    for axis in own:
        stage.unroll(axis)
    return stage, site
