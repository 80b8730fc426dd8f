"""The kernel that starts the buffers into which the blocks of the next one fold their results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tex.ir.expr import BLOCK_INDICES, THREAD_INDICES, Const, Load, apply, ceil_div
from tex.ir.stmt import If, Produce, Stmt, Store, ThreadExtent
from tex.lowering.elements import Fill
from tex.schedule.relations import unflatten

_THREADS = 256


def write_fills(stage: str, fills: Sequence[Fill]) -> list[Stmt]:
    if not fills:
        return []
    block, thread = BLOCK_INDICES[0], THREAD_INDICES[0]
    element = block * _THREADS + thread
    counts = [fill.buffer.element_count for fill in fills]
    blocks = ceil_div(reduce(lambda a, b: apply("max", a, b), counts), _THREADS)
    body: list[Stmt] = [ThreadExtent(block, blocks), ThreadExtent(thread, Const(_THREADS))]
    for fill, count in zip(fills, counts, strict=True):
        place = Load(fill.buffer, unflatten(element, fill.buffer.extents))
        body.append(If(element < count, (Store(place, fill.value),)))
    return [Produce(f"{stage}.start", tuple(body))]
