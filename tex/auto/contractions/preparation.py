"""Brings sums of products, however they are spelt, into the forms that tiles can hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from tex.auto.contractions.members import MOST_DECODED_COLUMNS, MOST_PRODUCTS
from tex.auto.contractions.operands import align_rows, assume_read, has_aligned_rows
from tex.auto.facts.products import operand_type
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.epilogues import stages_from_product
from tex.auto.planning.inlining import inlined_on_trial
from tex.auto.strategies.steps import partial_results
from tex.ir.dtypes import HALVES, is_integer, size_in_bytes
from tex.ir.expr import TRUE, ZERO, Expr, Load, Op, constant_of, total
from tex.ir.tiles.matrix_instructions import HALF_TERMS, OperandType
from tex.ir.visit import loads_in, post_order
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.factors import factors_of
from tex.schedule.steps.rewrites import has_loop_steps, statement_of
from tex.target import VECTOR_BYTES
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.transforms import products, updates
from tex.transforms.statements import Statement, is_box, is_builtin, linear_in
from tex.transforms.tiles import grouped_terms, groups, term_axes, zero_points
from tex.transforms.tiles.factors import Normalizer, factors_in, sides_of
from tex.transforms.tiles.new_stages import NewStages
from tex.transforms.tiles.recomputation import recomputed
from tex.transforms.tiles.terms import Unfit, boxed

# A product with fewer terms than this in all is left as it is written.
_SMALLEST = 2**12
_LONGEST_BLOCK = 128
_TILE_OF_TERMS = 64
# A box that has over so many times the terms of the ranges in it is not worth multiplying.
_MASKED_RATIO = 16
# Unless an input is as large, no more partial sums than these are worth their memory.
_MOST_SUMS = 2**28
# Tiles compute a result about so many times as fast as a dot product of its own does.
_TILED_SPEED_UP = 128


def expose_products(s: Schedule, shapes: Shapes) -> None:
    """Before streams are looked for, since such a product may be the fold of a table."""
    rules = _Rules(s, shapes)
    for rule in (rules.prune, rules.sum_apart, rules.multiply_first):
        rules.for_each(rule)


def regroup_products(s: Schedule, shapes: Shapes) -> None:
    """Before the normal form, whose rules would hide groups, residues and blocks."""
    rules = _Rules(s, shapes)
    for rule in (
        rules.gather,
        rules.distribute,
        rules.split_halves,
        rules.tile_groups,
        rules.split_residues,
        rules.sum_in_blocks,
    ):
        rules.for_each(rule)


def normalize_products(s: Schedule, shapes: Shapes) -> None:
    """After the normal form. Every product that tiles can hold is left with two plain factors."""
    rules = _Rules(s, shapes)
    for rule in (rules.group_terms, rules.flatten, rules.normalize, rules.name_factors):
        rules.for_each(rule)


def wide_formulas(s: Schedule, readers: list[Stage]) -> list[Stage]:
    """The formulas before these stages that can hide a narrow type, or a scale, from them."""
    found: list[Stage] = []
    for stage in (pending := list(readers)):
        for source in (s[tensor] for tensor in s.inputs(stage)):
            is_wide = source.inlined or size_in_bytes(source.tensors[0].dtype) > 2
            if _is_formula(source) and is_wide and source not in pending:
                found += [source] * (not source.inlined)
                pending.append(source)
    return found


def _readers(s: Schedule, stages: list[Stage]) -> list[Stage]:
    tensors = {tensor for each in stages for tensor in each.tensors}
    return [e for e in s.stages if e not in stages and not tensors.isdisjoint(s.inputs(e))]


def _is_shifted_index(subscript: Expr, shapes: Shapes) -> bool:
    rest = subscript - total(loop_variables(subscript))
    return subscript.pure and not loop_variables(shapes.analyzer.simplify(rest))


def _is_formula(stage: Stage) -> bool:
    op = stage.op
    is_plain = isinstance(op, ComputeOp) and not isinstance(op, UpdateOp) and op.reduction is None
    return is_plain and not stage.is_output and stage.scope != "local"


class _Rules:
    def __init__(self, s: Schedule, shapes: Shapes) -> None:
        self._schedule, self._shapes = s, shapes

    def for_each(self, rule: Callable[[Stage], None]) -> None:
        s = self._schedule
        for stage in list(s.stages) if self._shapes.target.has_threads else ():
            op = stage.op
            if not isinstance(op, ComputeOp) or stage.inlined or stage.scope == "local":
                continue
            is_sum = op.reduction and op.reduce_axis and is_builtin(op.reduction, "sum")
            if (is_sum or isinstance(op, UpdateOp)) and not has_loop_steps(stage):
                self._shapes.expect(stage.root_axes, s.definition(stage).expressions())
                if self._shapes.count(stage.root_axes) >= _SMALLEST:
                    with suppress(Unfit):
                        rule(stage)

    def _statement(self, stage: Stage) -> Statement:
        return statement_of(self._schedule, stage, self._shapes.analyzer)

    def _columns(self, statement: Statement) -> Iterator[Axis]:
        """The axes that part its factors in two, each of which serves many results."""
        whole = boxed(statement)
        factors = factors_in(whole.reduction)
        boxes = self._shapes.count(whole.reduction.axes)
        if factors is None or boxes > _MASKED_RATIO * self._shapes.count(statement.op.reduce_axis):
            return
        for axis in reversed(statement.axes):
            sides = sides_of(factors, axis.index)
            if sides and products.has_reuse(sides, statement.axes):
                yield axis

    def _normal(self, statement: Statement) -> tuple[Axis, ComputeOp, OperandType | None] | None:
        """Its column and its normal form, and the type in which tensor cores would take that."""
        for column in self._columns(statement):
            op = Normalizer(statement, column, lambda _: None).operation()
            return column, op, operand_type(Definition(op.formulas, op.reduction), self._shapes)
        return None

    def _kind(self, statement: Statement) -> OperandType | None:
        found = self._normal(statement)
        return found and found[2]

    def prune(self, stage: Stage) -> None:
        """Readers that need a small part of a product, such as its last row, compute just that."""
        s, shapes, size = self._schedule, self._shapes, self._shapes.count(stage.spatial_axes)
        if stage.is_output or isinstance(stage.op, UpdateOp):
            return
        between = [stage]
        while inlined := [each for each in _readers(s, between) if each.inlined]:
            between += inlined
        readers = _readers(s, between)
        if not readers or not all(self._reads_at_most(size // 2, stage, e) for e in readers):
            return
        statement, new = self._statement(stage), NewStages(shapes.analyzer, None)
        for each in readers if [*self._columns(statement)] else ():
            recomputed(self._statement(each), {stage.tensors[0]: statement}, new)
        cost = 0
        for part in map(statement.of, new.ops):
            cost += shapes.count(part.axes) * (1 if [*self._columns(part)] else _TILED_SPEED_UP)
        if 0 < 2 * cost <= size:
            s.recompute([stage], readers)

    def _reads_at_most(self, count: int, product: Stage, reader: Stage) -> bool:
        op = reader.op
        if type(op) is not ComputeOp or op.memory_taken_over or has_loop_steps(reader):
            return False
        statement = self._statement(reader)
        if not is_box(statement) or statement.reduction is not statement.definition.reduction:
            return False
        loads = (
            x for x in loads_in(statement.definition.expressions()) if x.buffer in product.tensors
        )
        used = {var for load in loads for var in load.variables}
        return self._shapes.count(a for a in statement.all_axes if a.index in used) <= count

    def sum_apart(self, stage: Stage) -> None:
        """Where the terms add up products that tensor cores can take, as complex ones do."""
        s = self._schedule
        if isinstance(stage.op, UpdateOp):
            return
        statement = self._statement(stage)
        scaled = products.factored_out(statement)
        if (ops := products.summed_apart(statement.of(scaled[0]) if scaled else statement)) is None:
            return
        whole = [each for each in ops[:-1] if len(each.axis) == len(statement.axes)]
        for each in whole:
            self._shapes.expect([*each.axis, *each.reduce_axis], each.expressions())
        if whole and all(self._kind(statement.of(each)) for each in whole):
            if scaled:
                s.factor_out(stage)
                stage = s.stages[s.stages.index(stage) - 1]
            s.sum_apart(stage)

    def multiply_first(self, stage: Stage) -> None:
        """A sum that is no product as a whole may hold one, as a quadratic form does.

        That takes no fewer multiplications, but tiles can do nearly all of them.
        """
        s, shapes = self._schedule, self._shapes
        if isinstance(stage.op, UpdateOp) or len(stage.root_axes) - len(stage.spatial_axes) < 2:
            return
        statement = self._statement(stage)
        if any(True for _ in self._columns(statement)):
            return
        whole = boxed(statement)
        boxed_statement = statement.of(statement.redefined(whole.formulas, whole.reduction))
        firsts = {
            number: found
            for number, axis in enumerate(whole.reduction.axes)
            if (found := products.first_sum(boxed_statement, axis))
        }
        if not firsts or len(whole.reduction.axes) < len(statement.op.reduce_axis):
            return

        def size(number: int) -> tuple[int, int]:
            _, folded, free = firsts[number]
            return shapes.count([*folded, *free]), shapes.count(free)

        factors, folded, free = firsts[best := min(firsts, key=size)]
        long = [axis for axis in free if shapes.count([axis]) >= HALF_TERMS]
        inputs = (shapes.value(each.element_count) for each in statement.definition.inputs)
        is_small = shapes.count(free) <= max(_MOST_SUMS, *inputs)
        is_dense = shapes.count(whole.reduction.axes) <= _MASKED_RATIO * shapes.count(
            statement.op.reduce_axis
        )
        is_product = shapes.count(folded) >= HALF_TERMS and products.has_reuse(factors, long)
        if is_product and is_small and is_dense:
            if not is_box(statement):
                s.whole_ranges([stage])
            s.sum_first(stage, stage.root_axes[len(stage.spatial_axes) + best])

    def gather(self, stage: Stage) -> None:
        """An update that adds products, as a transposed convolution can be written."""
        statement = self._statement(stage)
        ops = updates.gathered(statement) if isinstance(stage.op, UpdateOp) else None
        if (
            ops
            and len(ops) > 1
            and any(True for _ in term_axes.residue_guards(statement.of(ops[0])))
        ):
            self._schedule.to_gather(stage)

    def distribute(self, stage: Stage) -> None:
        """Where only zero points keep integer factors from being 8 bits wide."""
        if isinstance(stage.op, UpdateOp) or not is_integer(stage.tensors[0].dtype):
            return
        with inlined_on_trial(hidden := wide_formulas(self._schedule, [stage])):
            statement = self._statement(stage)
        if self._kind(statement.of(zero_points.distributed(statement)[-2])):
            for formula in hidden:
                formula.compute_inline()
            self._schedule.distribute(stage)

    def split_halves(self, stage: Stage) -> None:
        """A formula that combines a few parts of one product gets a product for each of them."""
        s, shapes = self._schedule, self._shapes
        if stage.is_output or isinstance(stage.op, UpdateOp):
            return
        between = [stage]
        while len(readers := _readers(s, between)) == 1 and readers[0].inlined:
            between += readers
        if len(readers) != 1 or not isinstance(op := readers[0].op, ComputeOp) or op.reduction:
            return
        if isinstance(op, UpdateOp) or has_loop_steps(readers[0]):
            return
        loads = loads_in(self._statement(readers[0]).definition.formulas)
        parts = [each for each in loads if each.buffer in stage.tensors]
        # Tiles of a part that has a stride could be fetched only from a copy.
        is_plain = all(_is_shifted_index(at, shapes) for each in parts for at in each.args)
        is_once = len(parts) * shapes.count(op.axis) <= shapes.count(stage.spatial_axes)
        is_few = 1 < len(parts) <= MOST_PRODUCTS
        if is_few and is_plain and is_once and self._kind(self._statement(stage)):
            s.recompute([stage], readers)

    def tile_groups(self, stage: Stage) -> None:
        s, shapes, statement = self._schedule, self._shapes, self._statement(stage)
        if scatter := statement.definition.scatter:
            sums = [s[t] for t in statement.definition.inputs if getattr(t.op, "reduce_axis", ())]
            if len(sums) == 1 and scatter.ragged and self._kind(source := self._statement(sums[0])):
                groups.by_range(statement, source, 1)
                for tensor in (e for e in s.inputs(sums[0]) if _is_formula(s[e]) and e.ndim > 1):
                    # Or else it would be stored for all the tiles that any ranges could have.
                    align_rows(s[s.cache_read(tensor, "global", sums)], tensor.ndim - 1, shapes)
                s.tile_groups(stage, _height(shapes.count(scatter.ragged)))
            return
        for axis in statement.op.reduce_axis:
            ops = products.summed_first(statement, axis)
            if ops and groups.chosen_by_data(statement.of(ops[0])):
                s.sum_first(stage, axis)
                return self.tile_groups(s.stages[s.stages.index(stage) - 1])
        for axis in statement.op.reduce_axis if len(statement.op.reduce_axis) > 1 else ():
            # Data chooses a matrix for each of a row's few slots, which then are rows themselves.
            slots = statement.of(_without_sum_over(statement, axis))
            is_chosen = groups.chosen_by_data(slots) and not groups.chosen_by_data(statement)
            grouped = is_chosen and groups.by_chosen_group(slots, _height(0))
            if grouped and self._kind(slots.of(grouped.ops[-2])):
                return self.tile_groups(partial_results(s, stage, axis))
        if (found := groups.chosen_by_data(statement)) is not None:
            tiles = groups.by_chosen_group(statement, _height(0)).ops[-2]
            rows = shapes.count(a for a in statement.axes if a.index in found[0].variables)
            count = shapes.value(found[0].args[1])
            if rows >= count and self._kind(statement.of(tiles)):
                s.tile_groups(stage, _height(rows // max(count, 1)))

    def group_terms(self, stage: Stage) -> None:
        """Where data says which terms go to which result, as in the gradient of experts."""
        s, shapes, statement = self._schedule, self._shapes, self._statement(stage)
        if is_update := isinstance(stage.op, UpdateOp):
            statement = statement.of(grouped_terms.sorted_by_group(statement).ops[-2])
        *_, left, right, _, _, _, _, whole, _, _ = grouped_terms.in_tiles_of_terms(statement, 1)
        rows, *sides = (shapes.count(a) for a in (left.axis[:1], left.axis[1:], right.axis[1:]))
        groups = shapes.count(whole.axis) // max(math.prod(sides), 1)
        kind = operand_type(Definition(whole.formulas, whole.reduction), shapes)
        if not kind or kind.dtype not in HALVES or min(sides) < kind.terms or rows < 8 * groups:
            return
        if is_update:
            s.sort_terms(stage)
            stage = s.stages[s.stages.index(stage) - 1]
        s.tile_terms(stage, _TILE_OF_TERMS)
        end = s.stages.index(stage)
        for factor in s.stages[end - 8 : end - 6]:
            (read,) = s.definition(factor).formulas
            is_whole = read.args == tuple(axis.index for axis in factor.spatial_axes)
            source = s.stage_read_by(read) if isinstance(read, Load) and is_whole else None
            if source and not _is_formula(source) and has_aligned_rows(source.tensors[0], shapes):
                factor.compute_inline()
            else:
                # Or else each group would get a copy of its own.
                align_rows(factor, len(factor.spatial_axes) - 1, shapes)
        for window in s.stages[end - 6 : end - 4]:
            window.compute_inline()

    def split_residues(self, stage: Stage) -> None:
        s = self._schedule
        sources = (s[tensor] for tensor in s.inputs(stage))
        hidden = [each for each in sources if _is_formula(each) and not each.inlined]
        hidden = [each for each in hidden if _has_remainder(s.definition(each))]
        with inlined_on_trial(hidden):
            statement = self._statement(stage)
        if not statement.reduction:
            return
        is_product = self._shapes.count(statement.reduction.axes) > 2 * HALF_TERMS
        has_guard = any(True for _ in term_axes.residue_guards(statement))
        if has_guard or (is_product and term_axes.residue_reads(statement)):
            for formula in hidden:
                formula.compute_inline()
            s.split_residues(stage)

    def sum_in_blocks(self, stage: Stage) -> None:
        """Where scales change from block to block, or tensor cores add too few terms exactly."""
        s, shapes = self._schedule, self._shapes
        if isinstance(stage.op, UpdateOp):
            return
        hidden = wide_formulas(s, [stage])
        with inlined_on_trial(hidden):
            statement = self._statement(stage)
            axis = max(statement.op.reduce_axis, key=lambda each: shapes.count([each]))
            found, divisors = self._normal(statement), list(_divisors(statement, axis))
            kind = found and found[2]
            is_rough = kind and kind.exact_terms and not getattr(s.source, "fast_math", False)
            is_long = shapes.count(statement.op.reduce_axis) > _LONGEST_BLOCK
            is_halved = not (
                kind and found and len(found[1].reduce_axis) == len(statement.op.reduce_axis)
            )
            for summed in statement.op.reduce_axis if is_rough and not is_long else ():
                # Only then is it known that the one block is short enough.
                shapes.fix(summed.extent)
            if not ((is_rough and is_long) or (divisors and is_halved)):
                return
            length = math.gcd(_LONGEST_BLOCK, *map(shapes.value, divisors))
            trial = shapes.trial()
            for each in divisors:
                trial.fix(each)
            statement = statement_of(s, stage, trial.analyzer)
            blocks = statement.of(term_axes.in_blocks(statement, axis, length)[0])
            found = self._normal(blocks)
        if found and found[2] and len(found[1].reduce_axis) == 1 and length % found[2].terms == 0:
            for each in divisors:
                shapes.fix(each)
            for formula in hidden:
                formula.compute_inline()
            shapes.divisor(axis.extent, length)
            s.sum_in_blocks(stage, axis, length)

    def flatten(self, stage: Stage) -> None:
        """Where no reduce axis fills an instruction, as in a convolution of three channels."""
        if isinstance(stage.op, UpdateOp):
            return
        statement = self._statement(stage)
        lengths = [self._shapes.count([axis]) for axis in statement.op.reduce_axis]
        if max(lengths) < HALF_TERMS <= math.prod(lengths) and self._kind(statement):
            for axis in statement.op.reduce_axis:
                self._shapes.fix(axis.extent)
            # A window that keeps its axis is stored once, and not for each place that it covers.
            axes, kept = statement.op.reduce_axis, self._slowest_window(statement)
            rest = [axis for axis in axes if axis is not kept]
            is_enough = kept is not None and self._shapes.count(rest) >= HALF_TERMS
            # Short rows that end in the middle of an instruction are slow to write and to fetch.
            count = self._shapes.count(rest if is_enough else axes)
            multiple = HALF_TERMS if count % HALF_TERMS and count < _TILE_OF_TERMS else 1
            self._schedule.flatten_terms(stage, rest * is_enough, multiple)

    def _slowest_window(self, statement: Statement) -> Axis | None:
        """The first reduce axis in any subscript along which windows overlap."""
        analyzer = self._shapes.analyzer
        for at in (e for load in loads_in(statement.definition.expressions()) for e in load.args):
            for axis in (each for each in statement.op.reduce_axis if each.index in at.variables):
                sums = (linear_in(each.index, at, analyzer) for each in statement.axes)
                if any(each and 0 < each[0] < self._shapes.count([axis]) for each in sums):
                    return axis
        return None

    def normalize(self, stage: Stage) -> None:
        s, shapes = self._schedule, self._shapes
        if isinstance(stage.op, UpdateOp):
            return
        definition = s.definition(stage)
        decoded = self._decoded(stage)
        if _is_plain(definition) and operand_type(definition, shapes) and not decoded:
            return
        hidden = [*wide_formulas(s, [stage]), *(each for each in decoded if not each.inlined)]
        with inlined_on_trial(hidden):
            found = self._normal(self._statement(stage))
        if found and found[2]:
            for each in (each for each in hidden if not each.inlined):
                each.compute_inline()
        elif _is_plain(definition) or not (found := self._normal(self._statement(stage))):
            return
        s.normalize_product(stage, found[0])

    def name_factors(self, stage: Stage) -> None:
        """One that rounds the results of an earlier product can then be that one's epilogue."""
        s, shapes = self._schedule, self._shapes
        definition = s.definition(stage)
        if not operand_type(definition, shapes) or not _is_plain_sum(definition):
            return
        for number, factor in enumerate(factors_of(definition) or ()):
            axes = [axis for axis in stage.root_axes if axis.index in factor.variables]
            is_rounded = not isinstance(factor, Load) and size_in_bytes(factor.dtype) <= 2
            is_in_order = any(x.args == tuple(a.index for a in axes) for x in loads_in([factor]))
            # Other rows have to be padded for the copy engine.
            is_aligned = shapes.count(axes[-1:]) * size_in_bytes(factor.dtype) % VECTOR_BYTES == 0
            fits = is_rounded and is_in_order and is_aligned
            if fits and stages_from_product(s, factor, axes, shapes):
                assume_read(stage, factor, shapes)
                s.cache_factor(stage, number, "global")

    def _decoded(self, stage: Stage) -> list[Stage]:
        """The formulas that widen a large factor which few results need."""
        s, shapes, found = self._schedule, self._shapes, []
        for load in loads_in(s.definition(stage).expressions()):
            source = s.stage_read_by(load)
            uses = shapes.count(a for a in stage.spatial_axes if a.index not in load.variables)
            own = shapes.count(a for a in stage.spatial_axes if a.index in load.variables)
            if _is_formula(source) and uses <= MOST_DECODED_COLUMNS < own:
                inputs = [t for e in (source, *wide_formulas(s, [source])) for t in s.inputs(e)]
                inputs += self._statement(source).definition.inputs
                found += [source] * any(each.dtype not in (*HALVES, "float32") for each in inputs)
        return found


