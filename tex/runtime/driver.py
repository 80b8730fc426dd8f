"""The CUDA driver, loaded on first use, with its status codes turned into errors."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

from tex.errors import DeviceError, caller_span

WITHOUT_GPU = (
    'set TEX_SIMULATE=1 to run GPU code on the simulator, build for the target "cpu" or "sim", '
    "or call the function on NumPy arrays; "
    "`kernel.get_source()` and `texc emit` show the CUDA without a GPU"
)
_HINTS = {
    "CUDA_ERROR_OUT_OF_MEMORY": "free some device arrays, or use smaller ones",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": 'build with the target "cuda" and no -arch, on this machine',
    "CUDA_ERROR_NOT_INITIALIZED": 'CUDA does not survive a fork: start processes with "spawn"',
}


@cache
def _started() -> Any:
    """The bindings, or the reason why there are none."""
    try:
        bindings = importlib.import_module("cuda.bindings.driver")
    except ImportError:
        return "cuda-python is not installed"
    try:
        (status,) = bindings.cuInit(0)
    except (RuntimeError, OSError):
        return "no NVIDIA driver was found"
    return f"the NVIDIA driver reports {status.name}" if int(status) else bindings


def driver() -> Any:
    """The module `cuda.bindings.driver`, initialized."""
    bindings = _started()
    if isinstance(bindings, str):
        raise DeviceError(f"there is no GPU: {bindings}", caller_span(), WITHOUT_GPU)
    return bindings


def gpu_count() -> int:
    """How many GPUs this process can use."""
    return 0 if isinstance(_started(), str) else int(call("cuDeviceGetCount"))


def call(function: str, *arguments: object) -> Any:
    """The result of a driver function, if it succeeds."""
    status, *results = getattr(driver(), function)(*arguments)
    if int(status):
        raise failure(function, status)
    return results[0] if results else None


def failure(function: str, status: Any) -> DeviceError:
    """The error for a status other than success."""
    message = f"the GPU failed: {function} gave {status.name}"
    return DeviceError(message, caller_span(), _HINTS.get(status.name))
