import ml_dtypes
import numpy as np
import pytest

import tex
from support.agreeing import check_both
from support.evaluating import program_in, stage_names

UFUNCS = {"cumsum": np.add, "cumprod": np.multiply, "cummax": np.maximum, "cummin": np.minimum}


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("name", UFUNCS)
def test_each_scan_along_each_axis_and_backwards(run, name):
    text = f"""def f(X: f32[M, N]) -> (along, up) {{
        along[i, j] = {name}[j](X[i, j], reverse=false)
        up[i, j] = {name}[i](X[i, j], reverse=true)
    }}"""
    x, accumulate = normal(5, 37) - 1, UFUNCS[name].accumulate
    check_both(run, text, [x], (accumulate(x, 1), accumulate(x[::-1], 0)[::-1]), 1e-5)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (259, 3)])
def test_edge_sizes(run, shape):
    x = np.int32(normal(*shape) * 100)
    text = "def f(X: i32[M, N]) -> Y { Y[i, j] = cumsum[j](X[i, j]) }"
    check_both(run, text, [x], x.cumsum(1, np.int32))


def test_types(run):
    text = """def f(flags: bool[N], small: i8[N], H: bf16[N]) -> (count, seen, wrapped, halves) {
        count[i] = cumsum[i](flags[i]); seen[i] = cummax[i](flags[i])
        wrapped[i] = cumsum[i](small[i]); halves[i] = cumsum[i](H[i])
    }"""
    flags, small = np.arange(300) % 7 == 3, np.full(300, 100, np.int8)
    halves = np.arange(1, 301).astype(ml_dtypes.bfloat16)
    expected = flags.cumsum(dtype=np.int32), flags.cumsum() > 0, small.cumsum(dtype=np.int8), halves
    check_both(run, text, [flags, small, np.ones_like(halves)], expected)


def test_nan_spreads_forwards(run):
    x = np.float32([-np.inf, -3, np.nan, 5])
    text = "def f(X: f32[N]) -> Y { Y[i] = cummax[i](X[i]) }"
    check_both(run, text, [x], np.maximum.accumulate(x))


def test_scans_and_reductions_nest(run):
    text = """def f(X: f32[M, N]) -> (Y, Z) {
        Y[i, j] = cumsum[j](cummax[i](X[i, j]) - max[k](X[i, k])) + cumsum[j](1)
        Z[i] = max[k](cumsum[i](X[i, k]))
    }"""
    names = {"Y.cummax0", "Y.max0", "Y.cumsum0", "Y.cumsum1", "Y", "Z.cumsum0", "Z"}
    assert set(stage_names(program_in(text))) == names
    x = normal(4, 9)
    y = (np.maximum.accumulate(x) - x.max(1, keepdims=True) + 1).cumsum(1)
    check_both(run, text, [x], (y, x.cumsum(0).max(1)), 1e-5)


def test_a_guard_along_the_axis_leaves_out_no_term(run):
    text = "def f(X: f32[N]) -> Y { Y[i] = cumsum[i](X[i]) if i > 1 and X[i] > 0 else 0 }"
    x = normal(20)
    check_both(run, text, [x], np.where((np.arange(20) > 1) & (x > 0), x.cumsum(), 0), 1e-5)


def test_a_guard_across_the_axis_guards_the_reads(run):
    text = """def f(X: f32[M, N], row: i32[R]) -> Y {
        Y[r, j] = cumsum[j](X[row[r], j]) if j > 0 and row[r] >= 0 else 0
    }"""
    x, row = normal(3, 5), np.int32([2, -1, 0])
    expected = x[row].cumsum(1)
    expected[:, 0] = expected[1] = 0
    check_both(run, text, [x, row], expected, 1e-5)


def test_fixed_sizes_keep_the_scan(run):
    fn = tex.parse("def f(X: f32[N]) -> Y { Y[i] = cumsum[i](X[i], reverse=true) }")
    check_both(run, fn.specialize(N=3), [np.float32([1, 2, 4])], np.float32([7, 6, 4]))
