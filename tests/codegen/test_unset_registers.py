"""ptxas miscompiled kernels like these while their guarded loads left registers unset."""

import re

import numpy as np
import pytest

import tex
from support.agreeing import normal
from support.schedules import scheduled
from tex import te

# In both, two rows of a thread's column read one address, each under a guard of its own.
PROGRAMS = {
    "neighbours in three dimensions": """def f(U: f32[L, M, N]) -> V {
        V[i, j, k] = (
            0.4 * U[i, j, k] + 0.1 * (U[i - 1, j, k] + U[i + 1, j, k] + U[i, j - 1, k]
                                      + U[i, j + 1, k] + U[i, j, k - 1] + U[i, j, k + 1])
            if 0 < i < L - 1 and 0 < j < M - 1 and 0 < k < N - 1 else U[i, j, k]
        )
    }""",
    "the other half of a row": """def f(U: f32[L, M, 2 * N]) -> V {
        V[i, j, k] = (
            U[i, j, k] + (U[i, j, N + k] if k < N else 0) - (U[i, j, k - N] if N <= k else 0)
        )
    }""",
}


def in_columns(text):
    fn, s = scheduled(text)
    s.assume(s.size("N") % 4 == 0, s.size("M") % 8 == 0, contiguous=["U", "V"])
    s.assume(aligned={"U": 16, "V": 16})
    out = s["V"]
    i, j, k = out.op.axis
    column, run, row, lane = out.tile(j, k, 8, 4)
    block, thread = out.split(out.fuse(i, column, run), factor=256)
    out.bind(block, te.thread_axis("blockIdx.x"))
    out.bind(thread, te.thread_axis("threadIdx.x"))
    out.unroll(row)
    out.vectorize(lane)
    return fn, s


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_arrays_that_are_loaded_under_a_guard_start_as_zeros(name):
    source = tex.build(in_columns(PROGRAMS[name])[1], target="cuda -arch=sm_90a").get_source()
    guarded = set(re.findall(r"if \(.*\) \{\n *\*\(uint4\*\)&(U_lanes\w*)\[0\] =", source))
    assert len(guarded) >= 2
    assert set(re.findall(r"(\w+)\[\d+\] = \{\};", source)) == guarded


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_results(name, gpu_run):
    fn, s = in_columns(PROGRAMS[name])
    grid = normal(4, 16, 40)
    np.testing.assert_allclose(gpu_run(s, grid), tex.reference(fn, grid), 1e-5, 1e-5)
