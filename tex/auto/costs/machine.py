"""What a kernel has to do, and how long a device takes for that."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tex.auto.facts.shapes import Shapes
from tex.processor import planned_cores
from tex.target import WARP_SIZE

_GPU_CLOCK = 1.75e9
# Of the memory's peak rate, a kernel reaches so much.
_SUSTAINED_SHARE, _H100_MEMORY_SHARE = 0.903, 3.352e12 / 132


@dataclass(frozen=True)
class Work:
    """The first six are totals over the kernel, and the others describe its blocks."""

    # Between the chip and its memory, and between the multiprocessors and their common cache.
    memory_bytes: float = 0
    cache_bytes: float = 0
    # One thread's instruction counts as one.
    instructions: float = 0
    # Cycles of a multiprocessor's own cache and shared memory, and of its tensor cores.
    access_cycles: float = 0
    matrix_cycles: float = 0
    # Cycles for which atomic updates keep the busiest part of the common cache at work.
    atomic_cycles: float = 0
    blocks: int = 1
    threads: int = 256
    registers: int = 32
    shared_bytes: int = 0
    # How often a block waits for memory, one time after the other.
    waits: float = 1
    # Whether a block loads, computes and stores in turn, so that only other blocks overlap those.
    has_phases: bool = False


@dataclass(frozen=True)
class Machine:
    """On a CPU a core stands for a multiprocessor, and runs one block of one thread at a time."""

    multiprocessors: int
    cycles_a_second: float
    launch_seconds: float
    # From here on, each figure is for one multiprocessor, and a rate is for one cycle.
    memory_rate: float
    cache_rate: float
    instruction_rate: float
    cache_capacity: int
    wait_cycles: float
    block_start_cycles: float
    # With fewer threads than these, instructions wait for each other.
    busy_threads: int = 1
    threads: int = 1
    blocks: int = 1
    registers: int = 2**16
    shared_bytes: int = 2**30

    @property
    def bytes_a_second(self) -> float:
        return self.multiprocessors * self.memory_rate * self.cycles_a_second

    @property
    def instructions_a_second(self) -> float:
        return self.multiprocessors * self.instruction_rate * self.cycles_a_second

    @property
    def cached_bytes(self) -> int:
        """The largest tensor that stays in the common cache."""
        return self.multiprocessors * self.cache_capacity

    def resident_blocks(self, work: Work) -> int:
        """How many blocks share a multiprocessor."""
        threads = work.threads if self.threads == 1 else -(-work.threads // WARP_SIZE) * WARP_SIZE
        room = (
            self.threads // threads,
            self.registers // (threads * work.registers),
            self.shared_bytes // max(work.shared_bytes, 1),
        )
        return max(min(self.blocks, *room), 1)

    def bounds(self, work: Work) -> dict[str, float]:
        """The seconds that the kernel would take if only one resource held it back."""
        blocks, resident = max(work.blocks, 1), self.resident_blocks(work)
        in_turn = math.ceil(blocks / self.multiprocessors)
        share = in_turn / blocks  # of the busiest multiprocessor
        readiness = min(1, min(in_turn, resident) * work.threads / self.busy_threads)
        cycles = {
            "memory": work.memory_bytes / self.multiprocessors / self.memory_rate,
            "cache": max(work.cache_bytes / self.cache_rate, work.access_cycles) * share,
            "arithmetic": share
            * max(work.instructions / self.instruction_rate / readiness, work.matrix_cycles),
            "atomics": work.atomic_cycles,
            "latency": max(
                math.ceil(in_turn / resident) * work.waits * self.wait_cycles,
                in_turn * self.block_start_cycles,
            ),
        }
        return {resource: count / self.cycles_a_second for resource, count in cycles.items()}

    def least_arithmetic_seconds(self, work: Work) -> float:
        """With the whole device at work."""
        cycles = max(work.instructions / self.instruction_rate, work.matrix_cycles)
        return cycles / self.multiprocessors / self.cycles_a_second

    def seconds(self, work: Work) -> float:
        """Resources work side by side, but two that are both busy do get in each other's way."""
        overlap = min(1 + self.resident_blocks(work) / 2, 4) if work.has_phases else 4
        busy = math.pow(sum(each**overlap for each in self.bounds(work).values()), 1 / overlap)
        # The last blocks finish at their own pace, while most of the device is idle.
        tail = work.waits * self.wait_cycles / self.cycles_a_second / 4
        return self.launch_seconds + busy + tail


def machine_for(shapes: Shapes) -> Machine:
    """Every GPU is taken to be made of an H100's multiprocessors, but to have its own memory."""
    if not shapes.target.has_threads:
        return Machine(
            multiprocessors=planned_cores(),
            cycles_a_second=3e9,
            launch_seconds=1e-6,
            memory_rate=2,
            cache_rate=16,
            instruction_rate=12,
            cache_capacity=2**20,
            wait_cycles=0,
            block_start_cycles=10,
        )
    return Machine(
        shapes.multiprocessors,
        cycles_a_second=_GPU_CLOCK,
        launch_seconds=1.5e-6,
        memory_rate=_SUSTAINED_SHARE * (shapes.memory_share or _H100_MEMORY_SHARE) / _GPU_CLOCK,
        cache_rate=32,
        instruction_rate=128,
        cache_capacity=190_000,
        wait_cycles=1100,
        block_start_cycles=140,
        busy_threads=320,
        threads=2048,
        blocks=32,
        shared_bytes=shapes.limits.shared_bytes,
    )
