"""Times the classic schedule of a matrix product on the CPU, beside NumPy's BLAS.

python -m benchmarks.cpu_matmul [--size 1024] [--rounds 5]

Both use every core, unless OMP_NUM_THREADS says otherwise.
"""

from __future__ import annotations

import argparse
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tex
from tex import te

# Six rows of two 8-lane vectors are twelve accumulators, which AVX2's sixteen registers hold.
TILE_ROWS, TILE_COLUMNS, LANES, UNROLLED_STEPS = 6, 16, 8, 4
# Idle workers of either library spin for a while, and would take cores from the other.
_REST_SECONDS = 0.3
_CALLS_IN_A_ROUND = 10


def build_matmul(size: int) -> tex.Kernel:
    """Blocked, packed, vectorized and parallel. `size` is a multiple of `TILE_COLUMNS`."""
    A, B = (te.placeholder((size, size), name=name) for name in "AB")
    packed = te.compute(
        (size // TILE_COLUMNS, size, TILE_COLUMNS),
        lambda panel, k, lane: B[k, panel * TILE_COLUMNS + lane],
        name="packed",
    )
    k = te.reduce_axis((0, size), name="k")
    C = te.compute(
        (size, size),
        lambda i, j: te.sum(A[i, k] * packed[j // TILE_COLUMNS, k, j % TILE_COLUMNS], axis=k),
        name="C",
    )
    s: Any = te.create_schedule(C.op)
    tile = s.cache_write(C, "global")
    i, j = C.op.axis
    i_outer, j_outer, _, j_inner = s[C].tile(i, j, TILE_ROWS, TILE_COLUMNS)
    s[C].reorder(j_outer, i_outer)
    s[C].vectorize(j_inner)
    s[C].parallel(j_outer)

    s[tile].compute_at(s[C], i_outer)
    row, column = s[tile].op.axis
    k_outer, k_inner = s[tile].split(*s[tile].op.reduce_axis, factor=UNROLLED_STEPS)
    vector, lane = s[tile].split(column, factor=LANES)
    s[tile].reorder(k_outer, k_inner, row, vector, lane)
    for axis in (k_inner, row, vector):
        s[tile].unroll(axis)
    s[tile].vectorize(lane)

    s[packed].parallel(packed.op.axis[0])
    s[packed].vectorize(packed.op.axis[2])
    return tex.build(s, [A, B, C], target="cpu")


def best_seconds(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The fastest single call of each. They take turns, so that both meet the same load."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_REST_SECONDS)
            best[name] = min(best[name], *timeit.repeat(call, number=1, repeat=_CALLS_IN_A_ROUND))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description="a matrix product on the CPU, beside BLAS")
    parser.add_argument("--size", type=int, default=1024, help="the extent of each dimension")
    parser.add_argument("--rounds", type=int, default=5, help="how often each takes its turn")
    options = parser.parse_args()
    if options.size < 1 or options.size % TILE_COLUMNS or options.rounds < 1:
        parser.error(f"give a size that is a multiple of {TILE_COLUMNS}, and at least one round")
    a, b = np.random.default_rng(0).random((2, options.size, options.size), np.float32)
    ours, theirs = np.empty_like(a), np.empty_like(a)
    kernel = build_matmul(options.size)
    calls: dict[str, Callable[[], object]] = {
        "tex": lambda: kernel(a, b, ours),
        "BLAS": lambda: np.matmul(a, b, out=theirs),
    }
    seconds = best_seconds(calls, options.rounds)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    for name, each in seconds.items():
        print(f"{name:5} {each * 1e3:7.2f} ms {2 * options.size**3 / each / 1e9:7.1f} GFLOP/s")
    print(f"tex has {seconds['BLAS'] / seconds['tex']:.2f} of the speed of BLAS")


if __name__ == "__main__":
    main()
