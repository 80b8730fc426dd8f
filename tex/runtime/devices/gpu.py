"""An NVIDIA GPU as a device. It uses the primary context, which PyTorch and others share.

A green context is a part of the primary one, with the same memory and the same code.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, lru_cache
from typing import Any

from tex.errors import DeviceError, caller_span
from tex.runtime.compilers.executable import Executable
from tex.runtime.devices.driver import (
    WITHOUT_GPU,
    call,
    driver,
    gpu_count,
    pinned_zeros,
)
from tex.runtime.devices.faults import FaultWord
from tex.runtime.devices.gpu_code import Modules
from tex.runtime.devices.gpu_launch import bind_commands
from tex.runtime.devices.gpu_maps import map_encoder
from tex.runtime.devices.interface import (
    DEFAULT_STREAM,
    Command,
    Device,
    MapLayout,
    Memory,
    MemorySystem,
    Partition,
)
from tex.target import PORTABLE_CLUSTER_BLOCKS, Target

_LONGEST_NAME = 256
_WITHOUT_TIMING = 0x02
# The pool keeps up to this share of the GPU's memory when arrays are dropped.
_POOLED_SHARE = 0.25


@lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    return driver().CUstream(handle)


class Gpu(Device):
    """Launches return at once. A fault is raised by the first call or copy that sees it."""

    def __init__(self, index: int) -> None:
        super().__init__("cuda", index)
        self._lock = threading.Lock()
        self._faults: FaultWord | None = None
        self._modules = Modules()
        # By count of multiprocessors, where a cluster has been refused.
        self._largest_clusters: dict[int, int] = {}

    @property
    def exist(self) -> bool:
        return 0 <= self.index < gpu_count()

    @cached_property
    def target(self) -> Target:
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        return Target(f"cuda -arch=sm_{major}{minor}{'a' if major == 9 else ''}")

    @cached_property
    def multiprocessors(self) -> int:
        return self._attribute("MULTIPROCESSOR_COUNT")

    def partition(self, stream: int) -> Partition:
        if (green := self._green_context(stream)) is None:
            count, largest = self.multiprocessors, self.target.limits.cluster_blocks
        else:
            self.partitions_differ = True
            kind = driver().CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
            count = call("cuGreenCtxGetDevResource", green, kind).sm.smCount
            largest = min(1 << count.bit_length() - 1, PORTABLE_CLUSTER_BLOCKS)
        largest = self._largest_clusters.get(count, largest)
        return Partition(count, self._shared_bytes, largest, green is None, self._memory_share)

    @cached_property
    def _memory_share(self) -> float | None:
        memory = self.memory_system
        return None if memory is None else memory.bytes_per_second / self.multiprocessors

    @cached_property
    def model(self) -> str:
        name = call("cuDeviceGetName", _LONGEST_NAME, self._handle).partition(b"\0")[0].decode()
        return f"{name}, {self.multiprocessors} multiprocessors"

    @cached_property
    def memory_system(self) -> MemorySystem | None:
        kilohertz, bits, cache_bytes = map(
            self._attribute, ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH", "L2_CACHE_SIZE")
        )
        return MemorySystem(kilohertz * 1000, bits, cache_bytes) if kilohertz and bits else None

    def sync(self) -> None:
        with self._current():
            call("cuCtxSynchronize")
        self.fault_word().check()

    def order(self, later: int, earlier: int) -> None:
        with self._current():
            event = call("cuEventCreate", _WITHOUT_TIMING)
            try:
                call("cuEventRecord", event, _stream(earlier))
                call("cuStreamWaitEvent", _stream(later), event, 0)
            finally:
                driver().cuEventDestroy(event)

    def finish(self, stream: int) -> None:
        with self._current():
            call("cuStreamSynchronize", _stream(stream))
        self.fault_word().check()

    def is_capturing(self, stream: int) -> bool:
        if stream == DEFAULT_STREAM:
            return False
        with self._current():
            return bool(int(call("cuStreamIsCapturing", _stream(stream))))

    def allocate(self, size: int, stream: int = DEFAULT_STREAM) -> Memory:
        if size >= 2**63:
            raise DeviceError(f"{self} has no memory for {size:,} bytes", caller_span())
        with self._current():
            if self._has_pools:
                pointer = call("cuMemAllocAsync", max(size, 1), _stream(stream))
            else:
                pointer = call("cuMemAlloc", max(size, 1))
        memory = Memory(int(pointer))
        weakref.finalize(memory, self._free, pointer, stream).atexit = False
        return memory

    def upload(self, address: int, host_address: int, size: int) -> None:
        self.fault_word().check()
        if size:
            with self._current():
                call("cuMemcpyHtoD", address, host_address, size)

    def download(self, host_address: int, address: int, size: int) -> None:
        self.finish(DEFAULT_STREAM)
        if size:
            with self._current():
                call("cuMemcpyDtoH", host_address, address, size)

    def copy(self, address: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None:
        self.fault_word().check()
        if size:
            with self._current():
                call("cuMemcpyDtoDAsync", address, source, size, _stream(stream))

    def load(self, executable: Executable) -> Sequence[Any]:
        with self._entered(self._context):
            return self._modules.load(executable, self._shared_bytes)

    def fault_word(self) -> FaultWord:
        """One word of pinned host memory for the whole device, so that a check is one read."""
        if self._faults is None:
            with self._entered(self._context), self._lock:
                self._faults = self._faults or _pinned_word()
        return self._faults

    def bind(self, commands: Sequence[Command], faults: FaultWord) -> Callable[[int], None]:
        context = int(self._context)
        return bind_commands(
            commands, faults, self._modules, context, self._current, self._note_refused
        )

    def seconds_of(self, work: Callable[[], None], stream: int) -> float:
        with self._current():
            start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
            try:
                call("cuEventRecord", start, _stream(stream))
                work()
                call("cuEventRecord", end, _stream(stream))
                call("cuEventSynchronize", end)
                milliseconds: float = call("cuEventElapsedTime", start, end)
            finally:
                driver().cuEventDestroy(start)
                driver().cuEventDestroy(end)
        self.fault_word().check()
        return milliseconds / 1000

    def map_encoder(self, layout: MapLayout, target: int) -> Callable[[int], None]:
        return map_encoder(layout, target, self._current)

    @cached_property
    def _handle(self) -> Any:
        driver()
        if not self.exist:
            message = f"there is no GPU number {self.index}: this process sees {gpu_count()}"
            raise DeviceError(message, caller_span(), WITHOUT_GPU)
        return call("cuDeviceGet", self.index)

    @cached_property
    def _context(self) -> Any:
        return call("cuDevicePrimaryCtxRetain", self._handle)

    @cached_property
    def memory_bytes(self) -> int:
        return int(call("cuDeviceTotalMem", self._handle))

    @cached_property
    def _has_pools(self) -> bool:
        if not self._attribute("MEMORY_POOLS_SUPPORTED"):
            return False
        # A pool that refuses is only slower.
        with suppress(DeviceError):
            self._keep_idle_memory(call("cuDeviceGetMemPool", self._handle))
        return True

    def _keep_idle_memory(self, pool: Any) -> None:
        """By default a pool hands it all back at each sync, and must then map it anew."""
        threshold = driver().CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        wanted = int(self.memory_bytes * _POOLED_SHARE)
        if int(call("cuMemPoolGetAttribute", pool, threshold)) < wanted:
            call("cuMemPoolSetAttribute", pool, threshold, driver().cuuint64_t(wanted))

    @cached_property
    def _shared_bytes(self) -> int:
        return self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _note_refused(self, stream: int, cluster_blocks: int) -> None:
        """The driver tells what fits only kernel by kernel, so the limit is learnt from it."""
        partition = self.partition(stream)
        smaller = 1 << (cluster_blocks - 1).bit_length() - 1
        self._largest_clusters[partition.multiprocessors] = min(smaller, partition.cluster_blocks)
        self.partitions_differ = True

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._handle))

    def _current(self) -> AbstractContextManager[None]:
        """Enters the primary context, unless the thread is in a green one of this GPU."""
        context, current = self._context, call("cuCtxGetCurrent")
        if not int(current):
            # GPU 0 is every library's default, so it can stay current for later launches.
            if self.index == 0:
                call("cuCtxSetCurrent", context)
        elif int(current) != int(context) and self._green_context(DEFAULT_STREAM) is not None:
            context = current
        return self._entered(context)

    def _green_context(self, stream: int) -> Any:
        """None for a stream of the whole GPU. That of the default stream is the thread's."""
        is_default = stream == DEFAULT_STREAM
        # A driver from before green contexts lacks the last function.
        with suppress(DeviceError):
            context = (
                call("cuCtxGetCurrent") if is_default else call("cuStreamGetCtx", _stream(stream))
            )
            if int(context) in (0, int(self._context)):
                return None
            if is_default and int(call("cuCtxGetDevice")) != self.index:
                return None
            if int(green := call("cuStreamGetGreenCtx", _stream(stream))):
                return green
        return None

    @contextmanager
    def _entered(self, context: Any) -> Iterator[None]:
        """Makes `context` current, and allows set-up work while a graph is being captured."""
        call("cuCtxPushCurrent", context)
        relaxed = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            driver().cuThreadExchangeStreamCaptureMode(mode)
            driver().cuCtxPopCurrent()

    def _free(self, pointer: Any, stream: int) -> None:
        # This fails only where the context is lost, and its memory with it.
        with suppress(DeviceError), self._current():
            if self._has_pools:
                call("cuMemFreeAsync", pointer, _stream(stream))
            else:
                call("cuMemFree", pointer)


def _pinned_word() -> FaultWord:
    host, address = pinned_zeros(ctypes.sizeof(ctypes.c_int))
    word = FaultWord(ctypes.c_int.from_address(host), address)
    os.register_at_fork(after_in_child=word.mark_forked)
    return word
