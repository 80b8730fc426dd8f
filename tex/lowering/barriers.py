"""Derives the barriers of a kernel from its reads and writes of shared memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tex.ir.expr import Buffer, constant_of
from tex.ir.function import LoopFunction
from tex.ir.stmt import Barrier, Body, For, Produce, Stmt, ThreadExtent
from tex.ir.visit import bodies_of, map_bodies, reads_of, walk, writes_of
from tex.lowering.scopes import starts_hand_written


@dataclass(frozen=True)
class _Traffic:
    """Shared buffers that are read and written, with no barrier in between."""

    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()

    def __or__(self, other: _Traffic) -> _Traffic:
        return _Traffic(self.reads | other.reads, self.writes | other.writes)

    def conflicts_with(self, later: _Traffic) -> bool:
        return bool(self.writes & later.reads or self.reads & later.writes)


@dataclass(frozen=True)
class _Summary:
    """The traffic before the first barrier and after the last. `waits` if one is always met."""

    head: _Traffic = _Traffic()
    tail: _Traffic = _Traffic()
    waits: bool = False


def insert_barriers(function: LoopFunction) -> LoopFunction:
    return replace(function, body=_outside_kernels(function.body))


def _outside_kernels(body: Body) -> Body:
    if any(starts_hand_written(stmt) for stmt in body):
        return body
    if any(isinstance(stmt, ThreadExtent) for stmt in body):
        return _sequence(body)[0]
    return tuple(map_bodies(stmt, _outside_kernels) for stmt in body)


def _own_traffic(stmt: Stmt) -> _Traffic:
    written = frozenset(p.buffer for p in writes_of(stmt) if p.buffer.scope == "shared")
    read = frozenset(p.buffer for p in reads_of(stmt) if p.buffer.scope == "shared")
    return _Traffic(read, written)


def _sequence(body: Body, own: frozenset[Buffer] = frozenset()) -> tuple[Body, _Summary]:
    """`own` are the buffers being produced: a thread reads there only what it wrote itself."""
    result: list[Stmt] = []
    head = pending = _Traffic()
    waits = False
    for original in body:
        stmt, summary = _statement(original, own)
        if pending.conflicts_with(summary.head):
            result.append(Barrier(origin=stmt.origin))
            pending, waits = _Traffic(), True
        result.append(stmt)
        head = head if waits else head | summary.head
        pending = summary.tail if summary.waits else pending | summary.tail
        waits = waits or summary.waits
    return tuple(result), _Summary(head, pending, waits)


def _statement(stmt: Stmt, own: frozenset[Buffer]) -> tuple[Stmt, _Summary]:
    traffic = _own_traffic(stmt)
    traffic = replace(traffic, reads=traffic.reads - own)
    match stmt:
        case Barrier():
            return stmt, _Summary(waits=True)
        case Produce(_, body):
            body, summary = _sequence(body, _produced(body))
            return replace(stmt, body=body), summary
        case For(_, _, extent, body):
            body, summary = _sequence(body, own)
            if summary.tail.conflicts_with(summary.head):
                # The next iteration overwrites what this one read last.
                body, summary = (
                    (*body, Barrier(origin=stmt.origin)),
                    _Summary(summary.head, waits=True),
                )
            waits = summary.waits and (constant_of(extent) or 0) > 0
            tail = summary.tail if waits else summary.tail | traffic
            return replace(stmt, body=body), _Summary(summary.head | traffic, tail, waits)
    # A guard holds only the stores of one stage, and those never need a barrier between them.
    for inner in walk(tuple(each for body in bodies_of(stmt) for each in body)):
        found = _own_traffic(inner)
        traffic |= replace(found, reads=found.reads - own)
    return stmt, _Summary(traffic, traffic)


def _produced(body: Body) -> frozenset[Buffer]:
    """The shared buffers that a stage writes itself, not through a stage computed within it."""
    found: set[Buffer] = set()
    for stmt in body:
        if not isinstance(stmt, Produce):
            found |= _own_traffic(stmt).writes
            found.update(*map(_produced, bodies_of(stmt)))
    return frozenset(found)
