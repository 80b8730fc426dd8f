"""Offers each stage by itself, and with more and more of those before it that share its tiles."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache
from weakref import WeakKeyDictionary, proxy

from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.machine import machine_for
from tex.auto.cpu.fusion import Fusion, cuttable_axes, seeded
from tex.auto.cpu.loops import Loops, Region
from tex.auto.cpu.nests import in_memory_order
from tex.auto.cpu.tile_costs import Tiler, Tiling
from tex.auto.cpu.tiled_kernels import TiledKernel
from tex.auto.facts.dataflow import Dataflow, Node, leads_back
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate
from tex.schedule.steps.recurrences import steps_of
from tex.tensor.operations import ComputeOp
from tex.transforms.statements import Statement

_MOST_MEMBERS, _FARTHEST = 20, 40
# A stage may make the kernel this much slower, since it can open the way for those before it.
_PATIENCE = 1.15
_CALL = 3000

# The planner asks again for each choice of what to inline, and most stages are then as before.
_known_loops: WeakKeyDictionary[Shapes, dict[Hashable, Loops]] = WeakKeyDictionary()
_known_tilings: WeakKeyDictionary[Shapes, dict[Hashable, Tiling]] = WeakKeyDictionary()


def offer_tiles(flow: Dataflow) -> Iterator[Candidate]:
    return _Offers(flow).candidates()


class _Offers:
    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._shapes = flow, flow.shapes
        self._loops, self._alone = cache(self._loops_of), cache(self._by_itself)
        self._nodes = [n for n in flow.open_nodes if n.definition and not n.definition.scatter]

    def candidates(self) -> Iterator[Candidate]:
        settled: set[Node] = set()
        for place, node in reversed(list(enumerate(self._nodes))):
            tiler, tiling = self._alone(node)
            yield self._candidate(tiler, tiling)
            if node in settled or not _can_share(node):
                continue
            apart, saved = tiling.time.cycles, 0.0
            for other in reversed(self._nodes[max(place - _FARTHEST, 0) : place]):
                if (fusion := self._joined(tiler.fusion, other)) is None:
                    continue
                larger, own = Tiler(fusion, self._shapes), self._alone(other)[1].time.cycles + _CALL
                found = self._best(larger, tiling)
                if found.time.cycles <= _PATIENCE * (tiling.time.cycles + own):
                    tiler, tiling, apart = larger, found, apart + own
                    yield self._candidate(tiler, tiling)
                    # In a long program, what one kernel gains by is not tried in further ones.
                    if len(self._nodes) > _MOST_MEMBERS and apart - found.time.cycles > saved:
                        saved = apart - found.time.cycles
                        settled.update(fusion.nodes)

    def _loops_of(self, node: Node) -> Loops:
        stage = node.stage
        assert node.definition is not None and isinstance(stage.op, ComputeOp)
        known = _known_loops.setdefault(self._shapes, {})
        key = stage.op, *node.definition.expressions()
        if key not in known:
            statement = Statement(stage.name, stage.op, node.definition, self._shapes.analyzer)
            known[key] = Loops(statement, stage.tensors, proxy(self._shapes))
        return known[key]

    def _by_itself(self, node: Node) -> tuple[Tiler, Tiling]:
        loops = self._loops(node)
        region = Region(loops, loops.extents, {})
        axes = cuttable_axes(loops, may_fold=not node.is_pinned)
        frame = in_memory_order(region, axes, region.heaviest) if not loops.reused else axes
        tiler = Tiler(seeded(node, loops, frame), self._shapes)
        return tiler, self._best(tiler)

    def _best(self, tiler: Tiler, earlier: Tiling | None = None) -> Tiling:
        known, fusion = _known_tilings.setdefault(self._shapes, {}), tiler.fusion
        members = ((each.loops, each.roles is None, each.is_read) for each in fusion.members)
        key = earlier and (earlier.tile, earlier.last), *fusion.frame, *members
        if key not in known:
            known[key] = tiler.best(earlier)
        return known[key]

    def _joined(self, fusion: Fusion, node: Node) -> Fusion | None:
        nodes = fusion.nodes
        if len(nodes) == _MOST_MEMBERS or node.is_pinned or node.loops != nodes[-1].loops:
            return None
        is_read = any(each in node.consumers for each in nodes)
        shares = not nodes[-1].is_pinned and any(x.buffer in fusion.reach for x in node.loads)
        if not _can_share(node) or not (is_read or shares):
            return None
        if leads_back([*nodes, node], nodes[-1].position, {}):
            return None
        joined = fusion.joined_by(node, self._loops(node))
        return None if joined is None or (nodes[-1].is_pinned and len(joined.sinks) > 1) else joined

    def _candidate(self, tiler: Tiler, tiling: Tiling) -> Candidate:
        fusion, shapes = tiler.fusion, self._shapes
        inner = {
            t for each in fusion.members if each.roles is None for t in each.node.stage.tensors
        }
        stored = {tensor for sink in fusion.sinks for tensor in sink.node.stage.tensors}
        moved = sum(tensor_bytes(each, shapes) for each in (fusion.reach.keys() | stored) - inner)
        work = tiling.time.work(machine_for(shapes), min(moved, 2 * tiling.time.memory))
        return Candidate("tiles", fusion.nodes, work, TiledKernel(self._flow, tiler, tiling).apply)


def _can_share(node: Node) -> bool:
    """Sorts and recurrences have strategies of their own."""
    reduction = node.reduction
    return reduction is None or (reduction.rank is None and not steps_of(node.definition))
