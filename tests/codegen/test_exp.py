"""The float32 `exp` that tex writes for the CPU."""

import numpy as np
import pytest

import tex
from support.schedules import scheduled


@pytest.fixture(scope="module", params=["scalar", "vectorized"])
def exp(request):
    _, s = scheduled("def f(X: f32[N]) -> Y { Y[i] = exp(X[i]) }")
    if request.param == "vectorized":
        s["Y"].vectorize(s["Y"].split(s["Y"].op.axis[0], factor=16)[1])
    return tex.build(s, target="cpu")


def test_within_two_units_over_the_whole_range(exp):
    every_exponent = np.arange(0, 2**32, 2039).astype("uint32").view("float32")
    x = np.concatenate([every_exponent, np.linspace(-105, 89, 2**20, dtype="float32")])
    with np.errstate(all="ignore"):
        exact = np.exp(x.astype("float64"))
        rounded = exact.astype("float32")
    found, finite = exp(x), np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    units = abs(found[finite] - exact[finite]) / np.spacing(rounded[finite])
    assert units.max() <= 2


def test_the_ends_of_the_range(exp):
    cases = {np.nan: np.nan, np.inf: np.inf, -np.inf: 0, 0.0: 1, 88.72284: np.inf, -104.0: 0}
    cases |= {-103.9: 2.0**-149, -100.0: 27 * 2.0**-149}
    np.testing.assert_array_equal(exp(np.float32(list(cases) * 4)), list(cases.values()) * 4)
    assert np.isfinite(exp(np.float32([88.72283])))
