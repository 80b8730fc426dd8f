"""A schedule to loop IR: the loops as the schedule says them, then one list of passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tex.errors import ScheduleError
from tex.ir.expr import Buffer
from tex.ir.function import LoopFunction, Requirement
from tex.ir.unrolling import check_unrolling
from tex.lowering.expanding.copies import expand_copies
from tex.lowering.expanding.products import expand_products
from tex.lowering.expanding.reductions import expand_reductions
from tex.lowering.expanding.scans import expand_scans
from tex.lowering.expanding.wmma import expand_wmma
from tex.lowering.passes.approximations import approximate
from tex.lowering.passes.barriers import insert_barriers
from tex.lowering.passes.batched_loads import batch_loads
from tex.lowering.passes.divisions import lower_divisions
from tex.lowering.passes.early_checks import check_early
from tex.lowering.passes.early_loads import load_early
from tex.lowering.passes.flat_indices import flatten_indices, marked_as_subscripted
from tex.lowering.passes.full_tiles import separate_full_tiles
from tex.lowering.passes.guards import hoist_guards
from tex.lowering.passes.invariants import hoist_invariants
from tex.lowering.passes.merged_accesses import merge_accesses
from tex.lowering.passes.reciprocals import multiply_by_reciprocals
from tex.lowering.passes.roundings import spell_roundings
from tex.lowering.passes.shared_indices import share_indices
from tex.lowering.passes.shared_reuse import reuse_shared_memory
from tex.lowering.passes.shared_values import share_values
from tex.lowering.passes.sigmoids import use_sigmoids
from tex.lowering.passes.simplification import simplify
from tex.lowering.passes.vectors import vectorize
from tex.lowering.placing.arguments import argument_buffers, in_place_pairs, lowered_signature
from tex.lowering.placing.device_limits import check_shared_memory
from tex.lowering.placing.memory import GlobalMemory
from tex.lowering.placing.placement import place_stages
from tex.lowering.scopes import analyzer_for
from tex.lowering.simd.borders import peel_borders
from tex.lowering.simd.eager_reads import read_eagerly
from tex.lowering.simd.gathered_rows import prefetch_gathered_rows
from tex.lowering.simd.halves import convert_halves
from tex.lowering.simd.invariants import hoist_lane_values, name_ranges
from tex.lowering.simd.trimming import trim_loops
from tex.lowering.simd.unswitching import unswitch_lanes
from tex.lowering.simd.usual_cases import separate_usual_cases
from tex.lowering.simd.whole_tiles import separate_whole_tiles
from tex.lowering.tiles.masks import separate_masked_tiles
from tex.lowering.tiles.overlap import overlap_products
from tex.lowering.tiles.pipelines import pipeline_copies
from tex.lowering.tiles.row_values import hoist_row_values
from tex.lowering.tiles.swizzles import apply_swizzles
from tex.lowering.tiles.turns import check_turns, take_turns
from tex.lowering.tiles.waits import await_products
from tex.lowering.tiles.warp_roles import specialize_warps
from tex.lowering.writing.root_stages import write_root_stages
from tex.schedule.inlining import definitions_of
from tex.schedule.schedule import Schedule
from tex.target import Target
from tex.tensor.program import Program
from tex.tensor.tensor import Tensor

PASSES: tuple[Callable[[LoopFunction], LoopFunction], ...] = (
    expand_wmma,
    expand_reductions,
    expand_scans,
    take_turns,
    pipeline_copies,
    overlap_products,
    apply_swizzles,
    reuse_shared_memory,
    insert_barriers,
    check_turns,
    await_products,
    expand_copies,
    expand_products,
    specialize_warps,
    load_early,
    name_ranges,
    trim_loops,
    separate_whole_tiles,
    peel_borders,
    unswitch_lanes,
    separate_usual_cases,
    prefetch_gathered_rows,
    read_eagerly,
    flatten_indices,
    use_sigmoids,
    approximate,
    simplify,
    separate_masked_tiles,
    hoist_guards,
    check_early,
    separate_full_tiles,
    multiply_by_reciprocals,
    spell_roundings,
    hoist_lane_values,
    convert_halves,
    hoist_row_values,
    hoist_invariants,
    vectorize,
    merge_accesses,
    batch_loads,
    lower_divisions,
    share_indices,
    share_values,
)


def lower_schedule(
    schedule: Schedule,
    program: Program,
    target: Target | None = None,
    binds: Mapping[Tensor, Buffer] | None = None,
    requirements: Sequence[Requirement] = (),
    observe: Callable[[str, LoopFunction], None] | None = None,
) -> LoopFunction:
    """`binds` gives the layouts of arguments; the others are dense and aligned for vectors.

    `requirements` are further facts about the arguments. `observe` sees each pass's result.
    Without a target, no device's limits are checked.
    """
    function = write_loops(schedule, program, target, binds or {}, requirements)
    if observe is not None:
        observe(write_loops.__name__, function)
    for run_pass in PASSES:
        function = run_pass(function)
        if observe is not None:
            observe(run_pass.__name__, function)
    if target is not None:
        check_shared_memory(function, target)
    return function


def write_loops(
    schedule: Schedule,
    program: Program,
    target: Target | None,
    binds: Mapping[Tensor, Buffer],
    requirements: Sequence[Requirement],
) -> LoopFunction:
    arguments = argument_buffers(schedule, program, binds)
    signature = lowered_signature(schedule, program, arguments, requirements)
    analyzer = analyzer_for(signature)
    definitions = definitions_of(schedule, analyzer)
    memory = GlobalMemory(schedule, arguments)
    placement = place_stages(schedule, definitions, memory, analyzer)
    body = write_root_stages(placement, memory, analyzer, target)
    check_unrolling(body, ScheduleError)
    in_place = in_place_pairs(schedule, definitions, arguments)
    return marked_as_subscripted(LoopFunction(signature, body, in_place))
