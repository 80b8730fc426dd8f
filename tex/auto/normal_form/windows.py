"""Reductions whose neighbouring results have terms in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tex.auto.normal_form.rules import (
    SHORT,
    Rules,
    divisors,
)
from tex.ir.expr import Const, all_of
from tex.ir.visit import loads_in
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import (
    statement_of,
)
from tex.tensor.axis import Axis
from tex.tensor.numbers.values import Value
from tex.tensor.operations import ComputeOp
from tex.tensor.reducing.regrouping import may_regroup
from tex.transforms import (
    stencils,
    subformulas,
)
from tex.transforms.statements import Statement, is_box, is_builtin

# A smaller window costs less as it is than as two stages.
_SMALLEST_SEPARATED = 25
_COLUMN_HEIGHT, _SHORTEST_ROW = 8, 256


class WindowRules(Rules):
    def separate(self, stage: Stage, statement: Statement) -> bool:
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

    def group(self, stage: Stage, statement: Statement) -> bool:
        """A reduction is taken once for all the results that have the same terms."""
        shapes = self._shapes
        for axis in statement.axes if statement.reduction and is_box(statement) else ():
            is_long = shapes.knows(axis.extent) and shapes.count([axis]) > SHORT
            has_one_place = subformulas.only_place(statement, axis) is not None
            if is_long and (has_one_place or not subformulas.involves(statement, axis)):
                shapes.assume(axis.extent > 0)
                self._schedule.group_dimension(stage, axis, Value(axis.extent))
                self.inline_copy(stage)
                return True
        loads = loads_in(statement.definition.expressions()) if statement.reduction else []
        for axis, base in divisors(loads, statement.axes):
            if not shapes.knows(base) or (count := shapes.value(base)) < 2:
                continue
            trial = shapes.trial()
            trial.fix(base)
            fixed = replace(statement, analyzer=trial.analyzer)
            if subformulas.by_quotient(fixed, axis, Const(count)):
                shapes.fix(base)
                self._schedule.group_dimension(stage, axis, count)
                self.inline_copy(stage)
                return True
        return False

    def merge(self, stage: Stage, statement: Statement) -> bool:
        """As for a window inside the terms of another."""
        for axis in reversed(statement.axes) if statement.reduction and not stage.is_output else ():
            if (along := stencils.slides_along(statement, axis)) is None:
                continue
            rewrite = partial(stencils.merged, along=along, axis=axis)
            if self._applies_unless_empty(rewrite, statement, [along, axis]):
                self._schedule.merge_dimensions(stage, along, axis)
                self.inline_copy(stage)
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

    def fold_columns(self, stage: Stage, statement: Statement) -> bool:
        """A total of windows is first taken down short columns, which makes a stencil of it."""
        s, shapes, reduction = self._schedule, self._shapes, statement.reduction
        if not reduction or not shapes.target.has_threads or not is_box(statement):
            return False
        lengths = [shapes.count([axis]) for axis in reduction.axes]
        is_plane = 2 <= len(lengths) <= 4 and min(lengths[-2:]) >= _COLUMN_HEIGHT**2
        if not is_plane or not is_builtin(reduction, "sum", "max", "min"):
            return False
        sources = (s[tensor] for tensor in statement.definition.inputs)
        if not any(self._is_window(each) and self.users(each) == {stage} for each in sources):
            return False
        for left in range(len(lengths), 1, -1):
            s.rfactor(stage, stage.root_axes[-1 if left == 2 else -left], -1)
            stage = s.stages[s.stages.index(stage) - 1]
        s.rfactor(stage, stage.split(stage.root_axes[-1], factor=_COLUMN_HEIGHT)[0], -2)
        return True

    def fold_rows(self, stage: Stage, statement: Statement) -> bool:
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
        users = [each for x in matrices for each in self.users(s.stage_read_by(x))]
        others = (each.op for user in users for each in (user, *self.users(user)))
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
