"""What the gradient of each construct is, and the form that it takes."""

import pickle

import numpy as np
import pytest

import tex
from fuzzing.gradients.checking import run_case
from tex import te

nan, inf = np.nan, np.inf


def gradient_at(body, x, seed=None):
    """Of `body`, which defines Y from X, for a gradient of ones."""
    fn = tex.parse(f"def f(X: f64[N]) -> Y {{\n{body}\n}}")
    x = np.float64(x)
    seed = np.ones_like(tex.reference(fn, x)) if seed is None else np.float64(seed)
    return tex.reference(tex.grad(fn), x, seed).tolist()


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("Y = max[i](X[i])", [3, 1, 3], [0.5, 0, 0.5]),
        ("Y = min[i](X[i], init=1)", [3, 1], [0, 0.5]),
        ("Y[i] = max(X[i], 0)", [-1, 0, 1], [0, 0.5, 1]),
        ("Y[i] = min(max(X[i], 0), 1)", [0, 1], [0.5, 0.5]),
        ("Y[i] = clamp(X[i], 0, 1)", [-1, 0, 1, 2], [0, 1, 1, 0]),
        ("Y[i] = abs(X[i]) + sign(X[i]) + round(X[i])", [-2, 0, 2], [-1, 0, 1]),
        ("Y = prod[i](X[i])", [2, 0, 4], [0, 8, 0]),
        ("Y = prod[i](X[i])", [0, 0, 4], [0, 0, 0]),
        ("Y = prod[i < 3](X[i])", [2, 0, 4], [0, 8, 0]),
        ("Y = f64(3); Y *= X[i]", [2, 0, 4], [0, 24, 0]),
        ("Y = f64(3); Y max= X[i]", [3, 3, 1], [1 / 3, 1 / 3, 0]),
        ("Y[i] = cumprod[i](X[i])", [2, 0, 4], [1, 10, 0]),
        ("Y[i] = cummax[i](X[i])", [2, 2, 1], [1, 2, 0]),
        ("Y[r < 1] = max[i](X[i], rank=r)", [5, 5], [1, 0]),
        ("Y[i] = X[i] ** (X[i] * 0)", [0, 2], [0, 0]),
        ("Y = logsumexp[i](X[i])", [-inf, -inf], [0, 0]),
        ("Y[i] = X[i]; Y[0] = 7", [1, 2], [0, 1]),
    ],
)
def test_ties_and_kinks(body, x, expected):
    assert gradient_at(body, x) == pytest.approx(expected)


def test_logsumexp_passes_nan_on():
    assert np.isnan(gradient_at("Y = logsumexp[i](X[i])", [nan, 1])).all()


@pytest.mark.parametrize(
    "rest",
    [
        "Y[i] = L[i] if X[i] > 0 else 0",
        "M[i] = 1 * exp(log(L[i] + 9)); Y[i] = 0 if X[i] <= 0 else M[i]",
        "Y = sum[i](L[i] if X[i] > 0 else 0)",
        "Y[j < 1] = sum[i](L[i] if X[i] > j else 0)",
        "Y = L[argmax[i](X[i])]",
        "Y = L[2]",
        "Y[i] = L[i]; Y[i] = 0 where X[i] <= 0",
        "Y[i] = cumsum[i](L[i] if X[i] > 0 else 0, reverse=true) if i == 2 else 0",
    ],
)
def test_a_branch_that_is_not_taken_gives_no_nan(rest):
    assert gradient_at(f"L[i] = log(X[i]); {rest}", [-1, 0, 2]) == pytest.approx([0, 0, 0.5])


def test_a_masked_row_of_a_factor_may_hold_nan(run):
    fn = tex.parse("""def f(X: f32[M, K], W: f32[N, K], valid: bool[M]) -> Y {
        Z[m, n] = sum[k](X[m, k] * W[n, k])
        Y[m, n] = tanh(Z[m, n]) if valid[m] else 0
    }""")
    x, w = np.float32([[1, 2], [nan, inf]]), np.zeros((2, 2), "float32")
    dx, dw = run(tex.grad(fn), x, w, np.array([True, False]), np.ones((2, 2), "float32"))
    assert dx.tolist() == [[0, 0], [0, 0]] and dw.tolist() == [[1, 2], [1, 2]]


def test_the_second_derivative_is_right_where_the_first_is_zero():
    fn = tex.parse("""def f(X: f64[N], ids: i32[M]) -> Y {
        L[i] = log(X[i])
        Y = sum[m](L[ids[m]] ** 2)
    }""")
    second = tex.grad(tex.grad(fn), wrt="X")
    assert tex.reference(
        second, np.float64([1, 0]), np.int32([0]), np.array(1.0), np.ones(2)
    ).tolist() == [2, 0]


