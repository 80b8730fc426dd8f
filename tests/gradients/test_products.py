"""Gradients that run on tensor cores, and are right there."""

import ml_dtypes
import numpy as np
import pytest

import tex
from tex.runtime.calls.dispatch import as_tuple

CONVOLUTION = """def f(X: bf16[B, C, H, W], F: bf16[O, C, 3, 3]) -> Y {
    Y[n, o, y < (H + 1) // 2, x < (W + 1) // 2] = sum[c, r, s](
        (X[n, c, 2 * y + r - 1, 2 * x + s - 1]
         if 0 <= 2 * y + r - 1 < H and 0 <= 2 * x + s - 1 < W else 0) * F[o, c, r, s])
}"""
LINEAR = "def f(X: bf16[B, M, K], W: bf16[N, K]) -> Y { Y[b, m, n] = sum[k](X[b, m, k] * W[n, k]) }"
RANGES = """def f(X: bf16[M, K], W: bf16[E, N, K], start: i32[E + 1]) -> Y {
    Y[m < M, n < N] = bf16(0)
    Y[start[e] <= m < start[e + 1], n] = sum[k](X[m, k] * W[e, n, k])
}"""
CHOICES = """def f(X: bf16[M, K], W: bf16[E, N, K], expert: i32[M, 2]) -> Y {
    Y[m, s, n] = sum[k](X[m, k] * W[expert[m, s], n, k]) if expert[m, s] >= 0 else 0
}"""
PROJECTED = """def f(Q: bf16[N, D], K: bf16[N, D], V: bf16[N, D], W: bf16[C, D]) -> Y {
    S[i, j] = f32(sum[d](Q[i, d] * K[j, d])) / 8
    E[i, j] = exp(S[i, j] - max[k](S[i, k]))
    O[i, d] = sum[j](bf16(E[i, j] / sum[k](E[i, k])) * V[j, d])
    Y[i, c] = sum[d](O[i, d] * W[c, d])
}"""
SCALED = """def f(Q: bf16[B, N, D], K: bf16[B, N, D], scale: f32[]) -> Y {
    Y[b, i] = sum[j](tanh(f32(sum[d](Q[b, i, d] * K[b, j, d])) * scale))
}"""
numbers = np.random.default_rng(0)


def halves(*shape):
    return numbers.normal(size=shape).astype(ml_dtypes.bfloat16)


def rows_outside_the_groups(x):
    x[:3] = x[290:] = np.nan
    return x


CASES = {
    "strided": (
        CONVOLUTION,
        "X",
        [halves(1, 64, 15, 16), halves(32, 64, 3, 3), halves(1, 32, 8, 8)],
    ),
    "projected": (PROJECTED, ["K", "V"], [halves(n, 32) for n in (128, 128, 128, 32, 128)]),
    "batched": (LINEAR, "W", [halves(96, 64, 32), halves(32, 32), halves(96, 64, 32)]),
    "ranges": (
        RANGES,
        "W",
        [
            rows_outside_the_groups(halves(300, 40)),
            halves(6, 32, 40),
            np.int32([3, 150, 150, 214, 220, 221, 290]),
            halves(300, 32),
        ],
    ),
    "choices": (
        CHOICES,
        "W",
        [
            halves(150, 35),
            halves(5, 32, 35),
            numbers.choice(np.int32([-1, 0, 0, 0, 1, 3, 4]), (150, 2)),
            halves(150, 2, 32),
        ],
    ),
}
TARGETS = ["sim -arch=sm_90a", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_a_gradient_on_tensor_cores(case, target):
    source, wrt, inputs = CASES[case]
    gradient, planned = tex.grad(tex.parse(source), wrt), target.replace("sim", "cuda")
    assert "tensor cores" in [k.strategy for k in gradient.plan(*inputs, target=planned).kernels]
    kernel = tex.build(tex.auto_schedule(gradient, *inputs, target=planned), target=target)
    arrays = [tex.nd.array(each, tex.cuda()) for each in inputs] if target == "cuda" else inputs
    results = as_tuple(kernel(*arrays)), as_tuple(tex.reference(gradient, *inputs))
    for own, right in zip(*results, strict=True):
        own, right = np.float64(own.numpy() if target == "cuda" else own), np.float64(right)
        assert np.linalg.norm(own - right) < 6e-3 * np.linalg.norm(right)


def test_a_scale_of_all_scores_sums_over_the_batch_afterwards():
    gradient = tex.grad(tex.parse(SCALED), "scale")
    inputs = halves(3, 70, 16), halves(3, 70, 16), np.array(0.1, "float32"), np.ones((3, 70), "f")
    s = tex.auto_schedule(gradient, *inputs, target="cuda -arch=sm_90a")
    found = tex.build(s, target="sim -arch=sm_90a")(*inputs)
    np.testing.assert_allclose(found, tex.reference(gradient, *inputs), rtol=1e-3)


GATED = """def f(X: T[M, K], A: T[E, N, K], B: T[E, N, K], start: i32[E + 1]) -> Y {
    Y[m < M, n < N] = T(0)
    Y[start[e] <= m < start[e + 1], n] = (
        tanh(sum[k](X[m, k] * A[e, n, k])) * sum[k](X[m, k] * B[e, n, k]))
}"""


def test_experts_with_an_activation_need_no_table_for_each_expert():
    fn = tex.parse(GATED)
    x, a, b, dy = (numbers.normal(size=s) for s in ((5, 2), (2, 3, 2), (2, 3, 2), (5, 3)))
    (dx,) = as_tuple(tex.reference(tex.grad(fn, "X"), x, a, b, np.int32([0, 2, 4]), dy))
    for row, e in enumerate([0, 0, 1, 1]):
        gate = np.tanh(a[e] @ x[row])
        right = dy[row] * (1 - gate**2) * (b[e] @ x[row]) @ a[e] + dy[row] * gate @ b[e]
        np.testing.assert_allclose(dx[row], right)
    assert not dx[4].any()
    large = tex.grad(fn).specialize(T="bf16", M=8192, K=256, N=512, E=64)
    assert large.plan(target="cuda -arch=sm_90a").workspace_bytes < 64 * 8192 * 512


@pytest.mark.parametrize(
    "body",
    [
        "Y[h < 2, i, j] = sum[d < 2](X[i, 2 * h + d] * X[j, 2 + 2 * h + d])",
        "Y[i, c] = sum[j](X[i, j] * X[j, c]) / X[c // 3, i]",
        "Y[h < 5, i, d < 2] = sum[j](X[i, j] * X[h, j] * X[j, h // 2 * 2 + d])",
        "Y[i, d] = sum[start[i] <= j <= i](X[i, j] * X[j, d])",
    ],
)
def test_products_of_views_against_differences(body):
    fn = tex.parse(f"def f(X: f64[6, 6], start: i32[6]) -> Y {{ {body} }}")
    x, step = numbers.uniform(1, 2, (6, 6)), 1e-6 * numbers.normal(size=(6, 6))
    start = np.int32([0, 0, 3, 1, 4, 4])
    change = tex.reference(fn, x + step, start) - tex.reference(fn, x - step, start)
    dy = numbers.normal(size=change.shape)
    dx = tex.reference(tex.grad(fn), x, start, dy)
    np.testing.assert_allclose((dx * step).sum(), (dy * change).sum() / 2, rtol=1e-6)
