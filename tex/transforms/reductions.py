"""Reductions that are really something cheaper: a formula, or part of another one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from dataclasses import replace
from functools import cache

from tex.ir.dtypes import INDEX, NARROW_FLOATS
from tex.ir.expr import TRUE, Expr, Load, Op, Var, all_of, cast, constant_of, select
from tex.ir.visit import substitute
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.numbers.powers import with_cheap_powers
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import Tensor
from tex.transforms.ranges import unmasked
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin

MOST_UNROLLED_TERMS = 64
_NESTED = ("sum", "prod", "max", "min")


def unrolled(statement: Statement) -> Rewritten | None:
    """The terms written out, in their order."""
    if (reduction := statement.reduction) is None:
        return None
    extents = [constant_of(statement.analyzer.simplify(axis.extent)) for axis in reduction.axes]
    counts = [max(each, 0) for each in extents if each is not None]
    if len(counts) < len(extents) or math.prod(counts) > MOST_UNROLLED_TERMS:
        return None
    reducer = reduction.reducer
    totals = reduction.init or reducer.identity
    for offsets in itertools.product(*map(range, counts)):
        at: dict[Var, Expr] = {}
        for axis, offset in zip(reduction.axes, offsets, strict=True):
            at[axis.index] = substitute(axis.start, at) + offset
        condition, *terms = (
            with_cheap_powers(statement.inside.simplify(substitute(each, at)))
            for each in (reduction.condition, *reduction.sources)
        )
        is_first = reducer.builtin and totals == reducer.identity
        folded = terms if is_first else reducer.combine(totals, terms)
        totals = tuple(select(condition, new, old) for new, old in zip(folded, totals, strict=True))
    return [statement.finished_from(totals)]


def with_inner_terms(statement: Statement, inner: Statement, tensor: Tensor) -> Rewritten | None:
    """A reduction whose terms are the results of `inner`, in `tensor`, takes that one's terms."""
    own, theirs = statement.reduction, inner.reduction
    if own is None or theirs is None or not (is_box(statement) and is_box(inner)):
        return None
    if not is_builtin(own, *_NESTED) or not is_builtin(theirs, own.reducer.name) or theirs.init:
        return None
    own = unmasked(own)
    (term,), (result,), (finish,) = own.sources, theirs.results, inner.definition.formulas
    if (
        not isinstance(term, Load)
        or term.buffer is not tensor
        or not all(e.pure for e in term.args)
    ):
        return None
    # The divisor of an inner mean can wait until the end.
    is_mean = isinstance(finish, Op) and finish.name == "div" and finish.args[0] is result
    is_mean = is_mean and finish.args[1].pure and not loop_variables(finish.args[1])
    is_whole = own.condition is TRUE and not own.init and is_builtin(own, "sum")
    if finish is not result and not (is_mean and is_whole):
        return None
    axes = [Axis(LoopVar(each.name), each.extent, "reduce", each.start) for each in theirs.axes]
    at: dict[Var, Expr] = {old.index: new.index for old, new in zip(theirs.axes, axes, strict=True)}
    at |= {axis.index: place for axis, place in zip(inner.axes, term.args, strict=True)}
    condition, source = (substitute(each, at) for each in (theirs.condition, *theirs.sources))
    condition, (total,) = all_of([own.condition, condition]), own.results
    whole = replace(own, axes=(*own.axes, *axes), sources=(source,), condition=condition)
    has_terms = statement.analyzer.simplify(all_of(each.extent > 0 for each in own.axes))
    finished = select(has_terms, substitute(finish, {result: total}), total)
    formulas = (substitute(each, {total: finished}) for each in statement.definition.formulas)
    return [statement.redefined(formulas, whole)]


def terms_of(statement: Statement) -> Hashable | None:
    """Equal for reductions that go over the same terms, whatever their indices are called."""
    if (reduction := statement.reduction) is None:
        return None
    axes = statement.all_axes
    names: dict[Var, Expr] = {axis.index: _numbered(n) for n, axis in enumerate(axes)}
    bounds = (bound for axis in axes for bound in (axis.start, axis.extent))
    parts = (*bounds, reduction.condition, *(reduction.init or ()), reduction.sources[-1])
    return len(statement.axes), len(axes), *(substitute(each, names) for each in parts)


def meaning_of(statement: Statement) -> Hashable | None:
    """Equal for built-in reductions that have the same results."""
    reduction, formulas = statement.reduction, statement.definition.formulas
    if reduction is None or not reduction.reducer.builtin:
        return None
    names: dict[Var, Expr] = {a.index: _numbered(n) for n, a in enumerate(statement.all_axes)}
    names |= {var: _numbered(-1 - n, var.dtype) for n, var in enumerate(reduction.results)}
    parts = (substitute(each, names) for each in (*reduction.sources, *formulas))
    return reduction.reducer.name, terms_of(statement), *parts


@cache
def _numbered(number: int, dtype: str = INDEX) -> Var:
    return Var(f"v{number}", dtype)


def with_extreme(statement: Statement) -> Rewritten | None:
    """An `argmax` or `argmin` as a stage of both the position and the value that is there."""
    reduction = statement.reduction
    if not reduction or not is_builtin(reduction, "argmax", "argmin") or reduction.init:
        return None
    op, totals = statement.new_stage("pair", statement.axes, reduction.results, reduction)
    return [op, statement.finished_from(totals)]


def is_extreme_of(statement: Statement, search: Statement) -> bool:
    """Whether it is the `max` or `min` of the terms in which `search` finds a position."""
    own, theirs = statement.reduction, search.reduction
    assert theirs is not None
    is_alike = own is not None and is_builtin(own, theirs.reducer.name.removeprefix("arg"))
    return is_alike and terms_of(statement) == terms_of(search)


def reads_at(load: Load, position: Load, search: Statement) -> bool:
    """Whether `load` reads the term at `position`, which is a result of `search`."""
    reduction = search.reduction
    assert reduction is not None
    if (
        len(reduction.axes) != 1
        or reduction.condition is not TRUE
        or not reduction.axes[0].extent.pure
    ):
        return False
    term = reduction.sources[-1]
    if isinstance(term, Op) and term.name == "cast" and term.args[0].dtype in NARROW_FLOATS:
        (term,) = term.args
    index = next((each for each in load.args if _without_checks(each) is position), None)
    at: dict[Var, Expr] = {a.index: e for a, e in zip(search.axes, position.args, strict=True)}
    return index is not None and substitute(term, at | {reduction.axes[0].index: index}) is load


def kept_value(load: Load, position: Load, pair: ComputeOp) -> Expr:
    """What a `load` at this `position` gives."""
    return cast(Load(pair.outputs[1], position.args), load.dtype)


def _without_checks(subscript: Expr) -> Expr:
    """The data that a subscript is made from."""
    while isinstance(subscript, Op) and subscript.name in ("bounded", "cast"):
        if subscript.name == "cast" and subscript.dtype != INDEX:
            break
        subscript = subscript.args[0]
    return subscript
