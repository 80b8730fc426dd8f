"""The loop over the columns of a stream, with all that is fetched and computed in it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from tex.auto.contractions.operands import (
    Operand,
    Wanted,
    assume_read,
    operand_of,
    shared_tile,
    store_last,
    swizzle_rows,
)
from tex.auto.costs.counting import tensor_bytes
from tex.auto.facts.shapes import Shapes, lanes_for
from tex.auto.strategies.steps import arrange, bind, fused, on_threads, vectorized
from tex.auto.streams.decoding import bytes_for
from tex.auto.streams.inputs import Input, inputs_of
from tex.auto.streams.orders import kept_share, tile_lengths
from tex.auto.streams.roles import Roles, Stream, factors, indices_of, others_of
from tex.auto.streams.tiles import BLOCK_BYTES, Sizes, Tiles, choose_tiles, padded, streamed_terms
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import TRUE, equal
from tex.ir.tile_operators import PATTERN_ROWS, WARPGROUP_SIZE
from tex.ir.tiles.matrix_instructions import HALF_TERMS, OPERAND_TYPES
from tex.ir.visit import loads_in
from tex.schedule.inlining import written_out
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor
from tex.transforms.tiles.tile_classes import data_within, masks_in

# With fewer tiles of columns than these, finding the empty ones beforehand does not pay.
_FEWEST_CLASSIFIED = 8
# Nor does it unless each element of a mask serves so many entries.
_FEWEST_USES = 4
# With so many columns, starting a block for each tile of rows costs little.
_LONG_ROW = 4096


def on_groups(stage: Stage, rows: Sequence[Axis], tiles: Tiles) -> tuple[Axis, Axis]:
    """The loop over warps or warpgroups, and that over the rows of one."""
    group, own = stage.split(fused(stage, rows), factor=tiles.strip)
    bind(stage, group, "threadIdx.y")
    return group, own


class StreamLoops:
    def __init__(self, s: Schedule, stream: Stream, shapes: Shapes) -> None:
        self._schedule, self._stream, self._shapes = s, stream, shapes
        self._leader, frame = stream.folds[-1], stream.frame
        assert frame.columns is not None
        self._roles, self._columns = dict(stream.roles), frame.columns
        self._mask = stream.mask(s, shapes)
        self._inputs = inputs_of(s, stream, self._mask, shapes)
        entries = (each.tensor for each in self._inputs if each.rows and each.follows_columns)
        sizes = Sizes(s, stream, shapes, sum(size_in_bytes(each.dtype) for each in entries))
        tiles = choose_tiles(stream, sizes, kept_share(stream, self._mask, shapes), shapes)
        self.tiles, self._encoded = tiles, sizes.encoded if tiles.resident else {}
        # One warpgroup leaves the tensor cores idle during its arithmetic, so a second block helps.
        has_room = 2 * (sizes.shared_bytes(tiles) + BLOCK_BYTES) <= shapes.limits.shared_bytes
        self.blocks = shapes.multiprocessors * (2 if tiles.groups == 1 and has_room else 1)
        self.differs_by_row = not self._mask.variables.isdisjoint(indices_of(frame.rows))
        # Blocks that start as others end even out lengths that come from data.
        is_long = shapes.count([frame.columns]) >= _LONG_ROW
        is_uneven = not self._mask.pure and (is_long or shapes.count(frame.rows) <= tiles.rows[-1])
        order = "launched" if is_uneven or not tiles.has_producers else "persistent"
        options = ["launched", "persistent"] if tiles.has_producers else []
        self.persists = (
            shapes.knobs.pick(f"{self._leader.name}.blocks", order, options) != "launched"
        )
        self._settle_sizes()
        self._classify()

    def grows(self) -> bool:
        """Whether the mask leaves the last rows at least as many columns as the first."""
        tile = self.tiles.rows[-1], self.tiles.columns
        lengths = tile_lengths(self._stream, self._mask, *tile, self._shapes)
        return lengths[:1] <= lengths[-1:]

    def sharing(self) -> float:
        """How many members of the batch have the same right factors, as grouped heads do."""
        s, shapes, table = self._schedule, self._shapes, self._stream.tables[0]
        needed = shapes.count([*self._stream.frame.batch, self._columns, table.root_axes[-1]])
        tensors = map(s.tensor_read_by, loads_in([factors(s, table)[1]]))
        held = (tensor_bytes(each, shapes) / size_in_bytes(each.dtype) for each in tensors)
        return needed / max(max(held, default=0), 1)

    def _settle_sizes(self) -> None:
        """What a block holds whole has a fixed length, and whole tiles need no test at the edge."""
        shapes, stream = self._shapes, self._stream
        for stage in stream.stages:
            own = others_of(stage, self._roles[stage].shared)
            for axis in own + stage.root_axes[-1:] * (
                stage in stream.tables and self.tiles.resident > 0
            ):
                shapes.fix(axis.extent)
        extent, length = shapes.analyzer.simplify(self._columns.extent), self.tiles.columns
        if shapes.knows(extent) and shapes.value(extent) % length == 0:
            page = math.gcd(length, *shapes.analyzer.poly(extent).terms.values())
            shapes.assume(equal(shapes.analyzer.simplify(extent // page) % (length // page), 0))

    def _classify(self) -> None:
        s, masked = self._schedule, dict[Hashable, tuple[list[Stage], dict[Axis, int]]]()
        if self._shapes.count([self._columns]) < _FEWEST_CLASSIFIED * self.tiles.columns:
            return
        for stage in self._stream.formulas:
            roles = self._roles[stage]
            assert roles.columns is not None
            lengths = dict(
                zip((*roles.rows, roles.columns), (*self.tiles.rows, self.tiles.columns))
            )
            masks = masks_in(written_out(s, stage, self._shapes.analyzer))
            data = [load for mask in masks for load in data_within(mask, lengths)]
            read = sum(self._shapes.value(load.buffer.element_count) for load in data)
            # A test of the table's own entries cannot be made beforehand.
            is_given = not any(s.stage_read_by(load) in self._stream.stages for load in data)
            if is_given and 0 < _FEWEST_USES * read <= self._shapes.count(stage.spatial_axes):
                dims = tuple(map(stage.spatial_axes.index, lengths))
                masked.setdefault(dims, ([], lengths))[0].append(stage)
        for stages, lengths in masked.values():
            s.classify_tiles(stages, lengths)
        if masked:
            # That step writes out the formulas that were inlined.
            self._inputs = inputs_of(s, self._stream, self._mask, self._shapes)

    def place(self, sink: Stage, tile: Axis) -> None:
        """Computes the folds at the loop `tile` of the `sink`."""
        s, stream, tiles, leader = self._schedule, self._stream, self.tiles, self._leader
        operands, widened = self._operands(), list[Stage]()
        for stage, tensor in self._encoded.items():
            operands[stage, 1], wide = self._widened(stage, tensor)
            widened.append(wide)
        steps = {stage: self._fold(stage) for stage in stream.folds}
        step = steps[leader]
        for stage in stream.folds:
            stage.compute_at(sink, tile)
            if stage is not leader:
                stage.compute_with(leader, step)
        for stage in widened:
            stage.compute_at(leader, step)
        for stage in stream.formulas:
            stage.compute_at(leader, step)
            stage.bind_fragment(*self._entries(stage))
        inner = {stage: self._table(stage, step) for stage in stream.tables}
        engine, pipelines = "tma" if tiles.has_producers else "cp.async", {}
        for (stage, number), copy in operands.items():
            site, depth = (leader, step), tiles.depth if tiles.resident else 2
            if stage in inner and not tiles.resident:
                site, depth = (stage, inner[stage]), tiles.depth
            elif number == 0:
                site, depth = (sink, tile), tiles.resident if self.persists else 1
            copy.compute_at(*site)
            copy.copy_with(engine)
            pipelines[site] = depth
        for each in self._inputs:
            if not each.follows_columns:
                self._read_ahead(each).compute_at(sink, tile)
                continue
            copy = s[s.cache_read(each.tensor, "shared", each.readers)]
            copy.compute_at(leader, step)
            if math.prod(tiles.rows[n] for n in each.followed) % PATTERN_ROWS == 0:
                swizzle_rows(copy, tiles.columns)
            copy.copy_with(engine)
            pipelines.setdefault((leader, step), 2)
        for (stage, axis), depth in pipelines.items():
            stage.pipeline(axis, depth)
            if tiles.has_producers:
                stage.specialize_warps(axis)
        if self._mask is not TRUE:
            leader.skip_empty(step)
        if tiles.overlaps:
            leader.overlap_products(step)
        if tiles.has_producers and tiles.resident and tiles.groups > 1:
            leader.take_turns(step)

    def _read_ahead(self, found: Input) -> Stage:
        """Each thread keeps the values of its rows."""
        stage = self._schedule[self._schedule.cache_read(found.tensor, "local", found.readers)]
        if found.rows:
            pairs = zip(found.rows, self.tiles.rows, strict=True)
            rows = [stage.split(stage.spatial_axes[dim], factor=n)[1] for dim, n in pairs]
            arrange(stage, [*others_of(stage, rows), *rows])
            stage.bind_fragment(on_groups(stage, rows, self.tiles)[1])
        return stage

    def _operands(self) -> dict[tuple[Stage, int], Stage]:
        """Each shared tile, by its first reader and the number of its factor there."""
        s, stream, tiles, shapes = self._schedule, self._stream, self.tiles, self._shapes
        alike: dict[Hashable, tuple[Operand, int, int, list[Stage]]] = {}
        for stage in (*stream.tables, *stream.products):
            roles, dtype = self._roles[stage], factors(s, stage)[1].dtype
            assert roles.columns is not None
            own = stage.root_axes[-1] if roles.width is None else roles.width
            whole, columns = (
                {own: padded(shapes.count([own]), dtype)},
                {roles.columns: tiles.columns},
            )
            sides = {1: whole | columns}
            if roles.width is None:
                terms = whole if tiles.resident else {own: streamed_terms(dtype)}
                sides = {
                    0: dict(zip(roles.rows, tiles.rows, strict=True)) | terms,
                    1: columns | terms,
                }
            for number, lengths in sides.items():
                if number and stage in self._encoded:
                    continue
                operand = operand_of(
                    s, Wanted(stage, number, lengths, True, len(lengths) == 2), shapes
                )
                row = [*lengths.values()][[*operand.across, operand.inner].index(operand.fastest)]
                # Two products that read the same elements in each iteration share one tile.
                read = stream.read_by(s, stage, number)
                key: Hashable = (
                    (read, operand.fastest, row) if number and tiles.resident else (stage, number)
                )
                alike.setdefault(key, (operand, row, number, []))[-1].append(stage)
        return {
            (readers[0], number): shared_tile(s, operand, readers, row)
            for operand, row, number, readers in alike.values()
        }

    def _widened(self, stage: Stage, tensor: Tensor) -> tuple[Stage, Stage]:
        """The shared tiles of its right factor: of bytes, and the one that all threads fill."""
        s, roles, tiles = self._schedule, self._roles[stage], self.tiles
        assert roles.columns is not None
        own = [roles.columns, stage.root_axes[-1] if roles.width is None else roles.width]
        assume_read(stage, factors(s, stage)[1], self._shapes)
        tile, length = s[s.cache_factor(stage, 1, "shared")], self._shapes.count(own[1:])
        dims = [factors(s, stage)[1].args.index(axis.index) for axis in own]
        fetched = bytes_for(s, tile, tensor, dims)
        *others, columns, feature = store_last(tile, dims)
        swizzle_rows(tile, length)
        outer, columns = tile.split(columns, factor=tiles.columns)
        arrange(tile, [*others, outer, columns, feature])
        rest, _ = vectorized(tile, tile.fuse(columns, feature), lanes_for([tile.tensors[0].dtype]))
        rest, _ = on_threads(tile, rest, WARPGROUP_SIZE)
        tile.unroll(on_threads(tile, rest, tiles.groups, "threadIdx.y")[0])
        return fetched, tile

    def _rows(self, stage: Stage, inner: Sequence[Axis]) -> tuple[Axis, Axis, Axis]:
        """One loop for all spatial axes outside of a tile, the groups, and the rows of a group."""
        pairs = zip(self._roles[stage].rows, self.tiles.rows, strict=True)
        rows = [stage.split(axis, factor=length)[1] for axis, length in pairs]
        outside = others_of(stage, [*rows, *inner])
        arrange(stage, [*outside, *rows, *inner])
        return (fused(stage, outside), *on_groups(stage, rows, self.tiles))

    def _entries(self, stage: Stage) -> tuple[Axis, Axis]:
        """The rows and the columns of a group's part of a table."""
        roles: Roles = self._roles[stage]
        assert roles.columns is not None
        halves = [a for a in others_of(stage, roles.shared) if self._shapes.count([a]) > 1]
        _, columns = stage.split(roles.columns, factor=self.tiles.columns)
        _, group, rows = self._rows(stage, [*halves, columns])
        arrange(stage, [group, *halves, rows, columns])
        for axis in halves:
            stage.unroll(axis)
        return rows, columns

    def _table(self, stage: Stage, step: Axis) -> Axis:
        """Gives its loop over tiles of terms."""
        dtype, terms = factors(self._schedule, stage)[0].dtype, stage.root_axes[-1]
        length = padded(self._shapes.count([terms]), dtype)
        tile, within = stage.split(
            terms, factor=length if self.tiles.resident else streamed_terms(dtype)
        )
        instruction, term = stage.split(within, factor=OPERAND_TYPES[dtype].terms)
        rows, columns = self._entries(stage)
        arrange(stage, [tile, instruction, rows, columns, term])
        stage.unroll(instruction)
        stage.tensorize(rows, self.tiles.instruction)
        stage.compute_at(self._leader, step)
        return tile

    def _fold(self, stage: Stage) -> Axis:
        """Gives its loop over tiles of columns."""
        roles = self._roles[stage]
        assert roles.columns is not None
        halves = others_of(stage, roles.shared, "reduce")
        step, columns = stage.split(roles.columns, factor=self.tiles.columns)
        if roles.width is None:
            outside, group, rows = self._rows(stage, [])
            arrange(stage, [outside, group, *roles.outer, step, rows, columns])
            stage.bind_fragment(rows, columns)
            return step
        _, width = stage.split(
            roles.width, factor=padded(self._shapes.count([roles.width]), "float16")
        )
        instruction, term = stage.split(columns, factor=HALF_TERMS)
        outside, group, rows = self._rows(stage, [width])
        arrange(
            stage, [outside, group, *roles.outer, step, *halves, instruction, rows, width, term]
        )
        for axis in (*halves, instruction):
            stage.unroll(axis)
        stage.tensorize(rows, self.tiles.instruction)
        return step
