"""A recurrence in which each element needs only its own last values, as a scan that keeps them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tex.arith.analyzer import Analyzer
from tex.ir import dtypes
from tex.ir.dtypes import INDEX
from tex.ir.expr import Const, Expr, Load, Op, Var, cast, constant_of
from tex.ir.visit import loads_in, rewrite
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp, Reducer, Reduction
from tex.tensor.recurrence import RecurrenceOp

MOST_KEPT_ROWS = 16


@dataclass(frozen=True, eq=False)
class Stepper(Reducer):
    """Replaces the running values by the sources, which read the old ones as the `results`.

    So its steps have one order, and cannot be shared out.
    """


def stepping(
    axes: Sequence[Axis], results: Sequence[Var], sources: Sequence[Expr], reverse: bool = False
) -> Reduction:
    """The fold or scan in which each step gives `results` the values of `sources`."""
    left, right = (tuple(Var(side, var.dtype) for var in results) for side in ("left", "right"))
    zeros = tuple(Const(0, var.dtype) for var in results)
    reducer = Stepper("recurrence", left, right, right, zeros, builtin=False)
    return Reduction(reducer, tuple(axes), tuple(sources), tuple(results), reverse=reverse)


def as_scan(op: RecurrenceOp, formula: Expr) -> ComputeOp | None:
    """`formula` is that of its update, with the guards of its subscripts."""
    (update, *others), state = op.cell, op.states[0]
    assert isinstance(update, ComputeOp)
    if others or update.reduction is not None:
        return None
    dim, lags = op.row_dim(update), {}
    for load in (load for load in loads_in([formula]) if load.buffer is state):
        steps = [_distance(subscript, axis) for subscript, axis in zip(load.args, update.axis)]
        lag = abs(steps.pop(dim) or 0)
        if not 0 < lag <= MOST_KEPT_ROWS or any(step != 0 for step in steps):
            return None
        lags[load] = lag
    kept = dtypes.computed_in(state.dtype)
    results = [Var(f"back{lag + 1}", kept) for lag in range(max(lags.values(), default=1))]
    formula = with_running_values(formula, {load: results[lag - 1] for load, lag in lags.items()})
    reduction = stepping((), results, [cast(formula, kept), *results[:-1]], op.reverse)
    axes = [Axis(a.index, a.extent, "scan") if n == dim else a for n, a in enumerate(update.axis)]
    return ComputeOp(update.name, axes, [cast(results[0], state.dtype)], reduction, update.span)


def with_running_values(formula: Expr, values: dict[Load, Var]) -> Expr:
    """Each of the loads becomes its variable, which holds the element in the type for computing."""
    done: dict[Expr, Expr] = {load: cast(var, load.dtype) for load, var in values.items()}
    done |= {cast(load, var.dtype): var for load, var in values.items()}
    return rewrite(formula, lambda node: node, lambda node: not node.pure, done)


def _distance(subscript: Expr, axis: Axis) -> int | None:
    if isinstance(subscript, Op) and subscript.name == "bounded":
        subscript = subscript.args[0]
    return (
        constant_of(Analyzer().simplify(subscript - axis.index))
        if subscript.dtype == INDEX
        else None
    )
