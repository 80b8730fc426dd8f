"""Gives each stream a kernel, together with the formulas that follow it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from tex.auto.contractions.notes import on_halves
from tex.auto.contractions.operands import has_aligned_rows, widest_swizzle
from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.machine import Work
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.steps import arrange, bind, fused, written_to
from tex.auto.streams.loops import StreamLoops, on_groups
from tex.auto.streams.orders import kept_share
from tex.auto.streams.roles import Roles, Stream, factors, others_of, sinks_of
from tex.auto.streams.tiles import USUAL_TILE, Sizes, Tiles, padded
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Const, Expr, Op, conjuncts
from tex.ir.tile_operators import MOST_MAP_DIMENSIONS
from tex.ir.visit import post_order
from tex.schedule.graph import readers_of
from tex.schedule.inlining import written_out
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.threads import thread_axis
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

# Bytes of factors that a multiprocessor's tensor cores take in a cycle, for one entry of a table.
_BYTES_A_CYCLE = 2700
# Tensor cores idle while a tile of rows fills its pipeline, and while its results leave.
_START_CYCLES = 4500
# A guess at the share of pairs that belong to one group, such as a document.
_SHARE_OF_EQUALS = 0.25
_MASKING_VALUE = -1e4
_LARGE_BATCH = 64
# With fewer blocks at work on the same right factors, memory could not supply them all.
_FEWEST_SHARERS = 4.5


def offer_streams(streams: Sequence[Stream], flow: Dataflow) -> Iterator[Candidate]:
    # A product in blocks of terms may have taken the stages of one in an earlier round.
    left = (each for each in streams if all(map(flow.nodes.__contains__, each.stages)))
    offers = [
        (stream, sinks_of(stream, flow))
        for stream in left
        if all(flow.nodes[stage].definition for stage in stream.stages)
    ]
    claims = Counter(node for _, sinks in offers for node in sinks)
    for stream, sinks in offers:
        yield _candidate(stream, sinks, flow)
        # A formula that combines several streams can follow in the kernel of only one.
        if shared := [node for node in sinks if claims[node] > 1]:
            yield _candidate(stream, sinks_of(stream, flow, shared), flow)


def _candidate(stream: Stream, sinks: dict[Node, Roles], flow: Dataflow) -> Candidate:
    s, shapes = flow.schedule, flow.shapes
    members, sizes = [flow.nodes[stage] for stage in stream.stages], Sizes(s, stream, shapes)
    nodes = [*members, *sinks]
    inside = {tensor for node in members for tensor in node.stage.tensors}
    moved = {x.buffer for node in nodes for x in (*node.loads, *node.stores)} - inside
    mask, frame = stream.mask(s, shapes), stream.frame
    share = kept_share(stream, mask, shapes) * (_SHARE_OF_EQUALS if _has_groups(mask) else 1)
    entries = min(share, stream.listed) * shapes.count(frame.shared)
    starts = shapes.count([*frame.batch, *frame.rows]) / USUAL_TILE * _START_CYCLES
    work = Work(
        memory_bytes=sum(tensor_bytes(each, shapes) for each in moved),
        matrix_cycles=entries * sum(sizes.terms + sizes.values) / _BYTES_A_CYCLE
        + starts * bool(stream.products),
        blocks=shapes.multiprocessors,
    )
    has_halves = sizes.left_factors > len(stream.products)
    notes = [
        on_halves(
            stream.folds[-1].name, factors(s, stream.folds[-1])[1].dtype if has_halves else ""
        )
    ] * has_halves + _on_finite_masks(s, stream, shapes)
    apply = partial(_schedule, flow, stream, sinks)
    return Candidate("streamed table", nodes, work, apply, reserves=members, notes=notes)


def _has_groups(mask: Expr) -> bool:
    """Whether it keeps only entries for which two pieces of data are equal."""
    equalities = (each for each in conjuncts(mask) if isinstance(each, Op) and each.name == "eq")
    return any(not any(side.pure for side in each.args) for each in equalities)


def _on_finite_masks(s: Schedule, stream: Stream, shapes: Shapes) -> list[str]:
    formulas = (written_out(s, each, shapes.analyzer).formulas[0] for each in stream.formulas)
    choices = (e for e in post_order(formulas) if isinstance(e, Op) and e.name == "select")
    values = (each.value for choice in choices for each in choice.args if isinstance(each, Const))
    return [
        f"{stream.folds[-1].name} computes the tiles that a mask sets to {value:g}, because such"
        " entries can still count; with -inf they would be skipped"
        for value in [each for each in values if -math.inf < each <= _MASKING_VALUE][:1]
    ]


def _schedule(flow: Dataflow, stream: Stream, found: dict[Node, Roles]) -> Stage:
    s, shapes = flow.schedule, flow.shapes
    sinks = _stored(flow, stream, found)
    loops = StreamLoops(s, stream, shapes)
    tiles = loops.tiles
    staged = {sink: _staging(flow, sink, roles, tiles) for sink, roles in sinks.items()}
    by_length = _goes_by_length(flow, stream, loops)
    leader = max(reversed(sinks), key=lambda sink: sinks[sink].width is not None)
    sites = {}
    for sink, (roles, staging, staging_roles) in staged.items():
        sites[sink], rows = _over_blocks(flow, sink, roles, loops, by_length)
        _store(flow, sink, roles, rows, sites[sink], (staging, staging_roles), tiles)
    for sink in (each for each in sinks if each is not leader):
        sink.compute_with(leader, sites[leader])
    loops.place(leader, sites[leader])
    return leader


def _stored(flow: Dataflow, stream: Stream, found: dict[Node, Roles]) -> dict[Stage, Roles]:
    """The stages that write to memory, each of which reads only the folds."""
    s, inside = flow.schedule, {*found, *(flow.nodes[stage] for stage in stream.stages)}
    sinks, given = {}, list[Stage]()
    for node, roles in reversed(found.items()):
        if later := [each for each in node.consumers if each in found]:
            (tensor,) = node.stage.tensors
            readers = readers_of(s, tensor)
            # A stage that has been given a later formula now reads what that reads.
            wanted = {*flow.readers_within(tensor, later), *given}
            own = [each for each in s.stages if each in wanted and tensor in s.inputs(each)]
            if not node.is_stored and inside.issuperset(node.consumers) and own == readers:
                node.stage.compute_inline()
                continue
            s.inline_into(tensor, own)
            given += own
        if node.is_stored or not inside.issuperset(node.consumers):
            sinks[node.stage] = roles
    for fold in stream.folds:
        if outside := [each for each in flow.nodes[fold].consumers if each not in inside]:
            for tensor in fold.tensors:
                if readers := flow.readers_within(tensor, outside) + _new_readers(flow, tensor):
                    copy = s[s.cache_read(tensor, "global", readers)]
                    sinks[copy] = _moved(stream.roles[fold], fold.spatial_axes, copy.spatial_axes)
    return sinks


def _new_readers(flow: Dataflow, tensor: Tensor) -> list[Stage]:
    """Those that other kernels have added since `flow` was made. They get to read it directly."""
    s, between = flow.schedule, list[Tensor]()
    for stage in s.stages:
        if stage.inlined and not {tensor, *between}.isdisjoint(s.inputs(stage)):
            between += stage.tensors
    added = [e for e in s.stages if e not in flow.nodes and not e.inlined and e.site is not None]
    for formula in reversed(between):
        if readers := [each for each in added if formula in s.inputs(each)]:
            s.inline_into(formula, readers)
    return [each for each in added if tensor in s.inputs(each)]


def _moved(roles: Roles, old: Sequence[Axis], new: Sequence[Axis]) -> Roles:
    own = dict(zip(old, new, strict=True))
    width = None if roles.width is None else own[roles.width]
    return Roles([own[a] for a in roles.batch], [own[a] for a in roles.rows], [], None, width)


def _staging(
    flow: Dataflow, sink: Stage, roles: Roles, tiles: Tiles
) -> tuple[Roles, Stage | None, Roles]:
    """The sink's roles afterwards, and the shared stage through which TMA stores its results."""
    (tensor,), shapes = sink.tensors, flow.shapes
    is_plain = not sink.relations and len(sink.spatial_axes) <= MOST_MAP_DIMENSIONS
    if not tiles.staged or roles.width is not sink.spatial_axes[-1] or not is_plain:
        return roles, None, roles
    if size_in_bytes(tensor.dtype) != 2 or shapes.strides(tensor)[-1] != 1:
        return roles, None, roles
    if not has_aligned_rows(tensor, shapes):
        return roles, None, roles
    axes = sink.spatial_axes
    staging = written_to(flow.schedule, sink, "shared", rounded=True)
    return (
        _moved(roles, axes, sink.spatial_axes),
        staging,
        _moved(roles, axes, staging.spatial_axes),
    )


