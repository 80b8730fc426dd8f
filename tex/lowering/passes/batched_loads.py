"""Moves the loads of an unrolled loop ahead of it, if a function in it has a slow path.

The compiler moves no load past such a branch, so each iteration would wait for memory by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.expr import TRUE, ZERO, Buffer, Const, Expr, Load, Var
from tex.ir.function import LoopFunction
from tex.ir.slow_paths import has_slow_path
from tex.ir.stmt import Allocate, For, Let, Stmt, Store
from tex.ir.visit import (
    expressions_of,
    loads_in,
    map_own_expressions,
    rewrite,
    substitute,
    walk,
    written_buffers,
)
from tex.lowering.passes.merged_accesses import (
    certain_statements,
    is_plain_nest,
    is_unrolled,
    map_certain,
)
from tex.lowering.scopes import ScopedRewriter, in_kernel
from tex.target import VECTOR_BYTES
from tex.tensor.accesses import guarded_loads

_MOST_HELD = 56


def batch_loads(function: LoopFunction) -> LoopFunction:
    return _Batcher(written_buffers(function.body)).function(function)


class _Batcher(ScopedRewriter):
    def __init__(self, written: set[Buffer]) -> None:
        self._written = written

    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if not any(map(is_unrolled, walk((stmt,)))):
            return [stmt]
        if not (isinstance(stmt, For) and is_unrolled(stmt) and in_kernel(analyzer)):
            return super().statement(stmt, analyzer)
        if not has_slow_path(e for each in walk((stmt,)) for e in expressions_of(each)):
            return [stmt]
        certain = dict(certain_statements(stmt, {})) if is_plain_nest(stmt) else {}
        loads = self._loads(stmt, certain)
        if not 1 < sum(math.prod(loops.values()) for loops in loads.values()) <= _MOST_HELD:
            return super().statement(stmt, analyzer)
        before: list[Stmt] = []
        held: dict[Expr, Expr] = {}
        for load, loops in loads.items():
            held[load], filling = _held(load, loops, stmt)
            before += filling

        def reading_registers(each: Stmt) -> Stmt:
            return map_own_expressions(each, lambda e: rewrite(e, lambda node: node, done=held))

        return [*before, map_certain(stmt, certain, reading_registers)]

    def _loads(self, nest: For, certain: dict[Stmt, dict[Var, int]]) -> dict[Load, dict[Var, int]]:
        """Those that every iteration makes of an input, each with the loops that it follows."""
        named = {each.var for each in walk((nest,)) if isinstance(each, Let)}
        changing = written_buffers((nest,))
        found = {}
        for stmt, loops in certain.items():
            assert isinstance(stmt, Store | Let)
            for load, guard, by_data in guarded_loads(stmt.value):
                is_input = type(load) is Load and load.buffer.scope == "global"
                is_free = named.isdisjoint(load.variables) and changing.isdisjoint(
                    each.buffer for each in loads_in([load])
                )
                if is_input and is_free and guard is TRUE and not by_data:
                    found[load] = {var: n for var, n in loops.items() if var in load.variables}
        return {load: loops for load, loops in found.items() if load.buffer not in self._written}


def _held(load: Load, loops: dict[Var, int], nest: For) -> tuple[Load, list[Stmt]]:
    """Its place in registers, and the statements that fill those."""
    size = Const(math.prod(loops.values()))
    buffer = Buffer(f"{load.buffer.name}.batch", load.dtype, (size,), None, "local", VECTOR_BYTES)
    offset: Expr = ZERO
    for var, count in loops.items():
        offset = offset * count + var
    fresh = {var: Var(var.name) for var in loops}
    place = Load(buffer, [substitute(offset, fresh)])
    filling: Stmt = Store(place, substitute(load, fresh), origin=nest.origin)
    for var, count in reversed(loops.items()):
        filling = replace(nest, var=fresh[var], extent=Const(count), body=(filling,))
    return Load(buffer, [offset]), [Allocate(buffer), filling]
