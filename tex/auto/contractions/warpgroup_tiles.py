"""A contraction on Hopper: persistent blocks, in which TMA feeds wgmma and stores the results."""

from __future__ import annotations

from tex.auto.contractions.main_loops import MainLoop, Multiplier, Spread
from tex.auto.contractions.matrix_kernels import MatrixKernel, RowValues
from tex.auto.contractions.operands import has_aligned_rows
from tex.auto.contractions.tilings import Engine, Frame, in_bands
from tex.auto.strategies.steps import arrange, bind, fused
from tex.ir.dtypes import size_in_bytes
from tex.ir.tile_operators import MOST_MAP_DIMENSIONS, SWIZZLE_BYTES, WARPGROUP_SIZE
from tex.ir.tiles.matrix_instructions import MATRIX_INSTRUCTIONS
from tex.schedule.stage import Stage
from tex.schedule.threads import thread_axis
from tex.target import VECTOR_BYTES, WARP_SIZE
from tex.tensor.axis import Axis

_PEAK = 2048
# Narrow instructions wait for shared memory, and so does a single warpgroup.
WGMMA = Engine(
    {
        (height, width): _PEAK * width / max(width, 32 + width * 0.8) * (1 if height > 64 else 0.9)
        for height in (128, 256, 64)
        for width in (256, 192, 128, 64, 32, 16)
        if height * width <= 128 * 256
    },
    element_bytes=2,
)
# A wgmma with a factor from registers holds up all other arithmetic for 32 cycles or more. For few
# columns, single warps therefore multiply what they have decoded, and any number of them can.
_MOST_WARP_COLUMNS = 16
DECODING = Engine(
    dict(WGMMA.decoding().only((64, 128, 256), (32, 64, 128)).rates)
    | {
        (height, width): min(height / 5, 32) * width * 48 / (32 + width)
        for height in range(256, 32, -32)
        for width in (16, 8)
    },
    element_bytes=1,
)
_STAGING_SLOT_BYTES = 16 * 1024
_BARRIER_BYTES = 256
_MOST_ROW_VECTOR_BYTES = 2560
_DEEPEST = 12
# The narrowest swizzle, in bytes.
_SHORTEST_ROW = min(SWIZZLE_BYTES)


