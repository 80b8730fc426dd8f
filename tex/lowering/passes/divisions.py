"""Makes floor division cheap wherever the divisor is known to be positive."""

from __future__ import annotations

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import INDEX
from tex.ir.expr import Const, Expr, Op, apply, cast, select
from tex.ir.function import LoopFunction
from tex.ir.visit import post_order
from tex.lowering.scopes import ScopedRewriter, in_kernel
from tex.tensor.accesses import size_divided_by

_TURNS = (1, 4, 16)


def lower_divisions(function: LoopFunction) -> LoopFunction:
    return _Divisions().function(function)


class _Divisions(ScopedRewriter):
    enters_hand_written = True

    def expression(self, expr: Expr, analyzer: Analyzer) -> Expr:
        done: dict[Expr, Expr] = {}
        for node in post_order((expr,)):
            args = tuple(done[arg] for arg in node.args)
            done[node] = node if args == node.args else node.with_args(args)
            floors = isinstance(node, Op) and node.name in ("floordiv", "floormod")
            if floors and node.dtype == INDEX:
                assert isinstance(node, Op)
                if (turns := _turns(node, analyzer)) is not None:
                    dividend = args[0] + turns * args[1] if turns else args[0]
                    done[node] = _divided(node, dividend, args[1], analyzer)
                    continue
            if floors and _is_by_size(node, analyzer):
                done[node] = _of_either_sign(done[node])
        return done[expr]


def _turns(node: Op, analyzer: Analyzer) -> int | None:
    """How many divisors to add, so that the dividend is not negative. None if a sign stays open.

    Only a remainder allows any, as in `(i - 1) % N` at a periodic boundary.
    """
    dividend, divisor = map(analyzer.poly, node.args)
    if not analyzer.facts.nonnegative(divisor - 1):
        return None
    if analyzer.facts.nonnegative(dividend):
        return 0
    options = _TURNS if node.name == "floormod" and not isinstance(node.args[1], Const) else ()
    return next((n for n in options if analyzer.facts.nonnegative(dividend + divisor * n)), None)


def _divided(node: Op, dividend: Expr, divisor: Expr, analyzer: Analyzer) -> Expr:
    if _has_multiplier(divisor, analyzer):
        # A GPU has no divide instruction. The host's divisor is total, as it may be 0 there.
        quotient = apply("fastdiv", dividend, node.args[1])
        return quotient if node.name == "floordiv" else dividend - quotient * divisor
    return apply("truncdiv" if node.name == "floordiv" else "truncmod", dividend, divisor)


def _has_multiplier(divisor: Expr, analyzer: Analyzer) -> bool:
    on_host = divisor.pure and not analyzer.facts.level(divisor)
    return on_host and not isinstance(divisor, Const) and in_kernel(analyzer)


def _is_by_size(node: Expr, analyzer: Analyzer) -> bool:
    """Whether a kernel divides an index or int32 data by a size, which is positive in that type."""
    size = size_divided_by(node)
    if size is None or not _has_multiplier(size, analyzer):
        return False
    return analyzer.proves(size > 0) and (node.dtype == INDEX or analyzer.proves(size < 2**31))


def _of_either_sign(node: Expr) -> Expr:
    """A negative number's complement is not negative, and has the complement of its quotient."""
    assert isinstance(node, Op)
    (dividend, divisor), size = node.args, size_divided_by(node)
    assert size is not None
    is_negative = dividend < 0
    folded = select(is_negative, -1 - dividend, dividend)
    quotient = cast(apply("fastdiv", cast(folded, INDEX), size), node.dtype)
    if node.name == "floordiv":
        return select(is_negative, -1 - quotient, quotient)
    remainder = folded - quotient * divisor
    return select(is_negative, divisor - 1 - remainder, remainder)
