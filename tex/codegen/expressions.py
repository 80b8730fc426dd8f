"""Expressions as C text, which is the same in CUDA C++."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from string import Template
from typing import NamedTuple

import numpy as np

from tex.codegen.helpers import Helpers
from tex.codegen.intrinsics import ON_LOCAL
from tex.errors import InternalError
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, HALVES, INDEX, Number
from tex.ir.expr import (
    HARDWARE_INDICES,
    Address,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Op,
    ReadAddress,
    Text,
    Var,
    constant_of,
)
from tex.ir.operators import COMPARISONS, FLOAT_FUNCTIONS, SHUFFLES
from tex.ir.visit import post_order


class Binding(IntEnum):
    """How tightly a piece of text holds together, loosest first."""

    CHOICE = auto()
    OR = auto()
    AND = auto()
    BITS = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()
    ATOM = auto()


class Code(NamedTuple):
    """The text of an expression."""

    text: str
    binding: Binding = Binding.ATOM

    def at(self, binding: int) -> str:
        """The text, for a place that needs at least this `binding`."""
        return self.text if self.binding >= binding else f"({self.text})"


@dataclass(frozen=True)
class Dialect:
    """What differs between the expressions of C and of CUDA C++.

    `intrinsics` holds the text of each `Call` that is no helper: `{0}` is its first operand, and
    so on. A dialect that `declares_externals` does not know any function by itself.
    """

    helper_qualifiers: str
    math_prefix: str
    helpers: Helpers
    intrinsics: Mapping[str, str]
    declares_externals: bool = False


_TYPES = {
    "void": "void",
    "text": "const char*",
    BOOL: "bool",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float16": "tex_f16",
    "bfloat16": "tex_bf16",
}
_SUFFIXES = {"uint32": "u", "int64": "ll", "uint64": "ull"}
_INFIX = {
    "add": ("+", Binding.SUM),
    "sub": ("-", Binding.SUM),
    "mul": ("*", Binding.PRODUCT),
    **dict.fromkeys(("div", "truncdiv", "fastdiv"), ("/", Binding.PRODUCT)),
    "truncmod": ("%", Binding.PRODUCT),
    "and": ("&&", Binding.AND),
    "or": ("||", Binding.OR),
    "bitand": ("&", Binding.BITS),
    "bitor": ("|", Binding.BITS),
    "bitxor": ("^", Binding.BITS),
    "lt": ("<", Binding.COMPARISON),
    "le": ("<=", Binding.COMPARISON),
    "eq": ("==", Binding.COMPARISON),
    "ne": ("!=", Binding.COMPARISON),
    "shr": (">>", Binding.BITS),
}
_ALWAYS_INFIX = (*COMPARISONS, "and", "or", "bitand", "bitor", "bitxor", "div", "fastdiv")
_MATH_NAMES = {
    **{name: name for name in (*FLOAT_FUNCTIONS, "fmod", "pow")},
    "round": "rint",
    "abs": "fabs",
}

# Some platforms put an underscore before the name of every symbol.
_SYMBOL_MACROS = """\
#define tex_quoted(text) #text
#define tex_expanded(text) tex_quoted(text)
#define tex_symbol(name) __asm__(tex_expanded(__USER_LABEL_PREFIX__) name)"""


def _infix(name: str, left: Code, right: Code) -> Code:
    symbol, binding = _INFIX[name]
    left_needs, right_needs = int(binding), binding + 1
    # C would need fewer parentheses in these places, but readers do not know that.
    if binding == Binding.BITS:
        left_needs = right_needs = Binding.UNARY
    elif binding == Binding.COMPARISON or (name == "or" and left.binding != binding):
        left_needs = Binding.SUM if binding == Binding.COMPARISON else Binding.COMPARISON
    if binding in (Binding.AND, Binding.OR):
        right_needs = Binding.COMPARISON
    return Code(f"{left.at(left_needs)} {symbol} {right.at(right_needs)}", binding)


def _prefix(symbol: str, operand: Code) -> Code:
    doubled = symbol == "-" and operand.text.startswith("-")
    return Code(symbol + operand.at(Binding.ATOM if doubled else Binding.UNARY), Binding.UNARY)


