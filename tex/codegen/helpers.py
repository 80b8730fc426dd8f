"""Small functions that give operators their exact meaning, where C's own has gaps.

A body is a template. `$T` is the operands' type, `$R` the result's, `$bits` the operands' width
and `$N` and `$S` the unsigned and signed types of that width. `$U` is an unsigned type that
arithmetic does not promote.
`${m}` and `${f}` go before and after the name of a math function. Any other name, such as `$fma`,
is the helper for that operator on the same type, and `$exp_f64` the one on `f64`.
"""

from __future__ import annotations

from collections.abc import Mapping

from tex.codegen.conversions import PORTABLE_CONVERSIONS, cuda_conversions
from tex.codegen.math.functions import MATH_FUNCTIONS
from tex.codegen.packed_lanes import LANE_HELPERS
from tex.codegen.packed_pairs import PAIR_HELPERS

# Keyed by an operator and its operands: one type, or "signed", "unsigned", "integer", "float"
# or "any". The narrowest key that fits is used.
Helpers = Mapping[tuple[str, str], str]

_FLOAT_FLOORDIV = """\
if (b == 0) return a / b;
$T rest = ${m}fmod${f}(a, b), q = (a - rest) / b;
if (rest != 0 && (rest < 0) != (b < 0)) q -= 1;
if (q == 0) return ${m}copysign${f}(q, a / b);
$T whole = ${m}floor${f}(q);
return q - whole > 0.5${f} ? whole + 1 : whole;"""

_FLOAT_FLOORMOD = """\
$T rest = ${m}fmod${f}(a, b);
if (rest == 0) return ${m}copysign${f}(rest, b);
return (rest < 0) != (b < 0) ? rest + b : rest;"""

_SIGNED_FLOORDIV = """\
if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);
return a / b - (a % b != 0 && (a < 0) != (b < 0));"""

_SIGNED_FLOORMOD = """\
$T rest = b == 0 || b == -1 ? 0 : a % b;
return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;"""

# The complement of a negative number is not negative, and has the complement of its quotient.
_BY_POSITIVE = """\
$T sign = a >> ($bits - 1), quotient = ($T)(($N)(a ^ sign) / ($N)b) ^ sign;
"""

_POWER = """\
$U result = 1;
for ($U base = a, rest = b; rest; rest >>= 1, base *= base)
  if (rest & 1) result *= base;
return ($T)result;"""

_PHILOX = """\
unsigned x = (unsigned)c, y = (unsigned)(c >> 32), z = (unsigned)b, w = (unsigned)(b >> 32);
#pragma GCC unroll 10
for (unsigned turn = 0; turn < 10; ++turn) {
  unsigned long long left = 0xD2511F53ull * x, right = 0xCD9E8D57ull * z;
  x = (unsigned)(right >> 32) ^ y ^ ((unsigned)a + turn * 0x9E3779B9u);
  z = (unsigned)(left >> 32) ^ w ^ ((unsigned)(a >> 32) + turn * 0xBB67AE85u);
  y = (unsigned)right;
  w = (unsigned)left;
}
return d & 2 ? (d & 1 ? w : z) : (d & 1 ? y : x);"""

