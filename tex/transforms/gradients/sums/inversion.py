"""Turns `dX[subscripts] += value` into a formula for each element of dX, where that is cheap."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tex.arith.analyzer import Analyzer
from tex.arith.polynomial import Poly
from tex.ir.dtypes import INDEX
from tex.ir.expr import ZERO, Const, Expr, Op, Var, all_of, any_of, apply, cast, equal
from tex.ir.visit import loads_in, rewrite, substitute
from tex.tensor.axis import Axis, is_in_sizes, loop_variables
from tex.tensor.loops import Counter
from tex.tensor.numbers.values import is_free_of_data
from tex.tensor.subscripts import inside_axes
from tex.transforms.gradients.sums.equations import Equations, cases_of
from tex.transforms.gradients.values.adjoints import Adjoint, Contribution, guard_of
from tex.transforms.gradients.values.hazards import stays_in_range

_MOST_CASES = 27


@dataclass(frozen=True)
class Gather:
    """An element gets the sum of `adjoint` over `summed`, for sizes that meet the `needs`."""

    summed: tuple[Axis, ...]
    adjoint: Adjoint
    needs: tuple[Expr, ...] = ()


def gathers_of(
    contribution: Contribution,
    target: Sequence[Axis],
    analyzer: Analyzer,
    at_any_cost: bool = False,
) -> list[Gather] | None:
    """None where each element would have to search the whole statement for its terms."""
    cases = _cases(with_tight_ranges(contribution, analyzer))
    found = [_gather(each, limits, target, analyzer, at_any_cost) for each, limits in cases]
    if None not in found:
        return [each for each in found if each is not None and not each.adjoint.is_zero]
    if not at_any_cost:
        return None
    places = map(_same_place, contribution.subscripts, (axis.index for axis in target))
    return [Gather(contribution.axes, contribution.adjoint.under(*places))]


def moved(contribution: Contribution, change: Callable[[Expr], Expr]) -> Contribution:
    """With every expression changed."""
    return replace(
        contribution,
        subscripts=tuple(map(change, contribution.subscripts)),
        axes=tuple(
            axis.over(change(axis.start), change(axis.extent)) for axis in contribution.axes
        ),
        adjoint=contribution.adjoint.mapped(change),
    )


def with_tight_ranges(contribution: Contribution, analyzer: Analyzer) -> Contribution:
    """Conditions that pin an index down, or hold it between two data, become its range."""
    for index in [axis.index for axis in reversed(contribution.axes)]:
        contribution = _pinned(contribution, index) or _between_data(contribution, index, analyzer)
    return contribution


def _as_index(side: Expr) -> Expr | None:
    match side:
        case Op("cast", (inner,)) if side.dtype == "int64" and inner.dtype in (INDEX, "int32"):
            return cast(inner, INDEX)
    return cast(side, INDEX) if side.dtype in (INDEX, "int32", "int64") else None


def _bound_on(index: Var, condition: Expr) -> tuple[str, Expr] | None:
    """What it is compared with, as its "value", its "start" or its "stop"."""
    if not (isinstance(condition, Op) and condition.name in ("eq", "lt", "le")):
        return None
    left, right = map(_as_index, condition.args)
    if left is None or right is None:
        return None
    analyzer = Analyzer()
    factor, rest = (analyzer.poly(right - left) - int(condition.name == "lt")).split((index,))
    if factor.value not in (1, -1) or index in rest.variables():
        return None
    if condition.name == "eq":
        return "value", analyzer.render(rest * -factor.offset)
    return (
        ("start", analyzer.render(-rest))
        if factor.value == 1
        else ("stop", analyzer.render(rest + 1))
    )


def _pinned(contribution: Contribution, index: Var) -> Contribution | None:
    """A sum over an index that has to equal something else has one term."""
    axes, guard = contribution.axes, contribution.adjoint.guard
    ranges = (bound for axis in axes for bound in (axis.start, axis.extent))
    if any(index in each.variables for each in (*contribution.subscripts, *ranges)):
        return None
    for position, condition in enumerate(guard):
        kind, value = _bound_on(index, condition) or ("", ZERO)
        if kind == "value":
            (own,) = (axis for axis in axes if axis.index is index)
            inside = [own.start <= value, value < own.start + own.extent]
            kept = (*guard[:position], *inside, *guard[position + 1 :])
            others = tuple(axis for axis in axes if axis is not own)
            pinned = replace(
                contribution, axes=others, adjoint=replace(contribution.adjoint, guard=kept)
            )
            return moved(pinned, partial(_pinning, index, value, condition))
        if not condition.pure and index in condition.variables:
            break
    return None


def _pinning(index: Var, value: Expr, condition: Expr, root: Expr) -> Expr:
    holding = rewrite(root, lambda node: node, done={condition: all_of([])})
    return substitute(holding, {index: value})


def _between_data(contribution: Contribution, index: Var, analyzer: Analyzer) -> Contribution:
    axes = list(contribution.axes)
    position = next(n for n, axis in enumerate(axes) if axis.index is index)
    own, outer = axes[position], axes[:position]
    known, bounds = inside_axes(analyzer, outer), {}
    for condition in contribution.adjoint.guard:
        kind, value = _bound_on(index, condition) or ("", ZERO)
        is_known = loop_variables(value) <= {axis.index for axis in outer}
        if not value.pure and is_known and stays_in_range(value, known):
            bounds[kind] = condition, value
    if "start" not in bounds or "stop" not in bounds:
        return contribution
    (first, start), (second, stop) = bounds["start"], bounds["stop"]
    start, stop = apply("max", start, own.start), apply("min", stop, own.start + own.extent)
    axes[position] = own.over(start, stop - start)
    guard = tuple(each for each in contribution.adjoint.guard if each not in (first, second))
    return replace(
        contribution, axes=tuple(axes), adjoint=replace(contribution.adjoint, guard=guard)
    )


def _cases(whole: Contribution) -> list[tuple[Contribution, tuple[Expr, ...]]]:
    """A clamped or mirrored subscript is linear piece by piece. Each comes with its limits."""
    pending = [(whole, tuple[Expr, ...]())]
    done = pending[:0]
    while pending:
        if len(done) + len(pending) > _MOST_CASES:
            return [(whole, ())]
        case, limits = pending.pop()
        choices = cases_of([each for each in case.subscripts if is_free_of_data(each)])
        done += [] if choices else [(case, limits)]
        for condition, choice, chosen in reversed(choices):
            places = (rewrite(each, lambda e: e, done={choice: chosen}) for each in case.subscripts)
            pending.append((replace(case, subscripts=tuple(places)), (*limits, condition)))
    return done


def _gather(
    contribution: Contribution,
    limits: Sequence[Expr],
    target: Sequence[Axis],
    analyzer: Analyzer,
    at_any_cost: bool,
) -> Gather | None:
    contribution, limits = _from_own_starts(contribution, limits)
    equations, by_data = Equations(contribution.axes, analyzer), []
    for subscript, axis in zip(contribution.subscripts, target, strict=True):
        if is_free_of_data(subscript):
            equations.add(subscript, axis)
        else:
            by_data.append(_same_place(subscript, axis.index))
    equations.solve()
    solved = partial(substitute, values=equations.values)
    unsolved = [*(equal(gap, 0) for gap in equations.open), *map(solved, by_data)]
    ragged = [axis for axis in contribution.axes if not _is_a_box(axis)]
    of_ragged = [solved(c) for a in ragged if a.index not in equations.free for c in _inside(a)]
    # A search costs no more than a table of pairs that the terms read anyway, such as scores.
    reads = loads_in(map(solved, contribution.adjoint.product.powers))
    tables = [{*x.args} for x in reads if contribution.is_product]
    by_range = (c for c in of_ragged if not any(loop_variables(c) <= each for each in tables))
    searched = [*unsolved, *(each for each in by_range if not each.pure)]
    if not at_any_cost and any(not each.variables.isdisjoint(equations.free) for each in searched):
        return None
    needs = _needs(equations.divisors, contribution.axes, analyzer)
    if any(isinstance(var, Counter) for need in needs for var in need.variables):
        return None
    known = inside_axes(analyzer.assuming(all_of(d > 0 for d in equations.divisors)), target)
    boxes = (a for a in contribution.axes if _is_a_box(a) and a.index not in equations.free)
    box_limits = [
        solved(c) for c in (*equations.conditions, *(c for a in boxes for c in _inside(a)))
    ]
    free = sorted(equations.free.values(), key=lambda axis: not _is_a_box(axis))
    if limits or of_ragged:
        # The range of a long axis can then be narrowed for each step of the short ones.
        free.sort(key=lambda axis: not (_is_a_box(axis) and isinstance(axis.extent, Const)))
    summed = [axis.over(solved(axis.start), solved(axis.extent)) for axis in free]
    steady = all_of(each for each in box_limits if each.variables.isdisjoint(equations.free))
    if not _have_an_order(summed, known.assuming(steady)):
        return None
    left = [c for each in (*of_ragged, *map(solved, limits)) for c in _narrow(summed, each, known)]
    adjoint = contribution.adjoint.mapped(solved).within(*box_limits, *left).under(*unsolved)
    adjoint = _simplified(adjoint, inside_axes(known, summed))
    terms = Contribution(contribution.tensor, (), tuple(summed), adjoint)
    # A guard on a remainder, as a transposed convolution has, leaves its digit just one value.
    for index in (a.index for a in summed if a.index not in {e.index for e in contribution.axes}):
        if pinned := _pinned(terms, index):
            inside = inside_axes(known, pinned.axes)
            terms = replace(pinned, adjoint=_simplified(pinned.adjoint, inside))
    return Gather(terms.axes, terms.adjoint, needs)


def _is_a_box(axis: Axis) -> bool:
    return is_in_sizes(axis.start) and is_in_sizes(axis.extent)


def _inside(axis: Axis) -> list[Expr]:
    match axis.extent:
        case Op("max", (extent, Const(0))):
            pass
        case extent:
            pass
    starts, stops = (
        _operands(axis.start, "max"),
        _operands(Analyzer().simplify(axis.start + extent), "min"),
    )
    return [*(each <= axis.index for each in starts), *(axis.index < each for each in stops)]


def _operands(limit: Expr, name: str) -> tuple[Expr, ...]:
    """A limit from data gives the same condition whether or not it has been clamped."""
    is_clamped = isinstance(limit, Op) and limit.name == name and not limit.pure
    return limit.args if is_clamped else (limit,)


def _same_place(subscript: Expr, index: Var) -> Expr:
    if is_free_of_data(subscript):
        return equal(subscript, index)
    data = (
        subscript.args[0] if isinstance(subscript, Op) and subscript.name == "cast" else subscript
    )
    return equal(cast(index, "int64"), cast(data, "int64"))


def _from_own_starts(
    contribution: Contribution, limits: Sequence[Expr]
) -> tuple[Contribution, Sequence[Expr]]:
    """A window of one length that slides is counted from its start, as a convolution's is."""
    for position in range(len(contribution.axes)):
        axes = list(contribution.axes)
        axis = axes[position]
        if is_in_sizes(axis.extent) and not is_in_sizes(axis.start) and axis.start.pure:
            shift = partial(substitute, values={axis.index: axis.start + axis.index})
            axes[position] = axis.over(ZERO, axis.extent)
            contribution = moved(replace(contribution, axes=tuple(axes)), shift)
            limits = list(map(shift, limits))
    return contribution, limits


