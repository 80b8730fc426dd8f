"""A recurrence with the readers that can take each of its rows as soon as it is computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tex.auto.facts.dataflow import Dataflow, Node
from tex.ir.expr import Expr, Load
from tex.schedule.steps.recurrences import steps_of
from tex.tensor.axis import Axis

_LONGEST_CHAIN = 12


class Link(NamedTuple):
    """A stage's axis along the steps, and its axes that all later links have too."""

    node: Node
    time: Axis
    rows: list[Axis]

    @property
    def inner(self) -> list[Axis]:
        return [axis for axis in self.node.axes if axis not in {self.time, *self.rows}]


def chains_from(node: Node, flow: Dataflow) -> Iterator[list[Link]]:
    """The recurrence alone, and then with one more reader each time."""
    chain = [Link(node, node.of_kind("scan")[0], node.of_kind("spatial"))]
    yield chain
    while len(chain) < _LONGEST_CHAIN and (longer := _with_reader(chain, flow)):
        yield (chain := longer)


def _with_reader(chain: list[Link], flow: Dataflow) -> list[Link] | None:
    last = chain[-1]
    node, reader = last.node, next(iter(last.node.consumers), None)
    if reader is None or len(node.consumers) > 1 or node.is_stored or not _can_follow(reader, node):
        return None
    loads = [load for load in reader.loads if flow.producer_of(load) is node]
    time, *rows = (axis_for(axis, node, reader, loads, flow) for axis in (last.time, *last.rows))
    shared = [axis for axis in rows if axis is not None]
    outer = {axis for axis in reader.axes if axis.kind != "reduce"}
    if time is None or len(outer) != len(shared) + 1 or outer != {time, *shared}:
        return None
    if any(axis is not time for axis in reader.of_kind("scan")):
        return None
    kept = [axis is not None for axis in rows]
    earlier = [
        link._replace(rows=[axis for axis, stays in zip(link.rows, kept, strict=True) if stays])
        for link in chain
    ]
    return [*earlier, Link(reader, time, shared)]


def _can_follow(reader: Node, node: Node) -> bool:
    definition, reduction = reader.definition, reader.reduction
    if definition is None or definition.scatter or reader.stage.relations or not reader.is_box:
        return False
    # The stage of a cell is launched for one step at a time.
    if reader.is_pinned or any(e.reduction and e.reduction.reverse for e in (node, reader)):
        return False
    if reduction is not None and reduction.rank is not None:
        return False
    return not reader.of_kind("scan") or steps_of(definition) is not None


def axis_for(
    axis: Axis, node: Node, reader: Node, loads: Sequence[Load], flow: Dataflow, kind: str = ""
) -> Axis | None:
    """The reader's axis at which all its `loads` read this axis of `node`, over the same range.

    It is a reduce axis only if that `kind` is asked for.
    """
    dim = node.stage.spatial_axes.index(axis)
    subscripts: set[Expr] = {load.args[dim] for load in loads}
    for own in reader.axes:
        fits = subscripts == {own.index} and (own.kind == "reduce") == (kind == "reduce")
        if fits and flow.shapes.analyzer.equal(own.extent, axis.extent):
            return own
    return None
