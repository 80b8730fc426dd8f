"""Reductions along the memory. Rows that are gone over more than once stay in registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.machine import Work
from tex.auto.facts.access_patterns import Style, fastest_axis, heaviest, style_of
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.groups import Group, Member, groups_of
from tex.auto.facts.shapes import Shapes, clamp, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import conversions, cut_reductions, folding_parts, for_group
from tex.auto.strategies.short_rows import are_short, short_rows
from tex.auto.strategies.steps import (
    THREADS,
    around,
    arrange,
    bind,
    fused,
    join,
    knob,
    on_threads,
    over_cluster,
    own_points,
    partial_results,
    register_copies,
    roots_of,
    share_loops,
    unrolled,
    vectorized,
    widest_lanes,
)
from tex.ir.expr import product
from tex.schedule.stage import Stage
from tex.target import PORTABLE_CLUSTER_BLOCKS, WARP_SIZE
from tex.tensor.axis import Axis

# Elements of a row for each thread: what runs best, and what its registers can hold.
_BEST_SHARE, _LARGEST_SHARE = 16, 32
# Small blocks with large shares let a multiprocessor load for one while others wait at a barrier.
_CLUSTER_THREADS, _CLUSTER_SHARE = 256, 64
_BEST_THREADS, _MOST_THREADS = 512, 1024
# With so few rows, a sum over them costs less than a second kernel for partial sums would.
_FEW_ROWS = 8
# One block takes a piece of this length, where rows are too few to fill the device.
PIECE = 16384


@dataclass(frozen=True)
class _Spread:
    """A row is `blocks` by `steps` by `threads` by `lanes`; or longer unless `resident`."""

    lanes: int
    threads: int
    steps: int
    blocks: int = 1
    resident: bool = False
    is_exact: bool = False
    # How many rows a block has at once.
    rows: int = 1
    # If not 0, so many blocks stay on each multiprocessor, and go from row to row.
    blocks_each: int = 0


def offer_rows(flow: Dataflow) -> Iterator[Candidate]:
    admits, is_seed = partial(_admits, flow.shapes), partial(_is_seed, flow.shapes)
    for group in groups_of(flow, Style.ROWS, admits, is_seed):
        shapes = flow.shapes.trial()
        if group.scans and len(group.members) == 1:
            continue
        if not group.scans and are_short(group, shapes):
            yield short_rows(group, flow)
            continue
        spread = _spread_of(group, shapes)
        across = [
            member.node for member in group.members if member.folds_rows and spread.blocks_each
        ]
        later = [folding_parts(across, _teams(spread, shapes), shapes)]
        name = "resident rows" if spread.resident else "rows"
        work = _work(group, spread, shapes)
        followers = conversions(across)
        yield for_group(name, group, flow, work, _schedule, later if across else (), followers)
        if not group.has_passes and _needs_pieces(group, shapes):
            pieces = -(-shapes.count(group.seed.inner) // PIECE)
            yield Candidate(
                "rows in pieces",
                group.nodes,
                _work(group, replace(spread, threads=THREADS), shapes, pieces),
                partial(_cut, group, flow),
                [folding_parts(group.nodes, pieces, shapes)],
                prepares=True,
            )


def _is_seed(shapes: Shapes, node: Node) -> bool:
    return style_of(node, shapes) is Style.ROWS or _scans_in_a_block(node, shapes)


def _scans_in_a_block(node: Node, shapes: Shapes) -> bool:
    """Whether it is a scan along the memory, of rows that a block can hold."""
    if not node.is_plain_scan or node.stage.relations or not shapes.knows(node.axes[-1].extent):
        return False
    is_along = all(
        fastest_axis(each, node, shapes) is node.axes[-1]
        for each in heaviest([*node.loads, *node.stores], node, shapes)
    )
    return is_along and 0 < shapes.count(node.axes[-1:]) <= _LARGEST_SHARE * _BEST_THREADS


def _admits(shapes: Shapes, group: Group, member: Member) -> bool:
    if member.node.is_plain_scan and not _scans_in_a_block(member.node, shapes):
        return False
    if group.scans or member.node.is_plain_scan:
        return not any(each.folds_rows for each in (*group.members, member))
    if _can_be_resident(group, shapes):
        return _can_hold(group, member, shapes)
    return group.streams_with(member)


def _cut(group: Group, flow: Dataflow) -> None:
    _whole_lanes(group, flow.shapes)
    cut_reductions(group, flow, length=PIECE)


def _work(group: Group, spread: _Spread, shapes: Shapes, pieces: int = 1) -> Work:
    rows, length = shapes.count(group.seed.rows), shapes.count(group.seed.inner)
    # Each pass loads again what has no copy in registers.
    copied = own_points(group, shapes) if spread.resident else group.accesses
    shares = {tensor: 1.0 for tensor in group.accesses if tensor not in copied}
    sweeps = [
        Sweep(m.node, [*m.rows, *m.inner], spread.lanes if m.inner else 1, shares=shares)
        for m in group.members
    ]
    work = work_of(sweeps, shapes)
    team = spread.threads * spread.blocks * pieces
    folds = sum(len(m.stage.tensors) for m in group.members if m.folds_inner)
    scans = sum(member.node.is_plain_scan for member in group.members)
    exchanges = rows * team * (folds + scans * spread.steps) * 3 * (spread.threads.bit_length() - 1)
    blocks = -(-rows // spread.rows) * spread.blocks * pieces
    waits = -(-length // (team * spread.steps * spread.lanes)) + folds / 4
    if spread.blocks_each:
        blocks = shapes.multiprocessors * spread.blocks_each
        waits *= rows / (blocks * spread.rows)
    held = spread.steps * spread.lanes * (1 + sum(m.folds_rows for m in group.members))
    return replace(
        work,
        instructions=work.instructions + exchanges,
        blocks=blocks,
        threads=spread.threads * spread.rows,
        registers=16 + held,
        waits=waits,
    )


def _can_be_resident(group: Group, shapes: Shapes) -> bool:
    # Past this, a multiprocessor would have room for only one block of a cluster.
    in_cluster = (
        (_CLUSTER_SHARE + _CLUSTER_SHARE // 4) * _CLUSTER_THREADS * shapes.limits.cluster_blocks
    )
    longest = max(_LARGEST_SHARE * _MOST_THREADS, in_cluster)
    known = all(shapes.knows(axis.extent) for axis in group.seed.inner)
    return known and 0 < shapes.count(group.seed.inner) <= longest


def _can_hold(group: Group, member: Member, shapes: Shapes) -> bool:
    """A sum over the rows needs registers for each column; over few rows, only inputs."""
    if _has_few_rows(group, shapes):
        nodes = [*group.nodes, member.node]
        across = (each.node for each in (*group.members, member) if each.folds_rows)
        return not any(producer in nodes for node in across for producer in node.producers)
    return (
        not member.folds_rows
        or _FEW_ROWS <= shapes.count(group.seed.inner) <= _BEST_SHARE * _MOST_THREADS // 2
    )


def _has_few_rows(group: Group, shapes: Shapes) -> bool:
    return shapes.count(group.seed.rows) <= _FEW_ROWS


def _needs_pieces(group: Group, shapes: Shapes) -> bool:
    """Whether a block for each row would leave much of the device idle, at least at the end."""
    rows, length = shapes.count(group.seed.rows), shapes.count(group.seed.inner)
    is_long = length >= 4 * PIECE and not group.seed.node.is_pinned
    return rows < 8 * shapes.multiprocessors and is_long


def _spread_of(group: Group, shapes: Shapes) -> _Spread:
    lanes, seed = _whole_lanes(group, shapes), group.seed.stage
    spread = (_resident if group.has_passes else _streamed)(group, shapes, lanes)
    if any(member.folds_rows for member in group.members) and not _has_few_rows(group, shapes):
        rows = max(THREADS // 2 // spread.threads, 1)
        usual = clamp(_MOST_THREADS // (spread.threads * rows), 1, 8)
        each = knob(seed, "blocks_each", usual, (1, 2, 3, 4, 6, 8), shapes)
        return replace(spread, rows=rows, blocks_each=each)
    # Rows that share a block would wait at each other's barriers.
    is_alone = spread.blocks > 1 or (spread.resident and spread.threads > WARP_SIZE)
    rows = 1 if is_alone else max(1, THREADS // 2 // spread.threads)
    if spread.blocks == 1 and group.seed.rows:
        rows = knob(seed, "rows", rows, around(rows, 1, _MOST_THREADS // spread.threads), shapes)
    return replace(spread, rows=rows)


def _schedule(group: Group, flow: Dataflow) -> Stage:
    """It leaves the stages that fold the blocks' sums over rows."""
    shapes = flow.shapes
    spread, few = _spread_of(group, shapes), _has_few_rows(group, shapes)
    across = [member for member in group.members if member.folds_rows]
    along = [member for member in group.members if not member.folds_rows]
    copies = (
        register_copies(group, flow, along if few else group.members) if spread.resident else []
    )
    persistent, teams = bool(spread.blocks_each), _teams(spread, shapes)
    sites: dict[Member, Axis] = {}
    for member in along:
        stage = member.stage
        arrange(stage, [*member.rows, *member.inner])
        if member in group.sinks:
            row = fused(stage, member.rows)
            if persistent:
                block, sites[member] = _dealt(stage, row, teams)
                block = _blocks_of(stage, block, spread)
            else:
                block, sites[member] = on_threads(stage, row, spread.rows, "threadIdx.y")
            bind(stage, block, "blockIdx.x")
        elif member.is_full:
            stage.set_scope("local")
        if member.inner:
            _spread(stage, member.inner, spread)
    if not spread.resident:
        share_loops(group, sites)
    partials = [_sum_in_each_block(m, flow, teams, spread) for m in across if persistent]
    if sites:
        leader, site = join(replace(group, members=along), sites)
    else:
        leader = partials.pop()
        site = next(axis for axis in leader.leaves if axis.kind == "reduce")
        for member in along:
            member.stage.compute_at(leader, site)
    for copy, _, inner in copies:
        copy.compute_at(leader, site)
        _spread(copy, inner, spread)
    if persistent:
        for sums in partials:
            sums.compute_with(leader, site)
        return leader
    for member in across:
        arrange(member.stage, [*member.inner, *member.rows])
        bind(member.stage, member.stage.fuse(), "blockIdx.x")
        lane = _spread(member.stage, member.inner, spread)
        member.stage.reorder(*member.rows, *lane)
        member.stage.compute_with(leader, leader.leaves[0])
    return leader


