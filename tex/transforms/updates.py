"""Updates that are written as reductions, and the reverse."""

from __future__ import annotations

from dataclasses import replace

from tex.ir.dtypes import BOOL, INDEX, is_float, size_in_bytes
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
from tex.ir.visit import substitute
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.definition import Definition, Scatter
from tex.tensor.numbers.one_value import pinned
from tex.tensor.operations import ComputeOp, Reduction, UpdateMode, UpdateOp
from tex.tensor.reducing.folds import builtin_reducer, reduction_of
from tex.tensor.reducing.laws import REDUCER_OF
from tex.tensor.subscripts import in_range, inside_axes
from tex.tensor.tensor import Tensor
from tex.transforms.ranges import unmasked
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin, linear_in

_MODES: dict[str, UpdateMode] = {"sum": "add", "max": "max", "min": "min"}
_EXACT_IN_F32 = 2**24


def gathered(statement: Statement) -> Rewritten | None:
    """Each subscript is solved for one index. The indices that are left become reduce axes."""
    op, scatter = statement.op, statement.definition.scatter
    if not isinstance(op, UpdateOp) or scatter is None or scatter.fault is not None:
        return None
    ragged = {axis.index: axis for axis in scatter.ragged}
    axes = [Axis(LoopVar(f"ax{dim}"), extent) for dim, extent in enumerate(op.base.extents)]
    solved: dict[Var, Expr] = {}
    conditions: list[Expr] = []
    # A window slides along an axis that is as long as the data, and that is seldom a constant.
    free = [axis for axis in op.axis if axis.index not in ragged]
    free.sort(key=lambda axis: isinstance(axis.extent, Const))
    for target, written in zip(axes, scatter.subscripts, strict=True):
        subscript = substitute(written, solved)
        if not subscript.pure or ragged.keys() & subscript.variables:
            return None
        options = ((a, linear_in(a.index, subscript, statement.analyzer)) for a in free)
        if (found := next(((a, line) for a, line in options if line), None)) is None:
            if any(axis.index in subscript.variables for axis in free):
                return None
            conditions.append(equal(target.index, subscript))
            continue
        axis, (factor, rest) = found
        distance = target.index - rest if factor > 0 else rest - target.index
        value = {axis.index: distance // abs(factor)}
        conditions += [equal(distance % abs(factor), 0), in_range(axis.index, axis.extent)]
        solved = {index: substitute(each, value) for index, each in solved.items()} | value
        free = [each for each in free if each is not axis]
    if (free or ragged) and op.mode == "set":
        return None
    # A range can be found only for the elements that the update reaches.
    is_reached = substitute(all_of(conditions), solved)
    if ragged and not inside_axes(statement.analyzer, axes).proves(is_reached):
        return None
    left = (ragged.get(a.index, a) for a in op.axis if a.index not in solved)
    folded = [
        Axis(a.index, substitute(a.extent, solved), "reduce", substitute(a.start, solved))
        for a in left
    ]
    analyzer = inside_axes(statement.analyzer, [*axes, *folded])
    condition, term = (
        analyzer.simplify(substitute(each, solved))
        for each in (all_of([*conditions, scatter.condition]), statement.definition.formulas[0])
    )
    old = Load(op.base, [axis.index for axis in axes])
    ops = []
    if folded:
        reducer = builtin_reducer(REDUCER_OF[op.mode], term.dtype)
        masked = select(condition, term, reducer.identity[0])
        reduction = reduction_of(reducer, folded, [masked], None, None)
        total, (term,) = statement.new_stage(reducer.name, axes, reduction.results, reduction)
        is_first = is_filled_with(op.base, reducer.identity[0])
        ops, new = [total], term if is_first else apply(op.mode, old, term)
    else:
        new = select(condition, term if op.mode == "set" else apply(op.mode, old, term), old)
    return [*ops, ComputeOp(op.name, axes, [pinned(new)], span=op.span)]


def is_filled_with(tensor: Tensor, value: Expr) -> bool:
    op = tensor.op
    return type(op) is ComputeOp and op.reduction is None and op.formulas == (value,)


def scattered(statement: Statement) -> tuple[ComputeOp, UpdateOp, Definition, ComputeOp] | None:
    """For a reduction whose terms name their results by data.

    Gives the start values, their update with its definition, and the rest of the stage.
    """
    reduction = statement.reduction
    if reduction is None or not is_builtin(reduction, *_MODES) or not is_box(statement):
        return None
    reduction = _as_count(unmasked(reduction))
    (term,), conditions = reduction.sources, conjuncts(reduction.condition)
    keys = {each: key for each in conditions if (key := _key(each, statement)) is not None}
    picked = {axis.index: axis for axis, _ in keys.values()}
    others = [*(e for e in conditions if e not in keys), *(data for _, data in keys.values())]
    if not keys or len(picked) < len(keys) or size_in_bytes(term.dtype) < 4:
        return None
    if any(picked.keys() & each.variables for each in others):
        return None

    first = min(n for n, axis in enumerate(statement.axes) if axis.index in picked)
    own = [*statement.axes[:first], *reduction.axes, *statement.axes[first:]]
    own = [axis for axis in own if axis.index not in picked]
    axes = [Axis(LoopVar(axis.name), apply("max", axis.extent, 0)) for axis in own]
    at: dict[Var, Expr] = {old.index: old.start + new.index for old, new in zip(own, axes)}
    tests = {}
    for condition, (axis, data) in keys.items():
        at[axis.index] = Op("bounded", (substitute(data, at), axis.extent), INDEX)
        tests[condition] = cast(data, "uint64") < cast(axis.extent, "uint64")
    is_read = (axis.extent > 0 for axis in picked.values())
    condition = substitute(all_of([*is_read, *(tests.get(e, e) for e in conditions)]), at)
    place, term = tuple(at[axis.index] for axis in statement.axes), substitute(term, at)

    values = reduction.init or reduction.reducer.identity
    start, _ = statement.new_stage("start", statement.axes, values)
    name, mode = f"{statement.name}.scatter", _MODES[reduction.reducer.name]
    axes = [Axis(axis.index, statement.analyzer.simplify(axis.extent)) for axis in axes]
    update = UpdateOp(name, start.outputs[0], axes, place, term, mode, condition, statement.op.span)
    definition = Definition((term,), scatter=Scatter(condition, TRUE, place, None))
    total = Load(update.outputs[0], [axis.index for axis in statement.axes])
    return start, update, definition, statement.finished_from([total])


def _as_count(reduction: Reduction) -> Reduction:
    """A sum of truth values is a sum of ones, under their condition."""
    match reduction.sources:
        case (Op("cast", (test,)) as term,) if test.dtype == BOOL and is_builtin(reduction, "sum"):
            condition = apply("and", reduction.condition, test)
            return replace(reduction, sources=(Const(1, term.dtype),), condition=condition)
    return reduction


def _key(condition: Expr, statement: Statement) -> tuple[Axis, Expr] | None:
    """The axis of the results, and the data, that the condition says are equal."""
    if not isinstance(condition, Op) or condition.name != "eq":
        return None
    for side, data in (condition.args, condition.args[::-1]):
        for axis in statement.axes:
            is_exact = data.dtype in ("int64", "uint64") and side is cast(axis.index, data.dtype)
            if is_exact and not data.pure:
                return axis, data
            is_float_key = is_float(data.dtype) and size_in_bytes(data.dtype) >= 4 and not data.pure
            is_equal = is_float_key and side is cast(axis.index, data.dtype)
            if is_equal and statement.analyzer.proves(axis.extent <= _EXACT_IN_F32):
                return axis, select(equal(apply("floor", data), data), cast(data, "int64"), -1)
    return None
