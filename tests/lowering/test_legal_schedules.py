"""Schedules that other compilers have got wrong. Each equals the reference."""

import re

import numpy as np
import pytest

import tex
from support.sass import sass
from support.schedules import bind, check, normal, scheduled, spread
from tex import te, tir


def allocations(s):
    found = re.findall(r"allocate (\S+)\[\w+ \* (\d+)\]", str(tex.lower(s)))
    return {name: int(count) for name, count in found}


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_the_reduction_loop_outermost(gpu_run, reducer):
    _, s = scheduled(f"def f(A: f32[96, 32]) -> B {{ B[i] = {reducer}[k](A[i, k]) }}")
    block, row = s["B"].split(s["B"].op.axis[0], factor=10)
    s["B"].reorder(s["B"].op.reduce_axis[0], block, row)
    bind(s["B"], bx=block)
    check(gpu_run, s, -abs(normal(96, 32)))


def test_chained_copies_with_different_splits(run):
    _, s = scheduled("def f(A: f32[48]) -> C { B[i] = A[i]; C[i] = B[i] }")
    outer, inner = s["C"].split(s["C"].op.axis[0], factor=32)
    _, fetch = s["B"].split(s["B"].op.axis[0], factor=10)
    s["B"].compute_at(s["C"], outer)
    if run.on_gpu:
        bind(s["C"], bx=outer, tx=inner)
        bind(s["B"], tx=fetch)
    check(run, s, normal(48))


