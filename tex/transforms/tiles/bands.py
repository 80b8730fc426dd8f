"""Makes a plain table of one that holds only a band, counted from a column of each row."""

from __future__ import annotations

from dataclasses import replace

from tex.ir.dtypes import INDEX
from tex.ir.expr import TRUE, ZERO, Call, Expr, all_of, apply, select
from tex.ir.visit import loads_in, post_order, rewrite, substitute
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.subscripts import in_range, inside_axes
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin, linear_in
from tex.transforms.tiles.terms import Unfit


def shifted_subscript(statement: Statement, axis: Axis) -> tuple[Expr, Expr] | None:
    """The one subscript with `axis`, and its dimension, if that adds other spatial indices."""
    reduction = statement.reduction
    if reduction is None or reduction.init or not is_builtin(reduction, "sum"):
        return None
    spatial, (term,) = {each.index for each in statement.axes}, reduction.sources
    folded = {each.index for each in reduction.axes}
    places = {
        (at, extent)
        for load in loads_in([term])
        for at, extent in zip(load.args, load.buffer.extents, strict=True)
        if axis.index in at.variables
    }
    if len(places) != 1 or any(isinstance(node, Call) for node in post_order([term])):
        return None
    ((at, extent),) = places
    start = statement.analyzer.simplify(at - axis.index).variables
    rest = rewrite(term, lambda node: node, done={at: LoopVar("place")}).variables
    ranges = (bound.variables for a in reduction.axes for bound in (a.start, a.extent))
    is_shifted = at.pure and start & spatial and start.isdisjoint({axis.index, *folded})
    is_apart = reduction.condition.variables.isdisjoint(folded) and axis.index not in rest
    return (
        (at, extent) if is_shifted and is_apart and all(map(spatial.isdisjoint, ranges)) else None
    )


def unshifted(statement: Statement, axis: Axis) -> Rewritten:
    if (found := shifted_subscript(statement, axis)) is None:
        reason = f"it is no sum with one subscript that adds {axis.name} to other indices"
        raise Unfit(statement.name, reason)
    (at, extent), reduction = found, statement.reduction
    assert reduction is not None
    whole = Axis(LoopVar(axis.name), extent)
    term = rewrite(reduction.sources[0], lambda node: node, done={at: whole.index})
    inside = inside_axes(statement.analyzer, [*statement.all_axes, whole])
    term = with_safe_reads(term, inside)
    axes = [whole if each is axis else each for each in statement.axes]
    sums = replace(reduction, sources=(term,), condition=TRUE)
    op, (total,) = statement.new_stage("whole", axes, sums.results, sums)
    total = select(reduction.condition, substitute(total, {whole.index: at}), 0)
    return [op, statement.finished_from([total])]


def diagonal_of(statement: Statement, axis: Axis) -> tuple[Axis, int] | None:
    """The spatial axis to which a subscript adds this one (1), or from which it takes it (-1)."""
    analyzer, loads = statement.analyzer, loads_in(statement.definition.expressions())
    for node in post_order(at for load in loads for at in load.args):
        if node.dtype != INDEX or not node.pure or axis.index not in node.variables:
            continue
        for row in (each for each in statement.axes if each.index is not axis.index):
            if set(loop_variables(node)) == {row.index, axis.index}:
                steps = [linear_in(each.index, node, analyzer) for each in (row, axis)]
                if steps[0] and steps[1] and abs(steps[0][0]) == abs(steps[1][0]) == 1:
                    return row, steps[0][0] * steps[1][0]
    return None


def can_skew(statement: Statement, axis: Axis) -> bool:
    reduction = statement.reduction
    if reduction is None or reduction.init or not is_builtin(reduction, "sum", "max", "min"):
        return False
    # Outside the band, it would report faults for terms that the program never has.
    if axis.kind != "reduce" and any(isinstance(e, Call) for e in post_order(reduction.sources)):
        return False
    is_apart = all(each.index not in reduction.condition.variables for each in reduction.axes)
    is_plain = is_box(statement) and axis.start is ZERO and (axis.kind == "reduce" or is_apart)
    return is_plain and diagonal_of(statement, axis) is not None


def skewed(statement: Statement, axis: Axis) -> Rewritten:
    """The band's diagonals, which `axis` counts, give way to the columns that they cross."""
    reduction, found = statement.reduction, diagonal_of(statement, axis)
    if reduction is None or found is None or not can_skew(statement, axis):
        reason = f"it is no plain sum, max or min in which {axis.name} shifts another index"
        raise Unfit(statement.name, reason)
    (row, sign), last = found, axis.extent - 1
    length = statement.analyzer.simplify(apply("max", row.extent + last, 0))
    column = Axis(LoopVar(axis.name), length, axis.kind)
    offset = column.index - row.index
    diagonal = offset if sign > 0 else last - offset
    axes = [column if each.index is axis.index else each for each in statement.all_axes]
    inside = inside_axes(statement.analyzer, axes)
    moved = reduction.mapped(lambda e: inside.simplify(substitute(e, {axis.index: diagonal})))
    if axis.kind == "reduce":
        condition = all_of([in_range(offset, axis.extent), moved.condition])
        moved = replace(moved, axes=tuple(axes[len(statement.axes) :]), condition=condition)
        return [statement.redefined(statement.definition.formulas, moved)]
    sums = replace(moved, sources=(with_safe_reads(moved.sources[0], inside),), condition=TRUE)
    op, (total,) = statement.new_stage("skewed", axes[: len(statement.axes)], sums.results, sums)
    place = row.index + (axis.index if sign > 0 else last - axis.index)
    total = substitute(total, {column.index: place})
    total = select(reduction.condition, total, reduction.reducer.identity[0])
    return [op, statement.finished_from([total])]
