"""A transposed view is read as it is, unless a copy in row-major order is clearly faster."""

import numpy as np
import pytest

import tex
from support.agreeing import normal

HOPPER = "cuda -arch=sm_90a"
LOOKUP = "def f(X: f32[V, D], ids: i32[N, 8]) -> Y { Y[i, d] = sum[k](X[ids[i, k], d]) }"


def test_a_transposed_table_is_copied_before_its_rows_are_gathered():
    fn, ids = tex.parse(LOOKUP), np.zeros((100_000, 8), "int32")
    table = np.empty((128, 200_000), "float32").T
    assert fn.plan(table, ids, target=HOPPER).workspace_bytes == table.nbytes
    assert fn.plan(np.empty(table.shape, "float32"), ids, target=HOPPER).workspace_bytes == 0


@pytest.mark.parametrize("body", ["Y[i, j] = X[i, j] + 1", "Y[i] = max[j](X[i, j])"])
def test_a_view_that_is_read_once_is_not_copied(body):
    fn, x = tex.parse(f"def f(X: f32[M, N]) -> Y {{ {body} }}"), np.empty((3000, 5000), "f4").T
    assert fn.plan(x, target=HOPPER).workspace_bytes < x.nbytes // 8


def test_the_copy_keeps_the_results():
    fn, large = tex.parse(LOOKUP), np.empty((128, 200_000), "float32").T
    s = tex.auto_schedule(fn, large, np.zeros((100_000, 8), "int32"), target="sim")
    assert "storage_order" in s.script()
    table, ids = normal(128, 64).T, np.arange(256, dtype="int32").reshape(32, 8) % 61
    np.testing.assert_allclose(
        tex.build(s, target="sim")(table, ids), table[ids].sum(1), 1e-5, 1e-5
    )
