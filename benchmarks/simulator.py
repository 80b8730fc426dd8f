"""Times the simulator on a large launch, a long kernel and a small one. Needs no GPU."""

from __future__ import annotations

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tex
from tex import te, tir

SIZE, TILE = 256, 16


def pointwise(threads: int) -> Any:
    """A kernel with one thread for each element."""
    function = tex.parse("def f(a: f32[N], b: f32[N]) -> c {\n c[i] = a[i] * b[i] + 1\n}")
    s = te.create_schedule(function.specialize(N=threads))
    block, thread = s["c"].split(s["c"].op.axis[0], factor=256)
    s["c"].bind(block, te.thread_axis("blockIdx.x"))
    s["c"].bind(thread, te.thread_axis("threadIdx.x"))
    return tex.build(s, target="sim")


def tiled_matmul() -> Any:
    """A hand-written product, with both operands in shared tiles."""

    def body(ins: Any, outs: Any) -> Any:
        ib = tir.ir_builder.create()
        a, b, c = map(ib.buffer_ptr, (*ins, *outs))
        tags = ("blockIdx.x", "blockIdx.y", "threadIdx.x", "threadIdx.y")
        bx, by, x, y = axes = [te.thread_axis(tag) for tag in tags]
        for axis, extent in zip(axes, (SIZE // TILE, SIZE // TILE, TILE, TILE)):
            ib.scope_attr(axis, "thread_extent", extent)
        left, right = (ib.allocate("float32", TILE * TILE, name, "shared") for name in "LR")
        total = ib.allocate("float32", 1, "total", "local")
        row, column = by * TILE + y, bx * TILE + x
        total[0] = 0.0
        with ib.for_range(0, SIZE // TILE, "step") as step:
            left[y * TILE + x] = a[row * SIZE + step * TILE + x]
            right[y * TILE + x] = b[(step * TILE + y) * SIZE + column]
            ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
            with ib.for_range(0, TILE, "k") as k:
                total[0] += left[y * TILE + k] * right[k * TILE + x]
            ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
        c[row * SIZE + column] = total[0]
        return ib.get()

    a, b = (te.placeholder((SIZE, SIZE), name=name) for name in "AB")
    c = te.extern((SIZE, SIZE), [a, b], body, name="C", dtype="float32")
    return tex.build(te.create_schedule(c.op), [a, b, c], target="sim")


def report(name: str, run: Callable[[], Any], expected: Any, repeats: int) -> None:
    """Prints the median time of checked runs, and the process's peak memory so far."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
        np.testing.assert_allclose(result, expected, rtol=1e-4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 2 ** (20 if sys.platform == "darwin" else 10)
    print(f"{name:<32}{statistics.median(seconds) * 1000:>10.1f} ms{megabytes:>8.0f} MB")


def main() -> None:
    """Runs the three cases."""
    a, b = np.random.default_rng(0).random((2, 2**20), np.float32)
    small, large, matmul = pointwise(1000), pointwise(2**20), tiled_matmul()
    report("pointwise, 1,000 threads", lambda: small(a[:1000], b[:1000]), (a * b + 1)[:1000], 101)
    report("pointwise, 1,048,576 threads", lambda: large(a, b), a * b + 1, 5)
    left, right = (each[: SIZE * SIZE].reshape(SIZE, SIZE) for each in (a, b))
    report(f"tiled matmul, {SIZE} cubed", lambda: matmul(left, right), left @ right, 5)


if __name__ == "__main__":
    main()
