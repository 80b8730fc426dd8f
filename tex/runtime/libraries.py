"""The libraries whose arrays a kernel takes. None is imported here unless the caller has."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from tex.errors import DeviceError, caller_span
from tex.ir import dtypes
from tex.runtime import devices, ndarray
from tex.runtime.host import CPU
from tex.runtime.interface import DEFAULT_STREAM, Device
from tex.runtime.ndarray import NDArray
from tex.runtime.simulated import SIMULATED_GPU
from tex.runtime.views import View

# Gives a new array and its address.
Maker = Callable[[], tuple[Any, int]]


class UnusableArrayError(Exception):
    """An array that no kernel can take. `problem` is a sentence that lacks only its subject."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint


class Library(ABC):
    """One kind of array. Results are of the arguments' kind with the highest `precedence`."""

    precedence: int

    @staticmethod
    @abstractmethod
    def read(array: Any) -> tuple[int, Hashable]:
        """The address, and traits that are equal only where views are. Every call runs this."""

    @abstractmethod
    def view(self, array: Any) -> View:
        """The array's layout; it raises `UnusableArrayError`."""

    @abstractmethod
    def maker(self, view: View) -> Maker:
        """Allocates aligned arrays in C order, of this type and shape, on this device."""

    def stream_getter(self, device: Device) -> Callable[[], int]:
        """Gives the stream on which the library's own work goes at the moment."""
        return lambda: DEFAULT_STREAM

    def to_numpy(self, array: Any) -> np.ndarray[Any, Any]:
        """The elements on the host."""
        return np.asarray(array)


def _checked_dtype(name: str) -> str:
    if name not in dtypes.DATA_TYPES:
        hint = f"convert it to one of {', '.join(dtypes.DATA_TYPES)}"
        raise UnusableArrayError(f"has the element type {name}, which tex lacks", hint)
    return name


def _no_memory(view: View) -> DeviceError:
    message = f"{view.device} has no memory for an array of {view.dtype}{list(view.shape)}"
    return DeviceError(message, caller_span())


class _NumPy(Library):
    precedence = 0

    @staticmethod
    def read(array: Any) -> tuple[int, Hashable]:
        address = array.ctypes.data
        return address, (
            array.shape,
            array.strides,
            array.dtype,
            address & 15,
            array.flags.writeable,
        )

    def view(self, array: Any) -> View:
        dtype = _checked_dtype(array.dtype.name)
        if not array.dtype.isnative:
            hint = f'pass array.astype("{dtype}")'
            raise UnusableArrayError("does not have this machine's byte order", hint)
        if not array.flags.aligned:
            hint = "pass array.copy()"
            raise UnusableArrayError("has elements at addresses that do not suit their size", hint)
        strides = [stride // array.itemsize for stride in array.strides]
        return View.make(dtype, array.shape, CPU, strides, array.ctypes.data, array.flags.writeable)

    def maker(self, view: View) -> Maker:
        dtype = dtypes.to_numpy(view.dtype)

        def make() -> tuple[Any, int]:
            try:
                array = np.empty(view.shape, dtype)
            except (MemoryError, ValueError):
                raise _no_memory(view) from None
            return array, array.ctypes.data

        return make


class _Tex(Library):
    precedence = 1

    @staticmethod
    def read(array: NDArray) -> tuple[int, Hashable]:
        return array.memory.address, (array.shape, array.dtype, array.device)

    def view(self, array: NDArray) -> View:
        return View.make(array.dtype, array.shape, array.device)

    def maker(self, view: View) -> Maker:
        def make() -> tuple[Any, int]:
            array = ndarray.empty(view.shape, view.dtype, view.device)
            return array, array.memory.address

        return make


class _PyTorch(Library):
    precedence = 2

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    @staticmethod
    def read(array: Any) -> tuple[int, Hashable]:
        try:
            address = array.data_ptr()
            traits = array.shape, array.stride(), array.dtype, array.device, array.is_neg()
        except RuntimeError:
            # It has no plain storage, and `view` says so.
            return 0, None
        return address, (traits, address & 15)

    def view(self, array: Any) -> View:
        address, traits = self.read(array)
        if traits is None or array.layout != self._torch.strided:
            raise UnusableArrayError("is no dense tensor", "pass tensor.to_dense()")
        if array.is_neg():
            raise UnusableArrayError("is negated only by a flag", "pass tensor.resolve_neg()")
        if array.device.type not in ("cpu", "cuda"):
            raise UnusableArrayError(f"is on {array.device}", "move it to cpu or cuda")
        device = devices.cuda(array.device.index) if array.device.type == "cuda" else CPU
        if device is SIMULATED_GPU:
            hint = "unset it, or pass tensor.cpu()"
            raise UnusableArrayError("is on a real GPU, but TEX_SIMULATE is set", hint)
        dtype = _checked_dtype(str(array.dtype).removeprefix("torch."))
        return View.make(dtype, array.shape, device, array.stride(), address)

    def maker(self, view: View) -> Maker:
        """PyTorch's allocator knows streams and graph capture, so workspaces come from it too."""
        torch, shape = self._torch, view.shape
        device = torch.device("cpu" if view.device is CPU else f"cuda:{view.device.index}")
        empty, dtype = torch.empty, getattr(torch, view.dtype)

        def make() -> tuple[Any, int]:
            try:
                array = empty(shape, dtype=dtype, device=device)
            except torch.cuda.OutOfMemoryError as error:
                raise _no_memory(view) from error
            return array, array.data_ptr()

        return make

    def stream_getter(self, device: Device) -> Callable[[], int]:
        if device is CPU:
            return super().stream_getter(device)
        # The public `current_stream` costs as much as a launch.
        return partial(self._torch._C._cuda_getCurrentRawStream, device.index)

    def to_numpy(self, array: Any) -> np.ndarray[Any, Any]:
        tensor = array.detach().cpu()
        view = self.view(tensor)
        dtype = dtypes.to_numpy(view.dtype)
        return (
            view.at(tensor.data_ptr()).view(dtype).copy()
            if view.span
            else np.empty(view.shape, dtype)
        )


NUMPY: Library = _NumPy()
TEX: Library = _Tex()
_pytorch = cache(_PyTorch)


def library_of(value: object) -> Library | None:
    """The library that owns an array; None for anything else."""
    if isinstance(value, np.ndarray):
        return NUMPY
    if isinstance(value, NDArray):
        return TEX
    torch = sys.modules.get("torch")
    return _pytorch(torch) if torch is not None and isinstance(value, torch.Tensor) else None
