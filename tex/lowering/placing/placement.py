"""Gives every stage its region, loops and storage, working back from the outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from tex.arith.analyzer import Analyzer
from tex.errors import ScheduleError
from tex.ir.expr import THREAD_INDICES, ZERO, Buffer, Expr, Load, Var, all_of, apply
from tex.ir.visit import loads_in
from tex.lowering.placing.carried import find_carried
from tex.lowering.placing.coverage import covers_once
from tex.lowering.placing.engines import check_root_stage, is_copied
from tex.lowering.placing.masked_out import needed_part
from tex.lowering.placing.memory import IS_OUTPUT, GlobalMemory
from tex.lowering.placing.nest import Loop, Nest, Read, Surroundings, analyzer_within
from tex.lowering.placing.overhangs import (
    Overhang,
    OverhangUnbounded,
    choose_overhangs,
    required_overhangs,
    with_last_rows_repeated,
)
from tex.lowering.placing.placed import Placed
from tex.lowering.placing.regions import Footprint, Region, region_of
from tex.lowering.placing.resumed import Resumed, resumed_in
from tex.lowering.placing.stage_order import leader_of, ordered_stages
from tex.lowering.placing.storage import OWNERS, Storage, locate, region_storage
from tex.lowering.tiles.rings import Ring
from tex.schedule.inlining import index_mask
from tex.schedule.schedule import Schedule
from tex.schedule.state import Site, StageState
from tex.schedule.steps.recurrences import steps_of
from tex.tensor.definition import Definition
from tex.tensor.recurrence import RecurrenceOp
from tex.tensor.subscripts import is_safe_place
from tex.tensor.tensor import Tensor


def place_stages(
    schedule: Schedule,
    definitions: Mapping[StageState, Definition],
    memory: GlobalMemory,
    base: Analyzer,
) -> Placement:
    required = required_overhangs(schedule, definitions)
    if (overhangs := choose_overhangs(schedule, definitions, required)) != required:
        # The others only save tests, so they give way to anything that they would rule out.
        with suppress(ScheduleError):
            return Placement(schedule, definitions, memory, base, overhangs)
    return Placement(schedule, definitions, memory, base, required)


class Placement:
    """`placed` has every computed stage that is needed and not inlined; `order` all not inlined.

    `scan_of` gives the `te.scan` that a stage is part of, and `times` the loop of each scan.
    """

    def __init__(
        self,
        schedule: Schedule,
        definitions: Mapping[StageState, Definition],
        memory: GlobalMemory,
        base: Analyzer,
        overhangs: Mapping[StageState, Overhang],
    ) -> None:
        self._schedule, self._overhangs = schedule, overhangs
        self.definitions, self._memory, self._base = definitions, memory, base
        self._carried = find_carried(schedule, definitions)
        self.order = ordered_stages(schedule, definitions, self._carried.loop_of)
        self.fast_math: bool = getattr(schedule.source, "fast_math", False)
        self.placed: dict[StageState, Placed] = {}
        self.scan_of: dict[StageState, StageState] = {}
        self.times: dict[StageState, Loop] = {}
        self._in_cells: set[StageState] = set()
        self._reads: dict[Buffer, list[Read]] = defaultdict(list)
        self._fragments = {
            t for e in definitions if e.matrix or e.is_in_fragments for t in e.tensors
        }
        self._whole_tiles = {tensor for stage in overhangs for tensor in stage.tensors}
        # Others need their loops, even if nothing needs their results.
        self._leaders = {e.partner.stage for e in definitions if e.partner and e.site is None}
        self._in_loops = {tensor for e in definitions if e.site for tensor in e.tensors}
        self._kernels = {_root_of(stage) for stage in definitions if stage.hardware}
        self._kernels |= {stage for stage in definitions if stage.sort and stage.sort.threads}
        for stage in schedule.stages:
            if isinstance(stage.op, RecurrenceOp):
                self._add_scan(schedule, stage, stage.op)
            if stage.inlined and (reason := memory.reason_to_keep(stage)):
                raise stage.late_refusal(
                    "compute_inline", None, f"{reason}, so it has to be stored"
                )
        for computed in reversed(self.order):
            if computed in definitions:
                self._place(computed)

    @property
    def on_gpu(self) -> bool:
        return bool(self._kernels)

    def _add_scan(self, schedule: Schedule, stage: StageState, op: RecurrenceOp) -> None:
        cell = {schedule[tensor] for tensor in (*op.states, *op.update)}
        for each in schedule.stages[: schedule.stages.index(schedule[stage.op])]:
            # Steps can have added stages to the cell.
            if each not in self.scan_of and any(schedule[t] in cell for t in schedule.inputs(each)):
                cell.add(each)
        members = {*cell, *(schedule[tensor] for tensor in op.init)}
        parts = [each for each in self.order if each in members and each in self.definitions]
        for part in parts:
            added = part in cell and part.tensors[0].op not in op.cell
            if part.partner or (added and part.site is None):
                step = "compute_with" if part.partner else "compute_root"
                raise part.late_refusal(
                    step, None, f"it is a step of the scan {stage.name}", "use compute_at"
                )
        self._in_cells |= cell
        self.scan_of |= dict.fromkeys(parts, stage)
        self.times[stage] = Loop(None, Var(op.scan_axis.name), op.scan_axis.extent)
        if stage.environment and not self._kernels.isdisjoint(parts):
            self._kernels.update(parts)

    def _place(self, stage: StageState) -> None:
        reads = [read for tensor in stage.tensors for read in self._reads[tensor]]
        if not reads and not self._memory.reason_to_keep(stage) and stage not in self._leaders:
            return
        _check_sorts(stage)
        leader, shared = self._shared_loops(stage)
        site = stage.site
        placed = (
            self._at_root(stage, shared)
            if site is None
            else self._at_site(stage, site, reads, shared)
        )
        # A thread needs no value of its own where the readers' predicates keep it from storing.
        readers_agree = {r.nest.stage.store_predicate for r in reads} == {stage.store_predicate}
        if not (placed.storage.scope == "local" and readers_agree):
            placed.nest.check_store_predicate(placed.storage.scope)
        placed.position = -len(self.placed)
        self.placed[stage] = placed
        if leader is not None:
            leader.followers[len(shared)].insert(0, placed)
        for read in placed.nest.reads:
            self._reads[read.load.buffer].append(read)

    def _shared_loops(self, stage: StageState) -> tuple[Placed | None, tuple[Loop, ...]]:
        if stage.partner is None:
            return None, ()
        leader = self.placed.get(stage.partner.stage)
        depth = leader.nest.depth_of(stage.partner.axis) if leader else None
        if leader is None or depth is None or stage.partner.stage in self.scan_of:
            reason = (
                f"the axis {stage.partner.axis.name} is no loop of {stage.partner.stage.name} now"
            )
            raise stage.late_refusal("compute_with", None, reason)
        if self._memory.loops.get(stage) != self._memory.loops.get(stage.partner.stage):
            reason = f"it and {stage.partner.stage.name} do not run in the same `for` loops"
            raise stage.late_refusal("compute_with", None, reason)
        return leader, tuple(leader.nest.loops[:depth])

    def _at_root(self, stage: StageState, shared: tuple[Loop, ...]) -> Placed:
        if stage.scope in ("shared", "local") and self._kernels:
            raise stage.late_refusal(
                "set_scope",
                None,
                f"{stage.scope} memory does not outlive a kernel, but the stage is one of its own",
                "compute it at an axis of the stage that reads it",
            )
        if stage.double_buffered:
            reason = "it is not computed in a loop, so there is no next iteration to fetch"
            raise stage.late_refusal("double_buffer", None, reason, "use compute_at")
        check_root_stage(stage)
        around = Surroundings(on_gpu=_root_of(stage) in self._kernels, shared=shared)
        region = Region.whole(tuple(axis.extent for axis in stage.spatial_axes))
        if stage in self._in_cells:
            scan = self.scan_of[stage]
            assert isinstance(scan.op, RecurrenceOp)
            time = self.times[scan]
            around = replace(around, loops=(time,))
            step = time.var if time.iterates else ZERO
            row = time.extent - 1 - step if scan.op.reverse else scan.op.scan_axis.start + step
            region = region.at_row(scan.op.row_dim(stage.tensors[0].op), row)
        nest = self._nest(stage, region, around)
        buffers = tuple(self._memory[tensor] for tensor in stage.tensors)
        return Placed(nest, Storage(buffers, tuple(nest.subscripts)))

    def _at_site(
        self, stage: StageState, site: Site, reads: list[Read], shared: tuple[Loop, ...]
    ) -> Placed:
        parent, depth = self._checked_site(stage, site, reads)
        loops = (*parent.nest.around.loops, *parent.nest.loops[:depth])
        scope = _scope_of(stage)
        threads = {
            var: self._widest([read.nest.threads[var] for read in reads])
            for var in OWNERS[scope]
            if var not in stage.hardware.values()
            and all(var in read.nest.threads for read in reads)
        }
        fixed = {loop.var for loop in loops if not loop.on_hardware} | threads.keys()
        _check_uniform(stage, site, loops, fixed)
        footprints = [_footprint(stage, read, fixed) for read in reads]
        guards = tuple(
            guard
            for guard in reads[0].guards
            if guard.variables.isdisjoint(footprints[0].inner)
            and all(guard in read.guards for read in reads)
        )
        site_analyzer = analyzer_within(self._base, threads, loops)
        footprints = [self._settled(each, site_analyzer, guards) for each in footprints]
        try:
            region, resumed = self._region(stage, footprints, loops, site_analyzer)
        except OverhangUnbounded:
            reason = f"at the axis {site.axis.name} its readers do not need a tile of a fixed shape"
            hint = "tensor cores and asynchronous copies take subscripts that are sums of loops"
            raise stage.late_refusal("compute_at", None, reason, hint) from None
        if resumed:
            # It takes the steps that no reader needs, too.
            guards = tuple(each for each in guards if each.variables.isdisjoint(resumed.variables))
        around = Surroundings(
            loops,
            tuple(threads.items()),
            guards,
            parent.nest.around.on_gpu,
            shared,
            self._overhangs.get(stage, Overhang.SKIPPED),
        )
        is_scan = any(axis.kind == "scan" for axis in stage.spatial_axes)
        if not (is_scan or self._memory.reason_to_keep(stage)):
            around = replace(around, needed=needed_part(stage, reads, footprints, site_analyzer))
        nest = self._nest(stage, region, around)
        copied, ring = is_copied(stage, loops, reads), _double_buffer(stage, loops[-1])
        placed = Placed(nest, region_storage(nest, scope, self._base, ring, copied))
        placed.resumed = resumed
        if stage in self._carried.running:
            placed.previous = replace(placed.storage.buffers[0], name=f"{stage.name}.previous")
        placed.readers = [read.nest.stage for read in reads]
        if (why := self._memory.reason_to_keep(stage)) is not None:
            if self._memory.loops.get(stage) != self._memory.loops.get(site.stage):
                reason = f"{why}, and the `for` loop around {site.stage.name} might never run"
                raise stage.late_refusal("compute_at", None, reason, "leave it at the root")
            placed.writes_through = why == IS_OUTPUT and covers_once(
                nest, parent.nest, depth, self.definitions[site.stage], reads, self._base
            )
            if not placed.writes_through:
                raise _only_a_part(stage, site, why)
        for number, read in enumerate(reads):
            assert isinstance(read.load.buffer, Tensor)
            buffer = placed.storage.buffers[read.load.buffer.value_index]
            indices = locate(nest, scope, read, region.place_of(number))
            found = Load(buffer, placed.storage.indices_of(indices))
            self.placed[read.nest.stage].located.setdefault(read.load, found)
            self.placed[read.nest.stage].sources[read.load.buffer] = placed
        if stage.partner is None:
            sharing = depth <= len(parent.nest.around.shared)
            owner = self.placed[leader_of(site.stage)] if sharing else parent
            owner.inside[depth].insert(0, placed)
        return placed

    def _region(
        self, stage: StageState, reads: list[Footprint], loops: tuple[Loop, ...], site: Analyzer
    ) -> tuple[Region, Resumed | None]:
        shape, steps = stage.tensors[0].extents, steps_of(self.definitions[stage])
        scanned = [dim for dim, axis in enumerate(stage.spatial_axes) if axis.kind == "scan"]
        if scanned and steps and not steps.reverse and not stage.double_buffered:
            region = region_of(shape, reads, site, whole=())
            resumed = resumed_in(loops, region, scanned[0], site)
            skipping = {axis for each in self.placed for axis in each.narrowed}
            if resumed and skipping.isdisjoint(loop.axis for loop in resumed.along):
                return region, resumed
        return region_of(shape, reads, site, whole=scanned), None

    def _settled(self, footprint: Footprint, site: Analyzer, guards: Sequence[Expr]) -> Footprint:
        """With the subscripts from data that are the same throughout, and safe to read first."""
        settled = {
            index
            for index in footprint.indices
            if not index.pure and index.variables.isdisjoint(footprint.inner)
            if not any(load.buffer in self._in_loops for load in loads_in([index]))
            if is_safe_place(index, site.assuming(all_of(guards)))
        }
        return replace(footprint, settled=settled) if settled else footprint

    def _nest(self, stage: StageState, region: Region, around: Surroundings) -> Nest:
        definition = self.definitions[stage]
        if around.overhang is Overhang.COMPUTED and not around.on_gpu:
            definition = with_last_rows_repeated(stage, definition, self._whole_tiles)
        if stage.narrowed and not around.on_gpu:
            around = replace(around, mask=index_mask(self._schedule, stage, self._base))
        around = replace(
            around,
            reads_fragments=not self._fragments.isdisjoint(definition.inputs),
            whole_tiles=self._whole_tiles,
            repair=self._carried.repairs.get(stage),
        )
        return Nest(stage, definition, region, around, self._base)

    def _widest(self, extents: list[Expr]) -> Expr:
        return self._base.simplify(reduce(lambda a, b: apply("max", a, b), extents))

    def _checked_site(self, stage: StageState, site: Site, reads: list[Read]) -> tuple[Placed, int]:
        parent = self.placed.get(site.stage)
        depth = parent.nest.depth_of(site.axis) if parent else None
        where = f"the axis {site.axis.name} of {site.stage.name}"
        if not reads:
            raise _only_a_part(stage, site, self._memory.reason_to_keep(stage))
        if site.stage.inlined:
            reason = f"{where} is gone, because {site.stage.name} is inlined"
        elif parent is None:
            reason = f"{site.stage.name} is not needed, so {where} is gone"
        elif depth is None:
            reason = f"{where} was split or fused afterwards"
        else:
            loop = parent.nest.loops[depth - 1].identity
            outside = next((read for read in reads if loop not in _loops_around(read)), None)
            if outside is None:
                return parent, depth
            reason = f"{outside.nest.stage.name} also reads it outside {where}"
        raise stage.late_refusal("compute_at", None, reason, self._legal_sites(stage, reads))

    def _legal_sites(self, stage: StageState, reads: list[Read]) -> str:
        common = [
            loop
            for loop in _loops_around(reads[0])
            if all(loop in _loops_around(read) for read in reads)
        ]
        lines = [f's["{stage.name}"].compute_root()']
        for owner, placed in self.placed.items():
            for loop in placed.nest.loops:
                if loop.axis is not None and loop.identity in common:
                    axis = loop.axis.name.replace(".", "_")
                    lines.append(f's["{stage.name}"].compute_at(s["{owner.name}"], {axis})')
        return "these are legal:" + "".join(f"\n    {line}" for line in lines)


def _root_of(stage: StageState) -> StageState:
    while stage.site is not None:
        stage = stage.site.stage
    return leader_of(stage)


def _check_sorts(stage: StageState) -> None:
    host = stage.site or stage.partner
    has_steps = host or stage.relations or stage.bindings or stage.kinds
    sorting = host.stage if host and host.stage.sort else stage
    if sorting.sort and has_steps:
        reason = "a sort has loops of its own, which take no steps and hold no other stages"
        raise sorting.late_refusal("sort", None, reason)


def _loops_around(read: Read) -> list[object]:
    return [loop.identity for loop in (*read.nest.around.loops, *read.nest.loops[: read.depth])]


def _scope_of(stage: StageState) -> str:
    """Unless it is told, a stage is shared if threads compute it together."""
    if stage.scope in ("shared", "local"):
        return stage.scope
    together = any(v in THREAD_INDICES and a.kind != "reduce" for a, v in stage.hardware.items())
    return "shared" if together else "local"


def _footprint(stage: StageState, read: Read, fixed: set[Var]) -> Footprint:
    """An instruction on tiles fills all of one, also where the reader's guards need less."""
    whole = stage.matrix is not None or stage.is_in_fragments or stage.is_fetched
    analyzer = read.nest.unguarded if whole else read.analyzer
    inner = analyzer.facts.levels.keys() - fixed
    overhangs = whole or read.nest.reads_past_edges_of(read.load.buffer)
    return Footprint(read.load.args, analyzer, inner, overhangs)


