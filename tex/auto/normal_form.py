"""Brings a program to a form in which its spellings meet, before any kernel is chosen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tex.auto.costs.instructions import instructions_in
from tex.auto.costs.machine import machine_for
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.inlining import estimate_inlining
from tex.ir.dtypes import INDEX, is_float
from tex.ir.expr import Const, Expr, Load, Op, all_of, equal, product
from tex.ir.visit import loads_in, post_order
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import (
    extremes_beside,
    partition_of,
    reads_at_extreme,
    statement_of,
)
from tex.tensor.accesses import size_divided_by
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.numbers.values import Value
from tex.tensor.operations import ComputeOp, Reduction, UpdateOp
from tex.tensor.recurrence import RecurrenceOp
from tex.tensor.reducing.regrouping import may_regroup
from tex.tensor.subscripts import in_range, inside_axes
from tex.tensor.tensor import Operation
from tex.transforms import products, ranges, reductions, scans, stencils, subformulas, updates
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin

# The most terms that are written out: of any reduction, and of one that fills a large table.
_SHORT, _SHORT_IN_A_TABLE = 4, 7
_SMALLEST_TABLE, _MANY_RESULTS = 2**16, 2**20
# A larger table is left in separate copies, each of which its reader can compute as it goes.
_LARGEST_STORED = 2**28
# A box, which all strategies take, is worth so many times the terms of an exact range.
_MASKED_RATIO = 4
_FEWEST_HOISTED_INSTRUCTIONS = 12
# A smaller window costs less as it is than as two stages.
_SMALLEST_SEPARATED = 25
_COLUMN_HEIGHT, _SHORTEST_ROW = 8, 256
_HIGHEST_POWER = 12
_SCATTERED_RATIO = 16
_LARGEST_GROUP = 512
_LONG_DIMENSION = 64
# Tiles take a term of a matrix product at least so many times as fast as a plain loop does.
_TILED_SPEED_UP, _FEWEST_TILED_TERMS = 4, 16


def gather_updates(s: Schedule, shapes: Shapes) -> None:
    """An update that is really a reduction becomes one, before anything looks for reductions."""
    cells = {op for each in s.stages if isinstance(each.op, RecurrenceOp) for op in each.op.cell}
    for stage in [each for each in s.stages if each.op not in cells]:
        if isinstance(op := stage.op, UpdateOp) and op.mode != "set":
            places = set(op.target.args)
            if places < {axis.index for axis in op.axis} and len(places) == op.base.ndim:
                statement = statement_of(s, stage, shapes.analyzer)
                shapes.expect(stage.root_axes, statement.definition.expressions())
                if _gather(s, stage, statement, shapes):
                    _bypass_copy(s, stage)


def _bypass_copy(s: Schedule, stage: Stage) -> None:
    """If it only copies a reduction, its readers then name that, as in any other spelling."""
    tensor = stage.tensors[0]
    readers = [each for each in s.stages if tensor in s.inputs(each)]
    are_plain = all(
        isinstance(each.op, ComputeOp) and tensor not in each.op.memory_taken_over
        for each in readers
    )
    if readers and are_plain and isinstance(s.definition(stage).formulas[0], Load):
        s.inline_into(stage, readers)


def inline_free_formulas(s: Schedule, shapes: Shapes) -> None:
    """Names that certainly cost nothing go first, so that no rewrite depends on them."""
    estimate = estimate_inlining(s, shapes)
    debated = {stage for debate in estimate.debates for stage in debate}
    for stage in s.stages:
        if stage in estimate.inlined and stage not in debated:
            stage.compute_inline()


def normalise(s: Schedule, shapes: Shapes) -> None:
    """A stage that has been given a scope belongs to a kernel already, and is left as it is."""
    # The cell of a `te.scan` cannot take further stages.
    cells = {op for each in s.stages if isinstance(each.op, RecurrenceOp) for op in each.op.cell}
    rules = _Rules(s, shapes, cells)
    stages = [each for each in s.stages if each.op not in cells and each.scope != "local"]
    for stage in stages:
        rules.share_short(stage)
    for stage in stages:
        rules.settle(stage)


class _Rules:
    """Each takes one step on a stage and says so, or else changes nothing."""

    def __init__(self, s: Schedule, shapes: Shapes, cells: set[Operation]) -> None:
        self._schedule, self._shapes, self._cells = s, shapes, cells
        self._meanings: dict[Hashable, Stage] = {}
        # The stages that `split_dimension` has added, and the formulas that it has left.
        self._with_digits: set[Stage] = set()
        self._views: set[Stage] = set()
        self._boxed: set[Stage] = set()
        self._readers: dict[Stage, list[Stage]] = defaultdict(list)
        for stage in s.stages:
            for tensor in s.inputs(stage):
                self._readers[s[tensor]].append(stage)

    def share_short(self, stage: Stage) -> None:
        """Copies of a reduction have to be found before its terms are written out."""
        if isinstance(stage.op, ComputeOp) and stage.op.reduce_axis and self._is_short(stage.op):
            self._reuse(stage, statement_of(self._schedule, stage, self._shapes.analyzer))

    def _is_short(self, op: ComputeOp) -> bool:
        is_known = all(self._shapes.knows(axis.extent) for axis in op.reduce_axis)
        return is_known and self._shapes.count(op.reduce_axis) <= _SHORT_IN_A_TABLE

    def settle(self, stage: Stage) -> None:
        """Takes steps until no rule has one, also for the stages that they add."""
        s = self._schedule
        rules = (
            *(
                partial(_gather, s, shapes=self._shapes),
                self._reuse,
                self._keep_extreme,
                self._scatter,
                self._narrow,
            ),
            *(self._scan, self._box),
            *(self._group, self._merge, self._unroll, self._separate, self._sum_first),
            *(self._factor_out, self._split_digits, self._absorb, self._partition, self._hoist),
            *(self._fold_columns, self._fold_rows),
        )
        while isinstance(stage.op, ComputeOp) and not stage.inlined:
            statement, count = statement_of(s, stage, self._shapes.analyzer), len(s.stages)
            self._shapes.expect(stage.root_axes, statement.definition.expressions())
            self._shapes.expect(statement.all_axes, statement.definition.expressions())
            if not any(rule(stage, statement) for rule in rules):
                self._fix_groups(statement)
                self._bound_divisors(statement)
                self._bound_mirrors(statement)
                return
            place = s.stages.index(stage)
            for added in s.stages[place - (len(s.stages) - count) : place]:
                self.settle(added)

    def _fix_groups(self, statement: Statement) -> None:
        """The lanes of a vector share a load at `k // group` only if that size is a constant."""
        shapes, loads = self._shapes, loads_in(statement.definition.expressions())
        if shapes.count(statement.all_axes) < _SMALLEST_TABLE:
            return
        for _, size in _divisors(loads, [*statement.axes[-1:], *statement.all_axes[-1:]]):
            if shapes.knows(size) and 0 < shapes.value(size) <= _LARGEST_GROUP:
                shapes.fix(size)

    def _bound_divisors(self, statement: Statement) -> None:
        """A GPU divides data by a size with a multiplier, if the size is positive as an int32."""
        shapes = self._shapes
        if not shapes.target.has_threads:
            return
        for node in post_order(statement.definition.expressions()):
            size = size_divided_by(node) if node.dtype != INDEX else None
            if size is not None and shapes.knows(size) and 0 < shapes.value(size) < 2**31:
                shapes.assume(size > 0)
                shapes.assume(size < 2**31)

    def _bound_mirrors(self, statement: Statement) -> None:
        """A subscript that is mirrored at the edges needs no check in a long dimension."""
        shapes = self._shapes
        for load in loads_in(statement.definition.expressions()):
            for checked in (e for e in load.args if isinstance(e, Op) and e.name == "bounded"):
                at, extent = checked.args
                if at.pure and at.dtype == INDEX and shapes.knows(extent):
                    is_long = extent >= _LONG_DIMENSION
                    inside = inside_axes(shapes.analyzer.assuming(is_long), statement.all_axes)
                    if shapes.value(is_long) and inside.proves(in_range(at, extent)):
                        shapes.assume(is_long)

    def _inline_copy(self, stage: Stage) -> None:
        """At once, so that the rules for its readers see what it copies."""
        readers = [each.op for each in self._readers[stage]]
        is_kept = any(not isinstance(op, ComputeOp) or op.memory_taken_over for op in readers)
        if not (stage.is_output or is_kept):
            stage.compute_inline()

    def _scatter(self, stage: Stage, statement: Statement) -> bool:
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
        if not pays or terms > _MASKED_RATIO * max(sizes):
            return False
        self._schedule.to_scatter(stage)
        return True

    def _reuse(self, stage: Stage, statement: Statement) -> bool:
        if (meaning := reductions.meaning_of(statement)) is None:
            return False
        if self._shapes.count(statement.axes) > _LARGEST_STORED and not self._is_short(
            statement.op
        ):
            return False
        earlier = self._meanings.setdefault(meaning, stage)
        s, analyzer = self._schedule, self._shapes.analyzer
        if earlier is stage or reductions.meaning_of(statement_of(s, earlier, analyzer)) != meaning:
            return False
        s.reuse(stage, earlier)
        self._inline_copy(stage)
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

    def _narrow(self, stage: Stage, statement: Statement) -> bool:
        if stage in self._boxed or (ops := ranges.narrowed(statement)) is None:
            return False
        is_sparse = _terms(ops, self._shapes) * _MASKED_RATIO < self._shapes.count(
            statement.all_axes
        )
        narrow = statement.of(ops[0])
        if is_sparse or reductions.as_scan(narrow):
            self._schedule.narrow_range(stage)
            return True
        return False

    def _scan(self, stage: Stage, statement: Statement) -> bool:
        if (ops := reductions.as_scan(statement)) is None:
            return False
        (along,) = (axis for axis in ops[0].axis if axis.kind == "scan")
        if self._shapes.knows(along.extent) and self._shapes.count([along]) < _SHORT_IN_A_TABLE:
            # With a mask, so few terms can stay in the registers of their reader.
            return False
        self._schedule.to_scan(stage)
        return True

    def _box(self, stage: Stage, statement: Statement) -> bool:
        if (ops := ranges.boxed(statement)) is None:
            return False
        if _terms(ops, self._shapes) > _MASKED_RATIO * self._shapes.count(stage.root_axes):
            return False
        self._schedule.box_range(stage)
        self._boxed.add(stage)
        return True

    def _unroll(self, stage: Stage, statement: Statement) -> bool:
        shapes = self._shapes
        if statement.reduction is None:
            return False
        count = shapes.analyzer.simplify(product(axis.extent for axis in statement.reduction.axes))
        results = shapes.count(statement.axes)
        inputs = (shapes.value(each.element_count) for each in statement.definition.inputs)
        is_table = results >= max(_SMALLEST_TABLE, 4 * max(inputs, default=0))
        most = _SHORT_IN_A_TABLE if is_table else _SHORT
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

    def _separate(self, stage: Stage, statement: Statement) -> bool:
        shapes, terms = self._shapes, stage.root_axes[len(stage.spatial_axes) :]
        count = shapes.count(terms)
        if count < _SMALLEST_SEPARATED or not all(shapes.knows(axis.extent) for axis in terms):
            return False
        for axis in (each for each in terms if 3 <= shapes.count([each]) <= count // 3):
            along = stencils.slides_along(statement, axis)
            if along is None or shapes.count([along]) < 2 * shapes.count([axis]):
                continue
            rewrite = partial(stencils.separated, axis=axis)
            if self._applies_unless_empty(rewrite, statement, [along, *terms]):
                self._schedule.separate_window(stage, axis)
                return True
        return False

    def _group(self, stage: Stage, statement: Statement) -> bool:
        """A reduction is taken once for all the results that have the same terms."""
        shapes = self._shapes
        for axis in statement.axes if statement.reduction and is_box(statement) else ():
            is_long = shapes.knows(axis.extent) and shapes.count([axis]) > _SHORT
            has_one_place = subformulas.only_place(statement, axis) is not None
            if is_long and (has_one_place or not subformulas.involves(statement, axis)):
                shapes.assume(axis.extent > 0)
                self._schedule.group_dimension(stage, axis, Value(axis.extent))
                self._inline_copy(stage)
                return True
        loads = loads_in(statement.definition.expressions()) if statement.reduction else []
        for axis, base in _divisors(loads, statement.axes):
            if not shapes.knows(base) or (count := shapes.value(base)) < 2:
                continue
            trial = shapes.trial()
            trial.fix(base)
            fixed = replace(statement, analyzer=trial.analyzer)
            if subformulas.by_quotient(fixed, axis, Const(count)):
                shapes.fix(base)
                self._schedule.group_dimension(stage, axis, count)
                self._inline_copy(stage)
                return True
        return False

    def _merge(self, stage: Stage, statement: Statement) -> bool:
        """As for a window inside the terms of another."""
        for axis in reversed(statement.axes) if statement.reduction and not stage.is_output else ():
            if (along := stencils.slides_along(statement, axis)) is None:
                continue
            rewrite = partial(stencils.merged, along=along, axis=axis)
            if self._applies_unless_empty(rewrite, statement, [along, axis]):
                self._schedule.merge_dimensions(stage, along, axis)
                self._inline_copy(stage)
                return True
        return False

    def _applies_unless_empty(
        self, rewrite: Callable[[Statement], object], statement: Statement, axes: Sequence[Axis]
    ) -> bool:
        """If so, these axes are assumed not to be empty."""
        shapes, facts = self._shapes, all_of(axis.extent > 0 for axis in axes)
        if not shapes.knows(facts) or not shapes.value(facts):
            return False
        if rewrite(replace(statement, analyzer=statement.analyzer.assuming(facts))) is None:
            return False
        shapes.assume(facts)
        return True

    def _fold_columns(self, stage: Stage, statement: Statement) -> bool:
        """A total of windows is first taken down short columns, which makes a stencil of it."""
        s, shapes, reduction = self._schedule, self._shapes, statement.reduction
        if not reduction or not shapes.target.has_threads or not is_box(statement):
            return False
        lengths = [shapes.count([axis]) for axis in reduction.axes]
        is_plane = 2 <= len(lengths) <= 4 and min(lengths[-2:]) >= _COLUMN_HEIGHT**2
        if not is_plane or not is_builtin(reduction, "sum", "max", "min"):
            return False
        sources = (s[tensor] for tensor in statement.definition.inputs)
        if not any(self._is_window(each) and self._users(each) == {stage} for each in sources):
            return False
        for left in range(len(lengths), 1, -1):
            s.rfactor(stage, stage.root_axes[-1 if left == 2 else -left], -1)
            stage = s.stages[s.stages.index(stage) - 1]
        s.rfactor(stage, stage.split(stage.root_axes[-1], factor=_COLUMN_HEIGHT)[0], -2)
        return True

    def _fold_rows(self, stage: Stage, statement: Statement) -> bool:
        """The total of a matrix is first taken for each row, if another stage goes over those."""
        s, shapes, reduction = self._schedule, self._shapes, statement.reduction
        if not reduction or statement.axes or len(reduction.axes) != 2 or not is_box(statement):
            return False
        own, lengths = reduction.axes, [shapes.count([axis]) for axis in reduction.axes]
        is_large = lengths[0] >= 8 * shapes.multiprocessors and lengths[1] >= _SHORTEST_ROW
        if not is_large or not shapes.target.has_threads or not may_regroup(reduction):
            return False
        place = tuple(axis.index for axis in own)
        matrices = (x for x in loads_in(reduction.expressions()) if x.args == place)
        users = [each for x in matrices for each in self._users(s.stage_read_by(x))]
        others = (each.op for user in users for each in (user, *self._users(user)))
        shape = [own[0].extent], [own[1].extent]
        if not any(
            ([a.extent for a in op.axis], [a.extent for a in op.reduce_axis]) == shape
            for op in others
            if isinstance(op, ComputeOp)
        ):
            return False
        s.rfactor(stage, stage.root_axes[0])
        return True

    def _is_window(self, stage: Stage) -> bool:
        if not isinstance(stage.op, ComputeOp) or stage.is_output or not stage.op.reduce_axis:
            return False
        statement = statement_of(self._schedule, stage, self._shapes.analyzer)
        return any(stencils.slides_along(statement, a) is not None for a in stage.op.reduce_axis)

    def _sum_first(self, stage: Stage, statement: Statement) -> bool:
        """The smallest sum first, if that saves most of the products or lets tiles take them."""
        shapes, sizes = self._shapes, {}
        for axis in stage.op.reduce_axis if isinstance(stage.op, ComputeOp) else ():
            if (found := products.first_sum(statement, axis)) is not None:
                _, folded, free = found
                rest = (each for each in statement.all_axes if each not in set(folded))
                terms, results = shapes.count(folded), shapes.count(free)
                is_tiled = terms >= _FEWEST_TILED_TERMS and results <= _LARGEST_STORED
                if is_tiled and products.hides_product(statement, axis):
                    terms //= _TILED_SPEED_UP
                sizes[axis] = terms * results + shapes.count(rest)
        best = min(sizes, key=sizes.__getitem__, default=None)
        if best is None or 2 * sizes[best] >= shapes.count(statement.all_axes):
            return False
        self._schedule.sum_first(stage, best)
        return True

    def _factor_out(self, stage: Stage, statement: Statement) -> bool:
        """Only where that leaves a bare product, whose tiles need nothing else."""
        if (ops := products.factored_out(statement)) is None:
            return False
        bare = ops[0]
        term = products.term_of(statement.of(bare))
        if (
            term is None
            or len(term.factors) != 2
            or not products.has_reuse(term.factors, bare.axis)
        ):
            return False
        self._schedule.factor_out(stage)
        return True

    def _split_digits(self, stage: Stage, statement: Statement) -> bool:
        """A product that reads a factor at `h // G` is G times as wide, in a smaller batch.

        Stages that read the digits of such a product are split likewise.
        """
        s, shapes = self._schedule, self._shapes
        term = products.term_of(statement)
        is_product = term is not None and len(term.factors) > 1 and len(statement.axes) > 1
        if stage in self._views or (stage.is_output and not statement.reduction):
            return False
        loads = loads_in(statement.definition.expressions())
        # A load that follows every axis is used once, so that no tile could share it.
        indices = {axis.index for axis in statement.all_axes}
        if statement.reduction and any(indices <= set(load.args) for load in loads):
            return False
        loads = [x for x in loads if is_product or s.stage_read_by(x) in self._with_digits]
        for axis, base in _divisors(loads, statement.axes):
            length, count = shapes.value(axis.extent), shapes.value(base)
            if not shapes.knows(base * axis.extent) or not 1 < count <= length or length % count:
                continue
            trial = shapes.trial()
            _assume_digits(axis, base, trial)
            if subformulas.with_digits(
                replace(statement, analyzer=trial.analyzer), axis, Const(count)
            ):
                _assume_digits(axis, base, shapes)
                s.split_dimension(stage, axis, count)
                self._views.add(stage)
                self._with_digits.add(s.stages[s.stages.index(stage) - 1])
                self._inline_copy(stage)
                return True
        return False

    def _absorb(self, stage: Stage, statement: Statement) -> bool:
        """A formula takes over a scan that nothing else needs."""
        s = self._schedule
        for tensor in statement.definition.inputs:
            source = s[tensor]
            is_scan = isinstance(source.op, ComputeOp) and source.op.scanned_axis is not None
            if not is_scan or source.is_output or self._users(source) - {stage}:
                continue
            if scans.absorbed(statement, statement_of(s, source, statement.analyzer), tensor):
                s.absorb(stage, source)
                return True
        return False

    def _users(self, stage: Stage) -> set[Stage]:
        """Its readers in the program as it was written, or theirs where they are inlined."""
        readers = list(self._readers[stage])
        for reader in readers:
            readers += [
                each for each in self._readers[reader] if reader.inlined and each not in readers
            ]
        return {reader for reader in readers if not reader.inlined}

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
            if shapes.count([axis]) > _SHORT and instructions_in(parts) >= fewest:
                self._schedule.hoist(stage, axis)
                return True
        return False


def _terms(ops: Rewritten, shapes: Shapes) -> int:
    for op in ops:
        shapes.expect([*op.axis, *op.reduce_axis], op.expressions())
    return sum(shapes.count([*op.axis, *op.reduce_axis]) for op in ops)


def _gather(s: Schedule, stage: Stage, statement: Statement, shapes: Shapes) -> bool:
    """Unless it would write all of a tensor of which the update touches little."""
    op = stage.op
    if not isinstance(op, UpdateOp) or (ops := updates.gathered(statement)) is None:
        return False
    base, terms = s[op.base].op, shapes.count(op.axis)
    is_written_anyway = isinstance(base, ComputeOp) and not isinstance(base, UpdateOp)
    size = shapes.value(op.base.element_count)
    if size > 2 * terms and not is_written_anyway:
        return False
    if _terms(ops, shapes) > _MASKED_RATIO * (terms + size * is_written_anyway):
        return False
    s.to_gather(stage)
    return True


def _has_powers_of_index(reduction: Reduction) -> bool:
    """Once the terms are written out, those are a few multiplications."""
    own = {axis.index for axis in reduction.axes}
    powers = (e for e in post_order(reduction.sources) if isinstance(e, Op) and e.name == "pow")
    return any(e.args[1].pure and set() < e.args[1].variables <= own for e in powers)


def _divisors(loads: Sequence[Load], axes: Sequence[Axis]) -> Iterator[tuple[Axis, Expr]]:
    """Each axis that a subscript divides, with the divisor."""
    for node in post_order(subscript for load in loads for subscript in load.args):
        if isinstance(node, Op) and node.name == "floordiv" and not loop_variables(node.args[1]):
            yield from ((axis, node.args[1]) for axis in axes if axis.index is node.args[0])


def _assume_digits(axis: Axis, base: Expr, shapes: Shapes) -> None:
    shapes.fix(base)
    shapes.assume(equal(axis.extent % shapes.value(base), 0))
