"""A device that runs tex's CUDA text on the host, unchanged, with its accesses checked."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from tex.errors import Finding, InternalError, KernelFault
from tex.runtime.compilers.executable import Executable
from tex.runtime.devices import lookup as devices
from tex.runtime.devices.faults import FaultWord
from tex.runtime.devices.host import Cpu
from tex.runtime.devices.interface import DEFAULT_STREAM, Command, Memory
from tex.target import DEFAULT_ARCH, VECTOR_BYTES, Target

Entry = Callable[[Sequence[int], Sequence[int], int, int], None]

_SOURCES = Path(__file__).parent / "host"
_COMPILER = (
    "g++",
    "-shared",
    "-fPIC",
    "-w",
    "-pipe",
    "-fcf-protection=none",
    "-fno-use-linker-plugin",
)
_CHECKS = (
    "bounds,alignment,signed-integer-overflow,integer-divide-by-zero,shift,float-cast-overflow"
)
_CHECKED = (f"-fsanitize={_CHECKS}", "-nostdlib", "-lm", "-lgcc")
# Without the second, gcc 12 makes `-abs(x)` of `0 - abs(x)`, which NVRTC does not.
_AS_WRITTEN = ("-fno-strict-aliasing", "-frounding-math")
_CPP = ("-x", "c++", "-std=c++20")
_C = ("-x", "c", "-std=c11")
_GUARD_BYTES = 256 * mmap.PAGESIZE
_MOST_POISONED_BYTES = 2**26

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
# The fibers and the thread indices are global variables.
_one_launch = threading.Lock()


class _Cluster(NamedTuple):
    """`anchor` gives an address in the static shared memory that the calling thread would use."""

    shape: tuple[int, ...] = (1, 1, 1)
    anchor: Callable[[], int | None] = lambda: None


def _compiled(
    text: str, language: Sequence[str], flags: Sequence[str], mode: int = ctypes.DEFAULT_MODE
) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="tex-host-gpu-") as folder:
        library = Path(folder, "kernel.so")
        command = [*_COMPILER, *language, "-", "-x", "none", *flags, "-o", str(library)]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise InternalError(f"the compiler rejects the text:\n{done.stderr}\n{text}")
        return ctypes.CDLL(str(library), mode)


@functools.cache
def _launcher() -> Any:
    # The fortified longjmp refuses to move between stacks.
    flags = ("-O1", "-U_FORTIFY_SOURCE")
    launch = _compiled(
        (_SOURCES / "fibers.cpp").read_text(), _CPP, flags, ctypes.RTLD_GLOBAL
    ).tex_launch
    pointer = ctypes.c_void_p
    launch.argtypes = (pointer, pointer, ctypes.c_int, pointer, ctypes.c_int, pointer)
    launch.restype = ctypes.c_char_p
    return launch


@functools.lru_cache(maxsize=256)
def compile_for_host(text: str, symbols: tuple[str, ...], level: str = "-Og") -> list[Entry]:
    """For each kernel of `text`, a function of (grid, block, shared bytes, arguments)."""
    _launcher()
    entries = "".join(f"TEX_ENTRY({symbol})\n" for symbol in symbols)
    flags = ("-include", str(_SOURCES / "cuda_shim.h"), level, *_AS_WRITTEN, *_CHECKED)
    library = _compiled(text + entries, _CPP, flags)
    cooperative = bool(re.search(r"__syncthreads|__syncwarp|__shfl|__cluster|\bwhile\b", text))
    library.tex_static_shared.restype = ctypes.c_void_p
    clusters = {
        symbol: _Cluster(tuple(map(int, shape.split(","))), library.tex_static_shared)
        for shape, symbol in re.findall(r"__cluster_dims__\((.*?)\) (\w+)\(", text)
    }
    return [
        functools.partial(_launch, library[f"{s}_entry"], cooperative, clusters.get(s, _Cluster()))
        for s in symbols
    ]


def compile_checked_c(text: str, symbols: tuple[str, ...]) -> list[Entry]:
    """The same for the text of the target `cpu`, unoptimised. Each function is one GPU thread."""
    _launcher()
    library = _compiled(text, _C, ("-O0", "-fopenmp", *_CHECKED, "-lgomp"))
    return [functools.partial(_launch, library[symbol], False, _Cluster()) for symbol in symbols]


def _launch(
    entry: object,
    cooperative: bool,
    cluster: _Cluster,
    grid: Sequence[int],
    block: Sequence[int],
    shared_bytes: int,
    arguments: int,
) -> None:
    shape = (ctypes.c_uint * 9)(*grid, *block, *cluster.shape)
    with _one_launch:
        fault = _launcher()(entry, shape, shared_bytes, arguments, cooperative, cluster.anchor())
    if fault:
        raise KernelFault([Finding(*fault.decode().split(": ", 1))])


class HostGpu(Cpu):
    """Like a GPU it reports the `fault` intrinsic late, at the next call or copy."""

    def __init__(self) -> None:
        super().__init__("cuda", 0)
        self._faults = FaultWord()
        self.launch_count = 0

    @property
    def target(self) -> Target:
        return Target(f"cuda -arch={DEFAULT_ARCH}")

    @property
    def multiprocessors(self) -> int:
        return 132

    def sync(self) -> None:
        self._faults.check()

    def allocate(self, size: int, stream: int = DEFAULT_STREAM) -> Memory:
        """Poisoned memory that ends at a guard page, as nearly as its alignment allows."""
        size += -size % VECTOR_BYTES
        usable = size + -size % mmap.PAGESIZE
        mapping = mmap.mmap(-1, usable + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + _GUARD_BYTES
        for guard in (start - _GUARD_BYTES, start + usable):
            assert _libc.mprotect(guard, _GUARD_BYTES, 0) == 0
        ctypes.memset(start, 0xFF, min(usable, _MOST_POISONED_BYTES))
        return Memory(start + usable - size, mapping)

    def upload(self, address: int, host_address: int, size: int) -> None:
        self.sync()
        super().upload(address, host_address, size)

    def download(self, host_address: int, address: int, size: int) -> None:
        self.sync()
        super().download(host_address, address, size)

    def load(self, executable: Executable) -> Sequence[Entry]:
        return compile_for_host(executable.source.text, executable.source.symbols)

    def fault_word(self) -> FaultWord:
        return self._faults

    def bind(self, commands: Sequence[Command], faults: FaultWord) -> Callable[[int], None]:
        def start(stream: int) -> None:
            faults.check()
            for each in commands:
                self.launch_count += 1
                each.entry(each.grid, each.block, each.shared_bytes, each.arguments)

        return start


@contextlib.contextmanager
def gpu_on_host() -> Iterator[HostGpu]:
    """Within it `tex.cuda()` is a `HostGpu`, which it also gives."""
    device = HostGpu()
    with mock.patch.dict(devices.GPUS, {0: device}):
        yield device
