"""Loops that keep a row of each iteration, or add them up, become recurrences and sums."""

from functools import partial

import numpy as np
import pytest

import tex
from support.agreeing import check_call, normal
from support.automatic import outline, schedule_of
from support.schedules import scheduled

START = "h[b] = first[b]; g[b < B] = 1.0; Y[b, t] = X[b, t] / 2"
# The results, the loop, and what follows it.
LOOPS = {
    "moving average": ("Y", "for t < T { h[b] = 0.9 * h[b] + X[b, t]; Y[b, t] = h[b] }"),
    "and its last state": ("(h, Y)", "for t < T { h[b] = tanh(h[b] + X[b, t]); Y[b, t] = h[b] }"),
    "the state before": ("Y", "for t < T { Y[b, t] += h[b]; h[b] = max(h[b], X[b, t]) }"),
    "backwards": ("Y", "for t < T { h[b] = X[b, T - 1 - t] - h[b]; Y[b, T - 1 - t] = h[b] }"),
    "rows in place": ("Y", "for t < T - 2 { Y[b, t + 2] += 0.5 * Y[b, t] - 0.1 * Y[b, t + 1] }"),
    "a row not yet written": ("Y", "for t < T - 1 { Y[b, t] = Y[b, t + 1] - Y[b, t] }"),
    "guarded rows": ("Y", "for t < T { Y[b, t - 1] = X[b, t] where t > 0 and X[b, t] > 0 }"),
    "two states": (
        "(Y, g, h)",
        "for t < T { g[b] -= 0.1 * sin(h[b]); h[b] += 0.1 * g[b]; Y[b, t] = h[b] * g[b] }",
    ),
    "a sum over the state": (
        "Y",
        "for t < T { h[b] = 0.5 * h[b] + X[b, t]; Y[b, t] = sum[k <= b](h[k] * h[b]) }",
    ),
    "a reader": (
        "(Z, h)",
        "for t < T { h[b] *= cos(X[b, t]); Y[b, t] = h[b] }; Z[b, t] = Y[b, t] - h[b]",
    ),
    "an update": ("Y", "for t < T { h[b] += X[b, t]; Y[b, t] = h[b] }; Y[0, t] = 3"),
    "two records": ("(Y, Z)", "for t < T { h[b] += X[b, t]; Y[b, t] = h[b]; Z[b, t] = h[b] }"),
    "sums": ("(h, g)", "for t < T { h[b] -= X[b, t] ** 2; g[b] max= X[b, t] where t != 1 }"),
    "a product": ("P", "for t < T { P[a, b] += X[a, t] * X[b, t] }"),
}


def program(results, body):
    others = "Z[b < B, t < T] = 0.0" if "Z[b, t] = h" in body else "P[a < B, b < B] = 0.0"
    return f"def f(X: f32[B, T], first: f32[B]) -> {results} {{ {START}; {others}; {body} }}"


@pytest.mark.parametrize("name", LOOPS)
def test_the_step_keeps_the_results(name):
    fn, s = scheduled(program(*LOOPS[name]))
    s.expand_loop("for.t")
    kernel = tex.build(s, target="cpu")
    for length in (9, 2, 1, 0):
        inputs = normal(3, length), normal(3)
        both = kernel(*inputs), tex.reference(fn, *inputs)
        for found, expected in zip(*both, strict=True) if "," in LOOPS[name][0] else [both]:
            np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["moving average", "two states", "a reader", "a product"])
def test_automatic_schedules_take_it(run, name):
    fn, inputs = tex.parse(program(*LOOPS[name])), [normal(5, 70), normal(5)]
    assert "expand_loop" in tex.auto_schedule(fn, *inputs, target=run.target).script()
    check_call(run, fn, inputs, partial(tex.reference, fn), 1e-4)


def test_the_empty_loop_costs_neither_a_kernel_nor_memory():
    fn, target = tex.parse(program(*LOOPS["moving average"])), "cuda -arch=sm_90a"
    inputs = outline(10**5, 512), outline(10**5)
    assert len(fn.build_for(*inputs, target=target).resources) == 1
    assert '"global"' not in str(tex.lower(tex.auto_schedule(fn, *inputs, target=target)))


def test_a_loop_stays_if_all_its_states_would_have_to_be_stored():
    fn = tex.parse("""def f(X: f32[N], steps: size) -> E {
        x[i] = X[i]; E[t < steps] = 0.0
        for t < steps { x[i] = 3.7 * x[i] * (1 - x[i]); E[t] = mean[i](x[i]) }
    }""")
    assert "expand_loop" not in schedule_of(fn, [outline(10**4), 1000]).script()


@pytest.mark.parametrize(
    "body",
    [
        "for t < T { h[b] = h[(b + 1) % B]; Y[b, t] = h[b] }",
        "for t < T { h[b] = sum[k](h[k]) * X[b, t]; Y[b, t] = h[b] }",
        "for t < T { Y[b, t] = Y[b, t // 2] + 1 }",
        "for t < T { for u < 2 { Y[b, t] += 1 } }",
    ],
)
def test_refusals(body):
    _, s = scheduled(program("Y", body))
    before = s.script()
    with pytest.raises(tex.ScheduleError, match="only its own earlier values"):
        s.expand_loop("for.t")
    assert s.script() == before
