"""Reductions over all prefixes, or all suffixes, of the same terms: those are a scan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tex.ir.expr import ZERO, Expr, Var, all_of, apply, conjuncts, select
from tex.ir.visit import substitute
from tex.tensor.axis import Axis
from tex.tensor.operations import Reduction
from tex.tensor.reducing.regrouping import may_regroup
from tex.transforms.statements import Rewritten, Statement, is_safe, linear_in


class _Growth(NamedTuple):
    """The scan `along` an axis takes the term at `place` wherever that is `inside` the range.

    If it `is_exclusive`, a result has only the terms that come before its own place in the scan.
    """

    along: Axis
    reverse: bool
    is_exclusive: bool
    place: Expr
    inside: Expr


def as_scan(statement: Statement) -> Rewritten | None:
    """For a range that grows by one term from each element to the next, or to the one before."""
    reduction = statement.reduction
    if not reduction or len(reduction.axes) != 1 or not may_regroup(reduction):
        return None
    found = (_scanned(statement, reduction, each) for each in _growths(statement, reduction))
    return next(filter(None, found), None)


def _growths(statement: Statement, reduction: Reduction) -> Iterator[_Growth]:
    (folded,), analyzer = reduction.axes, statement.inside
    if not (folded.start.pure and folded.extent.pure):
        return
    start, end = folded.start, analyzer.simplify(folded.start + folded.extent)
    for along in statement.axes:
        if any(along.index in source.variables for source in reduction.sources):
            continue
        for reverse, moving, fixed in ((False, end, start), (True, start, end)):
            line = linear_in(along.index, moving, analyzer)
            if line is None or line[0] != 1 or along.index in fixed.variables:
                continue
            # So each step reads at its own place, where vectors are aligned.
            is_exclusive = not reverse and line[1] is ZERO
            place = moving if reverse or is_exclusive else moving - 1
            origin = place - along.index
            if analyzer.proves(end <= origin + along.extent if reverse else origin <= start):
                inside = place < end if reverse else place >= start
                yield _Growth(along, reverse, is_exclusive, place, inside)


def _scanned(statement: Statement, reduction: Reduction, growth: _Growth) -> Rewritten | None:
    (folded,), reducer = reduction.axes, reduction.reducer
    along, reverse, is_exclusive, place, inside = growth
    guards = [each for each in conjuncts(reduction.condition) if along.index in each.variables]
    if any(folded.index in each.variables for each in guards):
        return None
    at: dict[Var, Expr] = {folded.index: statement.inside.simplify(place)}
    counts = all_of([inside, *(e for e in conjuncts(reduction.condition) if e not in guards)])
    counts = statement.inside.simplify(substitute(counts, at))
    pairs = zip(reduction.sources, reducer.identity, strict=True)
    sources = tuple(select(counts, substitute(source, at), nothing) for source, nothing in pairs)
    # The scan also takes the terms of results that a guard skips, and if it may, a last one that
    # no result has: rows of a whole length move in vectors.
    may_take_all = all(is_safe(source, statement.inside) for source in sources)
    if guards and not may_take_all:
        return None
    length = along.extent - int(is_exclusive and not may_take_all)
    length = statement.analyzer.simplify(apply("max", length, 0))
    axes = [Axis(a.index, length, "scan") if a is along else a for a in statement.axes]
    scan = Reduction(reducer, (), sources, reduction.results, reverse=reverse)
    op, totals = statement.new_stage("scan", axes, reduction.results, scan)
    if is_exclusive:
        guards.append(along.index - 1 >= 0)
        totals = [substitute(total, {along.index: along.index - 1}) for total in totals]
    totals = [select(all_of(guards), *pair) for pair in zip(totals, reducer.identity, strict=True)]
    if reduction.init:
        totals = [*reducer.combine(reduction.init, totals)]
    return [op, statement.finished_from(totals)]