@pytest.mark.parametrize(("shape", "lanes"), [((10, 20), 8), ((1001, 1), 4), ((7, 9), 6)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_fuse_split_vectorize(run, shape, lanes, symbolic):
    m, n = ("M", "N") if symbolic else shape
    _, s = scheduled(f"def f(A: f32[{m}, {n}], R: f32[{n}]) -> B {{ B[i, j] = A[i, j] - R[j] }}")
    outer, inner = s["B"].split(s["B"].fuse(*s["B"].op.axis), factor=lanes)
    s["B"].vectorize(inner)
    if run.on_gpu:
        spread(s["B"], outer)
        assert "B[ramp(" in str(tex.lower(s))
    check(run, s, normal(*shape), normal(shape[1]))
    check(run, s, normal(shape[0], shape[1] + 1)[:, 1:], normal(shape[1] + 1)[1:])


@pytest.mark.parametrize("read", ["B[i, j]", "T[j, i]"])
@pytest.mark.parametrize("sizes", ["64, 1000", "M, N"])
def test_a_producer_at_a_fused_loop_computes_only_the_tile(run, read, sizes):
    function = f"def f(A: f32[{sizes}]) -> C {{ {read} = A[i, j] + 1; C[i, j] = {read} * 2 }}"
    _, s = scheduled(function)
    outer, inner = s["C"].split(s["C"].fuse(*s["C"].op.axis), factor=64)
    producer = s[read[0]]
    producer.compute_at(s["C"], outer)
    if run.on_gpu:
        bind(s["C"], bx=outer, tx=inner)
        bind(producer, tx=producer.fuse(*producer.op.axis))
    assert allocations(s) == {read[0]: 64}
    check(run, s, normal(64, 1000))


def test_a_strided_region_is_packed(run):
    _, s = scheduled("def f(A: f32[300]) -> C { B[i] = A[i] + 1; C[i] = B[i] * 2 }")
    outer, rest = s["C"].split(s["C"].op.axis[0], factor=64)
    middle, inner = s["C"].split(rest, factor=2)
    s["C"].reorder(middle, outer, inner)
    s["B"].compute_at(s["C"], middle)
    if run.on_gpu:
        bind(s["C"], tx=middle)
    assert allocations(s) == {"B": 10}
    check(run, s, normal(300))


@pytest.mark.parametrize("n", [1, 31, 100])
def test_padding_as_nested_conditionals_with_a_halo(run, n):
    _, s = scheduled("""def f(X: f32[N], W: f32[3]) -> Y {
        padded[i < N + 2] = (X[i - 1] if i <= N else 0) if i >= 1 else 0
        Y[i < N] = sum[r](padded[i + r] * W[r])
    }""")
    outer, inner = s["Y"].split(s["Y"].op.axis[0], factor=16)
    s["padded"].compute_at(s["Y"], outer)
    if run.on_gpu:
        bind(s["Y"], bx=outer, tx=inner)
        bind(s["padded"], tx=s["padded"].op.axis[0])
    assert allocations(s)["padded"] == 18
    check(run, s, normal(n), normal(3))


@pytest.mark.parametrize("k", [0, 1, 8, 19])
def test_shared_tiles_refilled_in_a_loop(gpu_run, k):
    _, s = scheduled("""def f(A: f32[M, K], B: f32[K, N]) -> C {
        P[i, k] = A[i, k]; Q[k, j] = B[k, j]
        C[i, j] = sum[k](P[i, k] * Q[k, j])
    }""")
    by, bx, ty, tx = s["C"].tile(*s["C"].op.axis, 8, 8)
    bind(s["C"], by=by, bx=bx, ty=ty, tx=tx)
    step, _ = s["C"].split(s["C"].op.reduce_axis[0], factor=8)
    for tile in (s["P"], s["Q"]):
        tile.compute_at(s["C"], step)
        bind(tile, ty=tile.op.axis[0], tx=tile.op.axis[1])
    assert str(tex.lower(s)).count("tvm_storage_sync") == 2
    check(gpu_run, s, normal(13, k), normal(k, 21))


def test_48_of_64_threads_exchange_data(gpu_run):
    _, s = scheduled("def f(A: f32[48]) -> C { B[i] = A[i] + 1; C[i < 48] = B[47 - i] }")
    block, _ = spread(s["C"], s["C"].op.axis[0], threads=64)
    s["B"].compute_at(s["C"], block)
    bind(s["B"], tx=s["B"].op.axis[0])
    assert '\n  tvm_storage_sync("shared")' in str(tex.lower(s))
    check(gpu_run, s, normal(48))


def test_a_block_can_have_64_kilobytes(gpu_run):
    _, s = scheduled("def f(A: f32[16384]) -> C { B[i] = A[i] + 1; C[i < 16384] = B[16383 - i] }")
    block = s["C"].fuse()
    bind(s["C"], bx=block, tx=s["C"].split(s["C"].op.axis[0], factor=64)[1])
    s["B"].compute_at(s["C"], block)
    bind(s["B"], tx=s["B"].split(s["B"].op.axis[0], factor=64)[1])
    check(gpu_run, s, normal(16384))


def test_a_triangular_reduction_in_tiles(run):
    _, s = scheduled("def f(A: f32[N]) -> B { B[i < N] = sum[i - 5 <= k <= i](A[max(k, 0)]) }")
    s["B"].unroll(s["B"].split(s["B"].op.reduce_axis[0], factor=4)[1])
    if run.on_gpu:
        spread(s["B"], s["B"].op.axis[0])
    check(run, s, normal(45))


@pytest.mark.parametrize("reducer", ["argmax", "mean", "max"])
def test_running_values_for_several_elements(run, reducer):
    _, s = scheduled(f"def f(A: f16[K, N]) -> B {{ B[j] = {reducer}[k](A[k, j]) }}")
    outer, lane = s["B"].split(s["B"].op.axis[0], factor=4)
    s["B"].reorder(outer, s["B"].op.reduce_axis[0], lane)
    s["B"].vectorize(lane)
    if run.on_gpu:
        spread(s["B"], outer)
    for shape in [(9, 16), (5, 131)]:
        check(run, s, -abs(normal(*shape, dtype="float16")), tolerance=1e-3)


def test_a_value_under_a_condition_is_not_read_outside_it(run):
    function = tex.parse("""def f(A: f32[N]) -> B {
        B[i < N] = (A[i - 100000000] * A[i - 100000000] if i >= 100000000 else 1) + A[i]
    }""")
    np.testing.assert_array_equal(run(function, normal(5)), 1 + normal(5))


def test_assumptions_are_used_and_checked(run):
    _, s = scheduled("def f(A: f32[N]) -> B { B[i] = A[i] + 1 }")
    s.assume(s.size("N") % 32 == 0, contiguous=["A"])
    outer, inner = s["B"].split(s["B"].op.axis[0], factor=32)
    if run.on_gpu:
        bind(s["B"], bx=outer, tx=inner)
    assert "if" not in str(tex.lower(s))
    check(run, s, normal(64))
    with pytest.raises(tex.ArgumentError, match="assumes"):
        run(s, normal(65))
    with pytest.raises(tex.ArgumentError, match="stride 0 of A is 2"):
        run(s, normal(128)[::2])


ADD = "def add(A: f32[M, N, K], B: f32[M, N, K]) -> C { C[i, j, k] = A[i, j, k] + B[i, j, k] }"
RESHAPE_ADD = """def reshape_add(A: f32[14, 12, 8, W], B: f32[14, 12, 8], C: f32[14, W, 96]) -> D {
    S[a, b, c, w] = A[a, b, c, w] + B[a, b, c]
    P[a < 14, f < 96 * W] = S[a, f // (8 * W), f // W % 8, f % W] + C[a, f // 96, f % 96]
    D[a < 14, b < 3, c < 32 * W] = P[a, b * 32 * W + c]
}"""


def test_a_strided_addition_has_one_guard_and_no_division(gpu_run, golden):
    function, s = scheduled(ADD)
    spread(s["C"], s["C"].fuse(*s["C"].op.axis), threads=64)
    binds = {
        t: tir.decl_buffer(
            t.shape, t.dtype, t.name, strides=[te.var(f"{t.name}{d}") for d in range(3)]
        )
        for t in (*function.inputs, *function.outputs)
    }
    golden("strided_add.ir", str(tex.lower(s, binds=binds)))
    kernel = gpu_run.build(s, binds=binds)
    source = kernel.get_source()
    assert len(source.encode()) < 1500
    assert source.count("if (") == 1
    assert not re.search(r"[/%?]|>= 0|< 0", source)
    a, b = normal(5, 6, 9)[:, ::-1, 2:], normal(7, 6, 5).T
    np.testing.assert_array_equal(kernel(a, b), a + b)


@pytest.mark.parametrize("width", [1, 6, 32])
def test_reshapes_cancel(gpu_run, golden, width):
    _, s = scheduled(RESHAPE_ADD)
    s["S"].compute_inline()
    s["P"].compute_inline()
    outer, lane = s["D"].split(s["D"].fuse(*s["D"].op.axis), factor=4)
    s["D"].vectorize(lane)
    spread(s["D"], outer, threads=256)
    dump = str(tex.lower(s))
    golden("reshape_add.ir", dump)
    assert (dump.count("if ("), dump.count("fastdiv"), dump.count("ramp(offset")) == (1, 1, 3)
    code = sass(gpu_run.build(s))
    assert (code.count("LDG.E.128"), code.count("STG.E.128")) == (2, 1)
    check(gpu_run, s, normal(14, 12, 8, width), normal(14, 12, 8), normal(14, width, 96))


def test_a_tiled_matmul_on_the_cpu(golden):
    _, s = scheduled(
        "def f(A: f32[M, K], B: f32[K, 64]) -> C { C[i, j] = sum[k](A[i, k] * B[k, j]) }"
    )
    io, jo, ii, ji = s["C"].tile(*s["C"].op.axis, 4, 16)
    s["C"].reorder(s["C"].op.reduce_axis[0], ii, ji)
    s["C"].parallel(s["C"].fuse(io, jo))
    s["C"].unroll(ii)
    s["C"].vectorize(ji)
    golden("cpu_matmul.ir", str(tex.lower(s)))
    check(
        lambda *args: tex.build(args[0], target="cpu")(*args[1:]), s, normal(10, 7), normal(7, 64)
    )
