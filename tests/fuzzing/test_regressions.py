"""Faults that the fuzzer has found, each in its smallest form."""

import ml_dtypes
import numpy as np
import pytest

import tex
from fuzzing.intrinsics import intrinsic
from support.automatic import schedule_of
from support.schedules import bind, check, normal, scheduled
from tex import te

DOUBLE = "def f(X: f32[N]) -> Y { Y[i] = X[i] * 2 }"


def test_a_predicate_can_be_the_first_step_to_name_an_axis():
    fn, s = scheduled(DOUBLE)
    s["Y"].set_store_predicate(s["Y"].op.axis[0].var >= 0)
    scope = {}
    exec(s.script(), scope)
    assert str(tex.lower(scope["schedule"](fn))) == str(tex.lower(s))
    assert (tex.build(s)(normal(5)) == normal(5) * 2).all()


def test_a_variable_from_elsewhere_is_refused_at_its_step():
    _, s = scheduled(DOUBLE)
    with pytest.raises(tex.ScheduleError, match="stranger is no size, axis or thread") as caught:
        s["Y"].set_store_predicate(te.var("stranger") < 3)
    assert "stranger" in caught.value.span.text
    assert not s.trace.steps


def test_a_bound_on_a_size_survives_an_assumed_divisor(gpu_run):
    _, s = scheduled("def f(X: f32[N]) -> Y { T[i < (N + 1) // 2] = X[2 * i]; Y = sum[i](T[i]) }")
    s.assume(s.size("N") <= 20, s.size("N") % 3 == 0)
    block = s["Y"].fuse()
    bind(s["Y"], bx=block)
    s["T"].compute_at(s["Y"], block)
    check(gpu_run, s, normal(9))


def test_a_full_tile_does_not_part_the_threads_of_a_shuffle(gpu_run):
    _, s = scheduled(
        "def f(X: f32[37, 32]) -> Y { T[i] = sum[k](X[i, k]); Y[j < 37] = T[0] + X[j, 0] }"
    )
    thread, inner = s["Y"].split(s["Y"].op.axis[0], factor=4)
    bind(s["Y"], tx=thread)
    s["Y"].unroll(inner)
    s["T"].compute_at(s["Y"], inner)
    bind(s["T"], tx=s["T"].op.reduce_axis[0])
    check(gpu_run, s, normal(37, 32))


def test_a_tile_that_would_reorder_a_scan_leaves_no_split_behind():
    _, s = scheduled("def f(X: f32[8]) -> Y { Y[i] = cumsum[i](X[i]) }")
    halves = s["Y"].split(s["Y"].op.axis[0], factor=4)
    before = str(s)
    with pytest.raises(tex.ScheduleError, match="tile on stage Y: a scan has to run"):
        s["Y"].tile(*halves, 2, 2)
    assert str(s) == before


def test_the_rounds_of_persistent_blocks_can_keep_running_values(gpu_run):
    _, s = scheduled("def f(X: f32[7, 4]) -> Y { Y[i] = max[j](X[i, j] - 9) + 1 }")
    stage = s["Y.max0"]
    rounds = stage.persist(stage.op.axis[0], te.thread_axis("blockIdx.x"), 2)
    stage.reorder(stage.op.reduce_axis[0], rounds)
    bind(stage, tx=stage.op.reduce_axis[0])
    bind(s["Y"], tx=s["Y"].op.axis[0])
    check(gpu_run, s, normal(7, 4))


def test_a_scalar_can_share_the_kernel_of_a_formula_with_a_short_last_axis():
    fn = tex.parse("""def f(X: f32[N], s: f32[3]) -> (Y, t) {
        Y[i, c] = X[i] * s[c]; t = s[0] + 1
    }""")
    assert len(fn.specialize(N=33000).plan().kernels) == 1


@pytest.mark.parametrize("engine", ["cp.async", "tma"])
def test_a_double_buffer_cannot_share_its_loop_with_an_asynchronous_copy(engine):
    _, s = scheduled("""def f(A: bf16[64, 256], B: bf16[256, 16]) -> C {
        C[i, j] = sum[k](A[i, k] * B[k, j])
    }""")
    total = s[s.cache_write(s["C"], "local")]
    copied, buffered = (s[s.cache_read(name, "shared", [total])] for name in "AB")
    bind(s["C"], bx=s["C"].op.axis[0])
    total.compute_at(s["C"], s["C"].op.axis[0])
    outer, _ = total.split(total.op.reduce_axis[0], factor=64)
    copied.compute_at(total, outer)
    copied.copy_with(engine)
    buffered.compute_at(total, outer)
    buffered.double_buffer()
    with pytest.raises(tex.ScheduleError, match="asynchronous copies are computed at the same"):
        tex.lower(s, target="cuda -arch=sm_90a")


