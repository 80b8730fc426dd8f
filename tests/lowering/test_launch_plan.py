"""Launches, workspaces and host steps, from loop IR built by hand."""

from itertools import pairwise

import numpy as np
import pytest

import tex
from support.loop_ir import BLOCK, THREAD, at, buffer, for_each, launch, loop, loop_function, store
from tex.ir.evaluate import evaluate
from tex.ir.expr import BLOCK_INDICES, Call, Const, Op, Text, Var, all_of, apply, cast, select
from tex.ir.stmt import Allocate, If, Let, Produce, ThreadExtent
from tex.lowering.plan.launch_plan import plan_launches
from tex.target import Target

n, i, t = Var("n"), Var("i"), Var("t")


def chain(on_gpu, length):
    arrays = [buffer(f"x{k}", "int32", n) for k in range(length + 1)]
    body = [Allocate(each) for each in arrays[1:-1]]
    for source, target in pairwise(arrays):
        body.append(for_each(on_gpu, i, n, store(target, i, at(source, n - 1 - i) + 1)))
    return loop_function(arrays[:1], arrays[-1:], *body)


@pytest.mark.parametrize("size", [0, 1, 1000])
def test_stages_pass_values_through_workspaces(run, size):
    values = np.arange(size, dtype=np.int32)
    np.testing.assert_array_equal(run(chain(run.on_gpu, 6), values), values + 6)


def test_dead_workspaces_are_reused():
    plan = plan_launches(chain(True, 20), Target("cuda"))
    assert evaluate(plan.workspace_bytes, {n: 1024}) == 2 * 4096
    assert [len(each.parameters) for each in plan.launches] == [3] * 20


def test_kernels_inside_host_loops_and_branches(gpu_run):
    steps, scale, scaled, odd = (
        Var("steps"),
        Var("scale", "float32"),
        Var("s", "float32"),
        Var("odd"),
    )
    source, target = buffer("A", "float32", n), buffer("B", "float32", n)
    add = for_each(True, i, n, store(target, i, at(target, i) + scaled * cast(t + odd, "float32")))
    ir = loop_function(
        [source, steps, scale],
        [target],
        Let(scaled, scale * 2.0),
        for_each(True, i, n, store(target, i, at(source, i))),
        loop(t, steps, Let(odd, t % 2), If(odd > 0, (add,))),
    )
    assert gpu_run(ir, np.ones(3, np.float32), 5, 0.25).tolist() == [4.0] * 3


def test_limits_are_checked_before_anything_runs(gpu_run):
    first, second = buffer("first", "int32", n), buffer("second", "int32", n)
    fill = for_each(True, i, n, store(first, i, Const(1, "int32")))
    row = BLOCK_INDICES[1]
    tall = Produce("tall", (ThreadExtent(row, n), store(second, row, Const(2, "int32"))))
    wide = launch(1, n, store(second, THREAD + BLOCK, Const(2, "int32")), name="wide")
    for stage, size, words in ((tall, 65536, "blocks along blockIdx.y"), (wide, 1025, "threads")):
        kernel = gpu_run.build(loop_function([], [first, second], fill, stage))
        arrays = [tex.nd.array(np.zeros(size, np.int32), gpu_run.device) for _ in range(2)]
        with pytest.raises(tex.ArgumentError, match=f"stage {stage.name} needs {size:,} {words}"):
            kernel(*arrays)
        assert not arrays[0].numpy().any()
        assert kernel(*(np.zeros(size - 1, np.int32) for _ in range(2)))[1].min() == 2


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_division_by_a_size(run, dtype):
    d, limit, x = Var("d"), Var("limit"), Var("x")
    values, quotients = buffer("values", dtype, n), buffer("quotients", dtype, n)
    body = (
        Let(x, Op("bounded", (at(values, i), limit), "index")),
        store(quotients, i, cast(apply("fastdiv", x, d), dtype)),
    )
    ir = loop_function([values, d, limit], [quotients], for_each(run.on_gpu, i, n, *body))
    kernel, top = run.build(ir), np.iinfo(dtype).max
    for divisor in (1, 2, 3, 7, 500, 65536, 65537, top // 2, top // 2 + 2, top - 1, top):
        edge = top - 1 - (top - 1) % divisor
        given = np.array([0, 1, divisor - 1, max(edge - 1, 0), edge, top - 1], dtype)
        np.testing.assert_array_equal(kernel(given, divisor, top), given // divisor)
    assert kernel(given[:0], 0, 0).shape == (0,)
    if run.on_gpu:
        assert ("__umulhi" if dtype == "int32" else "__umul64hi") in kernel.get_source(
            given, 1, top
        )


def gather(on_gpu):
    m = Var("m")
    table, ids, found = (
        buffer("table", "float32", m),
        buffer("ids", "int32", n),
        buffer("found", "float32", n),
    )
    index = cast(at(ids, i), "index")
    fault = Call("fault", (Text("ids points outside table"),), "float32")
    value = select(all_of([index >= 0, index < m]), at(table, index), fault)
    return loop_function([table, ids], [found], for_each(on_gpu, i, n, store(found, i, value)))


def test_a_fault_is_raised_by_the_next_copy_at_the_latest(run):
    kernel = run.build(gather(run.on_gpu))
    table, good, bad = (
        tex.nd.array(values, run.device)
        for values in (np.float32([5, 6]), np.int32([1, 0]), np.int32([1, 2]))
    )
    with pytest.raises(tex.KernelFault, match="ids points outside table") as raised:
        kernel(table, bad).numpy()
    assert [finding.kind for finding in raised.value.findings] == ["out-of-bounds"]
    assert kernel(table, good).numpy().tolist() == [6, 5]


def test_a_fault_on_host_arrays_is_raised_at_once(run):
    with pytest.raises(tex.KernelFault, match="out-of-bounds"):
        run(gather(run.on_gpu), np.float32([5, 6]), np.int32([-1]))


def test_a_divisor_may_hold_a_test_that_has_a_name():
    test, quotients = Var("test", "bool"), buffer("quotients", "int32", n)
    quotient = cast(apply("fastdiv", i, select(test, n, 1)), "int32")
    body = for_each(True, i, n, Let(test, n > 3), store(quotients, i, quotient))
    (kernel,) = plan_launches(loop_function([], [quotients], body), Target("cuda")).launches
    assert [evaluate(each.divisor, {n: 5}) for each in kernel.reciprocals] == [5]
