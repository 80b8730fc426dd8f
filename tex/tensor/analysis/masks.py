"""Finds the condition without which a term adds nothing to its reduction.

A product with a masked factor counts as zero, whatever the other factor is.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tex.arith.analyzer import negation
from tex.ir.dtypes import is_float
from tex.ir.expr import FALSE, TRUE, Const, Expr, Load, Op, apply
from tex.tensor.operations import Reduction

_DEEPEST = 60

# Gives the formula of an element, where that is known.
Formulas = Callable[[Load], Expr | None]


def mask_of(reduction: Reduction, formulas: Formulas) -> Expr:
    """A condition that holds for every term that is not the reducer's identity."""
    reducer, masks = reduction.reducer, _Masks(formulas)
    if not reducer.builtin or reducer.name not in ("sum", "any", "max"):
        return TRUE
    (term,) = reduction.sources
    if reducer.name == "max":
        return masks.unless(term, -math.inf) if is_float(term.dtype) else TRUE
    return masks.unless(term, 0)


def unless_zero(value: Expr, formulas: Formulas) -> Expr:
    """A condition that holds wherever `value` is not zero."""
    return _Masks(formulas).unless(value, 0)


def is_positive(value: Expr) -> bool:
    """Whether it is a finite number above zero by its form alone."""
    match value:
        case Const(number):
            return 0 < number < math.inf
        case Op("cast" | "sqrt" | "rsqrt" | "mul" | "div", args):
            return is_float(value.dtype) and all(map(is_positive, args))
    return False


class _Masks:
    def __init__(self, formulas: Formulas) -> None:
        self._formulas = formulas
        self._found: dict[tuple[Expr, float], Expr] = {}
        self._depth = 0

    def unless(self, value: Expr, neutral: float) -> Expr:
        """A condition that holds wherever `value` is not `neutral`, which is 0 or -inf."""
        if (value, neutral) not in self._found:
            self._depth += 1
            self._found[value, neutral] = (
                self._new(value, neutral) if self._depth < _DEEPEST else TRUE
            )
            self._depth -= 1
        return self._found[value, neutral]

    def _new(self, value: Expr, neutral: float) -> Expr:
        def both(joint: str, *parts: Expr) -> Expr:
            first, second = (self.unless(part, neutral) for part in parts)
            return first if first is second else apply(joint, first, second)

        match value, neutral == 0:
            case Const(number), _:
                return FALSE if number == neutral else TRUE
            case Load(), _ if (formula := self._formulas(value)) is not None:
                return self.unless(formula, neutral)
            case _, True if value.dtype == "bool":
                return value
            case Op("select", (Op("isinf"), *choices)), _:
                # No tile could be told by this test, which splitting a factor in halves brings.
                return both("or", *choices)
            case Op("select", (test, first, second)), _:
                chosen, other = (self.unless(each, neutral) for each in (first, second))
                if chosen is other:
                    return chosen
                if other is FALSE:
                    return apply("and", test, chosen)
                return apply("or", apply("and", test, chosen), apply("and", negation(test), other))
            case Op("cast", (inner,)), _ if neutral == 0 or is_float(inner.dtype):
                return self.unless(inner, neutral)
            case (Op("neg" | "div", (inner, *_)), True) | (Op("sub", (inner, _)), False):
                return self.unless(inner, neutral)
            case (Op("mul", parts), True) | (Op("add", parts), False):
                return both("and", *parts)
            case Op("add" | "sub", parts), True:
                return both("or", *parts)
            case Op("exp" | "exp2", (exponent,)), True:
                return self.unless(exponent, -math.inf)
            case (Op("mul" | "div", (inner, scale)), False) if is_positive(scale):
                return self.unless(inner, neutral)
            case Op("mul", (scale, inner)), False if is_positive(scale):
                return self.unless(inner, neutral)
        return TRUE
