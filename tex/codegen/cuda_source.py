"""CUDA C++ that needs no header."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tex.codegen.emitter import IMPORTED_FILE, Emitter, Source, vector_bytes
from tex.codegen.guarded_reads import with_bare_reads
from tex.codegen.helpers import cuda_helpers
from tex.codegen.intrinsics import CUDA_INTRINSICS
from tex.codegen.packed_lanes import with_packed_lanes
from tex.codegen.packed_pairs import with_packed_pairs
from tex.codegen.preamble import Dialect
from tex.codegen.syntax import Code
from tex.codegen.thread_facts import with_thread_facts
from tex.codegen.tile_calls import TileWriter
from tex.codegen.tile_instructions import MAP_DEFINITION, MAP_TYPE
from tex.codegen.unset_registers import set_under_guards
from tex.codegen.vector_steps import is_run, sole_statement
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import ZERO, Address, Buffer, Call, Const, Expr, Load, Var, constant_of, product
from tex.ir.plan import Launch, LaunchPlan
from tex.ir.stmt import Barrier, Evaluate, For, Stmt, VectorCopy
from tex.ir.tile_operators import CHUNK_BYTES, TENSOR_MAP, TILE_OPERATORS, WARPGROUP_SIZE
from tex.ir.visit import calls_in, loads_in, read_buffers, substitute, walk
from tex.target import VECTOR_ATOMICS_CAPABILITY, Target

_INTRINSICS = {
    "record_fault": "(*(volatile int*)&{0} = {1}, 0)",
    "threadfence": "__threadfence()",
    "assume": "__builtin_assume({0})",
}
_PRODUCTS = {"float32": "__fmul_rn", "float64": "__dmul_rn"}
_VECTOR_TYPES = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
_MOST_RESIDENT_BLOCKS = 32
_DYNAMIC_SHARED = "extern __shared__ __align__(1024) unsigned char tex_shared[];"
# Orders only shared memory, and so does not wait for stores to global memory.
_SHARED_CLUSTER_SYNC = """\
__device__ inline void tex_cluster_sync() {
#ifdef __CUDA_ARCH__
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  __cluster_barrier_arrive_relaxed();
#else
  __cluster_barrier_arrive();
#endif
  __cluster_barrier_wait();
}"""


def write_cuda(
    plan: LaunchPlan, target: Target, index_bits: int, aliased: Collection[Buffer] = ()
) -> Source:
    """One `__global__` function for each launch."""
    return _CudaEmitter(target, index_bits, aliased).source(plan)


def _added_vector(loop: For) -> tuple[Address, Address] | None:
    """The target and the values, if the loop only adds four registers to neighbouring floats."""
    match sole_statement(loop) if constant_of(loop.extent) == 4 else None:
        case Evaluate(Call("atomic_add", (Address() as place, Load() as value))):
            kinds = place.buffer.scope, value.buffer.scope, value.dtype
            read = (each.buffer for each in loads_in([*place.args, *value.args]))
            are_runs = (
                is_run(place, loop.var) and is_run(value, loop.var) and place.buffer not in read
            )
            if (
                len(calls_in(loop.body)) == 1
                and kinds == ("global", "local", "float32")
                and are_runs
            ):
                return place, Address(value.buffer, value.args)
    return None


def _wide_accesses(stmt: Stmt) -> list[tuple[Buffer, int]]:
    """The buffers of which it moves several elements at once, each with the bytes of that."""
    match stmt:
        case VectorCopy(target, source):
            return [(place.buffer, vector_bytes(stmt)) for place in (target, source)]
        case Evaluate(Call("copy_async" | "ldmatrix" | "mma" | "wgmma_rs", operands)):
            return [(each.buffer, CHUNK_BYTES) for each in operands if isinstance(each, Address)]
    return []


class _CudaEmitter(Emitter):
    restrict = "__restrict__"

    def __init__(self, target: Target, index_bits: int, aliased: Collection[Buffer]) -> None:
        helpers = {**cuda_helpers(target.capability), **CUDA_INTRINSICS}
        self._has_vector_atomics = target.capability >= VECTOR_ATOMICS_CAPABILITY
        dialect = Dialect("__device__ inline", "", helpers, _INTRINSICS, rounded_products=_PRODUCTS)
        super().__init__(dialect, index_bits, aliased)
        self._capability = target.capability
        self._most_threads = target.limits.threads
        self._most_shared_bytes = target.limits.shared_bytes
        self._shared_offsets: Mapping[Buffer, Expr] = {}
        self._rereads_global_memory = False
        self._vector_bytes: dict[Buffer, int] = {}
        self._zeroed: set[Buffer] = set()
        self._tiles = TileWriter(self)

    def function(self, name: str, launch: Launch) -> str:
        self._shared_offsets = launch.shared_offsets
        self._rereads_global_memory = not launch.written.isdisjoint(read_buffers(launch.body))
        for stmt in walk(launch.body):
            for buffer, size in _wide_accesses(stmt):
                self._vector_bytes[buffer] = max(size, self._vector_bytes.get(buffer, 1))
        threads = constant_of(product(launch.block)) or self._most_threads
        count = self._resident_blocks(launch)
        blocks = f", {count}" if count else ""
        bounds = f"__launch_bounds__({min(max(threads, 1), self._most_threads)}{blocks})"
        if launch.cluster != (1, 1, 1):
            bounds += f" __cluster_dims__{launch.cluster}"
        head = f'extern "C" __global__ void {bounds} {name}({self.parameter_list(launch)})'
        body = with_packed_pairs(with_bare_reads(with_thread_facts(launch)))
        body = with_packed_lanes(body, self._capability)
        self._zeroed = set_under_guards(body)
        self.block(head, body)
        return name

    def _resident_blocks(self, launch: Launch) -> int:
        """How many share a multiprocessor's registers, or 0 if the compiler may choose."""
        calls = {call.name for call in calls_in(launch.body)}
        # Warps can trade registers only if the number that they start with is fixed.
        if not calls.isdisjoint(("shrink_registers", "grow_registers")):
            return 1
        # The compiler does not see how many rings fit in shared memory.
        is_full = 2 * (constant_of(launch.shared_bytes) or 0) > self._most_shared_bytes
        if is_full:
            return int("mma" in calls or launch.resident_blocks > 0)
        if any(name.startswith("wgmma") for name in calls):
            has_one_consumer = launch.block[:2] == (Const(WARPGROUP_SIZE), Const(2))
            return 2 * (has_one_consumer and {"wgmma_rs", "tma_load"} <= calls)
        return min(launch.resident_blocks, _MOST_RESIDENT_BLOCKS)

    def parameter_type(self, launch: Launch, parameter: Var | Buffer) -> str:
        if parameter.dtype != TENSOR_MAP:
            return super().parameter_type(launch, parameter)
        self.expressions.define(MAP_TYPE, MAP_DEFINITION)
        return f"const __grid_constant__ {MAP_TYPE}"

    def with_imports(self, own: str, imports: Sequence[str]) -> str:
        first = "".join(f'#line 1 "{IMPORTED_FILE}"\n{text}\n' for text in imports)
        return f'{first}#line 1 "kernels"\n{own}' if imports else own

    def allocate(self, buffer: Buffer) -> None:
        element, name = self.expressions.type_name(buffer.dtype), self.declare(buffer)
        if buffer in self._shared_offsets:
            self.expressions.define("tex_shared", _DYNAMIC_SHARED)
            offset = self.text(self._shared_offsets[buffer])
            self.line(f"{element}* {name} = ({element}*)(tex_shared + {offset});")
            return
        alignment = max(buffer.alignment, self._vector_bytes.get(buffer, 1))
        qualifiers = "__shared__ " if buffer.scope == "shared" else ""
        if alignment > size_in_bytes(buffer.dtype):
            qualifiers += f"__align__({alignment}) "
        start = " = {}" if buffer in self._zeroed else ""
        self.line(f"{qualifiers}{element} {name}[{self.constant_length(buffer)}]{start};")

    def loop(self, loop: For) -> None:
        if not self._has_vector_atomics or (places := _added_vector(loop)) is None:
            return super().loop(loop)
        starts = [Code(self.text(substitute(each, {loop.var: ZERO}))) for each in places]
        types = ("$T*", "const $T*")
        call = self.expressions.helper("atomic_add_vector", "float32", starts, "void", types=types)
        return self.line(f"{call.text};")

    def loop_pragma(self, loop: For) -> str | None:
        return "#pragma unroll" if loop.kind in ("unrolled", "vectorized") else None

    def special(self, stmt: Stmt) -> str | None:
        match stmt:
            case Evaluate(Call(name) as call) if name in TILE_OPERATORS:
                return self._tiles.statement(call)
            case Barrier("warp"):
                return "__syncwarp();"
            case Barrier("cluster_end"):
                return "__cluster_barrier_arrive_relaxed(); __cluster_barrier_wait();"
            case Barrier("cluster") if not self._rereads_global_memory:
                self.expressions.define("tex_cluster_sync", _SHARED_CLUSTER_SYNC)
                return "tex_cluster_sync();"
            case Barrier("cluster"):
                return "__cluster_barrier_arrive(); __cluster_barrier_wait();"
            case Barrier():
                return "__syncthreads();"
            case VectorCopy(target, source):
                vector = _VECTOR_TYPES[vector_bytes(stmt)]
                written, read = self.place(target), self.place(source)
                return f"*({vector}*)&{written} = *(const {vector}*)&{read};"
        return None
