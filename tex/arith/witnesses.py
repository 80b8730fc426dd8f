"""Values of the variables at which all known facts hold. A goal that fails at one has no proof.

Most goals that the compiler tries are false, and a search takes longest for those. A witness only
ever spares a search, so a missing one costs time and a wrong one a simplification, never a result.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tex.arith.polynomial import Poly, expand
from tex.ir.expr import Expr, Op, Var

_DEEPEST_ATOM = 24
_ROUNDINGS = (4, 16, 128, 4096)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    # A proof has to hold for both choices.
    "select": lambda _, b: b,
}


class _Corner(NamedTuple):
    """Sizes start near `size`. A loop is at its last iteration if its bit of `ends` is set."""

    size: int
    ends: int


_CORNERS = (_Corner(70001, -1), _Corner(50021, 0), _Corner(0, -1), _Corner(90001, 0x55555555))


class _Witness:
    """`values` has the variables that have been given one, and the atoms evaluated so far."""

    def __init__(self, corner: _Corner, values: dict[Expr, int]) -> None:
        self.corner, self._values = corner, values

    def moved(self, var: Var, value: int) -> _Witness:
        kept = {atom: each for atom, each in self._values.items() if var not in atom.variables}
        return _Witness(self.corner, kept | {var: value})

    def value_of(self, poly: Poly, depth: int = 0) -> int:
        total, values = 0, self._values
        for monomial, term in poly.terms.items():
            for atom in monomial:
                if atom not in values:
                    values[atom] = self._first_value(atom, depth)
                term *= values[atom]
            total += term
        return total

    def _first_value(self, atom: Expr, depth: int) -> int:
        """To a proof, an atom of any other kind can be 0."""
        if isinstance(atom, Var):
            spread = zlib.crc32(atom.name.encode(errors="replace")) % (self.corner.size + 1)
            return self.corner.size + 1 + 2 * spread
        if isinstance(atom, Op) and atom.name in _OPERATORS and depth < _DEEPEST_ATOM:
            operands = (self.value_of(expand(each), depth + 1) for each in atom.args[-2:])
            return _OPERATORS[atom.name](*operands)
        return 0

    def meeting(self, fact: Poly, earlier: Sequence[Poly]) -> _Witness | None:
        """Itself, or one with a variable changed, at which no polynomial of these is negative."""
        if (value := self.value_of(fact)) >= 0:
            return self
        for var in sorted(fact.variables(), key=lambda each: -each.serial):
            for attempt in self._attempts(var, fact.split((var,))[0].value, -value):
                moved = self.moved(var, attempt)
                if all(moved.value_of(each) >= 0 for each in (fact, *reversed(earlier))):
                    return moved
        return None

    def _attempts(self, var: Var, slope: int | None, lack: int) -> Iterator[int]:
        value = self.value_of(Poly.atom(var))
        if slope:
            value += -(-lack // slope) if slope > 0 else lack // slope
        yield from dict.fromkeys([value, *(-(-max(value, 1) // n) * n for n in _ROUNDINGS), 0])


class Witnesses:
    """Those of one set of facts. They are worked out from the parent's when a goal needs them."""

    def __init__(
        self,
        parent: Witnesses | None = None,
        fact: Poly | None = None,
        loop: tuple[Var, Poly | None, Poly | None] | None = None,
    ) -> None:
        self._parent, self._fact, self._loop = parent, fact, loop
        self._found = None if parent else [_Witness(corner, {}) for corner in _CORNERS]
        self._facts: tuple[Poly, ...] = ()
        self._loops = 0

    def assuming(self, nonnegative: Poly) -> Witnesses:
        return Witnesses(self, fact=nonnegative)

    def in_loop(self, var: Var, low: Poly | None, high: Poly | None) -> Witnesses:
        runs = self if low is None or high is None else self.assuming(high - low)
        return Witnesses(runs, loop=(var, low, high))

    def refute(self, goal: Poly) -> bool:
        """Whether the goal is negative at one of them."""
        if self._found is None:
            pending = [self]
            while (parent := pending[-1]._parent) is not None and parent._found is None:
                pending.append(parent)
            for each in reversed(pending):
                each._find()
        return any(witness.value_of(goal) < 0 for witness in self._found or ())

    def _find(self) -> None:
        parent = self._parent
        assert parent is not None and parent._found is not None
        self._facts, self._loops = parent._facts, parent._loops
        if self._fact is not None:
            moved = (each.meeting(self._fact, self._facts) for each in parent._found)
            self._facts += (self._fact,)
            self._found = [each for each in moved if each is not None]
        elif self._loop is not None:
            var, low, high = self._loop
            self._loops += 1
            self._found = []
            for each in parent._found:
                first, second = (high, low) if each.corner.ends >> self._loops & 1 else (low, high)
                end = second if first is None else first
                self._found.append(each.moved(var, 0 if end is None else each.value_of(end)))
