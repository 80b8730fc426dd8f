"""IR as JSON."""

import dataclasses
import math

import pytest

from tex import te
from tex.errors import InternalError
from tex.ir import expr, function, plan, stmt
from tex.ir.expr import BLOCK_INDICES, Const, Var, apply
from tex.stored.encoding import DATACLASSES, UnreadableError, decode, encode


def test_every_dataclass_of_the_ir_is_listed():
    found = [each for m in (expr, function, plan, stmt) for each in vars(m).values()]
    classes = {each for each in found if isinstance(each, type) and dataclasses.is_dataclass(each)}
    assert classes - set(DATACLASSES) == {stmt.Stmt}


def test_a_deep_dag_stays_small_and_shared():
    value = Var("x", "float32")
    for _ in range(3000):
        value = apply("mul", value, value)
    data = encode(value)
    back = decode(data)
    assert len(data) < 200_000 and back.args[0] is back.args[1]


def test_constants_and_singletons_come_back_as_themselves():
    floats = [Const(x, "float32") for x in (0.0, -0.0, 1.0, math.inf, math.nan)]
    things = (*floats, Const(1), Const(True, "bool"), BLOCK_INDICES[1], plan.FAULT_WORD)
    assert all(a is b for a, b in zip(decode(encode(things)), things, strict=True))


def test_only_listed_classes_pass():
    with pytest.raises(InternalError, match="a range cannot be stored"):
        encode(range(3))
    with pytest.raises(UnreadableError, match="Counter"):
        decode(b'[["Counter",{}]]')


def test_a_constant_from_a_shape_can_be_stored():
    (length,) = te.placeholder((987_654,)).shape
    assert decode(encode(Const(length, "int32"))).value == 987_654
