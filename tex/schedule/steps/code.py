"""The primitives that choose the code for a loop: intrinsics, prefetches and pragmas."""

from __future__ import annotations

from numbers import Integral

from tex.left_out import LLVM
from tex.schedule.state import Prefetch
from tex.schedule.steps.fragments import FragmentSteps
from tex.schedule.trace import primitive
from tex.tensor.axis import Axis
from tex.tensor.operations import UpdateOp
from tex.tensor.tensor import Tensor
from tex.tensor.tensor_intrinsic import TensorIntrin

_PRAGMAS = {
    "auto_unroll_max_step": "a count of statements",
    "unroll_explicit": "True or False",
    "import_c": "source text",
    "resident_blocks": "a count of blocks",
}


class CodeSteps(FragmentSteps):
    """The axis of each of these steps has to stay one of the stage's loops."""

    @primitive
    def tensorize(self, var: Axis, tensor_intrin: TensorIntrin | str) -> None:
        """Replaces the loops from `var` inward by an intrinsic that is proved to be the same.

        That is one from `te.decl_tensor_intrin`, or a tensor-core instruction: "mma.sync" for 16
        rows, or "wgmma" for 64, by a multiple of 8 columns and 16 terms. Those two take operands
        from shared stages, and spread this local one as `bind_fragment` does.

        for i.outer                                for i.outer
          for i.inner < 16: C[i] = A[i] * 2   ->     double16(&C[i.outer * 16], &A[i.outer * 16])
        """
        self.leaf_position("tensorize", var)
        if not isinstance(tensor_intrin, TensorIntrin | str):
            reason = f"the axis {var.name} needs a tensor intrinsic, not {tensor_intrin!r}"
            raise self.refusal("tensorize", reason, "make one with te.decl_tensor_intrin")
        if isinstance(self.op, UpdateOp) or any(axis.kind == "scan" for axis in self.root_axes):
            reason = f"the axis {var.name} is part of an update or a scan, which no intrinsic is"
            raise self.refusal("tensorize", reason)
        if self.tensorized and (self.tensorized[0] is not var or isinstance(tensor_intrin, str)):
            reason = f"it is tensorized already, at the axis {self.tensorized[0].name}"
            raise self.refusal("tensorize", reason)
        if self.matrix is not None:
            raise self.refusal("tensorize", f"it uses {self.matrix.instruction} already")
        if self.async_copy is not None:
            raise self.refusal("tensorize", f"it is left to {self.async_copy.engine} already")
        if isinstance(tensor_intrin, str):
            self.use_tensor_cores(var, tensor_intrin)
            return
        self.tensorized = (var, tensor_intrin)
        self.note("tensorize")
        self.note("tensorize", var)

    @primitive
    def prefetch(self, tensor: Tensor | str, var: Axis, offset: int) -> None:
        """Asks the cache, in each iteration of `var`, for what the one `offset` later reads.

        for i                          for i
          for j: B[i] += A[i, j]  ->     if i + 1 < M: for each line j: prefetch(&A[i + 1, j])
                                         for j: B[i] += A[i, j]
        """
        self.leaf_position("prefetch", var)
        if not isinstance(offset, Integral) or offset < 0:
            reason = f"the axis {var.name} needs a count of iterations from 0 up, not {offset!r}"
            raise self.refusal("prefetch", reason)
        self.prefetches.append(Prefetch(self.find_tensor(tensor), var, int(offset)))
        self.note("prefetch", var)

    @primitive
    def pragma(self, var: Axis, pragma_type: str, pragma_value: int | str | None = None) -> None:
        """Sets an option for the loop of `var` and all that is in it.

        "auto_unroll_max_step": unrolls each loop that comes to at most so many statements.
        "unroll_explicit": writes unrolled loops out, instead of leaving that to the compiler.
        "unroll", "vectorize": the steps of those names.
        "import_c": compiles this C or CUDA text with the kernel, for `tir.call_extern`.
        "resident_blocks": so many of the kernel's blocks share a multiprocessor's registers.

        for k < 4: ...   pragma(k, "auto_unroll_max_step", 16)   ->   unrolled k < 4: ...
        """
        self.leaf_position("pragma", var)
        if pragma_type in ("unroll", "vectorize"):
            return (self.unroll if pragma_type == "unroll" else self.vectorize)(var)
        hint = f"the pragmas are unroll, vectorize, {', '.join(_PRAGMAS)}"
        if pragma_type == "import_llvm":
            raise self.refusal("pragma", f"tex leaves out {LLVM.title} on purpose", LLVM.instead)
        # Classic TVM leaves the loop out for the second.
        if not isinstance(pragma_type, str) or pragma_type == "debug_skip_region":
            reason = f"there is no pragma {pragma_type!r} for the axis {var.name}"
            raise self.refusal("pragma", reason, hint)
        if pragma_type not in _PRAGMAS:
            return self.remark("pragma", f"{pragma_type!r} has no effect", hint)
        if pragma_type == "unroll_explicit" and pragma_value is None:
            pragma_value = True
        value = int(pragma_value) if isinstance(pragma_value, Integral) else pragma_value
        kind = str if pragma_type == "import_c" else int
        if value is None or not isinstance(value, kind) or (isinstance(value, int) and value < 0):
            wanted = f"{pragma_type} on the axis {var.name} takes {_PRAGMAS[pragma_type]}"
            raise self.refusal("pragma", f"{wanted}, not {pragma_value!r}")
        options = self.pragmas.setdefault(var, {})
        if isinstance(value, str) and value not in (earlier := str(options.get(pragma_type, ""))):
            options[pragma_type] = f"{earlier}\n{value}" if earlier else value
        elif isinstance(value, int):
            options[pragma_type] = value
        self.note("pragma", var)
        self.note(pragma_type, var)
