from functools import partial

import numpy as np
import pytest

import tex
from support.agreeing import check_call, check_error, normal
from tex import te

HEAT = """def f(U: f32[M, N], steps: size) -> V {
    V[i, j] = U[i, j]
    for t < steps {
        V[i, j] = ((V[i - 1, j] + V[i + 1, j] + V[i, j - 1] + V[i, j + 1]) / 4
                   if 0 < i < M - 1 and 0 < j < N - 1 else V[i, j])
    }
}"""
HEAT_IN_PLACE = """def f(mut V: f32[M, N], steps: size) {
    for t < steps {
        V[0 < i < M - 1, 0 < j < N - 1] = (
            V[i - 1, j] + V[i + 1, j] + V[i, j - 1] + V[i, j + 1]) / 4
    }
}"""


def relax(V, steps):
    for _ in range(steps):
        V[1:-1, 1:-1] = (V[:-2, 1:-1] + V[2:, 1:-1] + V[1:-1, :-2] + V[1:-1, 2:]) / 4


def heat(U, steps):
    relax(V := U.copy(), steps)
    return V


def test_heat(run):
    for steps in (0, 3, 4):
        check_call(run, HEAT, [normal(9, 12), steps], heat)
    check_call(run, HEAT_IN_PLACE, [normal(9, 12), 3], relax)


def test_a_loop_holds_two_versions_and_its_code_does_not_grow():
    kernel = tex.build(tex.parse(HEAT), target="cpu")
    assert len(kernel.executable_for().plan.workspaces) == 1
    short, long = (
        str(tex.lower(te.create_schedule(tex.parse(HEAT).specialize(steps=n)))) for n in (10, 98)
    )
    assert len(short) == len(long)


def factor(A):
    for t in range(len(A)):
        A[t + 1 :, t] /= A[t, t]
        A[t + 1 :, t + 1 :] -= np.outer(A[t + 1 :, t], A[t, t + 1 :])


def test_ranges_and_subscripts_use_the_counter(run):
    text = """def f(mut A: f32[N, N]) {
        for t < N {
            A[t < i < N, t] = A[i, t] / A[t, t]
            A[t < i < N, t < j < N] -= A[i, t] * A[t, j]
        }
    }"""
    check_call(run, text, [normal(6, 6) + 5 * np.eye(6, dtype="f")], factor)
    assert not tex.build(tex.parse(text), target=run.target).executable_for().plan.workspaces


def test_temporaries_whose_shape_changes(run):
    text = """def f(X: f32[N]) -> Y {
        Y[i < N] = 0.0
        for t < N {
            head[i <= t] = X[i] * t
            peak = max[i](head[i])
            Y[t] = sum[i](head[i] - peak)
        }
    }"""
    check_call(
        run,
        text,
        [normal(5)],
        lambda X: np.float32([(X[: t + 1] - X[: t + 1].max()).sum() * t for t in range(5)]),
    )


def nested(X, n):
    Y, total = X.copy(), 0.0
    for t in range(n):
        acc = np.ones_like(X)
        for u in range(t):
            acc = np.roll(acc, -1) + Y * u
        old = Y.copy()
        Y = np.roll(Y, 1) + acc / 4
        Y[0] += old[1]
        total += Y.sum()
    return Y, total


def test_nested_loops_with_several_states(run):
    text = """def f(X: f32[N], n: size) -> (Y, total) {
        Y[i] = X[i]
        total = 0.0
        for t < n {
            acc[i < N] = 1.0
            for u < t { acc[i] = acc[(i + 1) % N] + Y[i] * u }
            old[i] = Y[i]
            Y[i] = Y[(i - 1) % N] + acc[i] / 4
            Y[0] += old[1]
            total += sum[i](Y[i])
        }
    }"""
    check_call(run, text, [normal(7), 5], nested, 1e-4)


def test_what_was_computed_before_a_loop_keeps_its_value(run):
    text = """def step(mut V: f32[N], by: f32[N]) { V[i] += by[N - 1 - i] }
    def f(X: f32[N]) -> (Y, Z) {
        Y[i] = X[i] + 1
        twice[i] = Y[i] * 2
        for t < 3 { step(Y, twice); step(X, Y) }
        Z[i] = twice[i] + X[i]
    }"""

    def model(X):
        Y, X = X + 1, X.copy()
        twice = Y * 2
        for _ in range(3):
            Y = Y + twice[::-1]
            X += Y[::-1]
        return Y, twice + X

    check_call(run, text, [normal(6)], model)


