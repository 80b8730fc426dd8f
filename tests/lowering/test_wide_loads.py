"""Loads that become vectors or go first, though edges, masks or slow functions stand between."""

import numpy as np
import pytest

import tex
from support.automatic import schedule_of
from support.schedules import check, normal, scheduled, spread

HOPPER = "cuda -arch=sm_90a"
EDGES = {
    "clamped": "clamp(x + k - 2, 0, W - 1)",
    "periodic": "(x + k - 2) % W",
    "mirrored": "W - 1 - abs(W - 1 - abs(x + k - 2))",
}


def source_of(s, target=HOPPER):
    return str(tex.build(s, target=target).get_source())


def in_runs(text, lanes=4):
    """Each thread has so many neighbours of the last axis."""
    _, s = scheduled(text)
    s.assume(s.size("W") % 4 == 0, s.size("W") >= 8)
    stage = s["O"]
    *others, last = stage.op.axis
    rest, lane = stage.split(last, factor=lanes)
    stage.reorder(*others, rest, *stage.op.reduce_axis, lane)
    spread(stage, stage.fuse(*others, rest))
    for axis in (*stage.op.reduce_axis, lane):
        stage.unroll(axis)
    return s


@pytest.mark.parametrize("place", EDGES.values(), ids=EDGES)
def test_only_the_ends_of_a_window_move_singly(gpu_run, place):
    s = in_runs(f"def f(I: f32[H, W]) -> O {{ O[y, x < W] = sum[k < 5](k * I[y, {place}]) }}")
    text = source_of(s)
    assert (text.count("(const uint4*)&I["), text.count("= I[")) == (1, 4)
    check(gpu_run, s, normal(3, 8))
    check(gpu_run, s, normal(2, 44))


def test_two_kinds_of_edge_do_not_share_a_register(gpu_run):
    s = in_runs("""def f(I: f32[H, W]) -> O {
        O[y, x < W] = I[y, (x + 1) % W] + 2 * I[y, min(x + 1, W - 1)] + 4 * I[y, x]
    }""")
    check(gpu_run, s, normal(3, 12))


def test_a_masked_run_is_read_whole(gpu_run):
    s = in_runs("def f(I: f32[H, W], n: i32[H]) -> O { O[y, x] = I[y, x] if x < n[y] else -1 }")
    assert "(const uint4*)&I[" in source_of(s)
    check(gpu_run, s, normal(3, 12), np.int32([0, 5, 99]))


def test_loads_go_ahead_of_divisions(gpu_run):
    s = in_runs("def f(I: f32[W, H]) -> O { O[y < H, x] = I[x, y] / (2 + I[x, 0] ** 2) }")
    text = source_of(s)
    assert text.rindex("I[") < text.index(" / (2.0f")
    check(gpu_run, s, normal(12, 5))


@pytest.mark.parametrize("offset", [0, 1])
def test_rows_are_added_in_vectors(gpu_run, offset):
    fn = tex.parse(f"""def f(X: f32[N, D], to: i32[N]) -> Y {{
        Y[v < 9000, d < D + {offset}] = f32(0)
        Y[to[n], d < D] += X[n, d] where to[n] > 0
    }}""")
    inputs = np.round(normal(300, 16) * 9), np.arange(300, dtype="int32") % 17
    s = schedule_of(fn, inputs, multiprocessors=1)
    assert "atomic_add_vector" in source_of(s)
    assert "atomic_add_vector" not in source_of(s, "cuda -arch=sm_80")
    check(gpu_run, s, *inputs, tolerance=0)
