"""Lowers a schedule once, and runs it on several back ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import tex
from fuzzing.host_gpu import Entry, HostGpu, compile_checked_c, compile_for_host
from tex.api.lowering import scheduled_program
from tex.ir.dtypes import Number
from tex.ir.evaluate import evaluate
from tex.ir.expr import Expr, Var
from tex.ir.function import LoopFunction
from tex.ir.plan import LaunchPlan
from tex.ir.stmt import Body, For
from tex.ir.tile_operators import TILE_OPERATORS
from tex.ir.verifier import verify
from tex.ir.visit import bodies_of, evaluated_calls
from tex.lowering.plan.launch_plan import plan_launches
from tex.runtime.calls.arguments import Binding, Form, arrange, check_requirements, solve_strides
from tex.runtime.calls.launches import check_limits
from tex.runtime.calls.prepared import PreparedCall
from tex.runtime.compilers.executable import Executable, index_bits_for
from tex.runtime.devices.host import CPU
from tex.runtime.devices.interface import Device
from tex.schedule.schedule import Schedule
from tex.sim.numpy_ops import Array
from tex.target import Target

# Which schedules each back end takes: those with threads, those without, or both.
BACKENDS = {
    "sim": (False, True),
    "cpu": (False,),
    "cpu-optimised": (False,),
    "cuda-on-host": (True,),
    "cuda": (True,),
}


_GUESSED_ROUNDS = 4


class BeyondLimits(Exception):
    """At these sizes a launch asks for what the GPU cannot do, and the call says so."""


@dataclass(frozen=True, eq=False)
class Lowering:
    """Loop IR for the layout of `arrays`, with all that a call on them needs."""

    function: LoopFunction
    plan: LaunchPlan
    target: Target
    arrays: Sequence[Array]
    binding: Binding
    values: dict[Var, Number]

    @property
    def index_bits(self) -> int:
        """The width that a call would pick."""
        return index_bits_for(self.target, int(evaluate(self.plan.index_bound, self.values)))

    @cached_property
    def serial_statements(self) -> int:
        """About how many statements one thread runs, which is what a simulation costs."""
        return self._count(self.function.body)

    @property
    def total_statements(self) -> int:
        """About how many statements all threads of all kernels run."""
        return sum(
            math.prod(map(self._rounds, (*launch.grid, *launch.block))) * self._count(launch.body)
            for launch in self.plan.launches
        )

    @property
    def has_tile_instructions(self) -> bool:
        """Whether it uses tensor cores or asynchronous copies, which the host cannot run."""
        return bool(list(evaluated_calls(self.function.body, TILE_OPERATORS)))

    def runs_on(self, backend: str) -> bool:
        """Whether that back end takes it."""
        if backend == "cuda-on-host" and self.has_tile_instructions:
            return False
        return self.target.has_threads in BACKENDS[backend]

    def _count(self, body: Body) -> int:
        total = 0
        for stmt in body:
            rounds = self._rounds(stmt.extent) if isinstance(stmt, For) else 1
            total += rounds * (1 + sum(map(self._count, bodies_of(stmt))))
        return total

    def _rounds(self, extent: Expr) -> int:
        known = extent.pure and extent.variables <= self.values.keys()
        return max(int(evaluate(extent, self.values)), 0) if known else _GUESSED_ROUNDS

    def run(self, backend: str, entries: Sequence[Entry] | None = None) -> tuple[Array, ...]:
        """The outputs. `entries` are the compiled kernels, if `compile_together` made them."""
        target, device = self.target, _device(backend, entries)
        if backend == "sim":
            target = Target(f"sim -arch={target.arch}" if target.arch else "sim")
        elif backend == "cuda":
            target = device.target
        executable = Executable(self.plan, target, self.index_bits)
        call = PreparedCall(self.function, self.binding, self.values, device, lambda _: executable)
        addresses = [array.ctypes.data for array in self.arrays]
        return self.outcome_of(lambda: call.run(self.arrays, addresses))

    def outcome_of(self, call: Callable[[], Any]) -> tuple[Array, ...]:
        """Its outputs, and then copies of the `mut` arguments, which get their old values back."""
        signature = self.function.signature
        changed = [a for a, p in zip(self.arrays, signature.inputs) if p in signature.mutable]
        before = [array.copy() for array in changed]
        results = call()
        after = [array.copy() for array in changed]
        for array, old in zip(changed, before, strict=True):
            array[...] = old
        return (*(results if isinstance(results, tuple) else (results,)), *after)


def lowered(s: Schedule, target: Target, arrays: Sequence[Array]) -> Lowering:
    """Like `tex.build` it works on a replay of the steps. It verifies the IR after each pass."""
    assert isinstance(s.source, tex.Function)
    _, binding = s.source.compiler.checked(arrange(s.source.signature, arrays, Form()))
    scheduled = scheduled_program(s.copy(), None, None, None)
    function = scheduled.lower(scheduled.layouts(binding.views), target, lambda _, ir: verify(ir))
    plan = plan_launches(function, target)
    values = solve_strides(function.signature, binding)
    lowering = Lowering(function, plan, target, arrays, binding, values)
    try:
        check_requirements((*function.signature.requirements, *plan.index_limits), values)
        check_limits(plan, values, target.limits)
    except tex.ArgumentError as error:
        raise BeyondLimits(error.message) from None
    return lowering


def compile_together(lowerings: Sequence[Lowering]) -> list[list[Entry]]:
    """The kernels of each, from one file. All have the same target and index width."""
    first = lowerings[0]
    plan = replace(first.plan, steps=tuple(step for each in lowerings for step in each.plan.steps))
    source = Executable(plan, first.target, first.index_bits).source
    if first.target.has_threads:
        entries = iter(compile_for_host(source.text, source.symbols, "-O0"))
    else:
        entries = iter(compile_checked_c(source.text, source.symbols))
    return [list(islice(entries, len(each.plan.launches))) for each in lowerings]


class _Preloaded(HostGpu):
    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__()
        self._entries = entries

    def load(self, executable: Executable) -> Sequence[Entry]:
        return self._entries


def _device(backend: str, entries: Sequence[Entry] | None) -> Device:
    if entries is not None:
        return _Preloaded(entries)
    return tex.cuda() if backend == "cuda" else CPU
