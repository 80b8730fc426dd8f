"""What text can say, but no call could run. The compiler's own IR has none of it."""

from __future__ import annotations

from collections.abc import Iterator

from tex.errors import SourceError, Span
from tex.ir.dtypes import INDEX, is_float
from tex.ir.evaluate import is_evaluable
from tex.ir.expr import HARDWARE_INDICES, Buffer, Expr, Op, Var
from tex.ir.function import LoopFunction
from tex.ir.printer import UNNAMED
from tex.ir.stmt import Allocate, For, If, Let, Stmt, Store, ThreadExtent, VectorCopy, While
from tex.ir.visit import expressions_of, post_order, walk


def check_runnable(function: LoopFunction, file: str) -> None:
    """Refuses a function without a signature, or one whose launches the host cannot work out."""
    if function.signature.name == UNNAMED:
        first = function.body[0].origin if function.body else None
        raise SourceError(
            "IR without a `// func` line can be printed, but not built",
            first or Span(file, 1),
            "start it with its signature, as in `// func f(A: float32[n]) -> (B: float32[n])`",
        )
    inputs = {each for each in function.signature.inputs if isinstance(each, Buffer)}
    on_device: set[Var] = set(HARDWARE_INDICES.values())

    def on_host(expr: Expr) -> bool:
        known = not any(var in on_device or is_float(var.dtype) for var in expr.variables)
        return known and is_evaluable(expr)

    has_threads = any(isinstance(stmt, ThreadExtent) for stmt in walk(function.body))
    for stmt in walk(function.body):
        if isinstance(stmt, Store | VectorCopy) and stmt.target.buffer in inputs:
            message = f"`{stmt.target.buffer.name}` is an input, so it cannot be written"
            raise SourceError(message, stmt.origin, "list it among the outputs")
        for what, expr in _needed_ahead(stmt) if has_threads else ():
            if not on_host(expr):
                hint = "it can depend on sizes, integer scalars and the loops around kernels"
                raise SourceError(f"{what} must be known before the launch", stmt.origin, hint)
        if isinstance(stmt, While) and _launches(stmt):
            hint = "use a `for` loop, or move the `while` into the kernel"
            raise SourceError("a `while` loop cannot launch kernels", stmt.origin, hint)
        if (isinstance(stmt, For) and not _launches(stmt)) or (
            isinstance(stmt, Let) and not (stmt.var.dtype == INDEX and on_host(stmt.value))
        ):
            on_device.add(stmt.var)


def _launches(stmt: Stmt) -> bool:
    return any(isinstance(inner, ThreadExtent) for inner in walk((stmt,)))


def _needed_ahead(stmt: Stmt) -> Iterator[tuple[str, Expr]]:
    """The parts of a statement that the host evaluates to launch a GPU kernel, each named."""
    match stmt:
        case ThreadExtent(var, extent):
            yield f"the extent of {var.name}", extent
        case Allocate(buffer):
            yield f"the size of `{buffer.name}`", buffer.element_count
        case For() | If() if _launches(stmt):
            yield from (("what controls a kernel", each) for each in expressions_of(stmt))
    for node in post_order(expressions_of(stmt)):
        if isinstance(node, Op) and node.name == "fastdiv":
            yield "the divisor of `fastdiv`", node.args[1]
