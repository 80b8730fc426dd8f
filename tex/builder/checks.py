"""Refuses a hand-written stage that uses what is not its own."""

from __future__ import annotations

from collections.abc import Collection

from tex.builder.recording import LocalVar
from tex.errors import SourceError, Span
from tex.ir.expr import HARDWARE_INDICES, Buffer, Load, Var
from tex.ir.stmt import Allocate, Body, For, Let, Stmt, ThreadExtent
from tex.ir.visit import bodies_of, expressions_of, post_order, surely_written_by, walk
from tex.tensor.axis import LoopVar
from tex.tensor.buffers import WrittenAddress
from tex.tensor.tensor import Tensor

_Name = Var | Buffer


def check_stage(body: Body, inputs: Collection[Buffer], outputs: Collection[Buffer]) -> None:
    """Every name is used inside its scope, and no input is written."""
    births = {name: stmt.origin for stmt in walk(body) for name in _bound_by(stmt)}

    def check(body: Body, known: set[_Name]) -> None:
        for stmt in body:
            _check_statement(stmt, known, inputs, births)
            own = _bound_by(stmt)
            for inner in bodies_of(stmt):
                check(inner, known | own)
            if not isinstance(stmt, For):
                known |= own

    check(body, {*inputs, *outputs})


def _bound_by(stmt: Stmt) -> set[_Name]:
    if isinstance(stmt, Allocate):
        return {stmt.buffer}
    return {stmt.var} if isinstance(stmt, Let | For | ThreadExtent) else set()


def _check_statement(
    stmt: Stmt, known: set[_Name], inputs: Collection[Buffer], births: dict[_Name, Span | None]
) -> None:
    written = surely_written_by(stmt)
    for node in post_order(expressions_of(stmt)):
        match node:
            case Var(name) if node not in known and (
                isinstance(node, LocalVar | LoopVar) or HARDWARE_INDICES.get(name) is node
            ):
                raise _stranger(node, stmt.origin, births)
            case Load(buffer) if buffer not in known:
                raise _stranger(buffer, stmt.origin, births)
            case WrittenAddress(buffer):
                written.append(buffer)
    for buffer in written:
        if buffer in inputs:
            raise SourceError(
                f"`{buffer.name}` is an input of the stage, so it cannot be written",
                stmt.origin,
                "write to an output, or to memory from ib.allocate",
            )


def _stranger(thing: _Name, origin: Span | None, births: dict[_Name, Span | None]) -> SourceError:
    name = thing.name
    if HARDWARE_INDICES.get(name) is thing:
        hint = 'call ib.scope_attr(axis, "thread_extent", n) earlier in the same kernel'
        return SourceError(f"{name} is used where it has no extent", origin, hint)
    if isinstance(thing, Tensor):
        hint = "list it among the inputs of te.extern, and read it with ib.buffer_ptr(ins[n])"
        return SourceError(f"the tensor `{name}` is read without a buffer", origin, hint)
    if thing in births:
        return SourceError(
            f"`{name}` is used outside of the block in which it is made",
            origin,
            "to carry a value out of a block, store it in memory that is allocated before it",
            [("it is made here", births[thing])],
        )
    hint = "use only the buffers that te.extern hands to its function, and what that makes"
    return SourceError(f"`{name}` does not belong to this stage", origin, hint)
