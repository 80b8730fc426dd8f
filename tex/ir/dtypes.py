"""Element types, named as NumPy names them."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

BOOL = "bool"
# An exact integer: a loop variable, a size, a stride or an offset. It never wraps, so algebra
# may rewrite it. Each kernel picks a machine width that holds all of its indices.
INDEX = "index"

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
# These are only loaded, stored, selected and cast: the IR computes on them in float32.
NARROW_FLOATS = (*HALVES, *FLOAT8S)
FLOATS = (*HALVES, "float32", "float64", *FLOAT8S)
# Exported headers number the types in this order.
DATA_TYPES = (BOOL, *SIGNED, *UNSIGNED, *FLOATS)

SHORT_NAMES = {
    name: name.replace("uint", "u").replace("int", "i").replace("float", "f") for name in DATA_TYPES
} | {"float8_e4m3fn": "f8e4m3", "float8_e5m2": "f8e5m2"}
_BYTES = {BOOL: 1, INDEX: 8} | {
    name: int(name.lstrip("bfloatuin").partition("_")[0]) // 8 for name in DATA_TYPES[1:]
}
_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0, "bfloat16": (2 - 2**-7) * 2**127}
# Every way to write a type, to its one name.
SPELLINGS = {name: name for name in DATA_TYPES} | {v: k for k, v in SHORT_NAMES.items()}
# The others are newer, and a program may use them as names of its own.
RESERVED_SPELLINGS = tuple(word for word, name in SPELLINGS.items() if name not in FLOAT8S)

# Classic TVM's types without a width, which only Python programs can name.
CLASSIC_SPELLINGS = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": BOOL}

Number = bool | int | float


def split_lanes(name: Any) -> tuple[Any, int]:
    """The element and the lanes of a name such as "float32x4". Anything else has one lane."""
    element, _, lanes = str(name).rpartition("x")
    return (element, int(lanes)) if element in DATA_TYPES and lanes.isdecimal() else (name, 1)


def spelling_of(given: object) -> str:
    """A string or a type of NumPy, Python or PyTorch, as a key of `SPELLINGS` if it is one."""
    name = np.dtype(given).name if isinstance(given, np.dtype | type) else str(given)
    return CLASSIC_SPELLINGS.get(name, name.removeprefix("torch."))


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype == INDEX or dtype in SIGNED or dtype in UNSIGNED


def size_in_bytes(dtype: str) -> int:
    return _BYTES[dtype]


def computed_in(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is done."""
    return "float32" if dtype in NARROW_FLOATS else dtype


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type, or of bool."""
    bits = 1 if dtype == BOOL else 8 * _BYTES[dtype]
    if dtype == BOOL or dtype in UNSIGNED:
        return 0, 2**bits - 1
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def largest_float(dtype: str) -> float:
    """The greatest finite value of a float type."""
    return _LARGEST.get(dtype) or float(np.finfo(dtype).max)


def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype in ("bfloat16", *FLOAT8S):
        import ml_dtypes

        added: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
        return added
    return np.dtype("int64" if dtype == INDEX else dtype)


def convert(value: Number, dtype: str) -> Number:
    """`value` after a cast: floats round and integers wrap.

    A cast from a float to an integer saturates, and so does one to an 8-bit float.
    """
    if dtype == BOOL:
        return bool(value)
    if is_float(dtype):
        return _round(float(value), dtype)
    low, high = integer_range(dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, low), high))
    return int(value) if dtype == INDEX else (int(value) - low) % (high - low + 1) + low


def _round(value: float, dtype: str) -> float:
    if dtype in FLOAT8S:
        within = np.clip(np.float32(_round(value, "float32")), -_LARGEST[dtype], _LARGEST[dtype])
        return float(within.astype(to_numpy(dtype)))
    if dtype == "float64" or not math.isfinite(value):
        return value
    if dtype == "bfloat16":
        (bits,) = struct.unpack("I", struct.pack("f", _round(value, "float32")))
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
        return float(struct.unpack("f", struct.pack("I", bits))[0])
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(value))
