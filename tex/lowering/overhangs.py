"""Chooses the stages that compute their whole tile even where it overhangs the tensor.

A tile of accumulators would otherwise test each element at each step. The stages that feed it
from global memory supply zeros past the edge, and what is computed from those is never stored.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto

from tex.ir.expr import Call
from tex.ir.visit import post_order
from tex.schedule.schedule import Schedule
from tex.schedule.state import StageState
from tex.tensor.definition import Definition


class Overhang(Enum):
    SKIPPED = auto()
    COMPUTED = auto()
    ZEROED = auto()


class OverhangUnbounded(Exception):
    """A buffer holds a whole dimension, and so has no room for reads past its end."""


def choose_overhangs(
    schedule: Schedule, definitions: Mapping[StageState, Definition]
) -> dict[StageState, Overhang]:
    def is_formula(stage: StageState) -> bool:
        attached = stage in definitions and stage.site is not None and not stage.is_output
        return attached and definitions[stage].reduction is None

    def is_fed(stage: StageState) -> bool:
        definition = definitions[stage]
        faults = any(isinstance(node, Call) for node in post_order(definition.expressions()))
        return not faults and all(is_formula(schedule[tensor]) for tensor in definition.inputs)

    chosen: dict[StageState, Overhang] = {}
    for stage in reversed(list(definitions)):
        if stage in chosen:
            chosen[stage] = Overhang.COMPUTED if is_fed(stage) else Overhang.ZEROED
        elif _is_register_tile(stage, definitions[stage]) and is_fed(stage):
            chosen[stage] = Overhang.COMPUTED
        if chosen.get(stage) is Overhang.COMPUTED:
            chosen |= {schedule[tensor]: Overhang.ZEROED for tensor in definitions[stage].inputs}
    return chosen


def _is_register_tile(stage: StageState, definition: Definition) -> bool:
    """Whether it keeps running values for unrolled spatial loops inside a plain reduction."""
    reduction = definition.reduction
    if reduction is None or not reduction.axes or stage.site is None or stage.is_output:
        return False
    ranges = [bound for axis in reduction.axes for bound in (axis.start, axis.extent)]
    own = {axis.index for axis in stage.spatial_axes}
    first = next(n for n, leaf in enumerate(stage.leaves) if leaf.kind == "reduce")
    marked = any(leaf.kind == "spatial" and leaf in stage.kinds for leaf in stage.leaves[first:])
    return marked and all(each.pure and each.variables.isdisjoint(own) for each in ranges)
