"""A fourth batch of ordinary programs that were first timed when the planner had not met them."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workload import Group, Tensors, wide

fourth = Group("fourth")

_BF16, _F32, _F64, _U8 = torch.bfloat16, torch.float32, torch.float64, torch.uint8


@fourth.add(
    (12000, 3584),
    lambda draw, t, d: (draw(t, d), draw(t, d), draw(d), draw(d)),
    _BF16,
    program="""
    def sandwich_norm(X: bf16[T, D], R: bf16[T, D], post: bf16[D], pre: bf16[D]) -> (S, Y) {
        s[t, d] = R[t, d] + X[t, d] * rsqrt(mean[k](f32(X[t, k]) ** 2) + 1e-6) * (1 + post[d])
        S[t, d] = bf16(s[t, d])
        Y[t, d] = bf16(s[t, d] * rsqrt(mean[k](s[t, k] ** 2) + 1e-6) * (1 + pre[d]))
    }""",
)
def sandwich_norm(x: Tensor, residual: Tensor, post: Tensor, pre: Tensor) -> Tensors:
    def normed(rows: Tensor, weight: Tensor) -> Tensor:
        return rows * torch.rsqrt(rows.square().mean(1, keepdim=True) + 1e-6) * (1 + wide(weight))

    total = residual + normed(wide(x), post)
    return total.to(x.dtype), normed(total, pre).to(x.dtype)


@fourth.add(
    (6, 300, 49152),
    lambda draw, b, t, v: (draw(b, t, v), draw.integers(v, b, t), draw.flags(0.7, b, t)),
    _BF16,
    program="""
    def sequence_scores(X: bf16[B, T, V], label: i32[B, T], keep: bool[B, T]) -> (score, entropy) {
        logp[b, t, v] = f32(X[b, t, v]) - logsumexp[k](f32(X[b, t, k]))
        score[b] = sum[t](logp[b, t, label[b, t]] if keep[b, t] else 0)
        entropy[b, t] = -sum[v](exp(logp[b, t, v]) * logp[b, t, v])
    }""",
)
def sequence_scores(x: Tensor, label: Tensor, keep: Tensor) -> Tensors:
    logp = wide(x).log_softmax(2)
    picked = logp.gather(2, label[..., None].long())[..., 0]
    return (picked * keep).sum(1), -(logp.exp() * logp).sum(2)


@fourth.add(
    (20000, 8, 448),
    lambda draw, t, h, d: (draw(t, h, d), draw(t, h, d), draw(h)),
    _BF16,
    program="""
    def head_gate_bwd(G: bf16[T, H, D], X: bf16[T, H, D], gate: bf16[H]) -> (dX, dgate) {
        open[h] = sigmoid(f32(gate[h]))
        dX[t, h, d] = bf16(G[t, h, d] * open[h])
        dgate[h] = sum[t, d](f32(G[t, h, d]) * X[t, h, d]) * open[h] * (1 - open[h])
    }""",
)
def head_gate_bwd(g: Tensor, x: Tensor, gate: Tensor) -> Tensors:
    share = wide(gate).sigmoid()
    return (g * share[:, None]).to(g.dtype), (wide(g) * x).sum((0, 2)) * share * (1 - share)


@fourth.add(
    (24, 12, 4096, 96),
    lambda draw, b, h, t, d: (draw(b, h, t, d), draw(8, d)),
    _BF16,
    small_sizes=(2, 3, 24, 5),
    program="""
    def pool_keys(K: bf16[B, H, 8 * T, D], bias: bf16[8, D]) -> P {
        e[b, h, t < T, k < 8, d] = exp(f32(K[b, h, 8 * t + k, d]) + bias[k, d])
        P[b, h, t, d] = bf16(
            sum[k](e[b, h, t, k, d] * K[b, h, 8 * t + k, d]) / sum[k](e[b, h, t, k, d]))
    }""",
)
def pool_keys(keys: Tensor, bias: Tensor) -> Tensor:
    blocks = wide(keys).unflatten(2, (-1, 8))
    return ((blocks + bias).softmax(3) * blocks).sum(3).to(keys.dtype)


@fourth.add(
    (6000, 7000),
    lambda draw, m, n: (draw(m, n), draw(m, n), draw(m, n), draw.uniform(m)),
    program="""
    def row_adaptive_step(W: f32[M, N], G: f32[M, N], A: f32[M, N], v: f32[M]) -> (w, a, u) {
        a[i, j] = 0.9 * A[i, j] + 0.1 * G[i, j]
        u[i] = 0.99 * v[i] + 0.01 * mean[j](G[i, j] ** 2)
        step[i, j] = a[i, j] / (sqrt(u[i]) + 1e-8) if a[i, j] * G[i, j] > 0 else 0
        w[i, j] = 0.999 * W[i, j] - 0.01 * step[i, j]
    }""",
)
def row_adaptive_step(w: Tensor, g: Tensor, a: Tensor, v: Tensor) -> Tensors:
    a, v = 0.9 * a + 0.1 * g, 0.99 * v + 0.01 * g.square().mean(1)
    step = torch.where(a * g > 0, a / (v.sqrt()[:, None] + 1e-8), 0)
    return 0.999 * w - 0.01 * step, a, v


@fourth.add(
    (3000, 4500),
    lambda draw, h, w: (draw.uniform(3, h, w),),
    program="""
    def dehaze(I: f32[3, H, W]) -> J {
        dark[y < H, x < W] = min[c, a < 7, b < 7](
            I[c, clamp(y + a - 3, 0, H - 1), clamp(x + b - 3, 0, W - 1)])
        J[c, y, x] = (I[c, y, x] - 0.9) / max(1 - 0.95 * dark[y, x] / 0.9, 0.1) + 0.9
    }""",
)
def dehaze(image: Tensor) -> Tensor:
    dark = -functional.max_pool2d(-image.amin(0, keepdim=True), 7, stride=1, padding=3)
    return (image - 0.9) / (1 - 0.95 * dark / 0.9).clamp(min=0.1) + 0.9


@fourth.add(
    (12, 1200, 1600),
    lambda draw, b, h, w: (draw.uniform(b, h, w) + 1, draw.uniform(b, 2) + 500),
    tolerance=1e-3,
    program="""
    def surface_normals(Z: f32[B, H, W], focal: f32[B, 2]) -> N {
        P[b, y < H, x < W, c < 3] = Z[b, y, x] * (
            (x - W / 2.0) / focal[b, 0] if c == 0
            else (y - H / 2.0) / focal[b, 1] if c == 1 else 1)
        u[b, y < H - 1, x < W - 1, c] = P[b, y, x + 1, c] - P[b, y, x, c]
        v[b, y < H - 1, x < W - 1, c] = P[b, y + 1, x, c] - P[b, y, x, c]
        n[b, y, x, c < 3] = (u[b, y, x, (c + 1) % 3] * v[b, y, x, (c + 2) % 3]
                             - u[b, y, x, (c + 2) % 3] * v[b, y, x, (c + 1) % 3])
        N[b, y, x, c] = n[b, y, x, c] * rsqrt(sum[k](n[b, y, x, k] ** 2) + 1e-12)
    }""",
)
def surface_normals(depth: Tensor, focal: Tensor) -> Tensor:
    y, x = (
        torch.arange(n, device=depth.device, dtype=depth.dtype) - n / 2 for n in depth.shape[1:]
    )
    across, down = x / focal[:, 0, None, None], y[:, None] / focal[:, 1, None, None]
    points = torch.stack([depth * across, depth * down, depth], 3)
    corner = points[:, :-1, :-1]
    normal = torch.linalg.cross(points[:, :-1, 1:] - corner, points[:, 1:, :-1] - corner)
    return normal * torch.rsqrt(normal.square().sum(3, keepdim=True) + 1e-12)


@fourth.add(
    (48, 720, 1280),
    lambda draw, b, h, w: (draw.integers(256, b, h, w, 3, dtype=_U8), draw.uniform(b, 2) + 0.5),
    program="""
    def colour_jitter(I: u8[B, H, W, 3], gain: f32[B, 2]) -> O {
        weight = [0.299, 0.587, 0.114]
        grey[b, y, x] = sum[c](weight[c] * f32(I[b, y, x, c])) / 255
        level[b] = mean[y, x](grey[b, y, x])
        vivid[b, y, x, c] = grey[b, y, x] + gain[b, 0] * (f32(I[b, y, x, c]) / 255 - grey[b, y, x])
        O[b, c, y, x] = clamp(level[b] + gain[b, 1] * (vivid[b, y, x, c] - level[b]), 0, 1)
    }""",
)
def colour_jitter(image: Tensor, gain: Tensor) -> Tensor:
    rgb = image.permute(0, 3, 1, 2).to(gain.dtype) / 255
    grey = 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:]
    level = grey.mean((2, 3), keepdim=True)
    saturation, contrast = gain.T[..., None, None, None]
    vivid = grey + saturation * (rgb - grey)
    return (level + contrast * (vivid - level)).clamp(0, 1).contiguous()


@fourth.add(
    (10, 2000, 3000),
    lambda draw, k, h, w: (draw(k, h, w),),
    program="""
    def focus_stack(I: f32[K, H, W]) -> O {
        edge[k, y < H - 2, x < W - 2] = abs(
            4 * I[k, y + 1, x + 1] - I[k, y, x + 1] - I[k, y + 2, x + 1]
            - I[k, y + 1, x] - I[k, y + 1, x + 2])
        sharp[k, y < H - 4, x < W - 4] = mean[a < 3, b < 3](edge[k, y + a, x + b]) ** 2
        O[y, x] = sum[k](sharp[k, y, x] * I[k, y + 2, x + 2]) / sum[k](sharp[k, y, x])
    }""",
)
def focus_stack(images: Tensor) -> Tensor:
    around = images[:, :-2, 1:-1] + images[:, 2:, 1:-1] + images[:, 1:-1, :-2] + images[:, 1:-1, 2:]
    sharp = functional.avg_pool2d((4 * images[:, 1:-1, 1:-1] - around).abs(), 3, stride=1).square()
    return (sharp * images[:, 2:-2, 2:-2]).sum(0) / sharp.sum(0)


@fourth.add(
    (16, 40, 500, 700),
    lambda draw, b, k, h, w: (draw(b, k, h, w),),
    program="""
    def mask_centres(X: f32[B, K, H, W]) -> (area, row, column) {
        area[b, k] = sum[y, x](sigmoid(X[b, k, y, x]))
        row[b, k] = sum[y, x](y * sigmoid(X[b, k, y, x])) / area[b, k]
        column[b, k] = sum[y, x](x * sigmoid(X[b, k, y, x])) / area[b, k]
    }""",
)
def mask_centres(logits: Tensor) -> Tensors:
    mask = logits.sigmoid()
    y, x = (torch.arange(n, device=mask.device) for n in mask.shape[2:])
    area = mask.sum((2, 3))
    return area, (mask * y[:, None]).sum((2, 3)) / area, (mask * x).sum((2, 3)) / area


@fourth.add(
    (300, 280, 260),
    lambda draw, *grid: (draw(3, *grid), draw(*grid)),
    program="""
    def project_velocity(U: f32[3, L, M, N], p: f32[L, M, N]) -> (V, left) {
        V[c < 3, i < L, j < M, k < N] = U[c, i, j, k] - (
            p[(i + 1) % L, j, k] if c == 0
            else p[i, (j + 1) % M, k] if c == 1 else p[i, j, (k + 1) % N]) + p[i, j, k]
        left[i < L, j < M, k < N] = (
            V[0, i, j, k] - V[0, (i - 1) % L, j, k] + V[1, i, j, k] - V[1, i, (j - 1) % M, k]
            + V[2, i, j, k] - V[2, i, j, (k - 1) % N])
    }""",
)
def project_velocity(velocity: Tensor, pressure: Tensor) -> Tensors:
    parts = [velocity[c] - pressure.roll(-1, c) + pressure for c in range(3)]
    first, second, third = (part - part.roll(1, c) for c, part in enumerate(parts))
    return torch.stack(parts), first + second + third


@fourth.add(
    (5_000_000, 6),
    lambda draw, n, s: (draw.uniform(n, s), draw.uniform(n) * 900 + 600, draw.uniform(s, s)),
    _F64,
    program="""
    def reaction_rates(Y: f64[N, S], heat: f64[N], barrier: f64[S, S]) -> rate {
        k[n, a, b] = exp(-2000 * barrier[a, b] / heat[n])
        rate[n, a] = sum[b](k[n, b, a] * Y[n, b] - k[n, a, b] * Y[n, a])
    }""",
)
def reaction_rates(amounts: Tensor, heat: Tensor, barrier: Tensor) -> Tensor:
    flow = torch.exp(-2000 * barrier / heat[:, None, None]) * amounts[..., None]
    return flow.sum(1) - flow.sum(2)


@fourth.add(
    (30000, 6000),
    lambda draw, m, n: (draw(m, 3), draw(n, 3), draw(n, 3)),
    flops_per_point=24,
    tolerance=1e-4,
    program="""
    def magnetic_field(at: f32[M, 3], wire: f32[N, 3], current: f32[N, 3]) -> B {
        r[i, j, c] = at[i, c] - wire[j, c]
        B[i, c < 3] = sum[j](
            (current[j, (c + 1) % 3] * r[i, j, (c + 2) % 3]
             - current[j, (c + 2) % 3] * r[i, j, (c + 1) % 3])
            / (sum[k](r[i, j, k] ** 2) + 0.01) ** 1.5)
    }""",
)
def magnetic_field(at: Tensor, wire: Tensor, current: Tensor) -> Tensor:
    r = at[:, None] - wire
    strength = (r.square().sum(2, keepdim=True) + 0.01) ** -1.5
    return (torch.linalg.cross(current[None].expand_as(r), r) * strength).sum(1)


@fourth.add(
    (400, 100_000),
    lambda draw, m, t: (draw(m, t) + 3, draw.flags(0.9, m, t)),
    tolerance=1e-4,
    program="""
    def moving_average(X: f32[M, T], valid: bool[M, T]) -> Y {
        near[m, t < T] = sum[k < 30](X[m, t - k] if t >= k and valid[m, t - k] else 0)
        count[m, t < T] = sum[k < 30](1.0 if t >= k and valid[m, t - k] else 0)
        Y[m, t] = near[m, t] / max(count[m, t], 1)
    }""",
)
def moving_average(x: Tensor, valid: Tensor) -> Tensor:
    near, count = (
        functional.pad(each, (29, 0)).unfold(1, 30, 1).sum(2)
        for each in (x * valid, valid.to(x.dtype))
    )
    return near / count.clamp(min=1)


@fourth.add(
    (3_000_000, 2_500_000),
    lambda draw, f, n: (
        draw(n, 4),
        (draw.integers(2000, f, 2) + torch.arange(f, device=draw.device)[:, None] * n // f).int()
        % n,
        draw(f),
    ),
    program="""
    def face_fluxes(Q: f32[N, 4], cell: i32[F, 2], speed: f32[F]) -> R {
        flux[f, q] = speed[f] * (Q[cell[f, 0], q] if speed[f] > 0 else Q[cell[f, 1], q])
        R[n, q] = Q[n, q]
        R[cell[f, 0], q] += -0.1 * flux[f, q]
        R[cell[f, 1], q] += 0.1 * flux[f, q]
    }""",
)
def face_fluxes(state: Tensor, cell: Tensor, speed: Tensor) -> Tensor:
    left, right = cell.long().T
    flux = speed[:, None] * torch.where(speed[:, None] > 0, state[left], state[right])
    return state.index_add(0, left, -0.1 * flux).index_add(0, right, 0.1 * flux)
