"""Derived programs get the kernels that one would write by hand, at real sizes."""

from types import SimpleNamespace

import pytest

import tex

HOPPER = "cuda -arch=sm_90a"
ATTENTION = """
def attention(Q: bf16[H, N, D], K: bf16[G, N, D], V: bf16[G, N, D], part: i32[N]) -> O {
    dot[h, i, j] = f32(sum[d](Q[h, i, d] * K[h // (H // G), j, d])) * rsqrt(D)
    S[h, i, j] = dot[h, i, j] if MASK else -inf
    E[h, i, j] = exp(S[h, i, j] - max[k](S[h, i, k]))
    P[h, i, j] = bf16(E[h, i, j] / sum[k](E[h, i, k]))
    O[h, i, d] = sum[j](P[h, i, j] * V[h // (H // G), j, d])
}"""
EXPERTS = """def experts(X: bf16[M, K], W: bf16[E, N, K], start: i32[E + 1]) -> Y {
    Y[m < M, n < N] = bf16(0)
    Y[start[e] <= m < start[e + 1], n] = sum[k](X[m, k] * W[e, n, k])
}"""
BAGS = """def bags(T: f32[V, D], ids: i32[Z], weight: f32[Z], start: i32[B + 1]) -> Y {
    Y[b < B, d] = sum[start[b] <= p < start[b + 1]](weight[p] * T[ids[p], d])
}"""


def plan_of_gradient(source, wrt=None, **sizes):
    return tex.grad(tex.parse(source), wrt).specialize(**sizes).plan(target=HOPPER)


