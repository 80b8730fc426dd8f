"""Applies a costly function once, ahead of the loops in which its operands stay the same.

A compiler does that only in straight code, and repeats the function under every guard.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tex.ir.dtypes import INDEX
from tex.ir.expr import TRUE, ZERO, Buffer, Call, Const, Expr, Load, Op, Var, conjuncts
from tex.ir.function import LoopFunction
from tex.ir.operators import FLOAT_FUNCTIONS
from tex.ir.stmt import Allocate, Body, For, If, Let, Produce, Stmt, Store
from tex.ir.visit import (
    calls_in,
    loads_in,
    map_bodies,
    map_own_expressions,
    post_order,
    rewrite,
    walk,
    written_buffers,
)
from tex.lowering.passes.guards import under
from tex.lowering.passes.shared_indices import may_trap
from tex.lowering.scopes import map_kernels
from tex.schedule.relations import flatten
from tex.target import VECTOR_BYTES
from tex.tensor.accesses import guarded_loads

_COSTLY = {*FLOAT_FUNCTIONS, "div", "pow"} - {"floor", "ceil", "trunc", "round"}
_MOST_HELD = 8


def hoist_invariants(function: LoopFunction) -> LoopFunction:
    """Only operands in registers count, since those can be read at any time."""
    return replace(function, body=map_kernels(function.body, _in_body))


def _in_body(body: Body) -> Body:
    def changed(stmt: Stmt) -> Body:
        is_nest = isinstance(stmt, For) and all(map(_is_plain, walk((stmt,))))
        return _hoisted(stmt) if is_nest else (map_bodies(stmt, _in_body),)

    return tuple(new for stmt in body for new in changed(stmt))


def _is_plain(stmt: Stmt) -> bool:
    if isinstance(stmt, For):
        return stmt.start is ZERO and isinstance(stmt.extent, Const) and stmt.extent.value > 0
    if isinstance(stmt, If) and stmt.otherwise:
        return False
    return isinstance(stmt, If | Produce | Allocate | Let | Store)


def _hoisted(nest: Stmt) -> Body:
    assert isinstance(nest, For)
    written = written_buffers((nest,))
    names = {nest.var, *(each.var for each in walk((nest,)) if isinstance(each, Let))}
    before: list[Stmt] = []

    def invariants(root: Expr, loops: tuple[For, ...]) -> Iterator[tuple[Expr, list[For]]]:
        """The largest ones, each with the inner loops that it follows."""
        guarded = {load for load, guard, _ in guarded_loads(root) if guard is not TRUE}

        def is_invariant(node: Expr) -> bool:
            if not isinstance(node, Op) or node.name not in _COSTLY or node.variables & names:
                return False
            loads = loads_in([node])
            is_safe = not any(isinstance(e, Call) or may_trap(e) for e in post_order([node]))
            is_held = all(x.buffer.scope == "local" and x.buffer not in written for x in loads)
            return bool(loads) and is_held and is_safe and guarded.isdisjoint(loads)

        for node in post_order([root], lambda each: not each.pure and not is_invariant(each)):
            own = [each for each in loops if each.var in node.variables]
            is_few = math.prod(map(_length, own)) <= _MOST_HELD
            if is_few and all(each.kind != "serial" for each in own) and is_invariant(node):
                yield node, own

    def changed(stmt: Stmt, loops: tuple[For, ...], guards: tuple[Expr, ...]) -> Stmt:
        if not isinstance(stmt, Store | Let):
            loops += (stmt,) if isinstance(stmt, For) else ()
            guards += tuple(conjuncts(stmt.condition)) if isinstance(stmt, If) else ()
            return map_bodies(stmt, lambda body: tuple(changed(e, loops, guards) for e in body))
        if any(not each.pure and each.args and each.args[0].dtype == INDEX for each in guards):
            # Past the end of a range that data gives, no operand is set.
            return stmt
        places: dict[Expr, Expr] = {}
        for value, own in invariants(stmt.value, loops):
            others = names | {each.var for each in loops if each not in own}
            indices = {each.var for each in own}
            # An operand is set only where the guards on its own indices hold.
            needed = [e for e in guards if e.pure and others.isdisjoint(e.variables)]
            if all(e in needed for e in guards if e.pure and e.variables & indices):
                places[value], filling = _held(value, own, needed, stmt)
                before.extend(filling)
        if not places:
            return stmt
        return map_own_expressions(stmt, lambda e: rewrite(e, lambda node: node, done=places))

    rest = changed(nest, (), ()) if not calls_in((nest,)) else nest
    return (*before, rest)


def _length(loop: For) -> int:
    assert isinstance(loop.extent, Const)
    return int(loop.extent.value)


def _held(value: Expr, loops: list[For], guards: list[Expr], user: Stmt) -> tuple[Load, Body]:
    """Its place in registers, and the statements that put it there."""
    size = Const(math.prod(map(_length, loops)))
    buffer = Buffer("invariant", value.dtype, (size,), scope="local", alignment=VECTOR_BYTES)
    indices: list[Var] = [each.var for each in loops]
    place = Load(buffer, [flatten(indices, [each.extent for each in loops])])
    filling = under(guards, [Store(place, value, origin=user.origin)])
    for loop in reversed(loops):
        filling = (replace(loop, body=filling, kind="unrolled"),)
    return place, (Allocate(buffer), *filling)
