"""The functions whose GPU code has a branch for rare operands."""

from __future__ import annotations

from collections.abc import Iterable

from tex.ir.expr import Const, Expr, Op
from tex.ir.visit import post_order

_BRANCHING = ("div", "sqrt", "pow", "sin", "cos", "tan", "fmod")
_LARGEST_SMALL_POWER = 3


def can_branch(node: Expr) -> bool:
    """The compiler moves no load past such a function."""
    return isinstance(node, Op) and node.name in _BRANCHING and not isinstance(node.args[-1], Const)


def has_slow_path(roots: Iterable[Expr]) -> bool:
    return any(map(can_branch, post_order(roots)))


def has_small_power(node: Expr) -> bool:
    """Whether it raises a float32 to a small constant that is not whole, which has a short form."""
    match node:
        case Op("pow", (_, Const(power))) if node.dtype == "float32":
            return abs(power) < _LARGEST_SMALL_POWER and power != int(power)
    return False
