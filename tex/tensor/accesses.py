"""The reads of an operation, each with the loops and conditions that it stands under."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tex.arith.analyzer import negation
from tex.ir.dtypes import INDEX
from tex.ir.expr import TRUE, Buffer, Expr, Load, Op, all_of, conjuncts
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.tensor import Operation


@dataclass(frozen=True)
class Access:
    """`load` happens for the values of `axes` at which `guard`, a condition on indices, holds.

    If `data_decides`, the contents of a tensor can rule out some of those too.
    """

    load: Load
    axes: tuple[Axis, ...]
    guard: Expr
    data_decides: bool


def accesses_of(op: Operation, time: Axis | None = None) -> Iterator[Access]:
    """An update's target counts too. In the cell of a `te.scan`, `time` gives the rows."""
    for expr, axes, condition in _evaluations(op, time):
        ragged = not all(axis.start.pure and axis.extent.pure for axis in axes)
        for load, guard, data_decides in guarded_loads(expr, condition):
            yield Access(load, axes, guard, data_decides or ragged)


def _evaluations(op: Operation, time: Axis | None) -> Iterator[tuple[Expr, tuple[Axis, ...], Expr]]:
    if not isinstance(op, ComputeOp):
        return
    axes = tuple(op.axis)
    if time is not None:
        axes = (Axis(axes[0].index, time.extent, start=time.start), *axes[1:])
    if isinstance(op, UpdateOp):
        for position, axis in enumerate(axes):
            yield from ((bound, axes[:position], TRUE) for bound in (axis.start, axis.extent))
        yield op.condition, axes, TRUE
        yield from ((part, axes, op.condition) for part in (op.target, *op.formulas))
        return
    yield from ((formula, axes, TRUE) for formula in op.formulas)
    if (reduction := op.reduction) is not None:
        yield from ((start, axes, TRUE) for start in reduction.init or ())
        if reduction.rank is not None:
            yield reduction.rank, axes, reduction.condition
        for axis in reduction.axes:
            yield from ((bound, axes, TRUE) for bound in (axis.start, axis.extent))
            axes += (axis,)
        yield reduction.condition, axes, TRUE
        yield from ((source, axes, reduction.condition) for source in reduction.sources)


class RankedTerms(Buffer):
    """The terms of a reduction in their order. Its `rank` is checked as a subscript of these."""


def rank_access(op: Operation) -> Access | None:
    """The access that stands for a reduction's `rank`, if it has one."""
    if not isinstance(op, ComputeOp) or op.reduction is None or op.reduction.rank is None:
        return None
    terms = RankedTerms(op.name, INDEX, (op.reduction.term_count,))
    guard, data_decides = _narrowed(TRUE, not terms.extents[0].pure, op.reduction.condition)
    return Access(Load(terms, [op.reduction.rank]), tuple(op.axis), guard, data_decides)


def guarded_loads(root: Expr, condition: Expr = TRUE) -> Iterator[tuple[Load, Expr, bool]]:
    """Each load, its guard on indices, and whether it has a guard on data as well."""
    pending = [(root, *_narrowed(TRUE, False, condition))]
    seen = set()
    while pending:
        node, guard, data_decides = state = pending.pop()
        if node.pure or state in seen:
            continue
        seen.add(state)
        if isinstance(node, Load):
            yield node, guard, data_decides
        for operand, needed in reversed(operands_when(node)):
            if not operand.pure:
                pending.append((operand, *_narrowed(guard, data_decides, needed)))


def operands_when(node: Expr) -> list[tuple[Expr, Expr]]:
    """Each operand, with the condition under which it is evaluated."""
    match node:
        case Op("select", (condition, chosen, other)):
            return [(condition, TRUE), (chosen, condition), (other, negation(condition))]
        case Op("and", (left, right)):
            return [(left, TRUE), (right, left)]
        case Op("or", (left, right)):
            return [(left, TRUE), (right, negation(left))]
    return [(operand, TRUE) for operand in node.args]


def _narrowed(guard: Expr, data_decides: bool, condition: Expr) -> tuple[Expr, bool]:
    if condition is TRUE:
        return guard, data_decides
    parts = conjuncts(condition)
    on_indices = [p for p in parts if p.pure and all(v.dtype == "index" for v in p.variables)]
    narrowed = all_of(dict.fromkeys([*conjuncts(guard), *on_indices]))
    return narrowed, data_decides or len(on_indices) < len(parts)


def size_divided_by(node: Expr) -> Expr | None:
    """The divisor as an index, if this is a floor division of an index or of int32 data by one."""
    match node:
        case Op("floordiv" | "floormod", (_, size)) if node.dtype == INDEX:
            return size
        case Op("floordiv" | "floormod", (_, Op("cast" | "convert", (size,)))):
            return size if node.dtype == "int32" and size.dtype == INDEX else None
    return None
