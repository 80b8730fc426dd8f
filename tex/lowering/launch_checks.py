"""Refuses loop IR that no launch plan can run. Hand-written and parsed IR can be such."""

from __future__ import annotations

from tex.errors import ScheduleError, SourceError
from tex.ir.expr import Call, constant_of
from tex.ir.operators import SHUFFLES
from tex.ir.plan import byte_count
from tex.ir.stmt import Allocate, Barrier, Body, Produce, Stmt, ThreadExtent
from tex.ir.visit import expressions_of, post_order, walk
from tex.target import Target

_MOST_LOCAL_BYTES = 512 * 1024


def check_for_target(body: Body, target: Target) -> None:
    """Each statement is one that the target has."""
    for stmt in walk(body):
        if target.has_threads:
            _check_local_size(stmt)
        elif what := _needing_threads(stmt):
            raise ScheduleError(
                f"the target cpu cannot run {what}",
                stmt.origin,
                'build for "cuda", or for "sim" to run GPU code without a GPU',
            )


def _needing_threads(stmt: Stmt) -> str | None:
    if isinstance(stmt, ThreadExtent):
        return f"a loop bound to {stmt.var.name}"
    if isinstance(stmt, Barrier):
        return "a barrier"
    nodes = post_order(expressions_of(stmt), lambda node: not node.pure)
    return "a shuffle" if any(isinstance(n, Call) and n.name in SHUFFLES for n in nodes) else None


def _check_local_size(stmt: Stmt) -> None:
    if not isinstance(stmt, Allocate) or stmt.buffer.scope != "local":
        return
    size = constant_of(byte_count(stmt.buffer))
    if size is None or size > _MOST_LOCAL_BYTES:
        problem = "no constant size" if size is None else f"{size} bytes"
        raise ScheduleError(
            f"the local buffer {stmt.buffer.name} has {problem}, "
            f"but a GPU thread needs a constant size of at most {_MOST_LOCAL_BYTES} bytes",
            stmt.origin,
            "allocate a constant number of elements, or use shared or global memory",
        )


def starts_kernels(stmt: Stmt) -> bool:
    """Whether it is or holds a thread extent."""
    return any(isinstance(inner, ThreadExtent) for inner in walk((stmt,)))


def check_is_one_kernel(body: Body) -> None:
    """Nothing that belongs to one kernel stands before or around several, or a loop of them."""
    openers = body[:1]
    while body:
        nesting: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, ThreadExtent) and not nesting:
                return
            if starts_kernels(stmt):
                nesting.append(stmt)
        if not nesting:
            return
        if len(nesting) > 1 or not isinstance(nesting[0], Produce):
            raise SourceError(
                "this belongs to a single kernel, but stands before or around the start of others",
                openers[0].origin,
                "move it after the thread extents of its kernel; kernels share only global "
                "memory, and can stand only in loops and conditions that depend on sizes alone",
                [("a kernel starts in here", nesting[-1].origin)],
            )
        body = nesting[0].body
