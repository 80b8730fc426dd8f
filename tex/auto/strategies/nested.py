"""A reduction inside another stage's terms, computed just where it is read and never stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tex.auto.costs.counting import Sweep, tensor_bytes, work_of
from tex.auto.costs.instructions import instructions_in
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.access_patterns import fastest_axis, heaviest
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.steps import (
    THREADS,
    around,
    arrange,
    bind,
    fused,
    knob,
    on_threads,
    vectorized,
)
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer
from tex.schedule.stage import Stage
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis
from tex.tensor.subscripts import inside_axes, is_safe_place

_WIDEST_ROW = 512
_SPARSE_RATIO = 128


def offer_nested(flow: Dataflow) -> Iterator[Candidate]:
    for reader, nodes in nests_in(flow):
        work = _work(nodes, reader, flow.shapes.trial())
        apply = partial(_schedule, nodes, reader, flow.shapes)
        # Tensor cores reserve a product, but would compute all of it.
        needed = _SPARSE_RATIO * flow.shapes.count(reader.axes)
        sparse = [each for each in nodes if needed <= flow.shapes.count(each.of_kind("spatial"))]
        reserves = [*_ragged(reader), *sparse]
        yield Candidate("nested", [*nodes, reader], work, apply, reserves=reserves)


def nests_in(flow: Dataflow) -> Iterator[tuple[Node, list[Node]]]:
    """Each reader with one of the reductions that it can compute as it goes, and with all."""
    nests: dict[Node, list[Node]] = {}
    for node in flow.open_nodes:
        if _is_nested(node, flow):
            nests.setdefault(node.consumers[0], []).append(node)
            yield node.consumers[0], [node]
    yield from ((reader, nodes) for reader, nodes in nests.items() if len(nodes) > 1)


def _is_nested(node: Node, flow: Dataflow) -> bool:
    """Whether its one reader needs it in one place, and no more often than it has elements."""
    if not node.regroups or not node.is_box or node.is_stored or len(node.consumers) != 1:
        return False
    reader, shapes = node.consumers[0], flow.shapes
    is_plain = reader.definition is not None and (reader.regroups or not reader.reduction)
    if reader.is_pinned or node.stage.relations or not is_plain:
        return False
    loads = [load for load in reader.loads if load.buffer in node.stage.tensors]
    if len({load.args for load in loads}) != 1 or (
        reader.reduction and loads[0] not in reader.step_loads
    ):
        return False
    size = shapes.count(node.of_kind("spatial"))
    is_large = size > max((shapes.value(x.buffer.element_count) for x in node.loads), default=0)
    pays = shapes.count(reader.axes) <= size // (1 if is_large else 2)
    inside = inside_axes(shapes.analyzer, reader.axes)
    return pays and all(is_safe_place(each, inside) for each in loads[0].args)


def _ragged(reader: Node) -> list[Node]:
    """The reader, if it is an update over ranges that vary."""
    scatter = reader.definition and reader.definition.scatter
    return [reader] if scatter and scatter.ragged else []


def _run_of(reader: Node) -> list[Axis]:
    """The reader's axes that a block loops over. It has one point of the others."""
    scatter = reader.definition and reader.definition.scatter
    varying = {axis.index for axis in scatter.ragged} if scatter else set()
    return [axis for axis in reader.axes if axis.kind == "reduce" or axis.index in varying]


def axes_across(nodes: Sequence[Node], reader: Node, shapes: Shapes) -> list[Axis]:
    """The axis along the reader's rows, if all its points need the same entries."""
    tensors = _tensors(nodes)
    used = {var for load in reader.loads if load.buffer in tensors for var in load.variables}
    axis, run = fastest_axis(reader.stores[0], reader, shapes), _run_of(reader)
    if axis is None or not run or axis in set(run) or axis.index in used:
        return []
    is_steady = all(axis.index not in (each.start + each.extent).variables for each in run)
    is_short = shapes.knows(axis.extent) and 1 < shapes.count([axis]) <= _WIDEST_ROW
    return [axis] if is_steady and is_short else []


def _lanes(node: Node, shapes: Shapes) -> int:
    """0 if its terms lie far apart."""
    last, loads = node.axes[-1], heaviest(node.loads, node, shapes)
    if not any(fastest_axis(load, node, shapes) is last for load in loads):
        return 0
    return shapes.divisor(last.extent, lanes_for(load.dtype for load in loads))


