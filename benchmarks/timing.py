"""The method: check a call, then time it, both inside one CUDA graph."""

from __future__ import annotations

import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import torch

import tex
from benchmarks.checking import Expected, as_tuple, changed_by, outcome_of, poison
from benchmarks.workload import Call, Inputs, Peer, Workload
from tex import te

CALLS = 8
REPLAYS = 15
# A slow call is replayed only so often as fits this time, but at least three times.
REPLAYED_MILLISECONDS = 200
ROTATED_BYTES = 256 * 2**20
# The best memory rate seen on an H100 80GB HBM3, 3.15 TB/s, as a share of its peak rate.
SUSTAINED_SHARE = 0.94
# The arithmetic rates of an H100 or an H200.
FLOPS_PER_MICROSECOND = {torch.float64: 34e6, torch.float32: 67e6, torch.bfloat16: 800e6}

_COMPILE_MODES = {"compile": "default", "autotuned": "max-autotune-no-cudagraphs"}
_Result = TypeVar("_Result")


def describe_machine(device: str = "cuda") -> str:
    """The line over a table of times. Exits if there is no GPU to time."""
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("the benchmarks need an NVIDIA GPU and a CUDA build of PyTorch")
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    return f"Times in µs on {name}, PyTorch {torch.__version__}."


def bytes_per_microsecond() -> float:
    """The most that the memory of the card at hand sustains."""
    memory = tex.cuda().memory_system
    if memory is None:
        sys.exit("the GPU does not report the rate of its memory")
    return SUSTAINED_SHARE * memory.bytes_per_second / 1e6


def capture(
    call: Callable[..., _Result], sets: Sequence[Sequence[Any]]
) -> tuple[torch.cuda.CUDAGraph, _Result]:
    """A graph of `CALLS` calls that go round the input sets, and the first call's result."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call(*sets[0])  # compiles and autotunes, which a capture does not allow
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            first = call(*sets[0])
            for number in range(1, CALLS):
                call(*sets[number % len(sets)])
    return graph, first


def time_graph(graph: torch.cuda.CUDAGraph) -> float:
    """Microseconds a call: the median over the replays."""
    (once,) = _replay(graph, 1)
    replays = max(3, min(REPLAYS, int(REPLAYED_MILLISECONDS / once)))
    return 1000 * statistics.median(_replay(graph, replays)) / CALLS


def _replay(graph: torch.cuda.CUDAGraph, count: int) -> list[float]:
    """The milliseconds of each replay, after one that is not timed."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in pairwise(marks)]


def input_sets(workload: Workload, device: str) -> list[Inputs]:
    """Enough sets of inputs to exceed `ROTATED_BYTES`, but no more than the graph has calls."""
    first = workload.inputs(device)
    count = min(CALLS, ROTATED_BYTES // _bytes(first) + 1)
    return [first, *(workload.inputs(device, seed) for seed in range(1, count))]


def _bytes(inputs: Inputs) -> int:
    return sum(each.nbytes for each in inputs if isinstance(each, torch.Tensor))


def peer_named(workload: Workload, name: str) -> Peer:
    """PyTorch as "eager", "compile" or "autotuned", or one of the workload's other peers."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    peer = workload.other_peers.get(name) or Peer(workload.peer, compiled=name != "eager")
    peer = replace(peer, checked=not workload.is_random)
    if not peer.compiled:
        return peer
    # Many workloads can share one peer, and each is compiled for its own shapes.
    torch._dynamo.config.recompile_limit = 256
    mode = _COMPILE_MODES.get(name, "default")
    return replace(peer, call=workload.compiled(peer.call, mode))


class Bench:
    """One workload's inputs and right outputs, for timing any number of variants.

    Times are in microseconds a call. A variant with a wrong result raises `WrongResult`.
    """

    def __init__(self, workload: Workload, device: str = "cuda") -> None:
        self.workload, self.device = workload, device
        self.function = workload.load()
        self.sets = input_sets(workload, device)
        self.expected = Expected.of(workload, self.function, self.sets[0])

    @property
    def limit(self) -> float:
        """The time to read each input and write each output once, or to do the arithmetic."""
        workload = self.workload
        moved = workload.moved_bytes or _bytes(self.sets[0]) + self.expected.bytes
        arithmetic = workload.flops and workload.flops / FLOPS_PER_MICROSECOND[workload.dtype]
        return max(moved / bytes_per_microsecond(), arithmetic)

    def time(self, contender: Call | Peer) -> float:
        """Checks and times anything that takes the inputs and returns the outputs."""
        peer = contender if isinstance(contender, Peer) else Peer(contender)
        sets = [peer.convert(*inputs) for inputs in self.sets]
        changed = changed_by(self.function)
        if peer.checked and (changed or self.device == "cpu"):
            self.expected.check(outcome_of(peer.call, sets[0], changed))
        # The first set stays as it is, for the next contender's check.
        sets[0] = tuple(each.clone() if n in changed else each for n, each in enumerate(sets[0]))
        if self.device == "cpu":
            calls = [partial(peer.call, *sets[number % len(sets)]) for number in range(CALLS)]
            return 1e6 * statistics.median(timeit.timeit(call, number=1) for call in calls)
        graph, results = capture(peer.call, sets)
        # Checking the graph's own outputs also exposes work that escaped the capture.
        if peer.checked and not changed:
            outputs = as_tuple(results)
            poison(outputs)
            graph.replay()
            self.expected.check(outputs)
        return time_graph(graph)

    def time_tex(self, schedule: Callable[[tex.Function], te.Schedule] | None = None) -> float:
        """Times the program under `schedule(fn)`, or else under its automatic schedule."""
        if schedule is None:
            return self.time(self.function)
        return self.time(tex.build(schedule(self.function), target=self.device))

    def time_peer(self, name: str) -> float:
        """Times the peer that `peer_named` gives."""
        return self.time(peer_named(self.workload, name))