def schedule_warpgroup_tiles(kernel: MatrixKernel) -> None:
    sink, tiling, name, shapes = kernel.sink, kernel.tiling, kernel.name, kernel.shapes
    part = _staged_columns(kernel)
    vectors = [] if kernel.alternates else _row_vectors(kernel)
    values = [_read_ahead(kernel, each) for each in kernel.row_values]
    staging = kernel.staging() if part else None
    outer, rows, columns = kernel.sink_frame.tile(sink)
    shared_side = _pair_up(kernel, outer)
    tile = in_bands(sink, outer, len(rows), name, shapes)
    blocks = max(shapes.multiprocessors // (1 if shared_side is None else 2), 1)
    tile = sink.persist(tile, thread_axis("blockIdx.y"), blocks)

    def spread(stage: Stage, frame: Frame, length: int) -> Spread:
        outer, rows, columns = frame.tile(stage, length)
        group, strip, i = _on_warpgroups(kernel, stage, rows)
        return Spread([*outer, group], [strip], i, columns)

    multiplier = Multiplier(kernel, _instruction(kernel), "tma", spread)
    loops = multiplier.loops(tile, _term_bytes(kernel))
    late = [multiplier.late(each, tile, part) for each in kernel.products if each.is_late]
    slots = 2 * (2 if kernel.alternates else 1)
    taken = slots * part * tiling.height * size_in_bytes(sink.tensors[0].dtype) + _BARRIER_BYTES
    taken += 2 * sum(each.bytes for each in late)
    _pipeline(kernel, loops, shapes.limits.shared_bytes - taken - _MOST_ROW_VECTOR_BYTES)
    for stage in values:
        stage.compute_at(sink, tile)
    if shared_side is not None:
        loops[-1].tiles[shared_side].multicast(thread_axis("blockIdx.x"))
    if kernel.alternates:
        sink.alternate_warpgroups(tile)

    for vector in vectors:
        vector.compute_at(sink, tile)
        vector.copy_with("tma")
    if vectors or late:
        sink.pipeline(tile, 2)
        sink.specialize_warps(tile)
    if staging is None:
        sink.bind_fragment(_on_warpgroups(kernel, sink, rows)[-1], columns)
    else:
        _store_through(kernel, staging, rows, columns, part)


def _term_bytes(kernel: MatrixKernel) -> int:
    """Of a step of the right factor. A decoded operand comes in whole lines of memory."""
    tiling, size, product = kernel.tiling, size_in_bytes(kernel.dtype), kernel.products[0]
    if product.decoder is not None:
        line = 128 // size_in_bytes(product.operands[0].tensor.dtype) * product.decoder.packing
        return max(kernel.longest_tile(min(line, 256) * size), _SHORTEST_ROW * line // 128 * size)
    longest = kernel.longest_tile(256)
    has_room = tiling.height + tiling.columns * len(kernel.products) <= 256 and longest > 128
    options = [128 // size, 256 // size] if has_room and not kernel.total else []
    return (
        kernel.shapes.knobs.pick(f"{kernel.name}.terms", min(longest, 128) // size, options) * size
    )


def _pipeline(kernel: MatrixKernel, loops: list[MainLoop], room: int) -> None:
    """The longest loop gets as many slots as fit, after two for each of the others."""
    *short, longest = sorted(loops, key=lambda loop: loop.steps)
    most = min((room - 2 * sum(each.bytes for each in short)) // longest.bytes, _DEEPEST)
    depth = kernel.shapes.knobs.pick(
        f"{kernel.name}.depth", most, [n for n in (4, 6, 8) if n < most]
    )
    for loop in loops:
        loop.stage.pipeline(loop.step, depth if loop is longest else 2)
        loop.stage.specialize_warps(loop.step)


def _instruction(kernel: MatrixKernel) -> str:
    is_narrow = kernel.products[0].decoder and kernel.tiling.columns <= _MOST_WARP_COLUMNS
    return "mma.sync" if is_narrow else "wgmma"


def _warpgroups(kernel: MatrixKernel) -> int:
    """Those that share a tile, or the warps. More of them hide the work of decoding better."""
    strips = kernel.tiling.height // MATRIX_INSTRUCTIONS[_instruction(kernel)].rows
    if _instruction(kernel) == "mma.sync":
        # Two strips share the reads of the right factor, if that leaves the schedulers even.
        decoder = kernel.products[0].decoder
        usual = 2 if strips > 12 and decoder and decoder.packing > 1 else 1
        return strips // kernel.shapes.knobs.pick(f"{kernel.name}.strips", usual, [1, 2])
    return min(strips, 1 if kernel.alternates else 4 if kernel.products[0].decoder else 2)


def _on_warpgroups(kernel: MatrixKernel, stage: Stage, rows: list[Axis]) -> tuple[Axis, Axis, Axis]:
    """Loops over the warpgroups, over the strips that each has, and over a strip's rows."""
    count, all_rows = _warpgroups(kernel), fused(stage, rows)
    height = MATRIX_INSTRUCTIONS[_instruction(kernel)].rows
    if kernel.total is None:
        group, own = stage.split(all_rows, factor=kernel.tiling.height // count)
        strip, own = stage.split(own, factor=height)
    else:
        # The strips that are multiplied at the same time have to be neighbours.
        strip, own = stage.split(all_rows, factor=count * height)
        group, own = stage.split(own, factor=height)
        stage.reorder(group, strip)
    bind(stage, group, "threadIdx.y")
    stage.unroll(strip)
    return group, strip, own


def _pair_up(kernel: MatrixKernel, outer: list[Axis]) -> int | None:
    """Makes clusters of two neighbouring tiles, if a knob says so. Gives the operand they share."""
    count, rows = (
        kernel.shapes.count,
        range(len(outer) - len(kernel.tiling.rows) - 1, len(outer) - 1),
    )
    places = {"rows": list(rows), "columns": [len(outer) - 1]}
    even = {side: [n for n in each if count([outer[n]]) % 2 == 0] for side, each in places.items()}
    # Each block fetches half of the shared tile, in whole groups of eight rows.
    options = [side for side in even if even[side] and kernel.tiling.columns >= 128]
    if len(kernel.products) > 1 or kernel.products[0].decoder or kernel.scatters:
        return None
    side = kernel.shapes.knobs.pick(f"{kernel.name}.cluster", "none", options)
    if side == "none":
        return None
    place = even[side][-1]
    outer[place], pair = kernel.sink.split(outer[place], factor=2)
    arrange(kernel.sink, [pair, *outer])
    bind(kernel.sink, pair, "blockIdx.x")
    return int(side == "rows")


def _staged_columns(kernel: MatrixKernel) -> int:
    """How many columns at a time leave through shared memory; 0 if none do."""
    (tensor,), tiling = kernel.sink.tensors, kernel.tiling
    size = size_in_bytes(tensor.dtype)
    # Along a column, a warp's own stores fill whole sectors only with results of 32 bits.
    transposes = kernel.column_run is not None and size == 2 and not kernel.products[0].decoder
    transposes &= tiling.rows[-1] * size >= VECTOR_BYTES
    has_rows = kernel.stores_rows and size in (2, 4) and _instruction(kernel) == "wgmma"
    if not (has_rows or transposes or kernel.scatters):
        return 0
    widest = min(tiling.columns & -tiling.columns, max(SWIZZLE_BYTES) // size)
    return min(widest, _STAGING_SLOT_BYTES // (tiling.height * size))


def _row_vectors(kernel: MatrixKernel) -> list[Stage]:
    """A bias and its like come with the operands, so that the epilogue does not wait for them."""
    s, room, stages = kernel.schedule, _MOST_ROW_VECTOR_BYTES, []
    for tensor, readers in kernel.row_vectors.items():
        needed = 2 * max(kernel.tiling.columns * size_in_bytes(tensor.dtype), 128)
        if needed <= room and has_aligned_rows(tensor, kernel.shapes):
            room -= needed
            stages.append(s[s.cache_read(tensor, "shared", readers)])
    return stages


def _read_ahead(kernel: MatrixKernel, values: RowValues) -> Stage:
    """Each thread reads those of its rows before the products start."""
    stage = kernel.schedule[kernel.schedule.cache_read(values.tensor, "local", values.readers)]
    if not values.dims:
        return stage
    pairs = zip(values.dims, kernel.tiling.rows, strict=True)
    rows = [stage.split(stage.spatial_axes[dim], factor=length)[1] for dim, length in pairs]
    arrange(stage, [*(leaf for leaf in stage.leaves if leaf not in set(rows)), *rows])
    stage.bind_fragment(_on_warpgroups(kernel, stage, rows)[-1])
    return stage


def _store_through(
    kernel: MatrixKernel, staging: Stage, rows: list[Axis], columns: Axis, width: int
) -> None:
    sink = kernel.sink
    part, columns = sink.split(columns, factor=width)
    arrange(sink, [part, *rows, columns])
    sink.unroll(part)
    if (
        kernel.stores_vectors
        and kernel.stores_boxes
        and not kernel.scatters
        and len(sink.spatial_axes) <= MOST_MAP_DIMENSIONS
    ):
        sink.copy_with("tma", rows[0])
        sink.pipeline(part, 2)
    else:
        threads = WARPGROUP_SIZE if _instruction(kernel) == "wgmma" else WARP_SIZE
        kernel.copy_out(rows, columns, (threads, _warpgroups(kernel)))
    for product in (each for each in kernel.products if each.is_late):
        product.stage.compute_at(sink, part)
    rows, columns = kernel.staged_tile(staging, part, width)
    staging.bind_fragment(_on_warpgroups(kernel, staging, rows)[-1], columns)
