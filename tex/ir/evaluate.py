"""Evaluates host expressions: those that read no memory, on Python numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from tex.errors import InternalError
from tex.ir import dtypes
from tex.ir.dtypes import INDEX, Number
from tex.ir.expr import Const, Expr, Op, Var
from tex.ir.operators import floordiv_numbers, truncdiv_numbers
from tex.ir.visit import post_order


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        return int(base ** (exponent % 2)) if abs(base) == 1 else 0
    # Every higher power of a base above 1 is too large for any integer type, and wraps.
    return int(base**exponent) if exponent < 64 or abs(base) < 2 else pow(base, exponent, 2**64)


_ON_ANY: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda condition, chosen, other: chosen if condition else other,
    "cast": lambda value: value,
    "convert": lambda value: value,
    "bounded": lambda value, _: value,
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = _ON_ANY | {
    "min": min,
    "max": max,
    "floordiv": floordiv_numbers,
    "fastdiv": floordiv_numbers,
    "truncdiv": truncdiv_numbers,
    "floormod": lambda a, b: a % b if b else 0,
    "truncmod": lambda a, b: a - truncdiv_numbers(a, b) * b if b else 0,
    "pow": _power,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "bitnot": operator.invert,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if b >= 0 else 64),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = _ON_ANY | {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sqrt", "fmod")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "isnan", "isinf")},
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    "loop_count": np.ceil,
    "pow": np.power,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
}


def is_evaluable(expr: Expr, known: Container[Expr] = ()) -> bool:
    """Whether `expr` has a value once its variables have; the `known` parts are taken to."""
    operations = (node for node in post_order((expr,), known=known) if isinstance(node, Op))
    return expr.pure and all(node.name in _operators_for(node) for node in operations)


def evaluate(expr: Expr, values: Mapping[Var, Number]) -> Number:
    """The value of `expr` where its variables have these `values`."""
    return Evaluator(values)(expr)


class Evaluator:
    """Evaluates many expressions under the same values, and their common parts once."""

    def __init__(self, values: Mapping[Var, Number]) -> None:
        self.values = values
        self._known: dict[Expr, Number] = {}

    def __call__(self, expr: Expr) -> Number:
        known = self._known
        if expr not in known:
            for node in post_order((expr,), known=known):
                known[node] = self._value_of(node)
        return known[expr]

    def integer(self, expr: Expr) -> int:
        """The value of an integer expression."""
        return int(self(expr))

    def _value_of(self, node: Expr) -> Number:
        if isinstance(node, Const):
            return node.value
        if isinstance(node, Var) and node in self.values:
            return self.values[node]
        if not isinstance(node, Op) or node.name not in (operators := _operators_for(node)):
            raise InternalError(f"the host has no value for {node!r}")
        operands = [self._known[arg] for arg in node.args]
        if operators is _ON_FLOATS:
            with np.errstate(all="ignore"):
                return dtypes.convert(operators[node.name](*operands), node.dtype)
        result = operators[node.name](*operands)
        return int(result) if node.dtype == INDEX else dtypes.convert(result, node.dtype)


def _operators_for(node: Op) -> dict[str, Callable[..., Any]]:
    return _ON_FLOATS if dtypes.is_float(node.args[-1].dtype) else _ON_INTEGERS
