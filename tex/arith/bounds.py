"""Bounds of an index over some of its loops, in terms of the others."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set

from tex.arith.analyzer import Analyzer
from tex.arith.polynomial import Poly, expand
from tex.ir.dtypes import INDEX
from tex.ir.expr import Const, Expr, Op, Var, apply
from tex.ir.visit import rewrite, substitute

_LARGEST_SEARCHED = 2**16
_MOST_ELIMINATIONS = 64


def bound(analyzer: Analyzer, poly: Poly, over: Set[Var], upper: bool) -> Poly | None:
    """A bound of `poly` that reads no memory and has none of the variables `over`."""
    facts = analyzer.facts
    for _ in range(_MOST_ELIMINATIONS):
        varying = [a for a in poly.atoms() if not (a.pure and a.variables.isdisjoint(over))]
        if not varying:
            return poly
        atom = max(varying, key=facts.rank)
        if (paired := _without_pair(analyzer, poly, atom, over, upper)) is not None:
            poly = paired
            continue
        factor, rest = poly.split((atom,))
        rising = facts.nonnegative(factor)
        if not rising and not facts.nonnegative(-factor):
            return None
        limit = _atom_bound(analyzer, atom, over, upper == rising)
        if limit is None:
            return None
        poly = factor * limit + rest
    return None


def _without_pair(
    analyzer: Analyzer, poly: Poly, atom: Expr, over: Set[Var], upper: bool
) -> Poly | None:
    """Bounds `a // d - b // d` where a and b move together, as the two ends of a window do."""
    divider, sign = analyzer.divider, poly.terms.get((atom,), 0)
    if abs(sign) != 1 or (own := divider.operands(atom, "floordiv")) is None:
        return None
    for other in (each for each in poly.atoms() if poly.terms.get((each,)) == -sign):
        theirs = divider.operands(other, "floordiv")
        if theirs is not None and theirs[1] == own[1]:
            gap, divisor = (own[0] - theirs[0]) * sign, own[1]
            if over.isdisjoint(gap.variables() | divisor.variables()):
                limit = divider.divide(gap + divisor - 1 if upper else gap, divisor)[0]
                return poly - (Poly.atom(atom) - Poly.atom(other)) * sign + limit
    return None


def _atom_bound(analyzer: Analyzer, atom: Expr, over: Set[Var], upper: bool) -> Poly | None:
    if isinstance(atom, Var):
        return analyzer.facts.ranges.get(atom, (None, None))[upper]
    if (operands := analyzer.divider.operands(atom, "floordiv")) is not None:
        dividend = bound(analyzer, operands[0], over, upper)
        if dividend is not None and operands[1].variables().isdisjoint(over):
            return analyzer.divider.divide(dividend, operands[1])[0]
    elif analyzer.divider.operands(atom, "floormod") or _is(atom, "bounded"):
        return expand(atom.args[1]) - 1 if upper else Poly({})
    elif isinstance(atom, Op) and atom.name in ("min", "max", "select"):
        limits = [bound(analyzer, expand(arg), over, upper) for arg in atom.args[-2:]]
        known = [analyzer.render(limit) for limit in limits if limit is not None]
        if len(known) == 2:
            widest = "max" if upper else "min"
            return analyzer.poly(apply(widest if atom.name == "select" else atom.name, *known))
        if known and atom.name == ("min" if upper else "max"):
            return expand(known[0])
    constant = analyzer.facts.atom_interval(atom)[upper]
    return Poly.constant(int(constant)) if math.isfinite(constant) else None


def _is(expr: Expr, name: str) -> bool:
    return isinstance(expr, Op) and expr.name == name


def constant_upper_bound(analyzer: Analyzer, poly: Poly) -> int | None:
    """The least constant that `poly` is proved not to exceed; 0 or more."""
    facts = analyzer.facts
    if poly.value is not None:
        return max(poly.value, 0)
    most = facts.interval(poly)[1]
    if most > _LARGEST_SEARCHED and not facts.nonnegative(-poly + _LARGEST_SEARCHED):
        return int(most) if math.isfinite(most) else None
    low, high = 0, max(0, int(min(most, _LARGEST_SEARCHED)))
    if high and not facts.nonnegative(-poly + (high - 1)):
        return high
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if facts.nonnegative(-poly + middle) else (middle + 1, high)
    return high


def unclamped(analyzer: Analyzer, poly: Poly, extent: Expr, over: Set[Var]) -> Poly:
    """A subscript without the `min` and `max` that only hold it to 0 and to `extent - 1`."""
    for atom in poly.atoms():
        factor, rest = poly.split((atom,))
        if isinstance(atom, Op) and atom.name in ("min", "max") and factor.value == 1:
            edge = analyzer.poly(extent) - 1 if atom.name == "min" else Poly({})
            for moving, limit in (atom.args, atom.args[::-1]):
                if not moving.variables.isdisjoint(over) and expand(limit) + rest == edge:
                    return unclamped(analyzer, expand(moving) + rest, extent, over)
    return poly


def away_from_edges(analyzer: Analyzer, index: Poly, loops: Mapping[Var, int]) -> Poly:
    """A guess at an offset where nothing that moves with these loops meets an edge.

    There, nothing is clamped, wrapped around or mirrored. Only terms with a constant factor count,
    so those of the slower dimensions stay.
    """
    middle: dict[Var, Expr] = {var: Const(count // 2) for var, count in loops.items()}

    def unbent(node: Expr) -> Expr:
        moving = [arg for arg in node.args if not arg.variables.isdisjoint(loops)]
        if node.dtype != INDEX or not moving or node.variables <= loops.keys():
            return node
        match node:
            case Op("min" | "max") if len(moving) == 1:
                return moving[0]
            case Op("floormod", (dividend, size)) if moving == [dividend] and size.variables:
                step, place = expand(dividend).partition(
                    lambda term: all(atom.variables <= loops.keys() for atom in term)
                )
                return analyzer.simplify(analyzer.render(place) % size) + analyzer.render(step)
            case Op("min" | "max" | "abs" | "select", args):
                usual = analyzer.poly(substitute(node, middle))
                same = (e for e in args[-2:] if analyzer.poly(substitute(e, middle)) == usual)
                return next(same, node)
        return node

    for atom in index.atoms():
        factor = index.terms.get((atom,))
        if factor and not atom.variables.isdisjoint(loops) and unbent(atom) is not atom:
            index += (expand(rewrite(atom, unbent)) - Poly.atom(atom)) * factor
    return index
