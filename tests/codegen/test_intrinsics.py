"""Atomics, ordered accesses, shuffles and external calls in the emitted text."""

import numpy as np
import pytest

import tex
from support.loop_ir import BLOCK, THREAD, at, buffer, launch, loop, loop_function, store
from support.running import run_on
from support.sass import sass
from tex.ir import dtypes
from tex.ir.dtypes import INDEX
from tex.ir.expr import ZERO, Address, Call, Const, Op, Text, Var, apply, as_index, cast, equal
from tex.ir.stmt import Allocate, Barrier, Evaluate, If, Let, Produce, While

I = Var("i")  # noqa: E741
WORDS = ["int32", "uint32", "int64", "uint64", "float32", "float64"]


def place(array, offset):
    return Address(array, (as_index(offset),))


def atomic(name, array, offset, *operands):
    return Call(name, (place(array, offset), *operands), array.dtype)


def in_parallel(run, count, *body):
    if run.on_gpu:
        return launch(count // 32, 32, Let(I, BLOCK * 32 + THREAD), *body)
    return Produce("stage", (loop(I, count, *body, kind="parallel"),))


def alone(run, *body):
    return launch(1, 1, *body) if run.on_gpu else Produce("stage", body)


@pytest.mark.parametrize("dtype", WORDS)
def test_atomics_of_many_threads_all_count(run, dtype):
    data, out = buffer("data", dtype, 96), buffer("out", dtype, 3)
    names = ("atomic_add", "atomic_max", "atomic_min")
    start = alone(run, *(store(out, n, Const(50, dtype)) for n in range(3)))
    updates = (Evaluate(atomic(name, out, n, at(data, I))) for n, name in enumerate(names))
    values = (np.random.default_rng(0).permutation(96) - 20).astype(dtype)
    found = run(loop_function([data], [out], start, in_parallel(run, 96, *updates)), values)
    assert found.tolist() == [values.sum(dtype=dtype) + 50, values.max(), values.min()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_atomic_extremes_keep_a_nan(run, dtype):
    data, out = buffer("data", dtype, 64), buffer("out", dtype, 2)
    start = alone(run, store(out, 0, Const(0, dtype)), store(out, 1, Const(0, dtype)))
    names = ("atomic_max", "atomic_min")
    updates = (Evaluate(atomic(name, out, n, at(data, I))) for n, name in enumerate(names))
    values = np.arange(-32, 32).astype(dtype)
    values[20] = np.nan
    ir = loop_function([data], [out], start, in_parallel(run, 64, *updates))
    assert np.isnan(run(ir, values)).all()


@pytest.mark.parametrize("dtype", WORDS)
def test_atomics_give_the_old_value_in_every_scope(run, dtype):
    steps = [("atomic_add", 2), ("atomic_max", 9), ("atomic_min", 4), ("atomic_exchange", 6)]
    steps += [("atomic_cas", 5, 1), ("atomic_cas", 6, 3), ("load_acquire",)]
    out, body = buffer("out", dtype, 3, len(steps)), []
    for row, scope in enumerate(("global", "shared", "local")):
        cell = buffer(scope, dtype, 1, scope=scope)
        release = Call("store_release", (place(cell, 0), Const(5, dtype)), "void")
        body += [Allocate(cell), Evaluate(release), Evaluate(Call("threadfence", (), "void"))]
        for n, (name, *numbers) in enumerate(steps):
            call = atomic(name, cell, 0, *(Const(number, dtype) for number in numbers))
            body.append(store(out, row * len(steps) + n, call))
    assert run(loop_function([], [out], alone(run, *body))).tolist() == [[5, 7, 9, 4, 6, 6, 3]] * 3


@pytest.mark.parametrize("dtype", dtypes.DATA_TYPES)
def test_shuffles_move_every_type(gpu_run, dtype):
    lane = np.arange(64) % 32
    cases = [
        ("shuffle", 35, np.full(64, 3)),
        ("shuffle_xor", 5, lane ^ 5),
        ("shuffle_up", 2, np.where(lane < 2, lane, lane - 2)),
        ("shuffle_down", 2, np.where(lane > 29, lane, lane + 2)),
        ("shuffle_down", 33, lane),
    ]
    data, out = buffer("data", dtype, 64), buffer("out", dtype, len(cases), 64)
    moves = (
        store(out, THREAD + 64 * n, Call(name, (at(data, THREAD), Const(operand)), dtype))
        for n, (name, operand, _) in enumerate(cases)
    )
    values = (np.arange(64) % 7 * 18).astype(dtypes.to_numpy(dtype))
    found = gpu_run(loop_function([data], [out], launch(1, 64, *moves)), values)
    for row, (_, _, source) in zip(found, cases):
        assert row.tobytes() == values[np.arange(64) - lane + source].tobytes()


def test_a_warp_barrier_does_not_wait_for_other_warps_or_ended_lanes(gpu_run):
    out, tile = buffer("out", "int32", 20), buffer("tile", "int32", 20, scope="shared")
    swap = (
        store(tile, THREAD, cast(THREAD, "int32")),
        Barrier("warp"),
        store(out, THREAD, at(tile, 19 - THREAD)),
    )
    ir = loop_function([], [out], launch(1, 64, Allocate(tile), If(THREAD < 20, swap)))
    assert gpu_run(ir).tolist() == list(range(19, -1, -1))


def waiting_for_the_last_warp(read):
    out, flag = buffer("out", "int32", 1), buffer("flag", "int32", 1)
    one = Const(1, "int32")
    raising = (
        store(out, 0, one),
        Evaluate(Call("store_release", (place(flag, 0), one), "void")),
    )
    waiting = (While(equal(read(flag), 0), ()), store(out, 0, at(out, 0) + 1))
    return loop_function(
        [],
        [out],
        Allocate(flag),
        launch(1, 1, store(flag, 0, Const(0, "int32"))),
        launch(1, 64, If(equal(THREAD, 0), waiting), If(equal(THREAD, 63), raising)),
    )


def test_a_thread_waits_for_a_later_one(gpu_run):
    ir = waiting_for_the_last_warp(lambda flag: atomic("load_acquire", flag, 0))
    assert gpu_run(ir).tolist() == [2]


def test_a_spinning_loop_reads_memory_each_time():
    kernel = tex.build(waiting_for_the_last_warp(lambda flag: at(flag, 0)), target="cuda")
    loads = [line for line in sass(kernel).splitlines() if "LDG" in line]
    assert any("STRONG" in line for line in loads)
    assert not any("CONSTANT" in line for line in loads)


def test_a_loop_that_never_ends_is_stopped_on_the_host():
    out = buffer("out", "int32", 1)
    body = store(out, 0, Const(0, "int32")), While(equal(at(out, 0), 0), ())
    with pytest.raises(tex.KernelFault, match="deadlock"):
        run_on("cuda-on-host", loop_function([], [out], launch(1, 1, *body)))


@pytest.mark.parametrize("backend", ["cpu", "cuda-on-host"])
def test_an_external_function_is_not_hidden_by_a_name(backend):
    data, out = buffer("hypotf", "float32", 2), buffer("out", "float32", 1)
    call = store(out, 0, Call("call_extern", (Text("hypotf"), at(data, 0), at(data, 1)), "float32"))
    stage = Produce("stage", (call,)) if backend == "cpu" else launch(1, 1, call)
    assert run_on(backend, loop_function([data], [out], stage), np.float32([3, 4])) == 5


def test_a_float_extent_rounds_up_and_a_conversion_is_a_cast(run):
    data, out = buffer("data", "float32", 1), buffer("out", "float32", 1)
    step = store(out, 0, apply("add", at(out, 0), Op("convert", (I,), "float32")))
    count = Op("loop_count", (at(data, ZERO),), INDEX)
    body = store(out, 0, Const(0, "float32")), loop(I, count, step)
    ir = loop_function([data], [out], alone(run, *body))
    assert [run(ir, np.float32([x]))[0] for x in (8.95, 8, -1)] == [36, 28, 0]
