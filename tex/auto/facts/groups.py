"""Sets of stages that could share a kernel.

A kernel has a frame: row axes, which pick a unit of work, and inner axes, which it runs over.
It grows from a seed by taking in each neighbour whose axes can play those roles.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from tex.arith.analyzer import Analyzer
from tex.auto.facts.access_patterns import Style, fastest_axis, heaviest, in_memory_order, style_of
from tex.auto.facts.dataflow import Dataflow, Node, leads_back
from tex.auto.facts.shapes import Shapes
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, Load, Var
from tex.ir.visit import substitute
from tex.schedule.stage import Stage
from tex.schedule.steps.factors import factors_of
from tex.tensor.axis import Axis
from tex.transforms.products import has_reuse

_MOST_MEMBERS = 16
# A kernel loads all its inputs first. More than these would spill, and be slow to compile.
MOST_TENSORS = 32
# In a longer program, a stage that one group has taken in starts no other.
_MOST_SEEDS = 32
# Stages that move less than this share a kernel just to save a launch.
_SMALL_BYTES = 16 * 2**20


@dataclass(eq=False)
class Member:
    """A stage's own axes for the frame's, in the frame's order. It can lack the inner ones."""

    node: Node
    rows: list[Axis]
    inner: list[Axis]

    @property
    def stage(self) -> Stage:
        return self.node.stage

    @property
    def folds_inner(self) -> bool:
        return any(axis.kind == "reduce" for axis in self.inner)

    @property
    def folds_rows(self) -> bool:
        return any(axis.kind == "reduce" for axis in self.rows)

    @property
    def is_full(self) -> bool:
        """Whether it is a formula or a scan, with a value for each point of the frame."""
        return bool(self.inner) and (self.node.is_formula or self.node.is_plain_scan)


@dataclass(eq=False)
class Group:
    """`accesses` has, for each tensor, how members read or write it in terms of the seed's axes."""

    style: Style
    seed: Member
    analyzer: Analyzer
    members: list[Member] = field(default_factory=list)
    accesses: dict[Buffer, dict[tuple[Expr, ...], None]] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        return [member.node for member in self.members]

    @property
    def frame(self) -> list[Axis]:
        return [*self.seed.rows, *self.seed.inner]

    def in_frame(self, member: Member, load: Load) -> tuple[Expr, ...]:
        pairs = zip((*member.rows, *member.inner), self.frame, strict=False)
        roles: dict[Var, Expr] = {own.index: axis.index for own, axis in pairs}
        return tuple(
            self.analyzer.simplify(substitute(subscript, roles)) for subscript in load.args
        )

    def joined_by(self, member: Member) -> Group:
        accesses = {tensor: dict(each) for tensor, each in self.accesses.items()}
        group = replace(self, members=list(self.members), accesses=accesses)
        group.add(member)
        group.members.sort(key=lambda each: each.node.position)
        return group

    def add(self, member: Member) -> None:
        self.members.append(member)
        for load in (*member.node.loads, *member.node.stores):
            self.accesses.setdefault(load.buffer, {})[self.in_frame(member, load)] = None

    def readers_of(self, member: Member) -> list[Member]:
        return [each for each in self.members if each.node in member.node.consumers]

    @property
    def sinks(self) -> list[Member]:
        return [member for member in self.members if not self.readers_of(member)]

    @property
    def kept_for_others(self) -> list[Member]:
        """The members that are read in the kernel, and have to be stored as well."""
        nodes = set(self.nodes)
        read = (member for member in self.members if self.readers_of(member))
        return [m for m in read if m.node.is_stored or not nodes.issuperset(m.node.consumers)]

    @property
    def rereads(self) -> bool:
        """Whether it goes over a row again, with a result of that row."""
        return any(r.inner for m in self.members if m.folds_inner for r in self._downstream(m))

    @property
    def scans(self) -> bool:
        return any(member.node.is_plain_scan for member in self.members)

    @property
    def has_passes(self) -> bool:
        """Whether it goes over a row again, or for more than one kind of result."""
        return self.rereads or any(member.is_full or member.folds_rows for member in self.members)

    def streams_with(self, member: Member) -> bool:
        """Whether one pass over the rows still does, once `member` has joined."""
        if not member.inner:
            # A formula that follows the reductions, for the same rows.
            return not self.readers_of(member)
        is_dependent = self.readers_of(member) or not set(self.nodes).isdisjoint(
            member.node.producers
        )
        return member.folds_inner and not is_dependent

    def stores_with(self, member: Member) -> bool:
        """Whether one pass that also stores formulas still does. No member can read a total."""
        is_plain = not member.node.stage.relations and not member.node.is_plain_scan
        if not is_plain or not (member.is_full or member.folds_inner):
            return False
        members = [*self.members, member]
        totals = {each.node for each in members if each.folds_inner}
        return all(totals.isdisjoint(m.node.producers) and not m.folds_rows for m in members)

    @property
    def stores_formulas(self) -> bool:
        """Whether it has some, and none that only the kernel reads: that is better inlined."""
        is_stored = len(self.sinks) + len(self.kept_for_others) == len(self.members)
        is_plain = not self.seed.stage.relations
        return is_stored and is_plain and any(member.is_full for member in self.members)

    def _downstream(self, member: Member) -> list[Member]:
        found = self.readers_of(member)
        for each in found:
            found += [reader for reader in self.readers_of(each) if reader not in found]
        return found


