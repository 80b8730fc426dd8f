"""Short rows that are not whole vectors go through shared memory."""

import pytest

import tex
from support.schedules import check, normal

PROGRAMS = {
    "max": "def f(X: f32[L, M, N]) -> Y { Y[b, i] = max[j](X[b, i, j]) }",
    "softmax": """def f(X: f32[L, M, N]) -> (Y, peak) {
        peak[b, i] = max[j](X[b, i, j])
        E[b, i, j] = exp(X[b, i, j] - peak[b, i])
        Y[b, i, j] = E[b, i, j] / sum[k](E[b, i, k])
    }""",
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("length", [3, 33])
def test_they_move_as_flat_vectors(gpu_run, name, length):
    x = -abs(normal(3, 1367, length))
    s = tex.auto_schedule(tex.parse(PROGRAMS[name]), x, target="cuda")
    dump = str(tex.lower(s))
    assert dump.count("\nproduce") == 1
    assert "X.shared[ramp(" in dump
    check(gpu_run, s, x)
