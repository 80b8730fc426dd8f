"""What text can say, but no call could run."""

from __future__ import annotations

from tex.errors import SourceError, Span
from tex.ir.expr import Address, Buffer, Call
from tex.ir.function import LoopFunction
from tex.ir.operators import ATOMICS
from tex.ir.printer import UNNAMED
from tex.ir.stmt import Stmt, Store, VectorCopy
from tex.ir.visit import expressions_of, post_order, walk


def check_runnable(function: LoopFunction, file: str) -> None:
    """Refuses a function that has no signature, or that writes to an input."""
    if function.signature.name == UNNAMED:
        first = function.body[0].origin if function.body else None
        raise SourceError(
            "IR without a `// func` line can be printed, but not built",
            first or Span(file, 1),
            "start it with its signature, as in `// func f(A: float32[n]) -> (B: float32[n])`",
        )
    inputs = set(function.signature.inputs)
    for stmt in walk(function.body):
        for buffer in _surely_written(stmt):
            if buffer in inputs:
                message = f"`{buffer.name}` is an input, so it cannot be written"
                raise SourceError(message, stmt.origin, "list it among the outputs")


def _surely_written(stmt: Stmt) -> list[Buffer]:
    """An address that is handed to any other call may be only read."""
    written = [stmt.target.buffer] if isinstance(stmt, Store | VectorCopy) else []
    for node in post_order(expressions_of(stmt), lambda node: not node.pure):
        match node:
            case Call(name, (Address(buffer), *_)) if name in (*ATOMICS, "store_release"):
                written.append(buffer)
    return written