def _teams(spread: _Spread, shapes: Shapes) -> int:
    """How many rows are under way at once, where blocks stay."""
    return shapes.multiprocessors * spread.blocks_each * spread.rows


def _blocks_of(stage: Stage, teams: Axis, spread: _Spread) -> Axis:
    return on_threads(stage, teams, spread.rows, "threadIdx.y")[0] if spread.rows > 1 else teams


def _dealt(stage: Stage, rows: Axis, blocks: int) -> tuple[Axis, Axis]:
    """Teams of threads take rows in turn, so that they stay near each other in memory."""
    rounds, block = stage.split(rows, factor=blocks)
    stage.reorder(block, rounds)
    return block, rounds


def _whole_lanes(group: Group, shapes: Shapes) -> int:
    """Lanes such that each row is assumed to be whole vectors. A lone run can end anywhere."""
    lanes = widest_lanes(group, shapes)
    if not group.seed.rows and not group.has_passes:
        return lanes
    return shapes.divisor(group.seed.inner[-1].extent, lanes)


def _streamed(group: Group, shapes: Shapes, lanes: int) -> _Spread:
    vectors = -(-shapes.count(group.seed.inner) // lanes)
    steps = clamp(_BEST_SHARE // lanes, 4, 8)
    most = _MOST_THREADS if _has_few_rows(group, shapes) else THREADS
    threads = clamp(power_at_least(-(-vectors // steps)), min(power_at_least(vectors), 8), most)
    stage = group.seed.stage
    widest = min(power_at_least(vectors), _MOST_THREADS)
    threads = knob(stage, "threads", threads, around(threads, 1, widest), shapes)
    steps = knob(stage, "steps", steps, (1, 2, 4, 8, 16), shapes)
    return _Spread(lanes, threads, clamp(-(-vectors // threads), 1, steps))


def _resident(group: Group, shapes: Shapes, lanes: int) -> _Spread:
    length, rows = shapes.count(group.seed.inner), shapes.count(group.seed.rows)
    vectors = length // lanes
    share = max(_BEST_SHARE, 4 * lanes) if lanes > 1 else _BEST_SHARE // 2
    if any(member.folds_rows for member in group.members) or rows < shapes.multiprocessors:
        share = max(share // 2, lanes)
    team = max(power_at_least(-(-length // share)), min(power_at_least(vectors), 8))
    most_blocks = shapes.limits.cluster_blocks
    folds_rows = any(member.folds_rows for member in group.members)
    if group.scans or (folds_rows and not _has_few_rows(group, shapes)):
        most_blocks = 1
    plenty = rows >= shapes.multiprocessors
    if team > _BEST_THREADS and plenty:
        team = power_at_least(-(-length // _LARGEST_SHARE))
    # Few rows are spread over as many multiprocessors as a cluster reaches.
    spare = team > _BEST_THREADS and not plenty
    blocks = clamp(team // (_CLUSTER_THREADS if spare else _BEST_THREADS), 1, most_blocks)
    threads = min(team // blocks, _BEST_THREADS if blocks > 1 else _MOST_THREADS)
    needed = -(-length // (_CLUSTER_THREADS * _CLUSTER_SHARE))
    if needed > PORTABLE_CLUSTER_BLOCKS and not any(member.is_full for member in group.members):
        # With no results to hold, a thread has room for more, and small clusters start sooner.
        needed = -(-needed // 2)
    if plenty and blocks > 1:
        blocks = min(power_at_least(needed), most_blocks)
        # Where even the largest cluster is too small, blocks grow by warps and shares do not.
        warps = -(-length // (most_blocks * _CLUSTER_SHARE * WARP_SIZE))
        threads = max(_CLUSTER_THREADS, warps * WARP_SIZE)
    if blocks == 1:
        threads = _filled_team(vectors, threads)
    blocks, threads = _tuned_team(group, shapes, blocks, threads, most_blocks)
    steps = -(-vectors // (blocks * threads))
    blocks = -(-vectors // (steps * threads))
    most = blocks * steps * threads * lanes
    below = most - blocks * threads * lanes
    shapes.bound(shapes.analyzer.simplify(product(a.extent for a in group.seed.inner)), below, most)
    # A row of several axes has a fixed length, so its blocks need not take turns.
    is_exact = length == most or len(group.seed.inner) > 1
    return _Spread(lanes, threads, steps, blocks, resident=True, is_exact=is_exact)


def _filled_team(vectors: int, threads: int) -> int:
    """Fewer warps, if all of them then have work in each step."""
    fitting = vectors // -(-vectors // threads)
    return fitting if vectors % fitting == 0 and fitting % WARP_SIZE == 0 else threads


def _tuned_team(
    group: Group, shapes: Shapes, blocks: int, threads: int, most_blocks: int
) -> tuple[int, int]:
    """The blocks and threads of a resident row. No option leaves a thread more than it can hold."""
    stage, length = group.seed.stage, shapes.count(group.seed.inner)
    fewest = -(-length // (2 * _CLUSTER_SHARE))
    if length > _MOST_THREADS * _BEST_SHARE // 2:
        clusters = around(blocks, -(-fewest // _MOST_THREADS), most_blocks)
        usual, blocks = blocks, knob(stage, "cluster", blocks, clusters, shapes)
        while blocks < usual and blocks * threads < fewest and 2 * threads <= _MOST_THREADS:
            threads *= 2
    usual = power_at_least(threads)
    teams = [usual, *around(usual, -(-fewest // blocks), min(length, _MOST_THREADS))]
    return blocks, knob(stage, "threads", threads, teams, shapes)


def _spread(stage: Stage, inner: list[Axis], spread: _Spread) -> list[Axis]:
    """Gives the loops of one thread."""
    rest, lane = vectorized(stage, fused(stage, inner), spread.lanes)
    rest, _ = on_threads(stage, rest, spread.threads)
    if spread.resident and spread.blocks == 1:
        stage.unroll(rest)
        return [rest, *lane]
    if spread.blocks > 1:
        return [over_cluster(stage, rest, spread.blocks, spread.steps, spread.is_exact)[1], *lane]
    return [*unrolled(stage, rest, spread.steps)[1], *lane]


def _sum_in_each_block(member: Member, flow: Dataflow, teams: int, spread: _Spread) -> Stage:
    stage, s = member.stage, flow.schedule
    dims = [
        stage.spatial_axes.index(root) for axis in member.inner for root in roots_of(stage, axis)
    ]
    arrange(stage, member.rows)
    block, _ = _dealt(stage, fused(stage, member.rows), teams)
    sums = partial_results(s, stage, block)
    own, *columns = sums.spatial_axes
    inner = [columns[dim] for dim in dims]
    sums.reorder(own, *sums.root_axes[1 + len(columns) :], *inner)
    bind(sums, _blocks_of(sums, own, spread), "blockIdx.x")
    _spread(sums, inner, spread)
    return sums
