"""Every operator on every type, in compiled code against NumPy."""

import itertools

import numpy as np
import pytest

from support.loop_ir import at, buffer, for_each, loop_function, store
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, DATA_TYPES, INDEX, NARROW_FLOATS
from tex.ir.expr import Const, Op, Var, apply, cast, select
from tex.ir.operators import FLOAT_FUNCTIONS, OPERATORS, RANGED
from tex.sim.numpy_ops import apply_operator

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPUTED = [dtype for dtype in DATA_TYPES if dtype not in NARROW_FLOATS]
ROUNDED = {*FLOAT_FUNCTIONS, "pow", "atan2", "hypot"} - {"floor", "ceil", "trunc", "round", "sqrt"}
ROUNDED |= {"exp2_flushed", "div_coarse"}
SPECIAL = {"select", "cast", "convert", "loop_count", "reinterpret", "bounded", "fastdiv", "fma"}
SPECIAL |= {"philox"}
SPECIAL |= {f"{name}_in_range" for name in RANGED}
FLOATS = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -7, 0.1, 1e-40, 127.9, -128.9, 255.5, 256]
FLOATS += [65519, 65520, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 2.0**64, 1e30, np.inf, -np.inf]


def samples(dtype):
    if dtypes.is_float(dtype):
        return np.array([*FLOATS, np.nan]).astype(dtypes.to_numpy(dtype))
    low, high = dtypes.integer_range(dtype)
    values = [
        low,
        low + 1,
        -64,
        -7,
        -2,
        -1,
        0,
        1,
        2,
        3,
        5,
        7,
        8,
        16,
        31,
        32,
        63,
        64,
        high - 1,
        high,
    ]
    return np.array(sorted({value for value in values if low <= value <= high}), dtype)


def takes(operator, dtype):
    kinds = {"any"}
    kinds |= {"bool"} if dtype == BOOL else {"number"}
    kinds |= {"float"} if dtypes.is_float(dtype) else {"integer"} if dtype != BOOL else set()
    return operator.operands in kinds


def compute(run, formulas, *arrays):
    """The outputs of one kernel. `formulas` maps the elements of `arrays` to expressions."""
    n, i = Var("n"), Var("i")
    inputs = [buffer(f"in{k}", array.dtype.name, n) for k, array in enumerate(arrays)]
    values = formulas(*(at(each, i) for each in inputs))
    outputs = [buffer(f"out{k}", value.dtype, n) for k, value in enumerate(values)]
    stores = [store(output, i, value) for output, value in zip(outputs, values)]
    results = run(loop_function(inputs, outputs, for_each(run.on_gpu, i, n, *stores)), *arrays)
    return results if isinstance(results, tuple) else (results,)


def assert_same(found, expected, what, signed_zeros=True):
    assert found.dtype == expected.dtype, what
    if dtypes.is_float(found.dtype.name):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        numbers = ~np.isnan(expected) & signed_zeros
        np.testing.assert_array_equal(
            np.signbit(found[numbers]), np.signbit(expected[numbers]), what
        )
    np.testing.assert_array_equal(found, expected, what)


@pytest.mark.parametrize("dtype", COMPUTED)
def test_operators(run, dtype):
    operands = [grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype))]
    names = [name for name, op in OPERATORS.items() if name not in SPECIAL and takes(op, dtype)]

    def formulas(*elements):
        return [apply(name, *elements[: OPERATORS[name].arity]) for name in names]

    for name, found in zip(names, compute(run, formulas, *operands)):
        expected = apply_operator(name, operands[: OPERATORS[name].arity], found.dtype.name)
        if name in ROUNDED and dtypes.is_float(dtype):
            limits = np.finfo(dtype)
            # Near its zeros, no library keeps the relative error of lgamma small.
            least = 8 * limits.eps if name == "lgamma" else limits.tiny
            np.testing.assert_allclose(found, expected, 8 * limits.eps, least, err_msg=name)
        else:
            assert_same(found, expected, name, signed_zeros=name not in ("min", "max"))


