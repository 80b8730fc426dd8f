"""A product that reads `X[h * D + d]` reads a view of X, with a dimension for each index.

The adjoint of that view is a product again. In the indices of X itself, each of its factors would
seem to change with every index.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tex.arith.analyzer import Analyzer
from tex.ir.expr import ZERO, Expr, Op
from tex.ir.visit import post_order, rewrite
from tex.tensor.axis import Axis, is_in_sizes, loop_variables
from tex.tensor.ranges import clamped, extreme_of, spatial_axis
from tex.transforms.gradients.sums.inversion import Gather, gathers_of
from tex.transforms.gradients.values.adjoints import Adjoint, Contribution
from tex.transforms.gradients.values.products import Product


@dataclass(frozen=True)
class View:
    """A tensor over `axes`, which copies the elements at `subscripts`, and gets `gather`."""

    axes: tuple[Axis, ...]
    subscripts: tuple[Expr, ...]
    gather: Gather


def view_of(contribution: Contribution, analyzer: Analyzer) -> View | None:
    """None unless a subscript merges indices, and no two elements of the view are the same."""
    subscripts = contribution.subscripts
    merges = any(len(loop_variables(at)) > 1 for at in subscripts)
    if not contribution.is_product or not merges or not all(at.pure for at in subscripts):
        return None
    dims = {var: dim for dim, at in enumerate(subscripts) for var in loop_variables(at)}
    placing = sorted((a for a in contribution.axes if a.index in dims), key=lambda a: dims[a.index])
    if not all(a.start is ZERO and is_in_sizes(a.extent) for a in placing):
        return None
    places = dict(_dimension(axis, subscripts, analyzer) for axis in placing)
    axes, indices = tuple(places.values()), {at: axis.index for at, axis in places.items()}
    copied = tuple(rewrite(at, lambda node: node, done=dict(indices)) for at in subscripts)
    target = [spatial_axis("element", extent) for extent in contribution.tensor.extents]
    one = Adjoint(Product(contribution.adjoint.product.dtype))
    outward = gathers_of(Contribution(contribution.tensor, copied, axes, one), target, analyzer)
    if outward is None or any(each.summed for each in outward):
        return None
    match gathers_of(replace(contribution, subscripts=tuple(places)), axes, analyzer):
        case [gather] if gather.summed:
            return View(axes, copied, gather)
    return None


def _dimension(axis: Axis, subscripts: tuple[Expr, ...], analyzer: Analyzer) -> tuple[Expr, Axis]:
    """Its subscript in the view, and its axis. Heads that share their keys need only one place."""
    uses = {node for node in post_order(subscripts) if any(arg is axis.index for arg in node.args)}
    match [*uses]:
        case [Op("floordiv", (axis.index, size)) as group] if axis.index not in subscripts:
            last = extreme_of(group, [axis], size > 0, upper=True) if is_in_sizes(size) else None
            if last is not None:
                return group, spatial_axis(axis.name, clamped(analyzer.simplify(last + 1)))
    return axis.index, spatial_axis(axis.name, axis.extent)