PORTABLE: Helpers = {
    ("add", "integer"): "return ($T)(($U)a + ($U)b);",
    ("sub", "integer"): "return ($T)(($U)a - ($U)b);",
    ("mul", "integer"): "return ($T)(($U)a * ($U)b);",
    ("neg", "integer"): "return ($T)(0 - ($U)a);",
    ("abs", "signed"): "return a < 0 ? ($T)(0 - ($U)a) : a;",
    ("abs", "unsigned"): "return a;",
    ("min", "any"): "return a < b ? a : b;",
    ("max", "any"): "return a > b ? a : b;",
    # With both tests in one condition, gcc makes branches of a chain and cannot vectorize it.
    ("min", "float"): "$T least = a < b ? a : b;\nreturn a != a ? a : least;",
    ("max", "float"): "$T most = a > b ? a : b;\nreturn a != a ? a : most;",
    ("floordiv", "float"): _FLOAT_FLOORDIV,
    ("floormod", "float"): _FLOAT_FLOORMOD,
    ("floordiv", "signed"): _SIGNED_FLOORDIV,
    ("floormod", "signed"): _SIGNED_FLOORMOD,
    ("floordiv_by_positive", "signed"): _BY_POSITIVE + "return quotient;",
    ("floormod_by_positive", "signed"): _BY_POSITIVE + "return ($T)(($U)a - ($U)quotient * ($U)b);",
    ("floordiv", "unsigned"): "return b ? a / b : 0;",
    ("floormod", "unsigned"): "return b ? a % b : 0;",
    ("truncdiv", "signed"): "return b == 0 || b == -1 ? ($T)(($U)a * ($U)b) : a / b;",
    ("truncmod", "signed"): "return b == 0 || b == -1 ? 0 : a % b;",
    ("truncdiv", "unsigned"): "return b ? a / b : 0;",
    ("truncmod", "unsigned"): "return b ? a % b : 0;",
    ("pow", "signed"): f"if (b < 0 && a != 1 && a != -1) return 0;\n{_POWER}",
    ("pow", "unsigned"): _POWER,
    ("rsqrt", "float"): "return 1 / ${m}sqrt${f}(a);",
    ("sigmoid", "float"): "return 1 / (1 + ${m}exp${f}(-a));",
    ("exp2_flushed", "float"): "return a < -126 ? 0 : ${m}exp2${f}(a);",
    ("div_coarse", "float"): "return a / b;",
    ("isnan", "float"): "return a != a;",
    ("isinf", "float"): "return a == a && a - a != 0;",
    ("shl", "integer"): "return ($N)b < $bits ? ($T)(($U)a << b) : 0;",
    ("shr", "signed"): "return a >> (($N)b < $bits ? b : $bits - 1);",
    ("shr", "unsigned"): "return b < $bits ? a >> b : 0;",
    ("popcount", "integer"): "return __builtin_popcountll(($N)a);",
    ("philox", "uint64"): _PHILOX,
    ("reinterpret", "any"): "union { $T from; $R to; } x = {a};\nreturn x.to;",
    # gcc makes a truncation of a cast there and back, which would keep the sign of a fraction.
    ("saturate", "float"): (
        "if (!(${m}fabs${f}(a) >= 1)) return 0;\n"
        "return a <= $low ? $low : a >= $beyond ? $high : ($R)a;"
    ),
    ("inf", "float"): "return __builtin_inf${f}();",
    ("nan", "float"): 'return __builtin_nan${f}("");',
}

# Without the instruction it would be a slow call, and no compiler could fuse anything either.
_FMA = """\
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
return __builtin_fma${f}(a, b, c);
#else
return a * b + c;
#endif"""

# With a second choice for NaN, gcc would take seconds to thread the jumps through a chain of these.
_EXTREME = """\
union { $T value; $N bits; } x = {a BEATS b ? a : b};
x.bits |= -($N)(a != a);
return x.value;"""

C_HELPERS: Helpers = {
    **PORTABLE,
    **PORTABLE_CONVERSIONS,
    **MATH_FUNCTIONS,
    # Within one expression, gcc 12 makes `-abs(x)` of `0 - abs(x)`, which is -0 where x is 0.
    ("add_zero", "float"): "return a + b;",
    ("sub_zero", "float"): "return a - b;",
    ("min", "float"): _EXTREME.replace("BEATS", "<"),
    ("max", "float"): _EXTREME.replace("BEATS", ">"),
    ("floordiv_in_range", "float"): _FLOAT_FLOORDIV.replace("${m}fmod${f}", "$fmod_in_range"),
    ("floormod_in_range", "float"): _FLOAT_FLOORMOD.replace("${m}fmod${f}", "$fmod_in_range"),
    ("fma", "float"): _FMA,
}

# Both sides are scaled by a power of two, so that the divisor is positive and near 1. The steps
# are then those of the hardware's division. Quotients with one divisor share the first four lines.
_COARSE_QUOTIENT = """\
int bits = __float_as_int(b), power = 0x7e800000 - (bits & 0x7f800000);
float scale = __int_as_float((power < 0x800000 ? 0x800000 : power) | (bits & ~0x7fffffff));
float d = __fmul_rn(b, scale), r = $reciprocal(d), error = fmaf(-d, r, 1);
if (fabsf(error) < 1) r = fmaf(r, error, r);
float x = __fmul_rn(a, scale), q = __fmul_rn(x, r), rest = fmaf(q, d, -x);
return fabsf(rest) < 3e38f ? fmaf(-rest, r, q) : q;"""

