"""The loops over the terms of a tile on tensor cores, with the operands that each step fetches."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from tex.auto.contractions.matrix_kernels import MatrixKernel, TiledProduct
from tex.auto.contractions.operands import (
    Operand,
    factor_of,
    shared_tile,
)
from tex.auto.contractions.scales import NO_SCALES, Scales, shared_scales
from tex.auto.contractions.tilings import Frame
from tex.auto.facts.shapes import clamp, power_at_least
from tex.auto.strategies.steps import arrange, fused
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Expr, Var
from tex.ir.tiles.matrix_instructions import OPERAND_TYPES
from tex.ir.visit import substitute
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis

# So many terms of a decoded operand are in registers at a time, where those are scarce.
_DECODED_TERMS = 64


@dataclass(frozen=True)
class Spread:
    """The loops of a tile that is spread over a block: `outer` ones, and a thread group's."""

    outer: list[Axis]
    strips: list[Axis]
    rows: Axis
    columns: Axis


@dataclass(frozen=True)
class MainLoop:
    """Each iteration of `step` fetches the `tiles`, left operands first, which take `bytes`."""

    stage: Stage
    step: Axis
    tiles: list[Stage]
    bytes: int
    steps: int


@dataclass(frozen=True)
class Multiplier:
    """`spread` takes a stage, its frame and the length of its columns."""

    kernel: MatrixKernel
    instruction: str
    engine: str
    spread: Callable[[Stage, Frame, int], Spread]

    def loops(self, site: Axis, term_bytes: int) -> list[MainLoop]:
        """Computes the sums at this loop of the sink. Products over equal terms share a loop."""
        kernel, alike = self.kernel, dict[Hashable, list[TiledProduct]]()
        if kernel.total is not None:
            return self._in_blocks(site)
        for product in (each for each in kernel.products if not each.is_late):
            extents = (axis.extent for axis in product.stage.leaves if axis.kind == "reduce")
            key = product.operands[1].tensor.dtype, *map(kernel.shapes.analyzer.simplify, extents)
            alike.setdefault(key, []).append(product)
            product.stage.compute_at(kernel.sink, site)
        found = []
        for leader, *followers in alike.values():
            dtype, count = leader.operands[1].tensor.dtype, kernel.shapes.count([leader.inner])
            length = term_bytes // size_in_bytes(dtype)
            if len(alike) > 1:
                length = clamp(power_at_least(count), OPERAND_TYPES[dtype].terms, length)
            tiles = self._tiles([leader, *followers], length)
            scales = NO_SCALES
            if leader.decoder is not None:
                frame, stage = self._decoded_frame(leader), leader.decoder.stage
                scales = self._scales(stage, frame, stage.spatial_axes[frame.column], length)
            steps = self._multiply(leader, length, scales.steps)
            for each in followers:
                self._multiply(each, length)
                each.stage.compute_with(leader.stage, steps[-1])
            if leader.skips:
                leader.stage.skip_empty(steps[-1])
            found += self._fetching(leader.stage, steps, tiles, scales)
        return found

    def late(self, product: TiledProduct, site: Axis, width: int) -> MainLoop:
        """Multiplies all terms at once for `width` columns. Its operands come at this loop."""
        kernel, terms = self.kernel, OPERAND_TYPES[product.operands[1].tensor.dtype].terms
        length = -(-kernel.shapes.count([product.inner]) // terms) * terms
        kernel.shapes.fix(product.inner.extent)
        tiles = self._tiles([product], length)
        part = replace(product.frame, tiling=replace(product.frame.tiling, columns=width))
        self._multiply(replace(product, frame=part), length)
        return self._fetching(kernel.sink, [site], tiles, NO_SCALES)[0]

    def _scales(self, stage: Stage, frame: Frame, inner: Axis, terms: int) -> Scales:
        kernel, row = self.kernel, stage.spatial_axes[frame.rows[0]]
        if self.engine != "tma" or len(frame.rows) > 1 or kernel.scatters:
            return NO_SCALES
        tile = frame.tiling.height, terms
        return shared_scales(kernel.schedule, stage, row, inner, tile, kernel.shapes)

    def _in_blocks(self, site: Axis) -> list[MainLoop]:
        """Each strip's block of terms is summed by itself, and then added to the total."""
        kernel, (product,) = self.kernel, self.kernel.products
        assert kernel.total is not None
        (total, frame), terms = kernel.total, OPERAND_TYPES[kernel.dtype].terms
        length = -(-kernel.shapes.count([product.inner]) // terms) * terms
        kernel.shapes.fix(product.inner.extent)
        tiles = self._tiles([product], length)
        blocks = [axis for axis in total.leaves if axis.kind == "reduce"]
        for axis in blocks if product.decoder else ():
            kernel.shapes.fix(axis.extent)
        scales = self._scales(total, frame, blocks[0], 1) if len(blocks) == 1 else NO_SCALES
        own = self.spread(total, frame, frame.tiling.columns)
        arrange(total, [*own.outer, *blocks, *own.strips, own.rows, own.columns])
        steps = _in_spans(total, fused(total, blocks), scales.steps)
        total.bind_fragment(own.rows, own.columns)
        total.compute_at(kernel.sink, site)
        by_strip = self.instruction == "wgmma" and len(frame.rows) == 1
        if by_strip:
            rows = (frame.tiling.height // kernel.shapes.count(own.strips),)
            strip = replace(product.frame, tiling=replace(frame.tiling, rows=rows))
            product = replace(product, frame=strip)
        self._multiply(product, length)
        product.stage.compute_at(total, own.strips[-1] if by_strip else steps[-1])
        return self._fetching(total, steps, tiles, scales)

    def _fetching(
        self, stage: Stage, steps: list[Axis], tiles: dict[Stage, int], scales: Scales
    ) -> list[MainLoop]:
        """The scales come at the first of the `steps`, and the operands at the last."""
        count, size = self.kernel.shapes.count(steps), sum(tiles.values())
        loops = [MainLoop(stage, steps[0], [*tiles, *scales.tiles], size + scales.bytes, count)]
        if len(steps) > 1:
            loops = [
                MainLoop(stage, steps[0], scales.tiles, scales.bytes, 0),
                MainLoop(stage, steps[1], list(tiles), size, count),
            ]
        for loop in loops:
            for tile in loop.tiles:
                tile.compute_at(stage, loop.step)
                tile.copy_with(self.engine)
        return loops

    def _multiply(self, product: TiledProduct, length: int, span: int = 1) -> list[Axis]:
        """Gives the loop over steps of `length` terms, cut into spans of so many."""
        stage = product.stage
        terms = OPERAND_TYPES[product.operands[1].tensor.dtype].terms
        own = self.spread(stage, product.frame, product.frame.tiling.columns)
        step, within = product.term_loops(length)
        parts, steps = [], _in_spans(stage, step, span)
        if product.decoder is not None:
            has_room = self.instruction == "mma.sync" and self.engine == "tma"
            count = length if has_room else min(length, _DECODED_TERMS)
            part, within = stage.split(within, factor=count)
            parts = [part]
            self._decode(product.decoder.stage, product, count)
            product.decoder.stage.compute_at(stage, part)
        instruction, term = stage.split(within, factor=terms)
        inner = [*own.strips, own.rows, own.columns, term]
        arrange(stage, [*own.outer, *steps, *parts, instruction, *inner])
        for axis in (*parts, instruction):
            stage.unroll(axis)
        stage.tensorize(own.rows, self.instruction)
        return steps

    def _decode(self, factor: Stage, product: TiledProduct, length: int) -> None:
        own = self.spread(factor, self._decoded_frame(product), length)
        factor.bind_fragment(own.rows, own.columns)

    def _decoded_frame(self, product: TiledProduct) -> Frame:
        read = factor_of(self.kernel.schedule, product.stage, product.left)
        axes = product.stage.spatial_axes
        rows = tuple(read.args.index(axes[dim].index) for dim in product.frame.rows)
        return Frame(rows, read.args.index(product.inner.index), product.frame.tiling)

    def _tiles(self, products: list[TiledProduct], terms: int) -> dict[Stage, int]:
        """Their shared tiles, with the bytes of each. Those that read the same one share it."""
        s, tiling = self.kernel.schedule, self.kernel.tiling
        tiles: dict[Stage, int] = {}
        for side, length in enumerate((tiling.height, tiling.columns)):
            readers: dict[Hashable, tuple[Operand, int, list[Stage]]] = {}
            for product in products:
                operand, decoder = product.operands[side], None if side else product.decoder
                read = factor_of(s, product.stage, product.left ^ side)
                key = operand, substitute(read, _by_position(product.stage))
                count = terms // decoder.packing if decoder else terms
                readers.setdefault(key, (operand, count, []))[2].append((decoder or product).stage)
            for operand, count, stages in readers.values():
                tile = shared_tile(
                    s, operand, stages, count if operand.runs_along_terms else length
                )
                tiles[tile] = length * count * size_in_bytes(operand.tensor.dtype)
        return tiles


def _in_spans(stage: Stage, step: Axis, span: int) -> list[Axis]:
    return list(stage.split(step, factor=span)) if span > 1 else [step]


_POSITIONS = [Var(f"axis{number}") for number in range(64)]


def _by_position(stage: Stage) -> dict[Var, Expr]:
    return dict(zip((axis.index for axis in stage.root_axes), _POSITIONS, strict=False))
