"""The time from `.tex` text to a first result, with the parser and the context warm."""

from __future__ import annotations

import statistics
import time

import torch

import tex
from benchmarks import table
from benchmarks.timing import describe_machine
from benchmarks.workloads import select


def main() -> None:
    """Each workload is compiled once in this process, so none finds its kernel in a cache."""
    describe_machine()
    tex.parse("def warm(A: f32[N]) -> B { B[i] = -A[i] }")(torch.ones(4, device="cuda"))
    print(table.heading(["workload", "ms"]))
    times = []
    for workload in select(["memory", "small"]):
        inputs = workload.inputs("cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        workload.load()(*inputs)
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
        print(table.line([workload.name, f"{times[-1]:.0f}"]), flush=True)
    print(table.line(["median", f"{statistics.median(times):.0f}"]))


if __name__ == "__main__":
    main()
