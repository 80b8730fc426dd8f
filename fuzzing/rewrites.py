"""Rewrites stages blindly, legal or not, and has a small program that suits each rewrite."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from fuzzing.layers.texts import Text
from fuzzing.samples import Sample
from fuzzing.steps import computed_stages
from tex.errors import ScheduleError
from tex.schedule.schedule import Schedule

_TRIES = 20
_FACTORS = (1, 2, 2, 3, 4, 4)
_INPUTS = {"A": "M, N", "B": "N, K", "x": "N", "C": "3, N, K", "F": "4"}
_SOFTMAX = """S[i, j] = A[i, j] if bin[i] <= j // 2 else -inf
    Y[i, k] = sum[j](exp(S[i, j] - max[n](S[i, n])) * B[j, k])"""
_WINDOW = "Y[y < M, z < N] = sum[a < 3, b < 2](A[min(y + a, M - 1), min(z + b, N - 1)])"
_PRODUCT = "Y[i, k] = sum[j](-A[i, j] * B[j, k] * x[j // 2] * A[i, 0])"
_COUNTS = "Y[b < 3] = f32(1)\n    Y[bin[i]] += A[i, 0]"
PROGRAMS = {
    "absorb": "S[i, j] = cumsum[j](A[i, j])\n    Y[i, j] = max(S[i, j], 0) * x[j]",
    "box_range": "Y[i, j < N] = sum[n < j + 1](A[i, n] * x[j])",
    "classify_tiles": _SOFTMAX,
    "distribute": "Y[i, k] = sum[j]((i32(A[i, j]) - bin[i]) * (i32(B[j, k]) + 3))",
    "extend_edges": "T[j] = x[j] * 2\n    Y[j < N] = T[max(j - 1, 0)] + T[min(j + 2, N - 1)]",
    "factor_out": _PRODUCT,
    "flatten_terms": _WINDOW,
    "group_dimension": "Y[i < 2 * M] = max[j](A[i // 2, j])",
    "hoist": "Y[i, j] = A[i, j] * exp(x[j])",
    "keep_extreme": "P[i] = argmin[j](A[i, j])\n    Y[i] = A[i, P[i]] + min[j](A[i, j])",
    "list_tiles": "Y[i, k] = sum[j](A[i, j] * B[j, k] if x[j] > 0 and j != k else 0)",
    "make_online": _SOFTMAX,
    "merge_dimensions": "Y[i < M, a < 2] = max[k < 2](x[min(i + a + k, N - 1)])",
    "narrow_range": "Y[i] = sum[j](A[i, j] if i <= j < i + 3 else 0)",
    "normalize_product": _PRODUCT,
    "pack_factor": "Y[i < M, z < N // 2 - 2] = sum[r](A[i, 2 * z + r] * F[r])",
    "recompute": "S[i, k] = sum[j](A[i, j] * B[j, k])\n    Y[i] = S[i, 0] - S[M - 1 - i, K - 1]",
    "reuse": "Y[i] = sum[j](A[i, j]) * sum[n](A[i, n])",
    "separate_window": "Y[y < M - 2, z < N - 1] = sum[a < 3, b < 2](A[y + a, z + b])",
    "share_exponentials": "T[i, j] = exp(A[i, j]) * 2\n    Y[i, j] = exp(A[i, j]) + T[i, j]",
    "skew": """S[i < M, w < 3] = sum[j](A[i, j] * A[i - w, j]) if w <= i else 1
    Y[i, j] = sum[w](S[i, w] * A[min(i + w, M - 1), j])""",
    "sort_terms": "Y[e < 3, j < N, k < N] = f32(0)\n    Y[bin[i], j, k] += A[i, j] * A[i, k]",
    "split_dimension": "Y[i < 12] = sum[j](C[i // 4, j, 0] * x[j])",
    "split_residues": "Y[i < N] = sum[r](x[(i + r) // 2] * F[r] if (i + r) % 2 == 0 else 0)",
    "split_scan": "Y[i, j] = cumsum[j](A[i, j])",
    "split_update": _COUNTS,
    "sum_apart": "Y[i, k] = sum[j](A[i, j] * B[j, k] - (x[j] - B[j, k] * 2))",
    "sum_first": "Y[i] = sum[j, k](A[i, j] * B[j, k] * B[0, k])",
    "sum_in_blocks": _PRODUCT,
    "tile_groups": "Y[i, k] = sum[j](A[i, j] * C[bin[i], j, k])",
    "tile_terms": "Y[e < 3, j, k] = sum[edge[e] <= i < edge[e + 1]](A[i, j] * A[i, k])",
    "to_gather": "Y[i < M + N] = f32(1)\n    Y[i + j] += A[i, j]",
    "to_mask": "Y[b < 3, j] = sum[i](A[i, j] * (bin[i] == b) * f32(i // 2 <= b + 1))",
    "to_moments": "c[i] = mean[j](A[i, j])\n    Y[i] = sum[j]((A[i, j] - c[i]) ** 2)",
    "to_scan": "Y[i, j < N] = sum[n < j + 1](A[i, n])",
    "to_scatter": "Y[b < 3] = sum[i](A[i, 0] if bin[i] == b else 0)",
    "unnest": "Y[i] = mean[j](mean[k](A[i, j] * B[j, k])) + max[j](max[k](B[j, k] - k))",
    "unshift": "Y[i] = max[i // 4 <= j < N](sum[k](B[j, k] * B[i // 4, k]) + A[i, j], init=0)",
    "whole_ranges": "Y[e < 3, j] = sum[edge[e] <= i < edge[e + 1]](A[i, j])",
    "widen": _COUNTS,
}


def suited_program(rng: Random, step: str) -> Sample:
    text, body = Text(rng, large=False), PROGRAMS[step]
    text.sizes |= {name: rng.choice((4, 6, 7, 12)) for name in "MNK"}
    for name, dims in _INPUTS.items():
        text.data(name, "f32", dims)
    text.indices("bin", "M", 2)
    text.indices("edge", "4", text.sizes["M"], rising=True)
    text.lines.append(body)
    return text.sample("Y")


def take_rewrite(s: Schedule, rng: Random, step: str | None = None) -> None:
    """Tries that step, or any, with other arguments until it is taken. Else it is refused."""
    step = step or rng.choice([*PROGRAMS, "compute_inline"])
    for left in reversed(range(_TRIES)):
        try:
            _with_random_arguments(s, rng, step)()
        except ScheduleError:
            if not left:
                raise
        else:
            return


def _with_random_arguments(s: Schedule, rng: Random, step: str) -> Callable[[], object]:
    stages = computed_stages(s)
    sums = [each for each in stages if s.definition(each).reduction] or stages
    stage, other, count = rng.choice(stages), rng.choice(stages), rng.choice(_FACTORS)
    if step == "compute_inline":
        return stage.compute_inline
    if not all(each.root_axes for each in (stage, *sums)):
        return other.compute_root
    axis, second = (rng.choice(stage.root_axes) for _ in range(2))
    later = sums[rng.randrange(len(sums)) :]
    rows = [rng.choice(each.root_axes) for each in later]
    readers = [each for each in stages if stage.tensors[0] in s.inputs(each)] or [other]
    arguments: dict[str, tuple[object, ...]] = {
        "classify_tiles": ([stage], dict.fromkeys(stage.spatial_axes[-2:], count)),
        "extend_edges hoist normalize_product separate_window": (stage, axis),
        "skew sum_first unshift": (stage, axis),
        "group_dimension split_dimension split_update sum_in_blocks": (stage, axis, count),
        "list_tiles": (later, rows, [each.root_axes[-1] for each in later], 1),
        "make_online": (*later,),
        "merge_dimensions": (stage, axis, second),
        "pack_factor": (stage, rng.randrange(2)),
        "recompute": ([stage], readers[: rng.randint(1, 2)]),
        "absorb reuse unnest": (stage, other),
        "share_exponentials": ([*dict.fromkeys([stage, other])],),
        "split_scan tile_groups tile_terms": (stage, count),
        "whole_ranges": (later,),
    }
    given = next((each for names, each in arguments.items() if step in names.split()), (stage,))
    return lambda: getattr(s, step)(*given)
