"""Schedules that other compilers have got wrong, at the sizes at which they did."""

import numpy as np
import pytest

import tex
from support.schedules import bind, check, normal, scheduled


def test_row_maxima_of_negative_numbers_on_eleven_threads(gpu_run):
    _, s = scheduled("def f(A: f32[1024, 11]) -> B { B[i] = max[k](A[i, k]) }")
    bind(s["B"], bx=s["B"].op.axis[0], tx=s["B"].op.reduce_axis[0])
    check(gpu_run, s, -1 - abs(normal(1024, 11)), tolerance=0)


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_rows_on_a_block_of_26_by_16_threads(gpu_run, reducer):
    _, s = scheduled(f"def f(A: f32[16, 26]) -> B {{ B[i] = {reducer}[k](A[i, k]) }}")
    bind(s["B"], ty=s["B"].op.axis[0], tx=s["B"].op.reduce_axis[0])
    check(gpu_run, s, -abs(normal(16, 26)))


def test_factoring_twice_keeps_the_identity_of_a_maximum():
    _, s = scheduled("def f(A: f32[129]) -> B { B = max[k](A[k]) }")
    first = s.rfactor("B", s["B"].split(*s["B"].op.reduce_axis, factor=8)[1])
    s.rfactor(first, s[first].split(*s[first].op.reduce_axis, factor=2)[1])
    assert tex.build(s, target="sim")(np.full(129, -3, "float32")) == -3


@pytest.mark.parametrize("formula", ["B[i] = sum[k](A[i, k])", "B[i, k] = cumsum[k](A[i, k])"])
@pytest.mark.parametrize("step", ["parallel", "vectorize", "bind"])
def test_dependent_iterations_do_not_run_side_by_side(formula, step):
    _, s = scheduled(f"def f(A: f32[4, 8]) -> B {{ {formula} }}")

    def take_step_and_build():
        k = s["B"].leaf_iter_vars[-1]
        bind(s["B"], bx=k) if step == "bind" else getattr(s["B"], step)(k)
        tex.build(s, target="cuda" if step == "bind" else "cpu")

    with pytest.raises(tex.ScheduleError, match=f"{step} on stage B: .* axis k"):
        take_step_and_build()


def test_too_many_blocks_in_z():
    _, s = scheduled("def f(A: f32[70000]) -> B { B[i] = A[i] }")
    bind(s["B"], bz=s["B"].op.axis[0])
    with pytest.raises(tex.ScheduleError, match=r"axis i is bound to blockIdx\.z.* allows 65535"):
        tex.build(s, target="cuda")
