"""A reduction whose unwanted terms are made harmless, and not left out, gets a condition.

Such terms are multiplied by 0, are the exponential of `-inf`, or are a constant in a `max`. They
can still count: zero times an infinity is NaN, and the constant may be the maximum. Whether a
result has one is decided for all results in one pass. Each test holds on an interval of some
*key*, such as the term's index or label, so it is enough to try the least and the greatest key.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tex.arith.analyzer import negation
from tex.ir.dtypes import BOOL, INDEX, is_float, is_integer
from tex.ir.expr import FALSE, TRUE, Const, Expr, Op, all_of, apply, cast, conjuncts, select
from tex.ir.visit import rewrite
from tex.tensor.operations import ComputeOp, Reduction
from tex.tensor.reducing.folds import builtin_reducer, reduction_of
from tex.transforms.products import Term, term_of
from tex.transforms.ranges import limits_of, unmasked
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin, is_safe
from tex.transforms.tiles.terms import guarded_part


class _Vanishing(NamedTuple):
    """A factor that is `inside` where the `test` holds. Elsewhere it is `outside`: 0, or NaN."""

    test: Expr
    inside: Expr
    outside: Expr


def _vanishing(factor: Expr) -> _Vanishing | None:
    zero = Const(0, factor.dtype)
    match factor:
        case Op("cast", (inner,)) if inner.dtype == BOOL:
            return _Vanishing(inner, Const(1, factor.dtype), zero)
        case Op("cast", (inner,)) if is_float(factor.dtype) or not is_float(inner.dtype):
            found = _vanishing(inner)
            return found and _Vanishing(found.test, *(cast(e, factor.dtype) for e in found[1:]))
        case Op("exp", (Op("sub", (score, peak)),)) if choice := guarded_part(score, -math.inf):
            scores = choice[1], Const(-math.inf, score.dtype)
            return _Vanishing(choice[0], *(apply("exp", each - peak) for each in scores))
        case Op("exp", (score,)) if choice := guarded_part(score, -math.inf):
            return _Vanishing(choice[0], apply("exp", choice[1]), zero)
    choice = guarded_part(factor, 0)
    return choice and _Vanishing(*choice, zero)


def _choice(value: Expr) -> tuple[Expr, Expr, Const] | None:
    """The test, the value where it holds, and the constant that stands elsewhere."""
    match value:
        case Op("select", (test, inside, Const() as outside)):
            return test, inside, outside
        case Op("select", (test, Const() as outside, inside)):
            return negation(test), inside, outside
    return None


def masked(statement: Statement) -> Rewritten | None:
    """The last but one stage has the reduction under the condition."""
    if statement.reduction is None or not is_box(statement):
        return None
    reduction = unmasked(statement.reduction)
    if is_builtin(reduction, "max", "min"):
        return _masked_extreme(statement, reduction)
    term = term_of(statement)
    return _masked_sum(statement, reduction, term) if term else None


def _masked_extreme(statement: Statement, reduction: Reduction) -> Rewritten | None:
    if reduction.condition is not TRUE or (found := _choice(reduction.sources[0])) is None:
        return None
    test, term, filler = found
    keys = _Keys(statement)
    are_all_kept = keys.kept(test, TRUE)
    op, result = _under(statement, replace(reduction, sources=(term,), condition=test))
    result = select(are_all_kept, result, apply(reduction.reducer.name, result, filler))
    return [*keys.ops, op, statement.finished_from([result])]


def _masked_sum(statement: Statement, reduction: Reduction, term: Term) -> Rewritten | None:
    found = {each: parts for each in term.factors if (parts := _vanishing(each))}
    if not found:
        return None
    # Any but a 1 might itself be infinite where another factor is 0.
    ones = {each: parts for each, parts in found.items() if parts.inside is Const(1, each.dtype)}
    found = ones or dict([*found.items()][:1])
    inside, outside = (
        replace(term, factors=[found[each][n] if each in found else each for each in term.factors])
        for n in (1, 2)
    )
    test, value = all_of(parts.test for parts in found.values()), inside.value()
    own, shared = _apart(outside, reduction)
    spoils = all_of([reduction.condition, _is_nan(shared, value)])
    picked = {axis.index for axis in statement.axes} - spoils.variables
    if picked.isdisjoint(test.variables) or not is_safe(_is_nan(own, value), statement.inside):
        return None
    keys = _Keys(statement)
    checks = [(TRUE, spoils), (_is_nan(own, value), reduction.condition)]
    is_fine = [
        apply("or", negation(is_spoilt), keys.kept(test, among))
        for is_spoilt, among in checks
        if FALSE not in (is_spoilt, among)
    ]
    kept = all_of([reduction.condition, test])
    op, result = _under(statement, replace(reduction, sources=(value,), condition=kept))
    if is_fine:
        result = select(all_of(is_fine), result, Const(math.nan, result.dtype))
    return [*keys.ops, op, statement.finished_from([result])]


def _apart(term: Term, reduction: Reduction) -> tuple[Term, Term]:
    """What is the same for all terms, and the rest."""
    folded = {axis.index for axis in reduction.axes}
    own, shared = Term(), Term()
    for each in term.factors:
        (own if folded.isdisjoint(each.variables) else shared).factors.append(each)
    for each in term.divisors:
        (own if folded.isdisjoint(each.variables) else shared).divisors.append(each)
    return own, shared


def _is_nan(term: Term, like: Expr) -> Expr:
    """Whether it gives NaN when it is multiplied by 0."""
    are_finite = all(isinstance(each, Const) and math.isfinite(each.value) for each in term.factors)
    are_nonzero = all(isinstance(each, Const) and abs(each.value) > 0 for each in term.divisors)
    if not is_float(like.dtype) or (are_finite and are_nonzero):
        return FALSE
    return apply("isnan", replace(term, factors=[Const(0, like.dtype), *term.factors]).value())


def _under(statement: Statement, reduction: Reduction) -> tuple[ComputeOp, Expr]:
    op, (result,) = statement.new_stage("masked", statement.axes, reduction.results, reduction)
    return op, result


class _Keys:
    """`ops` collects the stages that find the least and the greatest keys."""

    def __init__(self, statement: Statement) -> None:
        assert statement.reduction is not None
        self._statement, self._terms = statement, statement.reduction.axes
        self._found: dict[tuple[Expr, Expr], Sequence[Expr]] = {}
        self.ops: list[ComputeOp] = []

    def kept(self, test: Expr, among: Expr) -> Expr:
        """Whether the test holds for all the terms for which `among` does."""
        results = []
        for part in conjuncts(test):
            key = self._key(part)
            if (key, among) not in self._found:
                self._found[key, among] = self._extremes(key, among)
            least, greatest = self._found[key, among]
            # Without such a term they are at the limits of their type, where a test could overflow.
            is_none = greatest < least
            places = (cast(select(is_none, 0, each), key.dtype) for each in (least, greatest))
            holds = all_of(rewrite(part, lambda node: node, done={key: at}) for at in places)
            results.append(apply("or", is_none, holds))
        return all_of(results)

    def _key(self, test: Expr) -> Expr:
        """Terms enter the test only through this, and the test holds on an interval of it."""
        statement = self._statement
        folded = [axis for axis in self._terms if axis.index in test.variables]
        if len(folded) == 1 and test.pure and limits_of(test, folded[0], statement.inside):
            return folded[0].index
        if isinstance(test, Op) and test.name in ("eq", "lt", "le"):
            for key, other in (test.args, test.args[::-1]):
                is_apart = all(axis.index not in other.variables for axis in folded)
                if is_apart and (key.dtype == INDEX or is_integer(key.dtype)):
                    return key
        return test

    def _extremes(self, key: Expr, among: Expr) -> Sequence[Expr]:
        statement = self._statement
        for axis in (each for each in self._terms if each.index is key and among is TRUE):
            has_terms = all_of(each.extent > 0 for each in self._terms)
            return axis.start, axis.start + select(has_terms, axis.extent, 0) - 1
        axes = [each for each in statement.axes if each.index in key.variables | among.variables]
        # Where one of the other axes is empty, no subscript was promised to be in range.
        is_read = all_of(each.extent > 0 for each in statement.axes if each not in set(axes))
        counts = all_of([statement.analyzer.simplify(is_read), among])
        key = cast(key, {INDEX: "int64", BOOL: "int32"}.get(key.dtype, key.dtype))
        found, number = [], len(self.ops) // 2
        for name in ("min", "max"):
            reducer = builtin_reducer(name, key.dtype)
            term = select(counts, key, reducer.identity[0])
            search = reduction_of(reducer, self._terms, [term], None, None)
            op, at = statement.new_stage(f"{name}_key{number}", axes, search.results, search)
            self.ops.append(op)
            found += at
        return found
