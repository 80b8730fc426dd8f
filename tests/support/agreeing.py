"""Holds a back end and the reference to the same expected values."""

import numpy as np
import pytest

import tex


def check_both(run, fn, inputs, expected, tolerance=0):
    """`expected` is an array of the right type, or a tuple of them."""
    fn = tex.parse(fn, "f") if isinstance(fn, str) else fn
    for results in (tex.reference(fn, *inputs), run(fn, *inputs)):
        for result, wanted in zip(_several(results), _several(expected), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(np.float64(result), np.float64(wanted), tolerance, tolerance)


def check_both_fault(run, text, *inputs):
    fn = tex.parse(text, "f")
    with pytest.raises(tex.KernelFault, match="out-of-bounds"):
        tex.reference(fn, *inputs)
    with pytest.raises(tex.KernelFault, match="out-of-bounds"):
        run(fn, *inputs)


def _several(arrays):
    return arrays if isinstance(arrays, tuple) else (arrays,)
