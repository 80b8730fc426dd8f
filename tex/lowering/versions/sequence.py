"""Writes the steps of a call in order, and decides where each version of a tensor is kept.

A version takes the memory of the one before it. Where the old one is still needed then, it is set
aside by a copy. In a loop, a version that is written whole goes to a second buffer instead, and the
two buffers change roles from one iteration to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tex.ir.expr import ZERO, Buffer, equal
from tex.ir.stmt import For, If, Produce, Stmt
from tex.lowering.placing.memory import GlobalMemory
from tex.lowering.placing.placement import Placement
from tex.lowering.versions.copies import copy_stage
from tex.lowering.versions.hazards import runs_in_place
from tex.lowering.versions.steps import Step, steps_of
from tex.tensor.loops import LoopOp
from tex.tensor.operations import UpdateOp
from tex.tensor.tensor import Tensor

# Gives the statements so far, followed by those of a step that is no loop.
WriteStep = Callable[[list[Stmt], Step], list[Stmt]]


def write_steps(placement: Placement, memory: GlobalMemory, write: WriteStep) -> list[Stmt]:
    """All that a call runs."""
    return _Sequence(placement, memory, write).statements(steps_of(placement, memory), None)


class _Sequence:
    def __init__(self, placement: Placement, memory: GlobalMemory, write: WriteStep) -> None:
        self._placement, self._memory, self._write = placement, memory, write
        self._spares: dict[Tensor, Buffer] = {}

    def statements(self, steps: Sequence[Step], entered: dict[Buffer, Buffer] | None) -> list[Stmt]:
        """In a loop, `entered` gives the buffer in which each state was when the loop began."""
        memory, written = self._memory, list[Stmt]()
        for position, step in enumerate(steps):
            pairs = [
                (new, memory.overwritten[new]) for new in step.writes if new in memory.overwritten
            ]
            for new, old in pairs:
                is_read_later = any(old in later.reads for later in steps[position + 1 :])
                if is_read_later or not self._runs_in_place(step, new, old):
                    written += self._set_aside(step, new, old, entered or {})
            if isinstance(step.stage.op, LoopOp):
                written += [self._loop(step, step.stage.op)] if step.body else []
                continue
            for root in (each for part in step.parts for each in part.companions()):
                buffers = tuple(memory[tensor] for tensor in root.nest.stage.tensors)
                root.storage = replace(root.storage, buffers=buffers)
            # A step can add to the kernel before it, which must not touch what that one reads.
            is_apart = any(not isinstance(new.op, UpdateOp) for new, _ in pairs)
            written = written + self._write([], step) if is_apart else self._write(written, step)
        return written

    def _runs_in_place(self, step: Step, new: Tensor, old: Tensor) -> bool:
        if old not in step.reads:
            return True
        definitions = self._placement.definitions
        return len(step.parts) == 1 and runs_in_place(step.parts[0], new, old, definitions)

    def _set_aside(
        self, step: Step, new: Tensor, old: Tensor, entered: dict[Buffer, Buffer]
    ) -> list[Stmt]:
        memory, home = self._memory, self._memory.home_of(old)
        if old not in self._spares:
            self._spares[old] = memory.new_workspace(f"{old.name}.spare", old)
        current, spare = memory[old], self._spares[old]
        if home in entered and not isinstance(new.op, UpdateOp | LoopOp):
            memory.set_aside[old] = current
            memory.swapped[home] = spare if current is entered[home] else entered[home]
            return []
        memory.set_aside[old] = spare
        return [
            copy_stage(f"{step.stage.name}.before", old, current, spare, self._placement.on_gpu)
        ]

    def _loop(self, step: Step, op: LoopOp) -> Produce:
        memory, results = self._memory, step.stage.tensors
        entered = {memory.home_of(result): memory[result] for result in results}
        set_aside = dict(memory.set_aside)

        def iteration() -> tuple[Stmt, ...]:
            body = tuple(self.statements(step.body, entered))
            memory.set_aside = dict(set_aside)
            return body

        body, after = iteration(), list[Stmt]()
        moved = [(t, memory[t]) for t in results if memory[t] is not entered[memory.home_of(t)]]
        if moved:
            body = (If(equal(op.counter % 2, 0), body, iteration()),)
            name, on_gpu = f"{step.stage.name}.after", self._placement.on_gpu
            copies = (copy_stage(name, t, spare, memory[t], on_gpu) for t, spare in moved)
            after.append(If(equal(op.count % 2, 1), tuple(copies)))
        loop = For(op.counter, ZERO, op.count, body, origin=op.span)
        return Produce(step.stage.name, (loop, *after), origin=op.span)
