"""A window that is clamped, mirrored or wrapped at the edges reads a padded tensor.

The adjoint of that tensor is one plain sum, and only its borders are then folded back. Inverting
the whole subscript at once would repeat the sum for every edge and corner. A slice is treated
alike: the sums for its elements then have its shape, and can share kernels with others that have.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import INDEX
from tex.ir.expr import TRUE, ZERO, Const, Expr, Op
from tex.ir.visit import post_order, substitute
from tex.tensor.axis import Axis, is_in_sizes, loop_variables
from tex.tensor.numbers.values import is_free_of_data
from tex.tensor.ranges import clamped, extreme_of, same_extent, spatial_axis
from tex.transforms.gradients.values.adjoints import Contribution
from tex.transforms.statements import linear_in


@dataclass(frozen=True)
class Padding:
    """`contribution` goes to a tensor over `axes`, which copies the elements at `subscripts`."""

    kind: Literal["padded", "slice"]
    contribution: Contribution
    axes: tuple[Axis, ...]
    subscripts: tuple[Expr, ...]


def padding_of(
    contribution: Contribution, target: Sequence[Axis], analyzer: Analyzer
) -> Padding | None:
    """None unless some subscript bends a sum of several indices, or a broadcast reads a slice."""
    places = list(contribution.subscripts)
    if not all(map(is_free_of_data, places)):
        return None
    axes = [spatial_axis(axis.name, axis.extent) for axis in target]
    copied: list[Expr] = [axis.index for axis in axes]
    is_window = False
    for dim, subscript in enumerate(places):
        if _is_bent(subscript) and (found := _unbent(subscript, contribution, axes[dim], analyzer)):
            places[dim], axes[dim], copied[dim] = found
            is_window |= _is_window(subscript, contribution.axes)
    padded = replace(contribution, subscripts=tuple(places))
    if is_window:
        return Padding("padded", padded, tuple(axes), tuple(copied))
    return _slice_of(contribution, target, analyzer)


def _slice_of(
    contribution: Contribution, target: Sequence[Axis], analyzer: Analyzer
) -> Padding | None:
    unused = {axis.index: axis for axis in contribution.axes}
    places, axes, copied = list[Expr](), list[Axis](), list[Expr]()
    for subscript, whole in zip(contribution.subscripts, target, strict=True):
        indices = [index for index in unused if index in subscript.variables]
        if len(indices) != 1 or not is_in_sizes(
            offset := analyzer.simplify(subscript - indices[0])
        ):
            return None
        own = unused.pop(indices[0])
        if own.start is not ZERO or not is_in_sizes(own.extent):
            return None
        places.append(own.index)
        axes.append(spatial_axis(whole.name, own.extent))
        copied.append(analyzer.simplify(axes[-1].index + offset))
    is_whole = all(same_extent(a.extent, b.extent) for a, b in zip(axes, target, strict=True))
    if is_whole or not unused or contribution.is_product:
        return None
    sliced = replace(contribution, subscripts=tuple(places))
    return Padding("slice", sliced, tuple(axes), tuple(copied))


def _is_window(subscript: Expr, axes: Sequence[Axis]) -> bool:
    """A distance between two positions is none: its sums would need the whole table of pairs."""
    own = [axis for axis in axes if axis.index in subscript.variables]
    return len(own) > 1 and any(a.kind == "reduce" or isinstance(a.extent, Const) for a in own)


def _is_bent(subscript: Expr) -> bool:
    nodes = (node for node in post_order([subscript]) if isinstance(node, Op))
    return any(_bends(node) and loop_variables(node) for node in nodes)


def _bends(node: Op) -> bool:
    return node.name in ("min", "max", "select", "floormod")


def _unbent(
    subscript: Expr, contribution: Contribution, axis: Axis, analyzer: Analyzer
) -> tuple[Expr, Axis, Expr] | None:
    """The subscript of the padded dimension, its axis, and the element that it copies there."""
    indices = loop_variables(subscript)
    parts = (e for e in post_order([subscript]) if e.dtype == INDEX and not _is_bent(e))
    for part in reversed([each for each in parts if loop_variables(each) == indices]):
        first, last = (extreme_of(part, contribution.axes, TRUE, up) for up in (False, True))
        if first is None or last is None or not (is_in_sizes(first) and is_in_sizes(last)):
            continue
        padded = spatial_axis(axis.name, clamped(analyzer.simplify(last - first + 1)))
        for index in sorted(indices, key=lambda var: var.serial):
            factor, rest = linear_in(index, part, analyzer) or (0, part)
            if abs(factor) == 1:
                solved = {index: (padded.index + first - rest) * factor}
                copied = analyzer.simplify(substitute(subscript, solved))
                if loop_variables(copied) == {padded.index}:
                    return analyzer.simplify(part - first), padded, copied
    return None
