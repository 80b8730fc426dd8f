"""How a running kernel tells the host of a fault: it stores a number in one word of memory."""

from __future__ import annotations

import ctypes
import threading

from tex.errors import DeviceError, Finding, KernelFault, caller_span
from tex.ir.plan import OUT_OF_MEMORY

# Numbers are unique in the process, so one word serves all kernels of a device. 0 is no fault.
_findings: dict[int, Finding] = {}
_first_numbers: dict[tuple[Finding, ...], int] = {}
_lock = threading.Lock()


def number_faults(findings: tuple[Finding, ...]) -> int:
    """Gives `findings` consecutive numbers, and returns the first."""
    with _lock:
        first = _first_numbers.setdefault(findings, len(_findings) + 1)
        _findings.update(enumerate(findings, first))
    return first


class FaultWord:
    """`cell` is the word as the host sees it, and `address` as kernels do."""

    def __init__(self, cell: ctypes.c_int | None = None, address: int | None = None) -> None:
        self.cell = ctypes.c_int() if cell is None else cell
        self.address = ctypes.addressof(self.cell) if address is None else address

    def check(self) -> None:
        """Raises the recorded fault, if there is one, and forgets it."""
        if number := self.cell.value:
            self.cell.value = 0
            if number == OUT_OF_MEMORY:
                raise DeviceError("the host has no memory for a temporary buffer", caller_span())
            raise KernelFault([_findings[number]])
