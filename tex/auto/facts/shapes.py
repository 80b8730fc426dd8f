"""The class of shapes that a schedule is made for: what it reads of the example, and assumes."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence

from tex.arith.analyzer import Analyzer
from tex.auto.facts.example import Example
from tex.auto.facts.knobs import Knobs
from tex.ir.dtypes import size_in_bytes
from tex.ir.evaluate import Evaluator, is_evaluable
from tex.ir.expr import Call, Const, Expr, Load, Op, Var, equal
from tex.ir.visit import loads_in, post_order, rewrite
from tex.schedule.schedule import Schedule
from tex.target import VECTOR_BYTES, Target
from tex.tensor.axis import Axis
from tex.tensor.loops import LoopOp
from tex.tensor.numbers.values import Value
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import PlaceholderOp, Tensor

# What an unknown size is taken to be. It steers choices, and is never assumed.
_TYPICAL_SIZE = 1024
_PERIOD = 24


class Shapes:
    def __init__(self, s: Schedule, example: Example, target: Target) -> None:
        assert s.program is not None
        self._schedule, self._example = s, example
        self.multiprocessors, self.memory_share = example.multiprocessors, example.memory_share
        self.target, self.knobs = target, example.knobs
        self.limits = example.limits or target.limits
        self.analyzer = Analyzer(s.program.signature.sizes)
        self._is_trial = False
        self._values: dict[Expr, int] = {}
        self._steps: dict[tuple[Load, Var], int] = {}
        # Each loop is taken to be halfway through.
        self._counters: dict[Var, int] = {}
        for op in (each for each in reversed(s.program.operations) if isinstance(each, LoopOp)):
            self._counters[op.counter] = self._value_at(op.count, {}) // 2

    def trial(self) -> Shapes:
        """For pricing a kernel: what it assumes is forgotten, and every knob has its default."""
        trial = copy.copy(self)
        trial._is_trial, trial.knobs = True, Knobs()
        return trial

    def knows(self, expr: Expr) -> bool:
        return is_evaluable(expr) and all(var in self._example.sizes for var in expr.variables)

    def value(self, expr: Expr) -> int:
        if expr not in self._values:
            self._values[expr] = self._value_at(expr, {})
        return self._values[expr]

    def _value_at(self, expr: Expr, at: dict[Var, int]) -> int:
        if not is_evaluable(expr):
            return _TYPICAL_SIZE
        given = {**self._example.sizes, **self._counters, **at}
        return Evaluator({var: given.get(var, _TYPICAL_SIZE) for var in expr.variables}).integer(
            expr
        )

    def expect(self, axes: Sequence[Axis], expressions: Iterable[Expr]) -> None:
        """Finds the typical length of each range that depends on other axes or on data.

        `expressions` are those that the axes run over.
        """
        middle: dict[Var, int] = {}
        for number, axis in enumerate(axes):
            is_plain = axis.extent.pure and axis.extent.variables.isdisjoint(middle)
            if not is_plain and axis.extent not in self._values:
                if axis.extent.pure:
                    self._values[axis.extent] = self._value_at(axis.extent, middle)
                else:
                    expressions = list(expressions)
                    self._values[axis.extent] = self._length_from_data(
                        axis, axes[:number], expressions
                    )
            start = self._value_at(axis.start, middle) if axis.start.pure else 0
            middle[axis.index] = start + self.value(axis.extent) // 2

    def _length_from_data(self, axis: Axis, outer: Sequence[Axis], expressions: list[Expr]) -> int:
        """Segments share the dimension that they run over. A prefix is taken to be all of it."""
        lengths = []
        for load in loads_in(expressions):
            for subscript, extent in zip(load.args, load.buffer.extents, strict=True):
                is_gathered = any(axis.index in x.variables for x in loads_in([subscript]))
                if axis.index in subscript.variables and not is_gathered:
                    moving = subscript.variables | (
                        set() if axis.start.pure else axis.start.variables
                    )
                    segments = self.count(each for each in outer if each.index in moving)
                    lengths.append(-(-self.value(extent) // max(segments, 1)))
        return min(lengths, default=_TYPICAL_SIZE)

    def count(self, axes: Iterable[Axis]) -> int:
        return math.prod(max(self.value(axis.extent), 0) for axis in axes)

    def strides(self, tensor: Tensor) -> tuple[int, ...]:
        """In elements, without any padding that a step has added."""
        order = self._schedule[tensor].dimension_order or range(len(tensor.extents))
        lengths = [self.value(tensor.extents[dim]) for dim in order]
        dense = {dim: math.prod(lengths[n + 1 :]) for n, dim in enumerate(order)}
        return self._example.strides.get(tensor) or tuple(dense[dim] for dim in sorted(dense))

    def is_argument(self, tensor: Tensor) -> bool:
        stage = self._schedule[tensor]
        return stage.is_output or isinstance(stage.op, PlaceholderOp)

    def known_strides(self, tensor: Tensor) -> tuple[int, ...] | None:
        """None unless the example settles them."""
        is_own = not self.is_argument(tensor) and isinstance(self._schedule[tensor].op, ComputeOp)
        known = is_own or tensor in self._example.strides
        return self.strides(tensor) if known and all(map(self.knows, tensor.extents)) else None

    def alignment(self, tensor: Tensor) -> int:
        """In bytes."""
        return self._example.alignments.get(tensor, VECTOR_BYTES)

    def step(self, load: Load, axis: Axis, axes: Sequence[Axis]) -> int:
        """How many elements `load` moves, either way, for a step along `axis`."""
        if (load, axis.index) not in self._steps:
            # Away from the edges, where subscripts are clamped or wrap around.
            origin = {each.index: self.value(each.extent) // 32 * 16 for each in (*axes, axis)}
            moved = self._moved(load, axis.index, origin, 1)
            if moved > 1 and self.value(axis.extent) >= 2 * _PERIOD:
                # Digits such as `x % 2` come round again, and so interleave a few plain runs.
                moved = min(moved, -(-self._moved(load, axis.index, origin, _PERIOD) // _PERIOD))
            self._steps[load, axis.index] = moved
        return self._steps[load, axis.index]

    def _moved(self, load: Load, index: Var, origin: dict[Var, int], distance: int) -> int:
        assert isinstance(load.buffer, Tensor)
        moved, further = 0, origin | {index: origin[index] + distance}
        for subscript, stride in zip(load.args, self.strides(load.buffer), strict=True):
            if index not in subscript.variables:
                continue
            if not subscript.pure:
                subscript = _without_offsets(rewrite(subscript, _without_check), index)
            if is_evaluable(subscript):
                ends = self._value_at(subscript, origin), self._value_at(subscript, further)
                moved += (ends[1] - ends[0]) * stride
            else:
                moved += distance * stride * self._step_by_data(subscript, index)
        return abs(moved)

    def _step_by_data(self, subscript: Expr, index: Var) -> int:
        """Data that is added to an index displaces it; any other may lead anywhere."""
        parts = list(post_order([subscript], lambda each: not isinstance(each, Load)))
        reads = [each for each in parts if isinstance(each, Load) and index in each.variables]
        if index in parts or all(self._is_smooth(read, index) for read in reads):
            return 1
        displaces = any(at in parts for read in reads for at in read.args if isinstance(at, Var))
        return 0 if displaces else _TYPICAL_SIZE

    def _is_smooth(self, read: Load, index: Var) -> bool:
        """Whether it is a formula's value that changes along this index by no data."""
        stage = self._schedule.stage_read_by(read)
        is_formula = type(stage.op) is ComputeOp and stage.op.reduction is None
        if not is_formula or not all(each.pure for each in read.args):
            return False
        pairs = zip(stage.spatial_axes, read.args, strict=True)
        moving = {axis.index for axis, at in pairs if index in at.variables}
        loads = loads_in(self._schedule.definition(stage).formulas)
        return all(moving.isdisjoint(load.variables) for load in loads)

    def assume(self, condition: Expr) -> None:
        if not self.analyzer.proves(condition):
            if not self._is_trial:
                self._schedule.assume(Value(condition))
            self.analyzer = self.analyzer.assuming(condition)

    def fix(self, expr: Expr) -> None:
        """Assumes the example's value for each size in `expr`."""
        for var in sorted(expr.variables, key=lambda var: var.serial):
            self.assume(equal(var, self.value(var)))

    def bound(self, expr: Expr, above: int, most: int) -> None:
        """Assumes `above < expr <= most`. An exact fit is a class of its own, without guards."""
        if not isinstance(expr, Var) or self.value(expr) == most:
            self.fix(expr)
        else:
            self.assume(expr > above)
            self.assume(expr <= most)

    def divisor(self, extent: Expr, most: int) -> int:
        """The greatest power of two up to `most` that `extent` is assumed to be a multiple of."""
        for count in (most >> shift for shift in range(most.bit_length() - 1)):
            whole = equal(extent % count, 0)
            if self.analyzer.proves(whole):
                return count
            for var in sorted(extent.variables, key=lambda var: var.serial):
                fact = equal(var % count, 0)
                holds = self.knows(var) and self.value(var) % count == 0
                if holds and self.analyzer.assuming(fact).proves(whole):
                    self.assume(fact)
                    return count
        return 1


def _without_offsets(subscript: Expr, index: Var) -> Expr:
    """With 0 for the data that does not change along this index."""
    parts = post_order([subscript], lambda each: index in each.variables)
    zeros: dict[Expr, Expr] = {
        e: Const(0, e.dtype) for e in parts if not e.pure and index not in e.variables
    }
    return rewrite(subscript, lambda each: each, done=zeros) if zeros else subscript


def _without_check(node: Expr) -> Expr:
    match node:
        case Op("select", (_, value, Call())):
            return value
    return node


def lanes_for(dtypes: Iterable[str]) -> int:
    """How many of the narrowest of these elements fill a vector; at most 8, to spare registers."""
    return min(8, VECTOR_BYTES // min(map(size_in_bytes, dtypes), default=VECTOR_BYTES))


def power_at_least(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
