import numpy as np
import pytest

import tex
from support.agreeing import check_both, check_both_fault
from support.evaluating import program_in

SPMV = """def f(first: i32[R + 1], column: i32[Z], value: f32[Z], x: f32[C]) -> y {
    y[r < R] = sum[first[r] <= p < first[r + 1]](value[p] * x[column[p]])
}"""
OFFSETS = np.int32([0, 2, 2, 5])


def sparse_product(rows):
    generator = np.random.default_rng(0)
    dense = generator.standard_normal((rows, 9), np.float32) * (generator.random((rows, 9)) < 0.3)
    first = np.int32([0, *np.count_nonzero(dense, 1).cumsum()])
    x = generator.standard_normal(9, np.float32)
    return [first, np.int32(dense.nonzero()[1]), dense[dense != 0], x], dense @ x


@pytest.mark.parametrize("rows", [0, 1, 261])
def test_sparse_product(run, rows):
    check_both(run, SPMV, *sparse_product(rows), 1e-5)


def test_a_tail_tile_loads_no_bound_outside_its_guard(run):
    s = tex.te.create_schedule(tex.parse(SPMV))
    outer, inner = s["y"].split(s["y"].op.axis[0], factor=32)
    if run.on_gpu:
        s["y"].bind(outer, tex.te.thread_axis("blockIdx.x"))
        s["y"].bind(inner, tex.te.thread_axis("threadIdx.x"))
    inputs, expected = sparse_product(37)
    np.testing.assert_allclose(run(s, *inputs), expected, atol=1e-5)


@pytest.mark.parametrize("first", [[0, 1, 3], [-1, 1, 2]])
def test_a_range_past_its_tensor_is_a_fault(run, first):
    ones = np.ones(2, np.float32)
    check_both_fault(run, SPMV, np.int32(first), np.int32([0, 1]), ones, ones)


def test_the_reference_stops_early_in_a_huge_range():
    fn = tex.parse("def f(n: i64[R], X: f32[N]) -> Y { Y[r] = sum[k < n[r]](X[k]) }")
    with pytest.raises(tex.KernelFault, match="`X` is read at 4"):
        tex.reference(fn, np.int64([*[1] * 1000, 2**62]), np.ones(4, np.float32))


def test_empty_and_backward_ranges(run):
    text = """def f(lo: i32[R], hi: u8[R], X: f32[N]) -> (top, at, average) {
        top[r] = max[lo[r] <= p < hi[r]](X[p], init=-inf)
        at[r] = argmin[lo[r] < p <= hi[r]](X[p], init=inf)
        average[r] = mean[lo[r] <= p < hi[r]](X[p])
    }"""
    inputs = [np.int32([1, 2, 99]), np.uint8([3, 2, 0]), np.float32([-1, -2, -4, -3])]
    top, average = np.float32([-2, -np.inf, -np.inf]), np.float32([-3, np.nan, np.nan])
    check_both(run, text, inputs, (top, np.int64([2, -1, -1]), average))


def test_a_guard_covers_the_bounds(run):
    text = """def f(first: i32[R + 1], X: f32[N]) -> Y {
        Y[r < R + 2] = mean[first[r] <= p < first[r + 1]](X[p]) if r < R else -1
    }"""
    expected = np.float32([0.5, np.nan, 3, -1, -1])
    check_both(run, text, [OFFSETS, np.arange(5, dtype=np.float32)], expected)


@pytest.mark.parametrize(("count", "expected"), [(2, 3), (-2, 0)])
def test_a_scalar_bound_is_no_size(run, count, expected):
    text = "def f(X: i32[N], count: i32) -> y { y = sum[k < count](X[k]) }"
    assert [size.name for size in program_in(text).signature.sizes] == ["N"]
    check_both(run, text, [np.int32([1, 2, 4]), count], np.int32(expected))


def test_a_bound_can_be_a_reduction(run):
    text = "def f(X: i32[M, N]) -> Y { Y[i] = sum[k < sum[j](X[i, j] > 0)](X[i, k]) }"
    check_both(run, text, [np.int32([[1, -2, 4], [-1, -1, -1]])], np.int32([-1, 0]))


def test_ranges_inside_ranges(run):
    text = """def f(outer: i32[R + 1], inner: i32[S + 1], X: i32[N]) -> Y {
        Y[r < R] = sum[outer[r] <= s < outer[r + 1], inner[s] <= p < inner[s + 1]](X[p])
    }"""
    inputs = [np.int32([0, 2, 3]), OFFSETS, np.int32([1, 2, 4, 8, 16])]
    check_both(run, text, inputs, np.int32([3, 28]))


def test_a_reduction_inside_a_range_from_data(run):
    text = """def f(first: i32[R + 1], row: i32[Z], A: i32[Z, D]) -> (Y, G) {
        Y[r < R] = sum[first[r] <= p < first[r + 1]](sum[d](A[p, d]))
        G[r < R] = sum[first[r] <= p < first[r + 1]](sum[d](A[row[p], d]))
    }"""
    a, row = np.arange(12, dtype=np.int32).reshape(6, 2), np.int32([5, 4, 0, 0, 1, 99])
    check_both(run, text, [OFFSETS, row, a], (np.int32([6, 0, 39]), np.int32([38, 0, 7])))
    assert tex.parse(text)["Y.sum0"].ndim == 1


def test_gathers(run):
    text = "def f(table: f32[V, D], ids: i64[N]) -> Y { Y[n, d] = table[ids[n], d] }"
    table, ids = np.arange(6, dtype=np.float32).reshape(3, 2), np.int64([2, 2, 0])
    check_both(run, text, [table, ids], table[ids])
    check_both_fault(run, text, table, ids + 1)
