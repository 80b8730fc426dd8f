"""Terms that are only made harmless are left out, and still do what the formula says."""

import numpy as np
import pytest

import tex
from support.automatic import outline, schedule_of
from support.schedules import scheduled

PARAMETERS = "X: f32[M, N], at: i32[N], edge: i32[M + 1]"
# The step that the condition then allows, and the body.
CASES = {
    "one-hot": ("to_scatter", "Y[i, s < 80] = sum[j](X[i, j] * (at[j] == s))"),
    "named": (
        "to_scatter",
        "H[j, s < 80] = 1.0 if at[j] == s else 0.0; Y[i, s] = sum[j](H[j, s] * X[i, j] / X[0, j])",
    ),
    "integers": ("to_scatter", "Y[i, s < 80] = sum[j](i32(X[i, j]) * i32(s == at[j]))"),
    "triangle": ("to_scan", "Y[i, j < N] = sum[k](X[i, k] * f32(k <= j))"),
    "window": ("narrow_range", "Y[i, j < N] = mean[k](-X[i, k] * (abs(j - k) <= 2))"),
    "a guarded factor": ("to_scan", "Y[i, j < N] = sum[k]((X[0, k] if k > j else 0) * X[i, k])"),
    "scaled": ("to_scan", "Y[i, j < N] = sum[k](X[i, k] * f32(k < j) / (X[i, j] - 2))"),
    "exponentials": (
        "narrow_range",
        "S[i, j < N, k] = X[i, k] if j - 2 < k <= j else -inf;"
        "Y[i, j] = sum[k](exp(S[i, j, k] - X[i, j]) * X[M - 1 - i, k])",
    ),
    "a constant in a maximum": (
        "to_scatter",
        "Y[i, s < 80] = max[j](X[i, j] if at[j] == s else 7)",
    ),
    "a constant that not all results get": (
        "to_scan",
        "Y[i, j < N] = min[k](-1 if k > j else X[i, k])",
    ),
    "segments": (
        "narrow_range",
        "Y[i < M, s < M] = sum[k](X[i, k] * f32(edge[s] <= k) * f32(k < edge[s + 1]))",
    ),
}


@pytest.mark.parametrize(("step", "body"), CASES.values(), ids=CASES)
def test_the_results_are_those_of_the_formula(step, body):
    text = f"def f({PARAMETERS}) -> Y {{ {body} }}"
    fn, s = scheduled(text)
    large = [outline(2048, 4096), outline(4096, dtype="int32"), outline(2049, dtype="int32")]
    script = schedule_of(fn, large).script()
    assert "s.to_mask(" in script
    assert f"s.{step}(" in script

    if body[0] != "Y":
        s[body[0]].compute_inline()
    s.to_mask("Y.mean0" if "Y.mean0" in script else "Y")
    kernel = tex.build(s, target="cpu")
    x = np.float32(np.arange(1, 46).reshape(5, 9))
    x[1, 4], x[2, 3], x[3, [1, 7]], x[4, [2, 6]] = np.inf, np.nan, -np.inf, np.inf
    inputs = x, np.int32([3, 0, 2, 1, 0, 99, 5, 0, -1]), np.int32([0, 2, 7, 7, 8, 9])
    np.testing.assert_allclose(kernel(*inputs), tex.reference(fn, *inputs), rtol=1e-6)


def test_a_factor_that_spares_no_read_is_left():
    _, s = scheduled("def f(X: f32[M, N]) -> Y { Y[i] = sum[j](X[i, j] * (j <= i)) }")
    with pytest.raises(tex.ScheduleError, match="no test of its own indices"):
        s.to_mask("Y")
