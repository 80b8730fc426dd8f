"""Writes a polynomial as an expression: outer loops first, and sizes factored out."""

from __future__ import annotations

from collections import Counter

from tex.arith.facts import Facts
from tex.arith.polynomial import Monomial, Poly
from tex.ir.expr import Const, Expr, Op, product

# A summand: where it goes, whether it is subtracted, and its magnitude.
_Part = tuple[tuple[object, ...], bool, Expr]


def render(poly: Poly, facts: Facts) -> Expr:
    if (value := poly.value) is not None:
        return Const(value)
    if (atom := poly.sole_atom) is not None:
        return atom
    parts = sorted(_parts(_with_whole_sizes(poly, facts), facts), key=lambda part: part[0])
    first = next((part for part in parts if not part[1]), None)
    result: Expr = Const(0) if first is None else first[2]
    for part in parts:
        if part is not first:
            result = result - part[2] if part[1] else result + part[2]
    return result


def _with_whole_sizes(poly: Poly, facts: Facts) -> Poly:
    """Turns `(N // 4) * 4` back into `N`, where N is known to be a multiple of 4."""
    for atom in poly.atoms() if facts.equalities else ():
        match atom:
            case Op("floordiv", (size, Const(value))) if facts.equalities.get(size) == Poly.atom(
                atom
            ) * int(value):
                factor, rest = poly.split((atom,), int(value))
                poly = factor * Poly.atom(size) + rest
    return poly


def _parts(poly: Poly, facts: Facts) -> list[_Part]:
    parts: list[_Part] = []
    while (size := _commonest_size(poly, facts)) is not None:
        factor, poly = poly.split((size,))
        negative = all(coefficient < 0 for coefficient in factor.terms.values())
        place = max(_place((*m, size), c, facts) for m, c in factor.terms.items())
        parts.append((place, negative, render(-factor if negative else factor, facts) * size))
    for monomial, coefficient in poly.terms.items():
        atoms = sorted(monomial, key=lambda atom: (not facts.level(atom), facts.rank(atom)))
        place = _place(monomial, coefficient, facts)
        parts.append((place, coefficient < 0, product(atoms) * abs(coefficient)))
    return parts


def _place(monomial: Monomial, coefficient: int, facts: Facts) -> tuple[object, ...]:
    """Outer loops first, then larger digits, and the constant last."""
    ranks = sorted(map(facts.rank, monomial))
    level = ranks[-1][0] if ranks else 0
    return not monomial, level, -len(monomial), -abs(coefficient), ranks


def _commonest_size(poly: Poly, facts: Facts) -> Expr | None:
    counts = Counter(atom for monomial in poly.terms for atom in set(monomial))
    shared = [atom for atom, count in counts.items() if count > 1 and not facts.level(atom)]
    return max(shared, key=lambda atom: (counts[atom], facts.rank(atom)), default=None)
