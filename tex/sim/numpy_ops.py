"""What each operator of the IR does to NumPy arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tex.ir import dtypes
from tex.ir.dtypes import Number
from tex.ir.operators import COMPARISONS
from tex.sim.philox import philox

Array = NDArray[Any]


def array_of(value: Number | Array, dtype: str) -> Array:
    """A number, or an array, as an array of `dtype`."""
    if isinstance(value, Number):
        value = dtypes.convert(value, dtype)
    return np.asarray(value, dtypes.to_numpy(dtype))


def apply_operator(name: str, operands: Sequence[Array], dtype: str) -> Array:
    """The operator `name`, with a result of `dtype`. Operands broadcast, and all are evaluated."""
    with np.errstate(all="ignore"):
        return np.asarray(meaning_of(name, dtype)(*operands))


@cache
def meaning_of(name: str, dtype: str) -> Callable[..., Any]:
    """`apply_operator` as a function of arrays or NumPy scalars, which does not mute warnings."""
    result_type = dtypes.to_numpy(dtype)
    if name in _PYTHON_OPERATORS and dtype not in dtypes.NARROW_FLOATS:
        return _PYTHON_OPERATORS[name]
    if name in ("cast", "convert"):
        return lambda value: _cast(value, dtype)
    if name == "loop_count":
        return lambda value: _cast(np.ceil(value), dtype)
    if name == "reinterpret":
        return lambda value: value.view(result_type)
    meaning = _MEANINGS[name.removesuffix("_in_range")]
    return lambda *operands: np.asarray(meaning(*operands)).astype(result_type, copy=False)


def _cast(value: Array, dtype: str) -> Array:
    target = dtypes.to_numpy(dtype)
    if value.dtype == target:
        return value.copy()
    if dtype in dtypes.NARROW_FLOATS or (value.itemsize <= 2 and value.dtype.kind not in "biu"):
        value = value.astype(np.float32)
    if dtype in dtypes.FLOAT8S:
        value = np.clip(value, -dtypes.largest_float(dtype), dtypes.largest_float(dtype))
    if value.dtype.kind != "f" or not dtypes.is_integer(dtype):
        return value.astype(target)
    low, high = dtypes.integer_range(dtype)
    # Unlike `high`, these two are exact in every float type.
    too_low, too_high = value <= float(low), value >= float(high + 1)
    whole = np.where(too_low | too_high | np.isnan(value), 0, value).astype(target)
    return np.where(too_low, target.type(low), np.where(too_high, target.type(high), whole))


def _truncdiv(a: Array, b: Array) -> Any:
    return np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def _fma(a: Array, b: Array, c: Array) -> Any:
    """A wider type holds the product: all of it for float32, and more of it for float64."""
    return np.multiply(a, b, dtype=np.float64 if a.itemsize == 4 else np.longdouble) + c


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    negative = exponent < 0
    powers = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (base != 1) & (base != -1), 0, powers)


def _popcount(value: Array) -> Any:
    return np.bitwise_count(value.astype(f"uint{8 * value.itemsize}"))


def _lgamma(value: float) -> float:
    try:
        return math.lgamma(value)
    except (ValueError, OverflowError):
        return math.inf


def _in_float64(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda value: function(value.astype(np.float64))


# On scalars these are ten times faster than the ufuncs.
_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", *COMPARISONS)
}
_SAME_NAME = """
    exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh
    acosh atanh hypot copysign floor ceil trunc fmod isnan isinf abs
"""
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mul_rn": np.multiply,
    "fma": _fma,
    "tf32": lambda value: value,
    "div_coarse": np.divide,
    "exp2_flushed": lambda value: np.where(value < -126, 0, np.exp2(value)),
    "div": np.divide,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "floordiv": np.floor_divide,
    "fastdiv": np.floor_divide,
    "floormod": np.mod,
    "truncdiv": _truncdiv,
    "truncmod": np.fmod,
    "pow": _power,
    "round": np.rint,
    "rsqrt": _in_float64(lambda x: 1 / np.sqrt(x)),
    "sigmoid": _in_float64(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))),
    **{name: np.vectorize(getattr(math, name), otypes=[np.float64]) for name in ("erf", "erfc")},
    "lgamma": np.vectorize(_lgamma, otypes=[np.float64]),
    "exp10": _in_float64(lambda x: np.power(10, x)),
    "philox": philox,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "bitnot": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "popcount": _popcount,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    "bounded": lambda value, _: value,
}
