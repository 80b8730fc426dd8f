"""Has the driver encode tensor maps, with every argument but the address built ahead."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache

from tex.errors import refusal
from tex.ir.dtypes import size_in_bytes
from tex.ir.tile_operators import CHUNK_BYTES, SWIZZLE_BYTES
from tex.runtime.devices.driver import driver, driver_library, failure, pinned_zeros
from tex.runtime.devices.interface import MapLayout

# The driver's unsigned type of each size in bytes. A copy needs to know no more of an element.
DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
SWIZZLE_MODES = {width: mode for mode, width in enumerate((0, *SWIZZLE_BYTES))}
_NOT_INTERLEAVED, _FILLED_WITH_ZEROS = 0, 0
_PROMOTED_TO_128_BYTES, _PROMOTED_TO_256_BYTES = 2, 3
# A tile tends to span a row of up to so many bytes. To fetch ahead in it only doubles requests.
_SHORT_ROW_BYTES = 256


@cache
def _stand_in(is_stored: bool) -> int:
    """The one element that a map of an empty tensor has, since the driver allows no extent of 0.

    Loads find zeros there, and stores go to one of their own, which nothing reads.
    """
    return pinned_zeros(CHUNK_BYTES)[1]


def map_encoder(
    layout: MapLayout, target: int, made_current: Callable[[], AbstractContextManager[None]]
) -> Callable[[int], None]:
    """A function that writes the map to the host address `target`, given that of its buffer."""
    described, rank = layout.described, len(layout.extents)
    with made_current():
        stand_in = _stand_in(described.is_stored) if layout.is_empty else None
    encode_tiled = driver_library().cuTensorMapEncodeTiled
    start = ctypes.c_void_p()
    is_short = layout.extents[0] * size_in_bytes(described.buffer.dtype) <= _SHORT_ROW_BYTES
    arguments = (
        ctypes.c_void_p(target),
        DATA_TYPES[size_in_bytes(described.buffer.dtype)],
        rank,
        start,
        (ctypes.c_uint64 * rank)(*layout.extents),
        (ctypes.c_uint64 * rank)(*layout.stride_bytes),
        (ctypes.c_uint32 * rank)(*described.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        _NOT_INTERLEAVED,
        SWIZZLE_MODES[described.swizzle],
        _PROMOTED_TO_128_BYTES if is_short else _PROMOTED_TO_256_BYTES,
        _FILLED_WITH_ZEROS,
    )

    def encode(address: int) -> None:
        start.value = address = stand_in or address + layout.offset_bytes
        if address % CHUNK_BYTES:
            message = f"a tensor map needs {described.buffer.name} aligned to {CHUNK_BYTES} bytes"
            raise refusal(message, "pass a copy of the array")
        if encode_tiled(*arguments):
            # A thread may have no context yet. Any other cause comes up again.
            with made_current():
                if status := encode_tiled(*arguments):
                    raise failure("cuTensorMapEncodeTiled", driver().CUresult(status))

    return encode
