"""C11 with OpenMP. It includes no library header, so users' names cannot meet a macro."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from tex.codegen.emitter import IMPORTED_FILE, Emitter, Source, vector_bytes
from tex.codegen.half_runs import conversion_of, converter
from tex.codegen.helpers import C_HELPERS
from tex.codegen.intrinsics import C_INTRINSICS
from tex.codegen.preamble import Dialect
from tex.codegen.vector_steps import VectorWriter, step_of
from tex.ir.expr import ZERO, Buffer, Load, Op, Var, apply, constant_of
from tex.ir.plan import FAULT_WORD, OUT_OF_MEMORY, Launch, LaunchPlan, byte_count, needs_heap
from tex.ir.stmt import Allocate, Body, For, If, Let, Stmt, VectorCopy
from tex.ir.visit import expressions_of, map_bodies, post_order, substitute, walk

INDEX_BITS = 64

_INTRINSICS = {
    "record_fault": "(__atomic_store_n(&{0}, {1}, __ATOMIC_RELAXED), 0)",
    "prefetch": "__builtin_prefetch({0})",
    "threadfence": "__atomic_thread_fence(__ATOMIC_SEQ_CST)",
}
_HELPERS = {**C_HELPERS, **C_INTRINSICS}
# A call would keep its loop from being vectorized.
HELPER_QUALIFIERS = "static inline __attribute__((always_inline))"
_DIALECT = Dialect(
    HELPER_QUALIFIERS,
    "__builtin_",
    _HELPERS,
    _INTRINSICS,
    declares_externals=True,
    tests_floats_eagerly=True,
)
_CACHE_LINE = 64
_ALIGNED = f"return a + -(unsigned long long)a % {_CACHE_LINE};"
_LARGEST_UNROLL_COUNT = 65534
# Classic TVM compiles imported code as C++.
_C_LINKAGE = re.compile(r'\bextern[ \t]*"C"(?!\s*\{)')
# C has no way to keep one product from being fused, so the whole file does its own fusing.
_NO_CONTRACTION = """\
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif"""


def write_c(plan: LaunchPlan, aliased: Collection[Buffer] = ()) -> Source:
    """One function for each launch, and an entry that takes pointers to its arguments."""
    emitter = _CEmitter(aliased)
    if _has_rounded_products(plan):
        emitter.expressions.define("contraction", _NO_CONTRACTION)
        emitter.expressions.fuses = True
    return emitter.source(plan)


def _has_rounded_products(plan: LaunchPlan) -> bool:
    statements = (stmt for launch in plan.launches for stmt in walk(launch.body))
    nodes = post_order(expr for stmt in statements for expr in expressions_of(stmt))
    return any(isinstance(node, Op) and node.name == "mul_rn" for node in nodes)


def _for_each_thread(body: Body) -> tuple[Body, For | None]:
    """What each thread runs, and the loop that they share, if `body` is one parallel loop.

    A thread takes its memory from the heap once, and not in each iteration.
    """
    match body:
        case (*lets, For(kind="parallel") as loop) if all(_is_pure_let(each) for each in lets):
            own = {stmt.var for stmt in walk((loop,)) if isinstance(stmt, For | Let)}
            lasting: dict[Buffer, Stmt] = {}

            def without_lasting(inner: Body) -> Body:
                kept: list[Stmt] = []
                for stmt in inner:
                    size = byte_count(stmt.buffer) if isinstance(stmt, Allocate) else None
                    is_fixed = size is not None and size.pure and own.isdisjoint(size.variables)
                    if is_fixed and isinstance(stmt, Allocate) and needs_heap(stmt.buffer):
                        lasting[stmt.buffer] = stmt
                    elif isinstance(stmt, For) and stmt.kind in ("parallel", "vectorized"):
                        kept.append(stmt)
                    else:
                        kept.append(map_bodies(stmt, without_lasting))
                return tuple(kept)

            shared = replace(loop, body=without_lasting(loop.body))
            rest = (*lasting.values(), shared)
            return (*lets, *([If(loop.extent > 0, rest)] if lasting else rest)), shared
    return body, None


def _holds_a_register_tile(loop: For) -> bool:
    inner = [each for each in walk(loop.body) if isinstance(each, For)]
    is_tile = len(inner) > 1 and all(each.kind == "unrolled" for each in inner[:-1])
    return is_tile and step_of(inner[-1]) is not None


def _is_pure_let(stmt: Stmt) -> bool:
    return isinstance(stmt, Let) and stmt.value.pure


class _CEmitter(Emitter):
    restrict = "restrict"

    def __init__(self, aliased: Collection[Buffer]) -> None:
        super().__init__(_DIALECT, INDEX_BITS, aliased)
        self.expressions.define("bool", "#include <stdbool.h>")
        self._inside_simd = False
        self._shared_loop: For | None = None

    def function(self, name: str, launch: Launch) -> str:
        """Where it can, the team of threads starts in the entry, so that `restrict` still holds."""
        body, self._shared_loop = _for_each_thread(launch.body)
        self.block(f"static void {name}({self.parameter_list(launch)})", body)
        types = (self.parameter_type(launch, parameter) for parameter in launch.parameters)
        arguments = ", ".join(f"*({each}*)arguments[{n}]" for n, each in enumerate(types))
        self.line(f"void {name}_entry(void** arguments) {{")
        if self._shared_loop is not None:
            self.line("  #pragma omp parallel")
        self.line(f"  {name}({arguments});")
        self.line("}")
        return f"{name}_entry"

    def with_imports(self, own: str, imports: Sequence[str]) -> str:
        # They come last, so that their headers and macros cannot meet our names.
        plain = (_C_LINKAGE.sub("", text) for text in imports)
        return own + "".join(f'\n#line 1 "{IMPORTED_FILE}"\n{text}\n' for text in plain)

    def allocate(self, buffer: Buffer) -> str | None:
        element = self.expressions.type_name(buffer.dtype)
        if not needs_heap(buffer):
            is_vector = (constant_of(byte_count(buffer)) or 0) >= _CACHE_LINE // 2
            aligned = f"_Alignas({_CACHE_LINE}) " if is_vector else ""
            self.line(f"{aligned}{element} {self.declare(buffer)}[{self.constant_length(buffer)}];")
            return None
        size = self.text(apply("max", byte_count(buffer), 0) + _CACHE_LINE)
        block, name = self.declare(Var(f"{buffer.name}.block")), self.declare(buffer)
        self.expressions.define_function("tex_aligned", "void* tex_aligned(char* a)", _ALIGNED)
        self.line(f"char* {block} = __builtin_malloc({size});")
        self.line(f"if (!{block}) {self.text(Load(FAULT_WORD, (ZERO,)))} = {OUT_OF_MEMORY};")
        self.line("else {")
        self.line(f"  {element}* restrict {name} = tex_aligned({block});")
        return f"__builtin_free({block});"

    def loop(self, loop: For) -> None:
        if (step := step_of(loop)) is not None:
            self.line(VectorWriter(loop, self.expressions, self.text).statement(step))
            return
        if (ends := conversion_of(loop)) is not None:
            name = converter(self.expressions, ends[1].dtype, ends[0].dtype)
            firsts = (each.with_args([substitute(each.args[0], {loop.var: ZERO})]) for each in ends)
            places = ", ".join(f"&{self.place(each)}" for each in firsts if isinstance(each, Load))
            self.line(f"{name}({places}, {self.text(loop.extent)});")
            return
        was_inside = self._inside_simd
        self._inside_simd = was_inside or loop.kind == "vectorized"
        super().loop(loop)
        self._inside_simd = was_inside

    def loop_pragma(self, loop: For) -> str | None:
        count = constant_of(loop.extent)
        match loop.kind:
            case "parallel" if loop is self._shared_loop:
                return "#pragma omp for schedule(guided) nowait"
            # OpenMP allows no team of threads inside a SIMD loop.
            case "parallel" if not self._inside_simd:
                return "#pragma omp parallel for"
            # Copies of a register tile's step would share values, for which no register is left.
            case "serial" if count is not None and _holds_a_register_tile(loop):
                return "#pragma GCC unroll 1"
            case "vectorized":
                return "#pragma omp simd"
            case "unrolled" if count is not None and count > 1:
                return f"#pragma GCC unroll {min(count, _LARGEST_UNROLL_COUNT)}"
        return None

    def special(self, stmt: Stmt) -> str | None:
        if not isinstance(stmt, VectorCopy):
            return None
        target, source = self.place(stmt.target), self.place(stmt.source)
        return f"__builtin_memmove(&{target}, &{source}, {vector_bytes(stmt)});"
