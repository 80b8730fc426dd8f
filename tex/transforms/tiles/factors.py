"""Rewrites a sum of products, however it is spelt, into one of two factors that tiles can hold.

sum[k](-s * A[i, k] * B[k, j] if k < n else 0)   ->   -s * sum[k](left[i, k] * right[k, j])
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from tex.arith.tile_conditions import somewhere
from tex.ir.dtypes import FLOAT8S, HALVES, is_float
from tex.ir.expr import (
    TRUE,
    Const,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    apply,
    cast,
    conjuncts,
    equal,
    select,
)
from tex.ir.visit import loads_in, substitute
from tex.tensor.analysis.masks import Formulas, unless_zero
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.operations import ComputeOp, Reduction
from tex.tensor.reducing.peaks import is_weight
from tex.transforms.statements import Statement
from tex.transforms.tiles.exact_types import exact_types, in_type, operand_types
from tex.transforms.tiles.new_stages import bare
from tex.transforms.tiles.terms import Unfit, boxed, guarded_part


@dataclass
class Factors:
    """A term is their product where all `masks` hold. The `scales` are the same for all terms."""

    varying: list[Expr] = field(default_factory=list)
    scales: list[tuple[str, Expr]] = field(default_factory=list)
    masks: list[Expr] = field(default_factory=list)


def factors_in(reduction: Reduction) -> Factors | None:
    """None unless it is a sum."""
    if not reduction.axes or not reduction.reducer.builtin or reduction.reducer.name != "sum":
        return None
    found, terms = Factors(masks=conjuncts(reduction.condition)), {a.index for a in reduction.axes}
    pending = [reduction.sources[0]]
    while pending:
        value = pending.pop()
        if value.variables.isdisjoint(terms):
            found.scales.append(("mul", value))
        elif guarded := guarded_part(value, 0):
            found.masks += conjuncts(guarded[0])
            pending.append(guarded[1])
        elif (masked := _cast_of_guarded(value)) is not None:
            pending.append(masked)
        elif isinstance(value, Op) and value.name == "mul":
            pending += reversed(value.args)
        elif isinstance(value, Op) and value.name == "neg":
            found.scales.append(("mul", Const(-1, value.dtype)))
            pending += value.args
        elif (
            isinstance(value, Op)
            and value.name == "div"
            and terms.isdisjoint(value.args[1].variables)
        ):
            found.scales.append(("div", value.args[1]))
            pending.append(value.args[0])
        elif parts := _as_product(value):
            pending += reversed(parts)
        else:
            found.varying.append(value)
    return found


def _as_product(value: Expr) -> list[Expr]:
    """Its two factors, if it is a product that is spelt otherwise and if tiles could share them."""
    match value:
        case Op("cast", (Op("and", (left, right)),)) if _are_crossed(left, right):
            return [cast(left, value.dtype), cast(right, value.dtype)]
        case Op("div", (Op("mul", (left, right)), divisor)) if _are_crossed(left, right):
            for own, other in ((left, right), (right, left)):
                if is_float(value.dtype) and divisor.variables <= own.variables:
                    return [apply("div", own, divisor), other]
    return []


def _are_crossed(left: Expr, right: Expr) -> bool:
    """Whether both read memory, and each has an index that the other lacks."""
    first, second = loop_variables(left), loop_variables(right)
    return not (left.pure or right.pure or first <= second or second <= first)


def _cast_of_guarded(value: Expr) -> Expr | None:
    """The same with the guard outside, if it converts a choice against zero."""
    if not isinstance(value, Op) or value.name != "cast":
        return None
    (inner,) = value.args
    masked = _cast_of_guarded(inner)
    guarded = guarded_part(inner if masked is None else masked, 0)
    return guarded and select(guarded[0], cast(guarded[1], value.dtype), 0)


def sides_of(factors: Factors, column: Var) -> tuple[Expr, Expr] | None:
    """The product of the factors that do not follow `column`, and that of those that do."""
    left = [each for each in factors.varying if column not in each.variables]
    right = [each for each in factors.varying if column in each.variables]
    if not left or not right:
        return None
    return reduce(Expr.__mul__, left), reduce(Expr.__mul__, right)


def masks_by_side(
    masks: Sequence[Expr], sides: tuple[Expr, Expr], axes: Sequence[Axis], column: Axis
) -> tuple[list[Expr], list[Expr]] | None:
    """Those that each side can take as they are. None if one fits neither."""
    spatial = {axis.index for axis in axes}
    rows = spatial & sides[0].variables - sides[1].variables
    columns = spatial & sides[1].variables - sides[0].variables
    right = [mask for mask in masks if mask.variables.isdisjoint(rows)]
    left = [e for e in masks if e.variables.isdisjoint(columns if e in right else [column.index])]
    return (left, right) if all(each in left or each in right for each in masks) else None


class Normalizer:
    """For one sum. `formulas` gives those of the stages whose zeros can make a mask needless."""

    def __init__(self, stage: Statement, column: Axis, formulas: Formulas) -> None:
        self._whole, self._stage, self._column, self._formulas = (
            boxed(stage),
            stage,
            column,
            formulas,
        )
        self._analyzer, self._half = self._whole.analyzer, Axis(LoopVar("half"), Const(2), "reduce")

    def operation(self) -> ComputeOp:
        reduction, stage = self._whole.reduction, self._stage
        factors = factors_in(reduction)
        if factors is None or (sides := sides_of(factors, self._column.index)) is None:
            reason = f"it is no sum of products of which some factors follow {self._column.name}"
            raise Unfit(stage.name, reason)
        terms = {axis.index for axis in reduction.axes}
        outside = all_of(mask for mask in factors.masks if mask.variables.isdisjoint(terms))
        inside = [mask for mask in factors.masks if not mask.variables.isdisjoint(terms)]
        if (shares := masks_by_side(inside, sides, stage.axes, self._column)) is None:
            raise Unfit(stage.name, "a condition depends on the row, the column and the term")
        left, right = (
            self._guarded(value, masks, inside, outside)
            for value, masks in zip(self._narrowed(sides), shares, strict=True)
        )
        dtype, (result,) = reduction.sources[0].dtype, reduction.results
        term = _widened(left, dtype) * _widened(right, dtype)
        axes = reduction.axes + (self._half,) * (self._half.index in term.variables)
        total: Expr = result
        for name, scale in factors.scales:
            total = apply(name, total, with_safe_reads(scale, self._analyzer))
        total = select(outside, total, 0)
        total = reduction.init[0] + total if reduction.init else total
        formulas = [substitute(formula, {result: total}) for formula in self._whole.formulas]
        product = replace(reduction, axes=axes, sources=(term,), condition=TRUE, init=None)
        return stage.redefined(formulas, product)

    def _narrowed(self, sides: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        """Both in a type of the tensor cores, where that changes neither."""
        left, right = sides
        if types := operand_types(left, right):
            return _with_reciprocals(in_type(left, types[0])), in_type(right, types[1])
        for number, (wide, other) in enumerate((sides, sides[::-1])):
            for dtype in (each for each in HALVES if each in exact_types(other)):
                # The halves of f16 have too small a range for all but the weights of a softmax.
                if wide.dtype == "float32" and (dtype == "bfloat16" or self._is_weight(wide)):
                    pair = _in_halves(wide, dtype, self._half.index), in_type(other, dtype)
                    return pair[::-1] if number else pair
        return sides

    def _is_weight(self, value: Expr) -> bool:
        formula = self._formulas(value) if isinstance(value, Load) else None
        return formula is not None and is_weight(formula)

    def _guarded(self, value: Expr, own: list[Expr], masks: list[Expr], outside: Expr) -> Expr:
        """A side is read in whole tiles, so it is zero where the formula does not read it."""
        analyzer = self._analyzer
        if len(loads_in([value])) == 1:
            zeroed = [*map(bare, conjuncts(analyzer.simplify(unless_zero(value, self._formulas))))]
            own, masks = ([m for m in each if bare(m) not in zeroed] for each in (own, masks))
        axes = (*self._stage.axes, *self._whole.reduction.axes)
        others = {axis.index for axis in axes} - value.variables - all_of(own).variables
        rest = somewhere(all_of(mask for mask in masks if mask not in own), analyzer, others)
        guard = all_of([*own, rest])
        is_read = somewhere(outside, analyzer, others)
        safe = with_safe_reads(value, analyzer.assuming(guard), inside=is_read)
        guard = with_safe_reads(guard, analyzer, inside=is_read)
        source = safe.args[0].dtype if isinstance(safe, Op) and safe.name == "cast" else None
        if source in ("float32", "int8", "uint8", *FLOAT8S):
            return cast(select(guard, safe.args[0], 0), safe.dtype)
        return select(guard, safe, 0)


def _with_reciprocals(value: Expr) -> Expr:
    """A quotient that is rounded to 16 bits becomes a product, if many share their divisor."""
    match value:
        case Op("cast", (Op("div", (top, bottom)),)) if value.dtype in HALVES:
            if top.dtype == "float32" and bottom.variables < top.variables:
                return cast(top * apply("div", 1, bottom), value.dtype)
    return value


def _widened(value: Expr, dtype: str) -> Expr:
    """A guard goes inside `tf32`, where `cache_factor` takes it along."""
    match value:
        case Op("select", (guard, Op("tf32", (inner,)), zero)):
            return apply("tf32", select(guard, inner, zero))
    return cast(value, dtype)


def _in_halves(value: Expr, dtype: str, half: Expr) -> Expr:
    """The rounded value for the first `half`, and what that has lost for the second."""
    high = cast(cast(value, dtype), value.dtype)
    low = select(apply("isinf", high), 0, value - high)
    return cast(select(equal(half, 0), value, low), dtype)
