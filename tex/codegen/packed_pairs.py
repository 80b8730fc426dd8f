"""Decodes the weights of a tensor-core product two at a time, in the 16-bit type that they end in.

A field of a few bits becomes a float when it is put under a constant exponent. All arithmetic on
it is exact, apart from the last step, which rounds to 16 bits as the formula does.
"""

from __future__ import annotations

from functools import partial

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import HALVES, INDEX, UNSIGNED, is_float, size_in_bytes
from tex.ir.expr import ONE, ZERO, Address, Buffer, Call, Const, Expr, Load, Op, Var, cast
from tex.ir.stmt import Body, Evaluate, For, Let, Stmt, Store
from tex.ir.visit import evaluated_calls, map_statements, substitute, walk
from tex.transforms.tiles.exact_types import exact_types, in_type

_PAIR = "uint32"
# The smallest number whose neighbours are whole, and its bits.
_BASES = {"bfloat16": (128, 0x4300), "float16": (1024, 0x6400)}
_ON_THREE = '$T r; asm("{};" : "=r"(r) : "r"(a), "r"(b), "r"(c)); return r;'

# In the form of `helpers.py`.
PAIR_HELPERS = {
    ("pair_of", _PAIR): "return __byte_perm(a, b, 0x5410);",
    ("and_or", _PAIR): _ON_THREE.format("lop3.b32 %0, %1, %2, %3, 0xea"),
    ("fma_bfloat16", _PAIR): _ON_THREE.format("fma.rn.bf16x2 %0, %1, %2, %3"),
    ("fma_float16", _PAIR): _ON_THREE.format("fma.rn.f16x2 %0, %1, %2, %3"),
    ("store_pair", "any"): "*(unsigned*)a = b;",
}


def with_packed_pairs(body: Body) -> Body:
    """The body with calls of `PAIR_HELPERS`."""
    operands = (arg for call in evaluated_calls(body, ("mma", "wgmma_rs")) for arg in call.args)
    factors = {e.buffer for e in operands if isinstance(e, Address) and e.dtype in HALVES}
    indices: dict[Var, Expr] = {}
    for stmt in walk(body) if factors else ():
        if isinstance(stmt, Let) and stmt.var.dtype == INDEX and stmt.value.pure:
            indices[stmt.var] = substitute(stmt.value, indices)
    return map_statements(body, partial(_in_pairs, factors, indices)) if factors else body


def _in_pairs(factors: set[Buffer], indices: dict[Var, Expr], stmt: Stmt) -> Body:
    match stmt:
        case For(
            lane, Const(0), Const(2), (Store(Load(buffer, (at,)), Op("cast", (value,))) as store,)
        ) if buffer in factors:
            first, pair = substitute(at, {lane: ZERO}), _Pairs(lane, buffer.dtype).rounded(value)
            gaps = (substitute(each, indices) for each in (first % 2, at - first - lane))
            if pair is not None and all(Analyzer().equal(each, ZERO) for each in gaps):
                storing = Call("store_pair", (Address(buffer, [first]), pair), "void")
                return (Evaluate(storing, origin=store.origin),)
    return (stmt,)


class _Pairs:
    """Each method gives a value for both of a `lane`'s, or None if it cannot."""

    def __init__(self, lane: Var, dtype: str) -> None:
        self._lane, self._dtype = lane, dtype

    def rounded(self, value: Expr) -> Expr | None:
        """A whole number, with a scale and an offset that the two lanes share."""
        offset: Expr = Const(-0.0, "float32")
        match value:
            case Op("fma", (level, scale, offset)) | Op("add", (Op("mul", (level, scale)), offset)):
                pass
            case Op("mul" | "mul_rn", (level, scale)):
                pass
            case _:
                return self._whole(value)
        level, scale = (level, scale) if self._lane in level.variables else (scale, level)
        is_single = value.dtype == "float32"
        return self._fma(self._whole(level), scale, offset) if is_single else None

    def _whole(self, value: Expr) -> Expr | None:
        if self._dtype not in exact_types(value):
            return None
        base = _BASES[self._dtype][0]
        match value:
            case Op("cast", (inner,)) if _holds_any_level(value.dtype):
                return self._whole(inner)
            case Op("sub", (level, zero)) if _holds_any_level(value.dtype):
                raised = self._raised(level)
                if raised is not None and isinstance(zero, Const) and 0 <= zero.value <= base:
                    return self._fma(raised, ONE, Const(-base - zero.value))
                return self._fma(zero, Const(-1), self._whole(level))
        return self._fma(self._raised(value), ONE, Const(-base))

    def _raised(self, value: Expr) -> Expr | None:
        """A field, with the base added."""
        base, bits = _BASES[self._dtype]
        match value:
            case Op("cast", (inner,)):
                return self._raised(inner) if _holds_any_level(value.dtype) else None
            case Op("bitand", (word, Const(mask))) if 0 <= mask < base:
                constants = (Const(int(each) * 0x10001, _PAIR) for each in (mask, bits))
                return Call("and_or", (self._side_by_side(word), *constants), _PAIR)
        return None

    def _side_by_side(self, word: Expr) -> Expr:
        first, second = (substitute(word, {self._lane: Const(n)}) for n in (0, 1))
        (byte, low), (other, high) = _shifted(first), _shifted(second)
        if byte is other and byte.dtype == "uint8" and 0 <= low < high < 8:
            return cast(first, _PAIR) * Const(1 + (1 << 16 + low - high), _PAIR)
        return Call("pair_of", (cast(first, _PAIR), cast(second, _PAIR)), _PAIR)

    def _shared(self, value: Expr | None) -> Expr | None:
        if value is None or (value.dtype == _PAIR and isinstance(value, Call)):
            return value
        if self._lane in value.variables or self._dtype not in exact_types(value):
            return None
        narrow = in_type(value, self._dtype)
        return Call("pair_of", (narrow, narrow), _PAIR)

    def _fma(self, *operands: Expr | None) -> Expr | None:
        pairs = [pair for each in operands if (pair := self._shared(each)) is not None]
        return Call(f"fma_{self._dtype}", pairs, _PAIR) if len(pairs) == len(operands) else None


def _holds_any_level(dtype: str) -> bool:
    """Whether a small number, or a difference of two, cannot wrap or be rounded in it."""
    return size_in_bytes(dtype) > 1 and (is_float(dtype) or dtype not in UNSIGNED)


def _shifted(value: Expr) -> tuple[Expr, int]:
    match value:
        case Op("shr", (word, Const(count))):
            return word, int(count)
    return value, 0