def test_an_output_that_is_recomputed_elsewhere_keeps_its_registers_to_itself(gpu_run):
    fn = tex.parse("""def f(X: f32[32]) -> (A, B) {
        A[i] = X[i] * 2
        B[i < 32] = A[31 - i] + A[i] - max[k](X[k])
    }""")
    check(gpu_run, schedule_of(fn, [normal(32)]), normal(32))


def test_an_axis_that_picks_a_range_stays_outside_it_on_a_cpu():
    fn = tex.parse("""def f(X: f32[9000, N], at: i32[4]) -> (top, Y) {
        top[i] = max[k](X[i, k])
        Y[i, j < 3] = sum[at[j] <= k < at[j + 1]](X[i, k] + 1)
    }""")
    inputs = np.broadcast_to(normal(9000, 1), (9000, 8)), np.int32([0, 3, 3, 8])
    check(lambda s, *each: tex.build(s)(*each), schedule_of(fn, inputs, "cpu"), *inputs)


def test_a_tile_that_is_one_column_wide_is_not_transposed():
    fn = tex.parse("def f(X: f32[M, N], Z: f32[M]) -> Y { Y[j < 1, i] = X[i, j] * Z[i] }")
    inputs = normal(3000, 40), normal(3000)
    s = schedule_of(fn, inputs, "cpu")
    assert "cache_read" not in s.script()
    check(lambda s, *each: tex.build(s)(*each), s, *inputs)


def test_a_fraction_that_goes_through_an_integer_loses_its_sign():
    fn = tex.parse("def f(X: f32[N]) -> Y { Y[i] = f32(i64(X[i])) }")
    assert not np.signbit(fn(np.float32([-0.5, -1e-30, -0.0, np.nan] * 9))).any()


def test_nan_fails_both_tests_of_a_reducer_that_breaks_ties():
    def better(a, b):
        keeps = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return [te.if_then_else(keeps, a[n], b[n]) for n in (0, 1)]

    x, k = te.placeholder((5, 40), "float32"), te.reduce_axis((0, 5))
    fold = te.comm_reducer(better, lambda *types: (-1, te.min_value(types[1])))
    fn = tex.function([x], list(te.compute((40,), lambda i: fold((k, x[k, i]), axis=k))))
    places, values = fn(np.float32([[np.nan], [5], [2], [9], [1]]).repeat(40, 1))
    assert (places.tolist(), values.tolist()) == ([3] * 40, [9] * 40)


def test_a_recurrence_stays_out_of_the_cell_of_another(gpu_run):
    fn = tex.parse("""def f(X: f32[T, N]) -> B {
        A[t < T, i < N] = X[t, i] - (A[t - 1, i] if t >= 1 else 1)
        B[t < T, i < N] = A[t, i] + max[k < N](B[t + 1, k] if t < T - 1 else 1)
    }""")
    check(gpu_run, schedule_of(fn, [normal(3, 4)]), normal(3, 4))


def test_a_cached_limit_of_a_range_is_read_only_where_it_is_set():
    fn, s = scheduled("""def f(X: f32[M, N], at: i32[G + 1]) -> Y {
        Y[i < M, j < G] = max[at[j] <= k < at[j + 1]](X[i, k], init=-9)
    }""")
    s.cache_write("Y", "local")
    s.cache_read("at", "local", ["Y.local"])
    i, j = s["Y"].op.axis
    outer, inner = s["Y"].split(j, factor=4)
    s["Y"].reorder(outer, i, inner)
    s["Y.local"].compute_at(s["Y"], s["Y"].split(i, factor=2)[1])
    s["at.local"].compute_at(s["Y"], outer)
    inputs = normal(1, 17), np.arange(10, dtype="int32")
    lowered = tex.lower(s, target="cpu")
    assert (tex.build(lowered, target="sim")(*inputs) == tex.reference(fn, *inputs)).all()


