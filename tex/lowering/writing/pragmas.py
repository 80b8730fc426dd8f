"""Applies the pragmas of one axis to its loop and all that is in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tex.errors import ScheduleError
from tex.ir.expr import Const, Text, constant_of
from tex.ir.plan import IMPORT_KEY, RESIDENT_BLOCKS_KEY
from tex.ir.stmt import Allocate, Attribute, Body, For, Let, Stmt
from tex.ir.unrolling import check_unrolling
from tex.ir.visit import bodies_of, map_bodies, map_statements, substitute_in, walk
from tex.limits import MOST_UNROLLED
from tex.lowering.scopes import starts_hand_written
from tex.schedule.state import StageState
from tex.tensor.axis import Axis


def with_pragmas(body: Body, stage: StageState, axis: Axis) -> Body:
    """`body` is the loop of `axis`."""
    pragmas: Mapping[str, int | str] = stage.pragmas[axis]
    most_steps = int(pragmas.get("auto_unroll_max_step", 0))
    body = _unrolled(body, most_steps, explicit=False)
    if pragmas.get("unroll_explicit"):
        check_unrolling(body, ScheduleError)
        body = _unrolled(body, most_steps, explicit=True)
    if count := pragmas.get("resident_blocks"):
        body = (Attribute(axis.name, RESIDENT_BLOCKS_KEY, Const(int(count))), *body)
    if "import_c" not in pragmas:
        return body
    source, origin = Text(str(pragmas["import_c"])), stage.spans["import_c", axis]
    return (Attribute(axis.name, IMPORT_KEY, source, origin=origin), *body)


def _unrolled(body: Body, most_steps: int, explicit: bool) -> Body:
    if any(map(starts_hand_written, body)):
        return body
    result: list[Stmt] = []
    for original in body:
        stmt = map_bodies(original, lambda inner: _unrolled(inner, most_steps, explicit))
        if isinstance(stmt, For) and stmt.kind == "serial":
            count = constant_of(stmt.extent) or 0
            if 0 < count <= MOST_UNROLLED and _steps((stmt,)) <= most_steps:
                stmt = replace(stmt, kind="unrolled")
        written_out = explicit and isinstance(stmt, For) and stmt.kind == "unrolled"
        result += _copies(stmt) if written_out and isinstance(stmt, For) else [stmt]
    return tuple(result)


def _steps(body: Body) -> float:
    """How many statements it is once unrolled. A vector counts as one; an open loop never fits."""
    total = 0.0
    for stmt in body:
        inner = sum(map(_steps, bodies_of(stmt))) if bodies_of(stmt) else 1
        if isinstance(stmt, For) and stmt.kind != "vectorized":
            count = constant_of(stmt.extent)
            inner = inner * count if count and stmt.kind != "parallel" else float("inf")
        total += 0 if isinstance(stmt, Allocate | Attribute) else inner
    return total


def _copies(loop: For) -> Body:
    """A loop that declares something stays one, so that each name is declared once."""
    count = constant_of(loop.extent)
    if count is None or any(isinstance(stmt, Allocate | Let) for stmt in walk(loop.body)):
        return (loop,)
    copies = (s for n in range(count) for s in substitute_in(loop.body, {loop.var: loop.start + n}))
    # Passes tell statements apart by identity.
    return map_statements(tuple(copies), lambda stmt: (replace(stmt),))
