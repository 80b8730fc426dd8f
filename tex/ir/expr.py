"""Expressions. Equal expressions are one object, so `is` compares them and they form a DAG."""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from tex.errors import InternalError, Span
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, INDEX, Number
from tex.ir.operators import COMPARISONS, OPERATORS, floordiv_numbers, truncdiv_numbers

_NO_VARIABLES: frozenset[Var] = frozenset()


class Expr:
    """A typed, immutable expression.

    `variables` are the variables in it. It is `pure` if it reads no memory and has no effect,
    so that it may be moved or shared freely.

    The Python operators here are for the compiler's own use: they neither promote nor convert,
    and `//` and `%` floor. Users' expressions are `tex.tensor.numbers.values.Value`.
    """

    __slots__ = ("__weakref__", "args", "dtype", "pure", "variables")

    args: tuple[Expr, ...]
    dtype: str
    pure: bool
    variables: frozenset[Var]

    def _fill(self, dtype: str, args: tuple[Expr, ...], pure: bool) -> None:
        variables = _NO_VARIABLES
        for arg in args:
            pure = pure and arg.pure
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
        self.dtype, self.args, self.pure, self.variables = dtype, args, pure, variables

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """The same kind of node over other operands."""
        return self

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Number) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Number) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Number) -> Expr:
        return apply("mul", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return apply("floordiv", self, other)

    def __mod__(self, other: Operand) -> Expr:
        return apply("floormod", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)

    def __bool__(self) -> bool:
        raise InternalError("an IR expression has no truth value; compare it with `is`")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}>"


Operand = Expr | Number
_Node = TypeVar("_Node", bound=Expr)

# Keys name operands by id: a node keeps its operands alive, and its entry dies with it.
_nodes: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_nodes_lock = threading.Lock()
_serials = itertools.count()
# Most constants are small indices, which would otherwise be made and dropped all the time.
_small_indices: dict[int, Const] = {}
_LARGEST_SMALL_INDEX = 4096


def _intern(key: Hashable, node: _Node) -> _Node:
    with _nodes_lock:
        interned: _Node = _nodes.setdefault(key, node)
    return interned


class Var(Expr):
    """A variable. Two with one name are still two; `serial` orders them by age."""

    __slots__ = ("name", "serial")
    __match_args__ = ("name",)

    def __init__(self, name: str, dtype: str = INDEX) -> None:
        self._fill(dtype, (), pure=True)
        self.name = name
        self.serial = next(_serials)
        self.variables = frozenset((self,))

    def __repr__(self) -> str:
        return self.name


class Const(Expr):
    """A number, already rounded or wrapped to its type."""

    __slots__ = ("value",)
    __match_args__ = ("value",)

    value: Number

    def __new__(cls, value: Number, dtype: str = INDEX) -> Const:
        if dtype != INDEX or type(value) is not int:
            value = dtypes.convert(value, dtype)
        elif value in _small_indices:
            return _small_indices[value]
        key = (dtype, value.hex() if isinstance(value, float) else value)
        node: Const | None = _nodes.get(key)
        if node is None:
            node = super().__new__(cls)
            node._fill(dtype, (), pure=True)
            node.value = value
            node = _intern(key, node)
            if dtype == INDEX and abs(value) <= _LARGEST_SMALL_INDEX:
                _small_indices[int(value)] = node
        return node

    def __repr__(self) -> str:
        return repr(self.value)


class Op(Expr):
    """One of `tex.ir.operators.OPERATORS`. `apply` and `cast` make these, and fold constants."""

    __slots__ = ("name",)
    __match_args__ = ("name", "args")

    name: str

    def __new__(cls, name: str, args: tuple[Expr, ...], dtype: str) -> Op:
        key = (cls, name, dtype, *map(id, args))
        node: Op | None = _nodes.get(key)
        if node is None:
            node = super().__new__(cls)
            node._fill(dtype, args, pure=True)
            node.name = name
            node = _intern(key, node)
        return node

    def with_args(self, args: Sequence[Expr]) -> Expr:
        if self.name == "cast":
            return cast(args[0], self.dtype)
        if OPERATORS[self.name].converts:
            return Op(self.name, tuple(args), self.dtype)
        return apply(self.name, *args)


