"""Chooses what a forward pass saves for the backward one: a minimum cut, priced in seconds."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator

from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.instructions import instructions_in
from tex.auto.costs.machine import machine_for
from tex.auto.facts.example import Example
from tex.auto.facts.shapes import Shapes
from tex.auto.normal_form.rules import SHORT
from tex.ir.expr import Expr, Var
from tex.schedule.schedule import Schedule
from tex.target import Target
from tex.tensor.loops import LoopOp, loops_around
from tex.tensor.operations import ComputeOp
from tex.tensor.program import in_dependence_order
from tex.tensor.tensor import Operation, Tensor
from tex.transforms.gradients.halves import Halves
from tex.transforms.gradients.sums.contractions import factors_of, narrow_type
from tex.transforms.replacing import all_inside

# A tensor is never saved if it has more elements than so many times all arguments together.
_MOST_GROWTH = 2
# Tensor cores do about so many products in the time of one plain instruction.
_TENSOR_CORE_GAIN = 13
_START, _END = "start", "end"


def cheapest_to_save(halves: Halves, example: Example, target: Target) -> tuple[int, ...]:
    """Positions in `halves.savable`. Each needed tensor is saved, or else computed again."""
    program = halves.whole
    schedule = Schedule(list(dict.fromkeys(each.op for each in program.outputs)), program)
    prices, network = _Prices(halves, Shapes(schedule, example, target)), _Network()
    savable = set(halves.savable)
    for tensor in halves.needed:
        network.join(_START, tensor, math.inf)
    for tensor in halves.inputs:
        network.join(tensor, _END, prices.of_saving(tensor))
    for op, reads in halves.steps:
        network.join(op, _END, prices.of_computing(op))
        for tensor in op.outputs:
            network.join(tensor, op, prices.of_saving(tensor) if tensor in savable else math.inf)
        for tensor in reads:
            network.join(op, tensor, math.inf)
    used = network.side_of_start()
    saved = (n for n, each in enumerate(halves.savable) if each in used and each.op not in used)
    return halves.with_inputs_for_any_seeds(list(saved))


class _Prices:
    def __init__(self, halves: Halves, shapes: Shapes) -> None:
        self._shapes, self._machine = shapes, machine_for(shapes)
        self._arguments = [*halves.inputs, *halves.results]
        self._forward = set(in_dependence_order(each.op for each in halves.results))
        # What only the gradients need, and would bring a product or a table into the forward pass.
        self._late: set[Operation] = set()
        self._most_elements = _MOST_GROWTH * sum(
            shapes.value(e.element_count) for e in self._arguments
        )
        for op, reads in (each for each in halves.steps if each.op not in self._forward):
            is_heavy = _factors(op) is not None or any(map(self._is_too_large, op.outputs))
            if is_heavy or any(each.op in self._late for each in reads):
                self._late.add(op)

    def of_saving(self, tensor: Tensor) -> float:
        """An argument is only read again. Anything else is written first."""
        seconds = (1 + tensor_bytes(tensor, self._shapes)) / self._machine.bytes_a_second
        if tensor in self._arguments:
            return seconds
        if isinstance(tensor.op, LoopOp):
            return 2 * seconds
        if self._is_too_large(tensor) or tensor.op in self._late:
            return math.inf
        if tensor.op not in self._forward:
            return 2 * seconds + self.of_computing(tensor.op)
        # Its readers would have been the epilogue of its product, and now read it as well.
        return (3 if _follows_product(tensor.op) else 2) * seconds

    def _is_too_large(self, tensor: Tensor) -> bool:
        count = self._shapes.value(tensor.element_count)
        return count > self._most_elements or self._is_quadratic(tensor)

    def _is_quadratic(self, tensor: Tensor) -> bool:
        """Whether it has one size more often than any argument has, as a table of pairs does."""
        sizes = Counter(extent for extent in tensor.extents if isinstance(extent, Var))
        return any(
            count > max(1, *(each.extents.count(size) for each in self._arguments))
            for size, count in sizes.items()
        )

    def of_computing(self, op: Operation) -> float:
        loops, seconds = loops_around([*all_inside(op), op]), 0.0
        for each in (*all_inside(op), op):
            times = self._shapes.count(loop.axis for loop in loops.get(each, ()))
            seconds += times * (
                self._of_statement(each) + self._machine.launch_seconds * (each is not op)
            )
        return seconds

    def _of_statement(self, op: Operation) -> float:
        machine, shapes = self._machine, self._shapes
        traffic = (
            2 * sum(tensor_bytes(each, shapes) for each in op.outputs) / machine.bytes_a_second
        )
        if not isinstance(op, ComputeOp):
            return traffic
        axes = [*op.axis, *op.reduce_axis]
        shapes.expect(axes, op.expressions())
        instructions = 1 + instructions_in(op.expressions())
        if (factors := _factors(op)) is not None:
            on_tensor_cores = shapes.target.has_threads and narrow_type(factors) is not None
            instructions = 1 / _TENSOR_CORE_GAIN if on_tensor_cores else 1
            # What reads it can be its epilogue, which stores just one tensor either way.
            traffic = 0
        # Only a formula is sure to be computed where it is used, without a pass of its own.
        is_short = bool(op.reduce_axis) and shapes.count(op.reduce_axis) <= SHORT
        is_formula = type(op) is ComputeOp and (op.reduction is None or is_short)
        return shapes.count(axes) * instructions / machine.instructions_a_second + traffic * (
            not is_formula
        )


def _factors(op: Operation) -> list[Expr] | None:
    return factors_of(op) if isinstance(op, ComputeOp) and op.reduction is not None else None


def _follows_product(op: Operation) -> bool:
    """Whether it is a matrix product, or a formula of one."""
    is_formula = type(op) is ComputeOp and op.reduction is None
    sources = [each.op for each in op.input_tensors] if is_formula else [op]
    return any(_factors(each) is not None for each in sources)


class _Network:
    """A maximum flow, by shortest paths."""

    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def join(self, first: Hashable, second: Hashable, capacity: float) -> None:
        self._room[first][second] = capacity
        self._room[second].setdefault(first, 0)

    def side_of_start(self) -> set[Hashable]:
        """The nodes before the cheapest cut."""
        while _END in (parents := self._reached()):
            path = list(_edges_to_end(parents))
            flow = min(self._room[first][second] for first, second in path)
            for first, second in path:
                self._room[first][second] -= flow
                self._room[second][first] += flow
        return set(parents)

    def _reached(self) -> dict[Hashable, Hashable]:
        parents: dict[Hashable, Hashable] = {_START: _START}
        pending = deque(parents)
        while pending:
            node = pending.popleft()
            for other, room in self._room[node].items():
                if room > 0 and other not in parents:
                    parents[other] = node
                    pending.append(other)
        return parents


def _edges_to_end(parents: dict[Hashable, Hashable]) -> Iterator[tuple[Hashable, Hashable]]:
    node: Hashable = _END
    while node is not _START:
        yield parents[node], node
        node = parents[node]
