"""Reductions that are factored, or spread over threads and blocks."""

import numpy as np
import pytest

import tex
from support.schedules import bind, check, normal, scheduled, spread
from tex import te


def rows(reducer, dtype="f32"):
    return scheduled(f"def f(A: {dtype}[M, N]) -> B {{ B[i] = {reducer}[k](A[i, k]) }}")[1]


def on_one_thread(run, s):
    for stage in s.stages if run.on_gpu else ():
        if stage.leaf_iter_vars and stage.site is None and not stage.bindings:
            bind(stage, bx=stage.fuse())


def test_factoring_twice_counts_every_term(run):
    _, s = scheduled("def f(A: f32[129]) -> B { B = sum[k](A[k]) }")
    first = s.rfactor("B", s["B"].split(s["B"].op.reduce_axis[0], factor=8)[1])
    second = s.rfactor(first, s[first].split(s[first].op.reduce_axis[0], factor=2)[1])
    assert (first.name, first.shape, second.name, second.shape) == ("B.rf", (8,), "B.rf.rf", (2, 8))
    on_one_thread(run, s)
    assert run(s, np.ones(129, "float32")) == 129


@pytest.mark.parametrize("reducer", ["max", "argmin", "mean"])
def test_factored_partials_are_not_rounded(run, reducer):
    s = rows(reducer, "f16")
    s.rfactor("B", s["B"].split(s["B"].op.reduce_axis[0], nparts=4)[0], factor_axis=-1)
    assert s["B.rf"].op.output(s["B.rf"].op.num_outputs - 1).dtype == "float32"
    on_one_thread(run, s)
    check(run, s, -abs(normal(3, 9, dtype="float16")), tolerance=1e-3)


@pytest.mark.parametrize("reducer", ["sum", "max", "argmax"])
@pytest.mark.parametrize(
    ("threads", "per_block", "index", "shuffles"),
    [
        (11, 1, "x", 0),
        (26, 16, "x", 0),
        (8, 3, "x", 3),
        (96, 2, "x", 5),
        (224, 1, "x", 8),
        (5, 32, "y", 0),
    ],
)
def test_any_block_shape(gpu_run, reducer, threads, per_block, index, shuffles):
    s = rows(reducer)
    block, row = s["B"].split(s["B"].op.axis[0], factor=per_block)
    _, thread = s["B"].split(s["B"].op.reduce_axis[0], factor=threads)
    bind(s["B"], bx=block, **{f"t{index}": thread, "ty" if index == "x" else "tx": row})
    assert str(tex.lower(s)).count("shuffle_xor") == shuffles * (1 + (reducer == "argmax"))
    for length in (1, threads, 300):
        check(gpu_run, s, -abs(normal(17, length)))


def test_nan_wins_across_threads(gpu_run):
    for reducer, expected in [("max", np.nan), ("argmin", 1)]:
        s = rows(reducer)
        bind(s["B"], bx=s["B"].op.axis[0], tx=s["B"].split(s["B"].op.reduce_axis[0], factor=4)[1])
        values = np.array([[8, np.nan, 3, 1, 5]], "float32")
        np.testing.assert_array_equal(gpu_run(s, values), [expected])


def test_the_classic_cross_thread_recipe(gpu_run):
    s = rows("sum")
    partials = s.rfactor("B", s["B"].split(s["B"].op.reduce_axis[0], factor=16)[1])
    block, row = s["B"].split(s["B"].op.axis[0], factor=32)
    bind(s["B"], bx=block, ty=row)
    tx = te.thread_axis("threadIdx.x")
    s["B"].bind(s["B"].op.reduce_axis[0], tx)
    s[partials].compute_at(s["B"], s["B"].op.reduce_axis[0])
    s["B"].set_store_predicate(tx.var.equal(0))
    check(gpu_run, s, normal(45, 70))
    s["B"].set_store_predicate(tx.var.equal(16))
    with pytest.raises(tex.ScheduleError, match="set_store_predicate on stage B"):
        tex.lower(s)


def test_a_start_value_counts_once(gpu_run):
    _, s = scheduled("def f(A: f32[M, N]) -> B { B[i] = sum[k](A[i, k], init=A[i, 0]) }")
    _, thread = s["B"].split(s["B"].op.reduce_axis[0], factor=64)
    bind(s["B"], bx=s["B"].op.axis[0], tx=thread)
    check(gpu_run, s, normal(3, 100))


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_blocks_combine_by_atomics(gpu_run, reducer):
    s = rows(reducer)
    outer, lane = s["B"].split(s["B"].op.reduce_axis[0], factor=4)
    s["B"].vectorize(lane)
    spread(s["B"], outer)
    bind(s["B"], by=s["B"].op.axis[0])
    with pytest.raises(tex.ScheduleError, match="bind on stage B: the reduce axis k.outer.outer"):
        tex.lower(s)
    s["B"].combine_blocks("atomic")
    check(gpu_run, s, -abs(normal(3, 1001)))


def test_atomics_cannot_finish_a_mean():
    s = rows("mean")
    spread(s["B"], s["B"].op.reduce_axis[0])
    s["B"].combine_blocks("atomic")
    with pytest.raises(tex.ScheduleError, match="rounded or divided"):
        tex.lower(s)


def test_a_cpu_cannot_vectorize_a_reduce_axis():
    s = rows("sum")
    s["B"].vectorize(s["B"].split(s["B"].op.reduce_axis[0], factor=4)[1])
    with pytest.raises(tex.ScheduleError, match=r"vectorize on stage B: .* reduce axis k\.inner"):
        tex.build(s, target="cpu")


def custom(combine, identity, sources):
    a = te.placeholder((4, 50), name="A")
    k = te.reduce_axis((0, 50), name="k")
    reducer = te.comm_reducer(combine, identity)
    b = te.compute((4,), lambda i: reducer(sources(a[i, k], k), axis=k), name="B")
    return te.create_schedule(tex.function([a], list(b) if isinstance(b, tuple | list) else [b]))


@pytest.mark.parametrize(
    "step",
    [lambda s, k: s.rfactor("B", k), lambda s, k: bind(s["B"], tx=k)],
    ids=["rfactor", "bind"],
)
def test_a_reducer_that_is_not_associative_is_not_regrouped(step):
    s = custom(lambda x, y: x + y * y, lambda t: te.const(0, t), lambda x, _: x)
    outer, inner = s["B"].split(s["B"].op.reduce_axis[0], factor=8)
    s["B"].reorder(inner, outer)
    with pytest.raises(tex.ScheduleError, match=r"on stage B: it would regroup .* k\.inner"):
        step(s, inner)


def test_a_reducer_that_depends_on_order_is_not_reordered():
    s = custom(lambda x, y: x * 0.5 + y, lambda t: te.const(0, t), lambda x, _: x)
    outer, inner = s["B"].split(s["B"].op.reduce_axis[0], factor=8)
    with pytest.raises(tex.ScheduleError, match="it would reorder"):
        s["B"].reorder(inner, outer)


def test_an_argmax_without_a_tie_break_is_legal(gpu_run):
    s = custom(
        lambda x, y: tuple(te.if_then_else(x[1] >= y[1], x[n], y[n]) for n in range(2)),
        lambda t0, t1: (te.const(-1, t0), te.min_value(t1)),
        lambda x, k: (k.var, x),
    )
    bind(s["B"], bx=s["B"].op.axis[0], tx=s["B"].split(s["B"].op.reduce_axis[0], factor=16)[1])
    check(gpu_run, s, -abs(normal(4, 50)))
