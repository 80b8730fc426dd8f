"""Updates that collect in shared memory."""

import numpy as np
import pytest

import tex
from support.schedules import bind, check, normal, scheduled, spread


def histogram(update="+=", dtype="i32", bins="70", threads=32):
    _, s = scheduled(f"""def f(bin: i32[N], w: {dtype}[N], start: {dtype}[{bins}]) -> H {{
        H[b] = start[b];  H[bin[i]] {update} w[i]
    }}""")
    stage = s["H.update0"]
    for other in s.stages:
        if other.leaf_iter_vars and other is not stage:
            spread(other, other.op.axis[0])
    if threads:
        spread(stage, stage.split(stage.op.axis[0], factor=3)[0], threads)
    else:
        bind(stage, bx=stage.op.axis[0])
    stage.privatize()
    return s


def inputs(dtype="int32", bins=70, count=500):
    ids = np.arange(count, dtype="int32") ** 2 % bins
    return ids, (9 * normal(count)).astype(dtype), (9 * normal(bins)).astype(dtype)


@pytest.mark.parametrize("update", ["+=", "max=", "min="])
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_every_update_keeps_what_was_there(gpu_run, update, dtype):
    values = inputs(dtype)
    if dtype.startswith("float"):
        values[1][7] = np.nan
    check(gpu_run, histogram(update, dtype), *values, tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_narrow_types(gpu_run, dtype):
    check(gpu_run, histogram("max=", dtype), *inputs(dtype))


@pytest.mark.parametrize(("bins", "count"), [(1, 500), (300, 500), (5, 0)])
def test_a_number_of_bins_from_the_call(gpu_run, bins, count):
    check(gpu_run, histogram(bins="K", threads=11), *inputs(bins=bins, count=count))


def test_two_dimensions_of_bins_and_of_threads(gpu_run):
    _, s = scheduled("""def f(A: i32[M, N]) -> H {
        H[a < 5, b < 7] = 0;  H[A[i, j] % 5, A[i, j] % 7] += 1
    }""")
    spread(s["H"], s["H"].fuse(*s["H"].op.axis))
    stage = s["H.update0"]
    bind(stage, **dict(zip(("by", "bx", "ty", "tx"), stage.tile(*stage.op.axis, 3, 4))))
    stage.privatize()
    check(gpu_run, s, (50 * normal(10, 13)).astype("int32"))


def test_a_bin_out_of_range_is_still_a_fault(gpu_run):
    ids, *others = inputs()
    ids[99] = 70
    with pytest.raises(tex.KernelFault, match="out-of-bounds"):
        gpu_run(histogram(), ids, *others)


def test_it_shows_in_the_schedule_the_script_and_the_ir():
    s = histogram()
    assert "H.update0 (privatized)" in str(s)
    assert 's["H.update0"].privatize()' in s.script()
    assert 'storage_scope = "shared"' in str(tex.lower(s))


def test_what_it_refuses():
    with pytest.raises(tex.ScheduleError, match=r"no update with \+="):
        histogram("=")
    with pytest.raises(tex.ScheduleError, match=r"no update with \+="):
        histogram()["H"].privatize()
    with pytest.raises(tex.ScheduleError, match="an axis bound to threads"):
        tex.lower(histogram(threads=0))
    with pytest.raises(tex.ScheduleError, match="400000 bytes of shared memory"):
        tex.lower(histogram(bins="100000"), target="cuda")
