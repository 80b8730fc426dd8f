"""A device that runs tex's CUDA text on the host, unchanged, with its accesses checked."""

import contextlib
import ctypes
import functools
import mmap
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from unittest import mock

from tex.errors import Finding, KernelFault
from tex.runtime import devices
from tex.runtime.faults import FaultWord
from tex.runtime.host import Cpu
from tex.runtime.interface import DEFAULT_STREAM, Memory
from tex.target import DEFAULT_ARCH, VECTOR_BYTES, Target

_HERE = Path(__file__).parent
_COMPILER = ("g++", "-std=c++20", "-shared", "-fPIC", "-w", "-pipe", "-fcf-protection=none")
_CHECKS = (
    "bounds,alignment,signed-integer-overflow,integer-divide-by-zero,shift,float-cast-overflow"
)
_GUARD_BYTES = 256 * mmap.PAGESIZE
_MOST_POISONED_BYTES = 2**26

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
# The fibers and the thread indices are global variables.
_one_launch = threading.Lock()


def _compiled(text, flags, mode=ctypes.DEFAULT_MODE):
    with tempfile.TemporaryDirectory(prefix="tex-host-gpu-") as folder:
        library = Path(folder, "kernel.so")
        command = [*_COMPILER, "-x", "c++", "-", "-x", "none", *flags, "-o", library]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, f"{done.stderr}\n{text}"
        return ctypes.CDLL(str(library), mode)


@functools.cache
def _launcher():
    # The fortified longjmp refuses to move between stacks.
    flags = ("-O1", "-U_FORTIFY_SOURCE")
    launch = _compiled((_HERE / "fibers.cpp").read_text(), flags, ctypes.RTLD_GLOBAL).tex_launch
    pointer = ctypes.c_void_p
    launch.argtypes = (pointer, pointer, ctypes.c_int, pointer, ctypes.c_int)
    launch.restype = ctypes.c_char_p
    return launch


@functools.cache
def compile_for_host(text, symbols):
    """For each kernel of `text`, a function of (grid, block, shared bytes, arguments)."""
    launcher = _launcher()
    entries = "".join(f"TEX_ENTRY({symbol})\n" for symbol in symbols)
    flags = ("-Og", "-fno-strict-aliasing", f"-fsanitize={_CHECKS}", "-nostdlib", "-lm", "-lgcc")
    library = _compiled(text + entries, ("-include", _HERE / "cuda_shim.h", *flags))
    cooperative = bool(re.search(r"__syncthreads|__syncwarp|__shfl|\bwhile\b", text))

    def launch(entry, grid, block, shared_bytes, arguments):
        shape = (ctypes.c_uint * 6)(*grid, *block)
        with _one_launch:
            fault = launcher(entry, shape, shared_bytes, arguments, cooperative)
        if fault:
            raise KernelFault([Finding(*fault.decode().split(": ", 1))])

    return [functools.partial(launch, library[f"{symbol}_entry"]) for symbol in symbols]


class HostGpu(Cpu):
    """Like a GPU it reports the `fault` intrinsic late, at the next call or copy."""

    def __init__(self):
        super().__init__("cuda", 0)
        self._faults = FaultWord()
        self.launch_count = 0

    @property
    def target(self):
        return Target(f"cuda -arch={DEFAULT_ARCH}")

    @property
    def multiprocessors(self):
        return 132

    def sync(self):
        self._faults.check()

    def allocate(self, size, stream=DEFAULT_STREAM):
        """Poisoned memory that ends at a guard page, as nearly as its alignment allows."""
        size += -size % VECTOR_BYTES
        usable = size + -size % mmap.PAGESIZE
        mapping = mmap.mmap(-1, usable + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + _GUARD_BYTES
        for guard in (start - _GUARD_BYTES, start + usable):
            assert _libc.mprotect(guard, _GUARD_BYTES, 0) == 0
        ctypes.memset(start, 0xFF, min(usable, _MOST_POISONED_BYTES))
        return Memory(start + usable - size, mapping)

    def upload(self, address, host_address, size):
        self.sync()
        super().upload(address, host_address, size)

    def download(self, host_address, address, size):
        self.sync()
        super().download(host_address, address, size)

    def load(self, executable):
        return compile_for_host(executable.source.text, executable.source.symbols)

    def fault_word(self):
        return self._faults

    def bind(self, commands, faults):
        def start(stream):
            faults.check()
            for launch, *details in commands:
                self.launch_count += 1
                launch(*details)

        return start


@contextlib.contextmanager
def gpu_on_host():
    """Within it `tex.cuda()` is a `HostGpu`, which it also gives."""
    device = HostGpu()
    with mock.patch.dict(devices.GPUS, {0: device}):
        yield device
