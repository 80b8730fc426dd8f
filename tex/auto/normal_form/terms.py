"""Which terms a reduction takes: masks, ranges and scatters."""

from __future__ import annotations

from collections.abc import Mapping

from tex.auto.facts.shapes import Shapes
from tex.auto.normal_form.rules import (
    MASKED_RATIO,
    Rules,
    terms_in,
)
from tex.auto.planning.inlining import inlined_on_trial
from tex.ir.dtypes import is_float
from tex.ir.expr import Load
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import (
    has_loop_steps,
    statement_of,
)
from tex.tensor.axis import loop_variables
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import PlaceholderOp
from tex.transforms import (
    masks,
    prefixes,
    products,
    ranges,
    updates,
)
from tex.transforms.statements import Statement

_SCATTERED_RATIO = 16
# A band of a product is worth computing by itself if the whole has so many times its entries.
_BAND_RATIO = 6


class TermRules(Rules):
    def __init__(self, s: Schedule, shapes: Shapes, readers: Mapping[Stage, list[Stage]]) -> None:
        super().__init__(s, shapes, readers)
        self._boxed: set[Stage] = set()
        self._tables = _tables_in(s, shapes)

    def inline_masks(self, stage: Stage, statement: Statement) -> bool:
        """A mask in a named table hides from the other rules what it leaves out."""
        s = self._schedule
        named = self._named_tables(stage) if statement.reduction else []
        if not named:
            return False
        with inlined_on_trial(named):
            statement = statement_of(s, stage, statement.analyzer)
        self._shapes.expect(statement.all_axes, statement.definition.expressions())
        if is_taken := self._is_sparse(statement) or self._is_worth_masking(statement):
            for each in named:
                each.compute_inline()
        return is_taken

    def _named_tables(self, stage: Stage) -> list[Stage]:
        """Those before it that are formulas, and that may be inlined."""
        s = self._schedule
        for reader in (found := [stage]):
            for source in (s[tensor] for tensor in s.inputs(reader)):
                op, is_new = source.op, source in self._tables and source not in found
                if is_new and type(op) is ComputeOp and op.reduction is None:
                    found += [source] * (source.scope != "local" and self.may_be_inlined(source))
        return [each for each in found[1:] if not each.inlined]

    def _is_sparse(self, statement: Statement) -> bool:
        if self._masks_a_table(statement):
            shapes, ops = self._shapes, ranges.narrowed(statement)
            is_thin = ops and terms_in(ops, shapes) * _BAND_RATIO < shapes.count(statement.all_axes)
            return bool(is_thin) and shapes.target.has_threads
        return self._is_worth_scattering(statement) or self._is_worth_narrowing(statement)

    def _masks_a_table(self, statement: Statement) -> bool:
        """Tiles take attention's scores faster than windows, and on a CPU they skip masked ones."""
        assert statement.reduction is not None
        tested = loop_variables(ranges.unmasked(statement.reduction).condition)
        loads = (x for x in loads_in(statement.reduction.sources) if tested <= x.variables)
        return any(self._is_of_sums(self._schedule.stage_read_by(load)) for load in loads)

    def _is_of_sums(self, table: Stage) -> bool:
        """Whether each of its entries takes a reduction, there or in a stage before it."""
        s, shapes = self._schedule, self._shapes
        for stage in (pending := [table]):
            if isinstance(stage.op, ComputeOp):
                if stage.op.reduce_axis:
                    return True
                size = shapes.value(stage.tensors[0].element_count)
                sources = (s[e] for e in s.inputs(stage) if shapes.value(e.element_count) >= size)
                pending += [each for each in sources if each not in pending]
        return False

    def mask(self, stage: Stage, statement: Statement) -> bool:
        if is_taken := self._is_worth_masking(statement):
            self._schedule.to_mask(stage)
        return is_taken

    def _is_worth_masking(self, statement: Statement) -> bool:
        """Where the condition then spares most of the terms."""
        if (ops := masks.masked(statement)) is None:
            return False
        shapes, total = self._shapes, statement.of(ops[-2])
        if terms_in(ops[:-2], shapes) * MASKED_RATIO >= shapes.count(statement.all_axes):
            return False
        shapes.expect(total.all_axes, total.definition.expressions())
        return self._is_sparse(total)

    def scatter(self, stage: Stage, statement: Statement) -> bool:
        if is_taken := self._is_worth_scattering(statement):
            self._schedule.to_scatter(stage)
        return is_taken

    def _is_worth_scattering(self, statement: Statement) -> bool:
        """Where each term is meant for one of many results. A product is better left as it is."""
        shapes = self._shapes
        if (found := updates.scattered(statement)) is None:
            return False
        update = found[1]
        terms = shapes.count(update.axis)
        # Atomic sums of floats can differ from run to run, which only a large gain is worth.
        is_exact = update.mode != "add" or not is_float(update.base.dtype)
        ratio = _SCATTERED_RATIO * (1 if is_exact else 4)
        sizes = [shapes.value(tensor.element_count) for tensor in statement.definition.inputs]
        pays = shapes.count(statement.all_axes) >= max(ratio * terms, 512 * shapes.multiprocessors)
        return pays and terms <= MASKED_RATIO * max(sizes)

    def narrow(self, stage: Stage, statement: Statement) -> bool:
        if is_taken := stage not in self._boxed and self._is_worth_narrowing(statement):
            self._schedule.narrow_range(stage)
        return is_taken

    def _is_worth_narrowing(self, statement: Statement) -> bool:
        if (ops := ranges.narrowed(statement)) is None:
            return False
        shapes = self._shapes
        is_sparse = terms_in(ops, shapes) * MASKED_RATIO < shapes.count(statement.all_axes)
        narrow = statement.of(ops[0])
        if not is_sparse and (bare := products.factored_out(narrow)):
            narrow = statement.of(bare[0])
        return is_sparse or prefixes.as_scan(narrow) is not None

    def box(self, stage: Stage, statement: Statement) -> bool:
        if (ops := ranges.boxed(statement)) is None:
            return False
        if terms_in(ops, self._shapes) > MASKED_RATIO * self._shapes.count(stage.root_axes):
            return False
        self._schedule.box_range(stage)
        self._boxed.add(stage)
        return True

    def cut_band(self, stage: Stage, statement: Statement) -> bool:
        """Windows that slide along the diagonal of a table of sums get just the band they read."""
        s = self._schedule
        if stage not in self._boxed or not self._shapes.target.has_threads:
            return False
        with inlined_on_trial(named := self._named_tables(stage)):
            statement = statement_of(s, stage, statement.analyzer)
            loads = loads_in(statement.definition.expressions())
            tables = [s.stage_read_by(x) for x in loads if self._is_band(x, statement)]
        if tables:
            for each in named:
                each.compute_inline()
            s.recompute(tables, [stage])
        return bool(tables)

    def _is_band(self, load: Load, reader: Statement) -> bool:
        shapes, table = self._shapes, self._schedule.stage_read_by(load)
        op = table.op
        if type(op) is not ComputeOp or table.is_output or table.scope == "local":
            return False
        needed = shapes.count(axis for axis in reader.all_axes if axis.index in load.variables)
        if has_loop_steps(table) or _BAND_RATIO * needed >= shapes.count(op.axis):
            return False
        return products.term_of(statement_of(self._schedule, table, shapes.analyzer)) is not None


def _tables_in(s: Schedule, shapes: Shapes) -> set[Stage]:
    """The stages that are much larger than all the inputs from which they come."""
    tables, largest = set[Stage](), dict[Stage, int]()
    for stage in (each for each in s.stages if each.tensors):
        size = shapes.value(stage.tensors[0].element_count)
        sources = (largest.get(s[tensor], 0) for tensor in s.inputs(stage))
        largest[stage] = size if isinstance(stage.op, PlaceholderOp) else max(sources, default=0)
        if size > MASKED_RATIO * largest[stage]:
            tables.add(stage)
    return tables
