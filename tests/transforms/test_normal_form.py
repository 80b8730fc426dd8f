"""The steps of the normal form keep the results, and are taken where they pay."""

import numpy as np
import pytest

import tex
from support.automatic import outline, schedule_of
from support.schedules import scheduled

X, AB = "X: f32[M, N]", "A: f32[M, K], B: f32[K, N]"
# The step, the parameters, and the body. Y is the result.
CASES = {
    "short sum": ("unroll_reduction", X, "Y[i, j < N - 2] = mean[k < 3](X[i, j + k])"),
    "short search": ("unroll_reduction", X, "Y[i, j < N - 2] = argmax[k < 3](X[i, j + k], init=0)"),
    "prefixes": ("to_scan", X, "Y[i, j < N] = sum[k <= j](X[i, k])"),
    "earlier ones": ("to_scan", X, "Y[i, j < N] = max[k < j](X[i, k], init=-1)"),
    "later ones": ("to_scan", X, "Y[i, j < N] = sum[j < k < N](X[i, k])"),
    "from a start": ("to_scan", X, "Y[i, j < N] = sum[2 <= k <= j](X[i, k] - X[i, k - 2])"),
    "all segments": (
        "to_scan",
        X,
        "Y[i, a < N, b < N] = sum[b < k <= a](X[i, k]) if b <= a else 7",
    ),
    "positions": ("to_scan", X, "Y[i, j < N] = argmax[k <= j](X[i, k])"),
    "later positions": ("to_scan", X, "Y[i, j < N] = argmin[j <= k < N](X[i, k])"),
    "any before": ("to_scan", X, "Y[i, j < N] = any[k < j](X[i, k] > 7)"),
    "a guarded row": ("to_scan", X, "Y[i < M, j < N] = sum[k <= j](X[i - 1, k]) if i > 0 else 0"),
    "growing windows": ("to_scan", X, "Y[i, a < N - 8, w < 9] = min[a <= k <= a + w](X[i, k])"),
    "masked suffixes": ("to_scan", X, "Y[i, j < N] = sum[k](X[i, k] if k >= j else 0)"),
    "product by update": ("to_gather", AB, "Y[i < M, j < N] = 1.0; Y[i, j] += A[i, k] * B[k, j]"),
    "strided update": (
        "to_gather",
        f"{X}, W: f32[3]",
        "Y[i < M, j < 2 * N + 1] = 0.0; Y[i, 2 * j + k] max= X[i, j] * W[k]",
    ),
    "rows by update": (
        "to_gather",
        f"{X}, at: i32[M]",
        "Y[i < M] = 1.0; Y[i] += X[i, k] for max(at[i], 0) <= k < min(at[i] + 3, N)",
    ),
    "border": ("to_gather", X, "Y[i, j] = X[i, j]; Y[0, N - 1 - j] = X[1, j]"),
    "diagonal": ("to_gather", "X: f32[N, N]", "Y[i, j] = 2 * X[i, j]; Y[i, i] += X[0, i]"),
    "band": ("narrow_range", X, "Y[i, j < N] = sum[k](X[i, k] if abs(j - k) <= 5 else 0)"),
    "one term": ("narrow_range", X, "Y[i, j < N] = sum[k](X[i, k] if k == j + 1 else 0)"),
    "segments": (
        "narrow_range",
        f"{X}, at: i32[M]",
        "Y[i < M - 1] = sum[k](X[0, k] if at[i] <= k and k < at[i + 1] else 0)",
    ),
    "blocks by mask": (
        "narrow_range",
        X,
        "Y[i, j < N] = sum[k](X[i, k] if k // 8 == j // 8 else 0)",
    ),
    "earlier blocks": (
        "narrow_range",
        X,
        "Y[i, j < N] = sum[k](X[i, k] if j - 2 < k // 3 <= j else 0)",
    ),
    "strided mask": (
        "narrow_range",
        X,
        "Y[i, j < N] = sum[k](X[i, k] if 0 <= j - 3 * k < 5 else 0)",
    ),
    "scaled prefixes": ("to_scan", X, "Y[i, j] = sum[k <= j](X[i, k] * X[i, j] / (j + 1))"),
    "float keys": ("to_scatter", X, "Y[b < 90] = sum[i, j](1 if X[i, j] / 2 == b else 0)"),
    "triangle": ("box_range", "X: f32[N, N]", "Y[i] = mean[i <= k < N](X[i, k])"),
    "clamped window": ("box_range", X, "Y[i, j < N] = argmin[max(j - 9, 0) <= k <= j](X[i, k])"),
    "scales": ("factor_out", AB, "Y[i, j] = sum[k](-A[i, k] * 0.5 * B[k, j] / (A[i, 0] + 9))"),
    "guarded product": ("factor_out", AB, "Y[i, j] = sum[k](A[i, k] * B[k, j]) if j <= i else -1"),
    "chain": ("sum_first", AB, "Y[i] = sum[k, j](A[i, k] * B[k, j] * B[0, j])"),
    "hidden product": (
        "sum_first",
        "A: f32[M, N], B: f32[N, N]",
        "Y[i] = sum[k, j](A[i, k] * B[k, j] * A[i, j])",
    ),
    "mirrored box": (
        "separate_window",
        X,
        "Y[i < M, j < N] = sum[a < 5, b < 7](X[i - a, j - b] if a <= i and b <= j else 0)",
    ),
    "box": (
        "separate_window",
        X,
        "Y[i < M - 1, j < N] = mean[a < 5, b < 7](X[(i + a) % M, (j + b) % N])",
    ),
    "nested windows": (
        "merge_dimensions",
        X,
        "Y[i, j < N] = max[a < 5](min[b < 6](X[i, min(j + a + b, N - 1)]))",
    ),
    "padded window": (
        "separate_window",
        X,
        "Y[i < M, j < N] = max[-2 <= a <= 2, b < 6]("
        "X[clamp(i + a, 0, M - 1), j - b] if b <= j else -inf)",
    ),
    "weighted window": (
        "separate_window",
        f"{X}, t: f32[5]",
        "Y[i < M, j < N] = sum[a, b](t[a] * X[max(i - 4 + a, 0), max(j - 4 + b, 0)] * t[b])",
    ),
    "blocks": (
        "group_dimension",
        X,
        "Y[i, j] = X[i, j] - max[k < 8](X[i, min(j // 8 * 8 + k, N - 1)])",
    ),
    "segments by number": (
        "to_scatter",
        f"{X}, at: i32[M]",
        "Y[s < 80, j] = mean[i](X[i, j] * s if X[i, 0] > 0 and at[i] == s else 0)",
    ),
    "joint counts": (
        "to_scatter",
        X,
        "Y[i, a < 7, b < 5] = sum[j](i8(X[i, j]) == a and b == i32(X[i, N - 1 - j]), init=i)",
    ),
    "class peaks": (
        "to_scatter",
        f"{X}, at: u8[N]",
        "Y[i, s < 20] = max[j](X[i, j] if at[j] == s else -inf)",
    ),
    "nested means": ("unnest", AB, "Y[i] = mean[k](mean[j](A[i, k] * B[k, j]))"),
    "nested maxima": (
        "unnest",
        X,
        "Y[i < M - 1, j < N - 1] = max[a < 2](max[b < 2](X[i + a, j + b]))",
    ),
    "total beside rows": ("rfactor", X, "Y[i] = max[j](X[i, j]) - sum[a, b](X[a, b])"),
    "broadcast": ("group_dimension", X, "Y[i, j < N] = mean[k](X[i, k])"),
    "diagonal sums": (
        "group_dimension",
        X,
        "Y[i, j] = sum[k](X[i, k] * X[0, j]) if j == i + 1 else 2",
    ),
    "table": ("hoist", X, "Y[i, j] = X[i, j] * cos(f32(j)) + sigmoid(X[0, j])"),
    "groups": (
        "split_dimension",
        "A: f32[4 * M, K], B: f32[M, K, N]",
        "S[h, j] = sum[k](A[h, k] * B[h // 4, k, j]); Y[h] = max[j](S[h, j])",
    ),
    "repeated": (
        "reuse",
        X,
        "Y[i, j] = (X[i, j] - max[k](X[i, k])) * sum[n](X[i, n] - max[p](X[i, p]))",
    ),
    "least": (
        "keep_extreme",
        X,
        "L[i] = min[j](X[i, j]); P[i] = argmin[k](X[i, k]); Y[i] = L[i] + X[i, P[i]] * f32(P[i])",
    ),
}


