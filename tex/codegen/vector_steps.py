"""A step on one vector of accumulators, in the vector types that gcc and clang have in common.

Given the same as a loop over lanes, clang would not keep a tile of such vectors in registers.
"""

from __future__ import annotations

from collections.abc import Callable

from tex.arith.polynomial import expand
from tex.codegen.expressions import ExpressionWriter
from tex.codegen.syntax import Code, call_of, infix
from tex.ir.dtypes import INDEX, SHORT_NAMES, is_float, size_in_bytes
from tex.ir.expr import ZERO, Expr, Load, Op, Var, constant_of
from tex.ir.fusing import fused
from tex.ir.stmt import Evaluate, For, Let, Stmt, Store
from tex.ir.visit import loads_in, map_own_expressions, post_order, rewrite, substitute
from tex.processor import host_processor

_VECTOR_BYTES = (16, 32, 64)
_TYPES = ("float32", "float64", "int32", "int64")
_INFIX = ("add", "sub", "mul")
_OPERATORS = (*_INFIX, "neg", "abs", "min", "max", "fma", "mul_rn")
_MOST_OPERATIONS = 8


def sole_statement(loop: For) -> Stmt | None:
    """A loop's one statement apart from names, with all of those written out."""
    *lets, last = loop.body or (None,)
    values: dict[Var, Expr] = {}
    for let in lets:
        if not isinstance(let, Let):
            return None
        values[let.var] = substitute(let.value, values)
    if loop.start is not ZERO or not isinstance(last, Store | Evaluate):
        return None
    return map_own_expressions(last, lambda each: substitute(each, values))


def store_of(loop: For) -> Store | None:
    """That of a vectorized loop, if it is a store."""
    store = sole_statement(loop) if loop.kind == "vectorized" else None
    return store if isinstance(store, Store) else None


def step_of(loop: For) -> Store | None:
    """The same, if it is such a step."""
    if (store := store_of(loop)) is None:
        return None
    target, value = store.target, store.value
    dtype, lanes = target.dtype, constant_of(loop.extent) or 0
    sizes = [each for each in _VECTOR_BYTES if each <= host_processor().vector_bytes]
    is_vector = dtype in _TYPES and lanes * size_in_bytes(dtype) in sizes
    if not is_vector or target.buffer.scope != "local" or target not in loads_in([value]):
        return None
    nodes = [node for node in _nodes(value, loop.var) if loop.var in node.variables]
    is_plain = all(node.dtype == dtype and _is_supported(node, loop.var) for node in nodes)
    is_short = sum(isinstance(node, Op) for node in nodes) <= _MOST_OPERATIONS
    return store if target in nodes and is_plain and is_short else None


def _nodes(value: Expr, lane: Var) -> list[Expr]:
    return list(post_order([value], lambda node: isinstance(node, Op) and lane in node.variables))


def is_run(element: Load, lane: Var) -> bool:
    step, rest = expand(element.args[0]).split((lane,))
    return element.args[0].dtype == INDEX and step.value == 1 and lane not in rest.variables()


def _is_supported(node: Expr, lane: Var) -> bool:
    if isinstance(node, Load):
        return is_run(node, lane)
    return isinstance(node, Op) and node.name in _OPERATORS


class VectorWriter:
    """`text` gives the C of a scalar expression."""

    def __init__(self, loop: For, scalars: ExpressionWriter, text: Callable[[Expr], str]) -> None:
        self._lane, self._lanes = loop.var, constant_of(loop.extent)
        self._scalars, self._text = scalars, text

    def statement(self, step: Store) -> str:
        value = rewrite(step.value, fused) if self._scalars.fuses else step.value
        codes: dict[Expr, Code] = {}
        for node in _nodes(value, self._lane):
            if self._lane not in node.variables:
                codes[node] = call_of(self._spread(node.dtype), [Code(self._text(node))])
            elif isinstance(node, Op):
                codes[node] = self._operation(node, [codes[arg] for arg in node.args])
            else:
                first = self._text(substitute(node, {self._lane: ZERO}))
                codes[node] = Code(f"*({self._type(node.dtype)}*)&{first}")
        return f"{codes[step.target].text} = {codes[value].text};"

    def _suffix(self, dtype: str) -> str:
        return f"{SHORT_NAMES[dtype]}x{self._lanes}"

    def _type(self, dtype: str) -> str:
        name, size = f"tex_{self._suffix(dtype)}", size_in_bytes(dtype)
        traits = f"vector_size({self._lanes} * {size}), aligned({size})"
        element = self._scalars.type_name(dtype)
        self._scalars.define(name, f"typedef {element} {name} __attribute__(({traits}));")
        return name

    def _spread(self, dtype: str) -> str:
        parameter = f"{self._scalars.type_name(dtype)} a"
        return self._function("spread", dtype, parameter, f"return a - ({self._type(dtype)}){{0}};")

    def _operation(self, node: Op, operands: list[Code]) -> Code:
        if node.name in _INFIX and is_float(node.dtype):
            return infix(node.name, *operands)
        names = "abc"[: len(operands)]
        lanes = tuple(Var(f"{name}[lane]", node.dtype) for name in names)
        scalar = self._scalars.write(Op(node.name, lanes, node.dtype), lambda var: var.name).text
        loop = f"for (int lane = 0; lane < {self._lanes}; ++lane) a[lane] = {scalar};"
        parameters = ", ".join(f"{self._type(node.dtype)} {name}" for name in names)
        body = f"#pragma omp simd\n  {loop}\n  return a;"
        return call_of(self._function(node.name, node.dtype, parameters, body), operands)

    def _function(self, operation: str, dtype: str, parameters: str, body: str) -> str:
        name = f"tex_{operation}_{self._suffix(dtype)}"
        self._scalars.define_function(name, f"{self._type(dtype)} {name}({parameters})", body)
        return name
