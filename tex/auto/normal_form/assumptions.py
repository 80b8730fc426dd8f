"""Facts about sizes that make the subscripts of a statement cheaper."""

from __future__ import annotations

from tex.auto.facts.shapes import Shapes
from tex.auto.normal_form.rules import (
    SMALLEST_TABLE,
    divisors,
)
from tex.ir.dtypes import BOOL, INDEX
from tex.ir.expr import Op
from tex.ir.visit import loads_in, post_order
from tex.tensor.accesses import size_divided_by
from tex.tensor.axis import loop_variables
from tex.tensor.subscripts import in_range, inside_axes
from tex.transforms.statements import Statement

_LARGEST_GROUP = 512
_LONG_DIMENSION = 64


def assume_cheap_subscripts(statement: Statement, shapes: Shapes) -> None:
    _fix_groups(statement, shapes)
    _bound_divisors(statement, shapes)
    _bound_mirrors(statement, shapes)


def assume_blocks_in_masks(statement: Statement, shapes: Shapes) -> None:
    """A mask such as `k // size == b` is a range if that size is positive."""
    if (reduction := statement.reduction) is None:
        return
    folded = {axis.index for axis in reduction.axes}
    tests = (e for e in post_order(reduction.expressions()) if e.dtype == BOOL and e.pure)
    for node in post_order(tests):
        if isinstance(node, Op) and node.name == "floordiv" and folded & node.args[0].variables:
            is_positive = node.args[1] > 0
            is_known = not loop_variables(node.args[1]) and shapes.knows(is_positive)
            if is_known and shapes.value(is_positive):
                shapes.assume(is_positive)


def _fix_groups(statement: Statement, shapes: Shapes) -> None:
    """The lanes of a vector share a load at `k // group` only if that size is a constant."""
    loads = loads_in(statement.definition.expressions())
    if shapes.count(statement.all_axes) < SMALLEST_TABLE:
        return
    for _, size in divisors(loads, [*statement.axes[-1:], *statement.all_axes[-1:]]):
        if shapes.knows(size) and 0 < shapes.value(size) <= _LARGEST_GROUP:
            shapes.fix(size)


def _bound_divisors(statement: Statement, shapes: Shapes) -> None:
    """A GPU divides data by a size with a multiplier, if the size is positive as an int32."""
    if not shapes.target.has_threads:
        return
    for node in post_order(statement.definition.expressions()):
        size = size_divided_by(node) if node.dtype != INDEX else None
        if size is not None and shapes.knows(size) and 0 < shapes.value(size) < 2**31:
            shapes.assume(size > 0)
            shapes.assume(size < 2**31)


def _bound_mirrors(statement: Statement, shapes: Shapes) -> None:
    """A subscript that is mirrored at the edges needs no check in a long dimension."""
    for load in loads_in(statement.definition.expressions()):
        for checked in (e for e in load.args if isinstance(e, Op) and e.name == "bounded"):
            at, extent = checked.args
            if at.pure and at.dtype == INDEX and shapes.knows(extent):
                is_long = extent >= _LONG_DIMENSION
                inside = inside_axes(shapes.analyzer.assuming(is_long), statement.all_axes)
                if shapes.value(is_long) and inside.proves(in_range(at, extent)):
                    shapes.assume(is_long)
