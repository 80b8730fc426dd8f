"""CUDA C++ that needs no header."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tex.codegen.emitter import IMPORTED_FILE, Emitter, Source, vector_bytes
from tex.codegen.expressions import Dialect
from tex.codegen.helpers import cuda_helpers
from tex.codegen.intrinsics import CUDA_INTRINSICS
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, constant_of, product
from tex.ir.plan import Launch, LaunchPlan
from tex.ir.stmt import Barrier, For, Stmt, VectorCopy
from tex.ir.visit import read_buffers, walk
from tex.target import Target

_INTRINSICS = {"record_fault": "(*(volatile int*)&{0} = {1}, 0)", "threadfence": "__threadfence()"}
_VECTOR_TYPES = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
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


class _CudaEmitter(Emitter):
    restrict = "__restrict__"

    def __init__(self, target: Target, index_bits: int, aliased: Collection[Buffer]) -> None:
        helpers = {**cuda_helpers(target.capability), **CUDA_INTRINSICS}
        dialect = Dialect("__device__ inline", "", helpers, _INTRINSICS)
        super().__init__(dialect, index_bits, aliased)
        self._most_threads = target.limits.threads
        self._shared_offsets: Mapping[Buffer, Expr] = {}
        self._rereads_global_memory = False
        self._vector_bytes: dict[Buffer, int] = {}

    def function(self, name: str, launch: Launch) -> str:
        self._shared_offsets = launch.shared_offsets
        self._rereads_global_memory = not launch.written.isdisjoint(read_buffers(launch.body))
        for stmt in walk(launch.body):
            if isinstance(stmt, VectorCopy):
                for buffer in (stmt.target.buffer, stmt.source.buffer):
                    widest = max(vector_bytes(stmt), self._vector_bytes.get(buffer, 1))
                    self._vector_bytes[buffer] = widest
        threads = constant_of(product(launch.block)) or self._most_threads
        bounds = f"__launch_bounds__({min(max(threads, 1), self._most_threads)})"
        if launch.cluster != (1, 1, 1):
            bounds += f" __cluster_dims__{launch.cluster}"
        head = f'extern "C" __global__ void {bounds} {name}({self.parameter_list(launch)})'
        self.block(head, launch.body)
        return name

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
        self.line(f"{qualifiers}{element} {name}[{self.constant_length(buffer)}];")

    def loop_pragma(self, loop: For) -> str | None:
        return "#pragma unroll" if loop.kind in ("unrolled", "vectorized") else None

    def special(self, stmt: Stmt) -> str | None:
        match stmt:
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
                return f"*({vector}*)&{self.text(target)} = *(const {vector}*)&{self.text(source)};"
        return None
