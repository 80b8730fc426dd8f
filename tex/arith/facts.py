"""What is known about indices at one place in a program, and proofs from it.

A proof eliminates the innermost atom of a goal with one of its bounds, as Fourier and Motzkin
do, until plain intervals decide. A failed proof means only "not known".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce

from tex.arith.polynomial import Monomial, Poly, expand, order_key
from tex.arith.witnesses import Witnesses
from tex.ir.expr import Expr, Op, Var

Interval = tuple[float, float]

UNBOUNDED: Interval = (-math.inf, math.inf)
_STEPS_A_PROOF = 120
_DEEPEST_INTERVAL = 24


class Facts:
    """Ranges of loop variables, inequalities and equalities. Extend only a fresh `child`."""

    def __init__(self, sizes: Iterable[Var]) -> None:
        # How deep each loop variable is nested. Every other variable has level 0.
        self.levels: dict[Var, int] = {}
        self.ranges: dict[Var, tuple[Poly | None, Poly | None]] = {}
        self.equalities: dict[Expr, Poly] = {}
        self._limits: dict[Expr, Interval] = dict.fromkeys(sizes, (0, math.inf))
        # Non-negative polynomials, each filed under its innermost atom.
        self._inequalities: dict[Expr, tuple[Poly, ...]] = {}
        self._ranks: dict[Expr, tuple[int, ...]] = {}
        self.witnesses = Witnesses()
        self._forget()

    def _forget(self) -> None:
        self._intervals: dict[Expr, Interval] = {}
        self._verdicts: dict[Poly, bool] = {}
        self._depth = 0

    def child(self) -> Facts:
        facts = Facts(())
        facts.levels, facts.ranges = dict(self.levels), dict(self.ranges)
        facts.equalities, facts._limits = dict(self.equalities), dict(self._limits)
        facts._inequalities = dict(self._inequalities)
        facts._ranks, facts.witnesses = self._ranks, self.witnesses
        return facts

    def level(self, atom: Expr) -> int:
        return max([self.levels.get(var, 0) for var in atom.variables], default=0)

    def rank(self, atom: Expr) -> tuple[int, ...]:
        if atom not in self._ranks:
            self._ranks[atom] = (self.level(atom), *order_key(atom))
        return self._ranks[atom]

    def innermost(self, poly: Poly) -> Expr:
        atoms = poly.atoms()
        return atoms[0] if len(atoms) == 1 else max(atoms, key=self.rank)

    def bind(self, var: Var, low: Poly | None, high: Poly | None) -> None:
        """Makes `var` the innermost loop variable, with `low <= var <= high`."""
        self.levels[var] = max(self.levels.values(), default=0) + 1
        self.ranges[var] = (low, high)
        self._ranks, self.witnesses = {}, self.witnesses.in_loop(var, low, high)
        for table in (self.equalities, self._limits, self._inequalities):
            table.pop(var, None)
        if low is not None:
            self.add_nonnegative(Poly.atom(var) - low)
        if high is not None:
            self.add_nonnegative(high - Poly.atom(var))
        if low is not None and high is not None:
            self.add_nonnegative(high - low)
            if low == high:
                self.equalities[var] = low

    def add_nonnegative(self, poly: Poly) -> None:
        if poly.value is not None:
            return
        poly = poly.tightened()
        self.witnesses = self.witnesses.assuming(poly)
        atom = self.innermost(poly)
        factor, rest = poly.split((atom,))
        if factor.value is None or rest.value is None:
            self._inequalities[atom] = (poly, *self._inequalities.get(atom, ()))
        if factor.value is not None:
            self._narrow(atom, factor.value, self.interval(rest)[1])
        self._forget()
        self._narrow_multiples(atom)
        self._add_consequences(poly, atom)

    def _narrow(self, atom: Expr, factor: int, most: float) -> None:
        """Notes that `factor * atom + most >= 0`."""
        if math.isfinite(most):
            low, high = self._limits.get(atom, UNBOUNDED)
            limit = int(most) // abs(factor)
            self._limits[atom] = (max(low, -limit), high) if factor > 0 else (low, min(high, limit))

    def _narrow_multiples(self, atom: Expr) -> None:
        """A size that is written as a multiple of `atom` still stands as itself in quotients."""
        for size, value in self.equalities.items():
            if not self.level(size) and value.atoms() == [atom]:
                low, high = self.interval(value)
                self._narrow(size, 1, -low)
                self._narrow(size, -1, high)
                self._forget()

    def _add_consequences(self, poly: Poly, atom: Expr) -> None:
        gains, losses = poly.partition(lambda monomial: poly.terms[monomial] > 0)
        if gains.sole_atom is None and self.interval(losses)[1] < 0:
            # Where a product is positive and one factor is not negative, both are positive.
            for factor in sorted(gains.atoms(), key=self.rank):
                cofactor, others = gains.split((factor,))
                if not others and self.atom_interval(factor)[0] >= 0:
                    self.add_nonnegative(Poly.atom(factor) - 1)
                    self.add_nonnegative(cofactor - 1)
                    break
        factor_poly, rest = poly.split((atom,))
        if isinstance(atom, Var) and factor_poly.value is not None and self.levels.get(atom):
            # What holds for some value of a loop holds for its most favourable one.
            best = self.ranges[atom][factor_poly.value > 0]
            if best is not None and len(rest.terms) > 2:
                self.add_nonnegative(factor_poly * best + rest)
        if not isinstance(atom, Op) or factor_poly.value != 1:
            return
        operands = [expand(arg) for arg in atom.args]
        if atom.name == "floordiv" and self.interval(operands[1])[0] > 0:
            self.add_nonnegative(operands[0] + rest * operands[1])
        elif atom.name == "min":
            for operand in operands:
                self.add_nonnegative(operand + rest)
        elif atom.name == "max":
            for operand, other in (operands, operands[::-1]):
                if self.interval(other + rest)[1] < 0:
                    self.equalities[atom] = operand
                    self.add_nonnegative(operand + rest)

    def interval(self, poly: Poly) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in poly.terms.items():
            if len(monomial) == 1:
                least, most = self._intervals.get(monomial[0]) or self.atom_interval(monomial[0])
            else:
                least, most = self._product_interval(monomial) if monomial else (1, 1)
            if coefficient > 0:
                low, high = low + least * coefficient, high + most * coefficient
            else:
                low, high = low + most * coefficient, high + least * coefficient
        return low, high

    def _product_interval(self, monomial: Monomial) -> Interval:
        return reduce(_times, map(self.atom_interval, monomial))

    def atom_interval(self, atom: Expr) -> Interval:
        if atom not in self._intervals:
            low, high = self._limits.get(atom, UNBOUNDED)
            if isinstance(atom, Op) and self._depth < _DEEPEST_INTERVAL:
                self._depth += 1
                own_low, own_high = self._operator_interval(atom)
                self._depth -= 1
                low, high = max(low, own_low), min(high, own_high)
            self._intervals[atom] = (low, high)
        return self._intervals[atom]

    def _operator_interval(self, atom: Op) -> Interval:
        if atom.name not in ("floordiv", "floormod", "min", "max", "select", "bounded", "bitxor"):
            return UNBOUNDED
        high_b: float
        low_b, high_b = self.interval(expand(atom.args[-1]))
        if atom.name == "bounded":
            return 0, high_b - 1
        low_a, high_a = self.interval(expand(atom.args[-2]))
        match atom.name:
            case "min":
                return min(low_a, low_b), min(high_a, high_b)
            case "max":
                return max(low_a, low_b), max(high_a, high_b)
            case "bitxor" if min(low_a, low_b) >= 0 and max(high_a, high_b) < math.inf:
                return 0, 2 ** int(max(high_a, high_b)).bit_length() - 1
            case "select":
                return min(low_a, low_b), max(high_a, high_b)
            case "floormod" if low_b >= 0:
                return 0, max(0, min(high_b - 1, high_a if low_a >= 0 else math.inf))
            case "floordiv" if low_b >= 0:
                least, most = max(low_b, 1), max(high_b, 1)
                low = _floor_quotient(low_a, most if low_a >= 0 else least)
                high = _floor_quotient(high_a, least if high_a >= 0 else most)
                # A divisor that may be 0 may give 0.
                return (low, high) if low_b > 0 else (min(low, 0), max(high, 0))
        return UNBOUNDED

    def nonnegative(self, poly: Poly) -> bool:
        return _Proof(self).shows(poly)

    def within(self, poly: Poly, limit: Poly) -> bool:
        """Whether `0 <= poly < limit`."""
        return self.nonnegative(limit - poly - 1) and self.nonnegative(poly)


class _Proof:
    """One search, with a budget of steps."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._steps = _STEPS_A_PROOF

    def shows(self, goal: Poly) -> bool:
        if (value := goal.value) is not None:
            return value >= 0
        verdict = self._facts._verdicts.get(goal)
        if verdict is None:
            low, high = self._facts.interval(goal)
            if low >= 0 or high < 0 or self._steps <= 0:
                return low >= 0
            if self._facts.witnesses.refute(goal):
                return False
            self._steps -= 1
            verdict = self._eliminate(goal.tightened())
            if verdict or self._steps > 0:
                self._facts._verdicts[goal] = verdict
        return verdict

    def _eliminate(self, goal: Poly) -> bool:
        atom = self._facts.innermost(goal)
        factor, rest = goal.split((atom,))
        sign = 1 if self.shows(factor) else -1 if self.shows(-factor) else 0
        for bound in self._bounds(atom) if sign else ():
            scale, remainder = bound.split((atom,))
            scale *= sign
            # scale * goal >= the new goal - (scale - 1), and the goal is a whole number.
            slack = scale - 1
            if self.shows(slack) and self.shows(scale * rest - factor * sign * remainder + slack):
                return True
        if isinstance(atom, Op) and atom.name in ("min", "max", "select"):
            return all(self.shows(goal.substituted(atom, self._poly(e))) for e in atom.args[-2:])
        return False

    def _poly(self, operand: Expr) -> Poly:
        """In the terms of goals, in which a size that is a multiple of n is n times a quotient."""
        poly, equalities = expand(operand), self._facts.equalities
        for atom in (each for each in poly.atoms() if each in equalities):
            poly = poly.substituted(atom, equalities[atom])
        return poly

    def _bounds(self, atom: Expr) -> Iterator[Poly]:
        """Non-negative polynomials that have `atom` in them."""
        facts, itself = self._facts, Poly.atom(atom)
        yield from facts._inequalities.get(atom, ())
        match atom:
            case Op("floordiv" | "floormod", (top, bottom)) if self.shows(expand(bottom) - 1):
                dividend, divisor = expand(top), expand(bottom)
                remainder = itself if atom.name == "floormod" else dividend - divisor * itself
                yield remainder
                yield divisor - 1 - remainder
                if atom.name == "floormod" and self.shows(dividend):
                    yield dividend - itself
            case Op("min" | "max", args):
                gaps = [(itself - self._poly(e)) * (1 if atom.name == "max" else -1) for e in args]
                # Where one side mirrors the other, as in `abs`, their mean says more than either.
                if not any(map(facts.level, (expand(args[0]) + expand(args[1])).atoms())):
                    yield gaps[0] + gaps[1]
                yield from gaps
            case Op("bounded", (_, extent)):
                yield expand(extent) - 1 - itself
        low, high = facts.atom_interval(atom)
        if math.isfinite(low):
            yield itself - int(low)
        if math.isfinite(high):
            yield -itself + int(high)


def _times(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _floor_quotient(dividend: float, divisor: float) -> float:
    if math.isinf(dividend):
        return dividend
    return dividend // divisor if math.isfinite(divisor) else -(dividend < 0)
