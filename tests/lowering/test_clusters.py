"""Reductions whose blocks combine in a cluster."""

import pytest

import tex
from support.schedules import bind, check, normal, scheduled
from tex import te


def across(stage, blocks, threads):
    """Spreads the reduce axis over a cluster along x, and its threads."""
    block, rest = stage.split(stage.op.reduce_axis[0], nparts=blocks)
    bind(stage, bx=block)
    if threads:
        bind(stage, tx=stage.split(rest, factor=threads)[1])
    stage.combine_blocks("cluster")


def rows(formula="sum[k](A[i, k])", dtype="f32", blocks=4, threads=32, in_turn=None):
    _, s = scheduled(f"def f(A: {dtype}[M, N]) -> B {{ B[i] = {formula} }}")
    (i,) = s["B"].op.axis
    bind(s["B"], by=s["B"].split(i, factor=in_turn)[0] if in_turn else i)
    across(s["B"], blocks, threads)
    return s


@pytest.mark.parametrize(
    ("blocks", "threads"),
    [(1, 32), (2, 0), (3, 64), (4, 2), (5, 11), (7, 8), (8, 224), (13, 16), (16, 32), (16, 1)],
)
def test_any_size_and_block(gpu_run, blocks, threads):
    s = rows(blocks=blocks, threads=threads)
    for length in (1, 700):
        check(gpu_run, s, normal(3, length), tolerance=1e-4)


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        ("max[k](A[i, k] - 9)", "float16"),
        ("min[k](A[i, k])", "int8"),
        ("mean[k](A[i, k])", "float64"),
        ("prod[k](A[i, k] * 2 + 1)", "int64"),
        ("argmax[k](A[i, k])", "int32"),
        ("argmin[k](A[i, k])", "float32"),
        ("any[k](A[i, k] > 4)", "int32"),
        ("all[k](A[i, k] < 5)", "int32"),
        ("sum[k](A[i, k], init=100)", "int32"),
    ],
)
@pytest.mark.parametrize("threads", [8, 3])
def test_any_reducer(gpu_run, formula, dtype, threads):
    s = rows(formula, dtype, blocks=5, threads=threads)
    check(gpu_run, s, (2 * normal(4, 83)).astype(dtype))


def test_a_custom_reducer_of_pairs(gpu_run):
    span = te.comm_reducer(
        lambda a, b: (tex.tir.min(a[0], b[0]), tex.tir.max(a[1], b[1])),
        lambda low, high: (te.max_value(low), te.min_value(high)),
    )
    a, k = te.placeholder((2, 99), name="A"), te.reduce_axis((0, 99), name="k")
    outputs = te.compute((2,), lambda i: span((a[i, k], a[i, k]), axis=k), name="B")
    s = te.create_schedule(tex.function([a], list(outputs)))
    bind(s["B"], by=s["B"].op.axis[0])
    across(s["B"], 3, 4)
    check(gpu_run, s, normal(2, 99))


def test_in_a_loop_with_a_tail(gpu_run):
    check(gpu_run, rows(blocks=3, in_turn=4), normal(6, 200), tolerance=1e-4)


@pytest.mark.parametrize("columns", ["tx", "ty"])
def test_several_results_in_each_block_and_thread(gpu_run, columns):
    _, s = scheduled("def f(A: f32[M, N]) -> B { B[j] = sum[k](A[k, j]) }")
    stage = s["B"]
    outer, lanes = stage.split(stage.op.axis[0], factor=2)
    tile, column = stage.split(outer, factor=4)
    block, rest = stage.split(stage.op.reduce_axis[0], nparts=3)
    step, member = stage.split(rest, factor=8)
    stage.reorder(tile, column, block, member, step, lanes)
    stage.vectorize(lanes)
    bind(stage, bx=tile, bz=block, **{columns: column, "ty" if columns == "tx" else "tx": member})
    stage.combine_blocks("cluster")
    check(gpu_run, s, normal(61, 13), tolerance=1e-4)


def test_every_block_of_a_reader_has_the_result(gpu_run):
    _, s = scheduled("""def f(A: f32[M, N]) -> C {
        B[i] = max[k](A[i, k]);  C[i, j] = A[i, j] - B[i]
    }""")
    i, j = s["C"].op.axis
    block, rest = s["C"].split(j, nparts=3)
    bind(s["C"], by=i, bx=block, tx=s["C"].split(rest, factor=32)[1])
    s["B"].compute_at(s["C"], block)
    across(s["B"], 3, 32)
    check(gpu_run, s, normal(2, 250))
    check(gpu_run, s, normal(2, 2))


def test_each_barrier_of_the_cluster_is_needed():
    lines = str(tex.lower(rows(in_turn=2))).splitlines()
    barriers = [n for n, line in enumerate(lines) if 'sync("cluster' in line]
    assert len(barriers) == 3

    def findings_without(*dropped):
        text = "\n".join(line for n, line in enumerate(lines) if n not in dropped)
        with pytest.raises(tex.KernelFault) as raised:
            tex.build(tex.parse_ir(text), target="sim")(normal(2, 200))
        return " ".join(finding.message for finding in raised.value.findings)

    assert "nothing orders the two" in findings_without(barriers[0])
    assert "nothing orders the two" in findings_without(barriers[1])
    assert "may have ended" in findings_without(*barriers[1:])


@pytest.mark.parametrize(
    ("blocks", "target", "words"),
    [
        (2, "cuda -arch=sm_80", "this GPU has no clusters"),
        (17, "cuda -arch=sm_90a", "a constant number of blocks, at most 16"),
        (9, "cuda -arch=sm_100", "at most 8"),
    ],
)
def test_the_device_limits_the_size(blocks, target, words):
    with pytest.raises(tex.ScheduleError, match=words) as raised:
        tex.lower(rows(blocks=blocks), target=target)
    assert raised.value.span.line == across.__code__.co_firstlineno + 6


def test_other_shapes_are_refused():
    def refused(words, **axes):
        _, s = scheduled("def f(A: f32[2, 3, N]) -> B { B = sum[i, j, k](A[i, j, k]) }")
        bind(s["B"], **{index: s["B"].op.reduce_axis[n] for index, n in axes.items()})
        s["B"].combine_blocks("cluster")
        with pytest.raises(tex.ScheduleError, match=words):
            tex.lower(s)

    refused("a constant number of blocks", bx=2)
    refused("along one block index", bx=0, by=1)
