"""Products with work on either side, in narrow types, in groups, and as convolutions."""

import ml_dtypes
import numpy as np
import pytest

import tex
from support.layers import AMPERE, HOPPER, TARGETS, check, drawn, outlines, strategies

SMALL = {"M": 24, "N": 40, "K": 128, "E": 3, "R": 24, "G": 1, "L": 64}
LARGE = {"M": 4096, "N": 4096, "K": 2048, "E": 8, "R": 2048, "G": 16, "L": 1024}
PLAIN = "X: bf16[M, K], W: bf16[N, K]"
PRODUCTS = {
    "a scale inside": (PLAIN, "Y[m, n] = sum[k](X[m, k] * W[n, k] * 0.125)"),
    "a negated factor": (PLAIN, "Y[m, n] = sum[k](-X[m, k] * W[n, k])"),
    "a ReLU before": (PLAIN, "Y[m, n] = sum[k](max(X[m, k], 0) * W[n, k])"),
    "a padded factor": (PLAIN, "Y[m, n] = sum[k]((X[m, k - 1] if k > 0 else 0) * W[n, k])"),
    "bf16 times i8": ("X: bf16[M, K], W: i8[N, K]", "Y[m, n] = sum[k](X[m, k] * W[n, k])"),
    "blocks on a diagonal": (
        "X: bf16[M, K], W: bf16[K, 64]",
        "Y[m, o] = sum[c](X[m, o // 64 * 64 + c] * W[o, c])",
    ),
    "a guard outside": (PLAIN, "Y[m, n] = sum[k](X[m, k] * W[n, k]) if n <= m else 0"),
    "a guard inside": (PLAIN, "Y[m, n] = sum[k](X[m, k] * W[n, k] if k <= m else 0)"),
    "a range": (PLAIN, "Y[m, n] = sum[k < min(m + 1, K)](X[m, k] * W[n, k])"),
    "wide factors": (PLAIN, "Y[m, n] = sum[k](f32(X[m, k]) * f32(W[n, k]))"),
    "a mean": (PLAIN, "Y[m, n] = mean[k](X[m, k] * W[n, k])"),
    "an update": (PLAIN, "Y[m < M, n < N] = f32(0)\nY[m, n] += f32(X[m, k]) * W[n, k]"),
    "a third factor": (f"{PLAIN}, s: bf16[K]", "Y[m, n] = sum[k](X[m, k] * s[k] * W[n, k])"),
    "a divisor for each term": (
        f"{PLAIN}, s: f32[K]",
        "t[k] = 1 + abs(s[k])\nY[m, n] = sum[k](X[m, k] * W[n, k] / t[k])",
    ),
    "both true": (PLAIN, "Y[m, n] = sum[k](i32(X[m, k] > 0 and W[n, k] > 0))"),
    "one sum in another": (
        PLAIN,
        "Y[m < M, n] = sum[t < 3](sum[k](X[m - t, k] * W[n, k]) if t <= m else 0)",
    ),
    "an f32 factor": ("X: f32[M, K], W: bf16[N, K]", "Y[m, n] = sum[k](X[m, k] * W[n, k])"),
    "a gather": (f"{PLAIN}, row: i32[R]", "Y[r, n] = sum[k](X[row[r], k] * W[n, k])"),
    "two with one epilogue": (
        f"{PLAIN}, U: bf16[N, K]",
        "Y[m, n] = bf16(sigmoid(f32(sum[k](X[m, k] * W[n, k]))) * sum[k](X[m, k] * U[n, k]))",
    ),
    "two in one sum": (
        f"{PLAIN}, U: bf16[N, K], V: bf16[M, K]",
        "Y[m, n] = sum[k]((X[m, k] * W[n, k] - V[m, k] * U[n, k] + X[m, k]) / 8)",
    ),
    "two halves of one": (
        PLAIN,
        "Z[m, n] = f32(sum[k](X[m, k] * W[n, k]))\n"
        "Y[m, n < N // 2] = bf16(sigmoid(Z[m, n]) * Z[m, n + N // 2])",
    ),
    "tf32": ("X: f32[M, K], W: f32[N, K]", "Y[m, n] = sum[k](tf32(X[m, k]) * tf32(W[n, k]))"),
    "i8": ("X: i8[M, K], W: i8[N, K]", "Y[m, n] = sum[k](i32(X[m, k]) * W[n, k])"),
    "fp8 with scales": (
        "X: f8e4m3[M, K], W: f8e5m2[N, K], a: f32[M], b: f32[N]",
        "Y[m, n] = bf16(sum[k](f32(X[m, k]) * a[m] * f32(W[n, k]) * b[n]))",
    ),
    "four bits": (
        "X: bf16[M, K], W: u8[N, L], s: bf16[N, G]",
        "U[n, k < K] = bf16(((W[n, k // 2] >> 4 * (k % 2)) & 15) - f32(8)) * s[n, k // 128]\n"
        "Y[m, n] = sum[k](X[m, k] * U[n, k])",
    ),
    "an expert for each row": (
        "X: bf16[M, K], W: bf16[E, N, K], expert: i32[M]",
        "Y[m, n] = sum[k](X[m, k] * W[expert[m], n, k])",
    ),
}
# One expert gets no row.
INDICES = {"row": np.int32(np.arange(24)[::-1]), "expert": np.int32(np.arange(24) % 2 * 2)}


