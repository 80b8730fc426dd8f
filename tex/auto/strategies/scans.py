"""Scans in one pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.machine import Work
from tex.auto.facts.access_patterns import fastest_axis, heaviest
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes, clamp, lanes_for, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.steps import (
    BLOCK_SIZES,
    THREADS,
    around,
    arrange,
    bind,
    fused,
    knob,
    on_grid,
    on_threads,
    unrolled,
    vectorized,
)
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import product
from tex.schedule.stage import Stage
from tex.schedule.steps.recurrences import steps_of
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis

_SHARE, _WIDE_LANES = 16, 8


@dataclass(frozen=True)
class Tile:
    """Each warp takes a contiguous part, so that it needs other warps only once."""

    lanes: int
    threads: int
    steps: int
    warps: int

    @property
    def length(self) -> int:
        return self.lanes * self.threads * self.steps * self.warps


def tuned(stage: Stage, tile: Tile, shapes: Shapes) -> Tile:
    steps = knob(stage, "steps", tile.steps, around(tile.steps, 1, 32), shapes)
    most_warps = WARP_SIZE if tile.threads == WARP_SIZE else 1
    warps = knob(stage, "warps", tile.warps, around(tile.warps, 1, most_warps), shapes)
    return Tile(tile.lanes, tile.threads, steps, warps)


def tiled(stage: Stage, axis: Axis, tile: Tile) -> Axis:
    rest, _ = vectorized(stage, axis, tile.lanes)
    rest, _ = on_threads(stage, rest, tile.threads)
    rest, _ = unrolled(stage, rest, tile.steps)
    return on_threads(stage, rest, tile.warps, "threadIdx.y")[0] if tile.warps > 1 else rest


@dataclass(frozen=True)
class _Layout:
    """A block has `rows` scans, and goes along them tile by tile.

    If it is `across` the memory, neighbouring threads have neighbouring scans. One that
    `looks_back` has a block for each tile.
    """

    tile: Tile
    rows: int
    across: bool = False
    looks_back: bool = False


def offer_scans(flow: Dataflow) -> Iterator[Candidate]:
    for node in flow.open_nodes:
        if node.of_kind("scan") and not steps_of(node.definition):
            work = _work(node, flow.shapes.trial())
            yield Candidate("scan", [node], work, partial(_schedule, node, flow.shapes))


def _layout(node: Node, shapes: Shapes) -> _Layout:
    assert node.reduction is not None
    stage, rows, (along,) = node.stage, node.of_kind("spatial"), node.of_kind("scan")
    length, count = shapes.value(along.extent), shapes.count(rows)
    moved = heaviest([*node.stores, *node.loads], node, shapes)
    across = fastest_axis(moved[-1], node, shapes) is not along
    if across and (count >= THREADS * shapes.multiprocessors or length <= THREADS):
        threads = knob(stage, "threads", THREADS, BLOCK_SIZES, shapes)
        return _Layout(Tile(1, 1, knob(stage, "steps", 8, (4, 16, 32), shapes), 1), threads, across)
    if across and count >= 8 * shapes.multiprocessors:
        width = WARP_SIZE if count >= WARP_SIZE * shapes.multiprocessors else 8
        width = knob(stage, "width", width, (8, 16, 32, 64), shapes)
        steps = knob(stage, "steps", _SHARE, (4, 8, 32), shapes)
        return _Layout(Tile(1, _SHARE, steps, 1), width, across)
    lanes = lanes_for(load.dtype for load in moved)
    lanes = 1 if across else shapes.divisor(along.extent, lanes) if rows else lanes
    # A step of several running values is costly, and each that a thread holds takes registers.
    is_wide = len(node.reduction.results) > 1
    if is_wide and not across:
        is_whole = lanes >= _WIDE_LANES // 2 and (not rows or length % _WIDE_LANES == 0)
        lanes = _WIDE_LANES if is_whole else _WIDE_LANES // 2
    lanes = knob(stage, "lanes", lanes, () if across else around(lanes, 1, 16), shapes)
    vectors = max(-(-length // lanes), 1)
    threads = min(power_at_least(vectors), WARP_SIZE)
    most_steps = max(_WIDE_LANES // 2 // lanes, 1) if is_wide else max(_SHARE // lanes, 2)
    steps = clamp(power_at_least(-(-vectors // threads)), 1, most_steps)
    few_rows = count < 8 * shapes.multiprocessors
    most_threads = THREADS if few_rows else THREADS // 2 if is_wide else 2 * THREADS
    warps = clamp(power_at_least(-(-vectors // (threads * steps))), 1, most_threads // WARP_SIZE)
    tile = Tile(lanes, threads, steps, warps)
    if few_rows and length > 4 * tile.length and rows_fit(rows, shapes):
        return _Layout(tuned(stage, replace(tile, steps=2 * steps), shapes), 1, looks_back=True)
    tile = tuned(stage, tile, shapes)
    return _Layout(tile, clamp(THREADS // 2 // (threads * tile.warps), 1, 64))


def _work(node: Node, shapes: Shapes) -> Work:
    assert node.reduction is not None
    layout, rows, along = _layout(node, shapes), node.of_kind("spatial"), node.of_kind("scan")
    tile, order = layout.tile, [*along, *rows] if layout.across else [*rows, *along]
    work, tiles = (
        work_of([Sweep(node, order, tile.lanes)], shapes),
        -(-shapes.count(along) // tile.length),
    )
    shuffles = 0 if layout.across else 3 * tile.threads.bit_length() / tile.lanes
    words = sum(-(-size_in_bytes(var.dtype) // 4) for var in node.reduction.results)
    return replace(
        work,
        instructions=work.instructions + shapes.count(node.axes) * (2 + shuffles) * words,
        blocks=-(-shapes.count(rows) // layout.rows) * (tiles if layout.looks_back else 1),
        threads=layout.rows * tile.threads * tile.warps,
        registers=24 + tile.lanes * tile.steps * words,
        waits=4
        if layout.looks_back
        else tiles * (1.5 if tile.warps > 1 or tile.threads > 1 else 1),
    )


def _schedule(node: Node, shapes: Shapes) -> Stage:
    stage, rows, (along,) = node.stage, node.of_kind("spatial"), node.of_kind("scan")
    layout = _layout(node, shapes)
    arrange(stage, [*rows, along])
    row = fused(stage, rows)
    if layout.across:
        on_grid(stage, row, layout.rows)
        rest, _ = unrolled(stage, along, layout.tile.steps)
        if layout.tile.threads > 1:
            on_threads(stage, rest, layout.tile.threads, "threadIdx.y")
    elif layout.looks_back:
        bind(stage, tiled(stage, along, layout.tile), "blockIdx.x")
        bind(stage, row, "blockIdx.y")
    else:
        tiled(stage, along, layout.tile)
        bind(stage, on_threads(stage, row, layout.rows, "threadIdx.z")[0], "blockIdx.x")
    return stage


def rows_fit(rows: list[Axis], shapes: Shapes) -> bool:
    """Assumes, if the example allows, that blockIdx.y can take all the rows."""
    count = product(axis.extent for axis in rows)
    fits = shapes.knows(count) and shapes.value(count) <= shapes.limits.grid[1]
    if fits:
        shapes.assume(count <= shapes.limits.grid[1])
    return fits
