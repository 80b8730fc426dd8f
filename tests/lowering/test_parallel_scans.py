"""Scans whose axis is bound to threads and blocks."""

import ml_dtypes
import numpy as np
import pytest

import tex
from support.schedules import bind, check, normal, scheduled


def scan_of(call="cumsum[j](A[i, j])", dtype="f32"):
    return scheduled(f"def f(A: {dtype}[M, N]) -> B {{ B[i, j] = {call} }}")[1]


def tiled(s, threads=32, steps=1, blocks=True):
    """Tiles of `threads` by `steps`, which run on blocks or else in turn."""
    i, j = s["B"].op.axis
    outer, _ = s["B"].split(j, factor=steps)
    tile, thread = s["B"].split(outer, factor=threads)
    bind(s["B"], by=i, tx=thread, **({"bx": tile} if blocks else {}))
    return s


def whole_numbers(*shape, dtype="int32"):
    return (3 * normal(*shape)).astype("int32").astype(dtype)


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize("reverse", ["false", "true"])
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin"])
def test_every_scan_in_both_directions(gpu_run, name, reverse, blocks):
    s = tiled(scan_of(f"{name}[j](A[i, j], reverse={reverse})"), 64, 2, blocks)
    values = 1 + normal(2, 333) / 50
    np.testing.assert_allclose(gpu_run(s, values), tex.reference(s.source, values), rtol=1e-4)


@pytest.mark.parametrize("name", ["cumsum", "cummax"])
@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "bfloat16",
        "float64",
    ],
)
def test_every_type_passes_between_blocks(gpu_run, name, dtype):
    values = whole_numbers(2, 150, dtype=ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if values.itemsize == 8:
        values = values * (2**40 + 1)
    s = tiled(scan_of(f"{name}[j](A[i, j])", dtype))
    expected = tex.reference(s.source, values)
    assert gpu_run(s, values).tobytes() == expected.tobytes()


def test_nan_and_infinity_reach_later_blocks(gpu_run):
    values = normal(2, 200)
    values[0, 40], values[1, 70], values[1, 140] = np.nan, np.inf, -np.inf
    for name in ("cumsum", "cummax"):
        check(gpu_run, tiled(scan_of(f"{name}[j](A[i, j])")), values, tolerance=1e-4)


@pytest.mark.parametrize(
    ("threads", "rows", "index"),
    [(1, 1, "x"), (8, 5, "x"), (11, 3, "x"), (48, 2, "x"), (96, 2, "x"), (5, 32, "y"), (4, 3, "y")],
)
def test_any_block_shape_with_a_carry(gpu_run, threads, rows, index):
    s = scan_of(dtype="i32")
    block, row = s["B"].split(s["B"].op.axis[0], factor=rows)
    _, thread = s["B"].split(s["B"].split(s["B"].op.axis[1], factor=3)[0], factor=threads)
    bind(s["B"], bx=block, **{f"t{index}": thread, "ty" if index == "x" else "tx": row})
    for length in (1, 3 * threads, 310):
        check(gpu_run, s, whole_numbers(7, length))


@pytest.mark.parametrize("blocks", [False, True])
def test_a_tile_of_five_levels(gpu_run, blocks):
    s = scan_of("cumsum[j](A[i, j] > 0)", "i32")
    stage, (i, rest), parts = s["B"], s["B"].op.axis, []
    for factor in (4, 32, 2, 3):
        rest, part = stage.split(rest, factor=factor)
        parts.append(part)
    lanes, thread, step, warp = parts
    stage.vectorize(lanes)
    stage.unroll(step)
    bind(stage, by=i, tx=thread, ty=warp, **({"bx": rest} if blocks else {}))
    for length in (1536, 1700):
        check(gpu_run, s, whole_numbers(2, length))


@pytest.mark.parametrize("blocks", [1, 32, 33, 70, 1024, 2090])
def test_each_level_of_the_look_back(gpu_run, blocks):
    values = whole_numbers(1, 32 * blocks - 5)
    assert np.array_equal(gpu_run(tiled(scan_of(dtype="i32")), values), values.cumsum(1))


def test_an_empty_axis(gpu_run):
    check(gpu_run, tiled(scan_of()), normal(2, 0))


def test_a_float_sum_has_the_same_bits_on_each_run(gpu_run):
    kernel, values = gpu_run.build(tiled(scan_of())), normal(2, 3000)
    first = kernel(values)
    kernel(-values)
    assert all(kernel(values).tobytes() == first.tobytes() for _ in range(3))


def at_a_reader(reverse, place):
    _, s = scheduled(f"""def f(A: i32[N]) -> C {{
        B[j] = cumsum[j](A[j], reverse={reverse});  C[j] = B[{place}] * 2 - A[j]
    }}""")
    for stage in (s["B"], s["C"]):
        tile, thread = stage.split(stage.split(stage.op.axis[0], factor=2)[0], factor=32)
        bind(stage, bx=tile, tx=thread)
    s["B"].compute_at(s["C"], tile)
    s["B"].set_scope("local")
    return s


@pytest.mark.parametrize(("reverse", "place"), [("false", "j"), ("true", "N - 1 - j")])
def test_at_a_reader_with_the_same_tiles(gpu_run, reverse, place):
    check(gpu_run, at_a_reader(reverse, place), whole_numbers(300))


@pytest.mark.parametrize(("reverse", "place"), [("true", "j"), ("false", "N - 1 - j")])
def test_a_reader_that_runs_the_other_way_is_refused(reverse, place):
    with pytest.raises(tex.ScheduleError, match="each block keeps its own part"):
        tex.lower(at_a_reader(reverse, place))


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ({"by": "i", "bx": "middle", "tx": "inner"}, "not the one outermost part"),
        ({"bz": "i", "by": "outer", "bx": "middle", "tx": "inner"}, "not the one outermost part"),
        ({"bx": "outer", "tx": "inner"}, "a block would work on several scans"),
        ({"ty": "i", "bx": "outer", "tx": "inner"}, "a block would work on several scans"),
        ({"by": "i", "bx": "outer", "tx": "middle"}, "no whole warps"),
        ({"by": "i", "bx": "outer", "ty": "inner"}, "no whole warps"),
    ],
)
def test_what_blocks_cannot_scan(axes, words):
    s = scheduled("def f(A: f32[4, N]) -> B { B[i, j] = cumsum[j](A[i, j]) }")[1]
    i, j = s["B"].op.axis
    rest, inner = s["B"].split(j, factor=32)
    outer, middle = s["B"].split(rest, factor=2)
    loops = {"i": i, "outer": outer, "middle": middle, "inner": inner}
    bind(s["B"], **{index: loops[name] for index, name in axes.items()})
    with pytest.raises(tex.ScheduleError, match=words):
        tex.lower(s)


def test_a_thread_s_part_needs_a_constant_bound():
    s = scan_of()
    bind(s["B"], bx=s["B"].op.axis[0], tx=s["B"].split(s["B"].op.axis[1], nparts=32)[0])
    with pytest.raises(tex.ScheduleError, match="no small bound"):
        tex.lower(s)
