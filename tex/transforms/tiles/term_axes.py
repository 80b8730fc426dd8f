"""Rewrites that count the terms of a sum of products another way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from tex.arith.analyzer import Analyzer
from tex.ir.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Op,
    Var,
    all_of,
    apply,
    ceil_div,
    conjuncts,
    product,
    select,
)
from tex.ir.visit import post_order, rewrite, substitute
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.subscripts import inside_axes
from tex.transforms.statements import Rewritten, Statement, linear_in
from tex.transforms.tiles.factors import Factors, factors_in
from tex.transforms.tiles.terms import Boxed, Unfit, boxed


def _sum_of(statement: Statement) -> tuple[Boxed, Factors]:
    whole = boxed(statement)
    if (factors := factors_in(whole.reduction)) is None or not factors.varying:
        raise Unfit(statement.name, "it is no sum of products")
    return whole, factors


def _scaled(value: Expr, factors: Factors) -> Expr:
    return reduce(lambda found, scale: apply(scale[0], found, scale[1]), factors.scales, value)


def flattened(statement: Statement, chosen: Sequence[Axis], multiple: int) -> Rewritten:
    """One last reduce axis runs through the `chosen` ones, or else through all."""
    whole = boxed(statement)
    indices = {axis.index for axis in chosen or whole.reduction.axes}
    axes = [axis for axis in whole.reduction.axes if axis.index in indices]
    kept = [axis for axis in whole.reduction.axes if axis.index not in indices]
    count = product(axis.extent for axis in axes)
    flat = Axis(LoopVar("term"), ceil_div(count, multiple) * multiple, "reduce")
    at: dict[Var, Expr] = {}
    for number, axis in enumerate(axes):
        digit = flat.index // product(each.extent for each in axes[number + 1 :])
        at[axis.index] = digit % axis.extent if number else digit
    reduction = replace(
        whole.reduction.mapped(lambda expr: substitute(expr, at)), axes=(*kept, flat)
    )
    if multiple > 1:
        reduction = replace(reduction, condition=all_of([flat.index < count, reduction.condition]))
    return [statement.redefined(whole.formulas, reduction)]


def in_blocks(statement: Statement, axis: Axis, length: int) -> Rewritten:
    """Each block of terms is summed by itself, without the factors that are the same for it."""
    whole, _ = _sum_of(statement)
    axis = next(each for each in whole.reduction.axes if each.index is axis.index)
    block = Axis(LoopVar(f"{axis.name}.block"), ceil_div(axis.extent, length), "reduce")
    within = Axis(LoopVar(axis.name), Const(length), "reduce")
    outer = [block if each is axis else each for each in whole.reduction.axes]
    analyzer = inside_axes(statement.inside, [*outer, within])
    place = block.index * length + within.index
    moved = whole.reduction.mapped(lambda e: analyzer.simplify(substitute(e, {axis.index: place})))
    condition = analyzer.simplify(all_of([place < axis.extent, moved.condition]))
    factors = factors_in(replace(moved, axes=(within,), condition=condition))
    if factors is None or not factors.varying:
        raise Unfit(statement.name, f"no factor changes along {axis.name}")
    term, masks = reduce(Expr.__mul__, factors.varying), all_of(factors.masks)
    inner = replace(moved, axes=(within,), sources=(term,), condition=masks, init=None)
    op, (part,) = statement.new_stage("blocks", [*outer, *statement.axes], inner.results, inner)
    # A scale is read wherever its block has a term, and one product of them leaves a multiply-add.
    has_terms = all_of(each for each in factors.masks if within.index not in each.variables)
    scale = with_safe_reads(_scaled(Const(1, part.dtype), factors), analyzer.assuming(has_terms))
    scaled = select(has_terms, part * scale, 0) if factors.scales else part
    total = replace(moved, axes=tuple(outer), sources=(scaled,), condition=TRUE)
    return [op, statement.redefined(whole.formulas, total)]


def residue_guards(statement: Statement) -> Iterator[tuple[Axis, Axis, Expr, int]]:
    """Each guard `e % m == 0` that ties a reduce axis to a spatial one: those two, `e` and `m`."""
    whole, factors = _sum_of(statement)
    for mask in factors.masks:
        match mask:
            case Op("eq", (Op("floormod", (value, Const(int(modulus)))), Const(0))) if modulus > 1:
                pass
            case Op("eq", (Const(0), Op("floormod", (value, Const(int(modulus)))))) if modulus > 1:
                pass
            case _:
                continue
        spatial, folded = (
            [axis for axis in axes if axis.index in value.variables]
            for axes in (statement.axes, whole.reduction.axes)
        )
        lines = [linear_in(axis.index, value, whole.analyzer) for axis in (*spatial, *folded)]
        if (
            value.pure
            and len(spatial) == len(folded) == 1
            and all(e and abs(e[0]) == 1 for e in lines)
        ):
            yield spatial[0], folded[0], value, modulus


def residue_reads(statement: Statement) -> dict[Axis, int]:
    """Each spatial axis that one of two factors follows only by its remainder, and the modulus.

    The gradient of a convolution with a stride picks its taps like that.
    """
    _, factors = _sum_of(statement)
    found = {}
    for factor in factors.varying if len(factors.varying) == 2 else ():
        for node in post_order([factor]):
            match node:
                case Op("floormod", (value, Const(int(modulus)))) if value.pure and modulus > 1:
                    rest = rewrite(factor, lambda e: e, done={node: ZERO})
                    for axis in statement.axes:
                        if set(loop_variables(value)) == {axis.index} - rest.variables != set():
                            found[axis] = modulus
    return found


def by_residues(statement: Statement) -> Rewritten:
    """Results are grouped by their residues, and each group runs over just its own terms."""
    whole, factors = _sum_of(statement)
    axes, folded = list(statement.axes), list(whole.reduction.axes)
    at: dict[Var, Expr] = {}
    digits: dict[Var, Expr] = {}
    masks = list(factors.masks)
    for spatial, term, value, modulus in residue_guards(statement):
        if spatial.index in at or term.index in at:
            continue
        high, low = _digits(spatial, modulus)
        count = Axis(LoopVar(term.name), ceil_div(term.extent, modulus), "reduce")
        at[spatial.index] = high.index * modulus + low.index
        first = _first(value, spatial, term, low, whole.analyzer)
        at[term.index] = (count.index - first // modulus) * modulus + first
        digits |= {high.index: spatial.index // modulus, low.index: spatial.index % modulus}
        axes = [new for each in axes for new in ((high, low) if each is spatial else (each,))]
        folded = [count if each.index is term.index else each for each in folded]
        masks = [m for m in masks if not _is_zero(m, value % modulus)]
        masks += [spatial.index < spatial.extent, term.index < term.extent]
    for spatial, modulus in residue_reads(statement).items() if not at else ():
        high, low = _digits(spatial, modulus)
        at[spatial.index] = high.index * modulus + low.index
        digits |= {high.index: spatial.index // modulus, low.index: spatial.index % modulus}
        axes = [new for each in axes for new in ((high, low) if each is spatial else (each,))]
        masks.append(spatial.index < spatial.extent)
    if not at:
        raise Unfit(
            statement.name, "no guard of its terms is `(i + k + c) % m == 0`, with any signs"
        )
    analyzer = inside_axes(statement.analyzer, [*axes, *folded])
    source, condition = (
        analyzer.simplify(substitute(each, at))
        for each in (_scaled(reduce(Expr.__mul__, factors.varying), factors), all_of(masks))
    )
    sums = replace(
        whole.reduction, axes=tuple(folded), sources=(source,), condition=condition, init=None
    )
    op, (total,) = statement.new_stage("residues", axes, sums.results, sums)
    total = substitute(total, digits)
    total = whole.reduction.init[0] + total if whole.reduction.init else total
    return [
        op,
        statement.redefined(substitute(e, {sums.results[0]: total}) for e in whole.formulas),
    ]


def _digits(axis: Axis, modulus: int) -> tuple[Axis, Axis]:
    high = Axis(LoopVar(f"{axis.name}.high"), ceil_div(axis.extent, modulus))
    return high, Axis(LoopVar(f"{axis.name}.low"), Const(modulus))


def _first(value: Expr, spatial: Axis, term: Axis, low: Axis, analyzer: Analyzer) -> Expr:
    """A value of the reduce axis for which `value` is a multiple of the modulus."""
    line = linear_in(term.index, substitute(value, {spatial.index: low.index}), analyzer)
    assert line is not None
    return line[1] * -line[0]


def _is_zero(mask: Expr, remainder: Expr) -> bool:
    return any(
        isinstance(e, Op) and e.name == "eq" and remainder in e.args for e in conjuncts(mask)
    )