# For a small `b` that is not whole. With a = m * 2^e and m near 1, the hardware's logarithm of m
# has a small absolute error, and b * e is taken apart exactly into an even number and a rest.
_SMALL_POWER = """\
float size = fabsf(a);
int bits = __float_as_int(size < 0x1p-126f ? size * 0x1p24f : size), e = (bits - 0x3f3504f3) >> 23;
float m = __int_as_float(bits - e * 0x800000), whole = e - (size < 0x1p-126f ? 24 : 0);
float half = fmaf(whole, 0.5f * b, 0x1.8p23f) - 0x1.8p23f, scale = $exp2_flushed(half);
float rest = fmaf(b, $hardware_log2(m), fmaf(b, whole, -2 * half));
float usual = __fmul_rn(__fmul_rn($exp2_flushed(rest), scale), scale);
if (size == 0 || size == $inf()) return (size == 0) == (b > 0) ? 0 : $inf();
return a > 0 ? usual : $nan();"""

_CUDA: Helpers = {
    ("rsqrt", "float"): "return rsqrt${f}(a);",
    # Unlike `asm`, the compiler shares this between the two sides of a barrier.
    ("exp2_flushed", "float32"): "return __nvvm_ex2_approx_ftz_f(a);",
    ("sigmoid", "float32"): (
        "float r = -1.442695041f * a;\n"
        'asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(r));\n'
        "r += 1;\n"
        'asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(r));\n'
        "return r;"
    ),
    # For an odd whole `b` and its reciprocal `c`. The remainder is exact, and no quotient is near
    # enough to a tie for the error of `c` to show. `fminf` drops the NaN that an infinity leaves.
    ("div_by_odd", "float32"): (
        "float q = __fmul_rn(a, c);\nreturn fmaf(-fminf(fmaf(q, b, -a), 3e38f), c, q);"
    ),
    ("div_coarse", "float32"): _COARSE_QUOTIENT,
    ("small_power", "float32"): _SMALL_POWER,
    ("hardware_log2", "float32"): 'asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(a));\nreturn a;',
    ("reciprocal", "float32"): 'asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));\nreturn a;',
    # The hardware's division takes its slow path for a zero.
    ("div_of_zeros", "float32"): (
        "float q = (a == 0 ? 0x1p-60f : a) / b;\nreturn a == 0 ? __fmul_rn(a, q) : q;"
    ),
    # From this angle on the library takes a long path, whose copies would be slow to compile.
    **{
        (name, "float32"): f"return fabsf(a) >= 105615.0f ? $rare_{name}(a) : {name}f(a);"
        for name in ("sin", "cos", "tan")
    },
    **{(f"rare_{name}", "float32"): f"return {name}f(a);" for name in ("sin", "cos", "tan")},
    ("isinf", "float"): "return isinf(a);",
    ("popcount", "integer"): "return __popcll(($N)a);",
    ("philox", "uint64"): _PHILOX.replace("GCC unroll 10", "unroll"),
    ("reciprocal_divide", "int32"): "return __umulhi(2u * a, b) >> c;",
    ("reciprocal_divide", "int64"): "return __umul64hi(2ull * a, b) >> c;",
    ("inf", "float"): "return __int_as_float(0x7f800000);",
    ("nan", "float"): "return __int_as_float(0x7fc00000);",
}

_CUDA_FROM_SM_80: Helpers = {
    **{
        (name, "float32"): (
            f'float r; asm("{name}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;'
        )
        for name in ("min", "max")
    },
}


def cuda_helpers(capability: int) -> Helpers:
    """The helpers for a GPU of this compute capability."""
    newer = _CUDA_FROM_SM_80 if capability >= 80 else {}
    packed = LANE_HELPERS | PAIR_HELPERS
    return {**PORTABLE, **_CUDA, **newer, **cuda_conversions(capability), **packed}
