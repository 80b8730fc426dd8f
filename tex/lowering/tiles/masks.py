"""Gives tiles that no mask or edge touches a copy of their arithmetic without the choices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

from tex.arith.analyzer import Analyzer
from tex.arith.tile_conditions import is_steady, throughout
from tex.ir.dtypes import BOOL, INDEX, is_float
from tex.ir.expr import (
    FALSE,
    THREAD_INDICES,
    TRUE,
    ZERO,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    cast,
    conjuncts,
    is_lazy,
    select,
)
from tex.ir.function import LoopFunction
from tex.ir.stmt import Allocate, Body, For, If, Let, Produce, Stmt, Store
from tex.ir.tile_operators import MATRIX_INTRINSICS
from tex.ir.visit import (
    evaluated_calls,
    expressions_of,
    loads_in,
    map_expressions,
    post_order,
    rewrite,
    substitute,
    walk,
    written_buffers,
)
from tex.lowering.passes.shared_indices import may_trap
from tex.lowering.scopes import ScopedRewriter, analyzer_for, map_kernels
from tex.lowering.tiles.mask_data import MaskData, is_dense, read_ahead


def separate_masked_tiles(function: LoopFunction) -> LoopFunction:
    def in_kernel(body: Body) -> Body:
        if not list(evaluated_calls(body, MATRIX_INTRINSICS)):
            return body
        separator = _Separator(written_buffers(body))
        return separator.body(body, analyzer_for(function.signature))

    return replace(function, body=map_kernels(function.body, in_kernel))


class _Separator(ScopedRewriter):
    """Works on each run of statements that only compute in registers."""

    def __init__(self, written: Set[Buffer]) -> None:
        self._written = written
        self._data: MaskData | None = None
        self._starts_anew = False

    def body(self, body: Body, analyzer: Analyzer) -> Body:
        outer, starts_anew, marked = self._data, self._starts_anew, list[Stmt]()
        self._data = data = MaskData(body, self._written, analyzer) if starts_anew else outer
        for is_plain, run in groupby(_with_waits_outside(body), _is_in_registers):
            statements = tuple(run)
            marked += [_Run(statements)] if is_plain else statements
        body = super().body(tuple(marked), analyzer)
        self._data, self._starts_anew = outer, starts_anew
        return (*data.statements, *body) if data and starts_anew else body

    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if isinstance(stmt, _Run):
            return _separated(stmt.statements, self._data, analyzer)
        self._starts_anew = not isinstance(stmt, Produce)
        return super().statement(stmt, analyzer)


@dataclass(frozen=True, eq=False)
class _Run(Stmt):
    statements: Body


def _with_waits_outside(body: Body) -> Iterator[Stmt]:
    """The waits and releases with which a stage starts would cut its run in two."""
    for stmt in body:
        if isinstance(stmt, Produce):
            count = sum(1 for _ in takewhile(lambda s: not _is_in_registers(s), stmt.body))
            if 0 < count < len(stmt.body) and all(map(_is_in_registers, stmt.body[count:])):
                yield from stmt.body[:count]
                stmt = replace(stmt, body=stmt.body[count:])
        yield stmt


def _is_in_registers(stmt: Stmt) -> bool:
    def is_plain(each: Stmt) -> bool:
        match each:
            case For(kind=kind):
                return kind in ("unrolled", "vectorized")
            case Store(Load(buffer)) | Allocate(buffer):
                return buffer.scope == "local"
        return isinstance(each, Produce) or (isinstance(each, Let) and each is not stmt)

    return all(map(is_plain, walk((stmt,))))


def _separated(run: Body, data: MaskData | None, analyzer: Analyzer) -> Body:
    found = [dict(_tests(stmt, analyzer, {THREAD_INDICES[0]})) for stmt in run]
    if not (masked := [number for number, tests in enumerate(found) if tests]):
        return run
    tests = {part: test for each in found for part, test in each.items()}
    first, end = masked[0], masked[-1] + 1
    allocations = [stmt for stmt in run[first:end] if isinstance(stmt, Allocate)]
    edge = tuple(stmt for stmt in run[first:end] if stmt not in allocations)
    known: dict[Expr, Expr] = dict.fromkeys(tests, TRUE)
    whole = map_expressions(edge, lambda expr: rewrite(expr, lambda node: node, done=known))
    test = all_of(dict.fromkeys(part for each in tests.values() for part in conjuncts(each)))
    if data is not None:
        test, edge = data.branch(test, edge)
    return (*run[:first], *allocations, If(test, whole, _cheaper(edge, analyzer)), *run[end:])


def _cheaper(edge: Body, analyzer: Analyzer) -> Body:
    """Each comparison sets a constant against a limit that the thread finds once. So it does
    with what data says of the whole tile.

    A choice comes before the rounding, which can then take two values at a time.
    """
    unrolled = {stmt.var for stmt in walk(edge) if isinstance(stmt, For)}
    inner = unrolled | {stmt.var for stmt in walk(edge) if isinstance(stmt, Let)}
    limits: dict[Expr, Var] = {}

    def cheaper(node: Expr) -> Expr:
        match node:
            case Op("select", (test, Op("cast", (wide,)), Const(0))) if wide.dtype == "float32":
                return cast(select(test, wide, 0), node.dtype)
            case Op("lt" | "le", (left, right)) if left.dtype == INDEX and node.pure:
                gap = left - right
                limit = analyzer.simplify(0 - substitute(gap, dict.fromkeys(unrolled, ZERO)))
                offset = analyzer.simplify(gap + limit)
                if (
                    offset.variables
                    and offset.variables <= unrolled
                    and inner.isdisjoint(limit.variables)
                ):
                    return node.with_args([offset, limits.setdefault(limit, Var("limit"))])
        return node

    nodes = post_order(expr for stmt in walk(edge) for expr in expressions_of(stmt))
    steady = [e for e in nodes if e.dtype == BOOL and not e.pure and is_steady(e, inner)]
    steady = [each for each in steady if all(map(is_dense, loads_in([each])))]
    parts = {part for each in steady for part in each.args}
    flags = {each: Var("holds", BOOL) for each in steady if each not in parts}
    body = map_expressions(edge, lambda expr: rewrite(expr, cheaper, done=dict(flags)))
    return (
        *(Let(var, limit) for limit, var in limits.items()),
        *(Let(var, read_ahead(test, analyzer)) for test, var in flags.items()),
        *_Unbrancher().body(body, analyzer),
    )


class _Unbrancher(ScopedRewriter):
    """Reads the data of a mask, and computes what it keeps, ahead of its choice.

    The elements then share those reads, and none has a branch of its own.
    """

    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if not isinstance(stmt, Store):
            return super().statement(stmt, analyzer)
        nodes = post_order([stmt.value])
        masks = (e.args[0] for e in nodes if isinstance(e, Op) and e.name == "select")
        loads = (x for x in loads_in(masks) if x.buffer.scope != "local" and not is_float(x.dtype))
        plain = (x for x in loads if x.args[0].pure and is_dense(x))
        names: dict[Expr, Var] = {x: Var(f"{x.buffer.name}_value", x.dtype) for x in plain}
        lets = [Let(var, read_ahead(load, analyzer)) for load, var in names.items()]

        def unbranched(node: Expr) -> Expr:
            match node:
                case Op("select", (test, kept, Const() as other)) if _is_held(kept):
                    known: dict[Expr, Expr] = dict.fromkeys(conjuncts(test), TRUE)
                    kept = rewrite(kept, lambda e: e, done=known)
                    lets.append(Let(Var("kept", kept.dtype), kept))
                    return select(test, lets[-1].var, other)
            return node

        value = rewrite(stmt.value, lambda e: e, done=dict(names))
        choices = (e for e in post_order([value], lambda e: not is_lazy(e)) if is_lazy(e))
        value = rewrite(value, lambda e: e, done={each: unbranched(each) for each in choices})
        return [*lets, replace(stmt, value=value)]


def _is_held(value: Expr) -> bool:
    """Whether it is arithmetic on floats that a thread or its block holds, which is always safe."""
    nodes = list(post_order([value], lambda node: not isinstance(node, Load)))
    loads = [each for each in nodes if isinstance(each, Load)]
    are_held = all(x.buffer.scope != "global" and x.args[0].pure for x in loads)
    is_safe = not any(isinstance(each, Call) or may_trap(each) for each in nodes)
    return is_float(value.dtype) and isinstance(value, Op) and are_held and is_safe


def _tests(stmt: Stmt, analyzer: Analyzer, inner: set[Var]) -> Iterator[tuple[Expr, Expr]]:
    """Each condition of a choice against a constant, with a test that it holds for the tile."""
    if isinstance(stmt, For):
        analyzer, inner = analyzer.with_range(stmt.var, stmt.start, stmt.extent), {*inner, stmt.var}
    if isinstance(stmt, For | Produce):
        inner = inner | {each.var for each in stmt.body if isinstance(each, Let)}
        for each in stmt.body:
            yield from _tests(each, analyzer, inner)
    for node in post_order(expressions_of(stmt)):
        if isinstance(node, Op) and node.name == "select" and isinstance(node.args[2], Const):
            for part in conjuncts(node.args[0]):
                test = throughout(part, analyzer, inner)
                varies = not part.variables.isdisjoint(inner - {THREAD_INDICES[0]})
                if test is not FALSE and (varies or not part.pure):
                    yield part, test
