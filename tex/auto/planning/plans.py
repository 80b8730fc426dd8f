"""A plan as users read it: the kernels of a call, their times, and what holds them back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.machine import machine_for
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate
from tex.auto.planning.notes import on_kernel, on_launches, on_temporary
from tex.errors import Span
from tex.limits import format_bytes
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.versions import loops_of_stages, overwritten_versions
from tex.tensor.program import in_dependence_order
from tex.tensor.tensor import PlaceholderOp, Tensor

# Less than this share of a call's time is not worth a note.
_NOTED_SHARE = 0.1
_MANY_LAUNCHES = 100
# A call gets a warning from this many times its limit, if it also takes this many seconds.
_SLOW_RATIO, _SLOW_SECONDS = 10, 1e-3
# And for a temporary of this many times its arguments, if that is also this many bytes.
_HUGE_RATIO, _HUGE_BYTES = 8, 2**31


@dataclass(frozen=True)
class PlannedKernel:
    """One kernel of a plan. The figures are estimates, for all its launches in a call.

    `bytes` go to and from the device's memory, and `arithmetic` counts the threads' instructions.
    `bound` is the resource that takes longest.
    """

    stages: tuple[str, ...]
    strategy: str
    bytes: int
    arithmetic: int
    seconds: float
    bound: str


@dataclass(frozen=True)
class Plan:
    """What a call would do. `notes` say what is slow, why, and what would help."""

    kernels: tuple[PlannedKernel, ...]
    workspace_bytes: int
    notes: tuple[str, ...]

    @property
    def seconds(self) -> float:
        """The estimated time of the call on its device."""
        return sum(kernel.seconds for kernel in self.kernels)

    def __str__(self) -> str:
        rows = [("stages", "strategy", "memory", "instructions", "µs", "bound by")]
        for each in self.kernels:
            figures = (
                format_bytes(each.bytes),
                f"{each.arithmetic:.2g}",
                f"{each.seconds * 1e6:.1f}",
            )
            names = (
                each.stages if len(each.stages) <= 6 else (*each.stages[:2], "...", each.stages[-1])
            )
            rows.append((", ".join(names), each.strategy, *figures, each.bound))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = (
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>><", widths))
            for row in rows
        )
        workspace = format_bytes(self.workspace_bytes)
        total = f"about {self.seconds * 1e6:.1f} µs, with {workspace} of workspace"
        return "\n".join(
            [*map(str.rstrip, table), total, *(f"note: {each}" for each in self.notes)]
        )

    __repr__ = __str__


@dataclass(frozen=True)
class Concern:
    """What a call warns of."""

    topic: str
    message: str
    span: Span | None


class Review:
    """Of a finished automatic schedule. `kernels` has the stage that leads each, in their order."""

    def __init__(self, s: Schedule, shapes: Shapes, kernels: Mapping[Candidate, Stage]) -> None:
        self._schedule, self._shapes, self._kernels = s, shapes, kernels
        self._machine, loops = machine_for(shapes), loops_of_stages(s)
        self._flow = Dataflow(s, shapes, set(s.stages))
        self._launches = {
            each: math.prod(max(shapes.value(loop.count), 0) for loop in loops.get(leader, ()))
            for each, leader in kernels.items()
        }
        self._seconds = {e: n * self._machine.seconds(e.work) for e, n in self._launches.items()}
        self._temporaries = dict(self._lifetimes())

    def plan(self) -> Plan:
        names: dict[Node, list[str]] = {}
        written = set(in_dependence_order(self._schedule.outputs))
        for stage in self._schedule.stages:
            if stage.tensors[0].op in written or stage in self._kernels.values():
                for node in (
                    self._flow.users_of(stage) if not isinstance(stage.op, PlaceholderOp) else ()
                ):
                    names.setdefault(node, []).append(stage.name)
        kernels = []
        for each, leader in self._kernels.items():
            work, count, bounds = each.work, self._launches[each], self._machine.bounds(each.work)
            resource = max(bounds, key=bounds.__getitem__)
            kernels.append(
                PlannedKernel(
                    tuple(names[self._flow.nodes[leader]]),
                    each.strategy,
                    round(count * work.memory_bytes),
                    round(count * work.instructions),
                    self._seconds[each],
                    resource if bounds[resource] > self._machine.launch_seconds else "launch",
                )
            )
        return Plan(tuple(kernels), self._workspace_bytes(), tuple(dict.fromkeys(self._notes())))

    def concerns(self) -> Iterator[Concern]:
        machine, seconds = self._machine, sum(self._seconds.values())
        assert self._schedule.program is not None
        signature = self._schedule.program.signature
        given = sum(
            tensor_bytes(e, self._shapes) for e in signature.parameters if isinstance(e, Tensor)
        )
        largest = max(self._temporaries, key=self._bytes, default=None)
        if largest is not None and self._bytes(largest) > max(_HUGE_BYTES, _HUGE_RATIO * given):
            yield Concern("workspace", self._on_temporary(largest), largest.op.span)
            return
        needed = given / machine.bytes_a_second + sum(
            count * (machine.launch_seconds + machine.least_arithmetic_seconds(each.work))
            for each, count in self._launches.items()
        )
        if seconds > max(_SLOW_SECONDS, _SLOW_RATIO * needed) and (
            note := next(self._notes(), None)
        ):
            slowest = self._kernels[max(self._seconds, key=self._seconds.__getitem__)]
            message = f"{signature.name} takes about {seconds / needed:.0f} times as long as its"
            yield Concern(
                "time", f"{message} arguments and its arithmetic need: {note}", slowest.op.span
            )

    def _notes(self) -> Iterator[str]:
        """Those on the slowest kernels first."""
        least = _NOTED_SHARE * sum(self._seconds.values())
        for each in sorted(self._seconds, key=lambda each: -self._seconds[each]):
            yield from each.notes
            if self._seconds[each] >= least:
                if self._is_bound_by_launches(each):
                    yield on_launches(self._kernels[each].name, self._launches[each])
                yield from on_kernel(each, self._kernels[each].name, self._shapes)
        for tensor in sorted(self._temporaries, key=self._bytes, reverse=True):
            seconds = 2 * self._bytes(tensor) / self._machine.bytes_a_second
            if seconds >= max(least, self._machine.launch_seconds):
                yield self._on_temporary(tensor)

    def _is_bound_by_launches(self, kernel: Candidate) -> bool:
        busiest = max(self._machine.bounds(kernel.work).values())
        return self._launches[kernel] >= _MANY_LAUNCHES and busiest < self._machine.launch_seconds

    def _on_temporary(self, tensor: Tensor) -> str:
        stage = self._schedule[tensor]
        return on_temporary(stage, self._bytes(tensor), self._flow.kernels_reading(stage))

    def _bytes(self, tensor: Tensor) -> int:
        return tensor_bytes(tensor, self._shapes)

    def _lifetimes(self) -> Iterator[tuple[Tensor, range]]:
        """Each tensor in the workspace, with the positions of the kernels during which it lives."""
        s, flow = self._schedule, self._flow
        newer = {old: new for new, old in overwritten_versions(s).items()}
        later_versions = set(newer.values())
        for stage, node in flow.nodes.items():
            for tensor in stage.tensors if stage.site is None else ():
                versions: Sequence[Tensor] = [tensor]
                while versions[-1] in newer:
                    versions = [*versions, newer[versions[-1]]]
                if tensor not in later_versions and not s[versions[-1]].is_output:
                    readers = (each for t in versions for each in flow.kernels_reading(s[t]))
                    end = max((each.position for each in readers), default=node.position)
                    yield tensor, range(node.position, end + 1)

    def _workspace_bytes(self) -> int:
        changes = [(life.start, self._bytes(tensor)) for tensor, life in self._temporaries.items()]
        changes += [(life.stop, -self._bytes(tensor)) for tensor, life in self._temporaries.items()]
        return max(accumulate(size for _, size in sorted(changes)), default=0)
