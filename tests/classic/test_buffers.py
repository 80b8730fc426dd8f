"""Layouts that are declared with `tir.decl_buffer`."""

import numpy as np
import pytest

import tex as tvm
from support.schedules import normal
from tex import te
from tex.api.lowering import lowering_steps


def test_strides_are_values():
    step = te.var("step")
    buffer = tvm.tir.decl_buffer((4, 3), strides=[step, 1])
    assert buffer.strides[1] == 1
    A = te.placeholder((4, 3), name="A")
    B = te.compute((4, 3), lambda i, j: A[i, j] + 1, name="B")
    twice = tvm.tir.decl_buffer(B.shape, strides=[2 * buffer.strides[0], buffer.strides[1]])
    kernel = tvm.build(te.create_schedule(B.op), [A, B], binds={A: buffer, B: twice})
    b = np.zeros((4, 10), "float32")
    kernel(np.zeros((4, 5), "float32")[:, :3], b[:, :3])
    np.testing.assert_array_equal(b, [[1] * 3 + [0] * 7] * 4)


@pytest.mark.parametrize("strides", [(1, 2), (8, 2)])
@pytest.mark.parametrize("order", "CF")
def test_constant_strides_of_a_stage_serve_for_any_array(strides, order):
    A = te.placeholder((2, 3), name="A")

    def last_row(ins, outs):
        ib = tvm.tir.ir_builder.create()
        with ib.for_range(0, 3) as j:
            ib.buffer_ptr(outs[0])[j] = ib.buffer_ptr(ins[0])[strides[0] + j * strides[1]]
        return ib.get()

    B = te.extern((3,), [A], last_row, in_buffers=[tvm.tir.decl_buffer(A.shape, strides=strides)])
    a = np.asarray(normal(2, 3), order=order)
    np.testing.assert_array_equal(tvm.build(te.create_schedule(B.op), [A, B])(a), a[1])


def test_an_external_function_needs_the_declared_layout():
    A, columns = te.placeholder((2, 3), name="A"), tvm.tir.decl_buffer((2, 3), strides=(1, 2))
    B = te.extern(
        (6,),
        [A],
        lambda ins, outs: tvm.tir.call_extern(
            "void", "memcpy", outs[0].data, ins[0].data, tvm.tir.const(24, "int64")
        ),
        in_buffers=[columns],
    )
    s, a = te.create_schedule(B.op), np.asfortranarray(normal(2, 3))
    with pytest.raises(tvm.SourceError, match="does not have the declared strides"):
        tvm.build(s, [A, B])
    np.testing.assert_array_equal(tvm.build(s, [A, B], binds={A: columns})(a), a.T.ravel())


def test_the_dump_of_a_strided_vector_runs_after_every_pass():
    fn = tvm.parse("def f(A: f32[N]) -> B { B[i] = A[i] * 2 }")
    binds = {"A": tvm.tir.decl_buffer(fn["A"].shape, strides=[te.var("step")])}
    a = normal(30)[::3]
    for _, dump in lowering_steps(te.create_schedule(fn), binds=binds):
        np.testing.assert_array_equal(tvm.build(tvm.parse_ir(dump), target="sim")(a), a * 2)
