"""Stages for the parts of a formula that repeat along an axis, and for the digits of an index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tex.ir.dtypes import INDEX, is_float
from tex.ir.expr import ZERO, Expr, Op, Var, all_of, ceil_div, conjuncts, equal, select
from tex.ir.operators import BINARY_FLOAT_FUNCTIONS, FLOAT_FUNCTIONS
from tex.ir.visit import post_order, rewrite, substitute
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.subscripts import in_range, inside_axes
from tex.transforms.statements import Rewritten, Statement, is_box, is_safe

_COSTLY = (*FLOAT_FUNCTIONS, *BINARY_FLOAT_FUNCTIONS, "pow", "div", "philox")


def invariants(
    statement: Statement, axis: Axis, terms: bool = False
) -> Iterator[tuple[Expr, list[Axis]]]:
    """The largest parts that apply a function and do not involve `axis`, each with its own axes.

    With `terms`, those that read memory instead, and involve a reduce axis if there is one.
    """
    definition = statement.definition
    results = definition.reduction.results if definition.reduction else ()
    boxed = [
        a for a in statement.all_axes if a.extent.pure and not loop_variables(a.start + a.extent)
    ]
    barred = {axis.index, *results, *(a.index for a in statement.all_axes if a not in set(boxed))}
    for part in post_order(definition.expressions(), lambda e: not barred.isdisjoint(e.variables)):
        if not barred.isdisjoint(part.variables) or part.dtype == INDEX:
            continue
        changes = any(each.kind == "reduce" and each.index in part.variables for each in boxed)
        changes |= definition.reduction is None
        if (changes and not part.pure) if terms else (is_float(part.dtype) and _is_costly(part)):
            own = [each for each in boxed if each.index in part.variables and each.start.pure]
            axes = [Axis(each.index, each.extent, "spatial", each.start) for each in own]
            if is_safe(part, inside_axes(statement.analyzer, axes)):
                yield part, axes


def _is_costly(part: Expr) -> bool:
    return any(isinstance(node, Op) and node.name in _COSTLY for node in post_order([part]))


def hoisted(statement: Statement, axis: Axis, terms: bool) -> Rewritten | None:
    if statement.definition.scatter:
        return None
    ops, reads = [], {}
    for number, (part, axes) in enumerate(invariants(statement, axis, terms)):
        op, (reads[part],) = statement.new_stage(f"hoisted{number}", axes, [part])
        ops.append(op)
    rest = statement.definition.mapped(lambda expr: rewrite(expr, lambda node: node, done=reads))
    return [*ops, statement.redefined(rest.formulas, rest.reduction)] if ops else None


def with_digits(statement: Statement, axis: Axis, base: Expr) -> Rewritten | None:
    """The work moves to a stage with dimensions for `axis // base` and `axis % base`."""
    definition, analyzer = statement.definition, statement.analyzer
    is_whole = analyzer.proves(base > 0) and analyzer.proves(equal(axis.extent % base, 0))
    is_scan = any(each.kind == "scan" for each in statement.axes)
    if definition.scatter or is_scan or not is_whole or axis not in set(statement.axes):
        return None
    high = Axis(LoopVar(f"{axis.name}.high"), analyzer.simplify(axis.extent // base))
    low = Axis(LoopVar(f"{axis.name}.low"), analyzer.simplify(base))
    axes = [
        digit for each in statement.axes for digit in ((high, low) if each is axis else (each,))
    ]
    inside, whole = inside_axes(analyzer, axes), {axis.index: high.index * base + low.index}
    moved = definition.mapped(lambda expr: inside.simplify(substitute(expr, whole)))
    if not any(low.index in each.variables for each in moved.expressions()):
        axes = [each for each in axes if each is not low]
    op, values = statement.new_stage("digits", axes, moved.formulas, moved.reduction)
    digits: dict[Var, Expr] = {high.index: axis.index // base, low.index: axis.index % base}
    return [op, statement.redefined(substitute(value, digits) for value in values)]


def by_quotient(statement: Statement, axis: Axis, base: Expr) -> Rewritten | None:
    """A reduction that involves only `axis // base` moves to a stage with an axis for that."""
    definition, analyzer = statement.definition, statement.analyzer
    if not statement.reduction or axis not in set(statement.axes) or not analyzer.proves(base > 0):
        return None
    if analyzer.equal(base, axis.extent) and not involves(statement, axis):
        others = [each for each in statement.axes if each is not axis]
        op, values = statement.new_stage("groups", others, definition.formulas, statement.reduction)
        return [op, statement.redefined(values)]
    if analyzer.equal(base, axis.extent) and (place := only_place(statement, axis)) is not None:
        return _at_one_place(statement, axis, place)
    high = Axis(LoopVar(f"{axis.name}.high"), analyzer.simplify(ceil_div(axis.extent, base)))
    low = Axis(LoopVar(f"{axis.name}.low"), analyzer.simplify(base))
    axes = [high if each is axis else each for each in statement.axes]
    inside, whole = inside_axes(analyzer, [*axes, low]), {axis.index: high.index * base + low.index}
    moved = definition.mapped(lambda expr: inside.simplify(substitute(expr, whole)))
    if any(low.index in each.variables for each in moved.expressions()):
        return None
    op, values = statement.new_stage("groups", axes, moved.formulas, moved.reduction)
    return [
        op,
        statement.redefined(substitute(e, {high.index: axis.index // base}) for e in values),
    ]


def involves(statement: Statement, axis: Axis) -> bool:
    """Whether its results can change along this axis."""
    return any(axis.index in each.variables for each in statement.definition.expressions())


def only_place(statement: Statement, axis: Axis) -> Expr | None:
    """The one value of this axis at which a reduction's condition leaves it any terms."""
    reduction = statement.reduction
    if reduction is None or reduction.init or axis.start is not ZERO or not is_box(statement):
        return None
    barred = {axis.index, *(each.index for each in reduction.axes)}
    for condition in conjuncts(reduction.condition):
        if isinstance(condition, Op) and condition.name == "eq" and axis.index in condition.args:
            place = condition.args[condition.args[0] is axis.index]
            if place.pure and barred.isdisjoint(place.variables):
                return place
    return None


def _at_one_place(statement: Statement, axis: Axis, place: Expr) -> Rewritten:
    assert statement.reduction is not None
    there = statement.reduction.mapped(lambda each: substitute(each, {axis.index: place}))
    there = replace(there, condition=all_of([in_range(place, axis.extent), there.condition]))
    others = [each for each in statement.axes if each is not axis]
    op, totals = statement.new_stage("groups", others, there.results, there)
    pairs = zip(totals, there.reducer.identity, strict=True)
    return [op, statement.finished_from([select(equal(axis.index, place), *e) for e in pairs])]
