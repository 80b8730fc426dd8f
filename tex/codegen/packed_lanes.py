"""Converts narrow lanes a whole register at a time, which CUDA's compiler does not find itself.

A vector lies in registers of two or four lanes. Taken one by one, each costs a shift and a mask,
and a byte then goes through a conversion unit with an eighth of the throughput of an addition.
"""

from __future__ import annotations

from dataclasses import replace

from tex.codegen.conversions import FIRST_WITH_FLOAT8
from tex.ir import dtypes
from tex.ir.dtypes import FLOAT8S
from tex.ir.expr import (
    ZERO,
    Address,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Op,
    Var,
    cast,
    constant_of,
)
from tex.ir.plan import byte_count
from tex.ir.stmt import Allocate, Body, Evaluate, For, Stmt, Store
from tex.ir.visit import map_expressions, map_statements, read_buffers, rewrite
from tex.target import VECTOR_BYTES

# `a` is a buffer, and `b` the number of a lane. Under the exponent of 2^23, a byte is that many
# units. The compiler shares what the lanes of one register have in common.
_WORD = "((const unsigned*)a)[b >> 2]"
_AS_FLOAT = "__int_as_float(__byte_perm(bytes, 0x4b000000u, 0x7440 + (b & 3)))"
_HALF_OF_PAIR = """\
float r;
asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"((unsigned short)(pair >> 16 * (b & 1))));
return r;"""
_TO_PAIR = (
    'asm("cvt.rn.satfinite.{}x2.f32 %0, %2, %1;" : "=h"(*(unsigned short*)a) : "f"(b), "f"(c));'
)

# In the form of `helpers.py`. A field is `(lane >> c) & d`, and comes with 2^23 added.
LANE_HELPERS = {
    ("lane_field", "uint8"): f"""\
unsigned bytes = c < 8 ? {_WORD} >> c & (d & 0xffu >> c) * 0x01010101u : 0;
return {_AS_FLOAT};""",
    ("widen_lane", "bfloat16"): """\
unsigned pair = ((const unsigned*)a)[b >> 1];
return __int_as_float(b & 1 ? pair & 0xffff0000u : pair << 16);""",
    ("widen_lane", "int8"): f"""\
unsigned bytes = {_WORD} ^ 0x80808080u;
return {_AS_FLOAT} - (0x1p23f + 128);""",
    ("widen_lane", "float8_e4m3fn"): f"""\
unsigned pair;
asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(((const unsigned short*)a)[b >> 1]));
{_HALF_OF_PAIR}""",
    ("widen_lane", "float8_e5m2"): f"""\
unsigned pair = __byte_perm({_WORD}, 0, b & 2 ? 0x3424 : 0x1404);
{_HALF_OF_PAIR}""",
    ("round_pair", "float8_e4m3fn"): _TO_PAIR.format("e4m3"),
    ("round_pair", "float8_e5m2"): _TO_PAIR.format("e5m2"),
}
LANE_PARAMETERS = {
    "lane_field": ("const $T*", "int", "unsigned", "unsigned"),
    "widen_lane": ("const $T*", "int"),
    "round_pair": ("$T*", "float", "float"),
    "store_pair": ("$T*", "unsigned"),
}


def with_packed_lanes(body: Body, capability: int) -> Body:
    """The body with calls of `LANE_HELPERS`, for a GPU of this compute capability."""
    has_float8 = capability >= FIRST_WITH_FLOAT8
    whole = ("bfloat16", "int8", "float8_e5m2", *["float8_e4m3fn"] * has_float8)
    done: dict[Expr, Expr] = {}

    def widened(node: Expr) -> Expr:
        match node:
            case Op("cast", (Op("cast", (value,), dtype="bfloat16"),), dtype="float32"):
                if capability >= 80:
                    return Call("through_bfloat16", (cast(value, "float32"),), "float32")
            case Op("cast", (value,)) if dtypes.computed_in(node.dtype) == "float32":
                return cast(_widened(value, whole), node.dtype)
        return node

    body = map_expressions(body, lambda expr: rewrite(expr, widened, done=done))
    return map_statements(body, _rounded_in_pairs) if has_float8 else body


def _is_packed(buffer: Buffer) -> bool:
    if buffer.dtype not in ("int8", "uint8", "bfloat16", *FLOAT8S) or buffer.scope != "local":
        return False
    size = constant_of(byte_count(buffer)) or 1
    # For a whole tile of bfloat16, pairs save few instructions and take more registers.
    is_worth_it = buffer.dtype != "bfloat16" or size <= VECTOR_BYTES
    return is_worth_it and buffer.alignment >= 4 and size % 4 == 0


def _widened(value: Expr, whole: tuple[str, ...]) -> Expr:
    """As a float32 if it is a lane of one of the `whole` types or a field of one; else as it is."""
    offset = 0
    match value:
        case Op("sub", (field, Const(small))) if (
            value.dtype in dtypes.SIGNED[1:] and 0 <= small < 256
        ):
            offset, rest = int(small), field
        case _:
            rest = value
    mask = 255
    shift: Expr = ZERO
    match _unwidened(rest):
        case Op("bitand", (inner, Const(bits))) if 0 <= bits < 256:
            mask, rest = int(bits), inner
    match _unwidened(rest):
        case Op("shr", (inner, count)) if dtypes.size_in_bytes(count.dtype) <= 4:
            shift, rest = count, inner
    match _unwidened(rest):
        case Load(buffer, (lane,)) if _is_packed(buffer):
            start = Address(buffer, [ZERO])
            if buffer.dtype == "uint8":
                raised = Call("lane_field", (start, lane, shift, Const(mask)), "float32")
                return raised - (2**23 + offset)
            if buffer.dtype in whole and rest is value:
                return Call("widen_lane", (start, lane), "float32")
    return value


def _unwidened(value: Expr) -> Expr:
    """Without a cast that keeps every value of an unsigned byte."""
    match value:
        case Op("cast", (byte,)) if byte.dtype == "uint8" and dtypes.is_integer(value.dtype):
            return value if value.dtype == "int8" else byte
    return value


def _rounded_in_pairs(stmt: Stmt) -> Body:
    """A loop that ends by rounding each lane to an 8-bit float, as two loops."""
    match stmt:
        case For(
            lane,
            Const(0),
            Const(count),
            (*before, Store(Load(buffer, (at,)), Op("cast", (value,))) as last),
            "unrolled",
        ) if at is lane and count % 2 == 0 and buffer.dtype in FLOAT8S and _is_packed(buffer):
            if buffer in read_buffers(stmt.body):
                return (stmt,)
            wide, pair = Buffer("unrounded", "float32", (stmt.extent,), scope="local"), Var("pair")
            kept = replace(last, target=Load(wide, [lane]), value=cast(value, "float32"))
            operands = (
                Address(buffer, [2 * pair]),
                Load(wide, [2 * pair]),
                Load(wide, [2 * pair + 1]),
            )
            rounding = Evaluate(Call("round_pair", operands, "void"), origin=last.origin)
            return (
                Allocate(wide),
                replace(stmt, body=(*before, kept)),
                For(pair, ZERO, stmt.extent // 2, (rounding,), "unrolled"),
            )
    return (stmt,)