class Pinned(Op):
    """Float arithmetic that has to give the same bits wherever it is copied to.

    Its result is rounded where it stands, and a sum is fused with its operand that is a plain
    product. Patterns match it as any `Op`, until a pass spells it with `mul_rn` and `fma`.
    """

    __slots__ = ()

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Pinned(self.name, tuple(args), self.dtype)


@dataclass(eq=False, repr=False)
class Buffer:
    """A named array. It is never changed once made, and is equal only to itself.

    `strides` count elements; None means C order without gaps. `scope` is "global", "shared"
    or "local". The first element's address is a multiple of `alignment` bytes, and always of
    the element's size.
    """

    name: str
    dtype: str
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...] | None = None
    scope: str = "global"
    alignment: int = 1

    def __repr__(self) -> str:
        return self.name

    @property
    def element_count(self) -> Expr:
        return product(self.extents)

    @property
    def element_strides(self) -> tuple[Expr, ...]:
        """The strides, written out also where they are those of C order."""
        if self.strides is not None:
            return self.strides
        return tuple(product(self.extents[dim + 1 :]) for dim in range(len(self.extents)))


class Load(Expr):
    """An element of a buffer: one index a dimension, or one offset once the IR is flat."""

    __slots__ = ("buffer",)
    __match_args__ = ("buffer", "args")

    buffer: Buffer

    def __new__(cls, buffer: Buffer, indices: Iterable[Expr]) -> Self:
        args = tuple(indices)
        key = (cls, id(buffer), *map(id, args))
        node: Self | None = _nodes.get(key)
        if node is None:
            node = super().__new__(cls)
            node._fill(buffer.dtype, args, pure=False)
            node.buffer = buffer
            node = _intern(key, node)
        return node

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return self.moved(self.buffer, args)

    def moved(self, buffer: Buffer, indices: Iterable[Expr]) -> Self:
        """The same kind of access, to another place."""
        return type(self)(buffer, indices)


class Address(Load):
    """The place of an element, as an operand of a `Call`. The call does the reading or writing."""

    __slots__ = ()


class ReadAddress(Address):
    """An address through which the call is known only to read."""

    __slots__ = ()


class Text(Expr):
    """A string operand of a `Call` or an attribute.

    The message of a fault has the `span` of its read, which inlining takes to other statements.
    """

    __slots__ = ("span", "text")
    __match_args__ = ("text",)

    def __init__(self, text: str, span: Span | None = None) -> None:
        self._fill("text", (), pure=True)
        self.span = span
        self.text = text


class Call(Expr):
    """One of `tex.ir.operators.INTRINSICS`. It has an effect, so two are never merged."""

    __slots__ = ("name",)
    __match_args__ = ("name", "args")

    def __init__(self, name: str, args: Sequence[Expr], dtype: str) -> None:
        self._fill(dtype, tuple(args), pure=False)
        self.name = name

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Call(self.name, args, self.dtype)


ZERO, ONE = Const(0), Const(1)
FALSE, TRUE = Const(False, BOOL), Const(True, BOOL)

BLOCK_INDICES = tuple(Var(f"blockIdx.{letter}") for letter in "xyz")
THREAD_INDICES = tuple(Var(f"threadIdx.{letter}") for letter in "xyz")
# Every kernel uses these same six variables.
HARDWARE_INDICES = {var.name: var for var in BLOCK_INDICES + THREAD_INDICES}

_VARYING = (Op, Var, Load)
_INTEGER_FOLDS: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "floordiv": floordiv_numbers,
    "fastdiv": floordiv_numbers,
    "truncdiv": truncdiv_numbers,
    "floormod": lambda a, b: a % b if b else 0,
    "truncmod": lambda a, b: a - truncdiv_numbers(a, b) * b if b else 0,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "not": operator.not_,
}


