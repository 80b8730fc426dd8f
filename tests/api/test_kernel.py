"""Kernels: their variants, layouts, types and timing."""

import ml_dtypes
import numpy as np
import pytest

import tex
from tex import te, tir

ADD = "def add(A: T[M, N], B: T[M, N]) -> C { C[i, j] = A[i, j] + B[i, j] }"
BASE = np.arange(48 * 48, dtype=np.float32).reshape(48, 48)
DENSE = BASE[:12, :16].copy()
VIEWS = {
    "whole vectors apart": BASE[:12, :16],
    "one element in": BASE.ravel()[1 : 1 + 12 * 16].reshape(12, 16),
    "odd rows": BASE.ravel()[: 12 * 17].reshape(12, 17)[:, :16],
    "transposed": BASE[:16, :12].T,
    "reversed": BASE[::-4, ::-3],
    "one row repeated": np.broadcast_to(BASE[0, :16], (12, 16)),
    "one value repeated": np.broadcast_to(BASE[0, 5], (12, 16)),
}


def vectorized(on_gpu):
    s = te.create_schedule(tex.parse(ADD))
    rest, lanes = s["C"].split(s["C"].fuse(*s["C"].op.axis), factor=4)
    s["C"].vectorize(lanes)
    if on_gpu:
        blocks, threads = s["C"].split(rest, factor=32)
        s["C"].bind(blocks, te.thread_axis("blockIdx.x"))
        s["C"].bind(threads, te.thread_axis("threadIdx.x"))
    return s


def test_one_kernel_serves_every_layout(run):
    kernel = run.build(vectorized(run.on_gpu))
    for name, view in VIEWS.items():
        np.testing.assert_array_equal(kernel(view, DENSE), view + DENSE, name)
    out = np.zeros((16, 24), np.float32)
    kernel(DENSE, DENSE, out[::-1, ::2].T)
    np.testing.assert_array_equal(out[::-1, ::2].T, 2 * DENSE)
    assert not out[:, 1::2].any()


def test_strides_that_are_never_used_select_no_variant():
    kernel = tex.build(vectorized(True), target="cuda")
    for view in (BASE[::7][:1], BASE[:1, :1].T, BASE[:0, 1::2]):
        assert kernel.get_source(view, view) == kernel.get_source()
    assert kernel.get_source(VIEWS["transposed"], DENSE) != kernel.get_source()
    assert kernel.imported_modules[0].get_source() == kernel.get_source()


def test_empty_arrays(run):
    assert run(vectorized(run.on_gpu), BASE[:4, :0], BASE[:4, :0]).shape == (4, 0)


def test_type_variables_follow_the_arguments(run):
    for kernel in (run.build(vectorized(run.on_gpu)), run.build(tex.parse(ADD))):
        for dtype in (np.int16, ml_dtypes.bfloat16):
            values = DENSE.astype(dtype)
            np.testing.assert_array_equal(kernel(values, values), values + values, strict=True)
        with pytest.raises(
            tex.ArgumentError, match="B has the element type float32, but A has int8"
        ):
            kernel(DENSE.astype(np.int8), DENSE)


def test_later_steps_do_not_change_a_kernel():
    s = vectorized(False)
    kernel = tex.build(s, name="sum of two")
    s.assume(s.size("N") == 1)
    np.testing.assert_array_equal(kernel(VIEWS["transposed"], DENSE), VIEWS["transposed"] + DENSE)
    assert kernel.entry_name == "sum of two"


@pytest.mark.parametrize(
    ("assume", "view", "words"),
    [
        (lambda s: s.assume(s.size("N") % 8 == 0), BASE[:12, :4], "assumes.*N = 4"),
        (lambda s: s.assume(s.stride("A", 1) == 1), VIEWS["transposed"], "assumes.*stride1 = 48"),
        (lambda s: s.assume(contiguous=["A"]), VIEWS["odd rows"], "stride 0 of A is 17"),
        (
            lambda s: s.assume(aligned={"A": 16}),
            VIEWS["one element in"],
            "A must start at a multiple",
        ),
    ],
)
def test_assumptions_are_checked(run, assume, view, words):
    s = vectorized(run.on_gpu)
    assume(s)
    kernel = run.build(s)
    np.testing.assert_array_equal(kernel(DENSE, DENSE), 2 * DENSE)
    with pytest.raises(tex.ArgumentError, match=words):
        kernel(view, view.copy())


def test_binds_fix_a_layout(run):
    s = vectorized(run.on_gpu)
    A, B = s.source["A"], s.source["B"]
    strided = tir.decl_buffer(A.shape, A.dtype, strides=[te.var("row"), te.var("column")])
    kernel = run.build(s, binds={A: strided, "B": tir.decl_buffer(B.shape, B.dtype)})
    for name, view in VIEWS.items():
        np.testing.assert_array_equal(kernel(view, DENSE), view + DENSE, name)
        assert kernel.get_source(view, DENSE) == kernel.get_source()
    with pytest.raises(tex.ArgumentError, match="stride 0 of B is 17"):
        kernel(DENSE, VIEWS["odd rows"])
    with pytest.raises(tex.ArgumentError, match="A needs a buffer of float32 with rank 2"):
        run.build(s, binds={A: tir.decl_buffer((3,))})


def test_lowered_ir_can_be_built(run):
    lowered = tex.lower(vectorized(run.on_gpu), target=run.target)
    assert str(lowered).startswith("// func add(")
    np.testing.assert_array_equal(run(lowered, DENSE, DENSE), 2 * DENSE)


def test_time_evaluator(run):
    kernel = run.build(vectorized(run.on_gpu))
    arrays = [tex.nd.array(DENSE, run.device) for _ in range(3)]
    timing = kernel.time_evaluator(kernel.entry_name, run.device, number=2, repeat=3)(*arrays)
    assert len(timing.results) == 3 and timing.min <= timing.mean <= timing.max
    tex.testing.assert_allclose(arrays[2], 2 * DENSE)


def test_fast_math(run):
    fn = tex.parse("def f(X: f32[N]) -> Y { Y[i] = tanh(X[i]) / exp(X[i]) }", fast_math=True)
    x = np.linspace(-2, 2, 100, dtype=np.float32)
    np.testing.assert_allclose(run(fn, x), np.tanh(x) / np.exp(x), rtol=5e-3)
    # The process keeps its subnormal numbers.
    assert np.float32(1e-40) * np.float32(2) > 0


def test_a_target_in_the_place_of_the_arguments():
    with pytest.raises(tex.ArgumentError, match="args must be a list"):
        tex.build(vectorized(False), "cpu")
