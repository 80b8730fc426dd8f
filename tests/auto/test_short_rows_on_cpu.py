"""On the CPU, vectors run across short rows. `benchmarks.cpu.short_rows` has the times."""

import numpy as np
import pytest

import tex
from support.automatic import schedule_of
from support.schedules import normal, scheduled
from tex.ir.stmt import For
from tex.ir.visit import walk

PROGRAMS = {
    "dense": "Y[i, j] = 2 * X[i, j]",
    "a broadcast row": "Y[i, j] = X[i, j] + X[0, j]",
    "an index as a value": "Y[i, j] = X[i, j] * j",
    "row sums": "Y[i] = sum[j](X[i, j])",
    "column statistics": "Y[j] = mean[i](X[i, j]) + max[i](X[i, j])",
    "a softmax": "E[i, j] = exp(X[i, j] - max[k](X[i, k]));  Y[i, j] = E[i, j] / sum[k](E[i, k])",
    "pooling": "Y[i < M // 2, j < N - 1] = max[r < 2, c < 2](X[2 * i + r, j + c])",
}


@pytest.mark.parametrize("formula", PROGRAMS.values(), ids=PROGRAMS)
def test_rows_of_three(formula):
    fn, x = tex.parse(f"def f(X: f32[M, N]) -> Y {{ {formula} }}"), normal(5001, 3)
    np.testing.assert_allclose(fn(x), tex.reference(fn, x), 1e-5, 1e-6)
    body = tex.lower(schedule_of(fn, [x], "cpu")).function.body
    lanes = [each for each in walk(body) if isinstance(each, For) and each.kind == "vectorized"]
    assert lanes
    assert all(each.extent.variables or each.extent.value > 3 for each in lanes)
    assert "N" not in {str(each.extent) for each in lanes}


@pytest.mark.parametrize("shape", [(2, 70001, 3), (300, 41, 5), (1, 5, 2)])
def test_sums_of_channels_read_the_memory_in_order(shape):
    fn, x = (
        tex.parse("def f(X: f32[B, M, C]) -> Y { Y[b, c] = sum[i](X[b, i, c]) }"),
        normal(*shape),
    )
    np.testing.assert_allclose(fn(x), tex.reference(fn, x), 1e-4, 1e-4)
    assert shape[1] < 1000 or "storage_order" in schedule_of(fn, [x], "cpu").script()


def test_dense_rows_of_any_length_share_a_kernel():
    fn = tex.parse(f"def f(X: f32[M, N]) -> Y {{ {PROGRAMS['dense']} }}")
    x = normal(3, 5000)
    np.testing.assert_array_equal(fn.build_for(normal(5000, 3))(x), 2 * x)


def test_the_last_tile_stops_where_its_row_does():
    _, s = scheduled("def f(X: f32[N]) -> Y { Y[i] = 2 * X[i] }")
    s["Y"].vectorize(s["Y"].split(s["Y"].op.axis[0], factor=2048)[1])
    assert "vectorized (i.inner, 0, min((N - (i.outer*2048)), 2048))" in str(tex.lower(s))
    np.testing.assert_array_equal(tex.build(s, target="cpu")(normal(2051)), 2 * normal(2051))
