"""Low-level expressions and buffers, under their names in classic TVM."""

from tex.builder import ir_builder
from tex.builder.calls import atomic_add, call_extern, call_intrin, call_pure_extern
from tex.builder.pointers import address_of
from tex.tensor.buffers import DeclaredBuffer as Buffer
from tex.tensor.buffers import decl_buffer
from tex.tensor.functions import absolute as abs
from tex.tensor.functions import all_true as all
from tex.tensor.functions import any_true as any
from tex.tensor.functions import cast_to as Cast
from tex.tensor.functions import (
    ceil,
    clamp,
    const,
    cos,
    div,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floordiv,
    floormod,
    fmod,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    max_value,
    min_value,
    popcount,
    power,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
    trunc,
    truncdiv,
    truncmod,
    wide,
)
from tex.tensor.functions import nearest as round
from tex.tensor.reductions import max_of as max
from tex.tensor.reductions import min_of as min
from tex.tensor.values import choose as if_then_else

Select = if_then_else
indexdiv, indexmod = floordiv, floormod

__all__ = [
    "Buffer",
    "Cast",
    "Select",
    "abs",
    "address_of",
    "all",
    "any",
    "atomic_add",
    "call_extern",
    "call_intrin",
    "call_pure_extern",
    "ceil",
    "clamp",
    "const",
    "cos",
    "decl_buffer",
    "div",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "ir_builder",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "max",
    "max_value",
    "min",
    "min_value",
    "popcount",
    "power",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
    "wide",
]
