"""The stages of one pass over a table, and which of their axes play which role in its tiles."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tex.auto.facts.dataflow import Dataflow, Node, leads_back
from tex.auto.facts.shapes import Shapes
from tex.ir.expr import ONE, ZERO, Expr, Load, Var, all_of
from tex.ir.visit import loads_in, substitute
from tex.schedule.inlining import written_out
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.factors import factors_of
from tex.tensor.analysis.masks import mask_of
from tex.tensor.axis import Axis

# Stands for the terms of a table, and for the width of a product.
FEATURE = Var("feature")
_MOST_ROW_AXES = 2


@dataclass(frozen=True)
class Roles:
    """A block has a tile of `rows`, and goes through all `columns`, for each of the `outer` axes.

    A stage after the folds has neither. The `width` of a product or a result is held whole.
    """

    batch: list[Axis]
    rows: list[Axis]
    outer: list[Axis]
    columns: Axis | None
    width: Axis | None

    @property
    def shared(self) -> list[Axis]:
        return [
            *self.batch,
            *self.rows,
            *self.outer,
            *([] if self.columns is None else [self.columns]),
        ]


@dataclass(frozen=True)
class Stream:
    """`statistics` have one result for each row. `products` take a formula as their left factor."""

    tables: list[Stage]
    formulas: list[Stage]
    statistics: list[Stage]
    products: list[Stage]
    roles: Mapping[Stage, Roles]
    # The share of its tiles that their lists are expected to hold, if it has lists.
    listed: float = 1

    @property
    def folds(self) -> list[Stage]:
        return [*self.statistics, *self.products]

    @property
    def stages(self) -> list[Stage]:
        return [*self.tables, *self.formulas, *self.folds]

    @property
    def frame(self) -> Roles:
        """Those of the fold in whose loops all others run."""
        return self.roles[self.folds[-1]]

    def in_frame(self, stage: Stage) -> dict[Var, Expr]:
        """The frame's index for each of a stage's that has a role."""
        pairs = zip(self.roles[stage].shared, self.frame.shared, strict=True)
        return {own.index: axis.index for own, axis in pairs}

    def mask(self, s: Schedule, shapes: Shapes) -> Expr:
        """What holds for every term of the last fold that counts."""
        analyzer = shapes.analyzer

        def formula(element: Load) -> Expr | None:
            if (stage := s.stage_read_by(element)) not in self.formulas:
                return None
            at = dict(zip((axis.index for axis in stage.spatial_axes), element.args, strict=True))
            return substitute(written_out(s, stage, analyzer).formulas[0], at)

        reduction = written_out(s, self.folds[-1], analyzer).reduction
        assert reduction is not None
        return analyzer.simplify(all_of([reduction.condition, mask_of(reduction, formula)]))

    def read_by(self, s: Schedule, stage: Stage, number: int) -> Expr:
        """A factor of a table or a product, in the frame's indices and `FEATURE`."""
        width = self.roles[stage].width
        own = stage.root_axes[-1] if width is None else width
        return substitute(factors(s, stage)[number], self.in_frame(stage) | {own.index: FEATURE})


def factors(s: Schedule, stage: Stage) -> tuple[Expr, Expr]:
    found = factors_of(s.definition(stage))
    assert found is not None
    return found


def stream_of(
    s: Schedule,
    tables: list[Stage],
    formulas: list[Stage],
    statistics: list[Stage],
    products: list[Stage],
    shapes: Shapes,
) -> Stream | None:
    """None unless all hand their values on at the same place of a tile."""
    stages, leader = [*tables, *formulas, *statistics, *products], [*statistics, *products][-1]
    played = _propagated(s, stages, leader, shapes)
    roles = [a for a in leader.root_axes if all(a in played[table] for table in tables)]

    def uses(stage: Stage, side: int, role: Axis) -> bool:
        return played[stage][role].index in factors(s, stage)[side].variables

    folded = [role for role in roles if role.kind == "reduce"]
    columns = [
        role for role in folded if all(uses(t, 1, role) and not uses(t, 0, role) for t in tables)
    ]
    if not columns or any(role not in played[stage] for stage in stages for role in roles):
        return None
    rows = [
        role
        for role in roles
        if role.kind == "spatial" and all(uses(table, 0, role) for table in tables)
        if not any(uses(stage, 1, role) for stage in (*tables, *products))
    ][-_MOST_ROW_AXES:]
    column = max(columns, key=lambda role: shapes.count([role]))
    batch = [role for role in roles if role.kind == "spatial" and role not in set(rows)]
    outer = [role for role in folded if role is not column]
    found = {}
    for stage in stages:
        own = played[stage]
        taken = {own[role] for role in roles}
        widths = (a for a in stage.spatial_axes if a not in taken and stage in products)
        width = max(widths, key=lambda axis: shapes.count([axis]), default=None)
        parts = ([own[role] for role in each] for each in (batch, rows, outer))
        found[stage] = Roles(next(parts), next(parts), next(parts), own[column], width)
    return Stream(tables, formulas, statistics, products, found) if rows else None


