"""The intrinsics for tensor cores and asynchronous copies. Each is one GPU instruction.

Operands in capitals are constants. A `place` is an `Address`, and the first of its elements.

A *swizzle* of 32, 64 or 128 bytes moves byte `b` of a buffer to `b ^ (b >> 7) % (S / 16) << 4`,
where `S` is that width. `tma_load`, `tma_store` and `wgmma` apply it themselves, and so take
places as they are before it. Their buffers start at a multiple of `8 * S` bytes, and of 128.
"""

from __future__ import annotations

from dataclasses import dataclass

from tex.target import DEFAULT_ARCH, Target

# The type of what `tensor_map` gives.
TENSOR_MAP = "tensor_map"
SWIZZLE_BYTES = (32, 64, 128)
# A swizzle's pattern repeats after so many rows.
PATTERN_ROWS = 8
# A swizzle moves pieces of this size, and so do the copies.
CHUNK_BYTES = 16
# All 32 banks once. A swizzle's pattern changes from one such line to the next.
LINE_BYTES = 128
WARPGROUP_SIZE = 128
# That can take turns: each needs named barriers of its own.
MOST_WARPGROUPS = 4
# Of a tensor map: its dimensions, and the elements of its box along each.
MOST_MAP_DIMENSIONS = 5
LONGEST_BOX_SIDE = 256
# Coordinates have 32 bits, and tiles overhang.
LONGEST_MAP_EXTENT = 2**30
# Of a box in shared memory, in bytes.
TMA_ALIGNMENT = 128
# A block's registers, and the multiple in which its threads take and give them.
BLOCK_REGISTERS = 65_536
REGISTER_STEP = 8


@dataclass(frozen=True)
class TileOperator:
    """`arch` is the first that has it."""

    arch: str
    meaning: str
    dtype: str = "void"

    @property
    def is_in_later_archs(self) -> bool:
        """An `arch` that ends in "a" is the only one that has it."""
        return not self.arch.endswith("a")

    def runs_on(self, target: Target) -> bool:
        """Whether the GPU that `target` names or simulates has it."""
        if self.is_in_later_archs:
            return target.capability >= Target(f"cuda -arch={self.arch}").capability
        return (target.arch or DEFAULT_ARCH) == self.arch


