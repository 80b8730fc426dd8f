"""Expressions as users write them, and the number rules that `.tex` and Python share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tex.errors import MissingNameError, SourceError, Span, warn
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, FLOAT8S, INDEX, NARROW_FLOATS, SHORT_NAMES, Number
from tex.ir.expr import FALSE, Const, Expr, Op, Var, apply, cast, select
from tex.ir.operators import COMPARISONS, OPERATORS
from tex.ir.printer import format_expr
from tex.ir.visit import post_order
from tex.namespaces import classic_keywords
from tex.tensor.numbers.indices import multiplied_out, on_indices, wrapped_index
from tex.tensor.numbers.literals import fold_literals
from tex.tensor.numbers.misuse import Symbolic
from tex.tensor.numbers.promotion import Weight, check_fits, common_type, type_named
from tex.tensor.places import here, mistake


def _operator(name: str, swapped: bool = False) -> Callable[[Arithmetic, Operand], Value]:
    def method(self: Arithmetic, other: Operand) -> Value:
        if isinstance(other, Arithmetic) and other.is_whole and not self.is_whole:
            return NotImplemented  # type: ignore[no-any-return]
        return self._operate(name, other, self) if swapped else self._operate(name, self, other)

    return method


class Arithmetic(Symbolic):
    """Python's operators, for everything that can stand for a value."""

    # Whether it is a tensor with dimensions, whose operators apply to every element.
    is_whole = False

    @abstractmethod
    def as_value(self) -> Value:
        """The value that this stands for."""

    def _operate(self, name: str, *operands: object) -> Value:
        return operate(name, *operands)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("bitand"), _operator("bitand", swapped=True)
    __or__, __ror__ = _operator("bitor"), _operator("bitor", swapped=True)
    __xor__, __rxor__ = _operator("bitxor"), _operator("bitxor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)

    def __neg__(self) -> Value:
        return self._operate("neg", self)

    def __pos__(self) -> Value:
        return self.as_value()

    def __abs__(self) -> Value:
        return self._operate("abs", self)

    def __invert__(self) -> Value:
        return self._operate("bitnot", self)

    def equal(self, other: Operand) -> Value:
        """The condition that the two are equal."""
        return self._operate("eq", self, other)

    def same_as(self, other: object) -> bool:
        """Whether the two are one tensor, or the same expression."""
        both = isinstance(self, Value) and isinstance(other, Value)
        return self is other or (both and as_expr(self) is as_expr(other))

    def astype(self, dtype: Any) -> Value:
        """The explicit cast, which rounds where it stands."""
        value, dtype = self.as_value(), type_named(dtypes.split_lanes(dtype)[0])
        if not isinstance(value, Literal):
            return value_of(narrowed(value.converted(dtype), dtype), value.scalar)
        check_fits(value.number, "float64")
        return value_of(Const(value.number, dtype), scalar=True)


Operand = Arithmetic | Number | np.generic


class Value(Arithmetic):
    """An expression with the type that the number rules give it.

    `dtype` can be narrower than `expr.dtype`: narrow floats are computed in float32, and an
    index is an exact integer. A `scalar` involves no axis and no tensor that has dimensions.
    A float32 formula of sizes, indices and literals has a `precise` twin, for float64 data.
    """

    precise: Expr | None = None

    def __init__(self, expr: Expr, dtype: str | None = None, scalar: bool = False) -> None:
        self.expr = expr
        self.dtype = dtype or ("int32" if expr.dtype == INDEX else expr.dtype)
        self.scalar = scalar

    @property
    def weight(self) -> Weight:
        """Its say in the type of a result."""
        if self.expr.dtype == INDEX:
            return Weight.INDEX
        return Weight.SCALAR if self.scalar else Weight.TENSOR

    @property
    def name(self) -> str:
        """The name of a variable. No other value has one."""
        if not isinstance(self.expr, Var):
            raise AttributeError("only a variable has a name")
        return self.expr.name

    @property
    def value(self) -> Number:
        """The number that a constant is."""
        if not isinstance(self.expr, Const):
            raise MissingNameError(*_needed_now(self))
        return self.number if isinstance(self, Literal) else self.expr.value

    def as_value(self) -> Value:
        return self

    def converted(self, dtype: str) -> Expr:
        """As an operand of an operation in `dtype`, and so not rounded to a narrow float."""
        if dtype == "float64" and self.precise is not None:
            return self.precise
        if self.expr.dtype == INDEX and dtype in (*dtypes.SIGNED, *dtypes.UNSIGNED):
            return wrapped_index(self.expr, dtype)
        return cast(self.expr, dtypes.computed_in(dtype))

    def stored(self) -> Expr:
        """As the result of a statement: rounded to its type."""
        return narrowed(self.converted(self.dtype), self.dtype)

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        return operate("eq", self, other) if isinstance(other, Operand) else NotImplemented

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        return operate("ne", self, other) if isinstance(other, Operand) else NotImplemented

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        if isinstance(self.expr, Const):
            return bool(self.expr.value)
        if isinstance(self.expr, Op) and self.expr.name in ("eq", "ne") and self._is_on_sizes():
            truth = self.expr.name == "ne"
            hint = "use te.if_then_else if the sizes of a call are to decide"
            warn(f"Python takes {self!r} as {truth}, since the sizes are not known yet", hint=hint)
            return truth
        raise mistake(
            f"Python needs to know now whether {self!r} is true, but only the kernel will",
            "use te.if_then_else, te.all, te.any, te.min or te.max in place of Python's `if`, "
            "`and`, `or`, `min`, `max` and chained comparisons",
        )

    def _is_on_sizes(self) -> bool:
        return self.scalar and is_free_of_data(self.expr)

    def __index__(self) -> int:
        if not isinstance(self.expr, Const) or isinstance(self.expr.value, float):
            raise SourceError(*_needed_now(self))
        return int(self.expr.value)

    def __int__(self) -> int:
        return int(self.value) if isinstance(self.expr, Const) else self.__index__()

    def __float__(self) -> float:
        return float(self.value if isinstance(self.expr, Const) else self.__index__())

    def __repr__(self) -> str:
        return format_expr(self.expr)


def _needed_now(value: Value) -> tuple[str, Span | None, str]:
    return (
        f"Python needs a number for {value!r} now, but only the kernel will know it",
        here(),
        "use the functions of te on it, and te.reduce_axis in place of a loop",
    )


class Literal(Value):
    """A number as it was written. It has its full precision until it meets an operand."""

    def __init__(self, number: Number) -> None:
        dtype = BOOL if isinstance(number, bool) else INDEX if isinstance(number, int) else None
        super().__init__(Const(number, dtype or "float32"), scalar=True)
        self.number = number

    @property
    def weight(self) -> Weight:
        return Weight.LITERAL

    def converted(self, dtype: str) -> Expr:
        check_fits(self.number, dtype)
        return Const(self.number, dtypes.computed_in(dtype))


class Variable(Value):
    """A scalar that a call supplies. One that `is_size` is never negative."""

    def __init__(self, name: str, dtype: str, is_index: bool, is_size: bool = False) -> None:
        self.var = Var(name, INDEX if is_index else dtypes.computed_in(dtype))
        rounded = cast(cast(self.var, dtype), "float32") if dtype in NARROW_FLOATS else self.var
        super().__init__(rounded, dtype, scalar=True)
        self.is_size = is_size

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self.var.name


def narrowed(expr: Expr, dtype: str) -> Expr:
    """An 8-bit float that is only copied or chosen stays as it is, even if it is infinite."""
    if dtype not in FLOAT8S:
        return cast(expr, dtype)
    done: dict[Expr, Expr] = {}
    for node in post_order((expr,), lambda node: isinstance(node, Op) and node.name == "select"):
        match node:
            case Op("select", (condition, chosen, other)):
                done[node] = select(condition, done[chosen], done[other])
            case Op("cast", (value,)) if value.dtype == dtype:
                done[node] = value
            case _:
                done[node] = cast(node, dtype)
    return done[expr]


def value_of(expr: Expr, scalar: bool = False) -> Value:
    """A stored element or a constant, widened if it is a narrow float."""
    if expr.dtype in NARROW_FLOATS:
        return Value(cast(expr, "float32"), expr.dtype, scalar)
    return Value(expr, scalar=scalar)


def as_value(operand: object) -> Value:
    """A value, or the literal for a Python or NumPy number."""
    if isinstance(operand, Arithmetic):
        return operand.as_value()
    number = operand.item() if isinstance(operand, np.generic) else operand
    if isinstance(number, Number):
        return Literal(number)
    raise mistake(
        f"expected a number or an expression, but got {type(operand).__name__}",
        "data enters through te.placeholder, and a scalar through te.var",
    )


def as_expr(operand: object) -> Expr:
    """The IR of a value or a number. A Python integer gives an index."""
    return operand if isinstance(operand, Expr) else as_value(operand).expr


def as_subscript(operand: object, role: str = "a subscript") -> Expr:
    """An integer as an index expression."""
    value = as_value(operand)
    if not dtypes.is_integer(value.dtype):
        raise mistake(
            f"{role} must be an integer, but this is {SHORT_NAMES[value.dtype]}",
            "divide with `//`, or cast to an integer type",
        )
    return value.converted(INDEX)


def as_condition(operand: object) -> Value:
    """A value that has to be bool."""
    value = as_value(operand)
    if value.dtype != BOOL:
        raise mistake(
            f"a condition must be bool, but this is {SHORT_NAMES[value.dtype]}",
            "compare it, as in `x != 0`",
        )
    return value


def is_free_of_data(expr: Expr) -> bool:
    """Whether it involves only indices, sizes and constants."""
    return expr.pure and all(var.dtype == INDEX for var in expr.variables)


def type_of(values: Sequence[Value]) -> str:
    """The type in which the values meet."""
    return common_type((value.dtype, value.weight) for value in values)


def assigned(operand: object, dtype: str, role: str) -> Expr:
    """The operand for a place of type `dtype`, which must not narrow it."""
    value = as_value(operand)
    if common_type([(value.dtype, value.weight), (dtype, Weight.TENSOR)]) != dtype:
        raise mistake(
            f"{role} is {SHORT_NAMES[dtype]}, which cannot hold {SHORT_NAMES[value.dtype]}",
            f"cast the value to {SHORT_NAMES[dtype]}",
        )
    return value.converted(dtype)


@classic_keywords(cond="condition", t="chosen", f="other")
def choose(condition: Operand, chosen: Operand, other: Operand) -> Value:
    """`chosen` if the condition holds, else `other`. Only the one that is needed is read."""
    test, branches = as_condition(condition), [as_value(chosen), as_value(other)]
    if isinstance(test, Literal) and all(isinstance(each, Literal) for each in branches):
        picked = branches[0 if test else 1]
        if picked.dtype == type_of(branches):
            return picked
    dtype = type_of(branches)
    exact = all(each.expr.dtype == INDEX for each in branches) and is_free_of_data(test.expr)
    first, second = (each.converted(INDEX if exact else dtype) for each in branches)
    scalar = all(each.scalar for each in (test, *branches))
    result = Value(select(test.expr, first, second), dtype, scalar)
    return _with_twin(result, branches, lambda *twins: select(test.expr, *twins))


def _with_twin(result: Value, operands: Sequence[Value], formula: Callable[..., Expr]) -> Value:
    """Gives a float32 `result` its twin, if none of its operands is data."""

    def is_exact(value: Value) -> bool:
        is_whole = not dtypes.is_float(value.dtype) and is_free_of_data(value.expr)
        return is_whole or isinstance(value, Literal) or value.precise is not None

    if result.dtype == "float32" and all(map(is_exact, operands)):
        result.precise = formula(*(each.converted("float64") for each in operands))
    return result


_ON_BOOLS = {
    **dict.fromkeys(("add", "max", "bitor", "or"), "or"),
    **dict.fromkeys(("mul", "min", "bitand", "and"), "and"),
    **dict.fromkeys(("bitnot", "not"), "not"),
    "bitxor": "ne",
}
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_SYMBOLS = {
    "sub": "-",
    "neg": "-",
    "floordiv": "//",
    "floormod": "%",
    "pow": "**",
    "bitnot": "~",
    "bitand": "&",
    "bitor": "|",
    "bitxor": "^",
    "shl": "<<",
    "shr": ">>",
}
# Powers up to this one are multiplied out, which is as accurate as `pow` and much faster.
_HIGHEST_PRODUCT = 4


def operate(name: str, *operands: object) -> Value:
    """The IR operator `name` under the number rules."""
    kind = OPERATORS[name].operands
    values = [as_condition(each) if kind == "bool" else as_value(each) for each in operands]
    scalar = all(value.scalar for value in values)
    if name in COMPARISONS and not any(dtypes.is_float(value.dtype) for value in values):
        return Value(_compare_integers(name, *values), scalar=scalar)
    dtype = type_of(values)
    if not dtypes.is_float(dtype):
        if name in _ROUNDINGS or (name == "abs" and dtype == BOOL):
            return values[0]
        if name in ("isnan", "isinf"):
            return Value(FALSE, scalar=scalar)
        if name == "div":
            raise mistake(
                "`/` needs a float, but both operands are integers",
                "use `//` to divide and floor, or cast one operand to a float type",
            )
        if kind == "float":
            dtype = "float32"
    if dtype == BOOL and name in _ON_BOOLS:
        return Value(apply(_ON_BOOLS[name], *(value.expr for value in values)), scalar=scalar)
    if dtype == BOOL or (kind == "integer" and dtypes.is_float(dtype)):
        raise mistake(
            f"`{_SYMBOLS.get(name, name)}` is not defined on {SHORT_NAMES[dtype]}",
            "a power is written `**`" if name == "bitxor" else "cast to an integer type first",
        )
    numbers = [value.number for value in values if isinstance(value, Literal)]
    if len(numbers) == len(values):
        folded = fold_literals(name, numbers, dtypes.is_float(dtype))
        if folded is not None:
            return Literal(folded)
    if not dtypes.is_float(dtype) and all(value.expr.dtype == INDEX for value in values):
        exact = on_indices(name, *(value.converted(INDEX) for value in values))
        if exact is not None:
            return Value(exact, dtype, scalar)

    def formula(*args: Expr) -> Expr:
        product = multiplied_out(args[0], args[1], _HIGHEST_PRODUCT) if name == "pow" else None
        return apply(name, *args) if product is None else product

    result = formula(*(value.converted(dtype) for value in values))
    typed = Value(result, BOOL if OPERATORS[name].gives_bool else dtype, scalar)
    return _with_twin(typed, values, formula)


def _compare_integers(name: str, left: Value, right: Value) -> Expr:
    """Compares in a type that holds both sides, so that neither wraps."""
    sides = (left, right)
    if all(side.expr.dtype == INDEX for side in sides):
        dtype = INDEX
    elif any(isinstance(side, Literal) for side in sides):
        dtype = type_of(sides)
    elif any(side.expr.dtype == INDEX for side in sides):
        dtype = "uint64" if "uint64" in (left.dtype, right.dtype) else "int64"
    else:
        dtype = common_type((side.dtype, Weight.TENSOR) for side in sides)
    operands = (
        s.converted(dtype) if isinstance(s, Literal) else cast(s.expr, dtype) for s in sides
    )
    compared = apply(name, *operands)
    for side in sides:
        if dtype == "uint64" and side.weight == Weight.INDEX:
            if_negative = name == "ne" or (name != "eq" and side is left)
            return select(side.expr < 0, Const(if_negative, BOOL), compared)
    return compared