def _goes_by_length(flow: Dataflow, stream: Stream, loops: StreamLoops) -> bool:
    """Whether the tiles of the whole batch are taken from the longest to the shortest.

    That evens out the blocks. A large batch evens them out by itself, and if blocks take one
    member of it at a time, they share its right factors in the cache.
    """
    shapes, batch = flow.shapes, stream.frame.batch
    if not loops.differs_by_row or not batch:
        return False
    count = shapes.count(batch)
    sharers = shapes.multiprocessors * loops.sharing() / max(count, 1)
    is_small = count < _LARGE_BATCH and sharers >= _FEWEST_SHARERS
    usual = "length" if is_small else "batch"
    return (
        shapes.knobs.pick(f"{stream.folds[-1].name}.order", usual, ["length", "batch"]) != "batch"
    )


def _over_blocks(
    flow: Dataflow, sink: Stage, roles: Roles, loops: StreamLoops, by_length: bool
) -> tuple[Axis, list[Axis]]:
    """Gives the loop over tiles, and a tile's rows."""
    tiles, units = loops.tiles, others_of(sink, [*roles.shared, roles.width])
    pairs = [sink.split(axis, factor=n) for axis, n in zip(roles.rows, tiles.rows, strict=True)]
    outer, rows = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    batch = [*units, *roles.batch]
    order = [outer[-1], *batch, *outer[:-1]] if by_length else [*batch, *outer]
    arrange(sink, [*order, *rows, *([] if roles.width is None else [roles.width])])
    tile = fused(sink, order)
    if not loops.persists:
        bind(sink, tile, "blockIdx.x")
        return tile, rows
    block, count = thread_axis("blockIdx.x"), loops.blocks
    if by_length and loops.grows():
        return sink.persist(tile, block, count, zigzag=True, backwards=True), rows
    return sink.persist(tile, block, count, zigzag=loops.differs_by_row), rows


