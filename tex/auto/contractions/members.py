"""What can share a product's kernel: the sum of its blocks, an epilogue, and other products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tex.auto.contractions.operands import encoded_operand
from tex.auto.facts.access_patterns import in_memory_order
from tex.auto.facts.dataflow import Dataflow, Node, leads_back
from tex.auto.facts.products import MOST_ROW_AXES, Product, product_along
from tex.ir.expr import TRUE, ZERO, Expr, Load
from tex.ir.visit import loads_in
from tex.schedule.relations import Split
from tex.schedule.steps.factors import factors_of
from tex.tensor.axis import Axis
from tex.transforms.statements import is_builtin

# A block's terms are multiplied in one step.
_LONGEST_BLOCK = 256
MOST_PRODUCTS = 4
_NARROW, _NARROWEST = 128, 8
# For up to so many columns, decoding a factor for each tile costs less than storing it.
MOST_DECODED_COLUMNS = 128


@dataclass(frozen=True)
class Member:
    """A stage, with its loop for each of the `rows` of the tile and for its `column`."""

    node: Node
    rows: tuple[Axis, ...]
    column: Axis

    def renamed(self, node: Node, axes: dict[Axis, Axis]) -> Member:
        return Member(node, tuple(axes[row] for row in self.rows), axes[self.column])


@dataclass(frozen=True)
class Members:
    """The first of the `products` has the most terms. It `decodes` its left factor, or not."""

    products: list[Product]
    total: Member | None
    sink: Member
    nodes: list[Node]
    decodes: bool = False


def members_of(node: Node, flow: Dataflow) -> Iterator[Members]:
    """The ways to make a kernel of this product, the one with the most stages first."""
    shapes, factors = flow.shapes, factors_of(flow.schedule.definition(node.stage))
    if factors is None:
        return
    chain = [(node, {axis: axis for axis in node.of_kind("spatial")})]
    total = _reader_of(node, flow)
    if total and _adds_blocks(total[0], node, flow):
        chain.append(total)
    epilogue = _reader_of(chain[-1][0], flow)
    if epilogue and not epilogue[0].reduction:
        chain.append(
            (epilogue[0], {a: epilogue[1][b] for a, b in chain[-1][1].items() if b in epilogue[1]})
        )
    for count in range(len(chain), 0, -1):
        sink, places = chain[count - 1]
        own = {theirs: axis for axis, theirs in places.items() if theirs.kind == "spatial"}
        order = [own[axis] for axis in in_memory_order(list(own), sink.stores[0], sink, shapes)]
        product = product_along(node, factors, order, shapes)
        if product is None or (
            not product.kind and ((sink.reduction and sink is not node) or _scatters(sink))
        ):
            continue
        product, decodes = _oriented(product, factors, order, flow)
        tile = Member(node, product.rows, product.column)
        members = [tile.renamed(*each) for each in chain[:count]]
        summing = members[1] if count > 1 and members[1].node.reduction else None
        if summing and (not product.kind or product.outer):
            continue
        found = Members([product], summing, members[-1], [each.node for each in members], decodes)
        if product.kind and count == 2 and not summing and not decodes:
            yield from _with_siblings(found, flow)
        yield found


def _scatters(node: Node) -> bool:
    return node.definition is not None and node.definition.scatter is not None


def _reader_of(node: Node, flow: Dataflow) -> tuple[Node, dict[Axis, Axis]] | None:
    """The one stage that reads each result at its own place, with its loop for each dimension."""
    if node.is_stored or len(node.consumers) != 1 or node.consumers[0].definition is None:
        return None
    (reader,) = node.consumers
    loads = [load for load in reader.loads if load.buffer in node.stage.tensors]
    own: dict[Expr, Axis] = {axis.index: axis for axis in reader.axes}
    is_split = all(
        isinstance(e, Split) and e.whole in set(reader.stage.root_axes)
        for e in reader.stage.relations
    )
    is_free = reader.is_box and not reader.is_pinned and not _scatters(reader)
    if (
        not (is_free or _scatters_tiles(reader, flow))
        or not is_split
        or len(loads) != 1
        or len(reader.stage.tensors) != 1
    ):
        return None
    places = [own[at] for at in loads[0].args if at in own]
    if not len(places) == len(set(places)) == len(own) == len(loads[0].args):
        return None
    if len(places) != len(node.of_kind("spatial")):
        return None
    extents = zip(places, loads[0].buffer.extents, strict=True)
    same = all(flow.shapes.analyzer.equal(a.extent, n) or not a.extent.pure for a, n in extents)
    return (reader, dict(zip(node.of_kind("spatial"), places, strict=True))) if same else None


def _scatters_tiles(node: Node, flow: Dataflow) -> bool:
    """Whether it is an update that `tile_groups` has left, which just copies an inlined formula."""
    definition = flow.schedule.definition(node.stage)
    value = definition.formulas[0]
    if definition.scatter is None or not isinstance(value, Load):
        return False
    is_copy = value.args == tuple(axis.index for axis in node.axes)
    is_copy &= flow.schedule.stage_read_by(value).inlined
    return is_copy and all(axis.start is ZERO for axis in node.axes)


def _adds_blocks(reader: Node, node: Node, flow: Dataflow) -> bool:
    reduction = reader.reduction
    if reduction is None or not reduction.axes or not is_builtin(reduction, "sum"):
        return False
    is_plain = reduction.condition is TRUE and not loads_in(reduction.init or ())
    is_short = flow.shapes.count(node.of_kind("reduce")) <= _LONGEST_BLOCK
    return (
        is_plain
        and is_short
        and not reader.stage.relations
        and reduction.sources[0].dtype == node.stage.tensors[0].dtype
    )


def _oriented(
    product: Product, factors: tuple[Expr, Expr], order: list[Axis], flow: Dataflow
) -> tuple[Product, bool]:
    """And whether its left factor is better decoded in registers than stored.

    Its results lie in memory in this `order`.
    """
    shapes = flow.shapes.trial()
    for each in (product, product.transposed(shapes)) if product.kind else ():
        spatial, factor = each.stage.spatial_axes, factors[each.left]
        uses = shapes.count(axis for axis in spatial if axis.index not in factor.variables)
        is_narrow = len(each.rows) == 1 and uses <= MOST_DECODED_COLUMNS < shapes.count(each.rows)
        if is_narrow and encoded_operand(flow.schedule, factor, each.rows[0], each.inner, shapes):
            return each, True
    indices = factors[1 - product.left].variables - factors[product.left].variables
    own = [axis for axis in order if axis.index in indices and shapes.count([axis]) > 1]
    if not product.kind or len(own) < 2:
        return product, False
    # Several short axes fill a tile only as its rows, as the pixels of an NCHW image do.
    transposed = replace(product.transposed(shapes), rows=tuple(own[-MOST_ROW_AXES:]))
    width, sides = shapes.count(own[-1:]), (transposed.rows, [transposed.column])
    is_fuller = width < _NARROW and width <= min(map(shapes.count, sides))
    # Results that are stored one by one take longer than any product.
    scatters = product.column is not own[-1] and shapes.count([transposed.column]) >= _NARROWEST
    return transposed if is_fuller or scatters else product, False


def _with_siblings(found: Members, flow: Dataflow) -> Iterator[Members]:
    """With the other products that the epilogue reads, and that have the same tiles."""
    sink, shapes, (first,) = found.sink, flow.shapes, found.products
    products, nodes = [first], list(found.nodes)
    for node in (each for each in sink.node.producers if each.reduction and each not in nodes):
        reader, factors = _reader_of(node, flow), factors_of(flow.schedule.definition(node.stage))
        if reader is None or factors is None or len(products) == MOST_PRODUCTS:
            continue
        own = {theirs: axis for axis, theirs in reader[1].items()}
        product = product_along(node, factors, [own[a] for a in (*sink.rows, sink.column)], shapes)
        is_alike = (
            product
            and product.rows == tuple(own[a] for a in sink.rows)
            and product.column is own[sink.column]
        )
        if (
            product
            and product.kind
            and is_alike
            and not leads_back([*nodes, node], sink.node.position, {})
        ):
            products.append(product)
            nodes.append(node)
    terms = [shapes.count([each.inner, *each.outer]) for each in products]
    if len(products) > 1 and terms[0] == max(terms):
        yield replace(found, products=products, nodes=nodes)
