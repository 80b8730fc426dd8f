"""Attention and its relatives: tables that are computed tile by tile and never stored."""

import ml_dtypes
import numpy as np
import pytest

import tex
from support.automatic import outline, schedule_of
from support.layers import AMPERE, HOPPER, TARGETS, check, drawn, outlines, strategies
from support.sass import sass

STREAM = "streamed table"
SMALL = {"B": 1, "H": 2, "G": 1, "M": 70, "N": 70, "D": 32, "W": 32}
LARGE = {"B": 4, "H": 32, "G": 8, "M": 4096, "N": 4096, "D": 128, "W": 128}


def attention(score="dot[b, h, i, j]", more="", dtype="bf16", rows="M"):
    return tex.parse(f"""
    def f(
        Q: {dtype}[B, H, {rows}, D], K: {dtype}[B, G, N, D], V: {dtype}[B, G, N, W]{more}
    ) -> O {{
        dot[b, h, i, j] = f32(sum[d](Q[b, h, i, d] * K[b, h // (H // G), j, d])) * rsqrt(f32(D))
        S[b, h, i, j] = {score}
        E[b, h, i, j] = exp(S[b, h, i, j] - max[k](S[b, h, i, k]))
        P[b, h, i, j] = {dtype}(E[b, h, i, j] / sum[k](E[b, h, i, k]))
        O[b, h, i, w] = sum[j](P[b, h, i, j] * V[b, h // (H // G), j, w])
    }}""")


def masked(condition, more="", dtype="bf16"):
    return attention(f"dot[b, h, i, j] if {condition} else -inf", more, dtype)


def check_stream(fn, sizes, target, **given):
    arguments = drawn(fn, sizes, **given)
    assert STREAM in strategies(fn, arguments, target)
    check(fn, arguments, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "width"), [("f16", 64), ("bf16", 128), ("f16", 256)])
def test_head_sizes_and_a_length_that_is_no_multiple_of_a_tile(dtype, width, target):
    length = 1031 if target == "cuda" else 23
    sizes = SMALL | {"H": 1, "M": length, "N": length, "D": width, "W": width}
    check_stream(masked("j <= i", dtype=dtype), sizes, target)


