"""Finds the local arrays that a guard can leave unset, so that they are declared with zeros.

No kernel uses such an element. But ptxas (seen in CUDA 13.0 and 13.5) takes a register that is
either unset or loaded from some address to hold that load, and then uses it in place of a later
load from the same address, which does count.
"""

from __future__ import annotations

from collections.abc import Iterator

from tex.ir.expr import Buffer
from tex.ir.stmt import Allocate, Body, If, Store, VectorCopy
from tex.ir.visit import bodies_of, reads_of


def set_under_guards(body: Body) -> set[Buffer]:
    return set(_set_under_guards(body, {}, 0))


def _set_under_guards(body: Body, declared: dict[Buffer, int], guards: int) -> Iterator[Buffer]:
    """`declared` has the number of guards around each local array's declaration."""
    for stmt in body:
        if isinstance(stmt, Allocate) and stmt.buffer.scope == "local":
            declared[stmt.buffer] = guards
        elif isinstance(stmt, Store | VectorCopy):
            buffer = stmt.target.buffer
            is_guarded = declared.get(buffer, guards) < guards
            # One that updates an element has been given its first value elsewhere.
            if is_guarded and stmt.target not in reads_of(stmt):
                yield buffer
        for inner in bodies_of(stmt):
            yield from _set_under_guards(inner, declared, guards + isinstance(stmt, If))
