"""The steps that change formulas: `inline_into` and `merge_exponentials`."""

import ml_dtypes
import numpy as np
import pytest

import tex
from support.schedules import bind, check, normal, scheduled

SHARED = """def f(A: T[N]) -> (B, C, D) {
    B[i] = A[i] / 3;  C[i < N] = B[N - 1 - i] * 3 - A[N - 1 - i];  D[i] = sum[k](B[k]) + B[i]
}"""
SUMS = """def f(X: T[M, N]) -> (P, S) {
    P[i] = max[k](X[i, k])
    S[i] = sum[k](exp(X[i, k] - P[i]))
}"""


def typed(text, dtype="f32"):
    return scheduled(text.replace("T[", f"{dtype}["))[1]


def on_blocks(run, s):
    for stage in s.stages if run.on_gpu else ():
        if stage.leaf_iter_vars and not stage.inlined and not stage.bindings:
            bind(stage, bx=stage.op.axis[0] if stage.op.axis else stage.fuse())
    return s


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_only_the_named_reader_gets_the_formula_with_its_rounding(run, dtype):
    s = typed(SHARED, dtype)
    s.inline_into("B", "C")
    dump = str(tex.lower(s))
    assert "B[" not in dump.partition("produce C")[2].partition("produce")[0]
    assert "B[" in dump.partition("produce D")[2]
    check(run, on_blocks(run, s), normal(9, dtype=dtype))


def test_a_subscript_from_data_is_still_checked(run):
    _, s = scheduled("""def f(A: f32[N], ids: i32[K]) -> (B, C) {
        B[i < 4] = i * 2.0;  C[k] = B[ids[k]]
    }""")
    s.inline_into("B", ["C"])
    check(run, on_blocks(run, s), normal(9), np.array([3, 0], "int32"))
    with pytest.raises(tex.KernelFault, match="out-of-bounds"):
        run(s, normal(9), np.array([3, 4], "int32"))


@pytest.mark.parametrize(
    ("text", "tensor", "reader", "words"),
    [
        (SHARED, "A", "B", "only a plain formula"),
        (SUMS, "P", "S", "only a plain formula"),
        (SHARED, "C", "D", "D has no formula that reads C"),
        ("def f(A: T[N]) -> C { B[i] = cumsum[i](A[i]); C[i] = B[i] }", "B", "C", "plain formula"),
    ],
)
def test_what_inline_into_refuses(text, tensor, reader, words):
    with pytest.raises(tex.ScheduleError, match=words):
        typed(text).inline_into(tensor, reader)


def awkward_rows():
    rows = 30 * normal(8, 70)
    rows[0], rows[1, :40], rows[2, 40:] = -np.inf, -np.inf, -np.inf
    rows[3, 5], rows[4, [5, 60]], rows[5, 33] = np.inf, np.inf, np.nan
    rows[6] = np.sort(rows[6]) - 5000
    return rows


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float32, 1e-5), (np.float64, 1e-12), (np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3)],
)
def test_one_pass_agrees_on_infinities_and_nan(run, dtype, tolerance):
    s = typed(SUMS, np.dtype(dtype).name)
    s.merge_exponentials("S")
    online = s["S.online"]
    if run.on_gpu:
        lanes = online.split(online.op.reduce_axis[0], factor=48)[1]
        bind(online, bx=online.op.axis[0], tx=lanes)
    check(run, on_blocks(run, s), awkward_rows().astype(dtype), tolerance=tolerance)


def test_an_empty_maximum_is_still_an_error(run):
    s = typed(SUMS)
    s.merge_exponentials("S")
    with pytest.raises(tex.ArgumentError, match="is empty unless N > 0"):
        run(on_blocks(run, s), normal(2, 0))


def test_it_sees_through_the_stages_between_and_can_be_factored(run):
    s = typed("""def f(X: T[M, N]) -> Y {
        Z[i, k] = X[i, k] * 0.5;  P[i] = max[k](Z[i, k]);  E[i, k] = exp(Z[i, k] - P[i])
        S[i] = sum[k](E[i, k]);  Y[i, k] = E[i, k] / S[i]
    }""")
    s["Z"].compute_inline()
    s.merge_exponentials("S")
    s.rfactor("S.online", s["S.online"].split(s["S.online"].op.reduce_axis[0], factor=16)[1])
    assert 's.merge_exponentials("S")' in s.script()
    check(run, on_blocks(run, s), awkward_rows())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("max[k](X[i, k])", "min[k](X[i, k])"),
        ("max[k](X[i, k])", "max[k](X[i, k] * 2)"),
        ("max[k](X[i, k])", "max[k](X[i, k]) + 1"),
        ("max[k](X[i, k])", "max[k](X[i, k], init=0)"),
        ("max[k](X[i, k])", "max[k < min(N, 2)](X[i, k])"),
        ("max[k](X[i, k])", "max[1 <= k < N](X[i, k])"),
        ("P[i]))", "P[M - 1 - i]))"),
        ("P[i]))", "P[i]), init=1)"),
        ("exp(", "exp2("),
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_any_other_pair_is_refused(old, new, dtype):
    with pytest.raises(tex.ScheduleError, match=r"it is not sum\[k\]\(exp"):
        typed(SUMS.replace(old, new), dtype).merge_exponentials("S")
