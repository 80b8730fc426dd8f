"""Sets of stages that could be computed tile by tile, each with the halo that its readers need."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tex.arith.polynomial import Poly
from tex.auto.facts.access_patterns import (
    LARGEST_WINDOW,
    Style,
    in_memory_order,
    style_of,
    windowed_loads,
)
from tex.auto.facts.dataflow import Dataflow, Node, leads_back
from tex.auto.facts.footprints import Footprints, Interval, footprints_of, volume
from tex.auto.facts.shapes import Shapes
from tex.ir.slow_paths import has_slow_path
from tex.tensor.axis import Axis

_MOST_STAGES = 20
MOST_CHANNELS = 4
_LONGEST_WINDOW = 2**14
_FEWEST_ROLLED_TERMS = 20
# A tile of this side may need at most so many times the elements that it has without halos.
_SIDE, _MOST_GROWTH = 32, 2.5


@dataclass(frozen=True)
class Stencil:
    """The `sinks` are stored, and the `inner` stages are read only inside the kernel.

    A role is the number of an axis of the sinks. `across` is the one along their memory.
    The `rolled` reductions stay loops. An iteration takes all terms, or so many `chunks` of them,
    along each of their axes. The footprints are those of one iteration.
    """

    sinks: Sequence[Node]
    inner: Sequence[Node]
    footprints: Footprints
    across: int
    rolled: Sequence[Node] = ()
    chunks: Mapping[Axis, int] = field(default_factory=dict)
    # The role of a few interleaved channels, if `across` goes from pixel to pixel instead.
    channel: int | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        return sorted((*self.sinks, *self.inner), key=lambda node: node.position)

    @property
    def leader(self) -> Node:
        return self.sinks[0]

    @cached_property
    def branches(self) -> bool:
        return any(map(branches, self.nodes))

    @cached_property
    def in_loop(self) -> list[Node]:
        """The rolled reductions, and the stages that they read."""
        found = list(self.rolled)
        for node in found:
            found += [each for each in node.producers if each in self.inner and each not in found]
        return found

    def has_halo(self, node: Node) -> bool:
        return any(span.overlaps for span in self.footprints.stages[node])


def branches(node: Node) -> bool:
    return node.definition is not None and has_slow_path(node.definition.expressions())


def stencils_of(flow: Dataflow) -> Iterator[Stencil]:
    """Each stage by itself, and with as many of its producers as is reasonable."""
    taken: set[Node] = set()
    for node in reversed(flow.open_nodes):
        if not _fits(node, flow.shapes) or (stencil := _stencil([node], [], flow.shapes)) is None:
            continue
        yield stencil
        if node in taken or node.is_pinned:
            continue
        # Each further level of halos can make a kernel too large, so the chain may end before it.
        ends = []
        while (grown := _grown(stencil, flow)) is not None:
            if stencil.inner and _levels(grown) > _levels(stencil):
                ends.append(stencil)
            stencil = grown
        ends += [stencil] if len(stencil.nodes) > 1 else []
        yield from ends
        is_short = len(flow.open_nodes) <= _MOST_STAGES
        left = {
            producer
            for end in (ends if is_short else ())
            for each in end.nodes
            for producer in each.producers
            if producer not in end.nodes
        }
        taken.update(set(stencil.nodes) - left)


def _levels(stencil: Stencil) -> int:
    """How many times halos are added to halos, along one axis."""
    spans = (span for node in stencil.inner for span in stencil.footprints.stages[node])
    widths = {(span.role, span.high - span.low) for span in spans if span.overlaps}
    return max(Counter(role for role, _ in widths).values(), default=0)


def _fits(node: Node, shapes: Shapes) -> bool:
    if node.definition is None or node.stage.relations or not node.of_kind("spatial"):
        return False
    return style_of(node, shapes) in (Style.POINTWISE, Style.WINDOW) or is_long_window(node, shapes)


def is_long_window(node: Node, shapes: Shapes) -> bool:
    """Whether it is a reduction over a sliding window that is too large to write out."""
    terms = node.of_kind("reduce")
    is_known = node.regroups and node.is_box and all(shapes.knows(a.extent) for a in terms)
    if not is_known or not LARGEST_WINDOW < shapes.count(terms) <= _LONGEST_WINDOW:
        return False
    sizes = (shapes.value(load.buffer.element_count) for load in windowed_loads(node))
    return any(4 * size <= shapes.count(node.axes) for size in sizes)


def _stencil(sinks: list[Node], inner: list[Node], shapes: Shapes) -> Stencil | None:
    if (footprints := footprints_of(sinks, inner, shapes, {})) is None:
        return None
    axes = sinks[0].of_kind("spatial")
    fastest = in_memory_order(axes, sinks[0].stores[0], sinks[0], shapes)[-1]
    return Stencil(sinks, inner, footprints, axes.index(fastest))


def by_pixels(stencil: Stencil, shapes: Shapes) -> Stencil | None:
    """If its results have a few channels side by side, as those of RGB or of a velocity."""
    leader, axes = stencil.leader, stencil.leader.of_kind("spatial")
    *others, last = in_memory_order(axes, leader.stores[0], leader, shapes)
    if not others or not shapes.knows(last.extent) or not 1 < shapes.count([last]) <= MOST_CHANNELS:
        return None
    return replace(stencil, across=axes.index(others[-1]), channel=stencil.across)


def rolled(stencil: Stencil, role: int, most: int, shapes: Shapes) -> Stencil | None:
    """With only the terms along this role written out, and at most so many of those at once.

    Its reductions have to go through their terms together.
    """
    folds = [node for node in stencil.nodes if node.reduction]
    spans = stencil.footprints.stages
    if not folds or shapes.count(folds[0].of_kind("reduce")) < _FEWEST_ROLLED_TERMS:
        return None
    first, terms = folds[0], folds[0].of_kind("reduce")
    kinds = {
        (n in stencil.sinks, spans[n], *(shapes.analyzer.simplify(a.extent) for a in n.axes))
        for n in folds
    }
    own = [a for a, span in zip(first.axes, spans[first], strict=False) if span.role == role]
    slides = [a for a in terms if any(_slide(first, axis, a) for axis in own)]
    if len(kinds) > 1 or not slides or stencil.has_halo(first) or _rolls_twice(stencil, first):
        return None
    length = shapes.count(slides[-1:])
    even = -(-length // -(-length // most))
    chunk = length if length <= most else -(-even // 4) * 4
    chunks: dict[Axis, int] = {}
    parts: dict[Axis, Interval] = {}
    for node in folds:
        for axis, lead in zip(node.of_kind("reduce"), terms, strict=True):
            if (count := chunk if lead is slides[-1] else 1) < shapes.count([axis]):
                chunks[axis] = count
                start = Poly.atom(lead.index) + shapes.analyzer.poly(axis.start)
                parts[axis] = Interval(high=chunks[axis] - 1, base=start)
    footprints = footprints_of(stencil.sinks, stencil.inner, shapes, parts)
    if not parts or footprints is None:
        return None
    found = replace(stencil, footprints=footprints, rolled=folds, chunks=chunks)
    feeding = [node for node in found.in_loop if node not in folds]
    is_closed = all(set(node.consumers) <= set(found.in_loop) for node in feeding)
    is_free = all(set(folds).isdisjoint(node.producers) for node in found.in_loop)
    return found if is_closed and is_free else None


def _rolls_twice(stencil: Stencil, fold: Node) -> bool:
    """Sinks that fold would have to share their loops with each other, or with a formula."""
    return fold in stencil.sinks and len(stencil.sinks) > 1


def _slide(node: Node, axis: Axis, term: Axis) -> bool:
    both = {axis.index, term.index}
    return any(both <= each.variables for load in windowed_loads(node) for each in load.args)


def _grown(stencil: Stencil, flow: Dataflow) -> Stencil | None:
    """By a producer together with its other readers, or else by an output that reads the same."""
    nodes, shapes = set(stencil.nodes), flow.shapes
    producers = {each for node in nodes for each in node.producers if not each.is_stored} - nodes
    options = [([*(set(each.consumers) - nodes)], [each]) for each in producers]
    options.sort(key=lambda option: (len(option[0]), -option[1][0].position))
    shared = (tensor for tensor in stencil.footprints.tensors if len(tensor.extents) > 1)
    siblings = {each for tensor in shared for each in flow.touching[tensor][:_MOST_STAGES]} - nodes
    options += [([n], []) for n in sorted(siblings, key=lambda n: n.position) if n.stage.is_output]
    for sinks, inner in options:
        sinks.sort(key=lambda node: node.position)
        joined = [*stencil.nodes, *sinks, *inner]
        if len(joined) > _MOST_STAGES or not all(_may_join(n, stencil, shapes) for n in joined):
            continue
        if not all(_is_alike(each, stencil.leader, shapes) for each in sinks):
            continue
        sinks = [*stencil.sinks, *sinks]
        if any(not set(joined).isdisjoint(each.consumers) for each in sinks):
            continue
        if leads_back(joined, max(node.position for node in joined), {}):
            continue
        grown = _stencil(sinks, [*stencil.inner, *inner], shapes)
        if grown is not None and all(_is_compact(grown, each) for each in inner):
            return grown
    return None


def _may_join(node: Node, stencil: Stencil, shapes: Shapes) -> bool:
    leader = stencil.leader
    is_apart = node.loops != leader.loops or node.meant_for is not leader.meant_for
    return _fits(node, shapes) and not node.is_pinned and not is_apart


def _is_alike(node: Node, other: Node, shapes: Shapes) -> bool:
    own, theirs = node.of_kind("spatial"), other.of_kind("spatial")
    pairs = zip(own, theirs, strict=False)
    return len(own) == len(theirs) and all(
        shapes.analyzer.equal(a.extent, b.extent) for a, b in pairs
    )


def _is_compact(stencil: Stencil, node: Node) -> bool:
    footprint = stencil.footprints.stages[node]
    moving = tuple(span for span in footprint if span.role is not None)
    roles = [span.role for span in moving if span.role is not None]
    bare = math.prod(span.scale * _SIDE for span in moving)
    is_plain = len(set(roles)) == len(roles)
    return is_plain and volume(moving, dict.fromkeys(roles, _SIDE)) <= _MOST_GROWTH * bare