def _needs(divisors: Sequence[Expr], axes: Sequence[Axis], analyzer: Analyzer) -> tuple[Expr, ...]:
    boxes = [axis for axis in axes if _is_a_box(axis)]
    inside = inside_axes(analyzer, boxes)
    doubtful = dict.fromkeys(each for each in divisors if not inside.proves(each > 0))
    is_unused = any_of(axis.extent <= 0 for axis in boxes)
    return tuple(analyzer.simplify(any_of([each > 0, is_unused])) for each in doubtful)


def _have_an_order(summed: Sequence[Axis], known: Analyzer) -> bool:
    """Whether each range can be found, and safely, from the axes before it."""
    for position, axis in enumerate(summed):
        later = {each.index for each in summed[position:]}
        for limit in (axis.start, axis.extent):
            if not later.isdisjoint(limit.variables) or not stays_in_range(limit, known):
                return False
        known = inside_axes(known, [axis])
    return True


def _narrow(summed: list[Axis], limit: Expr, known: Analyzer) -> Iterator[Expr]:
    """Makes the limit part of a range in `summed`. Gives the parts that stay conditions."""
    if not (isinstance(limit, Op) and limit.name in ("lt", "le") and is_free_of_data(limit)):
        yield limit
        return
    left, right = limit.args
    for gap in _simple_gaps(known.poly(right - left) - int(limit.name == "lt"), known):
        position = max((n for n, a in enumerate(summed) if a.index in gap.variables()), default=-1)
        axis = summed[position] if position >= 0 else None
        factor, rest = gap.split((axis.index,)) if axis is not None else (Poly({}), gap)
        is_linear = axis is not None and factor.value and axis.index not in rest.variables()
        if axis is None or not factor.value or not is_linear or isinstance(axis.extent, Const):
            yield known.render(gap) >= 0
            continue
        start, stop = axis.start, axis.start + axis.extent
        if factor.value > 0:
            start = apply("max", start, 0 - known.render(rest) // factor.value)
        else:
            stop = apply("min", stop, known.render(rest) // -factor.value + 1)
        outer = inside_axes(known, summed[:position])
        summed[position] = axis.over(outer.simplify(start), outer.simplify(stop - start))


def _simple_gaps(gap: Poly, known: Analyzer) -> list[Poly]:
    """Those that are all at least 0 where `gap` is: one for each operand of a `min` or a `max`."""
    for atom in gap.atoms():
        factor, rest = gap.split((atom,))
        if isinstance(atom, Op) and (atom.name, factor.value) in (("min", 1), ("max", -1)):
            parts = (rest + factor * known.poly(operand) for operand in atom.args)
            return [each for part in parts for each in _simple_gaps(part, known)]
    return [gap]


def _simplified(adjoint: Adjoint, known: Analyzer) -> Adjoint:
    """Without the conditions that the others imply."""
    guard = list(adjoint.guard)
    for condition in (each for each in adjoint.guard if each.pure):
        others = [each for each in guard if each is not condition]
        if known.assuming(all_of(others)).proves(condition):
            guard = others
    for position, condition in enumerate(guard):
        guard[position] = known.simplify(condition)
        known = known.assuming(guard[position])
    return replace(replace(adjoint, guard=()).mapped(known.simplify), guard=guard_of(*guard))