def test_a_mean_over_an_empty_batch_has_zero_gradients():
    fn = tex.parse("def f(X: f32[M, N], W: f32[N]) -> Y { Y = mean[i](sum[j](X[i, j] * W[j])) }")
    arguments = np.ones((0, 2), "float32"), np.ones(2, "float32"), np.array(1, "float32")
    assert tex.grad(fn, "W")(*arguments).tolist() == [0, 0]


@pytest.mark.parametrize(
    "read",
    [
        "sum[k < 3](X[2 * i + 3 * k] if 2 * i + 3 * k < N else 0)",
        "sum[k < 5](X[clamp(i + k - 2, 0, N - 1)])",
        "X[i // 3] + X[(i + 5) % N] + X[N - 1 - i]",
        "X[i ^ 1] if i ^ 1 < N else 0",
        "sum[max(i - 4, 0) <= k <= i](X[k])",
    ],
)
def test_subscripts_that_invert_need_no_update(read):
    text = tex.grad(tex.parse(f"def f(X: f32[N]) -> Y {{ Y[i < N] = {read} }}")).text()
    assert "+=" not in text


def test_the_gradient_of_attention(golden):
    fn = tex.parse("""def attention(Q: bf16[H, N, D], K: bf16[G, N, D], V: bf16[G, N, D]) -> O {
        S[h, i, j] = f32(sum[d](Q[h, i, d] * K[h // (H // G), j, d])) * rsqrt(D) if j <= i else -inf
        peak[h, i] = max[j](S[h, i, j])
        E[h, i, j] = exp(S[h, i, j] - peak[h, i])
        total[h, i] = sum[j](E[h, i, j])
        P[h, i, j] = bf16(E[h, i, j] / total[h, i])
        O[h, i, d] = sum[j](P[h, i, j] * V[h // (H // G), j, d])
    }""")
    golden("attention.tex", tex.grad(fn).text())


