"""A three-dimensional addition under the classic schedule for elementwise operators."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tex
from tex import te, tir

SOURCE = Path(__file__).parent / "programs" / "add3d.tex"
THREADS = 64


def strided_schedule(function: tex.Function) -> tuple[te.Schedule, dict[Any, Any]]:
    """Fuses, splits and binds; with the `binds` that make every stride a run-time value."""
    schedule = te.create_schedule(function)
    stage = schedule["C"]
    block, thread = stage.split(stage.fuse(*stage.op.axis), factor=THREADS)
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))
    binds = {}
    for name in "ABC":
        tensor = function[name]
        strides = [te.var(f"{name.lower()}{dim}") for dim in range(3)]
        binds[tensor] = tir.decl_buffer(tensor.shape, tensor.dtype, name, strides=strides)
    return schedule, binds
