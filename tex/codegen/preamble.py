"""The head of a source file: the types and helper functions that its kernels use."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import Template

from tex.codegen.helpers import Helpers
from tex.codegen.syntax import Code, call_of
from tex.errors import InternalError
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, INDEX, NARROW_FLOATS
from tex.ir.expr import Address, Call


@dataclass(frozen=True)
class Dialect:
    """What differs between the expressions of C and of CUDA C++.

    `intrinsics` holds the text of each `Call` that is no helper: `{0}` is its first operand, and
    so on. A dialect that `declares_externals` does not know any function by itself.
    `rounded_products` names, for each type, the multiplication that a compiler never fuses.
    """

    helper_qualifiers: str
    math_prefix: str
    helpers: Helpers
    intrinsics: Mapping[str, str]
    declares_externals: bool = False
    # gcc 12 can merge the branches of `x < y || x == y` into a test that NaN passes.
    tests_floats_eagerly: bool = False
    rounded_products: Mapping[str, str] = field(default_factory=dict)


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
    "float8_e4m3fn": "tex_f8e4m3",
    "float8_e5m2": "tex_f8e5m2",
}

# Some platforms put an underscore before the name of every symbol.
_SYMBOL_MACROS = """\
#define tex_quoted(text) #text
#define tex_expanded(text) tex_quoted(text)
#define tex_symbol(name) __asm__(tex_expanded(__USER_LABEL_PREFIX__) name)"""


def _families(dtype: str) -> tuple[str, ...]:
    if dtypes.is_float(dtype):
        return dtype, "float", "any"
    return dtype, "signed" if dtype in dtypes.SIGNED else "unsigned", "integer", "any"


class Preamble:
    """Defines each type and helper function when it is first used."""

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

    def define_function(self, name: str, head: str, body: str) -> None:
        """Adds a helper that has no template."""
        self.define(name, f"{self._dialect.helper_qualifiers} {head} {{\n  {body}\n}}")

    def type_name(self, dtype: str) -> str:
        """The C type. A narrow float is kept as its bits."""
        name = _TYPES[self._machine_type(dtype)]
        if dtype in NARROW_FLOATS:
            self.define(name, f"typedef {_TYPES[f'uint{8 * dtypes.size_in_bytes(dtype)}']} {name};")
        return name

    def _machine_type(self, dtype: str) -> str:
        return self._index_type if dtype == INDEX else dtype

    def external(self, name: str, call: Call) -> str:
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

    def helper(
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
        body = self._template(operation, dtype)
        # An emulator of the GPU supplies its own functions in place of those that hold PTX.
        is_ptx = "asm(" in body or "asm volatile(" in body
        named_types = (dtype, result) if named_for_result else (dtype,)
        parts = (operation, *(dtypes.SHORT_NAMES[each] for each in named_types))
        name = ("tex_ptx_" if is_ptx else "tex_") + "_".join(parts)
        if name not in self._definitions:
            placeholders = self._placeholders(dtype, result)
            placeholders |= constants or {}
            for inner in Template(body).get_identifiers():
                if inner not in placeholders:
                    placeholders[inner] = self._inner_helper(inner, dtype)
            body = Template(body).substitute(placeholders)
            parameters = ", ".join(map(" ".join, zip(types, "abcd"[: len(args)])))
            parameters = Template(parameters).substitute(placeholders)
            head = f"{self.type_name(result)} {name}({parameters or 'void'})"
            head = f"__attribute__((noinline)) {head}" if operation.startswith("rare_") else head
            text = f"{self._dialect.helper_qualifiers} {head} {{\n{textwrap.indent(body, '  ')}\n}}"
            self.define(name, f"#ifdef __CUDA_ARCH__\n{text}\n#endif" if is_ptx else text)
        return call_of(name, args)

    def _template(self, operation: str, dtype: str) -> str:
        for family in _families(dtype):
            if (body := self._dialect.helpers.get((operation, family))) is not None:
                return body
        raise InternalError(f"this target has no {operation} on {dtype}")

    def _inner_helper(self, operation: str, dtype: str) -> str:
        """The name of a helper that another one calls. It has the parameters that it names."""
        if operation.endswith("_f64"):
            operation, dtype = operation.removesuffix("_f64"), "float64"
        operands = [Code("")] * len(set(re.findall(r"\b[abc]\b", self._template(operation, dtype))))
        return self.helper(operation, dtype, operands).text.partition("(")[0]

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