def test_sizes_are_checked_for_every_iteration():
    fn = tex.parse("def f(mut Y: f32[N], n: size) { for t < n { Y[t] += 1 } }")
    Y = np.zeros(3, "f")
    with pytest.raises(tex.ArgumentError, match="out of range"):
        fn(Y, 4)
    assert not Y.any()


def test_stages_of_a_loop_cannot_share_a_kernel_with_others():
    text = "def f(X: f32[N]) -> (Y, Z) { Y[i] = X[i]; Z[i] = -X[i]; for t < 2 { Y[i] *= 2 } }"
    s = te.create_schedule(tex.parse(text))
    s["Z"].compute_with(s["Y.update0"], s["Y.update0"].op.axis[0])
    with pytest.raises(tex.ScheduleError, match="same `for` loops"):
        tex.lower(s)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for t §in range(3) { Y[i] += 1 }", "`for t < steps { ... }`"),
        ("for 1 <= §t < 3 { Y[i] += 1 }", "starts at 0"),
        ("for §t { Y[i] += 1 }", "its range"),
        ("for t < §at[0] { Y[i] += 1 }", "cannot depend on data"),
        ("for §N < 3 { Y[i] += 1 }", "has a meaning already"),
        ("for t < 3 { Z[i] = X[i] }; Y[i] += §Z[i]", "lasts one iteration"),
        ("for t < 3 { Y[i] += 1 }; Y[i] += §t", "unknown name `t`"),
        ("for t < 3 { §t = 1 }", "already"),
        ("for t < 3 {\nY[i] = 1 +§\n}", "expected an expression"),
        ("for t < 3 { Y[0] = §max[k < t](X[k]) }", "init="),
    ],
)
def test_misuse(body, words):
    check_error(f"def f(X: f32[N], at: i32[N]) -> Y {{ Y[i] = X[i]; {body} }}", words)


def test_a_loop_whose_elements_need_only_themselves_folds_into_a_stage():
    fn = tex.parse("""def f(C: f32[N], steps: size) -> (Z, count) {
        Z[i] = C[i]
        count[i < N] = i32(0)
        for t < steps {
            next[i] = Z[i] * Z[i] + C[i]
            count[i] += i32(t) if abs(Z[i]) < 2 else 0
            Z[i] = clamp(next[i], -3, 3)
        }
    }""")
    s = te.create_schedule(fn)
    s.fold_loop("for.t")
    assert "Z.state0" not in str(tex.lower(s))
    for steps in (0, 5):
        found = tex.build(s.copy(), target="cpu")(normal(9), steps)
        np.testing.assert_allclose(found, tex.reference(fn, normal(9), steps), 1e-5)


def test_a_loop_in_which_elements_need_their_neighbours_does_not():
    text = """def f(mut V: f32[N]) { for t < 3 { V[i] = V[(i + 1) % N] } }"""
    with pytest.raises(tex.ScheduleError, match="its own last value"):
        te.create_schedule(tex.parse(text)).fold_loop("for.t")


@pytest.mark.parametrize(
    "body",
    [
        "Y[n, i, j] += 0.1 * sin(Y[n, j, (i + 1) % D]) * t",
        "r[n, i] = sum[j](exp(Y[n, i, j])); Y[n, i, j] = Y[n, i, j] / r[n, i]",
        "Y[n, i, 0] -= sin(Y[n, i, 1]); Y[n, 1, j] = max[k](Y[n, k, j]) if t > 0 else X[n, j, j]",
    ],
)
def test_a_loop_over_short_vectors_keeps_them_in_registers(run, body):
    fn = tex.parse(f"""def f(mut Y: f32[N, D, D], X: f32[N, D, D], steps: size) {{
        for t < steps {{ {body} }}
    }}""")
    y, x = normal(2, 10, 3, 3)
    assert "fold_loop" in tex.auto_schedule(fn, y, x, 4, target=run.target).script()
    for steps in (0, 4):
        check_call(run, fn, [y, x, steps], partial(tex.reference, fn), 1e-4)
