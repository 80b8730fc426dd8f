"""Random schedules that follow the rules, from the outputs back, as a person would write them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations
from random import Random

from fuzzing.loop_plans import Dice, LoopPlan, is_ragged
from fuzzing.steps import FACTORS, SCOPES, computed_stages
from tex import te
from tex.arith.analyzer import Analyzer
from tex.ir.expr import THREAD_INDICES
from tex.ir.tile_operators import SWIZZLE_BYTES
from tex.ir.visit import loads_in
from tex.schedule.inlining import definitions_of
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.exponentials import find_peak
from tex.tensor.axis import Axis
from tex.tensor.definition import Definition
from tex.tensor.numbers.values import Value
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.tensor import PlaceholderOp

# Takes a group of steps, and decides what a refusal of one of them means.
Attempt = Callable[[Callable[[], object]], None]
_Loop = tuple[Stage, Axis]


def plan_schedule(
    s: Schedule,
    rng: Random,
    sizes: Mapping[str, int],
    on_gpu: bool,
    daring: float,
    attempt: Attempt,
) -> None:
    """With no `daring` the schedule is legal for the `sizes`."""
    bounded = not sizes or rng.random() < 0.5
    for name, value in sizes.items():
        if bounded:
            s.assume(s.size(name) <= value + rng.choice((0, 1, 3)))
        if value % (divisor := rng.choice((2, 3, 4))) == 0 and rng.random() < 0.5:
            s.assume(s.size(name) % divisor == 0)
    planner = _Planner(s, Dice(rng, on_gpu, daring, bounded))
    attempt(planner.merge_exponentials)
    for _ in range(rng.choice((0, 1, 1, 1, 2, 2, 3))):
        attempt(rng.choice((planner.cache_read, planner.cache_write, planner.rfactor)))
    for stage in computed_stages(s):
        attempt(partial(planner.inline, stage))
    planner.find_readers()
    attempt(planner.share_loops)
    for stage in reversed(computed_stages(s)):
        attempt(partial(planner.place, stage))
        attempt(partial(planner.arrange, stage))


class _Planner:
    def __init__(self, s: Schedule, dice: Dice) -> None:
        self._s, self._dice, self._rng = s, dice, dice.rng
        self._definitions: dict[Stage, Definition] = {}
        self._around: dict[Stage, list[_Loop]] = {}
        self._pair: tuple[Stage, ...] = ()

    def _is_kept_whole(self, stage: Stage) -> bool:
        updates = [each.op for each in self._s.stages if isinstance(each.op, UpdateOp)]
        return stage.is_output or any(stage.op is op or op.base in stage.tensors for op in updates)

    def _rewritable(self) -> list[Stage]:
        return [each for each in computed_stages(self._s) if not isinstance(each.op, UpdateOp)]

    def merge_exponentials(self) -> None:
        for stage in self._rewritable():
            if find_peak(self._s, stage, Analyzer()) and self._dice.chance(0.5):
                self._s.merge_exponentials(stage)

    def cache_read(self) -> None:
        s = self._s
        reads = {stage: s.definition(stage).inputs for stage in computed_stages(s)}
        if tensors := [tensor for inputs in reads.values() for tensor in inputs]:
            tensor = self._rng.choice(tensors)
            readers = [stage for stage, inputs in reads.items() if tensor in inputs]
            chosen = self._rng.sample(readers, self._rng.randint(1, len(readers)))
            s.cache_read(tensor, self._rng.choice(SCOPES[:2]), chosen)

    def cache_write(self) -> None:
        if not (stages := self._rewritable()):
            return self.cache_read()
        stage = self._rng.choice(stages)
        spatial = [axis for axis in stage.leaves if axis.kind == "spatial"]
        if spatial and self._dice.chance(0.3):
            stage.split(self._rng.choice(spatial), factor=self._rng.choice(FACTORS))
        self._s.cache_write(stage, self._rng.choice(SCOPES[:2]))

    def rfactor(self) -> None:
        pairs = [
            (e, axis) for e in self._rewritable() for axis in e.leaves if axis.kind == "reduce"
        ]
        if not pairs:
            return self.cache_read()
        stage, axis = self._rng.choice(pairs)
        halves = stage.split(axis, factor=self._rng.choice(FACTORS))
        outer = self._dice.chance(0.4) and self._dice.allows(not is_ragged(stage))
        self._s.rfactor(stage, halves[not outer], self._rng.choice((0, -1)))

    def inline(self, stage: Stage) -> None:
        assert isinstance(stage.op, ComputeOp)
        plain = stage.op.reduction is None and not isinstance(stage.op, UpdateOp)
        if self._dice.chance(0.1 if stage.scope else 0.3) and self._dice.allows(plain):
            if self._dice.allows(not self._is_kept_whole(stage)):
                stage.compute_inline()
            elif stage.is_output and self._dice.chance(0.3):
                stage.compute_inline(keep=True)
        elif plain and stage.is_output and self._dice.chance(0.3):
            s, tensor = self._s, stage.tensors[0]
            readers = [each for each in self._rewritable() if tensor in s.definition(each).inputs]
            if readers:
                s.inline_into(tensor, self._rng.sample(readers, self._rng.randint(1, len(readers))))

    def find_readers(self) -> None:
        found = definitions_of(self._s, Analyzer())
        self._definitions = {stage: found[stage] for stage in computed_stages(self._s)}

    def _needs(self, stage: Stage) -> set[Stage]:
        needed = {stage}
        for each in reversed(self._s.stages):
            if each in needed:
                needed.update(self._s[tensor] for tensor in self._s.inputs(each))
                needed.update([self._s[each.op.base]] if isinstance(each.op, UpdateOp) else [])
        return needed

    def share_loops(self) -> None:
        """Gives two independent stages one outer loop."""
        stages = [e for e in self._rewritable() if e.leaves and e.leaves[0].kind == "spatial"]
        pairs = [
            (first, second)
            for first, second in combinations(stages, 2)
            if self._dice.allows(first.leaves[0].extent is second.leaves[0].extent)
            if self._dice.allows(first not in self._needs(second))
        ]
        if pairs and self._dice.chance(0.6):
            follower, leader = pair = tuple(self._rng.sample(self._rng.choice(pairs), 2))
            factor = self._rng.choice(FACTORS)
            for stage in pair:
                outer, _ = stage.split(stage.leaves[0], factor=factor)
                if self._dice.on_gpu:
                    stage.bind(outer, te.thread_axis("blockIdx.x"))
            follower.compute_with(leader, leader.leaves[0])
            self._pair = pair

    def _loops_around_reads(self, reader: Stage, stage: Stage) -> list[_Loop]:
        own = [(reader, leaf) for leaf in reader.leaves[: -1 if reader.tensorized else None]]
        if reader.partner and self._pair:
            own[0] = (self._pair[1], self._pair[1].leaves[0])
        definition = self._definitions[reader]
        if reduction := definition.reduction:
            ranges = [end for axis in reduction.axes for end in (axis.start, axis.extent)]
            early = loads_in([*definition.formulas, *(reduction.init or ()), *ranges])
            if any(load.buffer in stage.tensors for load in early):
                folding = [n for n, (_, leaf) in enumerate(own) if leaf.kind != "spatial"]
                own = own[: min(folding, default=len(own))]
        return [*self._around.get(reader, ()), *own]

    def place(self, stage: Stage) -> None:
        """Computes the stage in a loop that is around all of its reads, or else whole."""
        dice = self._dice
        nests = [
            self._loops_around_reads(reader, stage)
            for reader, definition in self._definitions.items()
            if not set(stage.tensors).isdisjoint(definition.inputs)
        ]
        common = [loop for nest in nests[:1] for loop in nest if all(loop in n for n in nests)]
        movable = not self._is_kept_whole(stage) or dice.chance(8 * dice.daring)
        if common and movable and stage not in self._pair and dice.chance(0.85):
            around = common[: self._rng.randint(1, len(common))]
            if scopes := self._scopes(stage, around):
                self._around[stage] = around
                return self._attach(stage, around[-1], self._rng.choice(scopes))
        if stage.scope and (dice.on_gpu or dice.chance(0.5)):
            stage.set_scope("global")
        if not isinstance(stage.op, UpdateOp) and dice.chance(0.05):
            stage.compute_root()

    def _scopes(self, stage: Stage, around: list[_Loop]) -> list[str]:
        if stage.is_output:
            return [""]
        dice = self._dice
        legal = {"local": dice.bounded, "shared": _is_uniform(around)}
        return [scope for scope in legal if not dice.on_gpu or dice.allows(legal[scope])]

    def _attach(self, stage: Stage, site: _Loop, scope: str) -> None:
        parent, axis = site
        if self._dice.chance(0.05):
            self._s.create_group(stage, stage, include_inputs=True).compute_at(parent, axis)
        else:
            stage.compute_at(parent, axis)
        if scope not in ("", stage.scope):
            stage.set_scope(scope)
        serial = axis not in parent.hardware and parent.kinds.get(axis, "unrolled") == "unrolled"
        first = all(isinstance(t.op, PlaceholderOp) for t in self._definitions[stage].inputs)
        if (
            self._dice.chance(0.3)
            and serial
            and (first or self._dice.chance(5 * self._dice.daring))
        ):
            stage.double_buffer()

    def arrange(self, stage: Stage) -> None:
        """Gives the stage its loops and its layout."""
        dice, rng, around = self._dice, self._rng, self._around.get(stage, [])
        plan = LoopPlan(stage, dice, kept=int(stage in self._pair))
        if around and dice.on_gpu and stage.scope == "local" and dice.chance(8 * dice.daring):
            _bind_like(stage, around[-1][0])
        if dice.chance(0.2):
            plan.tensorize(self._definitions[stage])
        plan.reshape(rng.choice((0, 0, 0, 1, 2) if around else (0, 0, 1, 1, 2, 3)))
        if dice.on_gpu:
            folds = dice.allows(not stage.tensorized)
            if folds and not around and stage not in self._pair and dice.chance(0.25):
                rng.choice((plan.fold_across_blocks, plan.fold_in_a_cluster))()
            if dice.chance(0.6) and dice.allows(not around):
                plan.scan_across_threads()
            if folds and dice.chance(0.35) and dice.allows(_is_uniform(around)):
                plan.fold_across_threads()
            if dice.chance(0.85) and dice.allows(not around or stage.scope == "shared"):
                plan.bind_threads()
            if dice.allows(not around):
                plan.bind_blocks()
            summing = isinstance(stage.op, UpdateOp) and stage.op.mode != "set"
            threaded = any(var in THREAD_INDICES for var in stage.hardware.values())
            if summing and dice.chance(0.5) and dice.allows(dice.bounded and threaded):
                stage.privatize()
        plan.mark()
        if (axes := stage.spatial_axes) and dice.allows(not self._is_kept_whole(stage)):
            if dice.chance(0.08):
                padded = rng.choice(axes)
                # An intrinsic needs a dimension of stride 1, which padding the fastest takes away.
                if dice.allows(padded is not axes[-1] or not self._has_intrinsics()):
                    stage.storage_align(padded, rng.choice((2, 4, 8)), rng.choice((0, 1)))
            if dice.chance(0.08) and dice.allows(not stage.paddings or not self._has_intrinsics()):
                stage.storage_order(*rng.sample(axes, len(axes)))
            plain = not stage.paddings and len(stage.tensors) == 1 and not self._has_intrinsics()
            if stage.scope == "shared" and dice.chance(0.1) and dice.allows(around and plain):
                stage.swizzle(rng.choice(SWIZZLE_BYTES))

    def _has_intrinsics(self) -> bool:
        return any(stage.tensorized for stage in self._s.stages)


def _is_uniform(around: list[_Loop]) -> bool:
    """Whether all threads of a block go through these loops equally often."""
    return not any(is_ragged(stage) and axis.kind == "reduce" for stage, axis in around)


def _bind_like(stage: Stage, reader: Stage) -> None:
    """Spreads a stage over the reader's threads, in the hope that each reads only its own."""
    for axis, thread in reader.bindings.items():
        free = [
            leaf for leaf in stage.leaves if leaf.kind == "spatial" and leaf not in stage.bindings
        ]
        alike = [leaf for leaf in free if leaf.name[0] == axis.name[0]] or free
        if alike and thread.tag.startswith("threadIdx"):
            stage.bind(stage.split(alike[-1], factor=Value(axis.extent, scalar=True))[1], thread)
