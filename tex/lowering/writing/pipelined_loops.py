"""Writes one loop of a stage: as a `Pipeline` if engines move tiles in it, or steps ask for one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from tex.ir.expr import ONE, THREAD_INDICES, ZERO, Var, constant_of, product
from tex.ir.stmt import Body, For
from tex.ir.tiles.statements import Pipeline
from tex.lowering.placing.placed import Placed
from tex.lowering.writing.elements import Elements
from tex.lowering.writing.windows import narrowed_range
from tex.schedule.state import Pipelining, StageState
from tex.target import WARP_SIZE

# Where a pipeline has several of these steps, the first is the one that a pass may refuse.
_STEPS = ("overlap_products", "alternate_warpgroups", "take_turns", "specialize_warps", "pipeline")


def write_loop(elements: Elements, depth: int, body: Body) -> Body:
    """The loop number `depth`, counted from 1, around `body`."""
    placed, stage, loop = elements.placed, elements.nest.stage, elements.nest.loops[depth - 1]
    lets: Body = ()
    written = For(loop.var, ZERO, elements.resolve(loop.extent), body, loop.kind)
    if not loop.iterates:
        written = For(Var("once"), ZERO, ONE, body)
    elif any(loop.axis is axis for axis in stage.narrowed):
        lets, start, extent = narrowed_range(elements, depth)
        written = For(loop.var, start, extent, body, loop.kind)
    if (pipelining := _pipelining(placed, depth)) is None:
        return (*lets, written) if loop.iterates else body
    if pipelining.producers:
        _check_block(elements, depth)
    spans = (stage.spans.get((step, loop.axis)) for step in _STEPS)
    origin = next(filter(None, spans), elements.origin)
    return (*lets, Pipeline((written,), **asdict(pipelining), origin=origin))


def check_pipelines(placed: Placed) -> None:
    """Refuses a pipeline that would have no effect, or that shares a double buffer's loop."""
    for inside in placed.inside.values():
        _check_double_buffers(inside)
    stage = placed.nest.stage
    for axis, pipelining in stage.pipelines.items():
        inside = placed.inside.get(placed.nest.depth_of(axis) or 0, [])
        has_producers = pipelining.producers
        if pipelining.warpgroups > 1:
            sites = [each.nest.stage for each in placed.subtree()]
            if not any(each.producers for site in sites for each in site.pipelines.values()):
                reason = "no producer warps fetch the tiles of its products"
                raise stage.late_refusal(
                    "alternate_warpgroups", axis, reason, "use specialize_warps"
                )
        if ("pipeline", axis) in stage.spans and not any(
            each.nest.stage.is_fetched or (each.is_staging and not has_producers) for each in inside
        ):
            raise stage.late_refusal(
                "specialize_warps" if has_producers else "pipeline",
                axis,
                f"no stage that is computed at the axis {axis.name} is copied asynchronously",
                "use copy_with on one; for copies by threads there is double_buffer",
            )


def _copied_stages(inside: Sequence[Placed]) -> list[StageState]:
    return [each.nest.stage for each in inside if each.nest.stage.is_fetched or each.is_staging]


def _check_double_buffers(inside: Sequence[Placed]) -> None:
    """A loop that runs a stage ahead is no `Pipeline`, so nothing would wait for its copies."""
    if _copied_stages(inside):
        for stage in (each.nest.stage for each in inside if each.nest.stage.double_buffered):
            reason = "asynchronous copies are computed at the same loop"
            raise stage.late_refusal("double_buffer", None, reason, "use copy_with on it too")


def _pipelining(placed: Placed, depth: int) -> Pipelining | None:
    inside, axis = placed.inside.get(depth, []), placed.nest.loops[depth - 1].axis
    copied = _copied_stages(inside)
    if not copied:
        return None if axis is None else placed.nest.stage.pipelines.get(axis)
    sites = [stage.site for stage in copied if stage.site]
    asked = [site.stage.pipelines.get(site.axis, Pipelining()) for site in sites]
    if len(set(asked)) > 1:
        reason = "stages that share its loop ask for different pipelines there"
        raise copied[-1].late_refusal("copy_with", None, reason, "compute all at one of them")
    return asked[0]


def _check_block(elements: Elements, depth: int) -> None:
    """Producers are one more row of the block, and start only copies by TMA."""
    launch, inside = elements.kernel.launch, elements.placed.inside.get(depth, [])
    x, _, z = (constant_of(launch.get(var, ONE)) for var in THREAD_INDICES)
    threads = constant_of(product(launch.get(var, ONE) for var in THREAD_INDICES))
    stages = [each.nest.stage for each in inside]
    if others := [e for e in stages if e.async_copy and e.async_copy.engine != "tma"]:
        reason = f"producers use TMA, but {others[0].name} does not"
    elif not x or not threads or x % WARP_SIZE or z != 1:
        reason = "a block needs whole warps along threadIdx.x, a constant size, and no threadIdx.z"
    elif threads + x > elements.kernel.target.limits.threads:
        reason = f"with the producers a block would have {threads + x} threads"
    else:
        return
    axis = elements.nest.loops[depth - 1].axis
    raise elements.nest.stage.late_refusal("specialize_warps", axis, reason)