def seeded(node: Node, style: Style, shapes: Shapes) -> Group:
    """The frame runs through memory as the node's results do, or a reduction's largest input."""
    rows, inner = node.of_kind("spatial"), node.of_kind("reduce")
    if node.is_plain_scan and style is Style.ROWS:
        inner = node.axes[-1:]
    elif style is Style.POINTWISE:
        rows, inner = [], in_memory_order(rows, node.stores[0], node, shapes)
    elif style in (Style.ROWS, Style.COLUMNS):
        wanted = rows if style is Style.COLUMNS else inner
        largest = max(
            heaviest(node.loads or node.stores, node, shapes),
            key=lambda load: (fastest_axis(load, node, shapes) in set(wanted), len(load.variables)),
        )
        rows, inner = (in_memory_order(axes, largest, node, shapes) for axes in (rows, inner))
    group = Group(style, Member(node, rows, inner), shapes.analyzer)
    group.add(group.seed)
    return group


# Whether a kernel of some style can hold a further member.
Admission = Callable[[Group, Member], bool]


def groups_of(
    flow: Dataflow, style: Style, admits: Admission, is_seed: Callable[[Node], bool] | None = None
) -> Iterator[Group]:
    """Each seed by itself, and then as it grows. By default, the nodes of this style are seeds."""
    shapes = flow.shapes
    seen: set[frozenset[Node]] = set()
    taken: set[Node] = set()
    for node in flow.open_nodes:
        if not (is_seed(node) if is_seed else style_of(node, shapes) is style):
            continue
        group: Group | None = seeded(node, style, shapes)
        # The stages before a seed have had their turn at taking it in.
        excluded = (
            {each for each in taken if each.position < node.position} if node in taken else ()
        )
        grows = not node.is_pinned and (node not in taken or len(flow.open_nodes) <= _MOST_SEEDS)
        while group is not None:
            if (nodes := frozenset(group.nodes)) not in seen:
                seen.add(nodes)
                taken |= nodes
                yield group
            group = _grown(group, flow, admits, excluded) if grows else None


def _rounds_a_product(node: Node) -> bool:
    """Such a formula joins last, so that a group also leaves it to the kernel of that product."""
    if not node.is_formula or size_in_bytes(node.stage.tensors[0].dtype) > 2:
        return False
    own = (each for each in node.producers if each.consumers == [node])
    return bool(node.consumers) and any(
        has_reuse(factors_of(each.definition) or (), each.stage.spatial_axes)
        for each in own
        if each.definition
    )


def _grown(
    group: Group, flow: Dataflow, admits: Admission, excluded: Collection[Node]
) -> Group | None:
    """With the first neighbour that fits."""
    shapes, seed, nodes = flow.shapes, group.seed.node, group.nodes
    near = {each for tensor in group.accesses for each in nodes_around(seed, flow.touching[tensor])}
    beside: set[Node] = set()
    if shapes.target.has_threads and _is_small(seed, shapes):
        alike = (
            n for n in nodes_around(seed, flow.open_nodes) if style_of(n, shapes) is group.style
        )
        beside = {each for each in alike if _is_small(each, shapes)}
    others = (near | beside).difference(nodes, excluded)
    for node in sorted(others, key=lambda each: (_rounds_a_product(each), each.position)):
        is_promised = len({each.meant_for for each in (*nodes, node)} - {None}) > 1
        is_apart = node.is_pinned or is_promised or node.loops != seed.loops
        may_scan = shapes.target.has_threads and group.style is Style.ROWS and node.is_plain_scan
        if is_apart or (style_of(node, shapes) is Style.ALONE and not may_scan):
            continue
        for member in _fits(group, node, shapes, node in beside):
            horizon = max(node.position, nodes[-1].position)
            fits = _has_room(group, member) and admits(group, member)
            if fits and not leads_back([*nodes, node], horizon, {}):
                return group.joined_by(member)
    return None


