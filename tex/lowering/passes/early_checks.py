"""Checks all subscripts from data of an unrolled loop first, so that its loads can overlap.

A check that reports a fault between two loads keeps the second from starting before the first has
come back. Where all checks pass, a copy of the loops runs that has none.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tex.arith.analyzer import Analyzer, negation
from tex.ir.dtypes import BOOL
from tex.ir.expr import ONE, TRUE, ZERO, Buffer, Call, Const, Expr, Load, apply, cast
from tex.ir.function import LoopFunction
from tex.ir.stmt import Allocate, Body, Evaluate, For, If, Let, Produce, Stmt, Store
from tex.ir.visit import (
    expressions_of,
    loads_in,
    map_expressions,
    map_statements,
    post_order,
    rewrite,
    walk,
    written_buffers,
)
from tex.lowering.passes.guards import guarded
from tex.lowering.scopes import ScopedRewriter, in_kernel
from tex.tensor.accesses import operands_when
from tex.tensor.subscripts import is_checked

_MOST_CHECKS = 12


@dataclass(frozen=True)
class _Check:
    """`test` is made in these `loops`, wherever `path` holds."""

    test: Expr
    path: Expr
    loops: tuple[For, ...]


def check_early(function: LoopFunction) -> LoopFunction:
    return _Checker().function(function)


class _Checker(ScopedRewriter):
    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        inside = list(walk((stmt,)))
        roots = [expr for each in inside for expr in expressions_of(each)]
        if not any(map(is_checked, post_order(roots, lambda node: not node.pure))):
            return [stmt]
        is_tile = isinstance(stmt, For) and all(map(_is_plain, inside)) and in_kernel(analyzer)
        checks = list(islice(_checks_in(stmt, TRUE, ()), _MOST_CHECKS + 1)) if is_tile else []
        if not 0 < len(checks) <= _MOST_CHECKS or not _can_go_first(checks, inside):
            return super().statement(stmt, analyzer)
        unchecked = map_expressions((stmt,), _unchecked)
        before, passed = _all_pass(list(dict.fromkeys(checks)))
        return [*before, If(passed, unchecked, _rolled_up((stmt,)), origin=stmt.origin)]


def _is_plain(stmt: Stmt) -> bool:
    if isinstance(stmt, For):
        return stmt.kind in ("unrolled", "vectorized") and isinstance(stmt.extent, Const)
    calls = (node for node in post_order(expressions_of(stmt)) if isinstance(node, Call))
    is_simple = isinstance(stmt, If | Store | Let | Produce | Allocate | Evaluate)
    return is_simple and all(call.name in ("fault", "atomic_add") for call in calls)


def _checks_in(stmt: Stmt, path: Expr, loops: tuple[For, ...]) -> Iterator[_Check]:
    pending = [(expr, path) for expr in expressions_of(stmt)]
    holding: set[Expr] = set()
    for node in post_order(expressions_of(stmt), lambda each: not each.pure):
        if is_checked(node) or not holding.isdisjoint(node.args):
            holding.add(node)
    seen = set()
    while pending:
        if (state := pending.pop())[0] not in holding or state in seen:
            continue
        seen.add(state)
        node, here = state
        if is_checked(node):
            yield _Check(node.args[0], here, loops)
            pending += [(arg, here) for arg in node.args[:2]]
        else:
            pending += [(arg, apply("and", here, needed)) for arg, needed in operands_when(node)]
    if isinstance(stmt, If):
        for body, condition in (
            (stmt.body, stmt.condition),
            (stmt.otherwise, negation(stmt.condition)),
        ):
            for inner in body:
                yield from _checks_in(inner, apply("and", path, condition), loops)
    elif isinstance(stmt, For | Produce):
        for inner in stmt.body:
            yield from _checks_in(inner, path, (*loops, stmt) if isinstance(stmt, For) else loops)


def _can_go_first(checks: Sequence[_Check], statements: Sequence[Stmt]) -> bool:
    """Whether no test needs what the loops themselves compute."""
    parts = [part for check in checks for part in (check.test, check.path)]
    names = {stmt.var for stmt in statements if isinstance(stmt, Let)}
    written = written_buffers(tuple(statements[:1]))
    is_free = all(names.isdisjoint(part.variables) for part in parts)
    return is_free and written.isdisjoint(load.buffer for load in loads_in(parts))


def _unchecked(root: Expr) -> Expr:
    return rewrite(root, lambda e: e.args[1] if is_checked(e) else e, lambda e: not e.pure)


def _depth(check: _Check) -> int:
    """How many checks have to pass, one after the other, before this one can be made."""
    depths: dict[Expr, int] = {}
    for node in post_order([check.test, check.path]):
        depths[node] = max((depths[arg] for arg in node.args), default=0) + is_checked(node)
    return max(depths[check.test], depths[check.path])


def _all_pass(checks: Sequence[_Check]) -> tuple[Body, Expr]:
    """Statements, and the condition after them. Checks of one depth do not wait for each other."""
    flag = Load(Buffer("in_range", "uint32", (ONE,), scope="local"), [ZERO])
    passed = cast(flag, BOOL)
    statements: list[Stmt] = [Allocate(flag.buffer), Store(flag, Const(1, flag.dtype))]
    for depth in sorted(set(map(_depth, checks))):
        level: list[Stmt] = []
        for check in (each for each in checks if _depth(each) == depth):
            holds = _unchecked(apply("or", negation(check.path), check.test))
            body: Body = (Store(flag, apply("bitand", flag, cast(holds, flag.dtype))),)
            for loop in (each for each in reversed(check.loops) if each.var in holds.variables):
                body = (replace(loop, body=body, kind="unrolled"),)
            level += body
        statements += guarded([passed] if depth else [], tuple(level))
    return tuple(statements), passed


def _rolled_up(body: Body) -> Body:
    """The copy that meets a fault is seldom run, so it is kept short where registers allow."""

    def rolled(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, For):
            return [stmt]
        loads = loads_in(expr for each in walk(stmt.body) for expr in expressions_of(each))
        in_registers = any(x.buffer.scope == "local" and stmt.var in x.variables for x in loads)
        return [replace(stmt, kind="unrolled" if in_registers else "serial")]

    return map_statements(body, rolled)
