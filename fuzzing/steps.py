"""Steps taken blindly, legal or not. To add one, write a function under `@_step(weight)`."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from fuzzing.intrinsics import KINDS, intrinsic
from tex import te
from tex.ir.tile_operators import SWIZZLE_BYTES
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.factors import factors_of
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp, UpdateOp

THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
FACTORS = (1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 8)
SCOPES = ("shared", "local", "global")


def computed_stages(s: Schedule) -> list[Stage]:
    """The stages that have loops of their own."""
    computed = (stage for stage in s.stages if isinstance(stage.op, ComputeOp))
    return [stage for stage in computed if not stage.inlined and not stage.sort]


class Pick:
    """A random stage, and random arguments for a step on it."""

    def __init__(self, s: Schedule, rng: Random, on_gpu: bool) -> None:
        self.s, self.rng, self.on_gpu = s, rng, on_gpu
        self.stage = rng.choice(computed_stages(s))

    def axis(self, stage: Stage | None = None) -> Axis:
        """Mostly a loop of the stage; at times one that is gone, or that is another's."""
        stage = stage or self.stage
        axes = stage.leaves
        if self.rng.random() < 0.03:
            axes = self.rng.choice(computed_stages(self.s)).root_axes
        return self.rng.choice(axes) if axes else stage.fuse()

    def factor(self) -> int:
        """At times 0."""
        return self.rng.choice(FACTORS) if self.rng.random() < 0.98 else 0

    def later_stage(self) -> Stage:
        """Mostly a reader of the stage."""
        stages = computed_stages(self.s)
        readers = [each for each in stages if self.stage.tensors[0] in self.s.inputs(each)]
        return self.rng.choice(readers if readers and self.rng.random() < 0.8 else stages)


Step = Callable[[Pick], object]
_WEIGHTS: dict[Step, int] = {}


def take_blind_step(s: Schedule, rng: Random, on_gpu: bool) -> None:
    """Takes one step of the table. It may raise `ScheduleError`."""
    if computed_stages(s):
        rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0](Pick(s, rng, on_gpu))


def _step(weight: int) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        _WEIGHTS[step] = weight
        return step

    return register


@_step(8)
def _split(p: Pick) -> None:
    symbolic = p.s.sizes and p.rng.random() < 0.15
    count = p.s.size(p.rng.choice(list(p.s.sizes))) if symbolic else p.factor()
    p.stage.split(p.axis(), **{p.rng.choice(("factor", "nparts")): count})


@_step(5)
def _fuse(p: Pick) -> None:
    first = p.rng.randint(0, max(len(p.stage.leaves) - 2, 0))
    neighbours = p.stage.leaves[first : first + p.rng.choice((0, 2, 2, 2, 3))]
    p.stage.fuse(*(neighbours if p.rng.random() < 0.9 else (p.axis(), p.axis())))


@_step(8)
def _reorder(p: Pick) -> None:
    p.stage.reorder(*p.rng.sample(p.stage.leaves, p.rng.randint(0, len(p.stage.leaves))))


@_step(2)
def _tile(p: Pick) -> None:
    p.stage.tile(p.axis(), p.axis(), p.factor(), p.factor())


@_step(8)
def _bind(p: Pick) -> None:
    hardware = p.on_gpu or p.rng.random() < 0.05
    tag = p.rng.choice((*THREADS, *THREADS[:2], *BLOCKS, "vthread")) if hardware else "vthread"
    sized = p.rng.random() < 0.2
    thread = te.thread_axis((0, p.rng.choice(FACTORS)), tag) if sized else te.thread_axis(tag)
    p.stage.bind(p.axis(), thread)


@_step(6)
def _mark(p: Pick) -> None:
    marks = [p.stage.vectorize, p.stage.unroll]
    if not p.on_gpu or p.rng.random() < 0.1:
        marks.append(p.stage.parallel)
    p.rng.choice(marks)(p.axis())


@_step(8)
def _compute_at(p: Pick) -> None:
    parent = p.later_stage()
    p.stage.compute_at(parent, p.axis(parent))


@_step(2)
def _compute_with(p: Pick) -> None:
    stages = computed_stages(p.s)
    near = [e for e in stages if (e.site and e.site.axis) is (p.stage.site and p.stage.site.axis)]
    other = p.rng.choice(near)
    p.stage.compute_with(other, other.leaves[0] if other.leaves else p.axis(other))


@_step(3)
def _compute_inline(p: Pick) -> None:
    p.stage.compute_inline(keep=p.rng.random() < 0.3)


@_step(1)
def _compute_root(p: Pick) -> None:
    p.stage.compute_root()


@_step(1)
def _create_group(p: Pick) -> None:
    parent = p.later_stage()
    group = p.s.create_group(p.stage, p.rng.choice(p.s.stages), p.rng.random() < 0.5)
    group.compute_at(parent, p.axis(parent))


@_step(4)
def _set_scope(p: Pick) -> None:
    p.stage.set_scope(p.rng.choice(SCOPES))


@_step(2)
def _storage_align(p: Pick) -> None:
    axis = p.rng.choice(p.stage.spatial_axes or [p.axis()])
    p.stage.storage_align(axis, p.factor(), p.rng.choice((0, 1, 1, 3)))


@_step(2)
def _storage_order(p: Pick) -> None:
    p.stage.storage_order(*p.rng.sample(p.stage.spatial_axes, len(p.stage.spatial_axes)))


@_step(3)
def _double_buffer(p: Pick) -> None:
    attached = [stage for stage in computed_stages(p.s) if stage.site]
    p.rng.choice(attached or [p.stage]).double_buffer()


