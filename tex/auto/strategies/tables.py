"""Tables whose entries are reductions of any kind, such as distances or min-plus products.

A block takes a tile of the table, with tiles of the two operands in shared memory. Reductions along
the table's rows take each tile from registers, so that the table is never stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.contractions.notes import notes_without_tensor_cores
from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.instructions import instructions_in, step_instructions
from tex.auto.costs.machine import Work
from tex.auto.facts.access_patterns import fastest_axis, in_memory_order
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import folding_parts
from tex.auto.strategies.steps import (
    arrange,
    bind,
    fused,
    knob,
    on_threads,
    partial_results,
    vectorized,
    written_to,
)
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import ZERO, Expr, Load
from tex.ir.visit import loads_in, post_order
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import statement_of
from tex.tensor.axis import Axis
from tex.transforms.subformulas import invariants

# A block has so many threads along each side, and a thread has runs of so many entries.
_SIDE, _RUN = 16, 4
_BLOCKS_EACH = 16
_NARROWEST, _FEWEST_TERMS, _MOST_OPERANDS = 24, 8, 4


@dataclass(frozen=True)
class _Table:
    """`row` and `column` are numbers of its spatial axes.

    The `readers` take each entry at its own place. For each, `places` has its axis for each of the
    table's. They are one formula, or reductions along the column axis.
    """

    node: Node
    row: int
    column: int
    readers: Sequence[Node] = ()
    places: Sequence[Sequence[Axis]] = ()
    # Into how many the readers cut the columns, for a later kernel to fold.
    parts: int = 1

    @property
    def folds_columns(self) -> bool:
        return any(reader.reduction for reader in self.readers)


def offer_tables(flow: Dataflow) -> Iterator[Candidate]:
    for node in flow.open_nodes:
        for table in _tables(node, flow):
            work = _work(table, flow.shapes.trial())
            name = "folded table" if table.folds_columns else "table"
            nodes, notes = [node, *table.readers], notes_without_tensor_cores(node, flow)
            yield Candidate(name, nodes, work, partial(_schedule, table, flow), notes=notes)
            if table.folds_columns and (cut := _in_parts(table, flow.shapes.trial())).parts > 1:
                work = _work(cut, flow.shapes.trial())
                later = [folding_parts(table.readers, cut.parts, flow.shapes)]
                apply = partial(_schedule, cut, flow)
                yield Candidate("folded table in parts", nodes, work, apply, later, notes=notes)


def _in_parts(table: _Table, shapes: Shapes) -> _Table:
    """With few rows, as of queries to a database, each block takes only a part of the columns."""
    axes = table.node.of_kind("spatial")
    width, side = shapes.count([axes[table.column]]), 2 * _SIDE * _RUN
    strips = -(-shapes.count(axes) // (width * side))
    parts = min(_BLOCKS_EACH * shapes.multiprocessors // strips, width // (2 * side))
    return replace(table, parts=power_at_least(parts + 1) // 2 or 1)


def _tables(node: Node, flow: Dataflow) -> Iterator[_Table]:
    shapes, axes, terms = flow.shapes, node.of_kind("spatial"), node.of_kind("reduce")
    if not _is_plain(node) or len(terms) != 1 or shapes.count(terms) < _FEWEST_TERMS:
        return
    streamed = [load for load in node.loads if terms[0].index in load.variables]
    ordered = in_memory_order(axes, node.stores[0], node, shapes)
    long = [axis for axis in ordered if shapes.count([axis]) >= _NARROWEST]
    sides = [axis for axis in long if any(axis.index not in load.variables for load in streamed)][
        -2:
    ]
    if len(sides) < 2 or len(node.stage.tensors) > 1 or not _has_operands(node, sides, flow):
        return
    row, column = map(axes.index, sides)
    yield _Table(node, row, column)
    places = [_places(node, reader, shapes) for reader in node.consumers]
    if node.is_stored or not places or not all(places):
        return
    kinds = {tuple(axis.kind for axis in each) for each in places}
    folded = [number for kind in kinds for number, each in enumerate(kind) if each == "reduce"]
    is_independent = not any(set(each.producers) & set(node.consumers) for each in node.consumers)
    if not folded and len(places) == 1:
        yield _Table(node, row, column, node.consumers, places)
    elif len(kinds) == 1 and folded in ([row], [column]) and is_independent:
        yield _Table(node, row + column - folded[0], folded[0], node.consumers, places)


def _is_plain(node: Node) -> bool:
    is_whole = node.is_box and all(axis.start is ZERO for axis in node.axes)
    is_free = node.definition is not None and not node.stage.relations and not node.is_pinned
    return is_free and is_whole and (node.is_formula or node.regroups)


def _has_operands(node: Node, sides: list[Axis], flow: Dataflow) -> bool:
    """Whether each read of a term is in a part that lacks one of the sides, and can be a stage."""
    statement = statement_of(flow.schedule, node.stage, flow.shapes.analyzer)
    assert statement.reduction is not None
    parts = {part for axis in sides for part, _ in invariants(statement, axis, terms=True)}
    roots, own = statement.reduction.expressions(), _own_entries(node)
    rest: list[Expr] = [*post_order(roots, lambda each: each not in parts)]
    is_bare = all(each in parts or each in own for each in loads_in(rest) if each in rest)
    return is_bare and 2 <= len(parts) <= _MOST_OPERANDS and statement.reduction.init is None


def _own_entries(node: Node) -> list[Load]:
    """What every term reads at the place of its entry, as `X[i, d]` in `X[i, d] - X[j, d]`."""
    place = {axis.index for axis in node.of_kind("spatial")}
    return [x for x in node.step_loads if set(x.args) == place and len(x.args) == len(place)]


def _places(node: Node, reader: Node, shapes: Shapes) -> list[Axis]:
    loads = [load for load in reader.loads if load.buffer in node.stage.tensors]
    if not _is_plain(reader) or len(loads) != 1 or len(reader.axes) != len(loads[0].args):
        return []
    if reader.reduction and loads[0] not in reader.step_loads:
        return []
    places = [axis for at in loads[0].args for axis in reader.axes if axis.index is at]
    pairs = zip(places, loads[0].buffer.extents, strict=False)
    is_whole = all(shapes.analyzer.equal(axis.extent, extent) for axis, extent in pairs)
    return places if is_whole and len(set(places)) == len(reader.axes) else []


def _runs(table: _Table, shapes: Shapes) -> tuple[int, int]:
    """A thread's runs along the rows and the columns: two, where the device stays busy."""
    axes = table.node.of_kind("spatial")
    height, width = (shapes.count([axes[number]]) for number in (table.row, table.column))
    entries = (
        shapes.count(axes) // width * min(width, 2 * _SIDE * _RUN * table.parts)
        if table.folds_columns
        else shapes.count(axes)
    )
    is_wide = size_in_bytes(table.node.stage.tensors[0].dtype) > 4
    tiles = entries // (_SIDE * _RUN) ** 2 // shapes.multiprocessors // (1 + is_wide)
    # A search keeps a position beside each value, for which a larger tile leaves no registers.
    searches = any(len(each.reduction.results) > 1 for each in table.readers if each.reduction)
    down = 2 if tiles >= 16 and height > _SIDE * _RUN and not (is_wide or searches) else 1
    across = 2 if tiles >= 8 and width > _SIDE * _RUN else 1
    stage = table.node.stage
    return knob(stage, "rows", down, (1, 2), shapes), knob(stage, "columns", across, (1, 2), shapes)


