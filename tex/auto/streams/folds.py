"""Finds products whose results are only ever reduced, and says how each reduction reads them.

Such a product is a *table*, such as attention's scores. A reduction over its columns is a *fold*.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from tex.arith.analyzer import Analyzer
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.inlining import inlined_on_trial
from tex.ir.dtypes import HALVES
from tex.ir.expr import ONE, Expr, Load, Op, Var
from tex.ir.tiles.matrix_instructions import MOST_COLUMNS, OPERAND_TYPES
from tex.ir.visit import loads_in, post_order, substitute
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import has_loop_steps, statement_of
from tex.schedule.versions import loops_of_stages
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.reducing.regrouping import may_regroup
from tex.transforms.statements import is_builtin
from tex.transforms.tiles.exact_types import exact_types, operand_types
from tex.transforms.tiles.factors import factors_in, masks_by_side, sides_of
from tex.transforms.tiles.terms import Unfit, boxed

# Below these, too little of a tile is used.
_FEWEST_TERMS, _FEWEST_ENTRIES = 8, 512


@dataclass
class Subgraph:
    """`tables`, the `formulas` of their entries, and all other readers of either.

    Those are the `folds`, and the `pickers`, which need only a few entries.
    """

    tables: list[Stage]
    formulas: list[Stage] = field(default_factory=list)
    folds: list[Stage] = field(default_factory=list)
    pickers: list[Stage] = field(default_factory=list)

    @property
    def stages(self) -> list[Stage]:
        return [*self.tables, *self.formulas, *self.folds, *self.pickers]


@dataclass(frozen=True)
class Fold:
    """A reduction that `reads` each of some tables once, and takes their `columns` as terms.

    The tables' left factors alone follow its `rows`. If it is a product too, its other factor
    follows `width`. `right` has the factors of all these products that follow the columns,
    and `left` has the tables' other factors.
    """

    stage: Stage
    reads: dict[Stage, Load]
    columns: Axis
    rows: tuple[Axis, ...]
    width: Axis | None
    right: tuple[Expr, ...]
    left: tuple[Expr, ...]


def subgraphs_of(s: Schedule, shapes: Shapes) -> list[Subgraph]:
    readers: dict[Stage, list[Stage]] = {stage: [] for stage in s.stages}
    for stage in s.stages:
        for tensor in (*s.inputs(stage), *stage.op.memory_taken_over):
            readers[s[tensor]].append(stage)
    alone = {
        table: subgraph
        for table in s.stages
        if may_be_a_table(table, shapes) and (subgraph := _subgraph_of(table, readers, shapes))
        if _has_reuse(s, table, shapes)
    }
    entries = {table: shapes.count(table.spatial_axes) for table in alone}
    found: list[Subgraph] = []
    projections: list[Subgraph] = []
    for table, subgraph in alone.items():
        # A projection may share folds with the scores, but is finished before those can start.
        if any(entries.get(fold, 0) > entries[table] for fold in subgraph.folds):
            projections.append(subgraph)
            continue
        sharing = [each for each in found if set(each.folds) & set(subgraph.folds)]
        sharing = [each for each in sharing if not _cross(s, each, subgraph, shapes)]
        for other in (each for each in sharing if table not in each.folds):
            found.remove(other)
            parts = zip(vars(other).values(), vars(subgraph).values(), strict=True)
            subgraph = Subgraph(*(sorted({*a, *b}, key=s.stages.index) for a, b in parts))
        found.append(subgraph)
    found += projections
    loops = loops_of_stages(s) if found else {}
    return [f for f in found if len({tuple(loops.get(each, ())) for each in f.stages}) == 1]


def _cross(s: Schedule, first: Subgraph, second: Subgraph, shapes: Shapes) -> bool:
    """Whether a fold multiplies their tables as matrices, as with projected values."""
    tables = first.tables[0], second.tables[0]
    if Counter(tables[0].tensors[0].extents) == Counter(tables[1].tensors[0].extents):
        return False
    fold = next(each for each in first.folds if each in second.folds)
    with inlined_on_trial({e for e in (*first.formulas, *second.formulas) if not e.inlined}):
        loads = loads_in(statement_of(s, fold, shapes.analyzer).definition.expressions())
    own, theirs = (
        {v for x in loads if s.stage_read_by(x) in each.tables for v in loop_variables(x)}
        for each in (first, second)
    )
    return bool(own - theirs and theirs - own)


def _is_plain(stage: Stage) -> bool:
    op = stage.op
    is_computed = isinstance(op, ComputeOp) and not isinstance(op, UpdateOp)
    return is_computed and not op.memory_taken_over and not has_loop_steps(stage)


def may_be_a_table(stage: Stage, shapes: Shapes) -> bool:
    op = stage.op
    if not isinstance(op, ComputeOp) or len(op.reduce_axis) != 1 or len(op.axis) < 2:
        return False
    if op.reduction is None or not is_builtin(op.reduction, "sum"):
        return False
    is_large = shapes.count(op.axis) >= _FEWEST_ENTRIES
    return is_large and _is_plain(stage) and shapes.count(op.reduce_axis) >= _FEWEST_TERMS


def _has_reuse(s: Schedule, table: Stage, shapes: Shapes) -> bool:
    """Whether one of its factors serves many entries."""
    reduction = statement_of(s, table, shapes.analyzer).reduction
    factors = reduction and factors_in(reduction)
    long = (axis for axis in table.spatial_axes if shapes.count([axis]) >= _FEWEST_TERMS)
    return bool(factors and any(sides_of(factors, axis.index) for axis in long))


def _subgraph_of(
    table: Stage, readers: dict[Stage, list[Stage]], shapes: Shapes
) -> Subgraph | None:
    subgraph, entries = Subgraph([table]), shapes.count(table.spatial_axes)
    for stage in (pending := [table]):
        if stage.is_output:
            return None
        for reader in (each for each in readers[stage] if each not in subgraph.stages):
            if not _is_plain(reader) or any(a.kind == "scan" for a in reader.root_axes):
                return None
            if 8 * _most_reads(reader, shapes) <= entries:
                subgraph.pickers.append(reader)
                pending += [reader] * reader.inlined
            elif reader.root_axes == reader.spatial_axes:
                subgraph.formulas.append(reader)
                pending.append(reader)
            else:
                subgraph.folds.append(reader)
    return subgraph if subgraph.folds else None


def _most_reads(stage: Stage, shapes: Shapes) -> float:
    """A range that varies, such as a window or one document's keys, stands for its dimension."""
    bounds = [bound for axis in stage.root_axes for bound in (axis.start, axis.extent)]
    is_box = all(each.pure and not loop_variables(each) for each in bounds)
    return shapes.count(stage.root_axes) if is_box else math.inf