@pytest.mark.parametrize(
    "weight",
    [
        "bf16(E[i, j] / total[i])",
        "bf16(E[i, j] * inverse[i])",
        "bf16(exp(S[i, j] - logsumexp[k](S[i, k])))",
        "bf16(E[i, j] / total[i] / 0.9 if uniform(1, i, j) < 0.9 else 0)",
        "bf16(E[i, j] / (total[i] + exp(1 - peak[i])))",
    ],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_no_spelling_of_a_softmax_sums_over_pairs_or_differentiates_the_peak(weight, is_named):
    fn = tex.parse(f"""def f(Q: bf16[N, D], K: bf16[M, D], V: bf16[M, D]) -> O {{
        S[i, j] = f32(sum[d](Q[i, d] * K[j, d]))
        peak[i] = max[j](S[i, j])
        E[i, j] = exp(S[i, j] - peak[i])
        total[i] = sum[j](E[i, j])
        inverse[i] = 1 / total[i]
        P[i, j] = {weight}
        O[i, d] = sum[j](({"P[i, j]" if is_named else weight}) * V[j, d])
    }}""")
    text = tex.grad(fn).text()
    assert "sum[d](dO[i, d] * O[i, d])" in text and "ties" not in text


def test_a_gradient_changes_no_mut_argument():
    fn = tex.parse("def f(mut X: f32[N], at: i32[M]) -> Y { X[at[m]] *= 3; Y = sum[i](X[i] ** 2) }")
    x = np.float32([1, 2])
    assert tex.grad(fn)(x, np.int32([1]), np.array(1, "float32")).tolist() == [2, 36]
    assert x.tolist() == [1, 2]


def test_the_order_of_parameters_and_pickles():
    fn = tex.parse("""def f(A: T[N], gain: f32 = 2, n: i32[N], B: T[N]) -> (Y, count, Z) {
        Y[i] = gain * A[i]; count = sum[i](n[i]); Z[i] = A[i] * B[i]
    }""")
    gradient = pickle.loads(pickle.dumps(tex.grad(fn, ["B", "A"])))
    assert repr(gradient) == "<tex.Function f_grad(A, n, B, dY, dZ, gain) -> dB, dA>"
    a, b = np.float16([3]), np.float16([5])
    assert gradient(a, np.int32([0]), b, a, b) == (15, 31)


@pytest.mark.parametrize(
    ("wrt", "message"),
    [
        ("x", "no input 'x'(.|\n)*did you mean `X`"),
        ("n", "n is not floating"),
        ("gain", r"gain is a scalar(.|\n)*gain: f32\[\]"),
        (["X", "X"], "more than one gradient"),
        ([], "at least one input"),
        ([0], "at least one input"),
    ],
)
def test_wrong_names(wrt, message):
    fn = tex.parse("def f(X: f32[N], n: i32[N], gain: f32) -> Y { Y[i] = gain * X[i] * n[i] }")
    with pytest.raises(tex.ArgumentError, match=message):
        tex.grad(fn, wrt)


def test_a_hand_written_stage_is_named_unless_no_gradient_passes_it():
    x, w = te.placeholder((4,), name="X"), te.placeholder((4,), name="W")

    def copy(inputs, outputs):
        builder = tex.tir.ir_builder.create()
        with builder.for_range(0, 4) as i:
            builder.buffer_ptr(outputs[0])[i] = builder.buffer_ptr(inputs[0])[i]
        return builder.get()

    copied = te.extern((4,), [x], copy, name="copied", dtype="float32")
    fn = tex.function([x, w], [te.compute((4,), lambda i: copied[i] * w[i], name="Y")])
    with pytest.raises(tex.SourceError, match="`copied` has no gradient(.|\n)*backward="):
        tex.grad(fn)
    ones = np.ones(4, "float32")
    assert tex.grad(fn, "W")(3 * ones, ones, ones).tolist() == [3] * 4


def test_te_gradient_with_a_head_a_prefix_and_neither():
    n = te.size_var("n")
    x, k = te.placeholder((n,), name="X"), te.reduce_axis((0, n), "k")
    square = te.compute((n,), lambda i: x[i] * x[i], name="square")
    y = te.compute((2,), lambda r: te.sum(square[k] * (r + 1), axis=k), name="Y")
    head, heads = te.placeholder((2,), name="head"), te.placeholder((1, 2), name="heads")
    results = [*te.gradient(y, [x, square], head), *te.gradient(y, x, heads), *te.gradient(y, [x])]
    found = tex.function([x, head, heads], results)(*map(np.float32, ([1, 3], [1, 1], [[0, 1]])))
    assert [each.tolist() for each in found] == [[6, 18], [3, 3], [[4, 12]], [[2, 6], [4, 12]]]
    with pytest.raises(tex.SourceError, match=r"has to end in \[2\]"):
        te.gradient(y, [x], x)


def test_a_te_scan_with_two_states_of_different_shapes():
    x, k = te.placeholder((4, 3), "float64", "X"), te.reduce_axis((0, 3), "k")
    a, b = te.placeholder((4, 3), "float64", "a"), te.placeholder((4,), "float64", "b")
    first = te.compute((1, 3), lambda _, i: x[0, i]), te.compute((1,), lambda _: x[0, 0])
    total = te.compute((4,), lambda t: te.sum(a[t - 1, k] * x[t, k], axis=k), name="total")
    mixed = te.compute((4, 3), lambda t, i: te.sin(total[t] + b[t - 1] * a[t - 1, i]), name="mixed")
    fn = tex.function([x], te.scan(first, (mixed, total), (a, b))[:1])
    at, direction = np.random.default_rng(0).normal(size=(2, 4, 3))
    low, high = (tex.reference(fn, at + step * direction).sum() for step in (-1e-6, 1e-6))
    found = np.vdot(tex.grad(fn)(at, np.ones((4, 3))), direction)
    assert found == pytest.approx((high - low) / 2e-6)
    np.testing.assert_allclose(tex.reference(tex.parse(fn.text()), at), tex.reference(fn, at))


def test_random_programs():
    reports = (run_case(0, number)[1] for number in range(15))
    assert "\n".join(filter(None, reports)) == ""


def test_terms_for_the_same_places_share_an_update():
    fn = tex.parse("""def f(X: f64[V], at: i32[N]) -> Y {
        squares[i] = X[at[i]] ** 2
        Y = sum[k](X[at[k]]) + sum[k](squares[k])
    }""")
    assert tex.grad(fn).text().count("+=") == 1
    found = tex.reference(tex.grad(fn), np.float64([1, 2, 3]), np.int32([2, 0, 2]), np.ones(()))
    assert found.tolist() == [3, 0, 14]


def test_a_maximum_that_is_written_twice_gets_no_gradient_either():
    fn = tex.parse("""def f(X: f32[M, N]) -> Y {
        Y[i, j] = exp(X[i, j] - max[k](X[i, k])) / sum[n](exp(X[i, n] - max[k](X[i, k])))
    }""")
    assert "==" not in tex.grad(fn).text()