def apply(name: str, *operands: Operand) -> Expr:
    """The operator `name` on operands of one type, which Python numbers among them take on.

    Constants and identities are folded, but never for floats: `x * 0` is NaN at infinity.
    """
    if len(operands) == 2:
        # The usual case: nothing folds unless the right operand is 0, 1 or the left one again.
        left, right = operands
        if isinstance(left, _VARYING):
            right = right if isinstance(right, Expr) else Const(right, left.dtype)
            if right is not left and not (isinstance(right, Const) and right.value in (0, 1)):
                return Op(name, (left, right), BOOL if OPERATORS[name].gives_bool else left.dtype)
    dtype = INDEX
    for operand in operands[1:] if name == "select" else operands:
        if isinstance(operand, Expr):
            dtype = operand.dtype
            break
    args = tuple([arg if isinstance(arg, Expr) else Const(arg, dtype) for arg in operands])
    result_type = BOOL if OPERATORS[name].gives_bool else dtype
    if name == "select":
        condition, chosen, other = args
        if isinstance(condition, Const) or (chosen is other and condition.pure):
            return other if condition is FALSE else chosen
    elif not dtypes.is_float(dtype):
        values = [arg.value for arg in args if isinstance(arg, Const)]
        if len(values) == len(args) and name in _INTEGER_FOLDS:
            return Const(_INTEGER_FOLDS[name](*values), result_type)
        if len(args) == 2 and (same := _identity(name, *args)) is not None:
            return same
    return Op(name, args, result_type)


def _identity(name: str, left: Expr, right: Expr) -> Expr | None:
    left_value = left.value if isinstance(left, Const) else None
    right_value = right.value if isinstance(right, Const) else None
    if left_value is None and right_value is None and left is not right:
        return None
    match name, left_value, right_value:
        case ("add" | "sub", _, 0) | ("mul" | "floordiv" | "truncdiv" | "fastdiv", _, 1):
            return left
        case ("and", _, True) | ("or", _, False) | ("and", False, _) | ("or", True, _):
            return left
        case ("add", 0, _) | ("mul", 1, _) | ("and", True, _) | ("or", False, _):
            return right
        case ("and", _, False) | ("or", _, True) if left.pure:
            return right
        case ("mul", 0, _) | ("mul", _, 0) | ("floormod" | "truncmod", _, 1) if (
            left.pure and right.pure
        ):
            return Const(0, left.dtype)
    if left is right and left.pure:
        if name in COMPARISONS:
            return TRUE if name in ("le", "eq") else FALSE
        if name in ("min", "max", "and", "or"):
            return left
    return None


def cast(value: Expr, dtype: str) -> Expr:
    """`value` converted by the rules of `dtypes.convert`."""
    if value.dtype == dtype:
        return value
    if isinstance(value, Const):
        return Const(value.value, dtype)
    widened = isinstance(value, Op) and value.name == "cast" and value.dtype == "float32"
    # An infinity of float8_e5m2 would come back saturated.
    if widened and value.args[0].dtype == dtype in (*dtypes.HALVES, "float8_e4m3fn"):
        return value.args[0]
    return Op("cast", (value,), dtype)


def as_index(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else Const(value)


def constant_of(expr: Expr) -> int | None:
    """The value of an integer constant, else None."""
    return int(expr.value) if isinstance(expr, Const) and not dtypes.is_float(expr.dtype) else None


def select(condition: Expr, chosen: Operand, other: Operand) -> Expr:
    return apply("select", condition, chosen, other)


def equal(left: Operand, right: Operand) -> Expr:
    return apply("eq", left, right)


def ceil_div(value: Expr, divisor: Expr | int) -> Expr:
    return (value + (as_index(divisor) - 1)) // divisor


def _fold(name: str, identity: Expr, operands: Iterable[Expr]) -> Expr:
    result = identity
    for operand in operands:
        is_first = result is identity and isinstance(operand, _VARYING)
        result = operand if is_first else apply(name, result, operand)
    return result


def product(factors: Iterable[Expr]) -> Expr:
    return _fold("mul", ONE, factors)


def total(terms: Iterable[Expr]) -> Expr:
    return _fold("add", ZERO, terms)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _fold("and", TRUE, conditions)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _fold("or", FALSE, conditions)


def is_lazy(node: Expr) -> bool:
    """Whether its first operand decides which of the others are evaluated."""
    return isinstance(node, Op) and node.name in ("select", "and", "or")


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that `and` joins in `condition`, left to right."""
    found, pending = [], [condition]
    while pending:
        part = pending.pop()
        if isinstance(part, Op) and part.name == "and":
            pending += reversed(part.args)
        elif part is not TRUE:
            found.append(part)
    return found
