"""The stages that are not inlined, with what each reads once the others are filled in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tex.auto.facts.shapes import Shapes
from tex.ir.expr import ZERO, Buffer, Expr, Load, Op, Var
from tex.ir.visit import loads_in, substitute
from tex.schedule.graph import readers_of
from tex.schedule.inlining import definitions_of
from tex.schedule.relations import values_from_leaves
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.state import StageState
from tex.schedule.versions import loops_of_stages
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.extern import ExternOp
from tex.tensor.loops import LoopOp
from tex.tensor.operations import ComputeOp, Reduction, UpdateOp
from tex.tensor.recurrence import RecurrenceOp
from tex.tensor.reducing.regrouping import may_regroup
from tex.tensor.tensor import Operation, PlaceholderOp, Tensor
from tex.transforms.statements import is_builtin


@dataclass(eq=False)
class Node:
    """A stage that is still to be planned. Without a `definition`, it is a finished kernel.

    `loads` and `stores` are in terms of the stage's loops, and so are `root_values`.
    """

    stage: Stage
    definition: Definition | None = None
    # Each node comes after its producers.
    position: int = 0
    loads: list[Load] = field(default_factory=list)
    # The loads that a reduction makes for each of its terms.
    step_loads: set[Load] = field(default_factory=set)
    stores: list[Load] = field(default_factory=list)
    # The value of each axis of the definition that has been split or fused.
    root_values: Mapping[Var, Expr] = field(default_factory=dict)
    producers: list[Node] = field(default_factory=list)
    consumers: list[Node] = field(default_factory=list)
    # Whether it has to stay a kernel of its own, for a recurrence or a hand-written stage.
    is_pinned: bool = False
    # Whether a loop or an update goes on in its memory.
    is_taken_over: bool = False
    # The `for` loops around it.
    loops: tuple[LoopOp, ...] = ()
    # Stands for the kernel that earlier steps have prepared it for, if they have.
    meant_for: object = None

    @cached_property
    def axes(self) -> list[Axis]:
        return list(self.stage.leaves)

    def of_kind(self, kind: str) -> list[Axis]:
        return [axis for axis in self.axes if axis.kind == kind]

    @property
    def reduction(self) -> Reduction | None:
        return None if self.definition is None else self.definition.reduction

    @property
    def is_formula(self) -> bool:
        return self.definition is not None and not (
            self.definition.reduction or self.definition.scatter
        )

    @property
    def is_plain_scan(self) -> bool:
        """Whether it is a built-in scan that runs forwards along its last axis."""
        if self.reduction is None or self.reduction.reverse or not self.axes:
            return False
        is_plain = is_builtin(self.reduction, "sum", "max", "min", "prod")
        return is_plain and self.axes[-1].kind == "scan"

    @property
    def is_stored(self) -> bool:
        """Whether it is needed in memory, whatever its consumers do."""
        return self.stage.is_output or self.is_pinned or self.is_taken_over

    @cached_property
    def is_box(self) -> bool:
        """Whether no range depends on another axis or on data."""
        bounds = (bound for axis in self.axes for bound in (axis.start, axis.extent))
        return all(bound.pure and not loop_variables(bound) for bound in bounds)

    @cached_property
    def regroups(self) -> bool:
        """Whether it is a reduction that threads can share."""
        reduction = self.reduction
        if reduction is None or not reduction.axes or reduction.rank is not None:
            return False
        return may_regroup(reduction)


class Dataflow:
    """A snapshot: make a new one after a step that adds or inlines a stage.

    `nodes` has every stage that is not inlined. Those that are `placed` in one kernel share one.
    """

    def __init__(self, s: Schedule, shapes: Shapes, placed: Collection[Stage] = ()) -> None:
        self.schedule, self.shapes = s, shapes
        self._readers = _readers_of(s)
        kept = [
            e
            for e in s.stages
            if e in self._readers and not e.inlined and not isinstance(e.op, PlaceholderOp)
        ]
        unplaced = {each for each in kept if each not in placed and isinstance(each.op, ComputeOp)}
        definitions = definitions_of(s, shapes.analyzer, unplaced) if unplaced else {}
        leaders = {e: Node(e, definitions.get(e)) for e in kept if _leader_of(e) is e}
        self.nodes = {stage: leaders[s[_leader_of(stage).op]] for stage in kept}
        self._connect()
        self.open_nodes = [node for node in _in_order(leaders.values()) if node.definition]
        # The open nodes that read or write each tensor.
        self.touching: dict[Buffer, list[Node]] = defaultdict(list)
        loops = loops_of_stages(s)
        for node in self.open_nodes:
            node.loops = tuple(loops.get(node.stage, ()))
            _add_accesses(node, shapes)
            for tensor in dict.fromkeys(load.buffer for load in (*node.loads, *node.stores)):
                self.touching[tensor].append(node)
        for tensor in (tensor for stage in kept for tensor in _pinned_by(stage.op)):
            if s[tensor] in self.nodes:
                self.nodes[s[tensor]].is_pinned = True
        for tensor in (tensor for stage in kept for tensor in stage.op.memory_taken_over):
            if s[tensor] in self.nodes:
                self.nodes[s[tensor]].is_taken_over = True

    def _connect(self) -> None:
        s = self.schedule
        self._users: dict[Stage, dict[Node, None]] = {}
        for stage in (each for each in reversed(s.stages) if each in self._readers):
            users = {user: None for reader in self._readers[stage] for user in self._users[reader]}
            node = self.nodes.get(stage)
            if node is None or stage.recomputed:
                self._users[stage] = users if node is None else {node: None, **users}
                continue
            self._users[stage] = {node: None}
            for user in users:
                if user is not node and user not in node.consumers:
                    node.consumers.append(user)
                    user.producers.insert(0, node)

    def producer_of(self, load: Load) -> Node | None:
        return self.nodes.get(self.schedule.stage_read_by(load))

    def users_of(self, stage: Stage) -> set[Node]:
        """The nodes in which the stage's formula is evaluated."""
        return set(self._users.get(stage, ()))

    def kernels_reading(self, stage: Stage) -> list[Node]:
        """Those that read the stage's results from memory."""
        users = {user for reader in self._readers[stage] for user in self._users[reader]}
        return sorted(users - {self.nodes.get(stage)}, key=lambda node: node.position)

    def readers_within(self, tensor: Tensor, nodes: Collection[Node]) -> list[Stage]:
        """The stages through which `nodes` read `tensor`.

        It takes steps, if one of those would serve other nodes too: they get copies of its formula.
        """
        s, wanted = self.schedule, set(nodes)
        between = {s[tensor]: None}
        for stage in (pending := [s[tensor]]):
            further = [
                r for r in self._readers[stage] if (r.inlined or r.recomputed) and r not in between
            ]
            between |= dict.fromkeys(further)
            pending += further
        del between[s[tensor]]
        own = [node.stage for node in sorted(nodes, key=lambda node: node.position)]
        for stage in (e for e in own if e.recomputed and not self._users[e].keys() <= wanted):
            if readers := readers_of(s, stage.tensors[0]):
                s.inline_into(stage.tensors[0], readers)
        private = [*own, *(e for e in between if self._users[e].keys() <= wanted)]
        for stage in sorted(between.keys() - set(private), key=s.stages.index, reverse=True):
            for shared in stage.tensors:
                if readers := [each for each in private if shared in s.inputs(each)]:
                    s.inline_into(shared, readers)
        return sorted((each for each in private if tensor in s.inputs(each)), key=s.stages.index)


