"""Takes each stage through the rules, and has those that belong to no family."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

from tex.auto.costs.instructions import instructions_in
from tex.auto.costs.machine import machine_for
from tex.auto.facts.shapes import Shapes
from tex.auto.normal_form.assumptions import assume_blocks_in_masks, assume_cheap_subscripts
from tex.auto.normal_form.products import ProductRules
from tex.auto.normal_form.rules import (
    LARGEST_STORED,
    SHORT,
    SHORT_IN_A_TABLE,
    SMALLEST_TABLE,
    Rules,
)
from tex.auto.normal_form.scans import ScanRules
from tex.auto.normal_form.terms import TermRules
from tex.auto.normal_form.updates import gather
from tex.auto.normal_form.windows import WindowRules
from tex.auto.planning.inlining import estimate_inlining
from tex.ir.expr import Op, product
from tex.ir.visit import post_order
from tex.schedule.graph import cell_operations
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import (
    extremes_beside,
    partition_of,
    reads_at_extreme,
    statement_of,
)
from tex.tensor.operations import ComputeOp, Reduction
from tex.tensor.tensor import Operation
from tex.transforms import (
    reductions,
    subformulas,
)
from tex.transforms.statements import Statement, is_builtin

_MANY_RESULTS = 2**20
_FEWEST_HOISTED_INSTRUCTIONS = 12
_HIGHEST_POWER = 12


def inline_free_formulas(s: Schedule, shapes: Shapes) -> None:
    """Names that certainly cost nothing go first, so that no rewrite depends on them."""
    estimate = estimate_inlining(s, shapes)
    debated = {stage for debate in estimate.debates for stage in debate}
    for stage in s.stages:
        if stage in estimate.inlined and stage not in debated:
            stage.compute_inline()


def normalise(s: Schedule, shapes: Shapes) -> None:
    """A stage that has been given a scope belongs to a kernel already, and is left as it is."""
    cells = cell_operations(s)
    rules = _AllRules(s, shapes, cells)
    stages = [each for each in s.stages if each.op not in cells and each.scope != "local"]
    for stage in stages:
        rules.share_short(stage)
    for stage in stages:
        rules.settle(stage)


class _AllRules(Rules):
    def __init__(self, s: Schedule, shapes: Shapes, cells: set[Operation]) -> None:
        readers: dict[Stage, list[Stage]] = defaultdict(list)
        for stage in s.stages:
            for tensor in s.inputs(stage):
                readers[s[tensor]].append(stage)
        super().__init__(s, shapes, readers)
        self._cells, self._meanings = cells, dict[Hashable, Stage]()
        terms, windows = TermRules(s, shapes, readers), WindowRules(s, shapes, readers)
        sums, prefixes = ProductRules(s, shapes, readers), ScanRules(s, shapes, readers)
        self._rules: Sequence[Callable[[Stage, Statement], bool]] = (
            *(partial(gather, s, shapes=shapes), self._reuse, self._keep_extreme),
            *(terms.inline_masks, terms.mask, terms.scatter, terms.narrow),
            *(prefixes.scan, prefixes.expose_scan, prefixes.scan_blocks),
            *(terms.box, terms.cut_band),
            *(windows.group, windows.merge, self._unroll, windows.separate),
            *(sums.sum_first, sums.factor_out, sums.split_digits),
            *(prefixes.absorb, self._partition, self._hoist),
            *(windows.fold_columns, windows.fold_rows),
        )

    def share_short(self, stage: Stage) -> None:
        """Copies of a reduction have to be found before its terms are written out."""
        if isinstance(stage.op, ComputeOp) and stage.op.reduce_axis and self._is_short(stage.op):
            self._reuse(stage, statement_of(self._schedule, stage, self._shapes.analyzer))

    def _is_short(self, op: ComputeOp) -> bool:
        is_known = all(self._shapes.knows(axis.extent) for axis in op.reduce_axis)
        return is_known and self._shapes.count(op.reduce_axis) <= SHORT_IN_A_TABLE

    def settle(self, stage: Stage) -> None:
        """Takes steps until no rule has one, also for the stages that they add."""
        s, shapes = self._schedule, self._shapes
        while isinstance(stage.op, ComputeOp) and not stage.inlined:
            statement, count = statement_of(s, stage, shapes.analyzer), len(s.stages)
            shapes.expect(stage.root_axes, statement.definition.expressions())
            shapes.expect(statement.all_axes, statement.definition.expressions())
            assume_blocks_in_masks(statement, shapes)
            statement = replace(statement, analyzer=shapes.analyzer)
            if not any(rule(stage, statement) for rule in self._rules):
                assume_cheap_subscripts(statement, shapes)
                return
            place = s.stages.index(stage)
            for added in s.stages[place - (len(s.stages) - count) : place]:
                self.settle(added)

    def _reuse(self, stage: Stage, statement: Statement) -> bool:
        if (meaning := reductions.meaning_of(statement)) is None:
            return False
        if self._shapes.count(statement.axes) > LARGEST_STORED and not self._is_short(statement.op):
            return False
        earlier = self._meanings.setdefault(meaning, stage)
        s, analyzer = self._schedule, self._shapes.analyzer
        if earlier is stage or reductions.meaning_of(statement_of(s, earlier, analyzer)) != meaning:
            return False
        s.reuse(stage, earlier)
        self.inline_copy(stage)
        return True

    def _keep_extreme(self, stage: Stage, statement: Statement) -> bool:
        s, reduction = self._schedule, statement.reduction
        if not reduction or not is_builtin(reduction, "argmax", "argmin") or reduction.init:
            return False
        if len(stage.tensors) > 1:
            return False
        others = [each for each in s.stages if each.op not in self._cells]
        is_read = any(reads_at_extreme(s, each, stage, statement) for each in self._readers[stage])
        if not is_read and not extremes_beside(s, statement, others):
            return False
        s.keep_extreme(stage)
        return True

    def _unroll(self, stage: Stage, statement: Statement) -> bool:
        shapes = self._shapes
        if statement.reduction is None:
            return False
        count = shapes.analyzer.simplify(product(axis.extent for axis in statement.reduction.axes))
        results = shapes.count(statement.axes)
        inputs = (shapes.value(each.element_count) for each in statement.definition.inputs)
        is_table = results >= max(SMALLEST_TABLE, 4 * max(inputs, default=0))
        most = SHORT_IN_A_TABLE if is_table else SHORT
        if is_polynomial := _has_powers_of_index(statement.reduction):
            most = _HIGHEST_POWER + 1
        # A kernel for each of a few lengths pays only for many results.
        may_fix = is_table or is_polynomial or results >= _MANY_RESULTS or not count.variables
        if not may_fix or not shapes.knows(count) or not 0 < shapes.value(count) <= most:
            return False
        for axis in statement.reduction.axes:
            shapes.fix(axis.extent)
        self._schedule.unroll_reduction(stage)
        return True

    def _partition(self, stage: Stage, statement: Statement) -> bool:
        if not self._shapes.target.has_threads or not partition_of(self._schedule, statement):
            return False
        self._schedule.partition(stage)
        return True

    def _hoist(self, stage: Stage, statement: Statement) -> bool:
        """Whether the new stages stay is then decided as for those that have names."""
        shapes = self._shapes
        machine, points = machine_for(shapes), shapes.count(statement.all_axes)
        felt = machine.launch_seconds * machine.instructions_a_second / max(points, 1)
        fewest = max(_FEWEST_HOISTED_INSTRUCTIONS, felt)
        if (
            statement.definition.scatter
            or instructions_in(statement.definition.expressions()) < fewest
        ):
            return False
        for axis in sorted(stage.root_axes, key=lambda each: -shapes.count([each])):
            parts = (part for part, _ in subformulas.invariants(statement, axis))
            if shapes.count([axis]) > SHORT and instructions_in(parts) >= fewest:
                self._schedule.hoist(stage, axis)
                return True
        return False


def _has_powers_of_index(reduction: Reduction) -> bool:
    """Once the terms are written out, those are a few multiplications."""
    own = {axis.index for axis in reduction.axes}
    powers = (e for e in post_order(reduction.sources) if isinstance(e, Op) and e.name == "pow")
    return any(e.args[1].pure and set() < e.args[1].variables <= own for e in powers)
