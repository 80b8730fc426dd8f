"""Names ahead of a loop what is the same in all of its iterations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import INDEX
from tex.ir.expr import TRUE, Call, Const, Expr, Load, Op, Var, all_of, conjuncts, select
from tex.ir.function import LoopFunction
from tex.ir.stmt import Body, For, If, Let, Stmt, Store
from tex.ir.visit import post_order, walk
from tex.lowering.passes.full_tiles import holds_throughout
from tex.lowering.passes.guards import under
from tex.lowering.scopes import ScopedRewriter, is_vectorized
from tex.lowering.simd.loops import (
    Scope,
    always_evaluated,
    is_for_a_cpu,
    nodes_in,
    replaced,
    within,
)
from tex.tensor.subscripts import in_range

# C compilers move these themselves. Anything with a choice in it stays, and spoils the vectors.
_PLAIN = ("add", "sub", "mul", "neg", "fma", "mul_rn")


def name_ranges(function: LoopFunction) -> LoopFunction:
    """Bounds that come from data become indices, about which the later passes can reason."""
    return _Ranges().function(function) if is_for_a_cpu(function) else function


def hoist_lane_values(function: LoopFunction) -> LoopFunction:
    return _Invariants().function(function) if is_for_a_cpu(function) else function


def with_lane_values_ahead(body: Body, analyzer: Analyzer) -> Body:
    return _Invariants().body(body, analyzer)


def _named(loop: For, values: Mapping[Expr, Expr], name: str) -> tuple[list[Stmt], Stmt]:
    """Gives each of these nodes a variable, which starts with the value beside it."""
    lets = {node: Let(Var(name, node.dtype), values[node], origin=loop.origin) for node in values}
    return [*lets.values()], replaced((loop,), {node: let.var for node, let in lets.items()})[0]


class _Ranges(ScopedRewriter):
    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if isinstance(stmt, For) and not stmt.extent.pure and stmt.kind != "parallel":
            bounds: dict[Expr, Expr] = {}
            for node in post_order([stmt.extent]):
                match node:
                    case Op("cast", (Load() as load,)) if node.dtype == INDEX and load.dtype in (
                        "int32",
                        "int64",
                    ):
                        # A cache holds only what is read under the range's own guard.
                        is_whole = load.buffer.scope == "global"
                        is_plain = is_whole and all(at.pure for at in load.args)
                        if is_plain and Scope(stmt).is_independent(load):
                            inside = map(in_range, load.args, load.buffer.extents)
                            bounds[node] = select(analyzer.simplify(all_of(inside)), node, 0)
            if bounds:
                lets, loop = _named(stmt, bounds, "bound")
                return self.body((*lets, loop), analyzer)
        if isinstance(stmt, For) and stmt.kind == "serial" and stmt.extent.pure and stmt.start.pure:
            return _checked_ahead(stmt, analyzer) or super().statement(stmt, analyzer)
        return super().statement(stmt, analyzer)


def _checked_ahead(loop: For, outside: Analyzer) -> Body | None:
    """An innermost loop gets a version without the checks that its two ends pass."""
    if any(isinstance(each, For) for each in walk(loop.body)):
        return None
    inside, scope, tests = within(loop, outside), Scope(loop), {}
    for node in nodes_in(loop.body):
        match node:
            case Op("select", (test, _, Call())) if test.pure and scope.is_independent(test):
                ahead = [holds_throughout(each, inside, {loop.var}) for each in conjuncts(test)]
                if loop.var in test.variables and None not in ahead:
                    tests[test] = all_of(each for each in ahead if each is not None)
    condition = outside.simplify(all_of(tests.values()))
    if isinstance(condition, Const):
        return None
    unchecked = replace(loop, body=replaced(loop.body, dict.fromkeys(tests, TRUE)))
    return (If(condition, (unchecked,), (loop,), origin=loop.origin),)


class _Invariants(ScopedRewriter):
    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if not any(map(is_vectorized, walk((stmt,)))):
            return [stmt]
        (loop,) = super().statement(stmt, analyzer)
        if not isinstance(loop, For) or loop.kind == "parallel" or not loop.extent.pure:
            return [loop]
        scope, certain, var = Scope(loop), set(always_evaluated(loop.body)), loop.var

        def can_move(node: Expr) -> bool:
            is_steady = node in certain and var not in node.variables
            return is_steady and node.dtype != INDEX and scope.is_independent(node)

        roots = (each.value for each in loop.body if isinstance(each, Store | Let))
        nodes = post_order(roots, lambda node: not can_move(node))
        values = {node: node for node in nodes if can_move(node) and _is_costly(node)}
        if not values:
            return [loop]
        named = [each for each in loop.body if isinstance(each, Let) and each.value in values]
        loop = replace(loop, body=tuple(s for s in loop.body if all(s is not e for e in named)))
        values = {node: node for node in values if all(node is not e.value for e in named)}
        lets, rest = _named(loop, values, "invariant")
        return under([analyzer.simplify(loop.extent > 0)], [*named, *lets, rest])


def _is_costly(value: Expr) -> bool:
    nodes = post_order([value], lambda node: node.dtype != INDEX)
    return any(isinstance(e, Op) and e.dtype != INDEX and e.name not in _PLAIN for e in nodes)
