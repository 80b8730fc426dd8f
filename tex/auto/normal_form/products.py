"""Sums of products: their order, their scales, and the digits of their axes."""

from __future__ import annotations

from collections.abc import Mapping

from tex.auto.facts.shapes import Shapes
from tex.auto.normal_form.rules import (
    LARGEST_STORED,
    Rules,
    divisors,
)
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.operations import ComputeOp
from tex.transforms import (
    products,
)
from tex.transforms.statements import Statement

# Tiles take a term of a matrix product at least so many times as fast as a plain loop does.
_TILED_SPEED_UP, _FEWEST_TILED_TERMS = 4, 16


class ProductRules(Rules):
    def __init__(self, s: Schedule, shapes: Shapes, readers: Mapping[Stage, list[Stage]]) -> None:
        super().__init__(s, shapes, readers)
        # The stages that `split_dimension` has added, and the formulas that it has left.
        self._with_digits: set[Stage] = set()
        self._views: set[Stage] = set()

    def sum_first(self, stage: Stage, statement: Statement) -> bool:
        """The smallest sum first, if that saves most of the products or lets tiles take them."""
        shapes, sizes = self._shapes, {}
        for axis in stage.op.reduce_axis if isinstance(stage.op, ComputeOp) else ():
            if (found := products.first_sum(statement, axis)) is not None:
                _, folded, free = found
                rest = (each for each in statement.all_axes if each not in set(folded))
                terms, results = shapes.count(folded), shapes.count(free)
                is_tiled = terms >= _FEWEST_TILED_TERMS and results <= LARGEST_STORED
                if is_tiled and products.hides_product(statement, axis):
                    terms //= _TILED_SPEED_UP
                sizes[axis] = terms * results + shapes.count(rest)
        best = min(sizes, key=sizes.__getitem__, default=None)
        if best is None or 2 * sizes[best] >= shapes.count(statement.all_axes):
            return False
        self._schedule.sum_first(stage, best)
        return True

    def factor_out(self, stage: Stage, statement: Statement) -> bool:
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

    def split_digits(self, stage: Stage, statement: Statement) -> bool:
        """A product that reads a factor at `h // G` is G times as wide, in a smaller batch.

        Stages that read the digits of such a product are split likewise.
        """
        s, term = self._schedule, products.term_of(statement)
        is_product = term is not None and len(term.factors) > 1 and len(statement.axes) > 1
        if stage in self._views or (stage.is_output and not statement.reduction):
            return False
        loads = loads_in(statement.definition.expressions())
        # A load that follows every axis is used once, so that no tile could share it.
        indices = {axis.index for axis in statement.all_axes}
        if statement.reduction and any(indices <= set(load.args) for load in loads):
            return False
        loads = [x for x in loads if is_product or s.stage_read_by(x) in self._with_digits]
        for axis, base in divisors(loads, statement.axes):
            if self.in_digits(statement, axis, base):
                self.split_into_digits(stage, axis, base)
                self._views.add(stage)
                self._with_digits.add(s.stages[s.stages.index(stage) - 1])
                return True
        return False
