"""Host expressions."""

import pytest

from support.loop_ir import at, buffer
from tex.errors import InternalError
from tex.ir.evaluate import evaluate, is_evaluable
from tex.ir.expr import Var, apply, cast
from tex.ir.plan import reciprocal_of

a, b = Var("a"), Var("b")


@pytest.mark.parametrize(
    ("name", "left", "right", "expected"),
    [
        *(("floordiv", -7, 2, -4), ("floordiv", 1, -2, -1), ("floormod", -1, 5, 4)),
        *(("truncdiv", -7, 2, -3), ("truncmod", -7, 2, -1), ("floordiv", 7, 0, 0)),
        *(
            ("pow", -1, -3, -1),
            ("pow", 2, -1, 0),
            ("shr", -8, 70, -1),
            ("mul", 2**40, 2**40, 2**80),
        ),
    ],
)
def test_indices_are_exact(name, left, right, expected):
    assert evaluate(apply(name, a, b), {a: left, b: right}) == expected


def test_data_wraps_and_rounds():
    assert evaluate(cast(a, "int8") + 100, {a: 100}) == -56
    assert evaluate(cast(a, "float32") + 1.0, {a: 2**24}) == 2**24


def test_depth_is_no_limit():
    deep = a
    for _ in range(5000):
        deep = apply("max", deep, deep + b)
    assert evaluate(deep, {a: 0, b: 2}) == 10000


def test_memory_is_out_of_reach():
    load = at(buffer("A", "int32", 1), 0)
    assert not is_evaluable(load + 1)
    with pytest.raises(InternalError):
        evaluate(load, {})


def test_reciprocals_divide_exactly():
    for divisor in range(1, 512):
        multiplier, shift = reciprocal_of(divisor, 10)
        assert multiplier < 2**10
        assert all(2 * x * multiplier >> 10 >> shift == x // divisor for x in range(512))
