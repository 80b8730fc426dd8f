"""The automatic schedule: the cheapest of the plans that the target's strategies offer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tex.auto.contractions.kernels import offer_contractions
from tex.auto.contractions.preparation import expose_products, normalize_products, regroup_products
from tex.auto.costs.counting import tensor_bytes
from tex.auto.cpu.nested import offer_nested_on_cores
from tex.auto.cpu.pieces import offer_split_scans, offer_updates
from tex.auto.cpu.tiles import offer_tiles
from tex.auto.facts.example import Example
from tex.auto.facts.shapes import Shapes
from tex.auto.long_sums import compensate_long_sums, widen_long_updates
from tex.auto.normal_form.nests import unnest_reductions
from tex.auto.normal_form.stages import inline_free_formulas, normalise
from tex.auto.normal_form.updates import gather_updates
from tex.auto.planning.candidates import Candidate, Strategy
from tex.auto.planning.layouts import WORTH_A_COPY, copy_in_order, could_gain, transposed_inputs
from tex.auto.planning.planner import apply_cheapest_plan
from tex.auto.planning.plans import Plan, Review
from tex.auto.planning.sparse_tables import share_out_sparse_tables
from tex.auto.sequences.cells import offer_cells
from tex.auto.sequences.preparing import collecting_loops, expand_loops, prepare_sequences
from tex.auto.sequences.ragged import offer_ragged_updates
from tex.auto.sequences.recurrences import offer_recurrences
from tex.auto.sequences.sorts import offer_sorts
from tex.auto.sequences.totals import offer_totals
from tex.auto.stencils.offers import offer_stencils
from tex.auto.strategies.columns import offer_columns
from tex.auto.strategies.compaction import offer_compactions
from tex.auto.strategies.general import offer_general
from tex.auto.strategies.items import offer_items
from tex.auto.strategies.nested import offer_nested
from tex.auto.strategies.one_pass import offer_one_pass
from tex.auto.strategies.pairs import offer_pairs
from tex.auto.strategies.pointwise import offer_pointwise
from tex.auto.strategies.ragged import offer_ragged
from tex.auto.strategies.resident_columns import offer_resident_columns
from tex.auto.strategies.rows import offer_rows
from tex.auto.strategies.scans import offer_scans
from tex.auto.strategies.scatters import offer_scatters
from tex.auto.strategies.tables import offer_tables
from tex.auto.streams.bands import bands_in, skew_bands
from tex.auto.streams.kernels import offer_streams
from tex.auto.streams.preparation import prepare_streams
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.target import Target
from tex.tensor.program import Program
from tex.tensor.tensor import Tensor

# Where two candidates cost the same, that of the earlier strategy is taken.
GPU_STRATEGIES: tuple[Strategy, ...] = (
    offer_sorts,
    offer_recurrences,
    offer_cells,
    offer_ragged_updates,
    offer_contractions,
    offer_rows,
    offer_columns,
    offer_resident_columns,
    offer_pointwise,
    offer_totals,
    offer_stencils,
    offer_ragged,
    offer_tables,
    offer_pairs,
    offer_items,
    offer_nested,
    offer_compactions,
    offer_scans,
    offer_scatters,
    offer_one_pass,
    offer_general,
)
CPU_STRATEGIES: tuple[Strategy, ...] = (
    offer_sorts,
    offer_recurrences,
    offer_tiles,
    offer_nested_on_cores,
    offer_split_scans,
    offer_updates,
)


def automatic_schedule(
    program: Program, target: Target, example: Example | None = None, source: object = None
) -> Schedule:
    """With an example, the schedule assumes what that call's class of shapes has in common."""
    return _planned(program, target, example or Example(), source).schedule


def reviewed_schedule(
    program: Program, target: Target, example: Example, source: object
) -> tuple[Schedule, Review]:
    """The same, with what can be said of its kernels."""
    planned = _planned(program, target, example, source)
    return planned.schedule, Review(*planned)


class _Planned(NamedTuple):
    schedule: Schedule
    shapes: Shapes
    kernels: dict[Candidate, Stage]

    def plan(self) -> Plan:
        return Review(*self).plan()


def _planned(program: Program, target: Target, example: Example, source: object) -> _Planned:
    """As it is written, or else after steps whose worth only a whole plan can show."""

    def after(steps: Callable[[Schedule, Shapes], None]) -> _Planned:
        s = _without_steps(program, source)
        shapes = Shapes(s, example, target)
        steps(s, shapes)
        return _Planned(s, shapes, plan_kernels(s, shapes))

    s = _without_steps(program, source)
    shapes = Shapes(s, example, target)
    inputs, bands = transposed_inputs(s, shapes), bands_in(s, shapes)
    loops = collecting_loops(s, shapes)
    best = _Planned(s, shapes, plan_kernels(s, shapes))
    if loops:
        best = _faster_in_like_memory(best, after(expand_loops), program)
    if inputs and could_gain(plan := best.plan(), inputs, shapes):
        copied = after(lambda s, _: copy_in_order(s, inputs))
        best = copied if copied.plan().seconds < WORTH_A_COPY * plan.seconds else best
    if bands:
        best = min(best, after(skew_bands), key=lambda each: each.plan().seconds)
    return best


def _faster_in_like_memory(written: _Planned, other: _Planned, program: Program) -> _Planned:
    """The other can store no more than a second version of what the program has anyway."""
    arrays = (each for each in program.signature.parameters if isinstance(each, Tensor))
    old, new = written.plan(), other.plan()
    room = 2 * (old.workspace_bytes + sum(tensor_bytes(each, written.shapes) for each in arrays))
    return other if new.seconds < old.seconds and new.workspace_bytes <= room else written


def _without_steps(program: Program, source: object) -> Schedule:
    return Schedule(list(dict.fromkeys(tensor.op for tensor in program.outputs)), program, source)


def plan_kernels(s: Schedule, shapes: Shapes) -> dict[Candidate, Stage]:
    """Takes all steps on a new schedule. Gives its kernels in order, with their leaders."""
    strategies = GPU_STRATEGIES if shapes.target.has_threads else CPU_STRATEGIES
    gather_updates(s, shapes)
    prepare_sequences(s, shapes)
    unnest_reductions(s, shapes)
    inline_free_formulas(s, shapes)
    share_out_sparse_tables(s, shapes)
    expose_products(s, shapes)
    if streams := prepare_streams(s, shapes):
        strategies = (partial(offer_streams, streams), *strategies)
    regroup_products(s, shapes)
    normalise(s, shapes)
    normalize_products(s, shapes)
    widen_long_updates(s, shapes)
    kernels = apply_cheapest_plan(s, shapes, strategies)
    compensate_long_sums(s, shapes)
    return kernels
