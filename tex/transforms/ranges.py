"""A reduction over a part of an axis has two spellings: a range, and a mask on a wider one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tex.arith.analyzer import Analyzer, negation
from tex.ir.dtypes import INDEX
from tex.ir.expr import TRUE, ZERO, Expr, Op, all_of, apply, cast, conjuncts, select
from tex.ir.visit import post_order, rewrite, substitute
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.operations import Reduction
from tex.tensor.ranges import extreme_of
from tex.tensor.subscripts import in_range, inside_axes
from tex.transforms.statements import Rewritten, Statement, is_safe, linear_in


def unmasked(reduction: Reduction) -> Reduction:
    """A term that is the reducer's identity under some condition is left out under it."""
    if not reduction.reducer.builtin or len(reduction.sources) != 1:
        return reduction
    (term,), (identity,), condition = (
        reduction.sources,
        reduction.reducer.identity,
        reduction.condition,
    )
    while isinstance(term, Op) and term.name == "select" and identity in term.args[1:]:
        test, chosen, other = term.args
        term, test = (chosen, test) if other is identity else (other, negation(test))
        condition = apply("and", condition, test)
    return replace(reduction, sources=(term,), condition=condition)


def narrowed(statement: Statement) -> Rewritten | None:
    """Conditions that bound a reduce axis become its range."""
    if statement.reduction is None:
        return None
    reduction = unmasked(statement.reduction)
    conditions, axes = conjuncts(reduction.condition), list(reduction.axes)
    for number, axis in enumerate(reduction.axes):
        outside = inside_axes(statement.inside, axes[:number])
        later = {each.index for each in axes[number + 1 :]}
        start, end = axis.start, axis.start + axis.extent
        for condition in [each for each in conditions if axis.index in each.variables]:
            limits = limits_of(condition, axis, outside)
            if limits and all(
                later.isdisjoint(e.variables) and is_safe(e, outside) for _, e in limits
            ):
                conditions.remove(condition)
                for is_upper, limit in limits:
                    start = start if is_upper else apply("max", start, limit)
                    end = apply("min", end, limit) if is_upper else end
                axes[number] = axis.over(outside.simplify(start), outside.simplify(end - start))
    if all(new is old for new, old in zip(axes, reduction.axes, strict=True)):
        return None
    reduction = replace(reduction, axes=tuple(axes), condition=all_of(conditions))
    return [statement.redefined(statement.definition.formulas, reduction)]


def limits_of(condition: Expr, axis: Axis, analyzer: Analyzer) -> list[tuple[bool, Expr]]:
    """What the condition amounts to: first values (False) and ends (True) for the axis."""
    if not (isinstance(condition, Op) and condition.name in ("lt", "le", "eq")):
        return []
    sides = [_as_index(side, axis) for side in condition.args]
    left, right = sides
    if left is None or right is None:
        return []
    # An absolute value is a maximum too.
    lefts = _operands("max", left)
    gaps = [right - each - int(condition.name == "lt") for each in lefts]
    if condition.name == "eq":
        gaps = [right - left, left - right]
    limits = []
    for gap in gaps:
        match linear_in(axis.index, _without_quotient(gap, axis, analyzer), analyzer):
            case (int(step), rest) if step > 0:
                limits.append((False, (step - 1 - rest) // step))
            case (int(step), rest):
                limits.append((True, rest // -step + 1))
            case _:
                return []
    return limits


def _without_quotient(gap: Expr, axis: Axis, analyzer: Analyzer) -> Expr:
    """One that is negative in the same places, if a quotient such as `k // 64` holds the axis."""
    for node in post_order([gap]):
        if not (isinstance(node, Op) and node.name == "floordiv" and axis.index in node.variables):
            continue
        (top, bottom), quotient = node.args, LoopVar("quotient")
        if loop_variables(bottom) or not analyzer.proves(bottom > 0):
            continue
        match linear_in(quotient, rewrite(gap, lambda e: e, done={node: quotient}), analyzer):
            case (1, rest) if axis.index not in rest.variables:
                return top + rest * bottom
            case (-1, rest) if axis.index not in rest.variables:
                return (rest + 1) * bottom - 1 - top
    return gap


def _as_index(side: Expr, axis: Axis) -> Expr | None:
    """Data is first brought near the axis's range, so that it fits an index of any width."""
    if side.dtype == INDEX:
        return side if side.pure else None
    if side.dtype not in ("int32", "int64"):
        return None
    if isinstance(side, Op) and side.name == "cast" and side.args[0].dtype == INDEX:
        return side.args[0] if side.dtype == "int64" and side.args[0] is axis.index else None
    if axis.index in side.variables or not (axis.start.pure and axis.extent.pure):
        return None
    low, high = (cast(each, "int64") for each in (axis.start - 1, axis.start + axis.extent))
    return cast(apply("min", apply("max", cast(side, "int64"), low), high), INDEX)


def boxed(statement: Statement) -> Rewritten | None:
    """Ranges that depend on other axes become the same for all elements, under a mask.

    One that slides counts from its own start, and any other covers all that it can reach.
    """
    if (reduction := statement.reduction) is None:
        return None
    axes: list[Axis] = []
    written = reduction.axes
    for number in range(len(written)):
        axis = reduction.axes[number]
        if not (axis.start.pure and axis.extent.pure):
            return None
        around = [*statement.axes, *axes]
        analyzer = inside_axes(statement.analyzer, around)
        if not (loop_variables(axis.start) or loop_variables(axis.extent)):
            axes.append(axis)
            continue
        if (found := _sliding(axis, analyzer) or _reach(axis, around)) is None:
            return None
        origin, extent = found
        shift = {axis.index: origin + axis.index}
        reduction = reduction.mapped(partial(substitute, values=shift))
        axes.append(axis.over(ZERO, statement.analyzer.simplify(apply("max", extent, 0))))
        inside = in_range(origin + axis.index - axis.start, axis.extent)
        mask = inside_axes(analyzer, axes[-1:]).simplify(inside)
        reduction = replace(reduction, condition=apply("and", mask, reduction.condition))
    if all(new is old for new, old in zip(axes, written, strict=True)):
        return None
    reduction = replace(reduction, axes=tuple(axes))
    if reduction.reducer.builtin and len(reduction.sources) == 1:
        term = select(reduction.condition, reduction.sources[0], reduction.reducer.identity[0])
        reduction = replace(reduction, sources=(term,), condition=TRUE)
    return [statement.redefined(statement.definition.formulas, reduction)]


def _sliding(axis: Axis, analyzer: Analyzer) -> tuple[Expr, Expr] | None:
    """The start and the length of a window that holds the range, and moves with it."""
    end = analyzer.simplify(axis.start + axis.extent)
    for low, high in itertools.product(_operands("max", axis.start), _operands("min", end)):
        length = analyzer.simplify(high - low)
        if loop_variables(low) and not loop_variables(length):
            return low, length
    return None


def _operands(name: str, expr: Expr) -> Iterator[Expr]:
    """Those of a `max` or a `min`, with what is added to it."""
    match expr:
        case Op(found, args) if found == name:
            yield from (each for arg in args for each in _operands(name, arg))
        case Op("add" | "sub", (Op(found) as inner, term)) if found == name:
            yield from (expr.with_args([each, term]) for each in _operands(name, inner))
        case _:
            yield expr


def _reach(axis: Axis, around: list[Axis]) -> tuple[Expr, Expr] | None:
    low = extreme_of(axis.start, around, TRUE, upper=False)
    high = extreme_of(axis.start + axis.extent, around, TRUE, upper=True)
    return None if low is None or high is None else (low, high - low)