def _propagated(
    s: Schedule, stages: list[Stage], leader: Stage, shapes: Shapes
) -> dict[Stage, dict[Axis, Axis]]:
    """For each stage, its own axis for each of the leader's that a chain of reads ties it to."""
    ties: list[tuple[tuple[Stage, Axis], tuple[Stage, Axis]]] = []
    for reader in stages:
        own: dict[Expr, Axis] = {axis.index: axis for axis in reader.root_axes}
        for load in loads_in(written_out(s, reader, shapes.analyzer).expressions()):
            if (source := s.stage_read_by(load)) in stages:
                pairs = zip(load.args, source.spatial_axes, strict=True)
                ties += [((reader, own[at]), (source, axis)) for at, axis in pairs if at in own]
    played: dict[Stage, dict[Axis, Axis]] = {stage: {} for stage in stages}
    for role in leader.root_axes:
        for place in (reached := [(leader, role)]):
            played[place[0]].setdefault(role, place[1])
            tied = (b for tie in ties for a, b in (tie, tie[::-1]) if a[1] is place[1])
            reached += [each for each in tied if not any(each[1] is known for _, known in reached)]
    return played


def sinks_of(stream: Stream, flow: Dataflow, barred: Collection[Node] = ()) -> dict[Node, Roles]:
    """The formulas that need each result only at its own place, and so can follow in the kernel."""
    members = [flow.nodes[stage] for stage in stream.stages]
    known = {flow.nodes[stage]: stream.roles[stage] for stage in stream.folds}
    sinks: dict[Node, Roles] = {}
    for node in flow.open_nodes:
        if node in known or node in barred or known.keys().isdisjoint(node.producers):
            continue
        is_free = node.is_formula and node.is_box and not node.is_pinned
        if not is_free or len(node.stage.tensors) > 1 or node.loops != members[0].loops:
            continue
        reads = [(x, source) for x in node.loads if (source := flow.producer_of(x)) in known]
        found = [_roles_in(node, load, source, known[source], flow) for load, source in reads]
        widest = max(filter(None, found), key=lambda each: each.width is not None, default=None)
        if widest is None or not all(each and _agree(each, widest) for each in found):
            continue
        others = set(node.axes) - {*widest.shared, widest.width}
        if all(axis.extent is ONE for axis in others) and not leads_back(
            [*members, *sinks, node], node.position, {}
        ):
            known[node] = sinks[node] = widest
    return sinks


def _roles_in(node: Node, load: Load, source: Node, theirs: Roles, flow: Dataflow) -> Roles | None:
    if source.stage.relations:
        return None
    own: dict[Expr, Axis] = {axis.index: axis for axis in node.axes if axis.start is ZERO}
    at = dict(zip(source.stage.spatial_axes, load.args, strict=True))
    wanted = [*theirs.batch, *theirs.rows, *([] if theirs.width is None else [theirs.width])]
    mine = {
        axis: own[at[axis]]
        for axis in wanted
        if at[axis] in own and flow.shapes.analyzer.equal(own[at[axis]].extent, axis.extent)
    }
    if len(set(mine.values())) < len(wanted):
        return None
    width = None if theirs.width is None else mine[theirs.width]
    return Roles([mine[a] for a in theirs.batch], [mine[a] for a in theirs.rows], [], None, width)


def _agree(some: Roles, widest: Roles) -> bool:
    is_same = all(a is b for a, b in zip(some.shared, widest.shared, strict=True))
    return is_same and (some.width is None or some.width is widest.width)


def indices_of(axes: Iterable[Axis]) -> set[Var]:
    return {axis.index for axis in axes}


def others_of(stage: Stage, taken: Sequence[Axis | None], kind: str = "spatial") -> list[Axis]:
    """Its loops of one kind that are not among these."""
    known = {axis for axis in taken if axis is not None}
    return [leaf for leaf in stage.leaves if leaf.kind == kind and leaf not in known]
