"""Loading, specializing and calling functions."""

import numpy as np
import pytest

import tex
from tex import te

TEXT = """
def softmax(X: T[M, N]) -> Y {
    peak[i] = max[j](X[i, j])
    E[i, j] = exp(wide(X[i, j]) - peak[i])
    Y[i, j] = T(E[i, j] / sum[k](E[i, k]))
}

def shift(X: f32[N], by: f32 = 1.0) -> (up, down) {
    up[i] = X[i] + by
    down[i] = X[i] - by
}
"""
X = np.random.default_rng(0).normal(size=(5, 9)).astype(np.float32)


def test_a_call_runs_where_its_arguments_live(run):
    softmax = tex.parse(TEXT, "softmax")
    y = softmax(tex.nd.array(X, run.device))
    assert y.device is run.device
    tex.testing.assert_allclose(y, np.exp(X) / np.exp(X).sum(1, keepdims=True), rtol=1e-5)
    tex.testing.assert_allclose(y, tex.reference(softmax, X), rtol=1e-5)


def test_arguments_of_one_class_share_a_kernel():
    softmax = tex.parse(TEXT, "softmax")
    assert softmax.build_for(X) is softmax.build_for(X + 1)
    assert softmax.build_for(X) is not softmax.build_for(X.astype(np.float64))
    assert softmax(X.astype(np.float16)).dtype == np.float16


def test_loading_from_a_file(tmp_path):
    (tmp_path / "ops.tex").write_text(TEXT)
    shift = tex.load(tmp_path / "ops.tex", "shift")
    assert [each.name for each in shift.outputs] == ["up", "down"] and len(shift.inputs) == 2
    assert shift["X"] is shift.inputs[0]
    np.testing.assert_array_equal(shift(X[0], by=2), (X[0] + 2, X[0] - 2))
    np.testing.assert_array_equal(tex.reference(shift, X[0], by=2), (X[0] + 2, X[0] - 2))


def test_specialize():
    fixed = tex.parse(TEXT, "softmax").specialize(N=9).specialize(T="f64")
    assert fixed["X"].dtype == "float64" and fixed["X"].shape[1] == 9
    np.testing.assert_allclose(fixed(X.astype(np.float64)).sum(1), 1)
    with pytest.raises(tex.ArgumentError, match="dimension 1 of X is 5, but must be 9"):
        fixed(X.T.astype(np.float64))


def test_a_function_of_python_tensors():
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    double = tex.function([A], te.compute((n,), lambda i: A[i] * 2, name="B"), name="double")
    np.testing.assert_array_equal(double(X[0]), 2 * X[0])
    np.testing.assert_array_equal(double.specialize(n=9)(X[0]), 2 * X[0])


def test_the_automatic_schedule_is_the_one_that_a_call_uses(run):
    shift = tex.parse(TEXT, "shift")
    kernel = run.build(tex.auto_schedule(shift, X[0], target=run.target))
    assert kernel.get_source(X[0]) == shift.build_for(X[0], target=run.target).get_source()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: tex.parse(TEXT), "several definitions\n.*softmax, shift"),
        (lambda: tex.parse(TEXT, "sofmax"), "no definition sofmax.*did you mean `softmax`"),
        (lambda: tex.parse(TEXT, "softmax")["peek"], "no tensor 'peek'.*did you mean `peak`"),
        (lambda: tex.parse(TEXT, "softmax").specialize(K=3), "no free size or type variable K"),
        (lambda: tex.parse(TEXT, "softmax").specialize(T="f33"), "no element type f33"),
        (lambda: tex.reference(TEXT, X), "expected a tex.Function"),
        (lambda: te.create_schedule("B"), "cannot schedule 'B'"),
        (lambda: tex.lower(tex.parse(TEXT, "shift")), "expected a schedule"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(tex.ArgumentError, match=f"(?s){words}"):
        mistake()
