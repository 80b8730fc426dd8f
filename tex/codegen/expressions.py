"""Expressions as C text, which is the same in CUDA C++."""

from __future__ import annotations

import math
from collections.abc import Callable, Container

import numpy as np

from tex.codegen.conversions import ptx_integer
from tex.codegen.intrinsics import ON_LOCAL
from tex.codegen.packed_lanes import LANE_PARAMETERS
from tex.codegen.preamble import Preamble
from tex.codegen.syntax import Binding, Code, call_of, infix, prefix, string_literal
from tex.errors import InternalError
from tex.ir import dtypes
from tex.ir.dtypes import BOOL, INDEX, NARROW_FLOATS, Number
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
    is_lazy,
)
from tex.ir.fusing import fused
from tex.ir.operators import BINARY_FLOAT_FUNCTIONS, COMPARISONS, FLOAT_FUNCTIONS, SHUFFLES
from tex.ir.slow_paths import has_small_power
from tex.ir.visit import post_order, rewrite

_SUFFIXES = {"uint32": "u", "int64": "ll", "uint64": "ull"}
_ALWAYS_INFIX = (*COMPARISONS, "and", "or", "bitand", "bitor", "bitxor", "div", "fastdiv")
_LOGIC = (*COMPARISONS, "and", "or", "not")
_LARGEST_ODD = 2**16
_MATH_NAMES = {
    **{name: name for name in (*FLOAT_FUNCTIONS, *BINARY_FLOAT_FUNCTIONS, "pow", "fma")},
    "round": "rint",
    "abs": "fabs",
}


def _tests_floats_again(node: Op) -> bool:
    """Whether its second operand compares floats, and needs nothing that the first guards."""
    first, second = node.args
    evaluated = set(post_order([first], lambda each: not is_lazy(each)))
    parts = list(post_order([second], lambda each: each not in evaluated))
    tests = (each for each in parts if isinstance(each, Op) and each.name in COMPARISONS)
    are_plain = all(
        each in evaluated
        or isinstance(each, Var | Const)
        or (isinstance(each, Op) and each.name in _LOGIC)
        for each in parts
    )
    return are_plain and any(dtypes.is_float(each.args[0].dtype) for each in tests)