@pytest.mark.parametrize(
    "body",
    [
        "Y[i, j < 16] = cumsum[j](X[i, j // 4] * f32(j % 4), reverse=true)",
        "Y[i, j < 16] = X[i, j % 4] + uniform(5, i, j) - (Y[i, j + 1] if j < 15 else 0)",
    ],
)
def test_the_digits_of_an_axis_that_runs_backwards(body):
    fn, s = scheduled(f"def f(X: f32[N, 4]) -> Y {{ {body} }}")
    s["Y"].split(s["Y"].op.axis[1], factor=4)
    x = normal(3, 4)
    np.testing.assert_allclose(tex.build(s, target="cpu")(x), tex.reference(fn, x), 1e-5, 1e-5)


@pytest.mark.parametrize("update", ["X[i] += D[i]", "old[i] = X[i] * 2; X[i] = old[i] + D[i]"])
def test_threads_that_only_help_to_copy_do_not_race_with_an_update_in_place(update):
    fn, s = scheduled(f"def f(mut X: f32[8], D: f32[8]) -> Y {{ {update}; Y[i] = X[i] % 5 }}")
    copy = s[s.cache_read("D", "shared", ["X.update0"])]
    reader = s["X.update0" if "old" in update else "Y"]
    outer, inner = reader.split(reader.op.axis[0], factor=4)
    s["old" if "old" in update else "X.update0"].compute_at(reader, inner)
    copy.compute_at(reader, outer)
    copy.bind(copy.op.axis[0], te.thread_axis("threadIdx.x"))
    if "old" in update:
        s["Y"].bind(s["Y"].op.axis[0], te.thread_axis("threadIdx.x"))
    found, expected = normal(8), normal(8)
    result = tex.build(s, target="sim")(found, normal(8, seed=1))
    np.testing.assert_array_equal(result, tex.reference(fn, expected, normal(8, seed=1)))
    np.testing.assert_array_equal(found, expected)


def test_an_output_is_not_left_to_a_loop_that_might_never_run():
    _, s = scheduled("""def f(X: f32[N], steps: size) -> (T, Y) {
        T[i] = 2 * X[i]; Y[i] = X[i]
        for t < steps { Y[i] += T[i] }
    }""")
    s["T"].compute_at(s["Y.update0"], s["Y.update0"].op.axis[0])
    with pytest.raises(tex.ScheduleError, match="it is an output, and the `for` loop"):
        tex.lower(s)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (
            """S[i, j] = sum[k](X[i, j, k]); P[i, j] = min[k](X[i, j, k] * S[i, j], init=2)
            T[i, j, l] = (X[i, j, l] - S[i, j]) * P[i, j]
            U[i < L, j, l] = max[j < k <= i](T[k, j, l], init=2)
            V[i, j, l < N] = min[l // 4 * 4 <= k <= l](U[i, j, k], init=-3)
            Y[i < L, j, l] = argmax[k <= i](V[k, j, l])""",
            (31, 3001, 0),
        ),
        ("S[l] = sum[i, j](X[i, j, l]); Y[l < N] = max[1 < k <= l](S[k], init=-3)", (6, 4, 1)),
    ],
)
def test_ranges_without_a_term_can_be_priced(body, shape):
    fn, x = tex.parse(f"def f(X: f32[L, M, N]) -> Y {{ {body} }}"), normal(*shape)
    np.testing.assert_array_equal(fn.build_for(x, target="sim")(x), tex.reference(fn, x))


def test_zero_less_a_value_that_is_never_negative_is_a_positive_zero(run):
    fn = tex.parse("""def f(X: f32[N], Z: f64[N]) -> (A, B, C, D) {
        A[i] = 0 - abs(X[i]); B[i] = 0 - f32(i32(X[i])); C[i] = -abs(Z[i]) + 0
        D[i] = 0 - f32(X[i] > 1)
    }""")
    assert not np.signbit(run(fn, np.zeros(37, "float32"), np.zeros(37))).any()


def test_a_hand_written_copy_keeps_an_infinity_of_8_bits():
    _, s = scheduled("def f(X: f8e5m2[4]) -> R { R[i] = X[i] }")
    s["R"].tensorize(
        s["R"].split(s["R"].op.axis[0], factor=2)[1], intrinsic("copy", 2, "float8_e5m2")
    )
    x = np.array([np.inf, -np.inf, 57344, 1], ml_dtypes.float8_e5m2)
    assert tex.build(s, target="cpu")(x).tobytes() == x.tobytes()
