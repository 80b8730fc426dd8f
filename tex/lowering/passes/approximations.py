"""Gives a kernel cheaper forms of `exp` and of some quotients, where their error cannot show."""

from __future__ import annotations

import math
from dataclasses import replace

from tex.ir.dtypes import FLOAT8S, HALVES, INDEX, is_integer
from tex.ir.expr import Const, Expr, Op, Pinned, apply
from tex.ir.function import LoopFunction
from tex.ir.fusing import is_rounded
from tex.ir.visit import map_expressions, post_order
from tex.lowering.scopes import map_kernels

# A few units of error in an operand stay as small as the rounding that these do anyway.
_SMOOTH = ("add", "sub", "mul", "div", "neg", "abs", "min", "max", "sqrt", "rsqrt", "sigmoid")


def approximate(function: LoopFunction) -> LoopFunction:
    body = map_kernels(function.body, lambda kernel: map_expressions(kernel, _approximated))
    return replace(function, body=body)


def _approximated(root: Expr) -> Expr:
    nodes = list(post_order((root,), lambda node: node.dtype != INDEX))
    if not any(isinstance(node, Op) and node.name in ("exp", "div") for node in nodes):
        return root
    precise, when_tiny = _needed_precisely(nodes), _needed_when_tiny(nodes)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        args = tuple(done.get(arg, arg) for arg in node.args)
        done[node] = node if args == node.args else node.with_args(args)
        is_quotient = isinstance(node, Op) and node.name == "div"
        if node.dtype == "float32" and is_quotient and node not in when_tiny:
            done[node] = apply("div_coarse", *args)
        elif node.dtype == "float32" and not isinstance(node, Pinned):
            done[node] = _cheaper(node, done, node in precise)
    return done[root]


def _needed_precisely(nodes: list[Expr]) -> set[Expr]:
    """All but those that only smooth arithmetic takes to a rounding to 16 bits."""
    precise = {nodes[-1]}
    for node in reversed(nodes):
        match node:
            case Op("cast") if node.dtype in HALVES:
                pass
            case Op("select", (condition, *_)) if node not in precise:
                precise.add(condition)
            case Op(name) if name in _SMOOTH and node not in precise:
                pass
            case _:
                precise.update(node.args)
    return precise


def _needed_when_tiny(nodes: list[Expr]) -> set[Expr]:
    """All but those that are only clamped on their way to a whole number or to 8 bits."""
    needed = {nodes[-1]}
    for node in reversed(nodes):
        match node:
            case Op("round" | "trunc"):
                pass
            case Op("cast") if node.dtype in FLOAT8S or is_integer(node.dtype):
                pass
            case Op("min" | "max" | "neg" | "abs") if node not in needed:
                pass
            case _:
                needed.update(node.args)
    return needed


def _cheaper(node: Expr, done: dict[Expr, Expr], is_precise: bool) -> Expr:
    """`done` has the new forms of its operands, and its own with those."""
    match node:
        case Op("exp", (power,)) if not is_precise or _was_rounded(power):
            # Squaring gives the subnormal results, which the instruction lacks.
            root = apply("exp2_flushed", done[power] * (0.5 / math.log(2)))
            return Pinned("mul", (root, root), node.dtype)
        case Op("div", (top, Op("sqrt", (square,)))) if not is_precise:
            return Pinned("mul", (done[top], apply("rsqrt", done[square])), node.dtype)
        case Op(
            "div",
            (top, Op("add", (Const(1), Op("exp", (power,))) | (Op("exp", (power,)), Const(1)))),
        ) if not is_precise:
            gate = apply("sigmoid", apply("neg", done[power]))
            return Pinned("mul", (done[top], gate), node.dtype)
    return done[node]


def _was_rounded(power: Expr) -> bool:
    """Then a product with log2(e) only does that again."""
    while True:
        match power:
            case Op("neg" | "abs", (inner,)) | Op("select", (_, Const(), inner)):
                power = inner
            case _:
                return is_rounded(power)
