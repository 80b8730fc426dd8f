"""How many instructions each operator takes."""

from __future__ import annotations

from collections.abc import Iterable

from tex.ir.dtypes import INDEX, is_float, size_in_bytes
from tex.ir.expr import Const, Expr, Load, Op
from tex.ir.slow_paths import has_small_power
from tex.ir.visit import post_order
from tex.tensor.accesses import size_divided_by
from tex.tensor.operations import Reducer

# On 32 bits. A product and a sum often make one instruction, and a sign is part of the next one.
_COUNTS = {
    **dict.fromkeys(("neg", "abs", "bounded", "not", "reinterpret"), 0),
    "mul": 0.6,
    "add": 0.7,
    "sub": 0.8,
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "exp2", "rsqrt"), 4),
    "exp": 7,
    "popcount": 8,
    **dict.fromkeys(("min", "max"), 1.4),
    **dict.fromkeys(("sqrt", "div"), 11),
    **dict.fromkeys(("sigmoid", "tanh"), 15),
    **dict.fromkeys(("log", "log2", "log1p", "expm1", "erf"), 22),
    **dict.fromkeys(("sin", "cos", "floordiv", "floormod", "fmod"), 25),
    **dict.fromkeys(("exp10", "hypot", "sinh", "cosh", "asin", "acos", "atan", "log10"), 20),
    **dict.fromkeys(("tan", "atan2", "asinh", "acosh", "atanh", "erfc"), 40),
    **dict.fromkeys(("pow", "lgamma"), 60),
    # Four neighbours share it, and its operands count as wide.
    "philox": 3,
}
_SEARCH_STEP, _SMALL_POWER, _BY_A_SIZE = 9, 24, 7
_ON_INDICES = {"floordiv": 4, "floormod": 5, "min": 1, "max": 1, "select": 1}
# On 64 bits, plain arithmetic runs at half the rate, and the other functions are long series.
_WIDE_ARITHMETIC, _WIDE_FUNCTIONS = 2, 6


def instructions_of(node: Expr) -> float:
    """Those of the node's own operator. A load counts as one, whatever its address takes."""
    if not isinstance(node, Op):
        return float(isinstance(node, Load))
    dtype = node.args[-1].dtype
    if dtype == INDEX and node.name != "cast":
        # Sums and multiples of indices mostly end up as constant offsets.
        return _ON_INDICES.get(node.name, float(node.dtype != INDEX))
    by_constant = node.name in ("floordiv", "floormod") and isinstance(node.args[1], Const)
    if has_small_power(node):
        return _SMALL_POWER
    if size_divided_by(node) is not None:
        return _BY_A_SIZE
    count = 4 if by_constant and not is_float(dtype) else _COUNTS.get(node.name, 1)
    if dtype != INDEX and size_in_bytes(dtype) == 8:
        return count * (_WIDE_ARITHMETIC if count <= 1 else _WIDE_FUNCTIONS)
    return count


def instructions_in(roots: Iterable[Expr]) -> float:
    """Of evaluating them once."""
    return sum(map(instructions_of, post_order(roots)))


def step_instructions(reducer: Reducer) -> float:
    """Of folding one more term. A search meets positions in order, and need not compare them."""
    is_search = reducer.builtin and reducer.name in ("argmax", "argmin")
    return _SEARCH_STEP if is_search else instructions_in(reducer.combined)
