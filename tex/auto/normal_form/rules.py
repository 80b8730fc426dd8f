"""What the rules of the normal form have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tex.auto.facts.shapes import Shapes
from tex.ir.expr import Const, Expr, Op, equal
from tex.ir.visit import post_order
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.operations import ComputeOp
from tex.transforms import subformulas
from tex.transforms.statements import Rewritten, Statement

# The most terms that are written out: of any reduction, and of one that fills a large table.
SHORT, SHORT_IN_A_TABLE = 4, 7
SMALLEST_TABLE = 2**16
# A larger table is left in separate copies, each of which its reader can compute as it goes.
LARGEST_STORED = 2**28
# A box, which all strategies take, is worth so many times the terms of an exact range.
MASKED_RATIO = 4


class Rules:
    """Each rule takes one step on a stage and says so, or else changes nothing."""

    def __init__(self, s: Schedule, shapes: Shapes, readers: Mapping[Stage, list[Stage]]) -> None:
        self._schedule, self._shapes, self._readers = s, shapes, readers

    def inline_copy(self, stage: Stage) -> None:
        """At once, so that the rules for its readers see what it copies."""
        if self.may_be_inlined(stage):
            stage.compute_inline()

    def may_be_inlined(self, stage: Stage) -> bool:
        readers = [each.op for each in self._readers[stage]]
        is_kept = any(not isinstance(op, ComputeOp) or op.memory_taken_over for op in readers)
        return not (stage.is_output or is_kept)

    def users(self, stage: Stage) -> set[Stage]:
        """Its readers in the program as it was written, or theirs where they are inlined."""
        readers = list(self._readers[stage])
        for reader in readers:
            readers += [
                each for each in self._readers[reader] if reader.inlined and each not in readers
            ]
        return {reader for reader in readers if not reader.inlined}

    def in_digits(self, statement: Statement, axis: Axis, base: Expr) -> Statement | None:
        """The stage that `split_into_digits` would add, if the example is whole runs of `base`."""
        shapes = self._shapes.trial()
        length, count = shapes.value(axis.extent), shapes.value(base)
        if not shapes.knows(base * axis.extent) or not 1 < count <= length or length % count:
            return None
        _assume_digits(axis, base, shapes)
        statement = replace(statement, analyzer=shapes.analyzer)
        ops = subformulas.with_digits(statement, axis, Const(count))
        return statement.of(ops[0]) if ops else None

    def split_into_digits(self, stage: Stage, axis: Axis, base: Expr) -> None:
        _assume_digits(axis, base, self._shapes)
        self._schedule.split_dimension(stage, axis, self._shapes.value(base))
        self.inline_copy(stage)


def _assume_digits(axis: Axis, base: Expr, shapes: Shapes) -> None:
    shapes.fix(base)
    shapes.assume(equal(axis.extent % shapes.value(base), 0))


def terms_in(ops: Rewritten, shapes: Shapes) -> int:
    for op in ops:
        shapes.expect([*op.axis, *op.reduce_axis], op.expressions())
    return sum(shapes.count([*op.axis, *op.reduce_axis]) for op in ops)


def divisors(
    exprs: Sequence[Expr], axes: Sequence[Axis], name: str = "floordiv"
) -> Iterator[tuple[Axis, Expr]]:
    """Each axis that they divide by the operator `name`, with the divisor."""
    for node in post_order(exprs):
        if isinstance(node, Op) and node.name == name and not loop_variables(node.args[1]):
            yield from ((axis, node.args[1]) for axis in axes if axis.index is node.args[0])
