"""Moves the conversions of a guarded read out of its guard.

CUDA's compiler gives a conversion in assembly a branch of its own, in which it waits for the read.
The reads of an unrolled loop then go one after the other.
"""

from __future__ import annotations

from tex.ir.dtypes import NARROW_FLOATS
from tex.ir.expr import Const, Expr, Load, Op, cast
from tex.ir.stmt import Body
from tex.ir.visit import map_expressions, rewrite


def with_bare_reads(body: Body) -> Body:
    done: dict[Expr, Expr] = {}
    return map_expressions(body, lambda expr: rewrite(expr, _converted_last, done=done))


def _converted_last(node: Expr) -> Expr:
    match node:
        case Op("cast", (value,)) if node.dtype in NARROW_FLOATS:
            narrow = _narrow_choice(value)
            return narrow if narrow is not None and narrow.dtype == node.dtype else node
        case Op("select") if (narrow := _narrow_choice(node)) is not None:
            # A bfloat16 is widened by a plain shift.
            return node if narrow.dtype == "bfloat16" else cast(narrow, node.dtype)
    return node


def _narrow_choice(value: Expr) -> Expr | None:
    """The same in the type of the element, if it is a widened element or else zero."""
    match value:
        case Op("cast", (read,)) if value.dtype == "float32" and read.dtype in NARROW_FLOATS:
            return read if _is_guarded_read(read) else None
        case Op("select", (test, kept, other)) if other is Const(0, value.dtype):
            if (narrow := _narrow_choice(kept)) is not None:
                return Op("select", (test, narrow, Const(0, narrow.dtype)), narrow.dtype)
    return None


def _is_guarded_read(value: Expr) -> bool:
    while isinstance(value, Op) and value.name == "select" and isinstance(value.args[2], Const):
        value = value.args[1]
    return isinstance(value, Load) and value.buffer.scope == "global"
