"""Tensor intrinsics for a run of elements with any stride."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from tex import te, tir
from tex.tensor.tensor_intrinsic import TensorIntrin

KINDS = ("copy", "sum", "max", "dot")


@cache
def intrinsic(kind: str, width: int, dtype: str) -> TensorIntrin:
    """It copies `width` elements, or folds them into one, for which it has only an update."""
    a, b = (te.placeholder((width,), dtype, name) for name in "ab")
    k = te.reduce_axis((0, width), name="k")
    formulas = {
        "copy": lambda: te.compute((width,), lambda i: a[i]),
        "sum": lambda: te.compute((), lambda: te.sum(a[k], axis=k)),
        "max": lambda: te.compute((), lambda: te.max(a[k], axis=k)),
        "dot": lambda: te.compute((), lambda: te.sum(a[k] * b[k], axis=k)),
    }
    result: Any = formulas[kind]()
    binds = {
        tensor: tir.decl_buffer((width,), dtype, strides=[te.var("step")], offset_factor=1)
        for tensor in (*result.op.input_tensors, result)
        if tensor.shape
    }

    def statements(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        builder: Any = tir.ir_builder.create()
        out, *ins = map(builder.buffer_ptr, (*outputs, *inputs))
        with builder.for_range(0, width) as i:
            term = ins[0][i] * ins[1][i] if kind == "dot" else ins[0][i]
            if kind == "copy":
                out[i] = term
            else:
                out[0] = te.max(out[0], term) if kind == "max" else out[0] + term
        return builder.get() if kind == "copy" else (None, None, builder.get())

    return te.decl_tensor_intrin(result.op, statements, f"{kind}_{width}_{dtype}", binds)