def arguments(fn, make, **sizes):
    fixed = fn.specialize(**{k: v for k, v in sizes.items() if k in map(repr, fn.signature.sizes)})
    return [make(each.shape, each.dtype) for each in fixed.inputs]


@pytest.mark.parametrize(("step", "parameters", "body"), CASES.values(), ids=CASES)
def test_the_step_is_taken_and_keeps_the_results(step, parameters, body):
    fn = tex.parse(f"def f({parameters}) -> Y {{ {body} }}")
    large = arguments(fn, lambda shape, dtype: outline(*shape, dtype=dtype), M=2048, N=4096, K=512)
    lines = schedule_of(fn, large).script().splitlines()
    last = max(number for number, line in enumerate(lines) if line.startswith(f"    s.{step}("))
    scope = {}
    exec("\n".join([*lines[: last + 1], "    return s"]), scope)
    kernel = tex.build(scope["schedule"](fn), target="cpu")
    rng = np.random.default_rng(0)
    for sizes in ({"M": 5, "N": 23, "K": 3}, {"M": 2, "N": 2, "K": 1}):
        inputs = arguments(
            fn, lambda shape, dtype: rng.integers(-4, 9, shape).astype(dtype), **sizes
        )
        np.testing.assert_allclose(
            kernel(*inputs), tex.reference(fn, *inputs), rtol=1e-5, atol=1e-5
        )


