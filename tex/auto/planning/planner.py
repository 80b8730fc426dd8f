"""Decides which formulas are inlined and which stages share a kernel, and only then takes steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.machine import machine_for
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate, Strategy
from tex.auto.planning.cover import cheapest_cover
from tex.auto.planning.inlining import estimate_inlining, inlined_on_trial
from tex.auto.rewrites import align_loops
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.operations import ComputeOp

_MOST_PREPARING_ROUNDS = 4
_MOST_DEBATES = 5
# The model cannot tell finer differences, nor any among kernels as short as a few launches. The
# earlier strategy, or the first estimate for a formula, then stands.
_MARGIN, _SHORTEST_IN_LAUNCHES = 0.03, 3
# The tuner is offered the strategies that look at most this much slower.
_OFFERED_RATIO = 2
_PENALTY = 1000.0
# Arithmetic that takes less than this share of the time for memory is not felt.
_HIDDEN_SHARE = 0.8


def apply_cheapest_plan(
    s: Schedule, shapes: Shapes, strategies: Sequence[Strategy]
) -> dict[Candidate, Stage]:
    """Gives the candidates that have become kernels, in order, each with its leading stage."""
    planner = _Planner(s, shapes, strategies)
    cover = planner.inline_and_cover()
    while cover.prices:
        planner.apply(cover)
        cover = planner.cover_of_rest()
    order = cover.flow.nodes
    return dict(sorted(planner.kernels.items(), key=lambda each: order[each[1]].position))


@dataclass(frozen=True)
class _Cover:
    """`alternatives` has the options of the knob for each kernel's strategy, its own first."""

    flow: Dataflow
    prices: dict[Candidate, float]
    alternatives: dict[str, list[str]] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(self.prices.values())


class _Planner:
    def __init__(self, s: Schedule, shapes: Shapes, strategies: Sequence[Strategy]) -> None:
        self._schedule, self._shapes, self._strategies = s, shapes, strategies
        self._machine, self._round = machine_for(shapes), 0
        # The applied candidates, each with the stage that leads its kernel; and all their stages.
        self.kernels: dict[Candidate, Stage] = {}
        self.placed: set[Stage] = set()
        # The candidate that has prepared a stage. Its kernel takes in no other one's stages.
        self._prepared_by: dict[Stage, Candidate] = {}

    def inline_and_cover(self) -> _Cover:
        """Where the estimate for a formula is in doubt, both choices are planned and compared."""
        s, shapes = self._schedule, self._shapes
        estimate = estimate_inlining(s, shapes)
        inlined = set(estimate.inlined)
        with inlined_on_trial(inlined):
            flow = align_loops(s, shapes, self.placed)
            best = self._cover(flow)
            debates = [
                d for d in estimate.debates if any(self._could_gain(each, flow, best) for each in d)
            ]
        for debate in debates[:_MOST_DEBATES]:
            with inlined_on_trial(inlined ^ set(debate)):
                other = self._cover(Dataflow(s, shapes))
            if other.seconds < best.seconds * (1 - _MARGIN):
                best, inlined = other, inlined ^ set(debate)
        for name, options in best.alternatives.items():
            if len(set(options)) > 1 or name in shapes.knobs.settings:
                shapes.knobs.offer(name, options)
        for stage in (each for each in s.stages if each in inlined):
            if stage.is_output:
                stage.compute_inline(keep=True)
            else:
                stage.compute_inline()
        return best

    def _could_gain(self, stage: Stage, flow: Dataflow, cover: _Cover) -> bool:
        """Either choice can save arithmetic, and inlining also the traffic between two kernels."""
        machine, users = self._machine, flow.users_of(stage)
        for candidate in (each for each in cover.prices if not users.isdisjoint(each.nodes)):
            if not stage.inlined and not {*candidate.nodes} >= {*flow.nodes[stage].consumers}:
                return True
            bounds = machine.bounds(candidate.work)
            memory, least = bounds.pop("memory"), self._least_memory_seconds(candidate)
            busiest = max(*bounds.values(), memory * (_HIDDEN_SHARE * memory > least))
            # A stored stage that shares its readers' kernel matters only if memory does not.
            felt = busiest - min(memory, least) * (_HIDDEN_SHARE + (not stage.inlined) / 2)
            if felt > machine.launch_seconds + _MARGIN * cover.seconds:
                return True
        return False

    def _least_memory_seconds(self, candidate: Candidate) -> float:
        """With each tensor that it exchanges with other kernels moved once."""
        nodes = set(candidate.nodes)
        held = (n for n in nodes if not n.is_stored and nodes.issuperset(n.consumers))
        tensors = {each.buffer for node in nodes for each in (*node.loads, *node.stores)}
        tensors.difference_update(*(node.stage.tensors for node in held))
        moved = sum(tensor_bytes(tensor, self._shapes) for tensor in tensors)
        return moved / self._machine.bytes_a_second

    def cover_of_rest(self) -> _Cover:
        self._round += 1
        flow = align_loops(self._schedule, self._shapes, self.placed)
        for node in flow.open_nodes:
            node.meant_for = self._prepared_by.get(node.stage)
        return self._cover(flow)

    def _cover(self, flow: Dataflow) -> _Cover:
        prices = {
            candidate: self._price(candidate) * (1 + _MARGIN * rank / len(self._strategies))
            for rank, strategy in enumerate(self._strategies)
            for candidate in strategy(flow)
            if self._round < _MOST_PREPARING_ROUNDS or not candidate.prepares
            if len({node.loops for node in candidate.nodes}) == 1
        }
        rivals: dict[Node, list[Candidate]] = defaultdict(list)
        for candidate in prices:
            for node in candidate.nodes:
                rivals[node].append(candidate)
        asked = dict(prices)
        for node, candidates in rivals.items():
            wanted = self._shapes.knobs.settings.get(_strategy_knob(node))
            favoured = [each for each in candidates if each.strategy == wanted]
            if favoured := favoured or [each for each in candidates if node in each.reserves]:
                # Others stay possible, in case that no whole cover has a favoured one.
                asked |= {each: asked[each] + _PENALTY for each in set(candidates) - set(favoured)}
        chosen = cheapest_cover(flow.open_nodes, asked)
        alternatives = {}
        for each in chosen:
            first = min(each.nodes, key=lambda node: node.position)
            near = (r for r in rivals[first] if prices[r] <= _OFFERED_RATIO * prices[each])
            alternatives[_strategy_knob(first)] = [each.strategy, *(r.strategy for r in near)]
        return _Cover(flow, {each: asked[each] for each in chosen}, alternatives)

    def _price(self, candidate: Candidate) -> float:
        least = _SHORTEST_IN_LAUNCHES * self._machine.launch_seconds
        own = max(self._machine.seconds(candidate.work), least)
        return own + sum(map(self._machine.seconds, candidate.later))

    def apply(self, cover: _Cover) -> None:
        for candidate in cover.prices:
            others = set(self._schedule.stages).difference(node.stage for node in candidate.nodes)
            leader = candidate.apply()
            if candidate.prepares:
                self._prepared_by |= dict.fromkeys(set(self._schedule.stages) - others, candidate)
            else:
                assert isinstance(leader, Stage)
                self.kernels[candidate] = leader
                self.placed.add(leader)
        computed = [each for each in self._schedule.stages if isinstance(each.op, ComputeOp)]
        self.placed.update(each for each in computed if each.site or each.partner or each.sort)


def _strategy_knob(node: Node) -> str:
    return f"{node.stage.name}.strategy"
