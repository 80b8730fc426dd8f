"""Recognises a contraction: a sum of products, each factor of which serves many results."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tex.auto.facts.access_patterns import fastest_axis
from tex.auto.facts.dataflow import Node
from tex.auto.facts.shapes import Shapes
from tex.ir.expr import TRUE, ZERO, Expr, Load, conjuncts
from tex.ir.tiles.matrix_instructions import OperandType, operands_of_term
from tex.ir.visit import loads_in
from tex.schedule.stage import Stage
from tex.tensor.analysis.masks import mask_of
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.definition import Definition

# Below these, too little of a tile is used, and the rules for plain reductions do better.
_FEWEST_TERMS = 8
_FEWEST_RESULTS = 512
_NARROWEST = 4
MOST_ROW_AXES = 3
# Columns this long that run along the memory beat longer ones that do not.
_SHORTEST_RUN = 48


@dataclass(frozen=True)
class Product:
    """The factor number `left` follows `rows`, and the other one `column`.

    `inner` is the reduce axis along which tiles run. All other axes stay outside of tiles.
    """

    stage: Stage
    left: int
    rows: tuple[Axis, ...]
    column: Axis
    inner: Axis
    # The type of its factors, if tensor cores multiply them.
    kind: OperandType | None
    # So many of its batch are blocks of one sum, which one tile goes through.
    blocks: int = 1
    # So many of its batch share out the `outer` terms, by a condition on data.
    groups: int = 1
    # A tile needs so many results along its last row axis, for the sake of their stores.
    run: int = 1

    @property
    def on_tensor_cores(self) -> bool:
        return self.kind is not None

    def transposed(self, shapes: Shapes) -> Product:
        """With its factors in each other's place."""
        column = _longest(list(self.rows), shapes)
        return replace(self, left=1 - self.left, rows=(self.column,), column=column)

    @property
    def batch(self) -> list[Axis]:
        tiled = {*self.rows, self.column}
        return [axis for axis in self.stage.spatial_axes if axis not in tiled]

    @property
    def outer(self) -> list[Axis]:
        """The other reduce axes."""
        return [a for a in self.stage.root_axes if a.kind == "reduce" and a is not self.inner]


def product_along(
    node: Node, factors: tuple[Expr, Expr], spatial: list[Axis], shapes: Shapes
) -> Product | None:
    """`spatial` has the axes that may be tiled, in the order of the result's memory."""
    stage, reduced = node.stage, node.of_kind("reduce")
    if not _is_plain(node):
        return None
    sides = [
        [a for a in spatial if a.index in mine.variables and a.index not in other.variables]
        for mine, other in (factors, factors[::-1])
    ]
    shared = [axis for axis in reduced if all(axis.index in each.variables for each in factors)]
    # The two halves of a factor are the only terms that the other one need not follow.
    if not all(sides) or not shared or shapes.count(set(reduced) - set(shared)) > 2:
        return None
    # Columns run along the memory of the result.
    left = int(spatial.index(sides[0][-1]) > spatial.index(sides[1][-1]))
    kind = operand_type(stage.definition or node.definition or Definition(()), shapes)
    column = _longest(sides[1 - left], shapes)
    if not kind and shapes.count(sides[1 - left][-1:]) >= _SHORTEST_RUN:
        column = sides[1 - left][-1]
    rows = sides[left][-MOST_ROW_AXES:] if kind else [_longest(sides[left], shapes)]
    height, width = shapes.count(rows), shapes.count(sides[1 - left] if kind else [column])
    # Tensor cores can also decode a wide operand for a single row faster than threads multiply.
    narrowest = 1 if kind and not all(isinstance(each, Load) for each in factors) else _NARROWEST
    if min(height, width) < narrowest or height * width < _FEWEST_RESULTS:
        return None
    if shapes.count(reduced) < _FEWEST_TERMS:
        return None
    product = Product(stage, left, tuple(rows), column, _inner(node, shared, shapes), kind)
    return replace(product, groups=_groups(product, node, shapes))


def _groups(product: Product, node: Node, shapes: Shapes) -> int:
    assert node.reduction is not None
    outer, batch = {axis.index for axis in product.outer}, product.batch
    if not (outer and batch and product.kind):
        return 1
    for mask in conjuncts(shapes.analyzer.simplify(mask_of(node.reduction, lambda _: None))):
        own = [axis for axis in batch if axis.index in mask.variables]
        if not mask.pure and set(loop_variables(mask)) - {a.index for a in own} == outer:
            return shapes.count(own)
    return 1


def operand_type(definition: Definition, shapes: Shapes) -> OperandType | None:
    """That of a sum's two factors, if the target's tensor cores take them."""
    reduction = definition.reduction
    found = reduction and operands_of_term(reduction.sources[0])
    is_offered = (
        shapes.target.has_threads and found and found[0].capability <= shapes.target.capability
    )
    return found[0] if found and is_offered else None


def _is_plain(node: Node) -> bool:
    reduction = node.reduction
    assert reduction is not None
    starts_at_zero = all(axis.start is ZERO for axis in node.axes)
    simple = reduction.condition is TRUE and not loads_in(reduction.init or ())
    return (
        node.is_box and starts_at_zero and simple and not (node.is_pinned or node.stage.relations)
    )


def _longest(axes: list[Axis], shapes: Shapes) -> Axis:
    """The last of those that fill a tile best."""
    return max(reversed(axes), key=lambda axis: min(shapes.count([axis]), 128))


def _inner(node: Node, axes: list[Axis], shapes: Shapes) -> Axis:
    fastest = [fastest_axis(load, node, shapes) for load in node.loads]
    subscripts = [each for load in node.loads for each in load.args]

    spatial = {axis.index for axis in node.of_kind("spatial")}

    def merit(axis: Axis) -> tuple[int, ...]:
        length, uses = shapes.count([axis]), [e for e in subscripts if axis.index in e.variables]
        # A tile is a box of its tensor only along an axis that steps by one.
        steps = sum(axis.index in shapes.analyzer.simplify(e - axis.index).variables for e in uses)
        # Where it slides along the results too, all windows would be stored.
        is_still = all(spatial.isdisjoint(each.variables) for each in uses)
        return min(length, 16), is_still, sum(each is axis for each in fastest), -steps, length

    return max(axes, key=merit)
