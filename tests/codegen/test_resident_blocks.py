"""The pragma that sets how many blocks share a multiprocessor's registers."""

import numpy as np
import pytest

import tex
from support.agreeing import normal
from support.schedules import scheduled
from tex import te

TARGET = "cuda -arch=sm_90a"


def with_resident_blocks(count):
    _, s = scheduled("def f(X: f32[48, N]) -> Y { Y[i] = sum[k](X[k, i] * X[47 - k, i]) }")
    out = s["Y"]
    block, thread = out.split(out.op.axis[0], factor=256)
    out.bind(block, te.thread_axis("blockIdx.x"))
    out.bind(thread, te.thread_axis("threadIdx.x"))
    out.unroll(out.op.reduce_axis[0])
    out.pragma(block, "resident_blocks", count)
    return s


def test_fewer_blocks_leave_each_thread_more_registers():
    kernels = [tex.build(with_resident_blocks(count), target=TARGET) for count in (8, 1)]
    few, many = (kernel.resources["f_kernel0"].registers for kernel in kernels)
    assert few <= 32 < many


def test_it_survives_the_text_of_the_ir():
    text = str(tex.lower(with_resident_blocks(3), target=TARGET))
    assert "__launch_bounds__(256, 3)" in tex.build(tex.parse_ir(text), target=TARGET).get_source()


@pytest.mark.parametrize("count", [0, 2, 1000])
def test_any_count_keeps_the_result(gpu_run, count):
    x = normal(48, 300)
    expected = (x * x[::-1]).sum(0)
    np.testing.assert_allclose(gpu_run(with_resident_blocks(count), x), expected, 1e-4, 1e-4)
