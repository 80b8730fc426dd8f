"""Simplifies and proves under what is known at one place in a program."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tex.arith.division import Divider
from tex.arith.facts import Facts, Interval
from tex.arith.polynomial import LARGEST_FACTOR, RING_OPERATORS, Poly, expand, ring_step
from tex.arith.render import render
from tex.ir.dtypes import BOOL, INDEX
from tex.ir.expr import FALSE, TRUE, Const, Expr, Op, Var, apply, conjuncts
from tex.ir.operators import COMPARISONS
from tex.ir.visit import post_order

_OPPOSITES = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}
# Multiplying out is exponential for an index that is squared again and again.
_MOST_TERMS = 64
_HIGHEST_DEGREE = 16


class Analyzer:
    """Knows that `sizes` are not negative. `with_range` and `assuming` give one that knows more.

    Only indices are rewritten, never data. A simplified expression equals the original only
    where the analyzer's facts hold. Nothing is learnt from conditions that read memory.
    """

    def __init__(self, sizes: Iterable[Var] = (), facts: Facts | None = None) -> None:
        self.facts = facts or Facts(sizes)
        self.divider = Divider(self.facts)
        self._truths: dict[Expr, Expr] = {}
        self._polys: dict[Expr, Poly] = {}
        self._rejoined: dict[Expr, Poly] = {}
        self._simplified: dict[Expr, Expr] = {}
        # Each pass enters the same loops and guards, and finds there what the last one worked out.
        self._in_loops: dict[tuple[Var, Expr, Expr], Analyzer] = {}
        self._under_guards: dict[Expr, Analyzer] = {}

    def _child(self) -> Analyzer:
        child = Analyzer(facts=self.facts.child())
        child._truths = dict(self._truths)
        return child

    def with_range(self, var: Var, start: Expr, extent: Expr) -> Analyzer:
        """Inside a loop of `var`, which therefore has at least one iteration."""
        if (var, start, extent) not in self._in_loops:
            low = self.poly(start) if start.pure else None
            high = low + self.poly(extent) - 1 if low is not None and extent.pure else None
            child = self._child()
            child.facts.bind(var, low, high)
            self._in_loops[var, start, extent] = child
        return self._in_loops[var, start, extent]

    def with_variable(self, var: Var) -> Analyzer:
        """Where `var` has been given some value."""
        child = self._child()
        child.facts.bind(var, None, None)
        return child

    def assuming(self, condition: Expr) -> Analyzer:
        analyzer = self
        # Divisibility comes first, since it changes how later facts are written.
        for fact in sorted(conjuncts(condition), key=lambda part: not _is_equation(part)):
            if (multiple := _divisibility(fact)) is not None:
                analyzer = analyzer._child()
                _add_divisor(analyzer.facts, *multiple)
            elif fact.pure:
                analyzer = analyzer._assuming_one(analyzer.simplify(fact))
        return analyzer

    def _assuming_one(self, fact: Expr) -> Analyzer:
        if isinstance(fact, Const):
            return self
        if isinstance(fact, Op) and fact.name == "and":
            return self.assuming(fact)
        if fact not in self._under_guards:
            self._under_guards[fact] = self._with_fact(fact)
        return self._under_guards[fact]

    def _with_fact(self, fact: Expr) -> Analyzer:
        child = self._child()
        child._truths |= {fact: TRUE, negation(fact): FALSE}
        if _compares_indices(fact):
            assert isinstance(fact, Op)
            gap = self.poly(fact.args[1]) - self.poly(fact.args[0])
            if fact.name == "eq":
                _add_equation(child.facts, gap)
            elif fact.name != "ne":
                child.facts.add_nonnegative(gap - (fact.name == "lt"))
            elif self.facts.nonnegative(gap) or self.facts.nonnegative(gap := -gap):
                child.facts.add_nonnegative(gap - 1)
        return child

    def proves(self, condition: Expr) -> bool:
        return self.simplify(condition) is TRUE

    def equal(self, left: Expr, right: Expr) -> bool:
        """Whether two indices are known to be equal."""
        return left is right or self.proves(apply("eq", left, right))

    def interval(self, index: Expr) -> Interval:
        return self.facts.interval(self.poly(index))

    def poly(self, index: Expr) -> Poly:
        """The canonical form of an index."""
        if index not in self._rejoined:
            self._visit(index)
            self._rejoined[index] = self.divider.rejoined(self._polys[index])
        return self._rejoined[index]

    def render(self, poly: Poly) -> Expr:
        return render(poly, self.facts)

    def simplify(self, expr: Expr) -> Expr:
        if expr not in self._simplified:
            self._visit(expr)
            if expr.dtype == INDEX:
                self._simplified[expr] = self.render(self.poly(expr))
        return self._simplified[expr]

    def _visit(self, root: Expr) -> None:
        known = self._polys if root.dtype == INDEX else self._simplified
        if root in known:
            return
        for node in post_order((root,), known=known):
            if node.dtype == INDEX:
                if node not in self._polys:
                    self._polys[node] = self._index(node)
            elif node not in self._simplified:
                self._simplified[node] = self._data(node)

    def _rebuilt(self, node: Expr) -> Expr:
        args = tuple(map(self.simplify, node.args))
        return node if args == node.args else node.with_args(args)

    def _index(self, node: Expr) -> Poly:
        if isinstance(node, Const):
            return Poly.constant(int(node.value))
        name = node.name if isinstance(node, Op) else ""
        if name in RING_OPERATORS:
            poly = ring_step(name, [self._polys[arg] for arg in node.args])
            return poly if self._is_manageable(poly) else Poly.atom(node)
        if name in ("floordiv", "floormod", "truncdiv", "truncmod", "fastdiv"):
            dividend, divisor = map(self.poly, node.args)
            if not name.startswith("trunc") or (
                self.facts.nonnegative(dividend) and self.facts.nonnegative(divisor)
            ):
                return self.divider.divide(dividend, divisor)[name.endswith("mod")]
        elif name in ("min", "max"):
            left, right = map(self.poly, node.args)
            if self.facts.nonnegative(right - left):
                return left if name == "min" else right
            if self.facts.nonnegative(left - right):
                return right if name == "min" else left
        elif name == "bounded" and node.args[0].dtype == INDEX:
            if self.facts.within(*map(self.poly, node.args)):
                return self.poly(node.args[0])
        elif name == "select" and isinstance(condition := self.simplify(node.args[0]), Const):
            return self._polys[node.args[1 if condition is TRUE else 2]]
        atom = self._rebuilt(node)
        return self.facts.equalities.get(atom, expand(atom))

    def _is_manageable(self, poly: Poly) -> bool:
        """Whether it is better multiplied out than left as it was written."""
        if poly.value is not None:
            return True
        degree = max(map(len, poly.terms))
        if degree > 2 and len(poly.terms) > 3:
            # A cube of a loop that was split has many terms, and is no use as a subscript.
            level = self.facts.level
            if any(sum(level(atom) > 0 for atom in monomial) > 2 for monomial in poly.terms):
                return False
        fits = max(map(abs, poly.terms.values())) <= LARGEST_FACTOR
        return fits and len(poly.terms) <= _MOST_TERMS and degree <= _HIGHEST_DEGREE

    def _data(self, node: Expr) -> Expr:
        if _compares_indices(node):
            assert isinstance(node, Op)
            left, right = (self._polys[arg] for arg in node.args)
            gap = self.divider.rejoined(right - left)
            if node.name in ("eq", "ne"):
                equation = self._zero_test(gap)
                result = equation if node.name == "eq" else negation(equation)
            else:
                result = self._sign_test(gap - (node.name == "lt"))
        else:
            result = self._rebuilt(node)
            if isinstance(result, Op) and result.name == "not":
                result = negation(result.args[0])
        return self._truths.get(result, result) if node.dtype == BOOL else result

    def _sign_test(self, gap: Poly) -> Expr:
        """The condition `gap >= 0`."""
        if self.facts.nonnegative(gap):
            return TRUE
        if self.facts.nonnegative(-gap - 1):
            return FALSE
        gap = self._without_low_digits(gap.tightened())
        atom = self.facts.innermost(gap)
        factor, rest = gap.split((atom,))
        operands = self.divider.operands(atom, "floordiv") if self.facts.level(atom) else None
        if operands and factor.value in (1, -1):
            dividend, divisor = operands
            rising = factor.value == 1
            plain = dividend + rest * divisor if rising else (rest + 1) * divisor - 1 - dividend
            return self._sign_test(self.divider.rejoined(plain))
        return apply("lt", *self._sides(gap + 1))

    def _without_low_digits(self, gap: Poly) -> Poly:
        """`4 * x + v < 4 * n` is `x < n` where 0 <= v < 4."""
        for radix in sorted({abs(c) for m, c in gap.terms.items() if m} - {1}, reverse=True):
            high, low = gap.split((), radix)
            least, most = self.facts.interval(low)
            if high.value is None and most - least < radix and least // radix == most // radix:
                return high + int(least // radix)
        return gap

    def _zero_test(self, gap: Poly) -> Expr:
        nonnegative = self.facts.nonnegative
        if not gap or (nonnegative(gap) and nonnegative(-gap)):
            return TRUE
        if gap.value is not None or nonnegative(gap - 1) or nonnegative(-gap - 1):
            return FALSE
        factor = gap.split((self.facts.innermost(gap),))[0]
        return apply("eq", *self._sides(gap if max(factor.terms.values()) < 0 else -gap))

    def _sides(self, gap: Poly) -> tuple[Expr, Expr]:
        """(left, right) with `right - left == gap`, and nothing subtracted on either side."""
        right, left = gap.partition(lambda monomial: gap.terms[monomial] > 0)
        return self.render(-left), self.render(right)


def negation(condition: Expr) -> Expr:
    """`not condition`, with the `not` moved inwards where that helps a proof."""
    done: dict[Expr, Expr] = {}
    for node in post_order([condition], lambda e: isinstance(e, Op) and e.name in ("and", "or")):
        match node:
            case Op("not", (inner,)):
                done[node] = inner
            case Op("and" | "or", args):
                done[node] = apply(
                    "or" if node.name == "and" else "and", *map(done.__getitem__, args)
                )
            case Op(name, (left, right)) if _compares_indices(node):
                swapped = (right, left) if name in ("lt", "le") else (left, right)
                done[node] = apply(_OPPOSITES[name], *swapped)
            case _:
                done[node] = apply("not", node)
    return done[condition]


def _compares_indices(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name in COMPARISONS and expr.args[0].dtype == INDEX


def _is_equation(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == "eq"


def _add_equation(facts: Facts, gap: Poly) -> None:
    gap = gap.split((), math.gcd(*gap.terms.values()))[0]
    atom = facts.innermost(gap)
    factor, rest = gap.split((atom,))
    facts.add_nonnegative(gap)
    facts.add_nonnegative(-gap)
    if factor.value not in (1, -1) or any(
        atom.variables <= other.variables for other in rest.atoms()
    ):
        return
    _add_equality(facts, atom, rest * -factor.offset)


def _divisibility(fact: Expr) -> tuple[Var, int] | None:
    match fact:
        case Op("eq", (Op("floormod", (Var() as size, Const(step))), Const(0))) if step > 1:
            return (size, int(step)) if size.dtype == INDEX else None
    return None


def _add_divisor(facts: Facts, size: Var, divisor: int) -> None:
    """From here on `size` is written as a multiple of `size // d`, for its greatest known d."""
    known, step = facts.equalities.get(size, Poly.atom(size)), 1
    if len(known.terms) == 1:
        (step,) = known.terms.values()
    old = size // step
    if known == Poly.atom(old) * step and (common := math.lcm(step, divisor)) != step:
        _add_equality(facts, old, Poly.atom(size // common) * (common // step))


def _add_equality(facts: Facts, atom: Expr, value: Poly) -> None:
    was_positive = facts.atom_interval(atom)[0] > 0
    for known, old in facts.equalities.items():
        facts.equalities[known] = old.substituted(atom, value)
    facts.equalities[atom] = value
    gap = Poly.atom(atom) - value
    facts.witnesses = facts.witnesses.assuming(gap).assuming(-gap)
    if was_positive:
        facts.add_nonnegative(value - 1)
