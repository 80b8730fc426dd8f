"""The shape of a launch, and how its threads are numbered.

A thread's number is its block's, shifted left, plus its own within the block. So the threads of
a team (a warp or a block) agree in all but the lowest bits; how many is the team's `level`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tex.ir.expr import BLOCK_INDICES, THREAD_INDICES, Var
from tex.sim.lanes import Value
from tex.sim.numpy_ops import Array
from tex.target import WARP_SIZE

WARP_LEVEL = WARP_SIZE.bit_length() - 1


@dataclass(frozen=True)
class Geometry:
    """The iterations of a parallel loop over `loop` are blocks of one thread, from `start` on."""

    grid: tuple[int, ...] = (1, 1, 1)
    block: tuple[int, ...] = (1, 1, 1)
    loop: Var | None = None
    start: int = 0

    @cached_property
    def block_size(self) -> int:
        """The number of threads in a block."""
        return math.prod(self.block)

    @cached_property
    def block_level(self) -> int:
        """The bits that number a thread within its block."""
        return max(WARP_LEVEL, (self.block_size - 1).bit_length())

    @property
    def is_concurrent(self) -> bool:
        """Whether there is more than one thread."""
        return math.prod(self.grid) * self.block_size > 1

    def level_of(self, scope: str) -> int:
        """The level of the team that a barrier of this scope joins."""
        return WARP_LEVEL if scope == "warp" else self.block_level

    def team_sizes(self, teams: Array, level: int) -> Array:
        """How many threads each team has. The last warp of a block can be short."""
        first = (teams << level) & ((1 << self.block_level) - 1)
        sizes: Array = np.minimum(self.block_size - first, 1 << level)
        return sizes

    def has_thread(self, numbers: Array) -> Array:
        """Whether these lanes of a warp exist."""
        return numbers & ((1 << self.block_level) - 1) < self.block_size

    def threads_of(self, blocks: range) -> Array:
        """The numbers of all threads of these blocks."""
        firsts = np.arange(blocks.start, blocks.stop) << self.block_level
        return (firsts[:, None] + np.arange(self.block_size)).ravel()

    def indices_of(self, threads: Array) -> dict[Var, Value]:
        """The variables that tell these threads apart."""
        block, thread = threads >> self.block_level, threads & ((1 << self.block_level) - 1)
        if self.loop is not None:
            return {self.loop: block + self.start}
        coordinates = (*_coordinates(block, self.grid), *_coordinates(thread, self.block))
        return dict(zip(BLOCK_INDICES + THREAD_INDICES, coordinates, strict=True))

    def describe(self, number: int) -> str:
        """A thread, for a message."""
        block, thread = divmod(number, 1 << self.block_level)
        if self.loop is not None:
            return f"iteration {self.loop.name} = {block + self.start}"
        if not self.is_concurrent:
            return "the only thread"
        return f"thread {_spelt(thread, self.block)} of block {_spelt(block, self.grid)}"

    def describe_all(self, threads: Array) -> str:
        """The first of some threads, and how many there are."""
        more = f" (and {len(threads) - 1:,} more)" if len(threads) > 1 else ""
        return self.describe(int(threads[0])) + more


def _coordinates(number: Value, extents: tuple[int, ...]) -> list[Value]:
    coordinates = []
    for dim, extent in enumerate(extents):
        if extent == 1:
            coordinates.append(np.int64(0))
        elif math.prod(extents[dim + 1 :]) == 1:
            coordinates.append(number)
        else:
            number, coordinate = divmod(number, extent)
            coordinates.append(coordinate)
    return coordinates


def _spelt(number: int, extents: tuple[int, ...]) -> str:
    if math.prod(extents[1:]) == 1:
        return str(number)
    return str(tuple(map(int, _coordinates(number, extents))))