@pytest.mark.parametrize("dtype", DATA_TYPES)
def test_casts(run, dtype):
    values = samples(dtype)
    results = compute(run, lambda x: [cast(x, to) for to in DATA_TYPES], values)
    for to, found in zip(DATA_TYPES, results):
        assert_same(found, apply_operator("cast", [values], to), f"{dtype} to {to}")


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_narrow_float_widens_and_ties_round_to_even(run, dtype):
    size = dtypes.size_in_bytes(dtype)
    every = np.arange(256**size, dtype=f"u{size}").view(dtypes.to_numpy(dtype))
    singles = every.astype(np.float32)
    assert_same(*compute(run, lambda x: [cast(x, "float32")], every), singles, "widened")
    ties = singles[:-1] / 2 + singles[1:] / 2
    near = np.concatenate([singles, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    most = dtypes.largest_float(dtype) if size == 1 else np.inf
    expected = np.clip(near, -most, most).astype(every.dtype)
    assert_same(*compute(run, lambda x: [cast(x, dtype)], near), expected, dtype)


def test_constants_are_exact(run):
    constants = [Const(value.item(), dtype) for dtype in DATA_TYPES for value in samples(dtype)]
    constants += [Const(np.pi, dtype) for dtype in dtypes.FLOATS] + [Const(5e-324, "float64")]
    groups = {dtype: [each for each in constants if each.dtype == dtype] for dtype in DATA_TYPES}
    outputs = [buffer(dtype, dtype, len(group)) for dtype, group in groups.items()]
    stores = [store(out, n, each) for out in outputs for n, each in enumerate(groups[out.dtype])]
    results = run(loop_function([], outputs, for_each(run.on_gpu, Var("i"), 1, *stores)))
    for found, (dtype, group) in zip(results, groups.items()):
        assert_same(found, np.array([each.value for each in group], found.dtype), dtype)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint16", "uint64"])
def test_division_by_constants(run, dtype):
    cases = list(itertools.product(("floordiv", "floormod", "truncdiv", "truncmod"), (0, 2, 3, 64)))
    values = samples(dtype)
    results = compute(run, lambda x: [apply(name, x, by) for name, by in cases], values)
    for (name, by), found in zip(cases, results):
        assert_same(found, apply_operator(name, [values, np.array(by, dtype)], dtype), name)


def test_operators_on_indices(run):
    values = np.array([-100, -7, -2, -1, 0, 1, 2, 5, 9], np.int8)
    operands = [grid.ravel() for grid in np.meshgrid(values, values)]
    narrow = ["add", "sub", "mul", "min", "max", "floordiv", "floormod", "bitand", "bitxor", "shr"]
    for names in ([*narrow, "abs", "neg", "bitnot", "popcount"], ["shl", "pow"]):

        def formulas(*elements, names=names):
            indices = [cast(element, INDEX) for element in elements]
            return [cast(apply(name, *indices[: OPERATORS[name].arity]), "int64") for name in names]

        for name, found in zip(names, compute(run, formulas, *operands)):
            wide = [each.astype(np.int64) for each in operands[: OPERATORS[name].arity]]
            assert_same(found, apply_operator(name, wide, "int64"), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_is_rounded_or_fused_as_written(run, dtype):
    small = 2.0 ** -(np.finfo(dtype).nmant // 2 + 2)
    factor, square = np.array([1 + small], dtype), np.array([1 + 2 * small], dtype)

    def formulas(x, y):
        return [apply("mul_rn", x, x) - y, apply("fma", x, x, apply("neg", y))]

    assert compute(run, formulas, factor, square) == (0, small**2)


def test_reinterpret(run):
    values = samples("float32")
    results = compute(run, lambda x: [Op("reinterpret", (x,), "int32")], values)
    assert_same(*results, values.view(np.int32), "bits")


def test_grouping_survives(run):
    def formulas(a, b, c, negate=lambda x: apply("neg", x), choose=select):
        nested = choose(choose(a < b, b < c, a < c), a, choose(b < c, b, c) + a)
        return [a - (b - c), a * (b + c), negate(negate(a)), a - negate(b), (a + b) * -2.0, nested]

    arrays = np.random.default_rng(0).integers(-9, 9, (3, 100)).astype(np.float32)
    expected = formulas(*arrays, negate=np.negative, choose=np.where)
    np.testing.assert_array_equal(compute(run, formulas, *arrays), expected)


def test_a_choice_between_literals_is_as_wide_as_an_index(run):
    flags = np.array([True, False])
    results = compute(run, lambda flag: [cast(select(flag, 70000, 3) * 70000, "int64")], flags)
    assert results[0].tolist() == [4_900_000_000, 210_000]


def test_a_deep_expression_compiles(run):
    def formulas(x):
        for _ in range(550):
            x = apply("max", x + 1.0, 0.0)
        return [x]

    assert compute(run, formulas, np.array([1, -5], np.float32))[0].tolist() == [551, 549]