def _double_buffer(stage: StageState, loop: Loop) -> Ring | None:
    if stage.double_buffered and (loop.on_hardware or loop.kind in ("parallel", "vectorized")):
        assert stage.site is not None
        reason = f"the iterations of the axis {stage.site.axis.name} do not follow each other"
        raise stage.late_refusal("double_buffer", None, reason, "compute it at a serial loop")
    return Ring(loop.var, 2) if stage.double_buffered and loop.iterates else None


def _only_a_part(stage: StageState, site: Site, why: str | None) -> ScheduleError:
    return stage.late_refusal(
        "compute_at",
        None,
        f"{why}, so each element has to be computed once, which the axis {site.axis.name}"
        f" of {site.stage.name} is not known to do",
        "use compute_root, or compute_with",
    )


def _check_uniform(stage: StageState, site: Site, loops: tuple[Loop, ...], fixed: set[Var]) -> None:
    """Threads that compute a stage together have to go through the loops around it together."""
    for loop in loops:
        differing = [v for v in THREAD_INDICES if v in loop.extent.variables and v not in fixed]
        if differing:
            raise stage.late_refusal(
                "compute_at",
                None,
                f"threads compute it together at the axis {site.axis.name}, but the extent of"
                f" {loop.var.name} around it differs with {differing[0].name}",
                f"compute it outside {loop.var.name}, or in each thread for itself",
            )