@_step(1)
def _set_store_predicate(p: Pick) -> None:
    index = te.thread_axis(p.rng.choice(THREADS)) if p.on_gpu else p.axis()
    p.stage.set_store_predicate(p.rng.choice((index.var.equal(0), index.var < p.factor())))


@_step(1)
def _combine_blocks(p: Pick) -> None:
    p.stage.combine_blocks(p.rng.choice(("atomic", "cluster")))


@_step(2)
def _privatize(p: Pick) -> None:
    updates = [stage for stage in p.s.stages if isinstance(stage.op, UpdateOp)]
    p.rng.choice(updates or [p.stage]).privatize()


@_step(2)
def _inline_into(p: Pick) -> None:
    p.s.inline_into(p.stage.tensors[0], [p.later_stage()])


@_step(1)
def _duplicate(p: Pick) -> None:
    p.s.duplicate(p.stage.tensors[0], [p.later_stage()])


@_step(1)
def _merge_exponentials(p: Pick) -> None:
    p.s.merge_exponentials(p.stage)


@_step(4)
def _cache_read(p: Pick) -> None:
    tensor = p.rng.choice(p.s.inputs(p.stage) or p.stage.tensors)
    cache = p.s.cache_read(tensor, p.rng.choice(SCOPES), [p.stage])
    p.s[cache].compute_at(p.stage, p.axis())


@_step(2)
def _cache_factor(p: Pick) -> None:
    sums = [stage for stage in computed_stages(p.s) if factors_of(p.s.definition(stage))]
    stage, scope = p.rng.choice(sums or [p.stage]), p.rng.choice(SCOPES)
    cache = p.s.cache_factor(stage, p.rng.randrange(2), scope)
    if scope != "global":
        p.s[cache].compute_at(stage, p.rng.choice(stage.leaves))


@_step(3)
def _cache_write(p: Pick) -> None:
    cache = p.s.cache_write(p.stage, p.rng.choice(SCOPES))
    assert not isinstance(cache, list)
    p.s[cache].compute_at(p.stage, p.axis())


@_step(4)
def _rfactor(p: Pick) -> None:
    folding = [leaf for leaf in p.stage.leaves if leaf.kind == "reduce"]
    found = p.s.rfactor(p.stage, p.rng.choice(folding or [p.axis()]), p.rng.choice((0, 0, -1, 1)))
    p.s[found[0] if isinstance(found, list) else found].compute_at(p.stage, p.axis())


@_step(2)
def _tensorize(p: Pick) -> None:
    width, dtype = p.rng.choice((2, 3, 4)), p.stage.tensors[0].dtype
    inner = p.stage.split(p.stage.leaves[-1] if p.stage.leaves else p.axis(), factor=width)[1]
    kind = p.rng.choice(KINDS[1:]) if inner.kind == "reduce" and dtype != "bool" else "copy"
    p.stage.tensorize(inner, intrinsic(kind, width, dtype))


@_step(2)
def _persist(p: Pick) -> None:
    axis, block, count = p.axis(), te.thread_axis(p.rng.choice(BLOCKS)), p.factor()
    draw = p.rng.random()
    p.stage.persist(axis, block, count, zigzag=draw < 0.3, backwards=0.15 < draw < 0.45)


@_step(3)
def _swizzle(p: Pick) -> None:
    shared = [stage for stage in computed_stages(p.s) if stage.scope == "shared"]
    p.rng.choice(shared or [p.stage]).swizzle(p.rng.choice(SWIZZLE_BYTES))


@_step(4)
def _fetch(p: Pick) -> None:
    """A new stage, because a copy engine takes only one whose loops are as they were."""
    tensor, axis = p.rng.choice(p.s.inputs(p.stage) or p.stage.tensors), p.axis()
    cache = p.s[p.s.cache_read(tensor, "shared", [p.stage])]
    cache.compute_at(p.stage, axis)
    cache.copy_with(p.rng.choice(("cp.async", "tma")))
    p.stage.pipeline(axis, p.rng.choice((1, 2, 3)))
    if p.rng.random() < 0.2:
        p.stage.specialize_warps(axis)


@_step(1)
def _copy_with(p: Pick) -> None:
    p.stage.copy_with("tma", p.rng.choice((None, p.axis())))


@_step(1)
def _pipeline(p: Pick) -> None:
    p.stage.pipeline(p.axis(), p.factor())


@_step(1)
def _order_products(p: Pick) -> None:
    stage = p.rng.choice([each for each in computed_stages(p.s) if each.pipelines] or [p.stage])
    axis = p.rng.choice([*stage.pipelines] or [p.axis()])
    p.rng.choice((stage.overlap_products, stage.take_turns, stage.alternate_warpgroups))(axis)


@_step(2)
def _skip_empty(p: Pick) -> None:
    folding = [leaf for leaf in p.stage.leaves if leaf.kind == "reduce"]
    p.stage.skip_empty(p.rng.choice(folding or [p.axis()]))


@_step(4)
def _prefetch(p: Pick) -> None:
    tensor = p.rng.choice(p.s.inputs(p.stage) or p.stage.tensors)
    p.stage.prefetch(tensor, p.axis(), p.rng.choice((0, 1, 1, 2)))


@_step(6)
def _compensate(p: Pick) -> None:
    p.stage.compensate()


@_step(6)
def _widen(p: Pick) -> None:
    updates = [stage for stage in p.s.stages if isinstance(stage.op, UpdateOp)]
    p.s.widen(p.rng.choice(updates) if updates else p.stage)


@_step(4)
def _pragma(p: Pick) -> None:
    axis = p.axis()
    p.stage.pragma(axis, "auto_unroll_max_step", p.rng.choice((0, 4, 16)))
    if p.rng.random() < 0.5:
        p.stage.pragma(axis, "unroll_explicit", True)