def _work(table: _Table, shapes: Shapes) -> Work:
    node, (down, across) = table.node, _runs(table, shapes)
    assert node.reduction is not None
    sides = {table.row: down * _SIDE * _RUN, table.column: across * _SIDE * _RUN}
    counts = [
        -(-shapes.count([a]) // sides.get(n, 1)) for n, a in enumerate(node.of_kind("spatial"))
    ]
    tiles, terms = math.prod(counts), shapes.count(node.of_kind("reduce"))
    entries = tiles * math.prod(sides.values())
    term = (
        instructions_in(node.reduction.sources)
        + step_instructions(node.reduction.reducer)
        - len(node.loads)
    )
    # Loads from shared memory, and the fetching of tiles.
    step = max(term, 1) + 1.5 * (down + across) / (down * across * _RUN**2)
    finish = sum(
        instructions_in(each.definition.expressions()) + 8 * bool(each.reduction)
        for each in table.readers
        if each.definition
    )
    sinks = table.readers or [node]
    moved = {x.buffer for each in (node, *sinks) for x in each.loads} - set(node.stage.tensors)
    moved |= {tensor for each in sinks for tensor in each.stage.tensors}
    in_turn = -(-counts[table.column] // table.parts) if table.folds_columns else 1
    return Work(
        memory_bytes=sum(tensor_bytes(tensor, shapes) for tensor in moved),
        cache_bytes=tiles * terms * sum(sides.values()) * 4,
        instructions=entries * (terms * step + finish + 2),
        blocks=tiles // in_turn,
        threads=_SIDE**2,
        registers=48 + 20 * down * across,
        waits=in_turn * (1 + terms / 16),
    )


def _schedule(table: _Table, flow: Dataflow) -> Stage:
    s, shapes, stage = flow.schedule, flow.shapes, table.node.stage
    runs, sides = _runs(table, shapes), [stage.spatial_axes[n] for n in (table.row, table.column)]
    for axis, count in zip(sides, runs, strict=True):
        whole = count * _SIDE * _RUN
        shapes.divisor(axis.extent, whole if shapes.count([axis]) % whole == 0 else _RUN)
    shapes.divisor(stage.root_axes[-1].extent, _RUN)
    operands = []
    for axis in sides:
        before = len(s.stages)
        if any(invariants(statement_of(s, stage, shapes.analyzer), axis, terms=True)):
            s.hoist(stage, axis, terms=True)
        place = s.stages.index(stage)
        operands += s.stages[place - (len(s.stages) - before) : place]
    # What follows neither side, such as a mask of the terms, may now be part of a later operand.
    for shared in [each for each in operands if each.tensors[0] not in s.inputs(stage)]:
        shared.compute_inline()
        operands.remove(shared)
    sinks = [(each.stage, list(places)) for each, places in zip(table.readers, table.places)]
    if table.parts > 1:
        sinks = [_partial_sink(*each, table, s) for each in sinks]
    if not sinks:
        stage, whole_table = written_to(s, stage, "local"), stage
        sinks = [(whole_table, whole_table.spatial_axes)]
    sites = [_tile_sink(sink, axes, table, runs) for sink, axes in sinks]
    leader = sinks[0][0]
    for sink, _ in sinks[1:]:
        sink.compute_with(leader, sites[0])
    stage.compute_at(leader, sites[0])
    stage.set_scope("local")
    tiled = [stage.spatial_axes[number] for number in (table.row, table.column)]
    step, term = stage.split(
        stage.root_axes[-1], factor=knob(table.node.stage, "terms", 16, (8, 16, 32), shapes)
    )
    part, term = stage.split(term, factor=_RUN)
    arrange(
        stage, [*(a for a in stage.spatial_axes if a not in set(tiled)), step, part, term, *tiled]
    )
    for axis in (term, *tiled):
        stage.unroll(axis)
    for operand in operands:
        _fetch(operand, stage, (step, term), flow)
    return leader


def _partial_sink(
    stage: Stage, axes: list[Axis], table: _Table, s: Schedule
) -> tuple[Stage, list[Axis]]:
    """The stage of its results for each part. The axis of the parts comes last."""
    tiles, column = stage.split(axes[table.column], factor=2 * _SIDE * _RUN)
    part, tiles = stage.split(tiles, nparts=table.parts)
    stage.fuse(tiles, column)
    dims = {axis: dim for dim, axis in enumerate(stage.spatial_axes)}
    rest = partial_results(s, stage, part, -1)
    own = (rest.spatial_axes[dims[a]] if a in dims else rest.root_axes[-1] for a in axes)
    return rest, [*own, rest.spatial_axes[-1]]


def _tile_sink(stage: Stage, axes: list[Axis], table: _Table, runs: tuple[int, int]) -> Axis:
    """Gives the loop in which a thread has one tile of entries."""
    batch = [axis for n, axis in enumerate(axes) if n not in (table.row, table.column)]
    digits = []
    for number, count, tag in zip((table.row, table.column), runs, ("threadIdx.y", "threadIdx.x")):
        rest, place = stage.split(axes[number], factor=_RUN)
        rest, thread = on_threads(stage, rest, _SIDE, tag)
        digits.append((*stage.split(rest, factor=count), thread, place))
    (down, run_y, y, row), (across, run_x, x, column) = digits
    if table.folds_columns:
        arrange(stage, [*batch, down, y, across, x, run_y, row, run_x, column])
        bind(stage, fused(stage, [*batch, down]), "blockIdx.x")
        stage.unroll(column)
    else:
        arrange(stage, [*batch, down, across, y, x, run_y, row, run_x, column])
        bind(stage, fused(stage, [*batch, down, across]), "blockIdx.x")
        stage.vectorize(column)
    for axis in (run_y, row, run_x):
        stage.unroll(axis)
    return x


def _fetch(operand: Stage, table: Stage, sites: tuple[Axis, Axis], flow: Dataflow) -> None:
    """A tile lies in shared memory with its terms outermost, so that runs are whole vectors."""
    s, shapes = flow.schedule, flow.shapes
    (read,) = (
        x for x in loads_in(s.definition(table).expressions()) if x.buffer in operand.tensors
    )
    tiled = {axis.index for axis in table.leaves[-2:]}
    *others, terms = operand.spatial_axes
    side = [axis for axis, at in zip(operand.spatial_axes, read.args, strict=True) if at in tiled]
    others = [axis for axis in others if axis not in set(side)]
    own = s[s.cache_read(operand, "local", [table])]
    own.compute_at(table, sites[1])
    operand.compute_at(table, sites[0])
    operand.set_scope("shared")
    view = Node(operand)
    fastest = [
        fastest_axis(load, view, shapes) for load in loads_in(s.definition(operand).formulas)
    ]
    order = [*others, *side, terms] if terms in set(fastest) else [*others, terms, *side]
    if side:
        operand.storage_order(*others, terms, *side)
        # The padding spreads a transposed tile over the banks.
        operand.storage_align(terms, 32, _RUN)
        own.unroll(vectorized(own, own.spatial_axes[operand.spatial_axes.index(side[0])], _RUN)[0])
    arrange(operand, order)
    rest, _ = vectorized(operand, fused(operand, order), _RUN)
    rest, _ = on_threads(operand, rest, _SIDE)
    operand.unroll(on_threads(operand, rest, _SIDE, "threadIdx.y")[0])