def leads_back(
    nodes: Collection[Node], horizon: int, together: Mapping[Node, Sequence[Node]]
) -> bool:
    """Whether another kernel would have to run both after and before one of these `nodes`.

    `together` gives the nodes that share a kernel already. No way back starts past `horizon`.
    """
    inside = set(nodes)
    pending = [each for node in inside for each in node.consumers if each not in inside]
    seen = set(pending)
    while pending:
        if (current := pending.pop()).position > horizon:
            continue
        for each in (*current.consumers, *together.get(current, ())):
            if each in inside:
                return True
            if each not in seen:
                seen.add(each)
                pending.append(each)
    return False


def _readers_of(s: Schedule) -> dict[Stage, list[Stage]]:
    """Of each stage that the outputs need."""
    readers: dict[Stage, list[Stage]] = {stage: [] for stage in s.stages if stage.is_output}
    for stage in (each for each in reversed(s.stages) if each in readers):
        base = [stage.op.base] if isinstance(stage.op, UpdateOp) else []
        for source in dict.fromkeys(s[tensor] for tensor in (*s.inputs(stage), *base)):
            readers.setdefault(source, []).insert(0, stage)
    return readers


def _leader_of(stage: StageState) -> StageState:
    while (place := stage.site or stage.partner) is not None:
        stage = place.stage
    return stage


def _in_order(nodes: Collection[Node]) -> list[Node]:
    """Each after its producers, and otherwise as they are. Numbers them."""
    ordered: dict[Node, None] = {}
    pending = list(nodes)[::-1]
    while pending:
        if waiting := [each for each in pending[-1].producers if each not in ordered]:
            pending += reversed(waiting)
        elif (node := pending.pop()) not in ordered:
            node.position, ordered[node] = len(ordered), None
    return list(ordered)


def _pinned_by(op: Operation) -> list[Tensor]:
    if isinstance(op, RecurrenceOp):
        return [*op.init, *(part.outputs[0] for part in op.cell)]
    return list(op.inputs) if isinstance(op, ExternOp) else []


def _add_accesses(node: Node, shapes: Shapes) -> None:
    stage, definition = node.stage, node.definition
    assert definition is not None
    shapes.expect(stage.root_axes, definition.expressions())
    own: list[Expr] = [axis.index for axis in stage.spatial_axes]
    place = definition.scatter.subscripts if definition.scatter else own
    loads = loads_in(definition.expressions())
    reduction = definition.reduction
    steps = loads_in([reduction.condition, *reduction.sources]) if reduction else []
    stores = [Load(tensor, place) for tensor in stage.tensors]
    # A stage that took over fused loops takes them apart again in its subscripts.
    divides = any(
        isinstance(each, Op) and each.name in ("floordiv", "floormod")
        for load in loads
        for each in load.args
    )
    if stage.relations or (divides and node.is_box and all(a.start is ZERO for a in node.axes)):
        analyzer = shapes.analyzer
        made = [axis for relation in stage.relations for axis in relation.made]
        extents = {axis.index: axis.extent for axis in (*stage.root_axes, *made)}
        leaves = {axis.index: axis.index for axis in node.axes}
        node.root_values, _ = values_from_leaves(stage.relations, extents, leaves)
        for axis in node.axes:
            analyzer = analyzer.with_range(axis.index, axis.start, axis.extent)
        loads, steps, stores = (
            loads_in(analyzer.simplify(substitute(load, node.root_values)) for load in each)
            for each in (loads, steps, stores)
        )
    node.loads, node.step_loads = loads, set(steps)
    node.stores = [store for store in stores if store.buffer in stage.tensors]
