"""The forms of division and of powers that a GPU computes without a branch."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tex
from support.automatic import schedule_of

SIZES = [0, 1e-45, 3e-42, 1.2e-38, 7e-31, 1e-9, 0.5, 1, 1.5, 3, 7, 255, 1e9, 1e30, 9e37, 3.4e38]
HARD = np.float32([sign * each for each in (*SIZES, np.inf, np.nan) for sign in (1, -1)])


def source_of(fn, *arrays):
    return str(fn.build_for(*arrays, target="cuda -arch=sm_90a").get_source())


def on_gpu(run, fn, *arrays):
    return run(schedule_of(fn, arrays), *arrays)


def test_a_quotient_that_is_rounded_is_that_of_the_exact_division(gpu_run):
    fn = tex.parse("""def f(A: f32[N], B: f32[N]) -> (R, I, Q) {
        R[i] = round(A[i] / B[i])
        I[i] = i32(min(A[i] / B[i], 1e9))
        Q[i] = f8e4m3(-(A[i] / B[i]))
    }""")
    rng = np.random.default_rng(0)
    bottoms = (rng.standard_normal(3000) * 10.0 ** rng.integers(-35, 35, 3000)).astype("float32")
    # These lie at a tie or just beside one, where a wrong last bit would show.
    tops = (bottoms * (rng.integers(-300, 300, 3000) + 0.5)).astype("float32")
    pairs = np.concatenate([[*itertools.product(HARD, HARD)], np.stack([tops, bottoms], 1)])
    a, b = map(np.ascontiguousarray, pairs.T)
    assert "div_coarse" in source_of(fn, a, b)
    found = on_gpu(gpu_run, fn, a, b)
    for got, wanted in zip(found, tex.reference(fn, a, b), strict=True):
        got, wanted = got.astype("float64"), wanted.astype("float64")
        np.testing.assert_array_equal(got, wanted)
        assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()
    assert found[2].dtype == ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize("formula", ["A[i] / B[i]", "floor(A[i] / B[i])", "bool(A[i] / B[i])"])
def test_a_quotient_whose_tiny_values_show_is_divided_in_full(formula):
    fn = tex.parse(f"def f(A: f32[N], B: f32[N]) -> Y {{ Y[i] = {formula} }}")
    assert "div_coarse" not in source_of(fn, HARD, HARD)


def test_small_powers_are_within_eight_units(gpu_run):
    powers = [2.2, 1 / 2.4, -0.75, -2.9]
    lines = "\n".join(f"Y{n}[i] = X[i] ** {power}" for n, power in enumerate(powers))
    fn = tex.parse(f"def f(X: f32[N]) -> (Y0, Y1, Y2, Y3) {{\n{lines}\n}}")
    x = np.concatenate([HARD, np.geomspace(1e-44, 3e38, 3000), np.linspace(0, 2, 3000)])
    x = x.astype("float32")
    assert "small_power" in source_of(fn, x)
    for power, got in zip(powers, on_gpu(gpu_run, fn, x), strict=True):
        with np.errstate(all="ignore"):
            wanted = np.power(x.astype("float64"), float(np.float32(power))).astype("float32")
        usual = np.isfinite(wanted) & (wanted != 0)
        np.testing.assert_array_equal(got[~usual], wanted[~usual])
        np.testing.assert_array_max_ulp(got[usual], wanted[usual], 8)
        assert (got[x == 1] == 1).all()


@pytest.mark.parametrize("length", [1, 7, 1000])
def test_data_of_either_sign_is_divided_by_a_size(gpu_run, length):
    fn = tex.parse("""def f(K: i32[M], X: f32[N], shift: size) -> (Q, R, Y) {
        Q[i] = K[i] // N
        R[i] = X[K[i] % N]
        Y[j < N] = X[(j - shift) % N]
    }""")
    keys = np.int32([-(2**31), 1 - 2**31, *range(-15, 15), -1001, -1000, 999, 1000, 2**31 - 1])
    x = np.arange(length, dtype="float32")
    assert "floordiv_i32" not in source_of(fn, keys, x, 23)
    quotients, picked, shifted = on_gpu(gpu_run, fn, keys, x, 23)
    assert quotients.tolist() == [key // length for key in keys.tolist()]
    assert picked.tolist() == [key % length for key in keys.tolist()]
    assert shifted.tolist() == np.roll(x, 23).tolist()