@pytest.mark.parametrize("target", [*TARGETS, AMPERE])
def test_huge_scores_and_rows_whose_first_tiles_are_all_masked(target):
    fn = attention("300 * dot[b, h, i, j] if j >= N - 3 - i else -inf")
    check_stream(fn, SMALL | {"H": 1, "M": 20, "N": 150, "D": 16, "W": 24}, target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_row_without_any_key_gives_what_the_formula_gives(target):
    fn = masked("j < length[b]", ", length: i32[B]")
    sizes = SMALL | {"B": 2, "H": 1, "M": 17, "N": 40, "D": 16, "W": 16}
    check_stream(fn, sizes, target, length=np.int32([0, 23]))


@pytest.mark.parametrize("target", TARGETS)
def test_decoding_takes_the_heads_of_a_group_as_rows(target):
    check_stream(attention(), SMALL | {"H": 8, "M": 1, "N": 200, "D": 16, "W": 16}, target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_bias_from_a_table_and_a_soft_cap(target):
    fn = attention("5 * tanh(dot[b, h, i, j] / 5) + bias[h, i, j]", ", bias: f32[H, M, N]")
    check_stream(fn, SMALL | {"M": 24, "N": 40, "D": 16, "W": 16}, target)


@pytest.mark.gpu
def test_documents_from_data():
    fn = masked("j <= i and of_query[i] == of_key[j]", ", of_query: i32[M], of_key: i32[N]")
    documents = np.repeat(np.int32([0, 1, 2, 3]), [300, 7, 900, 200])
    sizes = SMALL | {"M": 1407, "N": 1407}
    check_stream(fn, sizes, "cuda", of_query=documents, of_key=documents)


LOG_SUM = """
def f(X: bf16[M, K], W: bf16[N, K]) -> L {
    L[m] = logsumexp[n](f32(sum[k](X[m, k] * W[n, k])))
}"""
TWO_LAYERS = """
def f(X: bf16[M, K], U: bf16[N, K], V: bf16[N, W]) -> Y {
    hidden[m, n] = bf16(max(f32(sum[k](X[m, k] * U[n, k])), 0))
    Y[m, w] = sum[n](hidden[m, n] * V[n, w])
}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("text", [LOG_SUM, TWO_LAYERS], ids=["log-sum-exp", "two layers"])
def test_programs_that_are_not_attention(text, target):
    fn = tex.parse(text)
    plan = fn.plan(*outlines(fn, {"M": 132 * 512, "N": 8192, "K": 128, "W": 128}))
    assert ([kernel.strategy for kernel in plan.kernels], plan.workspace_bytes) == ([STREAM], 0)
    check_stream(fn, {"M": 40, "N": 150, "K": 16, "W": 16}, target)


@pytest.mark.parametrize(
    "score",
    [
        "dot[b, h, i, j] if j <= i else -inf",
        "dot[b, h, i, j] + (-inf if j > i else 0)",
        "dot[b, h, i, j] + 0.01 * h * (j - i) if i - 512 < j <= i else -inf",
        "dot[b, h, i, j] if j <= i or j < 300 else -inf",
    ],
)
def test_a_mask_in_any_spelling_is_one_kernel_that_skips_tiles(score):
    fn = attention(score)
    examples = outlines(fn, LARGE)
    plan = fn.plan(*examples)
    assert (len(plan.kernels), plan.workspace_bytes) == (1, 0)
    assert ".skip_empty(" in tex.auto_schedule(fn, *examples).script()


@pytest.mark.parametrize(("arch", "instruction"), [("sm_90a", "HGMMA"), ("sm_80", "HMMA")])
def test_the_kernel_does_not_spill(arch, instruction):
    fn = masked("j <= i")
    kernel = fn.build_for(*outlines(fn, LARGE), target=f"cuda -arch={arch}")
    (resources,) = kernel.resources.values()
    assert instruction in sass(kernel)
    assert resources.spill_bytes == 0


def test_many_lengths_need_few_schedules():
    fn, lengths = masked("j <= i"), (100, 129, 256, 300, 511, 777, 1000, 1024, 1500, 2048, 3000)
    examples = (outlines(fn, LARGE | {"M": n, "N": n}) for n in (*lengths, 4096, 5000, 8192))
    assert len({tex.auto_schedule(fn, *each).script() for each in examples}) <= 3


def test_the_simulator_notices_an_arrival_that_a_middle_warp_leaves_out():
    fn = attention()
    arguments = drawn(fn, SMALL | {"H": 1, "M": 16, "N": 1000, "D": 16, "W": 16})
    dump = str(tex.lower(tex.auto_schedule(fn, *arguments, target=HOPPER), target=HOPPER))
    lines = [
        f"if (threadIdx.x / 32 != 2) {{\n{line}\n}}" if "mbarrier_arrive(" in line else line
        for line in dump.splitlines()
    ]
    broken = tex.build(tex.parse_ir("\n".join(lines)), target=HOPPER)
    with pytest.raises(tex.KernelFault, match="deadlock"):
        broken(*arguments)


def test_an_outline_is_enough_for_a_schedule():
    fn = attention()
    arrays = [np.zeros(each.shape, ml_dtypes.bfloat16) for each in outlines(fn, SMALL)]
    scripts = [tex.auto_schedule(fn, *each).script() for each in (arrays, outlines(fn, SMALL))]
    assert scripts[0] == scripts[1]


SPELLINGS = {
    "the scores written out twice": """
    def f(Q: bf16[B, H, M, D], K: bf16[B, H, N, D], V: bf16[B, H, N, D]) -> O {
        L[b, h, i] = logsumexp[j](f32(sum[d](Q[b, h, i, d] * K[b, h, j, d])) / 4)
        O[b, h, i, e] = sum[j](
            bf16(exp(f32(sum[d](Q[b, h, i, d] * K[b, h, j, d])) / 4 - L[b, h, i])) * V[b, h, j, e]
        )
    }""",
    "a window as a range around the scores": """
    def f(Q: bf16[B, H, N, D], K: bf16[B, H, N, D], V: bf16[B, H, N, D]) -> O {
        L[b, h, i] = logsumexp[max(i - 9, 0) <= j < i + 1](
            f32(sum[d](Q[b, h, i, d] * K[b, h, j, d])) / 4
        )
        O[b, h, i, e] = sum[max(i - 9, 0) <= j < i + 1](
            bf16(exp(f32(sum[d](Q[b, h, i, d] * K[b, h, j, d])) / 4 - L[b, h, i])) * V[b, h, j, e]
        )
    }""",
    "heads within one dimension": """
    def f(Q: bf16[B, M, D], K: bf16[B, N, D], V: bf16[B, N, D]) -> O {
        S[b, h < D // 32, i, j] = f32(sum[d < 32](Q[b, i, h * 32 + d] * K[b, j, h * 32 + d])) / 4
        E[b, h, i, j] = exp(S[b, h, i, j] - max[k](S[b, h, i, k]))
        O[b, i, c] = sum[j](bf16(E[b, c // 32, i, j] / sum[k](E[b, c // 32, i, k])) * V[b, j, c])
    }""",
    "a constant number of heads in a group": """
    def f(Q: bf16[B, H, M, D], K: bf16[B, G, N, D], V: bf16[B, G, N, D]) -> O {
        S[b, h, i, j] = f32(sum[d](Q[b, h, i, d] * K[b, h // 4, j, d])) / 4 if j <= i else -inf
        E[b, h, i, j] = exp(S[b, h, i, j] - max[k](S[b, h, i, k]))
        O[b, h, i, e] = sum[j](bf16(E[b, h, i, j] / sum[k](E[b, h, i, k])) * V[b, h // 4, j, e])
    }""",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_are_one_kernel(name, target):
    fn = tex.parse(SPELLINGS[name])
    assert strategies(fn, outlines(fn, LARGE)) == [STREAM]
    sizes = {"H": 4 if "group" in name else 2, "D": 64 if "within" in name else 16}
    check_stream(fn, SMALL | sizes | {"M": 20, "N": 24}, target)


def test_a_mask_that_differs_for_each_column_of_the_values():
    fn = tex.parse("""def f(Q: bf16[M, D], K: bf16[N, D], V: bf16[N, D]) -> O {
        S[i, j] = sum[d](Q[i, d] * K[j, d])
        O[i, e] = sum[j](S[i, j] * V[j, e] if j <= i + e else 0)
    }""")
    check(fn, drawn(fn, {"M": 24, "N": 40, "D": 16}), TARGETS[0])


BANDS = {
    "backwards": """
        S[h, i, w < 24] = f32(sum[d](Q[h, i, d] * K[h, i - w, d])) / 4 if w <= i else -inf
        E[h, i, w] = exp(S[h, i, w] - max[v](S[h, i, v]))
        O[h, i, e] = sum[w](bf16(E[h, i, w]) * V[h, i - w, e] if w <= i else 0) / sum[w](E[h, i, w])
    """,
    "clamped, with a bias": """
        S[h, i, w < 33] = f32(sum[d](Q[h, i, d] * K[h, clamp(i + w - 16, 0, N - 1), d])) / 4 - w
        L[h, i] = logsumexp[w](S[h, i, w])
        O[h, i, e] = sum[w](bf16(exp(S[h, i, w] - L[h, i])) * V[h, clamp(i + w - 16, 0, N - 1), e])
    """,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BANDS)
def test_a_band_that_is_held_by_its_diagonals(name, target):
    parameters = "Q: bf16[H, N, D], K: bf16[H, N, D], V: bf16[H, N, D]"
    fn = tex.parse(f"def f({parameters}) -> O {{ {BANDS[name]} }}")
    large = outlines(fn, LARGE)
    assert STREAM in strategies(fn, large)
    assert fn.plan(*large, target=HOPPER).workspace_bytes < 2**27
    if target == "cuda":
        check_stream(fn, {"H": 8, "N": 1031, "D": 64}, target)
    else:
        check_stream(fn, {"H": 1, "N": 41, "D": 64}, target)


@pytest.mark.parametrize("target", TARGETS)
def test_keys_on_a_grid_take_one_pass(target):
    fn = tex.parse("""def f(Q: bf16[M, D], K: bf16[Y, X, D], V: bf16[Y, X, D]) -> O {
        S[i, y, x] = f32(sum[d](Q[i, d] * K[y, x, d])) / 4
        E[i, y, x] = exp(S[i, y, x] - max[u, v](S[i, u, v]))
        O[i, e] = sum[y, x](bf16(E[i, y, x] / sum[u, v](E[i, u, v])) * V[y, x, e])
    }""")
    arguments = drawn(fn, {"M": 20, "Y": 3, "X": 10, "D": 16})
    assert strategies(fn, arguments).count(STREAM) == 1
    check(fn, arguments, target)


WITH_GAPS = {
    "first keys and a window": ("j <= i and (j < 4 or i - j < 200)", ""),
    "blocks from data": ("keep[h, i // 128, j // 128] > 0", ", keep: i32[H, T, T]"),
}


@pytest.mark.parametrize("name", WITH_GAPS)
def test_a_mask_with_gaps_gets_lists_of_tiles(name):
    fn = masked(*WITH_GAPS[name])
    examples = outlines(fn, LARGE | {"T": 32})
    assert strategies(fn, examples)[-1] == STREAM
    assert ".list_tiles(" in tex.auto_schedule(fn, *examples).script()


@pytest.mark.gpu
@pytest.mark.parametrize("name", WITH_GAPS)
def test_listed_tiles_on_the_gpu(name):
    fn, sizes = masked(*WITH_GAPS[name]), SMALL | {"H": 16, "M": 1024, "N": 1024, "T": 8}
    keep = np.int32(np.random.default_rng(0).random((16, 8, 8)) < 0.3)
    arguments = drawn(fn, sizes | {"D": 16, "W": 16}, keep=keep)
    assert ".list_tiles(" in tex.auto_schedule(fn, *arguments).script()
    check(fn, arguments, "cuda")


def test_a_list_of_tiles_keeps_every_result():
    fn = tex.parse("""def f(X: f32[3, 5, 24], keep: bool[3, 6]) -> Y {
        S[b, i, j] = X[b, i, j] if keep[b, j // 4] and j != i else -inf
        Y[b, i] = sum[j](exp(S[b, i, j] - max[k](S[b, i, k])) * j)
    }""")
    s = tex.te.create_schedule(fn)
    s["S"].compute_inline()
    folds = [s["Y.max0"], s["Y"]]
    s.list_tiles(folds, [e.op.axis[1] for e in folds], [e.op.reduce_axis[0] for e in folds], 4)
    keep = np.bool_([[0, 1, 0, 0, 1, 1], [0] * 6, [1] * 6])
    (x,) = drawn(fn, {}, keep=keep)[:1]
    found = tex.build(s, target="cpu")(x, keep)
    assert np.isnan(found[1]).all()
    np.testing.assert_allclose(found, tex.reference(fn, x, keep), rtol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_a_mask_from_a_strided_array(target):
    fn = masked("kept[b, j] > 0", ", kept: i32[B, N]")
    kept = np.int32(np.arange(160).reshape(2, 80) % 3)[:, ::2]
    check_stream(fn, SMALL | {"B": 2, "H": 1, "M": 16, "N": 40, "D": 16}, target, kept=kept)


@pytest.mark.parametrize("target", TARGETS)
def test_ranges_from_data_of_which_one_is_empty(target):
    fn = tex.parse("""def f(Q: bf16[N, D], K: bf16[N, D], V: bf16[N, D], start: i32[N]) -> O {
        S[i, j] = f32(sum[d](Q[i, d] * K[j, d])) / 4
        L[i] = logsumexp[start[i] <= j < i + 1](S[i, j])
        O[i, e] = sum[start[i] <= j < i + 1](bf16(exp(S[i, j] - L[i])) * V[j, e])
    }""")
    assert fn.plan(*outlines(fn, {"N": 32768, "D": 128})).workspace_bytes < 2**20
    start = np.int32([*np.arange(39) // 15 * 15, 40])
    check_stream(fn, {"N": 40, "D": 16}, target, start=start)


@pytest.mark.parametrize("target", [*TARGETS, AMPERE])
def test_a_table_of_booleans_comes_with_the_tiles(target):
    fn = masked("allowed[b, i, j]", ", allowed: bool[B, M, N]")
    sizes = SMALL | {"M": 24, "N": 48, "D": 16, "W": 16}
    arguments = drawn(fn, sizes, allowed=np.random.default_rng(0).random((1, 24, 48)) < 0.7)
    assert "allowed.shared" in tex.auto_schedule(fn, *arguments, target=target).script()
    check(fn, arguments, target)


def test_a_fetch_ahead_reads_no_page_past_the_last():
    fn = tex.parse("""def f(Q: f16[M, D], K: f16[R, 16, D], page: i32[L]) -> Y {
        Y[i] = logsumexp[j < 16 * L](f32(sum[d](Q[i, d] * K[page[j // 16], j % 16, d])))
    }""")
    sizes = {"M": 16, "D": 16, "R": 3, "L": 8}
    check_stream(fn, sizes, AMPERE, page=np.int32(np.arange(8) % 3))


@pytest.mark.parametrize("target", TARGETS)
def test_a_sum_over_heads_that_could_be_a_stream_or_a_product_in_blocks(target):
    fn = tex.parse("""def f(Q: bf16[T, H, D], K: bf16[N, D], w: f32[T, H]) -> Y {
        Y[t, s] = sum[h](w[t, h] * max(f32(sum[d](Q[t, h, d] * K[s, d])), 0))
    }""")
    assert len(fn.plan(*outlines(fn, {"T": 4096, "N": 8192, "H": 64, "D": 128})).kernels) == 1
    check(fn, drawn(fn, {"T": 24, "N": 40, "H": 8, "D": 16}), target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_vector_that_both_rows_and_columns_read(target):
    score = "dot[b, h, i, j] + gate[h, i] - gate[h, j] if j <= i else -inf"
    fn = attention(score, ", gate: f32[H, N]", rows="N")
    arguments = drawn(fn, SMALL | {"N": 24, "D": 16, "W": 16})
    assert ".hoisted0" in tex.auto_schedule(fn, *arguments, target=target).script()
    check(fn, arguments, target)


@pytest.mark.parametrize("target", TARGETS)
def test_few_rows_among_many_documents(target):
    fn = masked("of_query[i] == of_key[j] and j != i", ", of_query: i32[M], of_key: i32[N]")
    documents = np.repeat(np.int32([0, 1, 2]), [600, 300, 131])
    sizes = SMALL | {"B": 132 * (target == "cuda") + 1, "H": 1, "M": 9, "N": 1031, "D": 16, "W": 16}
    check_stream(fn, sizes, target, of_query=np.int32([1] * 9), of_key=documents)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["i8", "f8e4m3"])
def test_a_cache_of_bytes_is_widened_tile_by_tile(dtype, target):
    fn = tex.parse(f"""
    def f(Q: bf16[B, H, D], K: {dtype}[B, G, N, D], V: {dtype}[B, G, N, D], s: f32[B, N]) -> O {{
        S[b, h, j] = f32(sum[d](Q[b, h, d] * bf16(K[b, h // (H // G), j, d]))) * s[b, j] / 100
        E[b, h, j] = exp(S[b, h, j] - max[k](S[b, h, k]))
        O[b, h, d] = sum[j](bf16(E[b, h, j] / sum[k](E[b, h, k])) * bf16(V[b, h // (H // G), j, d]))
    }}""")
    assert strategies(fn, outlines(fn, LARGE | {"B": 32})) == [STREAM]
    check_stream(fn, SMALL | {"H": 8, "N": 100, "D": 16}, target)


def test_the_plan_says_that_a_finite_mask_skips_nothing():
    plan = attention("dot[b, h, i, j] if j <= i else -1e9").plan
    notes = plan(*outlines(attention(), LARGE), target="cuda -arch=sm_90a").notes
    assert any("with -inf they would be skipped" in note for note in notes)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3"])
def test_blocks_share_the_pages_of_a_long_sequence_without_a_copy(dtype, target):
    fn = tex.parse(f"""
    def f(Q: bf16[H, D], K: {dtype}[P, 16, D], V: {dtype}[P, 16, D], page: i32[L]) -> O {{
        S[h, j < 16 * L] = f32(sum[d](Q[h, d] * bf16(K[page[j // 16], j % 16, d]))) / 8
        E[h, j] = exp(S[h, j] - max[k](S[h, k]))
        O[h, d] = sum[j](bf16(E[h, j] / sum[k](E[h, k])) * bf16(V[page[j // 16], j % 16, d]))
    }}""")
    large = outlines(fn, {"H": 8, "D": 128, "P": 4096, "L": 4001})
    assert fn.plan(*large, target="cuda -arch=sm_90a").workspace_bytes < 2**20
    check_stream(fn, {"H": 4, "D": 16, "P": 7, "L": 65}, target, page=np.int32(np.arange(65) % 7))


def test_the_estimate_counts_only_the_listed_tiles():
    def seconds(condition):
        fn = masked(condition)
        return fn.plan(*outlines(fn, LARGE), target="cuda -arch=sm_90a").seconds

    assert seconds("j <= i and (j < 4 or i - j < 512)") < seconds("j <= i") / 2


@pytest.mark.parametrize("rows", [64, 2**15])
def test_values_from_a_projection_are_no_table_beside_the_scores(rows):
    fn = tex.parse("""def f(Q: bf16[M, D], K: bf16[N, D], X: bf16[N, C], W: bf16[D, C]) -> O {
        V[j, d] = bf16(f32(sum[c](X[j, c] * W[d, c])))
        S[i, j] = f32(sum[d](Q[i, d] * K[j, d]))
        O[i, d] = sum[j](bf16(exp(S[i, j] - max[k](S[i, k]))) * V[j, d])
    }""")
    examples = outlines(fn, {"M": rows, "N": 2**15, "D": 64, "C": 512})
    assert strategies(fn, examples)[:2] == ["tensor cores", STREAM]


def test_a_product_that_windows_read_is_stored():
    fn = tex.parse("""def f(X: bf16[N, N, C], A: bf16[D, C], K: bf16[D, 3, 3, D]) -> Y {
        H[y, x, d] = bf16(max(f32(sum[c](X[y, x, c] * A[d, c])), 0))
        Y[y < N, x < N, f] = sum[u, v, d](
            (H[y - u, x - v, d] if u <= y and v <= x else 0) * K[f, u, v, d])
    }""")
    assert strategies(fn, outlines(fn, {"N": 256, "D": 128, "C": 512})).count("tensor cores") == 2


def test_a_table_that_is_computed_again_keeps_its_batch_first():
    fn = tex.parse("""def f(Q: bf16[B, M, D], K: bf16[B, N, D]) -> Y {
        S[b, i, j] = f32(sum[d](Q[b, i, d] * K[b, j, d]))
        Y[i, j] = sum[b](tanh(S[b, i, j]))
    }""")
    s = tex.te.create_schedule(fn)
    s["S"].compute_inline()
    (again,) = s.recompute(["S.sum0"], ["Y"])
    assert [axis.name for axis in again.op.axis] == ["b", "i", "j"]


def test_a_sum_over_a_batch_stores_no_more_than_its_table():
    fn = tex.parse("""def f(A: bf16[G, M, D], B: bf16[G, M, D], K: bf16[W, D, D]) -> Y {
        O[i, j, c, e] = sum[s](A[s, i, c] * B[s, j, e])
        Y[i, j, f] = sum[c, e](O[i, j, c, e] * K[f, c, e])
    }""")
    s = tex.auto_schedule(fn, *outlines(fn, {"G": 128, "M": 256, "D": 32, "W": 128}), target=HOPPER)
    assert "rfactor" not in s.script()


@pytest.mark.parametrize("target", TARGETS)
def test_windows_whose_copies_have_too_many_dimensions_for_tma(target):
    fn = tex.parse("""def f(Q: bf16[B, 10, 10, H, D]) -> Y {
        X[b, y < 2, x < 2, h, i < 25, d] = Q[b, 5 * y + i // 5, 5 * x + i % 5, h, d]
        Y[b, y, x, h, i] = max[j](f32(sum[d](X[b, y, x, h, i, d] * X[b, y, x, h, j, d])))
    }""")
    check_stream(fn, {"B": 1, "H": 2, "D": 16}, target)


@pytest.mark.parametrize("target", TARGETS)
def test_one_formula_combines_two_streams(target):
    fn = tex.parse("""def f(Q: bf16[M, D], K: bf16[N, D], R: bf16[G, D]) -> Y {
        Y[i] = max[j](f32(sum[d](Q[i, d] * K[j, d]))) - max[j](f32(sum[d](Q[i, d] * R[j, d])))
    }""")
    arguments = drawn(fn, {"M": 24, "N": 40, "G": 32, "D": 16})
    assert strategies(fn, arguments, target) == [STREAM, STREAM]
    check(fn, arguments, target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_fold_over_one_of_two_row_axes(target):
    fn = tex.parse("""def f(Q: bf16[H, M, D], K: bf16[N, D]) -> Y {
        Y[h] = sum[i, j](tanh(f32(sum[d](Q[h, i, d] * K[j, d]))))
    }""")
    large = outlines(fn, {"H": 256, "M": 96, "N": 128, "D": 256})
    assert tex.lower(tex.auto_schedule(fn, *large, target=HOPPER), target=HOPPER)
    check_stream(fn, {"H": 2, "M": 16, "N": 24, "D": 16}, target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_bound_that_is_gathered_is_looked_up_beforehand(target):
    fn = tex.parse("""def f(Q: bf16[M, D], K: bf16[N, D], start: i32[G], part: i32[M]) -> Y {
        S[i, j] = f32(sum[d](Q[i, d] * K[j, d])) if start[part[i]] <= j else -inf
        Y[i] = logsumexp[j](S[i, j])
    }""")
    given = {"start": np.int32([5, 700, 2040]), "part": np.int32(np.arange(9) % 3)}
    arguments = drawn(fn, {"M": 9, "N": 2048, "G": 3, "D": 16}, **given)
    s = schedule_of(fn, arguments, multiprocessors=1)
    assert any(stage.name.endswith(".side") for stage in s.stages)
    found = tex.build(s, target=target)(*arguments)
    np.testing.assert_allclose(found, tex.reference(fn, *arguments), rtol=1e-5)


def test_attention_that_is_written_with_updates_is_streamed():
    fn = tex.parse("""def f(Q: bf16[N, D], K: bf16[N, D], V: bf16[N, D]) -> O {
        S[i < N, j < N] = 0.0; S[i, j] += f32(Q[i, d]) * K[j, d]
        peak[i < N] = -inf; peak[i] max= S[i, j]
        total[i < N] = 0.0; total[i] += exp(S[i, j] - peak[i])
        O[i < N, d < D] = 0.0; O[i, d] += f32(bf16(exp(S[i, j] - peak[i]) / total[i])) * V[j, d]
    }""")
    plan = fn.specialize(N=32768, D=64).plan(target="cuda -arch=sm_90a")
    assert [kernel.strategy for kernel in plan.kernels] == ["streamed table"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_vector_for_each_of_a_few_rows_of_a_tile(target):
    fn = tex.parse("""def f(Q: bf16[B, M, D], K: bf16[N, D], shift: f32[B, N]) -> Y {
        Y[b, i, d] = sum[j](bf16(f32(sum[c](Q[b, i, c] * K[j, c])) + shift[b, j]) * K[j, d])
    }""")
    check_stream(fn, {"B": 3, "M": 20, "N": 64, "D": 16}, target)


@pytest.mark.parametrize(("pieces", "is_streamed"), [(4, False), (256, True)])
def test_small_groups_of_columns_are_stored(pieces, is_streamed):
    fn = tex.parse("""def maxout(X: bf16[T, D], W: bf16[N, E, D]) -> Y {
        Y[t, n] = max[e](sum[d](X[t, d] * W[n, e, d]))
    }""")
    inputs = outline(8192, 256, dtype="bfloat16"), outline(64, pieces, 256, dtype="bfloat16")
    plan = fn.plan(*inputs, target=HOPPER)
    assert (STREAM in [kernel.strategy for kernel in plan.kernels]) == is_streamed
