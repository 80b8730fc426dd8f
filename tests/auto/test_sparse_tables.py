"""A table of pairs that only a graph's edges or a window read is never stored."""

from functools import partial

import numpy as np
import pytest

import tex
from support.agreeing import check_call, normal
from tex import te

ATTENTION = """def f(Q: f32[N, D], K: f32[N, D], V: f32[N, C], start: i32[N + 1], to: i32[E]) -> Y {
    score[i, e] = sum[d](Q[i, d] * K[to[e], d]) / 4
    peak[i < N] = max[start[i] <= e < start[i + 1]](score[i, e], init=-inf)
    weight[i, e] = exp(score[i, e] - peak[i])
    total[i < N] = sum[start[i] <= e < start[i + 1]](weight[i, e])
    Y[i < N, c] = sum[start[i] <= e < start[i + 1]](weight[i, e] * V[to[e], c]) / total[i]
}"""


def graph(nodes, edges):
    rng = np.random.default_rng(0)
    start = np.int32([0, *np.sort(rng.choice(edges - 1, nodes - 1, replace=False) + 1), edges])
    return start, rng.integers(0, nodes, edges, "int32")


@pytest.mark.parametrize("target", ["cpu", "cuda -arch=sm_90a"])
def test_attention_over_edges_and_its_gradient_store_no_pairs(target):
    for fn in (tex.parse(ATTENTION), tex.grad(tex.parse(ATTENTION))):
        plan = fn.specialize(N=50_000, E=900_000, D=48, C=40).plan(target=target)
        assert plan.workspace_bytes < 100 * 2**20


def test_attention_over_edges(run):
    fn, (q, k) = tex.parse(ATTENTION), normal(2, 130, 12)
    inputs = [q, k, normal(130, 10), *graph(130, 520)]
    assert "duplicate" in tex.auto_schedule(fn, *inputs, target=run.target).script()
    check_call(run, fn, inputs, partial(tex.reference, fn), 1e-4)


WINDOWS = {
    "a mask": """S[i, j] = T[i, j] if j <= i and i - j < 8 else -inf
        E[i, j] = exp(S[i, j] - max[k](S[i, k]))
        P[i, j] = E[i, j] / sum[k](E[i, k])
        Y[i, d] = sum[j](P[i, j] * V[j, d])""",
    "a range": """L[i] = logsumexp[max(i - 3, 0) <= j < min(i + 4, N)](T[i, j])
        Y[i, d] = sum[max(i - 3, 0) <= j < min(i + 4, N)](exp(T[i, j] - L[i]) * V[j, d])""",
}


@pytest.mark.parametrize("name", WINDOWS)
def test_only_the_band_of_a_window_is_computed(name, gpu_run):
    fn = tex.parse(f"""def f(Q: f32[N, D], K: f32[N, D], V: f32[N, D]) -> Y {{
        T[i, j] = sum[d](Q[i, d] * K[j, d]) / 4
        {WINDOWS[name]}
    }}""")
    assert fn.specialize(N=50_000, D=64).plan(target="cuda -arch=sm_90a").workspace_bytes < 2**24
    check_call(gpu_run, fn, [*normal(3, 131, 12)], partial(tex.reference, fn), 1e-4)


def test_a_scatter_shares_each_entry_between_the_elements_of_a_row(gpu_run):
    fn = tex.parse("""def f(Q: f32[N, D], start: i32[N + 1], to: i32[E]) -> Y {
        Y[i < N, d < D] = 0.0
        Y[to[e], d] += (
            tanh(sum[k](Q[i, k] * Q[to[e], k])) * Q[i, d]
        ) for start[i] <= e < start[i + 1]
    }""")
    inputs = [normal(130, 20) / 4, *graph(130, 520)]
    check_call(gpu_run, fn, inputs, partial(tex.reference, fn), 1e-4)


def test_a_sum_that_is_compared_with_its_maximum_has_one_value():
    fn = tex.parse("""def f(X: f32[M, N, K]) -> ties {
        S[i, j] = sum[k](X[i, j, k])
        peak[i] = max[j](S[i, j])
        ties[i] = sum[j](i32(S[i, j] == peak[i]))
    }""")
    with pytest.raises(tex.ScheduleError, match="ties compares its values"):
        te.create_schedule(fn).duplicate("S", ["peak"])