TILE_OPERATORS: dict[str, TileOperator] = {
    # A thread's own copies. Others see them after its wait and then a barrier.
    "copy_async": TileOperator(
        "sm_80",
        "copy_async(shared_place, global_place, bytes): starts to fill 16 aligned bytes, with so"
        " many from the source and then zeros; for 0 bytes the source can be anywhere",
    ),
    "copy_commit": TileOperator("sm_80", "copy_commit(): closes a group of the thread's copies"),
    "copy_wait": TileOperator("sm_80", "copy_wait(N): until at most its last N groups are open"),
    # All 32 lanes take part. With g = lane / 4 and c = lane % 4 * 2, a lane holds the elements
    # (g, c) and (g, c + 1) of each 8 by 8 matrix.
    "ldmatrix": TileOperator(
        "sm_80",
        "ldmatrix(local_place, shared_place, COUNT, TRANSPOSED): loads 1, 2 or 4 matrices of 8"
        " rows; lane 8 * m + r names the 16 aligned bytes of row r of matrix m",
    ),
    "mma": TileOperator(
        "sm_80",
        "mma(sums, a, b): adds a (16 rows) times b (8 columns), over 32 bytes of terms, to the"
        " sums; the local places hold 4, 4 and 2 registers, as mma.sync.m16n8.row.col has them",
    ),
    # A barrier is a shared uint64. A phase ends when all arrivals and expected bytes are in.
    "mbarrier_init": TileOperator("sm_90", "mbarrier_init(place, ARRIVALS)"),
    "mbarrier_arrive": TileOperator("sm_90", "mbarrier_arrive(place)"),
    "mbarrier_arrive_at": TileOperator(
        "sm_90", "mbarrier_arrive_at(place, rank): arrives in this block of the cluster"
    ),
    "mbarrier_expect": TileOperator(
        "sm_90", "mbarrier_expect(place, bytes): expects so many more bytes, and arrives"
    ),
    "mbarrier_wait": TileOperator(
        "sm_90",
        "mbarrier_wait(place, parity): until the number of the open phase, from 0, has the"
        " other parity",
    ),
    "fence_mbarrier_init": TileOperator(
        "sm_90", "fence_mbarrier_init(): before the barrier that hands new mbarriers to their users"
    ),
    "fence_async": TileOperator(
        "sm_90",
        "fence_async(): in each thread whose stores or copy_async fill what tma_store or wgmma"
        " reads, before the barrier between the two",
    ),
    "named_barrier": TileOperator(
        "sm_75",
        "named_barrier(number, THREADS): one of the barriers 1 to 15, for so many threads in whole"
        " warps",
    ),
    "named_arrive": TileOperator(
        "sm_75", "named_arrive(number, THREADS): counts at that barrier, and does not wait"
    ),
    "tensor_map": TileOperator(
        "sm_90",
        "tensor_map(global_place, SWIZZLE, extent, stride, BOX, ...): describes 1 to 5 dimensions,"
        " the fastest first, with strides in elements; it stands only as the value of a let,"
        " the host computes it, and a swizzle of 0 is none",
        TENSOR_MAP,
    ),
    "tma_load": TileOperator(
        "sm_90",
        "tma_load(shared_place, map, barrier, BLOCKS, coordinates...): starts to copy a box, with"
        " zeros outside the tensor, and counts its bytes on the barrier; unless the mask BLOCKS is"
        " 0, it does so in each of these blocks of the cluster",
    ),
    "tma_store": TileOperator(
        "sm_90",
        "tma_store(shared_place, map, coordinates...): starts to copy out what of a box lies in"
        " the tensor",
    ),
    "tma_commit": TileOperator("sm_90", "tma_commit(): closes a group of the thread's tma_stores"),
    "tma_wait": TileOperator(
        "sm_90", "tma_wait(N): until at most its last N groups still read shared memory"
    ),
    # With W elements in a swizzle's width, element (x, k) is at x / 8 * STRIDE + x % 8 * W + k,
    # or if TRANSPOSED at x / W * LEADING + x % W + k / 8 * STRIDE + k % 8 * W.
    "matrix_tile": TileOperator(
        "sm_90a",
        "matrix_tile(shared_place, SWIZZLE, TRANSPOSED, LEADING, STRIDE): stands only as an operand"
        " of wgmma; the distances are in elements",
        "uint64",
    ),
    # All 128 threads of a warpgroup take part in these. Warp w has rows 16 * w to 16 * w + 15.
    "wgmma": TileOperator(
        "sm_90a",
        "wgmma(sums, COLUMNS, a, b, keeps): starts to add sum[k](a(row, k) * b(column, k)), over 32"
        " bytes of terms, to 64 rows of sums, of which a thread holds COLUMNS / 2: 4 for each 8"
        " columns, as in mma; it replaces them if keeps, which can be left out, is 0",
    ),
    "wgmma_rs": TileOperator(
        "sm_90a", "wgmma_rs(sums, COLUMNS, a, b, keeps): the same, with a in registers as for mma"
    ),
    "wgmma_fence": TileOperator(
        "sm_90a", "wgmma_fence(): between any other access to its registers and a wgmma"
    ),
    "wgmma_commit": TileOperator("sm_90a", "wgmma_commit(): closes a group of wgmmas"),
    "wgmma_wait": TileOperator("sm_90a", "wgmma_wait(N): until at most the last N groups run"),
    "pin_registers": TileOperator(
        "sm_75",
        "pin_registers(local_place, COUNT): keeps the compiler from moving accesses to so many"
        " elements past this point",
    ),
    "shrink_registers": TileOperator(
        "sm_90a", "shrink_registers(COUNT): each thread of the warpgroup keeps so many"
    ),
    "grow_registers": TileOperator(
        "sm_90a", "grow_registers(COUNT): waits until each thread of the warpgroup has so many"
    ),
}
MATRIX_INTRINSICS = ("mma", "wgmma", "wgmma_rs")
