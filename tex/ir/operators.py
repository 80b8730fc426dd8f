"""The operators and intrinsics of the IR, and what each one means on every target."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Operator:
    """`operands` says which types it takes: "any", "number", "float", "integer", or one type.

    All operands have one type, which is never a narrow float except in `select` and `cast`.
    The result has it too, unless the operator `gives_bool` or `converts`.
    """

    arity: int
    operands: str
    gives_bool: bool = False
    converts: bool = False


COMPARISONS = ("lt", "le", "eq", "ne")
FLOAT_FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh"),
    *("sigmoid", "erf", "floor", "ceil", "trunc", "round"),
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log10", "exp10"),
    *("erfc", "lgamma"),
)
# The functions that a CPU vectorizes only for their usual operands, and the number of those.
RANGED = {"sin": 1, "cos": 1, "fmod": 2, "floordiv": 2, "floormod": 2}
BINARY_FLOAT_FUNCTIONS = ("fmod", "atan2", "hypot", "copysign")

# Integer data wraps. No operator traps: integer division and remainder by zero give 0.
OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("add", "sub", "mul"), Operator(2, "number")),
    **dict.fromkeys(("neg", "abs"), Operator(1, "number")),
    # NaN if either operand is NaN.
    **dict.fromkeys(("min", "max"), Operator(2, "number")),
    # As NumPy's floor_divide and mod, on floats too.
    **dict.fromkeys(("floordiv", "floormod"), Operator(2, "number")),
    # As C's. Lowering uses them on indices only by a divisor that it has proved positive.
    **dict.fromkeys(("truncdiv", "truncmod"), Operator(2, "integer")),
    # A non-negative index by a positive value that the host knows, and has a multiplier for.
    "fastdiv": Operator(2, "integer"),
    **dict.fromkeys(("div", *BINARY_FLOAT_FUNCTIONS), Operator(2, "float")),
    # A compiler may fuse `mul` and `add` or not. It has no such choice with a product that is
    # rounded by itself, or with fma(a, b, c), which is a * b + c with one rounding.
    "mul_rn": Operator(2, "float"),
    "fma": Operator(3, "float"),
    # An integer to a negative power is the truncated quotient: 0 unless the base is 1 or -1.
    "pow": Operator(2, "number"),
    # `round` takes halves to the even neighbour.
    **dict.fromkeys(FLOAT_FUNCTIONS, Operator(1, "float")),
    # A float32 that may have lost the 13 low bits that TF32 lacks. Only tensor cores drop them.
    "tf32": Operator(1, "float"),
    # The `exp2` of float32 that is one instruction on a GPU, where a subnormal result is 0.
    "exp2_flushed": Operator(1, "float"),
    # A `div` of float32 that can be a unit off where it is below 2 ** -100. It has no branch.
    "div_coarse": Operator(2, "float"),
    # The ranged functions, for operands that `tex.ir.usual_ranges` has shown to be usual.
    **{f"{name}_in_range": Operator(arity, "float") for name, arity in RANGED.items()},
    **dict.fromkeys(("isnan", "isinf"), Operator(1, "float", gives_bool=True)),
    # A shift by less than 0 or by the width or more shifts every bit out, as in NumPy.
    **dict.fromkeys(("bitand", "bitor", "bitxor", "shl", "shr"), Operator(2, "integer")),
    **dict.fromkeys(("bitnot", "popcount"), Operator(1, "integer")),
    # philox(key, high, low, word): that word (modulo 4) of the four 32-bit ones which
    # Philox4x32-10 gives for a counter with these halves.
    "philox": Operator(4, "uint64"),
    **dict.fromkeys(COMPARISONS, Operator(2, "any", gives_bool=True)),
    # These three evaluate only the operands that decide the result.
    **dict.fromkeys(("and", "or"), Operator(2, "bool")),
    "select": Operator(3, "any"),
    "not": Operator(1, "bool"),
    # By the rules of `dtypes.convert`. Casts to and from narrow floats go through float32.
    "cast": Operator(1, "any", converts=True),
    # A `cast` that the author left implicit, which prints as its operand alone.
    "convert": Operator(1, "any", converts=True),
    # How often a loop with a floating-point extent runs: its ceiling, as an index. Prints likewise.
    "loop_count": Operator(1, "float", converts=True),
    # The same bits as another type of the same size.
    "reinterpret": Operator(1, "any", converts=True),
    # bounded(x, n): integer data as an index, where a guard has shown that 0 <= x < n.
    "bounded": Operator(2, "integer", converts=True),
}

ATOMICS = ("atomic_add", "atomic_max", "atomic_min", "atomic_exchange", "atomic_cas")
SHUFFLES = ("shuffle", "shuffle_xor", "shuffle_up", "shuffle_down")

# A call that gives nothing has the type "void". A `place` is an `Address`.
INTRINSICS: dict[str, str] = {
    "fault": "fault(text): reports an index out of bounds to the host, and gives 0",
    # On 32-bit and 64-bit types, in any scope. They give the old value and order nothing else.
    **{name: f"{name}(place, value)" for name in ATOMICS[:-1]},
    "atomic_cas": "atomic_cas(place, expected, value): stores if the bits are those expected",
    "load_relaxed": "load_relaxed(place): an atomic read, which orders nothing else either",
    # Atomic accesses that also order the thread's other accesses, for the whole device.
    "load_acquire": "load_acquire(place)",
    "store_release": "store_release(place, value)",
    "threadfence": "threadfence(): both acquires and releases, for the whole device",
    # Every thread of the warp that has not ended must take part. They move any data type.
    "shuffle": "shuffle(value, lane): the value that this lane (modulo 32) has",
    "shuffle_xor": "shuffle_xor(value, mask): that of the own lane xor mask",
    "shuffle_up": "shuffle_up(value, distance): that of a lower lane, or the own if there is none",
    "shuffle_down": "shuffle_down(value, distance): that of a higher lane, or the own past 31",
    "prefetch": "prefetch(place): asks the cache for an element of any type in global memory",
    "cluster_load": "cluster_load(place, rank): that shared element of this block of the cluster",
    "call_extern": "call_extern(text, operands...): a function of C or CUDA, which is trusted",
}


def floordiv_numbers(dividend: int, divisor: int) -> int:
    return dividend // divisor if divisor else 0


def truncdiv_numbers(dividend: int, divisor: int) -> int:
    quotient = floordiv_numbers(abs(dividend), abs(divisor))
    return quotient if (dividend < 0) == (divisor < 0) else -quotient
