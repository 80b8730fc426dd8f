"""Sums of products: what does not change from term to term is moved out of the sum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import filterfalse, islice, product

from tex.ir.dtypes import is_float, is_integer
from tex.ir.expr import TRUE, Const, Expr, Op, all_of, apply, conjuncts, select
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.operations import Reduction
from tex.tensor.subscripts import inside_axes
from tex.transforms.ranges import unmasked
from tex.transforms.statements import Rewritten, Statement, is_builtin, is_safe

_MOST_FACTORS, _MOST_ADDENDS = 16, 8


@dataclass
class Term:
    """The product of `factors`, over that of `divisors`."""

    factors: list[Expr] = field(default_factory=list)
    divisors: list[Expr] = field(default_factory=list)
    is_negative: bool = False

    def value(self) -> Expr:
        value = reduce(lambda a, b: a * b, self.factors)
        value = reduce(lambda a, b: apply("div", a, b), self.divisors, value)
        return apply("neg", value) if self.is_negative else value


def term_of(statement: Statement) -> Term | None:
    """That of a sum over a box."""
    axes = statement.reduction.axes if statement.reduction else ()
    is_fixed = all(e.pure and not loop_variables(e) for a in axes for e in (a.start, a.extent))
    return _term(statement.reduction) if is_fixed else None


def _term(reduction: Reduction | None) -> Term | None:
    if reduction is None or not is_builtin(reduction, "sum"):
        return None
    term, pending = Term(), list(unmasked(reduction).sources)
    while pending and len(term.factors) + len(pending) <= _MOST_FACTORS:
        match pending.pop():
            case Op("mul", (left, right)):
                pending += [right, left]
            case Op("div", (top, bottom)) if is_float(top.dtype):
                pending.append(top)
                term.divisors.append(bottom)
            case Op("neg", (operand,)):
                pending.append(operand)
                term.is_negative ^= True
            case factor:
                term.factors.append(factor)
    return None if pending else term


def factored_out(statement: Statement) -> Rewritten | None:
    """Factors, divisors, a sign and conditions that involve no reduce axis follow the bare sum."""
    if (term := _term(statement.reduction)) is None:
        return None
    assert statement.reduction is not None
    reduction = unmasked(statement.reduction)
    folded = {axis.index for axis in reduction.axes}
    bounds = (each for axis in reduction.axes for each in (axis.start, axis.extent))
    if not all(each.pure and folded.isdisjoint(each.variables) for each in bounds):
        return None

    def moves(expr: Expr) -> bool:
        return folded.isdisjoint(expr.variables) and is_safe(expr, statement.inside)

    outer = Term([*filter(moves, term.factors)], [*filter(moves, term.divisors)], term.is_negative)
    inner = Term([*filterfalse(moves, term.factors)], [*filterfalse(moves, term.divisors)])
    if not inner.factors:
        return None
    conditions = conjuncts(reduction.condition)
    guards = [each for each in conditions if moves(each)]
    kept = all_of(each for each in conditions if each not in guards)
    everywhere = inside_axes(statement.inside, reduction.axes).assuming(statement.counters)
    if not is_safe(select(kept, inner.value(), Const(0, inner.factors[0].dtype)), everywhere):
        guards, kept = [], reduction.condition
    if outer == Term() and not guards:
        return None
    bare = replace(reduction, sources=(inner.value(),), condition=kept, init=None)
    op, (total,) = statement.new_stage("sum", statement.axes, reduction.results, bare)
    if outer.factors or outer.divisors:
        if kept is not TRUE:
            # Where the condition leaves no term, an infinite factor would turn 0 into NaN.
            guards.append(apply("ne", total, 0))
        guards.append(statement.analyzer.simplify(all_of(a.extent > 0 for a in reduction.axes)))
    outer.factors.insert(0, total)
    total = select(all_of(guards), outer.value(), Const(0, total.dtype))
    return [op, statement.finished_from([reduction.init[0] + total if reduction.init else total])]


def summed_apart(statement: Statement) -> Rewritten | None:
    """Each addend of the terms gets a sum of its own, which has only the axes that it involves."""
    if term_of(statement) is None:
        return None
    assert statement.reduction is not None
    reduction = unmasked(statement.reduction)
    addends = [*islice(_addends(reduction.sources[0], "add"), _MOST_ADDENDS + 1)]
    if not 1 < len(addends) <= _MOST_ADDENDS:
        return None
    ops, total = [], reduction.init[0] if reduction.init else None
    for number, (sign, addend) in enumerate(addends):
        used = addend.variables | reduction.condition.variables
        axes = [axis for axis in statement.axes if axis.index in used]
        # Where another axis is empty, the addend's subscripts were never promised to be in range.
        others = (axis.extent > 0 for axis in statement.axes if axis.index not in used)
        counts = all_of([statement.analyzer.simplify(all_of(others)), reduction.condition])
        part = replace(reduction, sources=(addend,), condition=counts, init=None)
        op, (value,) = statement.new_stage(f"addend{number}", axes, part.results, part)
        ops.append(op)
        total = value if total is None else apply(sign, total, value)
    assert total is not None
    return [*ops, statement.finished_from([total])]


def _addends(value: Expr, sign: str) -> Iterator[tuple[str, Expr]]:
    """Each with "add" or "sub". The first has the given sign."""
    if isinstance(value, Op) and value.name in ("add", "sub"):
        yield from _addends(value.args[0], sign)
        yield from _addends(value.args[1], "add" if value.name == sign else "sub")
    elif isinstance(value, Op) and value.name == "mul" and is_integer(value.dtype):
        # Integers wrap, and so can be multiplied out exactly.
        left, right = ([*islice(_addends(e, "add"), _MOST_ADDENDS + 1)] for e in value.args)
        for (first, a), (second, b) in product(left, right):
            yield "add" if (first == second) == (sign == "add") else "sub", a * b
    else:
        yield sign, value


def first_sum(statement: Statement, axis: Axis) -> tuple[list[Expr], list[Axis], list[Axis]] | None:
    """The factors that involve `axis`, the axes that only they involve, and their other axes."""
    term, reduction = term_of(statement), statement.reduction
    if term is None or reduction is None:
        return None
    inner = [each for each in term.factors if axis.index in each.variables]
    others = [each for each in (*term.factors, *term.divisors) if each not in inner]
    shared = {var for each in others for var in each.variables}
    own = [a for a in statement.all_axes if any(a.index in each.variables for each in inner)]
    folded = [a for a in own if a.kind == "reduce" and a.index not in shared]
    if not any(each.index is axis.index for each in folded) or len(folded) == len(reduction.axes):
        return None
    # A mask goes with the first sum. The other factors are then read where it never holds, too.
    if (mask := unmasked(reduction).condition) is not TRUE:
        is_own = mask.pure and set(loop_variables(mask)) <= {each.index for each in own}
        everywhere = inside_axes(statement.inside, reduction.axes).assuming(statement.counters)
        if not is_own or not all(is_safe(each, everywhere) for each in others):
            return None
    return inner, folded, [each for each in own if each not in set(folded)]


def summed_first(statement: Statement, axis: Axis) -> Rewritten | None:
    """The sum over `axis` becomes a stage, and takes the place of the factors that involve it."""
    if (found := first_sum(statement, axis)) is None:
        return None
    term, reduction = term_of(statement), statement.reduction
    assert term is not None
    assert reduction is not None
    inner, folded, free = found
    # Where another axis is empty, the factors' subscripts were never promised to be in range.
    others = (each for each in statement.all_axes if each not in {*folded, *free})
    is_read = statement.analyzer.simplify(all_of(each.extent > 0 for each in others))
    source, mask = Term(inner).value(), unmasked(reduction).condition
    counts = all_of([is_read, mask])
    first = replace(reduction, axes=tuple(folded), sources=(source,), condition=counts, init=None)
    op, totals = statement.new_stage(f"over_{axis.name}", free, reduction.results, first)
    term.factors = [*totals, *(each for each in term.factors if each not in inner)]
    left = tuple(each for each in reduction.axes if each not in set(folded))
    # Where the mask leaves no term, an infinite factor would turn 0 into NaN.
    has_terms = TRUE if mask is TRUE else apply("ne", totals[0], 0)
    rest = replace(reduction, axes=left, sources=(term.value(),), condition=has_terms)
    return [op, statement.redefined(statement.definition.formulas, rest)]


def hides_product(statement: Statement, axis: Axis) -> bool:
    """Whether the sum over `axis` is a matrix product, although the whole sum is none."""
    term, found = term_of(statement), first_sum(statement, axis)
    if term is None or found is None or not has_reuse(found[0], found[2]):
        return False
    folded = {each.index for each in statement.op.reduce_axis}
    varying = [each for each in term.factors if not folded.isdisjoint(each.variables)]
    for column in statement.axes:
        left = [each for each in varying if column.index not in each.variables]
        right = [each for each in varying if each not in left]
        if left and right and has_reuse([Term(left).value(), Term(right).value()], statement.axes):
            return False
    return True


def has_reuse(factors: Sequence[Expr], axes: Sequence[Axis]) -> bool:
    """Whether two of the factors each lack one of these axes that the other has."""
    own = [{axis.index for axis in axes} & factor.variables for factor in factors]
    return any(first - second and second - first for first in own for second in own)