def fold_of(s: Schedule, stage: Stage, tables: Collection[Stage], shapes: Shapes) -> Fold | None:
    """None if tensor cores cannot do its part. It sees through the stages that are inlined."""
    try:
        whole = boxed(statement_of(s, stage, shapes.analyzer))
        loads = [x for x in loads_in(whole.reduction.expressions()) if s.stage_read_by(x) in tables]
        reads = {s.stage_read_by(load): load for load in loads}
        if not 0 < len(reads) == len(loads) or any(not each.pure for x in loads for each in x.args):
            return None
        if not whole.reduction.reducer.builtin or not may_regroup(whole.reduction):
            return None
        folded = sorted(whole.reduction.axes, key=lambda axis: shapes.count([axis]))
        varying = (axis for axis in folded if not whole.analyzer.equal(axis.extent, ONE))
        if any(axis.index not in load.variables for axis in varying for load in loads):
            return None
        sides = [
            _sides(s, *each, folded[-1].index, whole.analyzer, shapes) for each in reads.items()
        ]
    except Unfit:
        return None
    if not all(sides) or shapes.count(folded[-1:]) < _FEWEST_TERMS:
        return None
    left, right = ([each[number] for each in sides if each] for number in (0, 1))
    in_tables = {var for load in loads for var in load.variables}
    widths = [a for a in stage.spatial_axes if a.index not in in_tables and shapes.count([a]) != 1]
    if widths:
        factors = factors_in(whole.reduction)
        pair = factors and sides_of(factors, widths[0].index)
        if len(widths) > 1 or not pair or not _fits_a_second_product(*pair, loads, folded):
            return None
        assert factors is not None
        masks = [e for e in factors.masks if any(axis.index in e.variables for axis in folded)]
        if masks_by_side(masks, pair, stage.spatial_axes, widths[0]) is None:
            return None
        if not 0 < shapes.count(widths) <= MOST_COLUMNS or not shapes.knows(widths[0].extent):
            return None
        right.append(pair[1])
    rows = (a for a in (*stage.spatial_axes, *folded) if all(a.index in e.variables for e in left))
    own = tuple(a for a in rows if not any(a.index in each.variables for each in right))
    return Fold(
        stage, reads, folded[-1], own, widths[0] if widths else None, tuple(right), tuple(left)
    )


def _sides(
    s: Schedule, table: Stage, read: Load, column: Var, inside: Analyzer, shapes: Shapes
) -> tuple[Expr, Expr] | None:
    """The two factors of an entry, in terms of the reader's axes."""
    reduction = boxed(statement_of(s, table, shapes.analyzer)).reduction
    if (factors := factors_in(reduction)) is None:
        return None
    at = dict(zip((axis.index for axis in table.spatial_axes), read.args, strict=True))
    varying = [inside.simplify(substitute(each, at)) for each in factors.varying]
    sides = sides_of(replace(factors, varying=varying), column)
    if sides is None or (types := operand_types(*sides)) is None:
        return None
    kind = OPERAND_TYPES[types[0]]
    is_exact = kind.exact_terms is None or shapes.count(reduction.axes) <= kind.exact_terms
    return sides if is_exact and kind.capability <= shapes.target.capability else None


def _fits_a_second_product(left: Expr, right: Expr, entries: list[Load], terms: list[Axis]) -> bool:
    """Its left factor stays in registers, from where tensor cores take only 16-bit types."""
    if not set(entries).isdisjoint(loads_in([right])) or terms[-1].index not in right.variables:
        return False
    halves = set(HALVES).intersection(exact_types(right))
    return bool(halves) and left.dtype == "float32"


def divisors_in(expressions: Collection[Expr]) -> Iterator[tuple[Expr, Expr]]:
    """What each division in a subscript divides, and by what."""
    subscripts = (each for load in loads_in(expressions) for each in load.args)
    for node in post_order(subscripts):
        if isinstance(node, Op) and node.name in ("floordiv", "floormod") and node.pure:
            yield node.args[0], node.args[1]
