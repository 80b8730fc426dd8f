"""Gives every stage its region, loops and storage, working back from the outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from tex.arith.analyzer import Analyzer
from tex.ir.expr import THREAD_INDICES, Buffer, Expr, Load, Var, apply
from tex.lowering.memory import GlobalMemory
from tex.lowering.nest import Loop, Nest, Read, Surroundings, analyzer_within
from tex.lowering.regions import Footprint, Region, region_of
from tex.lowering.storage import OWNERS, Storage, locate, region_storage
from tex.schedule.schedule import Schedule
from tex.schedule.state import Site, StageState
from tex.tensor.definition import Definition
from tex.tensor.recurrence import RecurrenceOp
from tex.tensor.tensor import Tensor


@dataclass(eq=False)
class Placed:
    """A stage with all that is needed to write its loops.

    `located` says where it finds each element that it reads of a stage computed in a loop.
    `inside` lists the stages that are computed within each number of its loops.
    """

    nest: Nest
    storage: Storage
    located: dict[Load, Load] = field(default_factory=dict)
    inside: dict[int, list[Placed]] = field(default_factory=lambda: defaultdict(list))

    def family(self) -> list[Placed]:
        """Itself and every stage that is computed in its loops."""
        members = [self]
        for member in members:
            members += [each for stages in member.inside.values() for each in stages]
        return members


class Placement:
    """`placed` has every computed stage that is needed and not inlined.

    `scan_of` gives the `te.scan` that a stage is part of, and `times` the loop of each scan.
    """

    def __init__(
        self,
        schedule: Schedule,
        definitions: Mapping[StageState, Definition],
        memory: GlobalMemory,
        base: Analyzer,
    ) -> None:
        self._definitions, self._memory, self._base = definitions, memory, base
        self.placed: dict[StageState, Placed] = {}
        self.scan_of: dict[StageState, StageState] = {}
        self.times: dict[StageState, Loop] = {}
        self._reads: dict[Buffer, list[Read]] = defaultdict(list)
        self._kernels = {_root_of(stage) for stage in definitions if stage.hardware}
        for stage in schedule.stages:
            if isinstance(op := stage.op, RecurrenceOp):
                parts: list[StageState] = [
                    *(schedule[t] for t in op.init),
                    *(schedule[o] for o in op.cell),
                ]
                self.scan_of |= dict.fromkeys(parts, stage)
                self.times[stage] = Loop(None, Var(op.scan_axis.name), op.scan_axis.extent)
                if stage.environment and not self._kernels.isdisjoint(parts):
                    self._kernels.update(parts)
            if stage.inlined and (reason := memory.reason_to_keep(stage)):
                raise stage.late_refusal(
                    "compute_inline", None, f"{reason}, so it has to be stored"
                )
        for computed in reversed(list(definitions)):
            self._place(computed)

    def _place(self, stage: StageState) -> None:
        reads = [read for tensor in stage.tensors for read in self._reads[tensor]]
        if not reads and not self._memory.reason_to_keep(stage):
            return
        site = stage.site
        placed = self._at_root(stage) if site is None else self._at_site(stage, site, reads)
        self.placed[stage] = placed
        for read in placed.nest.reads:
            self._reads[read.load.buffer].append(read)

    def _at_root(self, stage: StageState) -> Placed:
        around = Surroundings(on_gpu=stage in self._kernels)
        region = Region.whole(tuple(axis.extent for axis in stage.spatial_axes))
        scan = self.scan_of.get(stage)
        if scan and isinstance(scan.op, RecurrenceOp) and stage.tensors[0].op in scan.op.cell:
            time = self.times[scan]
            around = replace(around, loops=(time,))
            region = region.at_row(scan.op.scan_axis.start + (time.var if time.iterates else 0))
        nest = Nest(stage, self._definitions[stage], region, around, self._base)
        buffers = tuple(self._memory[tensor] for tensor in stage.tensors)
        return Placed(nest, Storage(buffers, tuple(nest.subscripts)))

    def _at_site(self, stage: StageState, site: Site, reads: list[Read]) -> Placed:
        parent, depth = self._checked_site(stage, site, reads)
        on_gpu = parent.nest.around.on_gpu
        bound = {var: axis for axis, var in stage.hardware.items()}
        cooperates = any(
            var in THREAD_INDICES and axis.kind != "reduce" for var, axis in bound.items()
        )
        scope = (
            stage.scope
            if stage.scope in ("shared", "local")
            else "shared"
            if cooperates
            else "local"
        )
        loops = (*parent.nest.around.loops, *parent.nest.loops[:depth])
        threads = {
            var: self._widest([read.nest.threads[var] for read in reads])
            for var in OWNERS[scope]
            if var not in bound and all(var in read.nest.threads for read in reads)
        }
        fixed = {loop.var for loop in loops if not loop.on_hardware} | threads.keys()
        _check_uniform(stage, site, loops, fixed)
        footprints = [
            Footprint(read.load.args, read.analyzer, read.analyzer.facts.levels.keys() - fixed)
            for read in reads
        ]
        guards = tuple(
            guard
            for guard in reads[0].guards
            if guard.variables.isdisjoint(footprints[0].inner)
            and all(any(guard is other for other in read.guards) for read in reads)
        )
        site_analyzer = analyzer_within(self._base, threads, loops)
        scanned = [dim for dim, axis in enumerate(stage.spatial_axes) if axis.kind == "scan"]
        region = region_of(stage.tensors[0].extents, footprints, site_analyzer, whole=scanned)
        around = Surroundings(loops, tuple(threads.items()), guards, on_gpu)
        nest = Nest(stage, self._definitions[stage], region, around, self._base)
        placed = Placed(nest, region_storage(nest, scope, self._base))
        for number, read in enumerate(reads):
            assert isinstance(read.load.buffer, Tensor)
            buffer = placed.storage.buffers[read.load.buffer.value_index]
            indices = locate(nest, scope, read, region.place_of(number))
            self.placed[read.nest.stage].located.setdefault(read.load, Load(buffer, indices))
        parent.inside[depth].insert(0, placed)
        return placed

    def _widest(self, extents: list[Expr]) -> Expr:
        return self._base.simplify(reduce(lambda a, b: apply("max", a, b), extents))

    def _checked_site(self, stage: StageState, site: Site, reads: list[Read]) -> tuple[Placed, int]:
        parent = self.placed.get(site.stage)
        depth = parent.nest.depth_of(site.axis) if parent else None
        where = f"the axis {site.axis.name} of {site.stage.name}"
        if (why := self._memory.reason_to_keep(stage)) is not None:
            reason = f"{why}, so all of it is needed, and not just a part at {where}"
            raise stage.late_refusal("compute_at", None, reason, "use compute_root")
        if site.stage.inlined:
            reason = f"{where} is gone, because {site.stage.name} is inlined"
        elif parent is None:
            reason = f"{site.stage.name} is not needed, so {where} is gone"
        elif depth is None:
            reason = f"{where} was split or fused afterwards"
        else:
            loop = parent.nest.loops[depth - 1]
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
        for loop in common:
            for owner, placed in self.placed.items():
                if loop.axis is not None and loop in placed.nest.loops:
                    axis = loop.axis.name.replace(".", "_")
                    lines.append(f's["{stage.name}"].compute_at(s["{owner.name}"], {axis})')
        return "these are legal:" + "".join(f"\n    {line}" for line in lines)


def _root_of(stage: StageState) -> StageState:
    while stage.site is not None:
        stage = stage.site.stage
    return stage


def _loops_around(read: Read) -> tuple[Loop, ...]:
    return (*read.nest.around.loops, *read.nest.loops[: read.depth])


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
