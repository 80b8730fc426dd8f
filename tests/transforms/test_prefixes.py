"""Reductions over growing ranges become scans, whatever their reducer."""

from functools import partial

import numpy as np
import pytest

import tex
from support.agreeing import check_call, normal
from support.automatic import outline, schedule_of

# The step that makes the scan possible, and the formula.
FORMULAS = {
    "logsumexp": ("merge_exponentials", "logsumexp[k <= j](X[i, k])"),
    "later logsumexp": ("merge_exponentials", "logsumexp[j <= k < N](X[i, k])"),
    "variance": ("to_moments", "mean[k <= j]((X[i, k] - mean[n <= j](X[i, n])) ** 2)"),
    "position": ("to_scan", "argmax[k <= j](X[i, k])"),
    "blocks": ("split_dimension", "sum[j // 16 * 16 <= k <= j](X[i, k])"),
    "blocks by remainder": ("split_dimension", "max[j - j % 8 <= k <= j](X[i, k])"),
    "masked blocks": ("split_dimension", "sum[k](X[i, k] if k // 32 == j // 32 and k >= j else 0)"),
}


def program(formula):
    return tex.parse(f"def f(X: f32[M, N]) -> Y {{ Y[i, j < N] = {formula} }}")


@pytest.mark.parametrize(("step", "formula"), FORMULAS.values(), ids=FORMULAS)
def test_the_work_is_linear_in_the_length(step, formula):
    fn = program(formula)
    script = schedule_of(fn, [outline(256, 8192)]).script()
    assert f"s.{step}(" in script
    assert "s.to_scan(" in script
    plan = fn.plan(outline(256, 8192), target="cuda -arch=sm_90a")
    assert sum(kernel.arithmetic for kernel in plan.kernels) < 200 * 256 * 8192


@pytest.mark.parametrize("name", FORMULAS)
def test_the_results(run, name):
    fn = program(FORMULAS[name][1])
    check_call(run, fn, [10 * normal(3, 160)], partial(tex.reference, fn), 1e-4)


def test_a_running_logsumexp_of_extreme_terms(run):
    rows = np.float32([[-np.inf, -np.inf, 0, 200, -200], [1, np.inf, 2, np.inf, 3]])
    terms = np.pad(rows, ((0, 0), (0, 7)), constant_values=-1e30)
    terms[1, 9] = np.nan
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(terms, axis=1)
    np.testing.assert_allclose(run(program(FORMULAS["logsumexp"][1]), terms), expected, 1e-6)


def test_a_scan_of_several_running_values_stays_in_registers():
    fn = program("X[i, j] + (0.9 * Y[i, j - 1] if j > 0 else 0)")
    kernel = fn.build_for(outline(4096, 8191), target="cuda -arch=sm_90a")
    assert max(each.spill_bytes for each in kernel.resources.values()) == 0
