"""The names, forms and habits of classic TVM, one by one."""

import numpy as np
import pytest

import tex as tvm
from support.schedules import normal
from tex import te

AS_IN_NUMPY = ("abs", "ceil", "cos", "exp", "exp2", "expm1", "floor", "isinf", "isnan", "log")
AS_IN_NUMPY += ("log1p", "log2", "round", "sin", "sqrt", "tanh", "trunc")
ON_FLOATS = {name: getattr(np, name) for name in AS_IN_NUMPY}
ON_FLOATS |= {"rsqrt": lambda x: x**-0.5, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
DIVISIONS = {"floordiv": -4, "indexdiv": -4, "truncdiv": -3, "div": -3}
DIVISIONS |= {"floormod": 1, "indexmod": 1, "truncmod": -1}


def computed(formula, values):
    A = te.placeholder(values.shape, str(values.dtype), "A")
    B = te.compute(A.shape, lambda i: formula(A[i]), name="B")
    return tvm.build(te.create_schedule(B.op), [A, B], "sim")(values)


@pytest.mark.parametrize("module", [te, tvm.tir])
def test_functions(module):
    x = np.float32([0.25, 2.5, 7])
    for name, expected in ON_FLOATS.items():
        np.testing.assert_allclose(computed(getattr(module, name), x), expected(x), rtol=1e-5)
    for name, expected in DIVISIONS.items():
        assert (
            computed(lambda a, name=name: getattr(module, name)(a, 2), np.int32([-7])) == expected
        )
    for formula, value, expected in [
        (lambda a: module.power(a, 3), np.float32([2]), 8),
        (lambda a: module.fmod(a, 2.0), np.float32([-7]), -1),
        (module.erf, np.float32([0]), 0),
        (module.popcount, np.uint32([11]), 3),
        (lambda a: module.min(a, module.max_value("int32")), np.int32([5]), 5),
        (lambda a: module.max(a, module.const(9, "int32")), np.int32([5]), 9),
        (lambda a: module.if_then_else(module.any(a < 0, a.equal(5)), 1, 2), np.int32([5]), 1),
        (lambda a: module.all(a > 0, a < 5).astype("int8"), np.int32([5]), 0),
        (lambda a: tvm.tir.Cast("int32", a), np.float32([-2.7]), -2),
    ]:
        assert computed(formula, value) == expected


def row_sums(**options):
    A = te.placeholder((10, 12 / 2), name="A")
    k = te.reduce_axis((1, 6), name="k")
    return A, k, te.compute((10,), lambda i: te.sum(A[i][k], axis=k, **options), name="B")


def test_what_tensors_and_axes_tell():
    A, k, B = row_sums()
    assert (A.shape, B.dtype, B.op.input_tensors) == ((10, 6), "float32", [A])
    assert B.op.output(0) is B
    assert B.op.reduce_axis == [k]
    assert (k.var.name, k.dom.min, k.dom.extent) == ("k", 1, 5)
    assert len(B.op.body) == 1


def test_a_start_value_and_scalars_anywhere():
    scale, n = te.var("scale", "float32"), te.var("n")
    A = te.placeholder((n,), name="A")
    k = te.reduce_axis((0, n))
    B = te.compute((), lambda: te.sum(A[k] * scale, axis=k, init=1.5), name="B")
    b = tvm.nd.empty((), "float32", tvm.cpu(0))
    tvm.build(te.create_schedule(B.op), [scale, A, n, B])(2.0, np.ones(4, "float32"), 4, b)
    assert b.asnumpy() == 9.5


def test_the_start_value_is_stored_just_outside_the_reduction():
    A, k, B = row_sums()
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], factor=5)
    s[B].reorder(outer, k, inner)
    lines = [line.strip() for line in str(tvm.lower(s, [A, B])).splitlines()]
    order = [line.split(",")[0] if "for" in line else "store" for line in lines if "(" in line]
    assert order[1:] == ["for (i.outer", "for (i.inner", "store", "for (k", "for (i.inner", "store"]


def test_derived_stages_take_the_layout_so_far():
    _, _, B = row_sums()
    s = te.create_schedule(B.op)
    s[B].reorder(*reversed(s[B].split(B.op.axis[0], factor=5)))
    local = s.cache_write(B, "local")
    assert (local.name, local.shape, s[B].op.reduce_axis) == ("B.local", (5, 2), [])
    assert s.rfactor(local, s[local].op.reduce_axis[0], factor_axis=1).shape == (5, 5, 2)
    assert s[B].fuse().dom.extent == 1


def test_arrays_and_devices(run):
    a = tvm.nd.array(normal(3, 2), run.device)
    b = tvm.nd.empty(a.shape, a.dtype, run.device)
    assert a.copyto(b) is b
    tvm.testing.assert_allclose(b.copyto(tvm.cpu()), normal(3, 2))
    assert b.copyfrom(np.ones((3, 2))).numpy().sum() == 6
    assert tvm.testing.device_enabled(run.target)
    assert not tvm.device("opencl", 0).exist
    assert not tvm.testing.device_enabled("vulkan")


def test_timing_and_source(gpu_run):
    A, _, B = row_sums()
    s = te.create_schedule(B.op)
    s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    kernel = tvm.build(s, [A, B], "cuda", target_host="llvm", name="rows")
    assert "rows_kernel0" in kernel.imported_modules[0].get_source()
    arrays = (tvm.nd.array(each, tvm.cuda(0)) for each in (normal(10, 6), normal(10)))
    timing = kernel.time_evaluator(kernel.entry_name, tvm.cuda(0), number=2, repeat=3)(*arrays)
    assert len(timing.results) == 3
    assert timing.mean == pytest.approx(np.mean(timing.results))


@tvm.testing.requires_gpu
def test_a_test_that_requires_a_gpu_has_one():
    assert tvm.cuda().exist
