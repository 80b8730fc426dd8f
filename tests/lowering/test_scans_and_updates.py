"""Scans, updates, recurrences and ranges from data, under schedules by hand."""

import numpy as np
import pytest

import tex
from support.schedules import bind, check, normal, scheduled, spread
from tex import te

HISTOGRAM = "def f(bin: i32[N]) -> H { H[b < 7] = 0; H[bin[i]] += 1 }"


@pytest.mark.parametrize("scan", ["cumsum[j](A[i, j])", "cummax[j](A[i, j], reverse=true)"])
def test_a_split_scan_outside_the_rows(run, scan):
    _, s = scheduled(f"def f(A: f32[M, N]) -> B {{ B[i, j] = {scan} }}")
    i, j = s["B"].op.axis
    outer, row = s["B"].split(i, factor=3)
    s["B"].reorder(*s["B"].split(j, factor=4), row)
    if run.on_gpu:
        spread(s["B"], outer)
    check(run, s, -abs(normal(10, 13)))


def test_a_scan_at_its_reader_starts_from_the_beginning(run):
    _, s = scheduled("def f(A: f32[20]) -> C { B[i] = cumsum[i](A[i]); C[i] = B[i] * 2 }")
    outer, inner = s["C"].split(s["C"].op.axis[0], factor=8)
    s["B"].compute_at(s["C"], outer)
    if run.on_gpu:
        bind(s["C"], bx=outer, tx=inner)
    check(run, s, normal(20))


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda stage, i: stage.parallel(i), "the scan axis i"),
        (lambda stage, i: stage.reorder(*stage.split(i, factor=2)[::-1]), "in this order"),
    ],
)
def test_a_scan_keeps_its_order(step, words):
    _, s = scheduled("def f(A: f32[N]) -> B { B[i] = cumsum[i](A[i]) }")
    with pytest.raises(tex.ScheduleError, match=words):
        step(s["B"], s["B"].op.axis[0])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_the_lanes_of_a_serial_scan_cannot_run_together(target):
    _, s = scheduled("def f(A: f32[2, 8]) -> B { B[i, j] = cumsum[j](A[i, j]) }")
    i, j = s["B"].op.axis
    s["B"].vectorize(j)
    if target == "cuda":
        bind(s["B"], bx=i)
    with pytest.raises(tex.ScheduleError, match="the lanes of the scan axis j"):
        tex.lower(s, target=target)


def test_parallel_updates_are_atomic(run):
    _, s = scheduled(HISTOGRAM)
    update = s["H.update0"]
    if run.on_gpu:
        spread(s["H"], s["H"].op.axis[0])
        spread(update, update.op.axis[0])
    else:
        update.parallel(update.op.axis[0])
    assert "atomic_add" in str(tex.lower(s))
    check(run, s, np.arange(1000, dtype="int32") ** 2 % 7)


def test_what_an_update_refuses():
    _, s = scheduled(HISTOGRAM)
    with pytest.raises(tex.ScheduleError, match="could update one place"):
        s["H.update0"].vectorize(s["H.update0"].op.axis[0])
    s["H"].compute_inline()
    with pytest.raises(tex.ScheduleError, match=r"H\.update0 updates it"):
        tex.lower(s)


def test_a_loaded_bound_in_a_tail_tile(run):
    _, s = scheduled("""def f(start: i32[R + 1], value: f32[Z]) -> y {
        y[r < R] = max[start[r] <= p < start[r + 1]](value[p], init=-9)
    }""")
    outer, row = s["y"].split(s["y"].op.axis[0], factor=4)
    s["y"].unroll(s["y"].split(s["y"].op.reduce_axis[0], factor=2)[1])
    if run.on_gpu:
        bind(s["y"], bx=outer, tx=row)
    check(run, s, np.array([0, 3, 3, 4, 9, 12], "int32"), -abs(normal(12)))


def recurrence(shift):
    """Each row is the one before, rotated by `shift`, plus a row of X."""
    x = te.placeholder((te.var("m"), 64), name="X")
    state = te.placeholder(x.shape, name="state")
    init = te.compute((1, 64), lambda _, i: x[0, i], name="init")
    moved = te.compute(x.shape, lambda t, i: state[t - 1, (i + shift) % 64], name="moved")
    update = te.compute(x.shape, lambda t, i: moved[t, i] + x[t, i], name="update")
    return te.create_schedule(tex.function([x], [te.scan(init, update, state, inputs=[x])]))


def on_threads(s, threads, one_kernel):
    for name in ("init", "moved", "update"):
        spread(s[name], s[name].op.axis[1], threads)
    if one_kernel:
        s["scan"].env_threads([te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")])


@pytest.mark.parametrize(
    ("shift", "threads", "one_kernel", "barriers"),
    [(1, 16, False, 0), (0, 16, True, 0), (1, 64, True, 3)],
)
def test_a_recurrence_on_threads(gpu_run, shift, threads, one_kernel, barriers):
    s = recurrence(shift)
    on_threads(s, threads, one_kernel)
    assert str(tex.lower(s)).count("tvm_storage_sync") == barriers
    check(gpu_run, s, normal(5, 64))


def test_blocks_of_one_kernel_cannot_exchange_rows():
    s = recurrence(shift=1)
    on_threads(s, threads=16, one_kernel=True)
    with pytest.raises(tex.ScheduleError, match=r"env_threads .* another blockIdx\.x writes"):
        tex.lower(s)
