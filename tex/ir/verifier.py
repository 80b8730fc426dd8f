"""Checks that loop IR is well formed. Tests run it after every pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain

from tex.errors import InternalError
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, INDEX, NARROW_FLOATS
from tex.ir.expr import Buffer, Call, Expr, Load, Op, Var
from tex.ir.function import LoopFunction
from tex.ir.operators import OPERATORS
from tex.ir.printer import format_body, format_expr
from tex.ir.stmt import Allocate, Body, For, If, Let, Stmt, Store, ThreadExtent, VectorCopy, While
from tex.ir.tile_operands import is_call_of, misuses, roles_of, wanted_count
from tex.ir.tile_operators import TENSOR_MAP, TILE_OPERATORS
from tex.ir.visit import bodies_of, expressions_of, post_order

TAKES: dict[str, Callable[[str], bool]] = {
    "any": lambda dtype: True,
    "number": lambda dtype: dtype != BOOL,
    "float": dtypes.is_float,
    "integer": dtypes.is_integer,
    "bool": lambda dtype: dtype == BOOL,
    "uint64": lambda dtype: dtype == "uint64",
}


def verify(function: LoopFunction) -> None:
    signature = function.signature
    known: set[Var | Buffer] = {*signature.parameters, *signature.sizes}
    for parameter in signature.parameters:
        if isinstance(parameter, Buffer):
            known.update(*(e.variables for e in (*parameter.extents, *(parameter.strides or ()))))
    _verify_body(function.body, known)


def _verify_body(body: Body, outer: set[Var | Buffer]) -> None:
    known = set(outer)
    for stmt in body:
        for fault in _faults(stmt, known):
            line = format_body((stmt,)).splitlines()[0]
            raise InternalError(f"malformed IR: {fault}, in `{line}`")
        for inner in bodies_of(stmt):
            _verify_body(inner, known | {stmt.var} if isinstance(stmt, For) else known)
        if isinstance(stmt, Let | ThreadExtent):
            known.add(stmt.var)
        elif isinstance(stmt, Allocate):
            known.add(stmt.buffer)


@lru_cache(maxsize=2**12)
def _examined(root: Expr) -> tuple[frozenset[Var | Buffer], tuple[str, ...]]:
    """The names that it needs, and its faults. A pass leaves most expressions as they are."""
    nodes = list(post_order([root]))
    buffers = (node.buffer for node in nodes if isinstance(node, Load))
    faults = chain.from_iterable(map(_node_faults, nodes))
    return frozenset([*root.variables, *buffers]), tuple(faults)


def _faults(stmt: Stmt, known: set[Var | Buffer]) -> Iterator[str]:
    for needed, faults in map(_examined, expressions_of(stmt)):
        for name in () if needed <= known else sorted(needed - known, key=lambda each: each.name):
            yield f"{name.name} is not {'defined' if isinstance(name, Var) else 'allocated'}"
        yield from faults
    match stmt:
        case Let(_, value) if _is_opaque(value) and not is_call_of(value, "tensor_map"):
            yield "a map or a matrix_tile is given another name"
        case Store(left, right) | VectorCopy(left, right) | Let(left, right):
            if left.dtype != right.dtype:
                yield f"{left.dtype} is given {right.dtype}"
        case If(condition) | While(condition) if condition.dtype != BOOL:
            yield "the condition is not bool"
        case For(var, start, extent) if {var.dtype, start.dtype, extent.dtype} != {INDEX}:
            yield "the range is not of indices"


def _is_opaque(node: Expr) -> bool:
    return node.dtype == TENSOR_MAP or is_call_of(node, "matrix_tile")


@lru_cache(maxsize=2**13)
def _node_faults(node: Expr) -> tuple[str, ...]:
    return tuple(_own_faults(node))


def _own_faults(node: Expr) -> Iterator[str]:
    if any(map(_is_opaque, node.args)) and not is_call_of(node, *TILE_OPERATORS):
        yield "a map or a matrix_tile is used as a number"
    match node:
        case Load(buffer, indices):
            if any(index.dtype != INDEX for index in indices):
                yield f"a subscript of {buffer.name} is no index"
        case Call(name, args) if name in TILE_OPERATORS:
            if node.dtype != TILE_OPERATORS[name].dtype:
                yield f"`{name}` does not give {node.dtype}"
            if (roles := roles_of(name, len(args))) is None:
                yield f"`{name}` takes {wanted_count(name)}"
            else:
                yield from (misuse.message for misuse in misuses(node, roles))
        case Op(name, args) if not OPERATORS[name].converts:
            operator = OPERATORS[name]
            types = {arg.dtype for arg in (args[1:] if name == "select" else args)}
            dtype = next(iter(types))
            fits = TAKES[operator.operands](dtype) and (
                dtype not in NARROW_FLOATS or name == "select"
            )
            if len(args) != operator.arity or len(types) > 1 or not fits:
                yield f"{format_expr(node)} has operands of {', '.join(sorted(types))}"