@pytest.mark.parametrize(("mask", "shared"), [("j <= i", 1), ("part[i] == part[j]", 4)])
def test_the_gradient_of_attention_stores_no_scores(mask, shared):
    plan = plan_of_gradient(ATTENTION.replace("MASK", mask), H=12, G=12 // shared, N=6144, D=64)
    scores_of_one_head = 2 * 6144**2
    assert plan.workspace_bytes < scores_of_one_head


WEIGHTS = """def f(X: bf16[N, C], W: bf16[3, H, D, C], out: bf16[C, H, D], seed: i64 = 1) -> Y {
    Q[h, i, d] = sum[c](X[i, c] * W[0, h, d, c])
    K[h, i, d] = sum[c](X[i, c] * W[1, h, d, c])
    V[h, i, d] = sum[c](X[i, c] * W[2, h, d, c])
    S[h, i, j] = f32(sum[d](Q[h, i, d] * K[h, j, d]))
    E[h, i, j] = exp(S[h, i, j] - max[k](S[h, i, k]))
    P[h, i, j] = bf16(WEIGHT else 0)
    O[h, i, d] = sum[j](P[h, i, j] * V[h, j, d])
    Y[i, c] = sum[h, d](O[h, i, d] * out[c, h, d])
}"""


@pytest.mark.parametrize(
    "weight",
    [
        "E[h, i, j] / sum[k](E[h, i, k]) if uniform(seed, h, i, j) < 0.9",
        "S[h, i, j] ** 2 if S[h, i, j] > 0",
    ],
)
def test_the_gradient_of_attention_between_projections_stores_no_scores(weight):
    plan = plan_of_gradient(WEIGHTS.replace("WEIGHT", weight), H=4, N=8192, D=64, C=256)
    assert plan.workspace_bytes < 2 * 8192**2


def test_the_gradient_of_grouped_rows_is_a_grouped_product():
    plan = plan_of_gradient(EXPERTS, M=9000, K=512, N=768, E=24)
    assert [kernel.strategy for kernel in plan.kernels].count("tensor cores") == 2


def test_the_gradient_of_chosen_experts_is_two_products():
    source = """def f(X: bf16[M, K], W: bf16[E, N, K], expert: i32[M, 2]) -> Y {
        Y[m, s, n] = sum[k](X[m, k] * W[expert[m, s], n, k])
    }"""
    assert plan_of_gradient(source, M=9000, K=512, N=768, E=24).seconds < 1e-3


def test_the_gradient_of_a_filter_is_shared_out_along_its_pixels():
    fn = tex.parse("""def f(X: bf16[B, H, W, C], F: bf16[O, 3, C]) -> Y {
        Y[n, y < H, x, o] = sum[r, c]((X[n, y - r, x, c] if r <= y else 0) * F[o, r, c])
    }""")
    shapes = (16, 96, 24, 64), (64, 3, 64), (16, 96, 24, 64)
    examples = [SimpleNamespace(shape=each, dtype="bf16") for each in shapes]
    s = tex.auto_schedule(tex.grad(fn, "F"), *examples, target=HOPPER)
    assert "rfactor" in s.script()
    assert "wgmma" in str(tex.lower(s, target=HOPPER))


def test_a_forward_pass_can_save_a_peak_and_its_logarithmic_total():
    fn = tex.parse("""def f(Q: bf16[N, D], K: bf16[N, D], V: bf16[N, D]) -> (O, peak, L) {
        S[i, j] = f32(sum[d](Q[i, d] * K[j, d]))
        peak[i] = max[j](S[i, j])
        total[i] = peak[i] + log(sum[j](exp(S[i, j] - peak[i])))
        L[i] = peak[i] if isnan(total[i]) else total[i]
        O[i, d] = sum[j](bf16(exp(S[i, j] - L[i])) * V[j, d])
    }""")
    examples = [SimpleNamespace(shape=(32768, 64), dtype="bf16")] * 3
    assert "wgmma" in str(tex.lower(tex.auto_schedule(fn, *examples, target=HOPPER), target=HOPPER))


def test_the_gradient_of_bags_needs_no_workspace():
    assert plan_of_gradient(BAGS, V=300_000, D=96, Z=700_000, B=20_000).workspace_bytes == 0


def test_an_outline_may_name_a_type_that_numpy_lacks():
    fn = tex.parse("def f(X: T[N]) -> Y { Y[i] = X[i] ** 2 }")
    example = SimpleNamespace(shape=(2**20,), dtype="bf16")
    assert tex.grad(fn).plan(example, example, target=HOPPER).kernels[0].bytes == 3 * 2**21


SIZES = {"M": 6144, "K": 1024, "N": 3072, "L": 10**6}
LAYER = "def f(X: bf16[M, K], W: bf16[N, K], g: bf16[K]) -> Y {\n%s\n}"
IMAGE = "def f(X: f32[M, N], w: f32[7, 7]) -> Y {\n%s\n}"


@pytest.mark.parametrize(
    "source",
    [
        LAYER % "Y[m, n] = sum[k](bf16(tanh(X[m, k] + g[k])) * W[n, k])",
        LAYER % "Y[m, n] = sum[k](X[m, k] * g[k] * W[n, k])",
        LAYER % "s[n] = max[k](abs(W[n, k])); Y[m, n] = sum[k](X[m, k] * bf16(W[n, k] / s[n]))",
        IMAGE % "Y[i < M, j < N] = sum[a, b](w[a, b] * X[max(i - a, 0), min(j + b, N - 1)])",
        IMAGE % "Y[i < M, j < N] = sum[a, b](w[a, b] * X[(i + a) % M, (j + b) % N])",
        IMAGE % "Y[i < M - 18, j < N - 18] = mean[a < 19, b < 19](X[i + a, j + b])",
        IMAGE % "Y[i < M // 6, a < 6, j] = X[(6 * i + a + 3) % M, j]",
        IMAGE % "Y[i, j < N] = prod[k < j](X[i, k])",
        IMAGE % "Y[i, j] = X[i, j] / sum[k < 64](X[i, j // 64 * 64 + k] ** 2)",
        "def f(X: f32[L], K: size) -> Y { Y[k < K] = sum[i < L - K](X[i] * X[i + k]) }",
        "def f(X: f32[9, N, N], R: f32[2 * N]) -> Y { Y[k, i, j] = X[k, i, j] * R[i - j + N] }",
    ],
)
def test_a_gradient_costs_a_few_forward_passes(source):
    fn = tex.parse(source)
    sizes = {name: size for name, size in SIZES.items() if name in source}
    forward = fn.specialize(**sizes).plan(target=HOPPER)
    assert plan_of_gradient(source, **sizes).seconds < 8 * forward.seconds


VIEWS = {
    "slices of one tensor": """def f(X: bf16[N, 3 * H * 64], H: size) -> O {
        S[h < H, i, j] = f32(sum[d < 64](X[i, h * 64 + d] * X[j, (H + h) * 64 + d]))
        O[i, h, d < 64] = sum[j](bf16(tanh(S[h, i, j])) * X[j, (2 * H + h) * 64 + d])
    }""",
    "merged heads": """def f(Q: bf16[H, N, 64], V: bf16[N, H * 64], l: f32[H, N]) -> O {
        S[h, i, j] = f32(sum[d](Q[h, i, d] * Q[h, j, d]))
        O[i, c] = bf16(f32(sum[j](bf16(tanh(S[c // 64, i, j])) * V[j, c])) / l[c // 64, i])
    }""",
    "a range from data": """def f(Q: bf16[H, N, 64], V: bf16[H, N, 64], start: i32[N]) -> O {
        S[h, i, j] = f32(sum[d](Q[h, i, d] * Q[h, j, d]))
        O[h, i, d] = sum[start[i] <= j <= i](bf16(tanh(S[h, i, j])) * V[h, j, d])
    }""",
}


@pytest.mark.parametrize("source", VIEWS.values(), ids=VIEWS)
def test_the_gradient_of_a_product_stays_one_whatever_its_subscripts(source):
    assert plan_of_gradient(source, H=4, N=8192).workspace_bytes < 2 * 8192**2


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (
            """def f(P: bf16[H, N, N], V: bf16[N, 128]) -> O {
                O[i, h, d < 64] = sum[j](P[h, i, j] * V[j, h // 4 * 64 + d])
            }""",
            {"H": 8, "N": 4096},
        ),
        (
            """def f(X: bf16[4, N, N, 128], K: bf16[128, 3, 3, 128]) -> Y {
                A[b, y, x, c] = X[b, y, x, c] if c < 64 else -X[b, y, x, 191 - c]
                Y[b, y < N, x < N, f] = sum[u, v, c](
                    (A[b, y - u, x - v, c] if u <= y and v <= x else 0) * K[f, u, v, c])
            }""",
            {"N": 130},
        ),
        (
            """def f(X: bf16[4, N, N, 64], K: bf16[256, 3, 3, 64]) -> Y {
                Z[b, y < N - 2, x < N - 2, f] = sum[u, v, c](X[b, y + u, x + v, c] * K[f, u, v, c])
                Y[b, y, x < 4 * (N - 2), f < 64] = Z[b, y, x // 4, x % 4 * 64 + f]
            }""",
            {"N": 130},
        ),
    ],
    ids=["shared heads", "a formula before windows", "a shuffle after windows"],
)
def test_the_gradient_of_a_layer_stores_no_repeated_elements(source, sizes):
    plan = plan_of_gradient(source, **sizes)
    assert [kernel.strategy for kernel in plan.kernels].count("tensor cores") == 2
    assert plan.workspace_bytes < 100 * 2**20


@pytest.mark.parametrize(
    "product",
    [
        "Z[m < M, n < N] = 0.0; Z[m, n] += f32(X[m, k]) * W[n, k]",
        "terms[m, n, k] = f32(X[m, k]) * W[n, k]; Z[m, n] = sum[k](terms[m, n, k])",
    ],
)
def test_other_spellings_of_a_product_have_as_cheap_a_gradient(product):
    first, other = (
        plan_of_gradient(LAYER % f"{each}; Y[m, n] = bf16(tanh(Z[m, n]))", M=6144, K=1024, N=3072)
        for each in ("Z[m, n] = sum[k](f32(X[m, k]) * W[n, k])", product)
    )
    assert other.seconds < 1.1 * first.seconds


def test_parameters_that_share_a_tensor_get_their_gradients_in_one_pass():
    source = """def f(X: f32[M, N], P: f32[3 * N]) -> Y {
        Y[i, j < N] = tanh(X[i, j] * P[j] + P[N + j]) * P[2 * N + j]
    }"""
    plan = plan_of_gradient(source, M=20_000, N=2048)
    assert sum(kernel.bytes for kernel in plan.kernels) < 3.2 * 4 * 20_000 * 2048