def nodes_around(seed: Node, nodes: list[Node]) -> list[Node]:
    """Those that are not far from it, so that a seed's work does not grow with the program."""
    place = bisect_left(nodes, seed.position, key=lambda node: node.position)
    return nodes[max(place - _MOST_MEMBERS, 0) : place + 3 * _MOST_MEMBERS]


def _is_small(node: Node, shapes: Shapes) -> bool:
    widest = max(size_in_bytes(access.dtype) for access in (*node.loads, *node.stores))
    return shapes.count(node.axes) * widest <= _SMALL_BYTES


def _has_room(group: Group, member: Member) -> bool:
    """The formulas that store a full kernel's statistics still have to fit into it."""
    if member.inner:
        tensors = group.accesses.keys() | {load.buffer for load in member.node.loads}
        if len(tensors) > 2 * MOST_TENSORS:
            return False
        return sum(bool(each.inner) for each in group.members) < _MOST_MEMBERS
    return len(group.members) < 3 * _MOST_MEMBERS


def _fits(group: Group, node: Node, shapes: Shapes, gains: bool) -> Iterator[Member]:
    """The ways in which the node's axes can play the frame's roles."""
    count = len(group.seed.rows)
    for axes in (_by_subscripts(group, node), _by_position(group, node)):
        if axes is None or len(axes) not in (count, len(group.frame)):
            continue
        member = Member(node, axes[:count], axes[count:])
        kinds = [{axis.kind for axis in part} for part in (member.rows, member.inner)]
        pairs = list(zip(axes, group.frame, strict=False))
        roles: dict[Var, Expr] = {own.index: axis.index for own, axis in pairs}
        same_ranges = all(
            shapes.analyzer.equal(substitute(own.extent, roles), axis.extent)
            and substitute(own.start, roles) is axis.start
            for own, axis in pairs
        )
        plain = all(len(each) <= 1 for each in kinds) and kinds != [{"reduce"}, {"reduce"}]
        plain = plain and "scan" not in kinds[0]
        if (
            same_ranges
            and plain
            and (member.inner or not member.folds_rows)
            and _gains(group, member, gains)
        ):
            yield member


def _by_subscripts(group: Group, node: Node) -> list[Axis] | None:
    """An axis plays the role of the one that subscripts the same dimension of the same tensor."""
    own = {axis.index: axis for axis in node.axes}
    playing: dict[Expr, Axis] = {}
    for load in (*node.stores, *node.loads):
        for subscripts in group.accesses.get(load.buffer, ()):
            for theirs, mine in zip(subscripts, load.args, strict=True):
                unplayed = theirs not in playing and any(theirs is a.index for a in group.frame)
                if unplayed and isinstance(mine, Var) and mine in own:
                    playing[theirs] = own.pop(mine)
    spare = iter(own.values())
    found = (playing[a.index] if a.index in playing else next(spare, None) for a in group.frame)
    axes = [axis for axis in found if axis is not None]
    return axes if len(axes) == len(node.axes) else None


def _by_position(group: Group, node: Node) -> list[Axis] | None:
    theirs = group.seed.node.axes
    if len(node.axes) != len(theirs):
        return None
    return [node.axes[theirs.index(axis)] for axis in group.frame]


def _gains(group: Group, member: Member, saves: bool) -> bool:
    """Members must hand on values at their own point, and something has to be read less often."""
    produced = {store.buffer for node in (*group.nodes, member.node) for store in node.stores}
    # The axes along which it reads nothing that another member does.
    unshared = {axis.index for axis in group.frame}
    for load in (*member.node.loads, *member.node.stores):
        known, subscripts = group.accesses.get(load.buffer), group.in_frame(member, load)
        if known is None:
            continue
        if load.buffer in produced and list(known) != [subscripts]:
            return False
        if subscripts in known:
            unshared.difference_update(*(each.variables for each in subscripts))
        saves |= load.buffer in produced or (subscripts in known and not unshared)
    # A result that is folded over the rows is complete only when the kernel ends.
    unfinished = any(
        each.folds_rows and each.node in member.node.producers for each in group.members
    )
    return saves and not unfinished and not (member.folds_rows and group.readers_of(member))
