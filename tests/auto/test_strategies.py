"""Each strategy gives the right results at awkward sizes, and is chosen at real ones."""

from types import SimpleNamespace

import numpy as np
import pytest

import tex
from support.automatic import program, schedule_of
from support.schedules import check, normal
from tex import te
from tex.auto.facts.knobs import Knobs

BLUR = """def f(I: f32[H, W]) -> O {
    b[y < H, x < W - 2] = (I[y, x] + I[y, x + 1] + I[y, x + 2]) / 3
    O[y < H - 2, x < W - 2] = (b[y, x] + b[y + 1, x] + b[y + 2, x]) / 3
}"""
CORNERS = """def f(I: f32[2, H, W]) -> (R, T) {
    g[y, x] = I[0, y, x] - I[1, y, x] / 2
    u[y < H - 1, x < W - 1] = g[y, x + 1] * g[y + 1, x]
    A[y < H - 5, x < W - 5] = sum[a < 5, b < 5](u[y + a, x + b])
    B[y < H - 5, x < W - 5] = max[a < 5, b < 5](u[y + a, x + b])
    R[y, x] = A[y, x] * B[y, x]
    T[y, x] = A[y, x] - 1
}"""
CLAMPED = """def f(I: f32[C, H, W]) -> O {
    d[c, y < H, x] = sum[k < 7](I[c, clamp(y + k - 3, 0, H - 1), x])
    O[c, y, x < W] = sum[k < 7](d[c, y, clamp(x + k - 3, 0, W - 1)]) - d[c, y, x]
}"""
HALVED = """def f(I: f32[H, W]) -> O {
    a[y, x < (W - 3) // 2] = sum[k < 5](I[y, 2 * x + k])
    O[y < (H - 3) // 2, x] = max[k < 5](a[2 * y + k, x])
}"""
SMOOTHED = """def f(I: u8[H, W, 3]) -> O {
    a[y, x < W, c] = sum[k < 5](i32(I[y, clamp(x + k - 2, 0, W - 1), c]))
    O[y < H, x, c] = u8(sum[k < 5](a[clamp(y + k - 2, 0, H - 1), x, c]) >> 5)
}"""
CHANNEL_SUMS = "def f(I: u8[H, W, 3]) -> m { m[c] = mean[y, x](f32(I[y, x, c])) }"
WEIGHTED_MEAN = """def f(X: f32[N, 2], S: f32[M, 2]) -> Y {
    w[i, j] = 1 / (1 + sum[c]((X[i, c] - S[j, c]) ** 2))
    Y[i] = sum[j](w[i, j] * S[j, 0]) / sum[j](w[i, j])
}"""
PERIODIC = """def f(U: f32[M, N]) -> V {
    m[i < M, j < N] = U[i, j] ** 3 - U[(i + 1) % M, j] - U[i, (j + 1) % N] - U[i, (j - 1) % N]
    V[i < M, j < N] = m[(i + 1) % M, j] + m[(i - 1) % M, j] + m[i, (j + 1) % N] - 3 * m[i, j]
}"""
OVERLAP = """def f(A: f32[M, 4], B: f32[N, 4]) -> Y {
    Y[i, j] = prod[k < 2](min(A[i, k + 2], B[j, k + 2]) - max(A[i, k], B[j, k]))
}"""
MIDDLE = """def f(X: f32[B, N, D], mask: bool[B, N]) -> (Y, peak) {
    peak[b, d] = max[n](X[b, n, d] if mask[b, n] else -9)
    E[b, n, d] = exp(X[b, n, d] - peak[b, d]) if mask[b, n] else 0
    Y[b, n, d] = E[b, n, d] / sum[k](E[b, k, d])
}"""
VARIANCE = """def f(X: f32[N, F]) -> V {
    V[f] = mean[n]((X[n, f] - mean[k](X[k, f])) ** 2)
}"""
BAGS = """def f(T: f32[V, D], ids: i32[Z], at: i32[B + 1]) -> Y {
    Y[b < B, d] = sum[at[b] <= p < at[b + 1]](T[ids[p], d]) + f32(at[b])
}"""
SEGMENTS = """def f(X: f32[N], at: i32[S + 1]) -> (top, total) {
    top[s < S] = argmax[at[s] <= p < at[s + 1]](X[p], init=-9)
    total[s < S] = sum[at[s] <= p < at[s + 1]](X[p])
}"""
POOL = """def f(X: f32[C, H, W]) -> Y {
    Y[c, p < 4, q < 4] = mean[
        p * H // 4 <= y < (p + 1) * H // 4, q * W // 4 <= x < (q + 1) * W // 4,
    ](X[c, y, x])
}"""
FORCES = """def f(P: f32[N, 3], m: f32[N]) -> A {
    r[i, j] = sum[d]((P[j, d] - P[i, d]) ** 2) + 1
    A[i, d] = sum[j](m[j] * (P[j, d] - P[i, d]) / r[i, j])
}"""
NEAREST = """def f(A: f32[M, D], B: f32[N, D]) -> (at, least) {
    r[i, j] = sum[d](abs(A[i, d] - B[j, d]))
    at[i] = argmin[j](r[i, j])
    least[i] = r[i, at[i]]
}"""
KERNEL = "def f(X: f32[L, N, D]) -> K { K[b, i, j] = 1 / (1 + max[d](X[b, i, d] - X[b, j, d])) }"
MIN_PLUS = "def f(A: f32[M, K], B: f32[K, N]) -> C { C[i, j] = min[k](A[i, k] + B[k, j]) }"
SHIFTED = """def f(A: f32[M, K], B: f32[K, N], w: f32[K]) -> C {
    C[i, j] = min[k](A[i, k] * B[k, j] + w[k])
}"""
EDGES = """def f(Q: f32[N, D], at: i32[N + 1], to: i32[E]) -> Y {
    Y[i < N] = sum[at[i] <= e < at[i + 1]](tanh(sum[d](Q[i, d] * Q[to[e], d]) / 9))
}"""
SAMPLED = """def f(A: f32[B, D], T: f32[V, D], ids: i32[Z], at: i32[B + 1]) -> Y {
    Y[p < Z] = 1.0
    Y[at[b] <= p < at[b + 1]] += sum[d](A[b, d] * T[ids[p], d]) / 2 for b < B
}"""
PICKED = """def f(A: f32[M, D], B: f32[N, D], at: i32[M]) -> Y {
    T[i, j] = sum[d](abs(A[i, d] - B[j, d])); Y[i] = T[i, at[i]]
}"""
ROWS_ADDED = (
    "def f(X: f32[N, D], at: i32[N]) -> Y { Y[v < V0, d < D] = 1.0; Y[at[n], d] += X[n, d] }"
)
LEVELS = "def f(I: u8[H, W]) -> Y { Y[v < 256] = 0; Y[I[y, x]] += 1 }"
SPLIT = """def f(X: f32[N], valid: bool[N]) -> (count, low, places, high) {
    keep[i] = valid[i] and X[i] < 0
    count = sum[i](keep[i])
    low[i < N] = f32(i)
    low[cumsum[i](i32(keep[i])) - 1] = X[i] where keep[i]
    rank[i] = cumsum[i](i32(X[i] > 0))
    places[i < N] = -1
    places[rank[i] - 1] = i32(i) where X[i] > 0
    high[i] = X[i]
    high[rank[i] - 1] = -X[i] where X[i] > 0
}"""
TEMPLATE = """def f(I: f32[H, W], K: f32[P, Q]) -> O {
    O[y < H - P + 1, x < W - Q + 1] = sum[a, b]((I[y + a, x + b] - K[a, b]) ** 2)
}"""
FILTER = """def f(X: f32[N], h: f32[K]) -> Y {
    Y[i < N - K + 1] = max(sum[k](X[i + k] * h[k]), 0)
}"""
PADDED = """def f(X: f32[H, W, C], K: f32[5, 5, C]) -> Y {
    Y[y < H, x < W, c] = sum[a, b](
        X[y + a - 2, x + b - 2, c] * K[a, b, c] if 2 <= y + a < H + 2 and 2 <= x + b < W + 2 else 0)
}"""
WEIGHTED = """def f(I: f32[H, W]) -> O {
    w[y, x] = exp(I[y, x])
    O[y < H - 4, x < W - 4] = (
        sum[a < 5, b < 5](abs(w[y + a, x + b] - I[y, x])) / sum[a < 5, b < 5](w[y + a, x + b] ** a))
}"""
BIASED = """def f(G: f32[M, N], X: f32[M, N]) -> (D, b) {
    D[i, j] = G[i, j] * tanh(X[i, j]); b[j] = mean[i](D[i, j])
}"""
REGRESSION = """def f(X: f32[N, D], w: f32[D]) -> g {
    g[d] = sum[n](tanh(sum[k](X[n, k] * w[k])) * X[n, d])
}"""
DRAWDOWN = """def f(R: f32[B, T]) -> (c, d) {
    c[b, t] = cumsum[t](R[b, t] - mean[k](R[b, k]))
    m[b, t] = cummax[t](c[b, t]); d[b] = max[t](m[b, t] - c[b, t])
}"""
ENERGY = """def f(P: f32[N, 3]) -> E {
    E = sum[i, j < i](rsqrt(1 + sum[d]((P[i, d] - P[j, d]) ** 2)))
}"""
TURNED = "def f(A: f32[N, N]) -> B { B[i, j] = A[i, j] + A[j, i] }"
PIXELS = "def f(I: f32[N, 3], s: f32[3]) -> O { O[n, c] = I[n, (c + 1) % 3] / s[c] }"
MATRICES = """def f(F: f32[N, D, D], P: f32[N, D, D]) -> (FP, R) {
    FP[n, i, j] = sum[k](F[n, i, k] * P[n, k, j]); R[n, i, j] = sum[k](FP[n, i, k] * F[n, j, k])
}"""
STRESS = """def f(G: f32[B, N, 3, 3]) -> (S, norm) {
    S[b, n, i, j] = G[b, n, i, j] + sum[k](G[b, n, k, i] * G[b, n, k, j])
    norm[b, n] = sum[i, j](S[b, n, i, j] * S[b, n, j, i])
}"""
NEIGHBOURS = """def f(P: f32[N, 3], near: i32[N, K]) -> (force, energy) {
    gap[i, k, d] = P[i, d] - P[near[i, k], d]; w[i, k] = 1 / (sum[d](gap[i, k, d] ** 2) + 1)
    force[i, d] = sum[k](w[i, k] ** 4 * gap[i, k, d]); energy[i] = sum[k](w[i, k] ** 3)
}"""
MIXTURE = """def f(X: f32[N, D], mu: f32[K, D]) -> (share, mass, total) {
    score[n, k] = -sum[d]((X[n, d] - mu[k, d]) ** 2)
    share[n, k] = exp(score[n, k] - logsumexp[c](score[n, c]))
    mass[k] = sum[n](share[n, k]); total[k, d] = sum[n](share[n, k] * X[n, d])
}"""
INTEGRAL = "def f(a: f32[], N: size = 9000) -> s { s = a * sum[i < N](exp(-f32(i) / N)) }"
COLOURS = """def f(I: f32[H, W, 3]) -> O {
    t = [1, 4, 6, 4, 1]
    a[y, x < W, c] = sum[k](t[k] * I[y, clamp(x + k - 2, 0, W - 1), c])
    O[y < H, x, c] = sum[k](t[k] * a[clamp(y + k - 2, 0, H - 1), x, c]) / 256
}"""
CONTRAST = """def f(I: f32[B, H, W]) -> score {
    m[n, y < H - 4, x < W - 4] = mean[a < 5, b < 5](I[n, y + a, x + b])
    v[n, y < H - 4, x < W - 4] = mean[a < 5, b < 5](I[n, y + a, x + b] ** 2)
    score = mean[n, y, x](v[n, y, x] / (1 + m[n, y, x] ** 2))
}"""
ATTRACTION = """def f(X: f32[N, D], w: f32[N, N]) -> Y {
    Y[i, d] = sum[j](w[i, j] * abs(X[i, d] - X[j, d]))
}"""
GROUPS = """def f(X: f16[N, G, 10], scale: f32[N, G]) -> Y {
    Y[n, g, k] = f16(X[n, g, k] * scale[n, g])
}"""
SHARES = "def f(X: f32[M, N]) -> Y { Y[i, j] = cumsum[j](X[i, j], reverse=true) * X[i, j] }"
RESIDUAL = """def f(X: f32[B, N], D: f32[B, N]) -> (Y, norm, peak) {
    Y[b, i] = X[b, i] - D[b, i] / 2
    norm[b] = sqrt(sum[i](D[b, i] ** 2))
    peak[b] = max[i](X[b, i])
}"""


