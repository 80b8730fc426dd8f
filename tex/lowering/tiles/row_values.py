"""Computes what is the same for a whole row of a fragment once, ahead of the loops over it.

NVRTC merges the copies that unrolling makes of plain arithmetic, but not those of instructions.
Nor does it move them out of a branch, and so out of the loop over tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tex.ir.dtypes import INDEX, is_float
from tex.ir.expr import ZERO, Buffer, Call, Const, Expr, Load, Op, Var, constant_of, is_lazy
from tex.ir.function import LoopFunction
from tex.ir.stmt import Allocate, Body, For, If, Let, Produce, Stmt, Store
from tex.ir.tile_operators import MATRIX_INTRINSICS
from tex.ir.visit import (
    evaluated_calls,
    map_bodies,
    map_expressions,
    post_order,
    rewrite,
    walk,
    written_buffers,
)
from tex.lowering.passes.shared_indices import may_trap
from tex.lowering.scopes import map_kernels
from tex.schedule.relations import flatten
from tex.target import VECTOR_BYTES

# A thread has two rows of each strip, and few strips.
_MOST_ROWS = 4


def hoist_row_values(function: LoopFunction) -> LoopFunction:
    def in_kernel(body: Body) -> Body:
        return _in_body(body) if list(evaluated_calls(body, MATRIX_INTRINSICS)) else body

    return replace(function, body=map_kernels(function.body, in_kernel))


def _in_body(body: Body) -> Body:
    def changed(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or any(map(_is_repeated, walk(stmt.body))):
            return (map_bodies(stmt, _in_body),)
        *before, loop = _Nest(stmt).statements()
        is_finished = all(map(_is_straight, walk((stmt,))))
        return (*before, loop if is_finished else map_bodies(loop, _in_body))

    return tuple(new for stmt in body for new in changed(stmt))


def _is_repeated(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and not _is_straight(stmt)


def _is_straight(stmt: Stmt) -> bool:
    if isinstance(stmt, For):
        is_counted = stmt.start is ZERO and constant_of(stmt.extent) is not None
        return is_counted and stmt.kind in ("unrolled", "vectorized")
    return isinstance(stmt, Store | If | Produce | Allocate | Let)


class _Nest:
    """A loop in which all others are unrolled."""

    def __init__(self, nest: For) -> None:
        parts = list(walk((nest,)))
        self._nest, self._changed = nest, set(written_buffers((nest,)))
        self._changed.update(each.buffer for each in parts if isinstance(each, Allocate))
        self._branches = any(isinstance(e, If) or not _is_straight(e) for e in parts)
        loops = (each for each in parts if isinstance(each, For) and _is_straight(each))
        self._lengths = {loop.var: constant_of(loop.extent) or 0 for loop in loops}
        self._names = {each.var for each in parts if isinstance(each, Let)}
        # Copies of a loop share its variable, but need not have its length.
        self._names.update(
            each.var
            for each in parts
            if isinstance(each, For) and self._lengths.get(each.var, -1) != constant_of(each.extent)
        )

    def statements(self) -> Body:
        before: list[Stmt] = []
        places: dict[Expr, Expr] = {}
        users = (each for each in walk((self._nest,)) if isinstance(each, Store | Let))
        for value in dict.fromkeys(found for each in users for found in self._values(each.value)):
            loops = self._loops_of(value)
            extents = [Const(self._lengths[var]) for var in loops]
            size = (Const(self._count(loops)),)
            buffer = Buffer("row_value", value.dtype, size, scope="local", alignment=VECTOR_BYTES)
            places[value] = place = Load(buffer, [flatten(loops, extents)])
            filling: Stmt = Store(place, value, origin=self._nest.origin)
            for var, extent in zip(reversed(loops), reversed(extents), strict=True):
                filling = For(var, ZERO, extent, (filling,), "unrolled")
            before += [Allocate(buffer), filling]
        if not places:
            return (self._nest,)
        rest = map_expressions((self._nest,), lambda e: rewrite(e, lambda node: node, done=places))
        return (*before, *rest)

    def _values(self, root: Expr) -> Iterator[Expr]:
        """The largest parts that many of its elements share."""
        if self._count(self._loops_of(root)) < 4 * _MOST_ROWS:
            return
        pending = [(root, not self._branches)]
        for node, is_certain in pending:
            nodes = list(post_order([node]))
            if not self._is_shared(nodes, is_certain):
                eager = 1 if is_lazy(node) else len(node.args)
                parts = ((e, is_certain and n < eager) for n, e in enumerate(node.args))
                pending += [
                    each for each in parts if each[0].dtype != INDEX and each not in pending
                ]
            elif _is_costly(nodes):
                yield node

    def _is_shared(self, nodes: list[Expr], is_certain: bool) -> bool:
        """Memory is read ahead only where that `is_certain` to happen anyway."""
        value = nodes[-1]
        if not is_float(value.dtype) or self._count(self._loops_of(value)) > _MOST_ROWS:
            return False
        buffers = [each.buffer for each in nodes if isinstance(each, Load)]
        if not self._changed.isdisjoint(buffers) or not self._names.isdisjoint(value.variables):
            return False
        is_safe = not any(isinstance(each, Call) or may_trap(each) for each in nodes)
        return is_safe and (is_certain or all(each.scope == "local" for each in buffers))

    def _loops_of(self, expr: Expr) -> list[Var]:
        return [var for var in self._lengths if var in expr.variables]

    def _count(self, loops: list[Var]) -> int:
        return math.prod(self._lengths[var] for var in loops)


def _is_costly(nodes: list[Expr]) -> bool:
    names = [each.name for each in nodes if isinstance(each, Op) and is_float(each.dtype)]
    return len(names) > 1 or names == ["div"]
