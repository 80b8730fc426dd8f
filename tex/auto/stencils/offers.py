"""Offers each stencil in the forms that suit it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.costs.machine import machine_for
from tex.auto.facts.dataflow import Dataflow
from tex.auto.facts.shapes import Shapes, lanes_for
from tex.auto.facts.stencils import (
    Stencil,
    by_pixels,
    is_long_window,
    rolled,
    stencils_of,
)
from tex.auto.planning.candidates import Candidate
from tex.auto.stencils.loops import schedule_stencil
from tex.auto.stencils.tilings import (
    TERMS_ACROSS,
    TERMS_DOWN,
    Tiling,
    downward_role,
    fix_windows,
    in_registers,
    in_shared_memory,
    in_whole_pixels,
    is_unclamped,
    rolled_across,
    rolled_down,
)
from tex.auto.stencils.work import work_of_stencil
from tex.schedule.graph import readers_of
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import clamped_reads_of


def offer_stencils(flow: Dataflow) -> Iterator[Candidate]:
    for stencil in stencils_of(flow):
        if not _has_reuse(stencil, flow.shapes):
            continue
        for name, form, tile in _forms(stencil, flow.shapes):
            shapes = flow.shapes.trial()
            if (tiling := tile(form, shapes)) is None:
                continue
            work = work_of_stencil(form, tiling, shapes)
            if tiling.shared or is_unclamped(form):
                apply = partial(schedule_stencil, form, flow, partial(tile, form, flow.shapes))
                yield Candidate(name, form.nodes, work, apply)
            elif _can_extend(form):
                yield Candidate(name, form.nodes, work, partial(_extend, form, flow), prepares=True)


def _forms(
    stencil: Stencil, shapes: Shapes
) -> Iterator[tuple[str, Stencil, Callable[[Stencil, Shapes], Tiling | None]]]:
    if not any(is_long_window(node, shapes) for node in stencil.nodes):
        yield "register stencil", stencil, in_registers
        yield "shared stencil", stencil, in_shared_memory
        if (pixels := by_pixels(stencil, shapes)) is not None:
            yield "stencil of pixels", pixels, in_whole_pixels
    if not any(node.reduction for node in stencil.nodes):
        return
    down = downward_role(stencil, shapes)
    if down is not None and (looped := rolled(stencil, down, TERMS_DOWN, shapes)):
        yield "sliding window", looped, partial(rolled_down, down=down)
    elif looped := rolled(stencil, stencil.across, TERMS_ACROSS, shapes):
        yield "sliding window", looped, rolled_across


def _can_extend(stencil: Stencil) -> bool:
    """Whether no window that is read with a clamp slides over another stage in that direction."""
    stages = stencil.footprints.stages
    return all(node.meant_for is None for node in stencil.inner) and not any(
        span.is_clamped and span.role == theirs.role and span.length({}) != theirs.length({})
        for node in stencil.inner
        for span in stages[node]
        for producer in node.producers
        for theirs in (stages[producer] if producer in stencil.inner else ())
    )


def _extend(stencil: Stencil, flow: Dataflow) -> None:
    """Leaves the clamps to the reads of the kernel's inputs."""
    s, shapes = flow.schedule, flow.shapes
    fix_windows(stencil, shapes)
    for stage in (node.stage for node in reversed(stencil.nodes) if node in stencil.inner):
        _read_directly(s, stage)
        for dim in range(len(stage.spatial_axes)):
            if clamped_reads_of(s, stage, dim, shapes.analyzer):
                shapes.assume(stage.spatial_axes[dim].extent > 0)
                s.extend_edges(stage, stage.spatial_axes[dim])
                stage.compute_inline()
                stage = s.stages[s.stages.index(stage) - 1]


def _read_directly(s: Schedule, stage: Stage) -> None:
    """Writes out the inlined formulas that read the stage, so that their readers' clamps show."""
    for between in [each for each in s.stages if each.inlined]:
        if stage.tensors[0] in s.inputs(between):
            for tensor in between.tensors:
                if readers := readers_of(s, tensor):
                    s.inline_into(tensor, readers)


def _has_reuse(stencil: Stencil, shapes: Shapes) -> bool:
    """Without a halo, columns pay only where a flat loop would not keep up with the memory."""
    spans = (span for each in stencil.footprints.tensors.values() for span in each or ())
    if any(node.reduction for node in stencil.nodes) or any(span.overlaps for span in spans):
        return True
    if downward_role(stencil, shapes) is None:
        return False
    lanes = lanes_for([stencil.leader.stores[0].dtype])
    flat = work_of([Sweep(node, node.axes, lanes) for node in stencil.nodes], shapes)
    bounds = machine_for(shapes).bounds(replace(flat, blocks=64 * shapes.multiprocessors))
    return max(bounds["arithmetic"], bounds["cache"]) > 0.7 * bounds["memory"]
