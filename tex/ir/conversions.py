"""The types that IR text leaves unsaid. The printer omits only what the reader puts back."""

from __future__ import annotations

from collections.abc import Container

from tex.ir import dtypes
from tex.ir.dtypes import INDEX
from tex.ir.expr import Const, Expr, Op
from tex.ir.operators import OPERATORS

# The type of an argument in a dump that has no signature, and of what is computed from it.
UNKNOWN = "unknown"

_WIDE_INTEGERS = ("int32", "int64", "uint32", "uint64")


def alike_operands(name: str, operands: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The operands of an operator that have one type: the last ones."""
    return operands[1:] if name == "select" else operands


def is_literal(node: Expr, literals: Container[Expr]) -> bool:
    """Whether its value is made of bare integers alone, given the `literals` among its operands.

    Such text is an `int32` where one is wanted, and else an index.
    """
    if node.dtype not in (INDEX, "int32"):
        return False
    if isinstance(node, Op) and not OPERATORS[node.name].converts:
        return all(operand in literals for operand in alike_operands(node.name, node.args))
    return isinstance(node, Const)


def widens(source: str, target: str, literal: bool) -> bool:
    """Whether an operand of the type `source` takes on the type of another, `target`."""
    if target in ("float32", "float64"):
        return dtypes.is_integer(source)
    if literal:
        return dtypes.is_integer(target)
    return source == INDEX and target in _WIDE_INTEGERS


def is_accepted(source: str, target: str, literal: bool) -> bool:
    """Whether a value can stand without a cast in a place that wants `target`."""
    return widens(source, target, literal) or (target == INDEX and dtypes.is_integer(source))