def _store(
    flow: Dataflow,
    sink: Stage,
    roles: Roles,
    rows: list[Axis],
    site: Axis,
    staged: tuple[Stage | None, Roles],
    tiles: Tiles,
) -> None:
    if roles.width is None:
        sink.bind_fragment(on_groups(sink, rows, tiles)[1])
        return
    width, (staging, theirs) = padded(flow.shapes.count([roles.width]), "float16"), staged
    length = math.gcd(width, tiles.staged) if staging else width
    part, columns = sink.split(roles.width, factor=length)
    arrange(sink, [part, *rows, columns])
    sink.unroll(part)
    if staging is None:
        sink.bind_fragment(on_groups(sink, rows, tiles)[1], columns)
        return
    assert theirs.width is not None
    sink.copy_with("tma", rows[0])
    sink.pipeline(part, 2)
    staging.compute_at(sink, part)
    staging.swizzle(widest_swizzle(length, sink.tensors[0].dtype))
    pairs = [staging.split(axis, factor=n) for axis, n in zip(theirs.rows, tiles.rows, strict=True)]
    own, (_, columns) = [pair[1] for pair in pairs], staging.split(theirs.width, factor=length)
    arrange(staging, [*others_of(staging, [*own, columns]), *own, columns])
    staging.bind_fragment(on_groups(staging, own, tiles)[1], columns)
