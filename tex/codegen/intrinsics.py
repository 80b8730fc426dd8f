"""Atomics, ordered accesses and shuffles, as helper functions in the form of `helpers.py`.

`a` is the place or the value to shuffle, and `b` and `c` are the other operands.
"""

from __future__ import annotations

from tex.codegen.helpers import Helpers

# No GPU has atomics on a thread's own memory, and none needs them.
ON_LOCAL = "local_"

_UPDATED = {
    "atomic_add": "old + b",
    "atomic_max": "old > b || old != old ? old : b",
    "atomic_min": "old < b || old != old ? old : b",
    "atomic_exchange": "b",
}
_BITS = "union { $T value; $N bits; }"

_PLAIN: Helpers = {
    **{
        (ON_LOCAL + name, "any"): f"$T old = *a;\n*a = {updated};\nreturn old;"
        for name, updated in _UPDATED.items()
    },
    (f"{ON_LOCAL}atomic_add", "integer"): "$T old = *a;\n*a = ($T)(($U)old + ($U)b);\nreturn old;",
    (f"{ON_LOCAL}atomic_cas", "any"): (
        f"{_BITS} old = {{*a}}, expected = {{b}};\n"
        "if (old.bits == expected.bits) *a = c;\n"
        "return old.value;"
    ),
    (f"{ON_LOCAL}load_acquire", "any"): "$T value = *a;\n__threadfence();\nreturn value;",
    (f"{ON_LOCAL}store_release", "any"): "__threadfence();\n*a = b;",
}


def _c_retrying(updated: str) -> str:
    return f"""\
$T old, next;
__atomic_load(a, &old, __ATOMIC_RELAXED);
do next = {updated};
while (!__atomic_compare_exchange(a, &old, &next, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
return old;"""


C_INTRINSICS: Helpers = {
    **{(name, "any"): _c_retrying(updated) for name, updated in _UPDATED.items()},
    ("atomic_add", "integer"): "return __atomic_fetch_add(a, b, __ATOMIC_RELAXED);",
    ("atomic_cas", "any"): (
        "__atomic_compare_exchange(a, &b, &c, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);\nreturn b;"
    ),
    ("load_acquire", "any"): (
        "$T value;\n__atomic_load(a, &value, __ATOMIC_ACQUIRE);\nreturn value;"
    ),
    (
        "load_relaxed",
        "any",
    ): "$T value;\n__atomic_load(a, &value, __ATOMIC_RELAXED);\nreturn value;",
    ("store_release", "any"): "__atomic_store(a, &b, __ATOMIC_RELEASE);",
}


def _cuda_extreme(signed: str, unsigned: str, nan_shift: str) -> str:
    """Floats order as their bits do, and negative ones the other way. One NaN beats them all."""
    return f"""\
{_BITS} x = {{b}}, old;
$N nan = ~($N)0 {nan_shift}, sign = ~(~($N)0 >> 1);
if (b != b) x.bits = nan;
old.bits = x.bits & sign ? {unsigned}(($N*)a, x.bits) : ($N){signed}(($S*)a, ($S)x.bits);
if (old.value != old.value) atomicExch(($N*)a, nan);
return old.value;"""


_REGISTERS = {"int32": "r", "uint32": "r", "int64": "l", "uint64": "l"}
_REGISTERS |= {"float32": "f", "float64": "d"}
# The hardware takes a distance modulo 32; distance 0 gives the own value.
_DISTANCE = "(unsigned long long)b < 32 ? (int)b : 0"

_ADD_VECTOR = """\
if ((unsigned long long)a % 16 == 0)
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :: "l"(a), "f"(b[0]), "f"(b[1]), "f"(b[2]), "f"(b[3]) : "memory");
else
  for (int lane = 0; lane < 4; ++lane) atomicAdd(a + lane, b[lane]);"""

CUDA_INTRINSICS: Helpers = {
    ("atomic_add_vector", "float32"): _ADD_VECTOR,
    **_PLAIN,
    ("atomic_add", "float"): "return atomicAdd(a, b);",
    ("atomic_add", "integer"): "return ($T)atomicAdd(($N*)a, ($N)b);",
    ("atomic_max", "integer"): "return atomicMax(a, b);",
    ("atomic_min", "integer"): "return atomicMin(a, b);",
    **{
        (name, "float"): _cuda_extreme(*rest)
        for name, *rest in (
            ("atomic_max", "atomicMax", "atomicMin", ">> 1"),
            ("atomic_min", "atomicMin", "atomicMax", ""),
        )
    },
    ("atomic_exchange", "any"): (
        f"{_BITS} x = {{b}};\nx.bits = atomicExch(($N*)a, x.bits);\nreturn x.value;"
    ),
    ("atomic_cas", "any"): (
        f"{_BITS} x = {{b}}, y = {{c}};\n"
        "x.bits = atomicCAS(($N*)a, x.bits, y.bits);\n"
        "return x.value;"
    ),
    ("load_acquire", "any"): "$T value = *(volatile $T*)a;\n__threadfence();\nreturn value;",
    ("load_relaxed", "any"): "return *(volatile $T*)a;",
    ("store_release", "any"): "__threadfence();\n*(volatile $T*)a = b;",
    **{
        ("load_acquire", dtype): (
            "$T r;\n"
            f'asm volatile("ld.acquire.gpu.b$bits %0, [%1];" : "={kind}"(r) : "l"(a) : "memory");\n'
            "return r;"
        )
        for dtype, kind in _REGISTERS.items()
    },
    **{
        ("store_release", dtype): (
            f'asm volatile("st.release.gpu.b$bits [%0], %1;" :: "l"(a), "{kind}"(b) : "memory");'
        )
        for dtype, kind in _REGISTERS.items()
    },
    ("cluster_load", "any"): "return *(const volatile $T*)__cluster_map_shared_rank(a, b);",
    ("prefetch", "any"): 'asm volatile("prefetch.L2 [%0];" :: "l"(a));',
    # The plus sign widens the types that are narrower than a register.
    ("shuffle", "any"): "return ($T)__shfl_sync(~0u, +a, (int)(b & 31));",
    ("shuffle_xor", "any"): "return ($T)__shfl_xor_sync(~0u, +a, (int)(b & 31));",
    ("shuffle_up", "any"): f"return ($T)__shfl_up_sync(~0u, +a, {_DISTANCE});",
    ("shuffle_down", "any"): f"return ($T)__shfl_down_sync(~0u, +a, {_DISTANCE});",
}
