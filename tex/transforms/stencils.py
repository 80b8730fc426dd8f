"""Windows that are taken one direction at a time, and tensors that go on past their edges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tex.arith.bounds import bound, unclamped
from tex.ir.expr import TRUE, ZERO, Expr, Load, Var, apply, constant_of
from tex.ir.visit import loads_in, substitute
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.subscripts import inside_axes
from tex.tensor.tensor import Tensor
from tex.transforms.products import Term, term_of
from tex.transforms.ranges import unmasked
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin


def slides_along(statement: Statement, term: Axis) -> Axis | None:
    """The first other axis of the results that shares a subscript with this one."""
    loads = loads_in(statement.definition.expressions())
    moving = [at for x in loads for at in x.args if at.pure and term.index in at.variables]
    others = (axis for axis in statement.axes if axis is not term)
    return next((a for a in others if any(a.index in at.variables for at in moving)), None)


def separated(statement: Statement, axis: Axis) -> Rewritten | None:
    """The other axes are folded first, once for each place that `axis` slides over."""
    reduction = statement.reduction
    if reduction is None or not is_builtin(reduction, "sum", "max", "min") or not is_box(statement):
        return None
    kept = tuple(each for each in reduction.axes if each.index is axis.index)
    others = tuple(each for each in reduction.axes if each not in set(kept))
    if not kept or not others or (along := slides_along(statement, axis)) is None:
        return None
    if not all(statement.analyzer.proves(each.extent > 0) for each in (along, *reduction.axes)):
        return None
    reduction, weights, source = unmasked(reduction), [], unmasked(reduction).sources[0]
    term, folded = term_of(statement), {each.index for each in others}
    if term is not None and reduction.condition is TRUE:
        weights = [each for each in term.factors if folded.isdisjoint(each.variables)]
        term.factors = [each for each in term.factors if each not in weights]
        if weights and term.factors:
            source = term.value()
        else:
            weights = []
    if (found := _in_their_sum(statement, along, axis, (reduction.condition, source))) is None:
        return None
    place, at, (condition, source) = found
    first = replace(reduction, axes=others, sources=(source,), condition=condition, init=None)
    axes = [place if each is along else each for each in statement.axes]
    op, (total,) = statement.new_stage("across", axes, reduction.results, first)
    source = Term([substitute(total, {place.index: at}), *weights]).value()
    rest = replace(reduction, axes=kept, sources=(source,), condition=TRUE)
    return [op, statement.redefined(statement.definition.formulas, rest)]


def merged(statement: Statement, along: Axis, axis: Axis) -> Rewritten | None:
    """A reduction that depends on two of its axes only through their sum has one for that."""
    reduction, axes = statement.reduction, statement.axes
    if reduction is None or reduction.init or not is_box(statement) or along is axis:
        return None
    if not all(a in set(axes) and statement.analyzer.proves(a.extent > 0) for a in (along, axis)):
        return None
    parts = reduction.condition, *reduction.sources
    if (found := _in_their_sum(statement, along, axis, parts)) is None:
        return None
    place, at, (condition, *sources) = found
    axes = [place if each is along else each for each in axes if each is not axis]
    folded = replace(reduction, sources=tuple(sources), condition=condition)
    op, totals = statement.new_stage("merged", axes, reduction.results, folded)
    totals = [substitute(each, {place.index: at}) for each in totals]
    return [op, statement.finished_from(totals)]


def _in_their_sum(
    statement: Statement, along: Axis, axis: Axis, parts: Sequence[Expr]
) -> tuple[Axis, Expr, list[Expr]] | None:
    """An axis for the sum or the difference of these two, its value, and the parts in its terms."""
    place = Axis(LoopVar(along.name), statement.analyzer.simplify(along.extent + axis.extent - 1))
    simplify = inside_axes(statement.analyzer, statement.all_axes).simplify
    last = axis.start + axis.extent - 1
    forwards = axis.index - axis.start, axis.start + place.index
    backwards = last - axis.index, last - place.index
    for offset, tap in (forwards, backwards):
        there: dict[Var, Expr] = {along.index: ZERO, axis.index: tap}
        moved = [substitute(each, there) for each in parts]
        back = (substitute(each, {place.index: along.index + offset}) for each in moved)
        if all(simplify(a) is simplify(b) for a, b in zip(back, parts, strict=True)):
            return place, along.index + offset, moved
    return None


def clamped_reads(
    reader: Statement, tensor: Tensor, dim: int
) -> Iterator[tuple[Load, Expr, int, int]]:
    """Each with its subscript as it is without the clamp, and how far that passes either edge."""
    analyzer, extent = inside_axes(reader.analyzer, reader.all_axes), tensor.extents[dim]
    loops = {axis.index for axis in reader.all_axes}
    for load in loads_in(reader.definition.expressions()):
        if load.buffer is not tensor or not load.args[dim].pure:
            continue
        written = analyzer.poly(load.args[dim])
        if (bare := unclamped(analyzer, written, extent, loops)) == written:
            continue
        excess = -bare, bare - analyzer.poly(extent - 1)
        ends = [bound(analyzer, each, loops, upper=True) for each in excess]
        before, after = (
            None if each is None else constant_of(analyzer.simplify(analyzer.render(each)))
            for each in ends
        )
        if before is not None and after is not None:
            yield load, analyzer.render(bare), max(before, 0), max(after, 0)


def extended(statement: Statement, dim: int, before: int, after: int) -> Rewritten | None:
    """The work moves to a longer stage, which repeats the first and the last element."""
    definition, axis = statement.definition, statement.axes[dim]
    is_plain = not definition.scatter and (statement.reduction or not definition.reduction)
    if not is_plain or not is_box(statement) or not statement.analyzer.proves(axis.extent > 0):
        return None
    inside = apply("min", apply("max", axis.index, ZERO), axis.extent - 1)
    moved = definition.mapped(lambda expr: substitute(expr, {axis.index: inside}))
    longer = Axis(axis.index, axis.extent + (before + after), start=ZERO - before)
    axes = [longer if each is axis else each for each in statement.axes]
    op, values = statement.new_stage("extended", axes, moved.formulas, moved.reduction)
    return [op, statement.redefined(map(statement.analyzer.simplify, values))]
