"""The laws of a reducer, as far as they are proved here or declared by its author."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tex.arith.identities import always_equal
from tex.ir.expr import Expr, Op, Var
from tex.tensor.operations import Reducer

# The built-in reducer that folds numbers by each operator.
REDUCER_OF = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_KINDS = REDUCER_OF | {"or": "any", "and": "all"}


@dataclass(frozen=True)
class Laws:
    """If `associative`, runs of terms may be folded apart, each from the identity, and joined in
    their order. If `commutative`, the two operands of a step may change places.
    """

    associative: bool
    commutative: bool

    @property
    def in_any_order(self) -> bool:
        """Whether the terms may be dealt out to lanes, threads and blocks in any way."""
        return self.associative and self.commutative


@lru_cache(maxsize=64)
def laws_of(reducer: Reducer, has_init: bool) -> Laws:
    """A law that is false here may still hold."""
    if reducer.builtin or (reducer.associative and reducer.commutative):
        return Laws(associative=True, commutative=True)
    join, start = reducer.combine, reducer.identity
    a, b, c = ([Var(name, var.dtype) for var in reducer.left] for name in "abc")
    # Without `init` every total has met the identity already, so it must only not count twice.
    total = a if has_init else join(start, a)
    groups = (
        (join(start, start), start),
        (join(total, start), total),
        (join(join(a, b), c), join(a, join(b, c))),
    )
    return Laws(
        associative=reducer.associative or all(_agree(*sides) for sides in groups),
        commutative=reducer.commutative or _agree(join(a, b), join(b, a)),
    )


def _agree(left: Sequence[Expr], right: Sequence[Expr]) -> bool:
    return all(always_equal(*sides) for sides in zip(left, right, strict=True))


def builtin_kind(reducer: Reducer) -> str | None:
    """The built-in reduction that takes the same steps, perhaps from another start."""
    if reducer.builtin:
        return reducer.name
    match reducer.combined:
        case (Op(name, operands),) if {*operands} == {*reducer.left, *reducer.right}:
            return _KINDS.get(name)
    return None


def is_plain_sum(reducer: Reducer) -> bool:
    """Whether it only adds up each member of its tuple."""
    members = zip(reducer.combined, reducer.left, reducer.right, strict=True)
    return all(joined in (left + right, right + left) for joined, left, right in members)