def product(name):
    parameters, body = PRODUCTS[name]
    return tex.parse(f"def f({parameters}) -> Y {{\n{body}\n}}")


@pytest.mark.parametrize("name", PRODUCTS)
def test_each_spelling_reaches_tensor_cores(name):
    fn = product(name)
    assert strategies(fn, outlines(fn, LARGE)).count("tensor cores") == 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_spelling_is_right(name, target):
    fn = product(name)
    check(fn, drawn(fn, SMALL, **INDICES), target)


@pytest.mark.parametrize("name", ["a guard inside", "i8", "tf32"])
def test_the_form_for_ampere(name):
    fn = product(name)
    arguments = drawn(fn, SMALL)
    assert "tensor cores" in strategies(fn, arguments, AMPERE)
    check(fn, arguments, AMPERE)


CONVOLUTIONS = {
    "channels first, with a stride": (
        "X: bf16[B, C, H, H], F: bf16[O, C, 3, 3]",
        "Y[b, o, y < (H - 1) // 2, x < (H - 1) // 2] = sum[c, r, s](\n"
        "X[b, c, 2 * y + r, 2 * x + s] * F[o, c, r, s])",
    ),
    "dilated, in one dimension": (
        "X: bf16[B, H, C], F: bf16[O, 3, C]",
        "Y[b, x < H - 4, o] = sum[r, c](X[b, x + 2 * r, c] * F[o, r, c])",
    ),
    "with clamped edges": (
        "X: bf16[B, H, C], F: bf16[O, 3, C]",
        "Y[b, x < H, o] = sum[r, c](X[b, min(max(x + r - 1, 0), H - 1), c] * F[o, r, c])",
    ),
    "on a circle, after doubling": (
        "X: bf16[B, H, C], F: bf16[O, 3, C]",
        "Y[b, x < 2 * H, o] = sum[r, c](X[b, (x + r - 1) // 2 % H, c] * F[o, r, c])",
    ),
    "transposed": (
        "X: bf16[B, H, C], F: bf16[O, 4, C]",
        "Y[b, x < 2 * H, o] = sum[r, c](\n"
        "X[b, (x - r) // 2, c] * F[o, r, c] if (x - r) % 2 == 0 and x >= r else 0)",
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, target):
    parameters, body = CONVOLUTIONS[name]
    fn = tex.parse(f"def f({parameters}) -> Y {{\n{body}\n}}")
    arguments = drawn(fn, {"B": 2, "C": 16, "H": 11, "O": 64})
    assert "tensor cores" in strategies(fn, arguments, target)
    check(fn, arguments, target)


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("name", ["with clamped edges", "on a circle, after doubling"])
def test_windows_that_wrap_or_are_clamped_are_stored_once(name, length):
    parameters, body = CONVOLUTIONS[name]
    fn = tex.parse(f"def f({parameters}) -> Y {{\n{body}\n}}")
    s = tex.te.create_schedule(fn)
    assert len(s.pack_factor("Y", 0).shape) == 3
    arguments = drawn(fn, {"B": 2, "C": 2, "H": length, "O": 3})
    found, right = tex.build(s, target="sim")(*arguments), tex.reference(fn, *arguments)
    np.testing.assert_allclose(np.float32(found), np.float32(right), atol=0.05)


def test_three_matrices_are_multiplied_in_the_cheap_order():
    fn = tex.parse("""def f(X: bf16[M, K], A: bf16[K, R], B: bf16[R, N]) -> Y {
        Y[m, n] = sum[k, r](X[m, k] * A[k, r] * B[r, n])
    }""")
    plan = fn.plan(*outlines(fn, {"M": 8192, "K": 4096, "R": 16, "N": 4096}))
    assert plan.workspace_bytes < 2**22
    assert plan.seconds < 1e-3


def test_the_plan_says_why_a_product_misses_tensor_cores():
    fn = tex.parse("def f(X: f32[M, K], W: f32[N, K]) -> Y { Y[m, n] = sum[k](X[m, k] * W[n, k]) }")
    assert any("tf32" in note for note in fn.plan(*outlines(fn, LARGE)).notes)


@pytest.mark.parametrize("target", TARGETS)
def test_few_decoded_rows_share_their_terms(target):
    fn = product("four bits")
    arguments = drawn(fn, {"M": 4, "N": 136, "K": 2048, "L": 1024, "G": 16})
    assert ".rfactor(" in tex.auto_schedule(fn, *arguments, target=target).script()
    check(fn, arguments, target)


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
def test_two_bit_weights(target):
    fn = tex.parse("""def f(X: bf16[M, K], W: u8[N, L]) -> Y {
        Y[m, n] = sum[k](X[m, k] * bf16(f32(W[n, k // 4] >> 2 * (k % 4) & 3) - 1))
    }""")
    arguments = drawn(fn, {"M": 4, "N": 136, "K": 256, "L": 64})
    assert strategies(fn, arguments, target) == ["tensor cores"]
    check(fn, arguments, target)


QUANTIZED = {
    "offsets": (
        "W: u8[N, K // 2], s: bf16[N, K // 64], t: bf16[N, K // 64]",
        "(f32(W[n, k // 2] >> 4 * (k % 2) & 15) - 8) * s[n, k // 64] + t[n, k // 64]",
    ),
    "zero points, with the first field on top": (
        "W: u8[N, K // 2], s: bf16[N, K // 32], z: u8[N, K // 32]",
        "(f32(W[n, k // 2] >> 4 * (1 - k % 2) & 15) - z[n, k // 32]) * s[n, k // 32]",
    ),
    "words along the columns": (
        "W: i32[K // 8, N], s: bf16[K // 128, N]",
        "f32((W[k // 8, n] >> 4 * (k % 8) & 15) - 8) * s[k // 128, n]",
    ),
    "a table": (
        "W: u8[N, K // 2], s: f32[N, K // 64], code: f32[16]",
        "code[W[n, k // 2] >> 4 * (k % 2) & 15] * s[n, k // 64]",
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", QUANTIZED)
def test_weights_are_decoded_exactly(name, target):
    parameters, weight = QUANTIZED[name]
    body = f"Y[m, n] = sum[k < K](X[m, k] * bf16({weight}))"
    fn = tex.parse(f"def f(X: bf16[M, K], {parameters}) -> Y {{ {body} }}")
    picking = np.eye(512, dtype=ml_dtypes.bfloat16)[::47].copy()
    arguments = drawn(fn, {"M": 11, "N": 136, "K": 512}, X=picking)
    assert 's.cache_read("s", "shared"' in tex.auto_schedule(fn, *arguments, target=target).script()
    check(fn, arguments, target, tolerance=0)


def test_small_whole_numbers_are_decoded_in_pairs():
    parameters, weight = QUANTIZED["offsets"]
    body = f"Y[m, n] = sum[k < K](X[m, k] * bf16({weight}))"
    fn = tex.parse(f"def f(X: bf16[M, K], {parameters}) -> Y {{ {body} }}")
    examples = outlines(fn, {"M": 8, "N": 8192, "K": 256})
    assert "fma.rn.bf16x2" in fn.build_for(*examples, target="cuda -arch=sm_90a").get_source()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("side", [8, 12])
def test_planes_leave_in_runs_whatever_the_batch(side, target):
    fn = tex.parse("""def f(X: bf16[B, C, H, H], F: bf16[O, C, 2, 2]) -> Y {
        Y[b, o, y < H - 1, x < H - 1] = sum[c, r, s](X[b, c, y + r, x + s] * F[o, c, r, s])
    }""")
    large = outlines(fn, {"B": 128, "C": 64, "H": side + 1, "O": 64})
    assert 's["Y"].split(x, ' in tex.auto_schedule(fn, *large, target=target).script()
    check(fn, drawn(fn, {"B": 2, "C": 16, "H": side + 1, "O": 40}), target)


@pytest.mark.parametrize("target", TARGETS)
def test_windows_of_few_channels_are_stored_for_one_direction_only(target):
    fn = tex.parse("""def f(X: bf16[B, H, H, 3], F: bf16[O, 7, 7, 3]) -> Y {
        Y[b, y < H - 6, x < H - 6, o] = sum[r, s, c](X[b, y + r, x + s, c] * F[o, r, s, c])
    }""")
    plan = fn.plan(*outlines(fn, {"B": 64, "H": 70, "O": 64}), target="cuda -arch=sm_90a")
    assert plan.workspace_bytes < 64 * 70 * 70 * 64
    check(fn, drawn(fn, {"B": 1, "H": 14, "O": 16}), target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_low_rank_product_joins_the_epilogue(target):
    fn = tex.parse("""def f(X: bf16[M, K], W: bf16[N, K], D: bf16[M, R], U: bf16[N, R]) -> Y {
        Y[m, n] = bf16(f32(sum[k](X[m, k] * W[n, k])) + 2 * f32(sum[r](D[m, r] * U[n, r])))
    }""")
    assert strategies(fn, outlines(fn, LARGE | {"R": 16})) == ["tensor cores"]
    check(fn, drawn(fn, SMALL | {"N": 136, "R": 16}), target)


@pytest.mark.parametrize("target", TARGETS)
def test_zero_points_leave_an_integer_product(target):
    fn = tex.parse("""def f(X: u8[M, K], W: i8[N, K], z: i32[M], t: i8[N]) -> Y {
        Y[m, n] = sum[k]((i32(X[m, k]) - z[m]) * (i32(W[n, k]) + t[n]))
    }""")
    assert "tensor cores" in strategies(fn, outlines(fn, LARGE))
    wrapping = np.int32(np.arange(24) * 2**26)
    check(fn, drawn(fn, SMALL, z=wrapping), target, tolerance=0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "part",
    [
        "Y[n] = Z[M - 1, n]",
        "Y[m] = Z[m, label[m]] + Z[m, 0]",
        "Y = mean[m](Z[m, label[m]])",
        "Y[m < 8] = max[n](Z[2 * m % M, n])",
    ],
)
def test_only_the_part_of_a_product_that_is_read_is_computed(part, target):
    whole = "Z[m, n] = sum[k](X[m, k] * W[n, k])"
    fn = tex.parse(f"def f({PLAIN}, label: i32[M]) -> Y {{ {whole}; {part} }}")
    assert fn.plan(*outlines(fn, LARGE), target=HOPPER).workspace_bytes < 2**20
    check(fn, drawn(fn, SMALL | {"N": 600}, label=np.int32(np.arange(24) * 7)), target)


@pytest.mark.parametrize("target", TARGETS)
def test_distances_between_integers_are_multiplied_out(target):
    fn = tex.parse("""def f(X: u8[M, K], W: u8[N, K]) -> Y {
        Y[m, n] = sum[k]((i32(X[m, k]) - W[n, k]) ** 2)
    }""")
    assert "tensor cores" in strategies(fn, outlines(fn, LARGE))
    check(fn, drawn(fn, SMALL), target, tolerance=0)


def test_a_sum_of_floats_is_not_distributed():
    fn = tex.parse("def f(X: f32[K], z: f32) -> Y { Y = sum[k]((X[k] - z) * X[k]) }")
    with pytest.raises(tex.ScheduleError, match="no sum of integers"):
        tex.te.create_schedule(fn).distribute("Y")


def test_the_gradient_of_filters_stores_no_windows():
    fn = tex.parse("""def f(X: bf16[B, C, H, H], G: bf16[B, O, L, L]) -> Y {
        Y[o, c, r < 3, s < 3] = sum[b, y, x](X[b, c, y + r, x + s] * G[b, o, y, x])
    }""")
    examples = outlines(fn, {"B": 256, "C": 128, "O": 128, "H": 30, "L": 28})
    assert fn.plan(*examples, target="cuda -arch=sm_90a").workspace_bytes < 2**27


@pytest.mark.parametrize("target", TARGETS)
def test_results_whose_batch_runs_along_the_memory_are_moved_afterwards(target, monkeypatch):
    monkeypatch.setattr("tex.auto.contractions.kernels._FEWEST_MOVED", 1)
    fn = tex.parse("""def f(X: bf16[E, M, K], W: bf16[E, N, K], bias: bf16[N]) -> Y {
        Y[m, n, e] = bf16(f32(sum[k](X[e, m, k] * W[e, n, k])) + bias[n])
    }""")
    arguments = drawn(fn, SMALL | {"E": 4, "K": 32})
    assert strategies(fn, arguments, target)[-2:-1] == ["tensor cores"]
    check(fn, arguments, target)


@pytest.mark.parametrize(
    "rest",
    [
        "H[m, n] = bf16(max(Z[m, n], 0))\nY[m, k] = sum[n](H[m, n] * W[n, k])",
        "H[m, n] = max(Z[m, n], 0)\nY[m, k] = sum[n](bf16(H[m, n]) * W[n, k])",
        "H[m, n] = bf16(Z[m, n])\nY[m, n] = H[m, n] / sum[j](H[m, j] ** 2)",
    ],
    ids=["named", "rounded where it is read", "read by rows"],
)
def test_only_the_rounded_results_of_a_product_are_stored(rest):
    fn = tex.parse(f"def f({PLAIN}) -> Y {{ Z[m, n] = f32(sum[k](X[m, k] * W[n, k]))\n{rest} }}")
    plan = fn.plan(*outlines(fn, LARGE), target="cuda -arch=sm_90a")
    assert (len(plan.kernels), plan.workspace_bytes) == (2, 2 * LARGE["M"] * LARGE["N"])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("terms", ["n, k", "n <= m, k"])
def test_a_bilinear_form_holds_a_product(terms, target):
    fn = tex.parse(f"""def f(X: bf16[M, K], W: bf16[M, K], Z: bf16[M, M]) -> Y {{
        Y[m] = f32(sum[{terms}](X[m, k] * W[n, k] * Z[m, n]))
    }}""")
    assert {"tensor cores", "streamed table"} & {*strategies(fn, outlines(fn, LARGE))}
    check(fn, drawn(fn, SMALL | {"K": 32}), target)


@pytest.mark.parametrize("target", TARGETS)
def test_merged_heads_that_are_narrower_than_a_tile(target):
    fn = tex.parse("""def f(X: bf16[M, K], W: bf16[M, E, R]) -> Y {
        Z[k, h, d] = f32(sum[m](X[m, k] * W[m, h, d]))
        Y[k, n < E * R] = bf16(Z[k, n // R, n % R])
    }""")
    check(fn, drawn(fn, {"M": 72, "K": 64, "E": 4, "R": 32}), target)