def integers(below, *shape, dtype="int32"):
    return np.random.default_rng(0).integers(0, below, shape).astype(dtype)


def edges(count, total):
    return np.int32([0, *np.sort(integers(total, count - 1)), total])


def array(dtype, *shape):
    return SimpleNamespace(shape=shape, dtype=dtype)


# The strategy, the program, small arguments, and those at which the strategy is the cheapest.
CASES = {
    "blur": ("register stencil", BLUR, [(37, 45)], [(6000, 8000)]),
    "corners in registers": ("register stencil", CORNERS, [(2, 12, 19)], None),
    "corners": ("shared stencil", CORNERS, [(2, 45, 75)], [(2, 4000, 6000)]),
    "clamped": ("shared stencil", CLAMPED, [(2, 35, 61)], None),
    "clamped in registers": ("register stencil", CLAMPED, [(2, 11, 20)], [(3, 3000, 5000)]),
    "halved": ("shared stencil", HALVED, [(75, 131)], None),
    "overlap": ("register stencil", OVERLAP, [(43, 4), (100, 4)], [(8000, 4), (9000, 4)]),
    "middle axis": (
        "resident columns",
        MIDDLE,
        [(2, 150, 20), integers(2, 2, 150, dtype="bool")],
        [(128, 1500, 320), array("bool", 128, 1500)],
    ),
    "long columns": ("resident columns", VARIANCE, [(4001, 8)], None),
    "moments": ("moments", VARIANCE, [(700, 6)], [(400000, 150)]),
    "bags": (
        "ragged",
        BAGS,
        [(30, 24), integers(30, 200), edges(9, 200)],
        [(10**6, 128), array("i32", 10**6), array("i32", 32769)],
    ),
    "short segments": ("ragged", SEGMENTS, [(500,), edges(40, 500)], None),
    "long segments": (
        "ragged in parts",
        SEGMENTS,
        [(50000,), edges(3, 50000)],
        [(5 * 10**7,), array("i32", 25)],
    ),
    "adaptive pooling": ("ragged in parts", POOL, [(1, 130, 37)], [(32, 378, 378)]),
    "forces": ("pairs", FORCES, [(77, 3), (77,)], [(8192, 3), (8192,)]),
    "nearest": ("folded table", NEAREST, [(70, 19), (150, 19)], [(500000, 64), (256, 64)]),
    "kernel matrix": ("table", KERNEL, [(2, 67, 12)], [(4, 4000, 24)]),
    "attraction": ("table", ATTRACTION, [(70, 27), (70, 70)], [(6000, 96), (6000, 6000)]),
    "a factor of the terms alone": (
        "table",
        SHIFTED,
        [(30, 21), (21, 72), (21,)],
        [(1500, 1500), (1500, 1500), (1500,)],
    ),
    "min-plus": ("table", MIN_PLUS, [(30, 21), (21, 72)], [(1500, 1500)] * 2),
    "edges": (
        "nested",
        EDGES,
        [(9, 40), edges(9, 50), integers(9, 50)],
        [(50000, 64), array("i32", 50001), array("i32", 2 * 10**6)],
    ),
    "sampled product": (
        "nested",
        SAMPLED,
        [(9, 40), (30, 40), integers(30, 70), edges(9, 70)],
        [(32768, 128), (10**6, 128), array("i32", 10**6), array("i32", 32769)],
    ),
    "picked": (
        "nested",
        PICKED,
        [(21, 16), (9, 16), integers(9, 21)],
        [(9000, 64), (50000, 64), array("i32", 9000)],
    ),
    "rows added": (
        "scatter",
        ROWS_ADDED.replace("V0", "9000"),
        [(130, 65), integers(9000, 130)],
        [(32768, 2048), array("i32", 32768)],
    ),
    "levels": (
        "private scatter",
        LEVELS,
        [integers(256, 91, 103, dtype="uint8")],
        [array("u8", 6000, 8000)],
    ),
    "split": (
        "compaction",
        SPLIT,
        [(33001,), integers(2, 33001, dtype="bool")],
        [(4 * 10**7,), array("bool", 4 * 10**7)],
    ),
    "residual": ("pointwise with totals", RESIDUAL, [(2, 33002)] * 2, [(2, 2**25)] * 2),
    "template": ("sliding window", TEMPLATE, [(39, 21), (19, 7)], [(2048, 2048), (24, 24)]),
    "filter": ("sliding window", FILTER, [(333,), (131,)], [(10**7,), (511,)]),
    "padded window": ("sliding window", PADDED, [(9, 11, 4), (5, 5, 4)], None),
    "two windows": ("sliding window", WEIGHTED, [(23, 19)], None),
    "bias": ("pointwise with column sums", BIASED, [(2100, 12)] * 2, [(16384, 4096)] * 2),
    "regression": ("resident rows", REGRESSION, [(700, 24), (24,)], [(10**6, 128), (128,)]),
    "fetched rows": ("resident rows", REGRESSION, [(37, 1024), (1024,)], None),
    "drawdown": ("resident rows", DRAWDOWN, [(5, 300)], [(4096, 8192)]),
    "energy": ("pairs by rows", ENERGY, [(70, 3)], [(20000, 3)]),
    "queries": ("folded table in parts", NEAREST, [(30, 9), (600, 9)], [(256, 64), (10**6, 64)]),
    "turned": ("transposing in registers", TURNED, [(36, 36)], [(8192, 8192)]),
    "pixels": ("pointwise", PIXELS, [(22001, 3), (3,)], None),
    "groups": ("pointwise", GROUPS, [normal(33, 4, 10).astype("f2"), (33, 4)], None),
    "matrices": ("items", MATRICES, [(150, 5, 5)] * 2, [(10**6, 6, 6)] * 2),
    "staged items": ("items", STRESS, [(2, 259, 3, 3)], [(2, 10**6, 3, 3)]),
    "neighbours": (
        "items",
        NEIGHBOURS,
        [(37, 3), integers(37, 37, 21)],
        [(10**6, 3), array("i32", 10**6, 48)],
    ),
    "mixture": ("items", MIXTURE, [(4500, 5), (6, 5)], [(10**6, 10), (12, 10)]),
    "integral": ("rows", INTEGRAL, [()], None),
    "colours": ("register stencil", COLOURS, [(21, 13, 3)], [(4000, 6000, 3)]),
    "bytes of pixels": (
        "stencil of pixels",
        SMOOTHED,
        [integers(256, 19, 12, 3, dtype="uint8")],
        [array("u8", 4000, 6000, 3)],
    ),
    "channel sums": (
        "items",
        CHANNEL_SUMS,
        [integers(256, 90, 64, 3, dtype="uint8")],
        [array("u8", 4000, 6000, 3)],
    ),
    "weighted mean": ("pairs", WEIGHTED_MEAN, [(77, 2), (45, 2)], [(10**6, 2), (500, 2)]),
    "periodic": ("register stencil", PERIODIC, [(9, 12)], [(6000, 6000)]),
    "contrast": ("shared stencil", CONTRAST, [(2, 71, 70)], None),
    "shares": ("scan", SHARES, [(5, 300)], [(8000, 8000)]),
}


@pytest.mark.parametrize(("strategy", "source", "shapes", "_"), CASES.values(), ids=CASES)
def test_results(strategy, source, shapes, _):
    fn, arrays = (
        program(source),
        [normal(*each) if type(each) is tuple else each for each in shapes],
    )
    knobs = Knobs({f"{stage.name}.strategy": strategy for stage in te.create_schedule(fn).stages})
    s = schedule_of(fn, arrays, multiprocessors=2, knobs=knobs)
    assert strategy in [options[0] for options in knobs.offered.values()]
    check(lambda s, *inputs: tex.build(s, target="sim")(*inputs), s, *arrays, tolerance=2e-4)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[3]])
def test_the_strategy_is_chosen(name):
    strategy, source, _, shapes = CASES[name]
    fn = program(source)
    examples = [array("f32", *each) if type(each) is tuple else each for each in shapes]
    plan = fn.plan(*examples)
    prepared = {"moments": "columns", "ragged in parts": "ragged", "pairs by rows": "pairs"}
    assert max(plan.kernels, key=lambda kernel: kernel.seconds).strategy == prepared.get(
        strategy, strategy
    )
    assert plan.workspace_bytes < 2**24
    assert not any("only" in note for note in plan.notes)
