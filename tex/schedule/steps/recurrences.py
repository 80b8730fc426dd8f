"""New definitions for stages that keep running values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tex.ir import dtypes
from tex.ir.dtypes import BOOL
from tex.ir.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    Op,
    Var,
    apply,
    cast,
    equal,
    select,
)
from tex.ir.visit import loads_in, post_order, substitute
from tex.schedule.graph import StageGraph
from tex.schedule.stage import Stage
from tex.schedule.state import StageState
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.definition import Definition
from tex.tensor.loops import is_fixed_for_a_call
from tex.tensor.operations import ComputeOp, Reducer, Reduction
from tex.tensor.ranges import clamped, spatial_axis
from tex.tensor.running_values import Stepper

_MOST_COMPOSED_LAGS = 3


def steps_of(definition: Definition | None) -> Reduction | None:
    """The reduction, if each of its steps needs the one before."""
    reduction = definition.reduction if definition else None
    return reduction if reduction and isinstance(reduction.reducer, Stepper) else None


class _Line(NamedTuple):
    """A sum of `factors` times the running values, and `offset`. None stands for no term.

    Where it `forgets`, it reads no running value, so not even a NaN reaches it.
    """

    factors: tuple[Expr | None, ...]
    offset: Expr | None
    forgets: Expr

    @property
    def parts(self) -> tuple[Expr | None, ...]:
        return (*self.factors, self.offset)


def _as_line(formula: Expr, values: Sequence[Var]) -> _Line | None:
    """None unless the formula is linear in `values`."""
    lines: dict[Expr, _Line | None] = {}
    for node in post_order([formula], lambda node: not node.variables.isdisjoint(values)):
        if node.variables.isdisjoint(values):
            lines[node] = _Line((None,) * len(values), node, TRUE)
        elif isinstance(node, Var):
            one = Const(1, node.dtype)
            lines[node] = _Line(tuple(one if var is node else None for var in values), None, FALSE)
        else:
            operands = [line for arg in node.args if (line := lines[arg]) is not None]
            is_known = isinstance(node, Op) and len(operands) == len(node.args)
            lines[node] = _joined(node, operands) if isinstance(node, Op) and is_known else None
    return lines[formula]


def _joined(node: Op, operands: list[_Line]) -> _Line | None:
    zero, is_fixed = (
        Const(0, node.dtype),
        [not any(f is not None for f in e.factors) for e in operands],
    )
    columns = list(zip(*(each.parts for each in operands), strict=True))
    forgets = apply("and", operands[0].forgets, operands[-1].forgets)
    parts: list[Expr | None]
    match node.name, is_fixed:
        case ("add" | "sub", _):
            filled = ((a, b, zero if a is None else a) for a, b in columns)
            parts = [a if b is None else apply(node.name, first, b) for a, b, first in filled]
        case ("neg", _):
            parts = [None if a is None else apply("neg", a) for (a,) in columns]
        case ("mul" | "div", [False, True]):
            parts = [None if a is None else apply(node.name, a, node.args[1]) for a, _ in columns]
        case ("mul", [True, False]):
            parts = [None if b is None else node.args[0] * b for _, b in columns]
        case ("select", [True, _, _]):
            test = node.args[0]
            branches = ([zero if e is None else e for e in (a, b)] for _, a, b in columns)
            parts = [select(test, *pair) for pair in branches]
            forgets = select(test, operands[1].forgets, operands[2].forgets)
        case _:
            return None
    return _Line(tuple(parts[:-1]), parts[-1], forgets)


def composed(stage: StageState, definition: Definition) -> ComputeOp | None:
    """The recurrence as a scan of the maps that its steps are, if those are linear.

    A map is a matrix and a vector. Floats are composed in float64, since the errors of a long
    product of factors add up where those of the steps do not.
    """
    steps = steps_of(definition)
    if steps is None or steps.axes or len(steps.results) > _MOST_COMPOSED_LAGS:
        return None
    if steps.sources[1:] != steps.results[:-1]:
        return None
    own, count = steps.results[0].dtype, len(steps.results)
    line = _as_line(steps.sources[0], steps.results) if own != BOOL else None
    if line is None or (count > 1 and not line.forgets.pure):
        return None
    dtype = "float64" if dtypes.is_float(own) else own
    first_row = [Const(0, dtype) if part is None else cast(part, dtype) for part in line.parts]
    shifts = [Const(int(j == i - 1), dtype) for i in range(1, count) for j in range(count + 1)]
    # At the start of the axis there is nothing to forget.
    flags = [cast(line.forgets, "uint32")] if count == 1 else []
    sources = (*first_row, *shifts, *flags)
    results = tuple(Var("map", source.dtype) for source in sources)
    reducer = _composing(count, dtype)
    reduction = Reduction(reducer, (), sources, results, reverse=steps.reverse)
    value = {steps.results[0]: cast(results[count], own)}
    formulas = [substitute(formula, value) for formula in definition.formulas]
    return ComputeOp(stage.op.name, stage.spatial_axes, formulas, reduction, stage.op.span)


def _composing(count: int, dtype: str) -> Reducer:
    """A map has `count` rows, each of `count` factors and an offset; one row has a flag too."""
    types = [dtype] * (count * (count + 1)) + ["uint32"] * (count == 1)
    left, right = (tuple(Var(side, each) for each in types) for side in ("earlier", "later"))
    cells = list(product(range(count), range(count + 1)))
    earlier, later = dict(zip(cells, left)), dict(zip(cells, right))
    combined: list[Expr] = []
    for i, j in cells:
        terms = [_times(later[i, k], earlier[k, j]) for k in range(count)]
        combined.append(sum([*terms[1:], *([later[i, j]] if j == count else [])], terms[0]))
    identity: list[Expr] = [Const(int(i == j), dtype) for i, j in cells]
    if count == 1:
        combined = [select(equal(right[-1], 0), *pair) for pair in zip(combined, right)]
        combined.append(apply("bitor", left[-1], right[-1]))
        identity.append(Const(0, "uint32"))
    return Reducer(
        "composition", left, right, tuple(combined), tuple(identity), False, associative=True
    )


def _times(factor: Expr, value: Expr) -> Expr:
    """A product of factors can overflow where the steps themselves only keep a 0."""
    if not dtypes.is_float(factor.dtype):
        return factor * value
    return select(apply("and", apply("isinf", factor), equal(value, 0)), value, factor * value)


def only_row_read(s: StageGraph, source: Stage, user: Stage) -> Expr | None:
    """The row of a recurrence that `user` reads, if that is one."""
    if not isinstance(user.op, ComputeOp) or not isinstance(source.op, ComputeOp):
        return None
    dims = [dim for dim, axis in enumerate(source.spatial_axes) if axis.kind == "scan"]
    if steps_of(s.definition(source)) is None or not dims:
        return None
    loads = loads_in(s.definition(user).expressions())
    rows = {load.args[dims[0]] for load in loads if load.buffer in source.tensors}
    return rows.pop() if len(rows) == 1 and all(map(is_fixed_for_a_call, rows)) else None


def one_row(stage: StageState, definition: Definition, row: Expr) -> ComputeOp:
    """A stage that takes the steps of a recurrence up to `row`, and keeps only that."""
    steps = steps_of(definition)
    assert steps is not None
    (along,) = (axis for axis in stage.spatial_axes if axis.kind == "scan")
    others = [axis for axis in stage.spatial_axes if axis is not along]
    axes = [spatial_axis(axis.name, axis.extent) for axis in others]
    count = along.extent - row if steps.reverse else row + 1
    step = Axis(LoopVar(along.name), clamped(apply("min", count, along.extent)), "reduce")
    values: dict[Var, Expr] = {a.index: b.index for a, b in zip(others, axes, strict=True)}
    values[along.index] = along.extent - 1 - step.index if steps.reverse else step.index
    fold = replace(steps.mapped(lambda expr: substitute(expr, values)), axes=(step,), reverse=False)
    return ComputeOp(f"{stage.name}.row", axes, definition.formulas, fold, stage.op.span)