def test_a_guard_gives_a_maximum_no_further_dimension():
    fn = tex.parse(
        "def f(X: f32[M, N], Z: f32[M, K]) -> Y { Y[i, j] = max[k](Z[i, k]) if X[i, j] > 0 else 0 }"
    )
    assert len(fn["Y.max0"].shape) == 1
    empty = np.ones((2, 0), "f4")
    assert fn(empty, empty).shape == tex.reference(fn, empty, empty).shape == (2, 0)
    with pytest.raises(tex.ArgumentError, match="empty unless K > 0"):
        fn(np.ones((2, 3), "f4"), empty)


def test_a_factor_that_is_not_finite_leaves_an_empty_sum_at_zero():
    _, s = scheduled("def f(X: f32[M, N], c: f32[M]) -> Y { Y[i] = sum[j](X[i, j] * c[i]) }")
    s.factor_out("Y")
    assert tex.build(s, target="cpu")(np.ones((1, 0), "f4"), np.float32([np.inf])) == [0]


def test_an_update_of_a_few_elements_stays_in_place():
    fn = tex.parse("def f(mut Y: f32[M, N], row: f32[N]) { Y[0, j] = row[j] }")
    assert "to_gather" not in schedule_of(fn, [outline(512, 512), outline(512)]).script()


@pytest.mark.parametrize(
    ("body", "step", "reason"),
    [
        ("Y[i] = sum[j](X[i, j])", lambda s: s.unroll_reduction("Y"), "constant number of terms"),
        ("Y[i] = sum[j <= i](X[i, j])", lambda s: s.to_scan("Y"), "range alone changes"),
        ("Y[i < M] = 0.0; Y[i] = X[i, j]", lambda s: s.to_gather("Y.update0"), "can be solved"),
        ("Y[i] = sum[j](X[i, j] if j > i else 1)", lambda s: s.narrow_range("Y"), "leaves out"),
        ("Y[i] = sum[j](X[i, j])", lambda s: s.box_range("Y"), "no range that depends"),
        ("Y[i] = max[j](2 * X[i, j])", lambda s: s.factor_out("Y"), "it is no sum"),
        (
            "Y[i, j] = X[i, j] * exp(X[0, j + 1]) if j + 1 < N else 0",
            lambda s: s.hoist("Y", s["Y"].op.axis[0]),
            "safe to apply everywhere",
        ),
        (
            "Y[i] = sum[j](X[i, j])",
            lambda s: s.split_dimension("Y", s["Y"].op.axis[0], 4),
            "known to be a multiple",
        ),
        (
            "S[i] = max[j](X[i, j]); Y[i] = min[j](X[i, j] - S[i])",
            lambda s: s.reuse("Y", "S"),
            "the same built-in reduction",
        ),
        ("Y[i] = max[j](X[i, j])", lambda s: s.keep_extreme("Y"), "no argmax or argmin"),
        (
            "Y[i] = sum[j < 2](X[i, j])",
            lambda s: (s["Y"].split(s["Y"].op.axis[0], factor=2), s.unroll_reduction("Y")),
            "earlier steps would be lost",
        ),
    ],
)
def test_refusals(body, step, reason):
    _, s = scheduled(f"def f({X}) -> Y {{ {body} }}")
    with pytest.raises(tex.ScheduleError, match=reason):
        step(s)
