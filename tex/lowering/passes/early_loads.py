"""Reads ahead of a condition that would keep neighbouring elements from one wide load."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.expr import TRUE, Const, Expr, Load, Op, Var, all_of, conjuncts, select
from tex.ir.function import LoopFunction
from tex.ir.stmt import For, Let, Produce, Stmt, Store
from tex.ir.visit import loads_in, post_order, rewrite, walk, written_buffers
from tex.lowering.passes.full_tiles import holds_somewhere
from tex.lowering.scopes import ScopedRewriter, in_kernel, is_vectorized
from tex.tensor.accesses import guarded_loads
from tex.tensor.subscripts import is_proved_inside
from tex.transforms.statements import is_safe


def load_early(function: LoopFunction) -> LoopFunction:
    """Only what is proved to be inside its tensor, and what the kernel does not write."""
    return _Loader().function(function)


def _has_lanes(stmt: Stmt) -> bool:
    """An innermost unrolled loop can have its accesses merged into vectors too."""
    if not isinstance(stmt, For) or stmt.kind != "unrolled":
        return is_vectorized(stmt)
    return not any(isinstance(each, For) for each in walk(stmt.body))


def _is_run(load: Load, lane: Var, analyzer: Analyzer) -> bool:
    """Whether it reads neighbours as `lane` goes up."""
    *others, last = load.args
    is_next = analyzer.poly(last).split((lane,))[0].value == 1
    return is_next and not any(lane in each.variables for each in others)


class _Loader(ScopedRewriter):
    def __init__(self) -> None:
        self._lane: For | None = None
        self._kernel: Stmt | None = None

    def statement(self, stmt: Stmt, analyzer: Analyzer) -> Iterable[Stmt]:
        if isinstance(stmt, Produce) and not in_kernel(analyzer):
            self._kernel = stmt
        if self._lane is not None and isinstance(stmt, Store | Let):
            return self._with_early_loads(stmt, self._lane, analyzer)
        if self._lane is None and not any(map(_has_lanes, walk((stmt,)))):
            return [stmt]
        outer = self._lane
        if isinstance(stmt, For) and _has_lanes(stmt) and in_kernel(analyzer):
            self._lane = stmt
        changed = super().statement(stmt, analyzer)
        self._lane = outer
        return changed

    def _with_early_loads(self, stmt: Store | Let, loop: For, analyzer: Analyzer) -> list[Stmt]:
        lane = loop.var
        guards: dict[Load, set[tuple[Expr, bool]]] = {}
        for load, guard, data_decides in guarded_loads(stmt.value):
            if type(load) is Load and load.buffer.scope == "global" and lane in load.variables:
                guards.setdefault(load, set()).add((guard, data_decides))
        lets: dict[Expr, Let] = {}
        for load, found in guards.items():
            (guard, data_decides), *others = found
            is_common = not (others or data_decides or lane in guard.variables)
            if is_common or (TRUE, False) in found or not all(each.pure for each in load.args):
                continue
            if not is_vectorized(loop) and not (guard is TRUE and _is_run(load, lane, analyzer)):
                continue
            # The vector is still left alone where no lane needs it.
            weaker = (holds_somewhere(part, analyzer, lane) for part in conjuncts(guard))
            needed = TRUE if others else all_of(weaker)
            if is_proved_inside(load, analyzer.assuming(needed)) and not self._is_written(load):
                value = select(needed, load, Const(0, load.dtype))
                lets[load] = Let(
                    Var(f"{load.buffer.name}.early", load.dtype), value, origin=stmt.origin
                )
        shared = self._shared_quotients(stmt.value, lane, analyzer) if is_vectorized(loop) else ()
        for quotient in shared:
            lets[quotient] = Let(Var("quotient", quotient.dtype), quotient, origin=stmt.origin)
        if not lets:
            return [stmt]
        names: dict[Expr, Expr] = {load: let.var for load, let in lets.items()}
        return [*lets.values(), replace(stmt, value=rewrite(stmt.value, lambda e: e, done=names))]

    def _shared_quotients(self, root: Expr, lane: Var, analyzer: Analyzer) -> Iterator[Expr]:
        """Those that all lanes have in common, and would each compute under a condition on data."""
        decided = {load for load, _, data_decides in guarded_loads(root) if data_decides}
        for node in post_order([root], lambda each: lane in each.variables) if decided else ():
            if isinstance(node, Op) and node.name == "div" and lane not in node.variables:
                loads = loads_in([node])
                are_inputs = all(
                    x.buffer.scope == "global" and not self._is_written(x) for x in loads
                )
                if not decided.isdisjoint(loads) and are_inputs and is_safe(node, analyzer):
                    yield node

    def _is_written(self, load: Load) -> bool:
        return self._kernel is None or load.buffer in written_buffers((self._kernel,))
