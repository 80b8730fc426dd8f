"""Random loops for one stage, within the rules unless the plan dares to leave them."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

from fuzzing.intrinsics import KINDS, intrinsic
from fuzzing.steps import BLOCKS, FACTORS, THREADS
from tex import te
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import TRUE, Const, Load, Op, constant_of
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp, UpdateOp

# At most 1,024 threads, in whatever way the stages of a kernel combine them.
_WIDTHS = dict(zip(THREADS, ((2, 3, 4, 4, 5, 8, 8, 16, 32, 64), (2, 2, 3, 4), (2, 3))))


@dataclass(frozen=True)
class Dice:
    """`daring` is the chance to ignore a rule. If `bounded`, every size has a small bound."""

    rng: Random
    on_gpu: bool
    daring: float
    bounded: bool

    def chance(self, probability: float) -> bool:
        """True that often."""
        return self.rng.random() < probability

    def allows(self, legal: object) -> bool:
        """True if it is legal, and at times if it is not."""
        return bool(legal) or self.chance(self.daring)


def is_ragged(stage: Stage) -> bool:
    """Whether the range of its reduction can depend on an index or on data."""
    extents = (axis.extent for axis in stage.root_axes)
    return any(not extent.pure or loop_variables(extent) for extent in extents)


class LoopPlan:
    """Leaves the first `kept` loops of the stage as they are."""

    def __init__(self, stage: Stage, dice: Dice, kept: int = 0) -> None:
        self._stage, self._dice, self._rng, self._kept = stage, dice, dice.rng, kept
        self._rectangular = dice.allows(not is_ragged(stage))
        # Loops whose extent is a small constant wherever the stage is computed.
        self._short: list[Axis] = []

    def _open(self) -> list[Axis]:
        """The loops between those that are kept and that of an intrinsic."""
        return self._stage.leaves[self._kept : -1 if self._stage.tensorized else None]

    def _free(self, *kinds: str) -> list[Axis]:
        stage = self._stage
        marked = {*stage.bindings, *stage.kinds, *stage.rounds}
        unmarked = [axis for axis in self._open() if axis not in marked]
        return [axis for axis in unmarked if not kinds or axis.kind in kinds]

    def _split(self, axis: Axis, count: int, outer: bool = False) -> Axis:
        """Gives the half that has `count` iterations."""
        half = self._stage.split(axis, **{"nparts" if outer else "factor": count})[not outer]
        self._short.append(half)
        return half

    def tensorize(self, definition: Definition) -> None:
        """Gives a part of the innermost loop to an intrinsic, if one has the stage's formula."""
        stage, dice, reduction = self._stage, self._dice, definition.reduction
        term = reduction.sources[0] if reduction else definition.formulas[0]
        is_product = reduction is not None and isinstance(term, Op) and term.name == "mul"
        operands = term.args if is_product else (term,)
        kind = "dot" if is_product else reduction.reducer.name if reduction else "copy"
        if any(axis.kind == "scan" for axis in stage.leaves):
            return
        if not self._open() or kind not in KINDS or not all(isinstance(e, Load) for e in operands):
            return
        axis, own = stage.leaves[-1], {each.index for each in stage.root_axes}
        length = constant_of(axis.extent) or 1
        width = self._rng.choice([n for n in (2, 3, 4, 5) if length % n == 0] or [2])
        straight = all(own >= set(e.args) and axis.index in e.args for e in operands)
        plain = not definition.scatter and (
            not reduction
            or (definition.formulas == reduction.results and reduction.condition is TRUE)
        )
        fits = straight and plain and length % width == 0 and not is_ragged(stage)
        fits = fits and len(stage.tensors) == 1
        # The region of a stage in a loop may not be a whole number of runs.
        if dice.allows(fits) and (stage.site is None or dice.chance(15 * dice.daring)):
            stage.tensorize(stage.split(axis, factor=width)[1], intrinsic(kind, width, term.dtype))

    def reshape(self, steps: int) -> None:
        """Splits, fuses, tiles and reorders."""
        stage, rng = self._stage, self._rng
        if not self._dice.bounded and any(axis.kind == "scan" for axis in stage.leaves):
            self._reorder()
        for _ in range(steps):
            free = self._free()
            pairs = [
                (a, b)
                for a, b in zip(stage.leaves, stage.leaves[1:])
                if a in free and b in free and a.kind == b.kind
                if a.kind == "spatial" or self._rectangular
            ]
            spatial = [pair for pair in pairs if pair[0].kind == "spatial"]
            choice = rng.random()
            if choice < 0.25 and pairs:
                stage.fuse(*rng.choice(pairs))
            elif choice < 0.4 and spatial:
                factors = rng.choice(FACTORS), rng.choice(FACTORS)
                self._short += stage.tile(*rng.choice(spatial), *factors)[2:]
            elif choice < 0.6 and len(free) > 1:
                self._reorder()
            elif free:
                self._split(rng.choice(free), rng.choice(FACTORS), outer=self._dice.chance(0.2))

    def _reorder(self) -> None:
        loops = self._open()
        order = self._rng.sample(loops, len(loops))
        # A thread has running values for each spatial loop inside a reduction.
        fits = self._dice.allows(self._dice.bounded or not self._dice.on_gpu)
        if not (fits and self._rectangular):
            order.sort(key=lambda axis: axis.kind != "spatial")
        ordered = ("scan",) if self._rectangular else ("scan", "reduce")
        fixed = iter([axis for axis in loops if axis.kind in ordered])
        self._stage.reorder(*(next(fixed) if axis.kind in ordered else axis for axis in order))

    def _bind(self, axis: Axis, tag: str) -> None:
        self._stage.bind(axis, te.thread_axis(tag))

    def _unused(self, tags: tuple[str, ...]) -> list[str]:
        used = {thread.tag for thread in self._stage.bindings.values()}
        return [tag for tag in tags if tag not in used]

    def _spatial(self) -> Axis | None:
        free = self._free("spatial")
        return self._rng.choice(free) if free else None

    def bind_threads(self) -> None:
        """Spreads spatial loops over the threads of a block."""
        count = self._rng.choice((1, 1, 1, 2, 2, 3))
        tags = THREADS if self._dice.chance(0.8) else self._rng.sample(THREADS, len(THREADS))
        for tag in tags[:count]:
            if tag in self._unused(THREADS) and (axis := self._spatial()) is not None:
                width = self._rng.choice(_WIDTHS[tag])
                narrow = isinstance(axis.extent, Const) and axis.extent.value <= width
                if not self._dice.allows(narrow and self._stage.site is None):
                    axis = self._split(axis, width, outer=self._dice.chance(0.2))
                self._bind(axis, tag)

    def bind_blocks(self) -> None:
        """Makes the stage a kernel."""
        for tag in self._unused(BLOCKS)[: self._rng.choice((0, 1, 1, 1, 2, 3))]:
            if free := self._free("spatial"):
                loop = free[0] if self._dice.chance(0.7) else self._rng.choice(free)
                # Blocks that take different numbers of rounds cannot wait for each other.
                alone = not any(each.kind != "spatial" for each in self._stage.hardware)
                if self._dice.chance(0.12) and self._dice.allows(alone):
                    self._stage.persist(loop, te.thread_axis(tag), self._rng.choice(FACTORS))
                else:
                    self._bind(loop, tag)
        if not self._stage.hardware:
            axis = self._spatial()
            self._bind(self._stage.fuse() if axis is None else axis, BLOCKS[0])

    def fold_across_threads(self) -> None:
        """Binds a part of the reduction to threads."""
        for _ in range(self._rng.choice((1, 1, 1, 2))):
            free, tags = self._free("reduce"), self._unused(THREADS)
            if free and tags and self._rectangular:
                tag = tags[0] if self._dice.chance(0.7) else self._rng.choice(tags)
                width = self._rng.choice(_WIDTHS[tag])
                self._bind(self._split(self._rng.choice(free), width, self._dice.chance(0.2)), tag)
                if self._stage.site is None and self._dice.chance(0.3):
                    self._stage.set_store_predicate(te.thread_axis(tag).var.equal(0))

    def scan_across_threads(self) -> None:
        """Binds inner parts of a scan to threads, and at times the rest to blocks."""
        stage, rng = self._stage, self._rng
        if len(free := self._free("scan")) != 1 or free[0] is not stage.leaves[-1]:
            return
        (rest,) = free
        for tag in self._unused(THREADS)[: rng.choice((1, 1, 2))]:
            if self._dice.chance(0.5):
                rest, step = stage.split(rest, factor=rng.choice(FACTORS))
                stage.unroll(step)
            rest, thread = stage.split(rest, factor=rng.choice(_WIDTHS[tag]))
            self._bind(thread, tag)
        if self._dice.chance(0.4) and self._dice.allows(not stage.spatial_axes):
            self._bind(rest, BLOCKS[0])

    def fold_in_a_cluster(self) -> None:
        """Binds a part of the reduction to the blocks of a cluster."""
        if (free := self._free("reduce")) and self._rectangular:
            part = self._split(self._rng.choice(free), self._rng.choice(FACTORS), outer=True)
            self._bind(part, self._rng.choice(self._unused(BLOCKS)))
            self._stage.combine_blocks("cluster")

    def fold_across_blocks(self) -> None:
        """Binds a part of the reduction to blocks, which combine by atomics."""
        op, free = self._stage.op, self._free("reduce")
        assert isinstance(op, ComputeOp)
        if op.reduction is None or not free or not self._rectangular:
            return
        plain = tuple(op.formulas) == op.reduction.results
        wide = size_in_bytes(op.outputs[0].dtype) >= 4
        if self._dice.allows(plain and wide and op.reduction.reducer.name in ("sum", "max", "min")):
            part = self._split(self._rng.choice(free), self._rng.choice(FACTORS), outer=True)
            self._bind(part, self._unused(BLOCKS)[-1])
            self._stage.combine_blocks("atomic")

    def mark(self) -> None:
        """Vectorizes, unrolls, and adds virtual or CPU threads."""
        stage, dice, rng = self._stage, self._dice, self._rng
        if dice.chance(0.12) and self._rectangular and (axis := self._spatial()) is not None:
            self._bind(self._split(axis, rng.choice((2, 3)), outer=dice.chance(0.7)), "vthread")
        free = self._free("spatial", "reduce") if dice.on_gpu else self._free("spatial")
        lanes = not isinstance(stage.op, UpdateOp) and not stage.tensorized
        if dice.chance(0.3) and free and dice.allows(lanes):
            stage.vectorize(self._split(free[-1], rng.choice((2, 2, 3, 4, 4, 8))))
        for axis in self._free():
            if axis in self._short and dice.chance(0.25):
                stage.unroll(axis)
        if not dice.on_gpu and dice.chance(0.3) and (axis := self._spatial()) is not None:
            stage.parallel(axis)
        if stage.leaves and dice.chance(0.03):
            stage.pragma(stage.leaves[0], "auto_unroll_max_step", 8)