class ExpressionWriter(Preamble):
    """Writes the expressions of one source file.

    Where it `fuses`, the compiler may not, and so each sum with a product is written as an `fma`.
    """

    fuses = False
    _often_zero: frozenset[Var] = frozenset()

    def write(
        self,
        root: Expr,
        name_of: Callable[[Var | Buffer], str],
        polled: Container[Buffer] = (),
        is_place: bool = False,
    ) -> Code:
        """The text of `root`. A part that occurs twice is written twice.

        Each access to a `polled` buffer goes to memory. A load that `is_place` can be assigned to.
        """
        codes: dict[Expr, Code] = {}
        root = rewrite(root, fused) if self.fuses else root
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
                    codes[node] = string_literal(text)
                case ReadAddress(buffer, (_,)):
                    # The buffer is const, which a user's function need not say of its pointer.
                    place = Code(f"&{name_of(buffer)}[{args[0].text}]", Binding.UNARY)
                    codes[node] = prefix(f"({self.type_name(node.dtype)}*)", place)
                case Address(buffer, (_,)):
                    codes[node] = Code(f"&{name_of(buffer)}[{args[0].text}]", Binding.UNARY)
                case Load(buffer, (_,)) if node.dtype == BOOL and not (is_place and node is root):
                    # Other libraries take any byte but 0 for true, and C only 1.
                    pointer = f"{'volatile' if buffer in polled else 'const'} unsigned char*"
                    byte = Code(f"(({pointer}){name_of(buffer)})[{args[0].text}]")
                    codes[node] = infix("ne", byte, Code("0"))
                case Load(buffer, (_,)) if buffer in polled:
                    array = f"((volatile {self.type_name(node.dtype)}*){name_of(buffer)})"
                    codes[node] = Code(f"{array}[{args[0].text}]")
                case Load(buffer, (_,)):
                    codes[node] = Code(f"{name_of(buffer)}[{args[0].text}]")
                case Op("add" | "sub", (Op("cast", (small,)), Const(step))) if (
                    node.dtype == "float32"
                    and ("widen_plus", small.dtype) in self._dialect.helpers
                    and abs(step) <= 2**16
                    and step == int(step)
                ):
                    shift = self._constant(step if node.name == "add" else -step, node.dtype)
                    codes[node] = self.helper(
                        "widen_plus",
                        small.dtype,
                        [codes[small], shift],
                        node.dtype,
                        types=("$T", "float"),
                    )
                case Op():
                    codes[node] = self._widened(node, self._operation(node, args))
                case Call():
                    codes[node] = self._intrinsic(node, args)
                case _:
                    raise InternalError(f"cannot write {node!r} as C")
        return codes[root]

    def _constant(self, value: Number, dtype: str) -> Code:
        if dtype == BOOL:
            return Code("true" if value else "false")
        if dtype in NARROW_FLOATS:
            width = dtypes.size_in_bytes(dtype)
            bits = np.array(value, dtypes.to_numpy(dtype)).view(f"u{width}")
            return Code(f"{int(bits):#0{2 + 2 * width}x} /* {value:g} */")
        suffix = _SUFFIXES.get(dtype, "")
        if not dtypes.is_float(dtype):
            # The magnitude of the least value is no literal of its own type.
            if value in (-(2**31), -(2**63)):
                return Code(f"{value + 1}{suffix} - 1", Binding.SUM)
            magnitude = Code(f"{abs(value)}{suffix}")
        elif not math.isfinite(value):
            magnitude = self.helper("nan" if math.isnan(value) else "inf", dtype, ())
        else:
            size = abs(value)
            magnitude = Code(repr(size) if dtype == "float64" else f"{np.float32(size)!s}f")
        return prefix("-", magnitude) if math.copysign(1, value) < 0 else magnitude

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
                return self.helper(name, source, args, result, named_for_result=True)
            case "philox":
                return self.helper(name, dtype, args, types=["$T"] * len(args))
            case "tf32":
                return args[0]
            case "not":
                return prefix("!", args[0])
            case "bitnot":
                inverted = prefix("~", args[0])
                return self._c_cast(inverted, dtype) if dtype in ("uint8", "uint16") else inverted
            case "isnan" | "isinf":
                return self.helper(name, dtype, args, BOOL)
            case "shl" | "popcount" | "pow" if dtype == INDEX:
                return self._cast(self.helper(name, "int64", args), "int64", INDEX)
            case "div" if ("div_by_odd", dtype) in self._dialect.helpers:
                return self._quotient(node, args)
            case "pow" if ("small_power", dtype) in self._dialect.helpers and has_small_power(node):
                return self.helper("small_power", dtype, args)
            case "add" | "sub" if dtypes.is_float(dtype) and Const(0, dtype) in node.args:
                if (f"{name}_zero", "float") in self._dialect.helpers:
                    return self.helper(f"{name}_zero", dtype, args)
            case "and" | "or" if self._dialect.tests_floats_eagerly and _tests_floats_again(node):
                return infix(f"bit{name}", *args)
            case _ if name in _ALWAYS_INFIX:
                return infix(name, *args)
        return self._arithmetic(name, dtype, args, constant_of(node.args[-1]) or 0)

    def _quotient(self, node: Op, args: list[Code]) -> Code:
        """Each form is rounded correctly. A GPU's plain division has a branch."""
        match node.args:
            case (_, Const(divisor)) if 1 < divisor < _LARGEST_ODD and divisor % 2 == 1:
                reciprocal = self._constant(1 / divisor, node.dtype)
                return self.helper("div_by_odd", node.dtype, [*args, reciprocal])
            case (top, _) if self._is_often_zero(top):
                return self.helper("div_of_zeros", node.dtype, args)
        return infix("div", *args)

    def note_name(self, var: Var, value: Expr) -> None:
        """Says what a variable stands for."""
        if self._is_often_zero(value):
            self._often_zero |= {var}

    def _is_often_zero(self, value: Expr) -> bool:
        """Whether it is a product of which a factor is masked or clamped to zero."""
        factors = [value]
        for factor in factors:
            match factor:
                case Op("mul" | "mul_rn" | "neg" | "cast", parts):
                    factors += [each for each in parts if each not in factors]
                case Op("max" | "select", parts) if Const(0, factor.dtype) in parts:
                    return True
        return any(each.dtype == BOOL or each in self._often_zero for each in factors)

    def _arithmetic(self, name: str, dtype: str, args: list[Code], last_constant: int) -> Code:
        is_float = dtypes.is_float(dtype)
        never_overflows = is_float or dtype in (INDEX, "uint32", "uint64")
        if name in ("add", "sub", "mul", "neg") and never_overflows:
            return prefix("-", args[0]) if name == "neg" else infix(name, *args)
        if name in ("truncdiv", "truncmod") and last_constant > 0:
            return infix(name, *args)
        if name in ("floordiv", "floormod") and max(last_constant, 0).bit_count() == 1:
            if name == "floordiv":
                return infix("shr", args[0], Code(str(last_constant.bit_length() - 1)))
            return infix("bitand", args[0], self._constant(last_constant - 1, dtype))
        if name in ("floordiv", "floormod") and last_constant > 0 and dtype not in dtypes.UNSIGNED:
            return self.helper(f"{name}_by_positive", dtype, args)
        if name == "mul_rn":
            return self._rounded_product(dtype, args)
        has_helper = any((name, family) in self._dialect.helpers for family in (dtype, "float"))
        if is_float and name in _MATH_NAMES and not has_helper:
            suffix = "f" if dtype == "float32" else ""
            return call_of(self._dialect.math_prefix + _MATH_NAMES[name] + suffix, args)
        return self.helper(name, dtype, args)

    def _rounded_product(self, dtype: str, args: list[Code]) -> Code:
        function = self._dialect.rounded_products.get(dtype)
        return infix("mul", *args) if function is None else call_of(function, args)

    def _cast(self, value: Code, source: str, result: str) -> Code:
        source, result = self._machine_type(source), self._machine_type(result)
        if source == result:
            return value
        is_widened = result == "float32" and ("widen", source) in self._dialect.helpers
        if source in NARROW_FLOATS or is_widened:
            return self._cast(self.helper("widen", source, [value], "float32"), "float32", result)
        if result in NARROW_FLOATS:
            single = self._cast(value, source, "float32")
            return self.helper(f"to_{result}", "float32", [single], result)
        if result == BOOL:
            return infix("ne", value, Code("0"))
        if dtypes.is_float(source) and not dtypes.is_float(result):
            low, high = dtypes.integer_range(result)
            limits = {
                "low": self._constant(low, result).text,
                "high": self._constant(high, result).text,
                "beyond": self._constant(float(high + 1), source).text,
                **ptx_integer(result),
            }
            return self.helper("saturate", source, [value], result, True, limits)
        return self._c_cast(value, result)

    def _c_cast(self, value: Code, dtype: str) -> Code:
        return prefix(f"({self.type_name(dtype)})", value)

    def _intrinsic(self, call: Call, args: list[Code]) -> Code:
        if call.name in self._dialect.intrinsics:
            operands = (arg.at(Binding.OR) for arg in args)
            code = Code(self._dialect.intrinsics[call.name].format(*operands))
            return code if call.dtype == "void" else self._c_cast(code, call.dtype)
        match call.args:
            case (Text(name), *_) if call.name == "call_extern":
                return call_of(self.external(name, call), args[1:])
            case _ if call.name == "prefetch":
                return self.helper(call.name, "uint8", args, "void", types=("const void*",))
            case (Address(buffer), *_) if call.name in LANE_PARAMETERS:
                parameters = LANE_PARAMETERS[call.name]
                return self.helper(call.name, buffer.dtype, args, call.dtype, types=parameters)
            case _ if call.name == "cluster_load":
                return self.helper(call.name, call.dtype, args, types=("$T*", "int"))
            case (Address(buffer), *_):
                local = ON_LOCAL + call.name
                is_plain = buffer.scope == "local" and (local, "any") in self._dialect.helpers
                name, types = local if is_plain else call.name, ("$T*", "$T", "$T")
                return self.helper(name, buffer.dtype, args, call.dtype, types=types)
            case _ if call.name in SHUFFLES:
                return self.helper(call.name, call.dtype, args, types=("$T", "long long"))
        return self.helper(call.name, call.dtype, args)
