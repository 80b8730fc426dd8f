"""A contraction on the tensor cores of any GPU from `sm_80` on: `cp.async` feeds `mma.sync`."""

from __future__ import annotations

from tex.auto.contractions.main_loops import Multiplier, Spread
from tex.auto.contractions.matrix_kernels import MatrixKernel
from tex.auto.contractions.tilings import Engine, Frame, Tiling, in_bands
from tex.auto.facts.shapes import clamp
from tex.auto.strategies.steps import arrange, bind, fused
from tex.ir.dtypes import HALVES, size_in_bytes
from tex.ir.tile_operators import SWIZZLE_BYTES
from tex.ir.tiles.matrix_instructions import MATRIX_INSTRUCTIONS
from tex.schedule.stage import Stage
from tex.schedule.threads import thread_axis
from tex.target import WARP_SIZE
from tex.tensor.axis import Axis

MMA = Engine(
    {(128, 128): 1000, (128, 64): 800, (64, 128): 800, (64, 64): 600, (32, 64): 400, (64, 32): 400},
    element_bytes=2,
)


def schedule_warp_tiles(kernel: MatrixKernel) -> None:
    sink, tiling, pick = kernel.sink, kernel.tiling, kernel.shapes.knobs.pick
    # A decoded factor is needed across all columns, which one warp then has.
    across = 1 if kernel.products[0].decoder else 2
    # Pairs of 16-bit results would fill only half of each sector that they are stored to.
    is_staged = kernel.stores_rows and sink.tensors[0].dtype in HALVES
    staging = kernel.staging() if is_staged or kernel.scatters else None
    outer, rows, columns = kernel.sink_frame.tile(sink)
    block = in_bands(sink, outer, len(rows), kernel.name, kernel.shapes)
    if kernel.scatters:
        block = sink.persist(block, thread_axis("blockIdx.x"), 2 * kernel.shapes.multiprocessors)
    else:
        bind(sink, block, "blockIdx.x")
    if staging is not None:
        kernel.copy_out(rows, columns, (WARP_SIZE, across, 4 // across))
        rows, columns = kernel.staged_tile(staging, block, tiling.columns)
    first = staging or sink
    first.bind_fragment(
        *_on_warps(first, fused(first, rows), columns, tiling, tiling.columns, across)[-2:]
    )

    def spread(stage: Stage, frame: Frame, length: int) -> Spread:
        outer, rows, columns = frame.tile(stage, length)
        down, along, strip, i, j = _on_warps(
            stage, fused(stage, rows), columns, tiling, length, across
        )
        arrange(stage, [*outer, down, along, strip, i, j])
        return Spread([*outer, down, along], [strip], i, j)

    size, longest = size_in_bytes(kernel.dtype), kernel.longest_tile(128)
    usual = longest if kernel.products[0].decoder else min(longest, 64)
    terms = pick(f"{kernel.name}.terms", usual // size, [64 // size, 128 // size] * (longest > 64))
    if decoder := kernel.products[0].decoder:
        # A row of packed terms has to fill the narrowest swizzle.
        packed_size = size_in_bytes(kernel.products[0].operands[0].tensor.dtype)
        terms = max(terms, min(SWIZZLE_BYTES) * decoder.packing // packed_size)
    loops = Multiplier(kernel, "mma.sync", "cp.async", spread).loops(block, terms * size)
    staged = tiling.height * tiling.columns * size_in_bytes(sink.tensors[0].dtype) * bool(staging)
    most = (kernel.shapes.limits.shared_bytes - staged) // sum(loop.bytes for loop in loops)
    usual = clamp(most, 1, 3 if terms * size > 64 else 4)
    depth = pick(f"{kernel.name}.depth", usual, [n for n in (3, 4, 5) if n <= most])
    for loop in loops:
        loop.stage.pipeline(loop.step, depth if loop.steps > 1 or len(kernel.products) == 1 else 1)


def _on_warps(
    stage: Stage, rows: Axis, columns: Axis, tiling: Tiling, length: int, across: int
) -> list[Axis]:
    """Four warps, the strips of 16 rows that each has, and the loops of a strip."""
    height = tiling.height * across // 4
    down, along, rows, columns = stage.tile(rows, columns, height, length // across)
    strip, rows = stage.split(rows, factor=MATRIX_INSTRUCTIONS["mma.sync"].rows)
    bind(stage, down, "threadIdx.z")
    bind(stage, along, "threadIdx.y")
    stage.unroll(strip)
    return [down, along, strip, rows, columns]