def _call(function: str, operands: Sequence[Code]) -> Code:
    return Code(f"{function}({', '.join(operand.text for operand in operands)})")


def _string_literal(text: str) -> Code:
    plain = set(range(32, 127)) - set(b'"\\?')
    return Code('"' + "".join(chr(c) if c in plain else f"\\{c:03o}" for c in text.encode()) + '"')


def _families(dtype: str) -> tuple[str, ...]:
    if dtypes.is_float(dtype):
        return dtype, "float", "any"
    return dtype, "signed" if dtype in dtypes.SIGNED else "unsigned", "integer", "any"


class ExpressionWriter:
    """Writes the expressions of one source file, and collects the definitions that they need."""

    def __init__(self, dialect: Dialect, index_bits: int) -> None:
        self._dialect = dialect
        self._index_type = f"int{index_bits}"
        self._definitions: dict[str, str] = {}
        self._externals: dict[tuple[str, ...], str] = {}

    @property
    def definitions(self) -> list[str]:
        """The types and helper functions used so far, each after those that it uses."""
        return list(self._definitions.values())

    def define(self, name: str, text: str) -> None:
        """Adds a definition to the head of the file, once."""
        self._definitions.setdefault(name, text)

    def type_name(self, dtype: str) -> str:
        """The C type. A 16-bit float is kept as its bits."""
        name = _TYPES[self._machine_type(dtype)]
        if dtype in HALVES:
            self.define(name, f"typedef unsigned short {name};")
        return name

    def write(
        self, root: Expr, name_of: Callable[[Var | Buffer], str], polled: Container[Buffer] = ()
    ) -> Code:
        """The text of `root`. A part that occurs twice is written twice.

        Each access to a `polled` buffer goes to memory.
        """
        codes: dict[Expr, Code] = {}
        for node in post_order((root,)):
            args = [codes[arg] for arg in node.args]
            match node:
                case Var(name) if HARDWARE_INDICES.get(name) is node:
                    codes[node] = self._c_cast(Code(name), INDEX)
                case Var():
                    codes[node] = Code(name_of(node))
                case Const(value):
                    codes[node] = self._constant(value, node.dtype)
                case Text(text):
                    codes[node] = _string_literal(text)
                case ReadAddress(buffer, (_,)):
                    # The buffer is const, which a user's function need not say of its pointer.
                    place = Code(f"&{name_of(buffer)}[{args[0].text}]", Binding.UNARY)
                    codes[node] = _prefix(f"({self.type_name(node.dtype)}*)", place)
                case Address(buffer, (_,)):
                    codes[node] = Code(f"&{name_of(buffer)}[{args[0].text}]", Binding.UNARY)
                case Load(buffer, (_,)) if buffer in polled:
                    array = f"((volatile {self.type_name(node.dtype)}*){name_of(buffer)})"
                    codes[node] = Code(f"{array}[{args[0].text}]")
                case Load(buffer, (_,)):
                    codes[node] = Code(f"{name_of(buffer)}[{args[0].text}]")
                case Op():
                    codes[node] = self._widened(node, self._operation(node, args))
                case Call():
                    codes[node] = self._intrinsic(node, args)
                case _:
                    raise InternalError(f"cannot write {node!r} as C")
        return codes[root]

    def _machine_type(self, dtype: str) -> str:
        return self._index_type if dtype == INDEX else dtype

    def _constant(self, value: Number, dtype: str) -> Code:
        if dtype == BOOL:
            return Code("true" if value else "false")
        if dtype in HALVES:
            bits = np.array(value, dtypes.to_numpy(dtype)).view(np.uint16)
            return Code(f"{int(bits):#06x} /* {value:g} */")
        suffix = _SUFFIXES.get(dtype, "")
        if not dtypes.is_float(dtype):
            # The magnitude of the least value is no literal of its own type.
            if value in (-(2**31), -(2**63)):
                return Code(f"{value + 1}{suffix} - 1", Binding.SUM)
            magnitude = Code(f"{abs(value)}{suffix}")
        elif not math.isfinite(value):
            magnitude = self._helper("nan" if math.isnan(value) else "inf", dtype, ())
        else:
            size = abs(value)
            magnitude = Code(repr(size) if dtype == "float64" else f"{np.float32(size)!s}f")
        return _prefix("-", magnitude) if math.copysign(1, value) < 0 else magnitude

    def _widened(self, node: Op, code: Code) -> Code:
        """Index literals are `int`, so an operation on nothing else would not be 64 bits wide."""
        operands = node.args[1:] if node.name == "select" else node.args
        literal = node.dtype == INDEX and all(isinstance(arg, Const) for arg in operands)
        return self._c_cast(code, INDEX) if literal and self._index_type == "int64" else code

    def _operation(self, node: Op, args: list[Code]) -> Code:
        name, dtype = node.name, node.args[-1].dtype
        match name:
            case "select":
                condition, chosen = (code.at(Binding.OR) for code in args[:2])
                return Code(f"{condition} ? {chosen} : {args[2].text}", Binding.CHOICE)
            case "cast" | "convert" | "bounded":
                return self._cast(args[0], node.args[0].dtype, node.dtype)
            case "loop_count":
                wide = dtypes.computed_in(dtype)
                whole = self._arithmetic("ceil", wide, [self._cast(args[0], dtype, wide)], 0)
                return self._cast(whole, wide, INDEX)
            case "reinterpret":
                source, result = (each.replace(INDEX, "int64") for each in (dtype, node.dtype))
                return self._helper(name, source, args, result, named_for_result=True)
            case "not":
                return _prefix("!", args[0])
            case "bitnot":
                inverted = _prefix("~", args[0])
                return self._c_cast(inverted, dtype) if dtype in ("uint8", "uint16") else inverted
            case "isnan" | "isinf":
                return self._helper(name, dtype, args, BOOL)
            case "shl" | "popcount" | "pow" if dtype == INDEX:
                return self._cast(self._helper(name, "int64", args), "int64", INDEX)
            case _ if name in _ALWAYS_INFIX:
                return _infix(name, *args)
        return self._arithmetic(name, dtype, args, constant_of(node.args[-1]) or 0)

    def _arithmetic(self, name: str, dtype: str, args: list[Code], last_constant: int) -> Code:
        is_float = dtypes.is_float(dtype)
        never_overflows = is_float or dtype in (INDEX, "uint32", "uint64")
        if name in ("add", "sub", "mul", "neg") and never_overflows:
            return _prefix("-", args[0]) if name == "neg" else _infix(name, *args)
        if name in ("truncdiv", "truncmod") and last_constant > 0:
            return _infix(name, *args)
        if name in ("floordiv", "floormod") and max(last_constant, 0).bit_count() == 1:
            if name == "floordiv":
                return _infix("shr", args[0], Code(str(last_constant.bit_length() - 1)))
            return _infix("bitand", args[0], self._constant(last_constant - 1, dtype))
        has_helper = any((name, family) in self._dialect.helpers for family in (dtype, "float"))
        if is_float and name in _MATH_NAMES and not has_helper:
            suffix = "f" if dtype == "float32" else ""
            return _call(self._dialect.math_prefix + _MATH_NAMES[name] + suffix, args)
        return self._helper(name, dtype, args)

    def _cast(self, value: Code, source: str, result: str) -> Code:
        source, result = self._machine_type(source), self._machine_type(result)
        if source == result:
            return value
        if source in HALVES:
            return self._cast(self._helper("widen", source, [value], "float32"), "float32", result)
        if result in HALVES:
            single = self._cast(value, source, "float32")
            return self._helper(f"to_{result}", "float32", [single], result)
        if result == BOOL:
            return _infix("ne", value, Code("0"))
        if dtypes.is_float(source) and not dtypes.is_float(result):
            low, high = dtypes.integer_range(result)
            limits = {
                "low": self._constant(low, result).text,
                "high": self._constant(high, result).text,
                "beyond": self._constant(float(high + 1), source).text,
            }
            return self._helper("saturate", source, [value], result, True, limits)
        return self._c_cast(value, result)

    def _c_cast(self, value: Code, dtype: str) -> Code:
        return _prefix(f"({self.type_name(dtype)})", value)

    def _intrinsic(self, call: Call, args: list[Code]) -> Code:
        if call.name in self._dialect.intrinsics:
            operands = (arg.at(Binding.OR) for arg in args)
            code = Code(self._dialect.intrinsics[call.name].format(*operands))
            return code if call.dtype == "void" else self._c_cast(code, call.dtype)
        match call.args:
            case (Text(name), *_) if call.name == "call_extern":
                return _call(self._external(name, call), args[1:])
            case _ if call.name == "prefetch":
                return self._helper(call.name, "uint8", args, "void", types=("const void*",))
            case _ if call.name == "cluster_load":
                return self._helper(call.name, call.dtype, args, types=("$T*", "int"))
            case (Address(buffer), *_):
                local = ON_LOCAL + call.name
                is_plain = buffer.scope == "local" and (local, "any") in self._dialect.helpers
                name, types = local if is_plain else call.name, ("$T*", "$T", "$T")
                return self._helper(name, buffer.dtype, args, call.dtype, types=types)
            case _ if call.name in SHUFFLES:
                return self._helper(call.name, call.dtype, args, types=("$T", "long long"))
        return self._helper(call.name, call.dtype, args)

    def _external(self, name: str, call: Call) -> str:
        """A way to name the function that no name of the user's can hide."""
        if not self._dialect.declares_externals:
            return f"::{name}"
        if name.startswith("__builtin_"):
            return name
        result = self.type_name(call.dtype)
        types = ", ".join(
            self.type_name(arg.dtype) + "*" * isinstance(arg, Address) for arg in call.args[1:]
        )
        alias = f"tex_external{len(self._externals)}_{name}"
        alias = self._externals.setdefault((name, result, types), alias)
        self.define("tex_symbol", _SYMBOL_MACROS)
        self.define(alias, f'{result} {alias}({types or "void"}) tex_symbol("{name}");')
        return alias

    def _helper(
        self,
        operation: str,
        dtype: str,
        args: Sequence[Code],
        result: str | None = None,
        named_for_result: bool = False,
        constants: Mapping[str, str] | None = None,
        types: Sequence[str] = ("$T", "$T", "$T"),
    ) -> Code:
        """A call of the helper for `operation` on `dtype`, whose parameters have `types`."""
        dtype = self._machine_type(dtype)
        result = result or dtype
        helpers = self._dialect.helpers
        keys = [(operation, family) for family in _families(dtype)]
        body = next((helpers[key] for key in keys if key in helpers), None)
        if body is None:
            raise InternalError(f"this target has no {operation} on {dtype}")
        # An emulator of the GPU supplies its own functions in place of those that hold PTX.
        is_ptx = "asm(" in body or "asm volatile(" in body
        named_types = (dtype, result) if named_for_result else (dtype,)
        parts = (operation, *(dtypes.SHORT_NAMES[each] for each in named_types))
        name = ("tex_ptx_" if is_ptx else "tex_") + "_".join(parts)
        if name not in self._definitions:
            placeholders = self._placeholders(dtype, result)
            body = Template(body).substitute(placeholders, **(constants or {}))
            parameters = ", ".join(map(" ".join, zip(types, "abc"[: len(args)])))
            parameters = Template(parameters).substitute(placeholders)
            head = f"{self.type_name(result)} {name}({parameters or 'void'})"
            text = f"{self._dialect.helper_qualifiers} {head} {{\n{textwrap.indent(body, '  ')}\n}}"
            self.define(name, f"#ifdef __CUDA_ARCH__\n{text}\n#endif" if is_ptx else text)
        return _call(name, args)

    def _placeholders(self, dtype: str, result: str) -> dict[str, object]:
        bits = 8 * dtypes.size_in_bytes(dtype)
        return {
            "T": self.type_name(dtype),
            "R": self.type_name(result),
            "N": _TYPES[f"uint{bits}"],
            "S": _TYPES[f"int{bits}"],
            "U": _TYPES[f"uint{max(bits, 32)}"],
            "bits": bits,
            "m": self._dialect.math_prefix,
            "f": "f" if dtype == "float32" else "",
        }
