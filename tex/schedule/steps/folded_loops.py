"""A `for` loop as one stage, in which each item keeps its few values through all iterations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir import dtypes
from tex.ir.expr import Const, Expr, Load, Var, cast, constant_of, equal, select
from tex.ir.visit import loads_in, post_order, replace_loads, substitute
from tex.schedule.graph import StageGraph
from tex.schedule.stage import Stage
from tex.schedule.versions import loops_of_stages
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.loops import LoopOp
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.ranges import same_extent, spatial_axis
from tex.tensor.running_values import stepping, with_running_values
from tex.tensor.tensor import PlaceholderOp
from tex.transforms import reductions, updates
from tex.transforms.statements import Rewritten, Statement

_MOST_RUNNING_VALUES = 32
# Copies of a loop's formulas that inlining may make.
_MOST_NODES = 2000

_Element = Callable[[Load], Expr]


def body_of(s: StageGraph, loop: LoopOp) -> list[Stage]:
    loops = loops_of_stages(s)
    return [stage for stage in s.stages if loop in loops.get(stage, ())]


def loop_as_stages(s: StageGraph, stage: Stage, analyzer: Analyzer) -> Rewritten | None:
    """An item is an element, or if those need each other, a few last dimensions of them."""
    if not isinstance(loop := stage.op, LoopOp):
        return None
    shape = loop.states[0].extents
    for state in loop.states:
        if state.ndim != len(shape) or not all(map(same_extent, state.extents, shape)):
            return None
    if (element := _written_out(s, loop, analyzer)) is None:
        return None
    axes, lengths = [spatial_axis(f"ax{dim}", e) for dim, e in enumerate(shape)], list[int]()
    while (steps := _steps(loop, element, axes, lengths, analyzer)) is None:
        if len(lengths) == len(shape):
            return None
        lengths.insert(0, constant_of(analyzer.simplify(shape[-1 - len(lengths)])) or 0)
        if not 0 < math.prod(lengths) * len(loop.states) <= _MOST_RUNNING_VALUES:
            return None
    return [steps, _gathered(loop, steps, lengths)] if lengths else [steps]


def _written_out(s: StageGraph, loop: LoopOp, analyzer: Analyzer) -> _Element | None:
    """Gives an element of the body as a formula of the states and of what is outside."""
    formulas: dict[object, tuple[list[Var], Expr]] = {}

    def element(load: Load) -> Expr:
        if load.buffer not in formulas:
            return load
        indices, formula = formulas[load.buffer]
        return substitute(formula, dict(zip(indices, load.args, strict=True)))

    for stage in (each for each in body_of(s, loop) if not isinstance(each.op, PlaceholderOp)):
        if (plain := as_formulas(s, stage, analyzer)) is None:
            return None
        for tensor, formula in zip(stage.tensors, plain.definition.formulas, strict=True):
            formulas[tensor] = [axis.index for axis in plain.axes], replace_loads(formula, element)
            if is_long([formulas[tensor][1]]):
                return None
    return element


def as_formulas(s: StageGraph, stage: Stage, analyzer: Analyzer) -> Statement | None:
    """The stage without its update or its reduction, if it can be written so."""
    if not isinstance(stage.op, ComputeOp):
        return None
    statement = Statement(stage.name, stage.op, s.definition(stage), analyzer)
    if isinstance(stage.op, UpdateOp):
        ops = updates.gathered(statement)
    elif statement.definition.reduction is not None:
        ops = reductions.unrolled(statement)
    else:
        return statement
    return statement.of(ops[0]) if ops and len(ops) == 1 else None


def is_long(formulas: Sequence[Expr]) -> bool:
    return sum(1 for _ in post_order(formulas)) > _MOST_NODES


def _steps(
    loop: LoopOp, element: _Element, axes: list[Axis], lengths: list[int], analyzer: Analyzer
) -> ComputeOp | None:
    """It has a result for each state at each place in the last dimensions, of these `lengths`."""
    items = axes[: len(axes) - len(lengths)]
    places = [
        [*(axis.index for axis in items), *map(Const, place)]
        for place in itertools.product(*map(range, lengths))
    ]
    old, first, new = (
        [Load(tensor, place) for tensor in tensors for place in places]
        for tensors in (loop.states, loop.init, loop.update)
    )
    running = {load: Var(load.buffer.name, dtypes.computed_in(load.dtype)) for load in old}
    step = Axis(LoopVar(loop.counter.name), loop.count, "reduce")
    sources, results = [], list(running.values())
    for load, var in zip(new, results, strict=True):
        value = with_running_values(analyzer.simplify(element(load)), running)
        sources.append(cast(substitute(value, {loop.counter: step.index}), var.dtype))
    if any(load.buffer in loop.states for load in loads_in(sources)) or is_long(sources):
        return None
    init = tuple(cast(load, var.dtype) for load, var in zip(first, results, strict=True))
    finished = [cast(var, load.dtype) for load, var in running.items()]
    fold = replace(stepping([step], results, sources), init=init)
    return ComputeOp(loop.name + ".steps" * bool(lengths), items, finished, fold, loop.span)


def _gathered(loop: LoopOp, steps: ComputeOp, lengths: list[int]) -> ComputeOp:
    """The results of the loop, from the separate ones of `steps`."""
    axes = [spatial_axis(f"ax{dim}", e) for dim, e in enumerate(loop.states[0].extents)]
    item = [axis.index for axis in axes[: len(steps.axis)]]
    place: Expr = Const(0)
    for axis, length in zip(axes[len(item) :], lengths, strict=True):
        place = place * length + axis.index
    count, formulas = math.prod(lengths), []
    for start in range(0, len(steps.outputs), count):
        *others, last = (Load(each, item) for each in steps.outputs[start : start + count])
        formula: Expr = last
        for number, load in reversed(list(enumerate(others))):
            formula = select(equal(place, number), load, formula)
        formulas.append(formula)
    return ComputeOp(loop.name, axes, formulas, span=loop.span)
