"""What `fn.plan` and `texc plan` say, and the warnings and refusals that come with a plan."""

from types import SimpleNamespace

import numpy as np
import pytest

import tex
from tex.cli.main import main

SOFTMAX = """
def softmax(X: f32[M, N]) -> Y {
  peak[i] = max[j](X[i, j])
  total[i] = sum[j](exp(X[i, j] - peak[i]))
  Y[i, j] = exp(X[i, j] - peak[i]) / total[i]
}
"""
# The scan of a table of pairs has to be stored, however small the arguments are.
PAIR_SCAN = """
def pair_scan(x: f32[N]) -> y {
  running[i, j] = cumsum[j](x[i] * x[j])
  y[i] = sum[j](running[i, j] * running[j, i])
}
"""


def outline(*shape):
    return SimpleNamespace(shape=shape, dtype="float32")


def test_a_plan_lists_the_kernels_with_their_traffic():
    plan = tex.parse(SOFTMAX).plan(outline(8192, 4096))
    (kernel,) = plan.kernels
    assert (kernel.stages, kernel.strategy) == (("peak", "total", "Y"), "resident rows")
    assert (kernel.bytes, kernel.bound) == (2 * 4 * 8192 * 4096, "memory")
    assert 80e-6 < plan.seconds < 110e-6
    assert (plan.workspace_bytes, plan.notes) == (0, ())


def test_a_plan_says_why_a_tensor_is_stored():
    plan = tex.parse(PAIR_SCAN).plan(outline(4096))
    assert plan.workspace_bytes >= 4 * 4096**2
    assert any(note.startswith("running is stored, in 64") for note in plan.notes)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("h[b] = 0.9 * h[B - 1 - b] + X[b, t]; Y[b, t] = h[b]", "a recurrence, as in"),
        ("h[b] = sqrt(h[b] ** 2 + X[b, t] ** 2)", "faster as a `sum`"),
    ],
)
def test_a_plan_says_how_to_spell_a_slow_loop(body, advice):
    fn = tex.parse(f"""def f(X: f32[B, N]) -> (h, Y) {{
        h[b < B] = 0.0; Y[b < B, t < N] = 0.0
        for t < N {{ {body} }}
    }}""")
    assert advice in fn.plan(outline(4096, 8192)).notes[0]


def test_a_plan_needs_examples_or_fixed_sizes():
    with pytest.raises(tex.ArgumentError, match="M"):
        tex.parse(SOFTMAX).plan()


def test_a_plan_takes_the_default_of_a_size():
    head = tex.parse("def head(X: f32[N], count: size = 64) -> Y { Y[i < count] = X[i] }")
    assert head.specialize(N=100).plan().kernels == head.plan(outline(100)).kernels


def test_a_plan_says_that_a_product_in_a_table_misses_the_tensor_cores():
    best = tex.parse("""def best(Q: f32[M, D], K: f32[N, D]) -> Y {
        Y[i] = max[j](sum[d](Q[i, d] * K[j, d]))
    }""")
    plan = best.plan(outline(16384, 64), outline(16384, 64))
    assert "table" in plan.kernels[0].strategy
    assert "misses the tensor cores" in plan.notes[0]


def test_the_command_prints_the_plan(tmp_path, capsys):
    (path := tmp_path / "softmax.tex").write_text(SOFTMAX)
    assert main(["plan", str(path), "--size", "M=64", "--size", "N=512"]) == 0
    expected = tex.parse(SOFTMAX).plan(outline(64, 512))
    assert capsys.readouterr().out == f"{expected}\n"


def test_a_temporary_that_cannot_fit_is_warned_of_and_refused():
    with (
        pytest.warns(tex.TexWarning, match="running is stored"),
        pytest.raises(tex.ArgumentError, match=r"the largest is running, with 64(\.0)? TiB"),
    ):
        tex.parse(PAIR_SCAN)(np.zeros(2**22, "float32"))


def test_a_result_of_rank_0_beside_a_transposition():
    both = tex.parse("def both(X: f32[M, N], a: f32[]) -> (Y, b) { Y[j, i] = X[i, j]; b = 2 * a }")
    plan = both.plan(outline(64, 64), outline())
    assert {name for kernel in plan.kernels for name in kernel.stages} == {"Y", "b"}
