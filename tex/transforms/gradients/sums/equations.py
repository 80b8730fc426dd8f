"""Solves `subscript == index` for the indices of the statement that has the subscript."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from tex.arith.analyzer import Analyzer
from tex.arith.polynomial import Poly
from tex.ir.dtypes import INDEX
from tex.ir.expr import ZERO, Const, Expr, Op, Var, apply, cast, equal
from tex.ir.visit import post_order, rewrite, substitute
from tex.tensor.axis import Axis, LoopVar, is_in_sizes, loop_variables
from tex.tensor.ranges import clamped, extreme_of


class Equations:
    """Eliminates one unknown at a time. Quotients and remainders become unknowns of their own.

    `values` gives what is solved, in terms of the `free` axes and of indices that are no unknowns.
    A solution counts only where `conditions` hold, and if all `divisors` are positive. The ranges
    of the given axes are for the caller to test.
    """

    def __init__(self, axes: Sequence[Axis], analyzer: Analyzer) -> None:
        self.free = {axis.index: axis for axis in axes}
        self.values: dict[Var, Expr] = {}
        self.conditions: list[Expr] = []
        self.divisors: list[Expr] = []
        # Those that are not solved, each as an expression that has to be zero.
        self.open: list[Expr] = []
        self._axes, self._analyzer = list(axes), analyzer
        # The unknowns whose ranges grow with a dimension that they help to index.
        self._as_long: set[Var] = set()
        self._digits: dict[tuple[Expr, ...], tuple[Var, Var]] = {}

    def add(self, subscript: Expr, target: Axis) -> None:
        """Asks that the subscript, which reads no data, be the index of `target`."""
        index: Expr = target.index
        match subscript:
            case Op("cast", (Op("bitxor", (Op("cast", (inner,)), Const() as mask)),)):
                if inner.dtype == INDEX:
                    # Flipping bits is its own inverse.
                    flipped = apply("bitxor", cast(index, mask.dtype), mask)
                    subscript, index = inner, cast(flipped, INDEX)
        self._as_long |= {
            axis.index
            for axis in self._axes
            if axis.index in subscript.variables and axis.extent.variables & target.extent.variables
        }
        self.open.append(rewrite(subscript, self._as_digit, _is_an_index) - index)

    def solve(self) -> None:
        """The easiest equation first, since it may make the others easier."""
        while True:
            self.open = [self._current(gap) for gap in self.open]
            linear = [(gap, terms) for gap in self.open if (terms := self._linear(gap))]
            if not linear:
                return
            gap, terms = min(linear, key=lambda each: len(each[1]))
            self.open.remove(gap)
            self._eliminate(gap, terms)

    def _as_digit(self, node: Expr) -> Expr:
        if (
            not (isinstance(node, Op) and node.name in ("floordiv", "floormod"))
            or node.dtype != INDEX
        ):
            return node
        dividend, divisor = node.args
        is_negative = isinstance(divisor, Const) and divisor.value <= 0
        if is_in_sizes(dividend) or not is_in_sizes(divisor) or is_negative:
            return node
        if node.args not in self._digits:
            ends = [
                extreme_of(dividend // divisor, self._axes, divisor > 0, up) for up in (False, True)
            ]
            if ends[0] is None or ends[1] is None:
                return node
            name = min(var.name for var in loop_variables(dividend))
            high = self._new_unknown(f"{name}_high", ends[0], ends[1] - ends[0] + 1, divisor)
            low = self._new_unknown(f"{name}_low", ZERO, divisor, divisor)
            self.conditions += [low >= 0, low < divisor]
            self.open.append(dividend - (high * divisor + low))
            self.divisors.append(divisor)
            self._digits[node.args] = high, low
        return self._digits[node.args][node.name == "floormod"]

    def _new_unknown(self, name: str, start: Expr, extent: Expr, divisor: Expr) -> Var:
        known = self._analyzer.assuming(divisor > 0)
        axis = Axis(LoopVar(name), clamped(known.simplify(extent)), "reduce", known.simplify(start))
        self.free[axis.index] = axis
        self._axes.append(axis)
        return axis.index

    def _current(self, expr: Expr) -> Expr:
        return self._analyzer.simplify(substitute(expr, self.values))

    def _linear(self, gap: Expr) -> dict[Var, Poly] | None:
        """The factor of each unknown, if that is all that depends on them."""
        rest, factors = self._analyzer.poly(gap), {}
        for var in (var for var in self.free if var in gap.variables):
            factors[var], rest = rest.split((var,))
            if not factors[var] or not is_in_sizes(self._analyzer.render(factors[var])):
                return None
        return factors if rest.variables().isdisjoint(self.free) else None

    def _eliminate(self, gap: Expr, factors: dict[Var, Poly]) -> None:
        units = [var for var, factor in factors.items() if factor.value in (1, -1)]
        if len(units) == 1 and len(factors) > 1 and self._split_by_residue(gap, units[0], factors):
            return
        # Of equal ones the last, so that neighbouring elements read neighbouring terms.
        var = max(reversed(units or factors), key=self._length)
        factor = self._analyzer.render(factors[var])
        rest = self._analyzer.simplify(var * factor - gap)
        if all(coefficient < 0 for coefficient in factors[var].terms.values()):
            factor, rest = self._analyzer.simplify(0 - factor), 0 - rest
        self.conditions.append(equal(rest % factor, 0))
        self.divisors.append(factor)
        self._assign(var, rest // factor)

    def _length(self, var: Var) -> tuple[float, bool, bool]:
        """The longest axis is solved for, so that the short ones are left to sum over."""
        axis = self.free[var]
        length = axis.extent.value if isinstance(axis.extent, Const) else math.inf
        return length, var in self._as_long, axis.kind != "reduce"

    def _split_by_residue(self, gap: Expr, var: Var, factors: dict[Var, Poly]) -> bool:
        """For `x = s * o + k`, only every s-th k can reach x: those with the residue of x."""
        axis, analyzer = self.free[var], self._analyzer
        others = [factor for other, factor in factors.items() if other is not var]
        modulus = next((each for each in _moduli(others) if each.value != 1), None)
        if modulus is None or not (is_in_sizes(axis.start) and is_in_sizes(axis.extent)):
            return False
        step, sign = analyzer.render(modulus), factors[var].offset
        is_whole = analyzer.assuming(step > 0).proves(axis.extent <= step)
        are_taps = all(self.free[other].kind == "reduce" for other in factors if other is not var)
        if axis.kind != "reduce" and are_taps and not is_whole:
            # In `x = o + dilation * k`, every tap reaches x.
            return False
        known = substitute(gap, dict.fromkeys(factors, ZERO)) * -sign - axis.start
        count = (axis.extent + step - 1) // step
        turn = self._new_unknown(axis.name, ZERO, count, step)
        self.divisors.append(step)
        self._assign(var, axis.start + known % step + turn * step)
        quotient = Poly.atom(turn) - analyzer.poly(known // step)
        for other, factor in factors.items():
            if other is not var and (multiple := factor.exactly_over(modulus)) is not None:
                quotient += multiple * Poly.atom(other) * sign
        self.open.append(analyzer.render(quotient))
        if is_whole:
            self._assign(turn, ZERO)
        return True

    def _assign(self, var: Var, value: Expr) -> None:
        del self.free[var]
        self.values = {each: substitute(old, {var: value}) for each, old in self.values.items()}
        self.values[var] = value


def _is_an_index(node: Expr) -> bool:
    return node.dtype == INDEX


def _moduli(factors: Sequence[Poly]) -> Iterator[Poly]:
    """Common divisors of the factors, with no negative term."""
    for factor in factors:
        for signed in (factor, -factor):
            is_positive = all(coefficient > 0 for coefficient in signed.terms.values())
            if is_positive and all(each.exactly_over(signed) is not None for each in factors):
                yield signed
    coefficients = (coefficient for each in factors for coefficient in each.terms.values())
    yield Poly.constant(functools.reduce(math.gcd, coefficients, 0))


def cases_of(subscripts: Sequence[Expr]) -> list[tuple[Expr, Expr, Expr]]:
    """For the innermost choice among indices: its condition, itself, and what it then is; twice."""
    for node in post_order(subscripts, _is_an_index):
        if _is_an_index(node) and loop_variables(node):
            match node:
                case Op("max", (first, second)):
                    return [(second <= first, node, first), (first < second, node, second)]
                case Op("min", (first, second)):
                    return [(first <= second, node, first), (second < first, node, second)]
                case Op("select", (test, first, second)):
                    return [(test, node, first), (apply("not", test), node, second)]
    return []