def _team(nodes: Sequence[Node], shapes: Shapes) -> int:
    """The threads that share each inner reduction."""
    counts = ((shapes.count(each.of_kind("reduce")), _lanes(each, shapes)) for each in nodes)
    if not (runs := [terms // lanes for terms, lanes in counts if lanes]):
        return 1
    team = clamp(power_at_least(max(runs) // 2), 1, WARP_SIZE)
    return knob(nodes[0].stage, "threads", team, around(team, 1, WARP_SIZE), shapes)


def _height(reader: Node, team: int, shapes: Shapes) -> int:
    """How many of the reader's terms or results a block has at once."""
    terms = _run_of(reader)
    useful = power_at_least(shapes.count(terms[-1:]) // 4) if terms else THREADS
    height = clamp(useful, max(WARP_SIZE // team, 1), THREADS // team)
    return knob(reader.stage, "height", height, around(height, 1, 2 * THREADS // team), shapes)


def _work(nodes: Sequence[Node], reader: Node, shapes: Shapes) -> Work:
    assert reader.definition is not None
    team, across, run = _team(nodes, shapes), axes_across(nodes, reader, shapes), _run_of(reader)
    axes = [axis for axis in reader.axes if axis not in set(across)]
    entries, height = shapes.count(axes), _height(reader, team, shapes)
    width = -(-shapes.count(across) // team)
    own = width * instructions_in(reader.definition.expressions()) + 3 * team.bit_length()
    rows = shapes.count(axis for axis in axes if axis not in set(run))
    blocks = max(rows // (1 if run else height), 1)
    parts = [_inner_work(node, entries, team, shapes) for node in nodes]
    if across:
        parts.append(work_of([Sweep(reader, [*axes, *across])], shapes, [*_tensors(nodes)]))
    return Work(
        memory_bytes=sum(each.memory_bytes for each in parts),
        cache_bytes=sum(each.cache_bytes for each in parts),
        instructions=entries * team * own + sum(e.instructions for e in parts[: len(nodes)]),
        access_cycles=sum(each.access_cycles for each in parts[: len(nodes)]),
        blocks=blocks,
        threads=team * height,
        waits=2 * entries / (blocks * height) * max(each.waits for each in parts[: len(nodes)]),
    )


def _tensors(nodes: Sequence[Node]) -> set[Buffer]:
    return {tensor for node in nodes for tensor in node.stage.tensors}


def _inner_work(node: Node, entries: int, team: int, shapes: Shapes) -> Work:
    """Of so many entries of one reduction. Its `waits` are those of one entry."""
    assert node.definition is not None
    lanes, terms = _lanes(node, shapes) or 1, shapes.count(node.of_kind("reduce"))
    fetched = entries * terms * max((size_in_bytes(load.dtype) for load in node.loads), default=0)
    sizes = [tensor_bytes(each, shapes) for each in {load.buffer for load in node.loads}]
    is_cached = max(sizes, default=0) <= machine_for(shapes).cached_bytes
    return Work(
        memory_bytes=min(sum(sizes), 2 * fetched) if is_cached else fetched,
        cache_bytes=fetched,
        instructions=entries * terms * instructions_in(node.definition.expressions()) / 2,
        access_cycles=entries * terms * len(node.loads) / (lanes * (8 if team > 1 else 1)),
        waits=max(terms / (team * lanes * 4), 1),
    )


def _schedule(nodes: Sequence[Node], reader: Node, shapes: Shapes) -> Stage:
    """A block has one result of a reader that folds, so its threads stay together in the loops."""
    team, stage, across = _team(nodes, shapes), reader.stage, axes_across(nodes, reader, shapes)
    height, terms = _height(reader, team, shapes), _run_of(reader)
    steady = [axis for axis in reader.axes if axis not in set(terms) and axis not in set(across)]
    arrange(stage, [*steady, *terms, *across])
    rows = fused(stage, steady)
    rest, site = on_threads(stage, terms[-1] if terms else rows, height, "threadIdx.y")
    bind(stage, rows if terms else rest, "blockIdx.x")
    for axis in across:
        # The threads that have shared an entry's terms then share the row that it weighs.
        shapes.fix(axis.extent)
        lanes = shapes.divisor(axis.extent, lanes_for([stage.tensors[0].dtype]))
        stage.unroll(on_threads(stage, vectorized(stage, axis, lanes)[0], team)[0])
    for node in nodes:
        node.stage.compute_at(stage, site)
        rest, _ = vectorized(node.stage, node.axes[-1], _lanes(node, shapes) or 1)
        rest, _ = on_threads(node.stage, rest, team)
        node.stage.unroll(node.stage.split(rest, factor=2)[1])
    return stage