def _has_remainder(definition: Definition) -> bool:
    nodes = post_order(definition.formulas)
    return any(isinstance(node, Op) and node.name == "floormod" for node in nodes)


def _without_sum_over(statement: Statement, axis: Axis) -> ComputeOp:
    reduction = statement.reduction
    if reduction is None or not all(a.start is ZERO and a.extent.pure for a in reduction.axes):
        raise Unfit(statement.name, "it is no reduction over fixed ranges")
    rest = replace(reduction, axes=tuple(a for a in reduction.axes if a.index is not axis.index))
    return statement.new_stage("rf", [axis, *statement.axes], rest.results, rest)[0]


def _height(rows: int) -> int:
    """Of the tiles for groups of about so many rows."""
    return 128 if rows > 96 else 64


def _divisors(statement: Statement, axis: Axis) -> Iterator[Expr]:
    """Those by which the subscripts of scales divide this axis."""
    for load in loads_in(statement.definition.expressions()):
        for node in post_order(load.args):
            if isinstance(node, Op) and node.name == "floordiv" and node.args[0] is axis.index:
                is_packing = (constant_of(node.args[1]) or HALF_TERMS) < HALF_TERMS
                if not is_packing and not loop_variables(node.args[1]) and node.pure:
                    yield node.args[1]


def _is_plain_sum(definition: Definition) -> bool:
    reduction = definition.reduction
    if reduction is None or reduction.condition is not TRUE:
        return False
    return all(
        a.start is ZERO and a.extent.pure and not loop_variables(a.extent) for a in reduction.axes
    )


def _is_plain(definition: Definition) -> bool:
    factors = factors_of(definition)
    are_read = factors is not None and all(isinstance(each, Load) for each in factors)
    return are_read and _is_plain_sum(definition)
