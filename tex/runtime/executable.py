"""A launch plan with its source text, compiled."""

from __future__ import annotations

import ctypes
from collections.abc import Collection
from dataclasses import dataclass, replace

from tex.codegen import c_source
from tex.codegen.cuda_source import write_cuda
from tex.codegen.emitter import Source
from tex.errors import DeviceError, caller_span
from tex.ir.expr import Buffer, constant_of
from tex.ir.plan import LaunchPlan
from tex.runtime.c_compiler import compile_c
from tex.runtime.nvrtc import Cubin, Resources, compile_cuda
from tex.target import Target


@dataclass(frozen=True, eq=False)
class Executable:
    """What a device loads. `binary` is a cubin for `cuda`, and a loaded library for `cpu`."""

    plan: LaunchPlan
    target: Target
    index_bits: int
    source: Source
    binary: Cubin | ctypes.CDLL

    @property
    def resources(self) -> dict[str, Resources]:
        """By the name of each GPU kernel, in the order of the text."""
        if not isinstance(self.binary, Cubin):
            return {}
        found = {}
        for name, launch in zip(self.source.symbols, self.plan.launches, strict=True):
            static = self.binary.resources[name]
            dynamic = constant_of(launch.shared_bytes) or 0
            found[name] = replace(static, shared_bytes=static.shared_bytes + dynamic)
        return found


def index_bits_for(target: Target, index_bound: int) -> int:
    """The narrowest width that holds every index. On the CPU narrow indices gain nothing."""
    if not target.has_threads:
        return c_source.INDEX_BITS
    return 32 if index_bound < 2**31 else 64


def compile_plan(
    plan: LaunchPlan,
    target: Target,
    index_bits: int,
    aliased: Collection[Buffer] = (),
    fast_math: bool = False,
) -> Executable:
    """Writes and compiles the code. Buffers in `aliased` may be the same array as another."""
    if target.kind.name == "cpu":
        source = c_source.write_c(plan, aliased)
        return Executable(plan, target, index_bits, source, compile_c(source.text, fast_math))
    if target.kind.name != "cuda" or target.arch is None:
        hint = 'use the target "cuda" or "cpu"'
        raise DeviceError(f"no device runs code for the target {target}", caller_span(), hint)
    source = write_cuda(plan, target, index_bits, aliased)
    cubin = compile_cuda(source.text, target.arch, fast_math)
    return Executable(plan, target, index_bits, source, cubin)
