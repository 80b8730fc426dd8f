"""Takes a zero point out of an integer product, whose factors are then narrow again.

sum[k]((X[k] - z) * W[k])   ->   sum[k](X[k] * W[k]) - z * sum[k](W[k])
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from tex.ir.dtypes import is_integer
from tex.ir.expr import TRUE, Expr, Op, apply
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.operations import ComputeOp, Reduction
from tex.tensor.subscripts import inside_axes
from tex.transforms.statements import Statement, is_safe
from tex.transforms.tiles.factors import factors_in
from tex.transforms.tiles.terms import Unfit, boxed


def distributed(statement: Statement) -> list[ComputeOp]:
    """The last but one stage has the sum of the first operands, and so all the products."""
    whole = boxed(statement)
    reduction, factors = whole.reduction, factors_in(whole.reduction)
    # Sums of integers wrap, and so the law of distribution holds exactly.
    if factors is None or not is_integer(reduction.sources[0].dtype):
        raise Unfit(statement.name, "it is no sum of integers")
    if factors.masks or factors.scales or reduction.condition is not TRUE or reduction.init:
        raise Unfit(statement.name, "it has a condition, a start value or a constant factor")
    parts = [_parts(each, reduction, statement) for each in factors.varying]
    if len(parts) != 2 or all(point is None for _, point in parts):
        raise Unfit(statement.name, "its terms are no two factors of which one has a zero point")
    ops: list[ComputeOp] = []

    def summed(role: str, *values: Expr) -> Expr:
        bare = replace(reduction, sources=(reduce(Expr.__mul__, values),))
        used = {var for each in bare.expressions() for var in each.variables}
        axes = [axis for axis in statement.axes if axis.index in used]
        if role != "sum":
            # Where one of the other axes is empty, no subscript was promised to be in range.
            inside = inside_axes(statement.analyzer, [*axes, *bare.axes])
            bare = replace(bare, sources=(with_safe_reads(bare.sources[0], inside),))
        op, (total,) = statement.new_stage(role, axes, bare.results, bare)
        ops.append(op)
        return total

    (left, first), (right, second) = parts
    shifts = [] if first is None else [first * summed("right", factors.varying[1])]
    shifts += [] if second is None else [second * summed("left", left)]
    total = reduce(Expr.__sub__, shifts, summed("sum", left, right))
    return [*ops, statement.finished_from([total])]


def _parts(factor: Expr, reduction: Reduction, statement: Statement) -> tuple[Expr, Expr | None]:
    """What follows the terms, and what is subtracted from all of them."""
    match factor:
        case Op("sub" | "add" as name, (value, point)):
            is_fixed = point.variables.isdisjoint(axis.index for axis in reduction.axes)
            if is_fixed and is_safe(point, statement.inside):
                return value, point if name == "sub" else apply("neg", point)
    return factor, None
