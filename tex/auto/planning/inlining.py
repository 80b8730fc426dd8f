"""Estimates, for each formula, whether it costs less to recompute than to store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tex.arith.bounds import unclamped
from tex.arith.polynomial import Poly
from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.instructions import instructions_in, instructions_of
from tex.auto.costs.machine import machine_for
from tex.auto.facts.access_patterns import LARGEST_WINDOW
from tex.auto.facts.groups import MOST_TENSORS
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.epilogues import is_best_stored
from tex.ir.expr import TRUE, Expr, Load, Var
from tex.ir.visit import loads_in, post_order, substitute
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.accesses import guarded_loads
from tex.tensor.axis import loop_variables
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.tensor import Operation, Tensor

_MOST_NESTED_CONDITIONS = 12
# Bounds the instructions in the further copies of one formula, so that source stays linear.
_MOST_COPIED = 96
# So many instructions for each element hide behind the traffic of its reader.
_HIDDEN_INSTRUCTIONS = 4
# A thread has about so many neighbours, which share what does not change along the last axis.
_NEIGHBOURS = 8
_LARGEST_TABLE = 27
_MOST_TOGETHER = 4
# One operation on two loads is not worth a tile of its own.
_TRIVIAL_INSTRUCTIONS = 3


@dataclass(frozen=True)
class _Read:
    """The stage `user` needs an element at `subscripts`, so many times in all."""

    user: Stage
    subscripts: tuple[Expr, ...]
    count: int


@dataclass(frozen=True)
class Inlining:
    """The further formulas to inline. For those of each debate, the opposite may be better.

    An output that is inlined is stored as well.
    """

    inlined: frozenset[Stage]
    debates: tuple[tuple[Stage, ...], ...]


@contextmanager
def inlined_on_trial(stages: Collection[Stage]) -> Iterator[None]:
    """As after `compute_inline`, but with no step in the script."""
    for stage in stages:
        stage.inlined, stage.recomputed = not stage.is_output, stage.is_output
    try:
        yield
    finally:
        for stage in stages:
            stage.inlined = stage.recomputed = False


def estimate_inlining(s: Schedule, shapes: Shapes) -> Inlining:
    """Readers are decided first, since each copy of a reader is a further read."""
    kept = {s[tensor] for stage in s.stages for tensor in _needed_whole(stage.op)}
    kept.update(stage for stage in s.stages if stage.scope == "local" or stage.paddings)
    kept.update(stage for stage in s.stages if stage.dimension_order)
    reads: dict[Stage, dict[_Read, None]] = defaultdict(dict)
    machine = machine_for(shapes)
    cheap: set[Stage] = set()
    debatable: list[Stage] = []
    outputs: list[Stage] = []
    for stage in reversed([each for each in s.stages if isinstance(each.op, ComputeOp)]):
        definition = s.definition(stage)
        shapes.expect(stage.root_axes, definition.expressions())
        if stage.inlined:
            cheap.add(stage)
        elif stage.is_output and _is_read_aside(definition, reads[stage]):
            outputs.append(stage)
        elif not (definition.reduction or definition.scatter or stage.is_output or stage in kept):
            cost = instructions_in(definition.formulas)
            if _is_small_table(stage, definition, reads[stage], shapes):
                cheap.add(stage)
            elif is_best_stored(s, stage, {read.user for read in reads[stage]}, shapes):
                pass
            elif (len(reads[stage]) - 1) * _copied(definition) <= _MOST_COPIED:
                repeated = _repeated_instructions(stage, cost, list(reads[stage]), shapes)
                may_keep = shapes.target.has_threads and cost > _TRIVIAL_INSTRUCTIONS
                has_halo = may_keep and _has_halo(stage, list(reads[stage]), shapes)
                debatable += [stage] if repeated or has_halo else []
                if not has_halo and repeated / machine.instructions_a_second <= _storing(
                    stage, shapes
                ):
                    cheap.add(stage)
        for source, read in _reads_by(
            s, stage, list(reads[stage]) if stage in cheap else None, shapes
        ):
            reads[source][read] = None
    inlined = _within_limits(s, {stage: len(reads[stage]) for stage in cheap})
    open_to_doubt = [each for each in debatable if each in inlined or each not in cheap]
    # A stencil needs no tile of producers only once all of them are inlined.
    together = tuple(each for each in open_to_doubt if each not in inlined)
    debates = [together] * (1 < len(together) <= _MOST_TOGETHER) + [(e,) for e in open_to_doubt]
    return Inlining(inlined, (*debates, *filter(None, [tuple(outputs)])))


def _copied(definition: Definition) -> float:
    """The instructions that a further copy adds. Copies have most of their subscripts in common."""
    return sum(map(instructions_of, post_order(definition.formulas, _has_own_arithmetic)))


def _has_own_arithmetic(node: Expr) -> bool:
    return not isinstance(node, Load) or not all(at.pure for at in node.args)


def _is_small_table(
    stage: Stage, definition: Definition, reads: Collection[_Read], shapes: Shapes
) -> bool:
    """Whether it has a few constants, which a kernel with unrolled loops holds in its code."""
    extents = [axis.extent for axis in stage.spatial_axes]
    is_constant = all(each.pure for each in definition.formulas) and not any(
        each.variables for each in extents
    )
    is_small = 1 < shapes.count(stage.spatial_axes) <= _LARGEST_TABLE
    return is_constant and is_small and all(at.pure for read in reads for at in read.subscripts)


def _is_read_aside(definition: Definition, reads: Collection[_Read]) -> bool:
    """Whether it is a small formula that is read at several places, and so in another kernel."""
    is_formula = definition.reduction is None and definition.scatter is None
    is_small = len(reads) * instructions_in(definition.formulas) <= _MOST_COPIED
    return is_formula and is_small and len({read.user for read in reads}) < len(reads)


def _needed_whole(op: Operation) -> list[Tensor]:
    if isinstance(op, UpdateOp):
        return [op.base, *op.outputs]
    return [] if isinstance(op, ComputeOp) else op.input_tensors


def _reads_by(
    s: Schedule, stage: Stage, copies: list[_Read] | None, shapes: Shapes
) -> list[tuple[Stage, _Read]]:
    """Those of a stage itself, or else of these copies of its formula."""
    definition, own = s.definition(stage), tuple(axis.index for axis in stage.spatial_axes)
    loads = loads_in(definition.expressions())
    if copies is None:
        steps = set(loads_in(definition.reduction.expressions())) if definition.reduction else ()
        counts = shapes.count(stage.spatial_axes), shapes.count(stage.root_axes)
        return [(s.stage_read_by(x), _Read(stage, x.args, counts[x in steps])) for x in loads]
    found = []
    for copy in copies:
        at: dict[Var, Expr] = dict(zip(own, copy.subscripts, strict=True))
        for load in loads:
            moved = (shapes.analyzer.simplify(substitute(each, at)) for each in load.args)
            subscripts = copy.subscripts if load.args == own else tuple(moved)
            found.append((s.stage_read_by(load), _Read(copy.user, subscripts, copy.count)))
    return found


def _repeated_instructions(stage: Stage, cost: float, reads: list[_Read], shapes: Shapes) -> float:
    """Those that inlining adds, as far as they are felt."""
    total = sum(read.count for read in reads)
    felt = 0.0
    for read in reads:
        last = {axis.index for axis in read.user.root_axes[-1:]}
        is_shared = not any(last & each.variables for each in read.subscripts)
        # A CPU's lanes run across the rows of a recurrence, and not along its states.
        is_shared &= shapes.target.has_threads or all(a.kind != "scan" for a in read.user.root_axes)
        felt += read.count * max(cost / (_NEIGHBOURS if is_shared else 1) - _HIDDEN_INSTRUCTIONS, 0)
    return felt * max(1 - shapes.count(stage.spatial_axes) / max(total, 1), 0)


def _has_halo(stage: Stage, reads: list[_Read], shapes: Shapes) -> bool:
    """Whether stencils read it, which can compute each element once for a whole tile."""
    terms = (shapes.count(a for a in read.user.root_axes if a.kind == "reduce") for read in reads)
    if any(count > LARGEST_WINDOW for count in terms):
        return False
    if sum(read.count for read in reads) < 1.5 * shapes.count(stage.spatial_axes):
        return False
    offsets: dict[tuple[Stage, int, Poly], set[int]] = defaultdict(set)
    for read in reads:
        kinds: dict[Expr, str] = {axis.index: axis.kind for axis in read.user.root_axes}
        for dim, (at, extent) in enumerate(zip(read.subscripts, stage.tensors[0].extents)):
            if not at.pure or (isinstance(at, Var) and len(reads) == 1):
                continue
            poly = unclamped(shapes.analyzer, shapes.analyzer.poly(at), extent, at.variables)
            moving = {kinds.get(atom) for atom in poly.atoms() if loop_variables(atom)}
            if moving == {"spatial", "reduce"}:
                return True
            if moving == {"spatial"}:
                offsets[read.user, dim, poly - poly.offset].add(poly.offset)
    return any(len(each) > 1 for each in offsets.values())


def _storing(stage: Stage, shapes: Shapes) -> float:
    moved = 2 * sum(tensor_bytes(tensor, shapes) for tensor in stage.tensors)
    machine = machine_for(shapes)
    return machine.launch_seconds + moved / machine.bytes_a_second


def _within_limits(s: Schedule, copies: dict[Stage, int]) -> frozenset[Stage]:
    """Leaves out a formula wherever a chain of them would grow too large for one kernel."""
    guarded = {
        s.stage_read_by(load)
        for stage in s.stages
        if isinstance(stage.op, ComputeOp)
        for expr in s.definition(stage).expressions()
        for load, guard, data_decides in guarded_loads(expr)
        if guard is not TRUE or data_decides
    }
    nesting: dict[Stage, int] = {}
    sources: dict[Stage, set[Tensor]] = {}
    costs: dict[Stage, float] = {}
    for stage in (each for each in s.stages if each in copies):
        inputs = s.inputs(stage)
        depth = max((nesting.get(s[tensor], 0) for tensor in inputs), default=0)
        depth += stage in guarded
        read = {each for tensor in inputs for each in sources.get(s[tensor], [tensor])}
        cost = _copied(s.definition(stage))
        cost += sum(costs.get(s[tensor], 0) for tensor in inputs)
        is_small = depth <= _MOST_NESTED_CONDITIONS and len(read) < MOST_TENSORS
        if stage.inlined or (is_small and (copies[stage] - 1) * cost <= 2 * _MOST_COPIED):
            nesting[stage], sources[stage], costs[stage] = depth, read, cost
    return frozenset(stage for stage in sources if not stage.inlined)
