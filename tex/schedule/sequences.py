"""The steps of a schedule for sorts, recurrences and loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tex.errors import ScheduleError
from tex.ir.expr import FALSE, ZERO, Expr, Load
from tex.ir.visit import replace_loads
from tex.schedule.graph import StageGraph, StageKey, readers_of
from tex.schedule.stage import Stage
from tex.schedule.state import Sort
from tex.schedule.steps.expanded_loops import expanded
from tex.schedule.steps.folded_loops import body_of, loop_as_stages
from tex.schedule.steps.recurrences import composed, one_row, only_row_read
from tex.schedule.steps.sorts import (
    Ranking,
    have_one_order,
    limits_of,
    ranking_of,
    sorted_apart,
    unfit_shape,
)
from tex.schedule.trace import primitive
from tex.schedule.versions import loops_of_stages
from tex.tensor.loops import LoopOp
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import Tensor


class SequenceSteps(StageGraph):
    """Each of them defines stages anew, so it comes before the steps on their loops."""

    @primitive
    def sort(
        self,
        tensors: StageKey | Sequence[StageKey],
        method: str,
        threads: int = 0,
        items: int = 1,
        pieces: int = 1,
    ) -> None:
        """Computes stages that have a `rank` among the same terms from one sort of each row.

        `threads` share a row, and each holds `items` terms at a time. Without threads it runs on
        the CPU. A "filter" can cut each row into `pieces` first.
        """
        keys = tensors if isinstance(tensors, list | tuple) else [tensors]
        stages = list(dict.fromkeys(self[key] for key in keys))  # type: ignore[index]
        if not stages:
            raise ScheduleError("sort: name at least one stage", self.trace.span)
        rankings = [self._ranking("sort", stage) for stage in stages]
        loops = loops_of_stages(self)
        for stage, ranking in zip(stages, rankings, strict=True):
            if not ranking.is_direct:
                reason = "its rank is neither one of its axes nor the same all along a row"
                raise stage.refusal("sort", reason, "sort the stage that cache_sorted adds")
            is_alike = have_one_order(stages[0], stage, [rankings[0], ranking])
            can_join = is_alike and ranking.rank.pure and loops.get(stage) == loops.get(stages[0])
            if len(stages) > 1 and not can_join:
                reason = f"it does not ask for fixed ranks among the terms of {stages[0].name}"
                raise stage.refusal("sort", reason, "give it a sort of its own")
        sort = Sort(tuple(stages), method, threads, items, pieces)
        if problem := unfit_shape(sort):
            raise stages[0].refusal("sort", problem)
        for condition, reason in limits_of(sort, rankings):
            if condition is FALSE:
                raise stages[0].refusal("sort", reason, "use more threads, or another method")
        for condition, _ in limits_of(sort, rankings):
            if condition.variables:
                self.assumptions.add(condition, self.trace.span)
        for stage in stages:
            stage.sort = sort
            stage.note("sort")

    @primitive
    def cache_sorted(self, tensor: StageKey) -> Tensor:
        """Adds a stage with the first places of each row in order, from which this one picks.

        Y[q] = min[k](X[k], rank=at[q])   ->   Y.sorted[r] = min[k](X[k], rank=r)
                                               Y[q] = Y.sorted[at[q]]
        """
        stage = self[tensor]
        ranking = self._ranking("cache_sorted", stage)
        first, rest = sorted_apart(stage, ranking, self.definition(stage).formulas[0])
        self._insert(first, self.stages.index(stage))
        self._redefine(stage, rest)
        return first.output(0)

    @primitive
    def compose_steps(self, tensor: StageKey) -> None:
        """Makes a linear recurrence a scan of maps, whose axis threads and blocks can share.

        H[t] = a[t] * H[t - 1] + b[t]   ->   (A, H)[t] = the maps (a, b) up to t, composed
        """
        stage = self._untouched("compose_steps", tensor)
        if (op := composed(stage, self.definition(stage))) is None:
            reason = "it is no recurrence of 32 or 64 bits that is linear in up to three rows"
            raise stage.refusal("compose_steps", reason)
        self._redefine(stage, op)

    @primitive
    def cache_row(self, tensor: StageKey, reader: StageKey) -> Tensor:
        """Gives a reader of one row of a recurrence a stage that computes only that row.

        last[i] = H[L - 1, i]   ->   H.row[i] = the steps of H[t, i] for t < L;  last[i] = H.row[i]
        """
        source, user = self._untouched("cache_row", tensor), self[reader]
        if (row := only_row_read(self, source, user)) is None:
            reason = f"it is no recurrence of which {user.name} reads one row that sizes decide"
            raise source.refusal("cache_row", reason)
        op = one_row(source, self.definition(source), row)
        self._insert(op, self.stages.index(source) + 1)
        kept = [axis.kind != "scan" for axis in source.spatial_axes]

        def redirected(load: Load) -> Expr:
            if load.buffer not in source.tensors:
                return load
            subscripts = (each for each, is_kept in zip(load.args, kept) if is_kept)
            return Load(op.output(self.tensor_read_by(load).value_index), subscripts)

        user.definition = self.definition(user).mapped(lambda e: replace_loads(e, redirected))
        is_read = any(readers_of(self, each) for each in source.tensors)
        if not is_read and not source.is_output:
            self._remove(source)
        return op.output(0)

    @primitive
    def fold_loop(self, loop: StageKey) -> None:
        """Makes one stage of a `for` loop in which no element needs another.

        If they need each other only along a few short last dimensions, the stage `for.t.steps`
        carries all those values together.

        for t < n { Z[i] = f(Z[i]) }   ->   for each i:  z = Z[i];  for t < n: z = f(z)
        """
        stage = self[loop]
        if (ops := loop_as_stages(self, stage, self._with_assumptions())) is None:
            reason = (
                "it is no loop of formulas in which each element needs only its own last value,"
                " or those in a few last dimensions of constant length"
            )
            raise stage.refusal("fold_loop", reason)
        assert isinstance(stage.op, LoopOp)
        for inner in body_of(self, stage.op):
            self._remove(inner)
        self._replace(stage, ops)

    @primitive
    def expand_loop(self, loop: StageKey) -> None:
        """Gives the stages of a `for` loop an axis in place of the counter, and leaves it empty.

        for t < n { h[i] = f(h[i], X[i, t]);  Y[i, t] = h[i] }
        ->   H[i, t] = f(H[i, t - 1] if t > 0 else h[i], X[i, t]);  Y[i, t] = H[i, t]
        """
        stage = self[loop]
        if (expansion := expanded(self, stage, self._with_assumptions())) is None:
            reason = "it is no outermost loop in which an element needs only its own earlier values"
            raise stage.refusal("expand_loop", reason)
        op, position = stage.op, self.stages.index(stage)
        assert isinstance(op, LoopOp)
        body = body_of(self, op)
        added = [self._insert(new, position + n) for n, new in enumerate(expansion.ops)]
        kept = [n for n, tensor in enumerate(stage.tensors) if self._is_needed_as_such(tensor)]
        for n, (old, new) in enumerate(zip(stage.tensors, expansion.results, strict=True)):
            if n not in kept:
                self._redirect(readers_of(self, old), old, partial(Load, new))
        # A tensor cannot leave its stage, so a loop of no iterations hands these results on.
        init, states, results = (
            [each[n] for n in kept] for each in (expansion.results, op.states, stage.tensors)
        )
        for each in (*body, *([] if kept else [stage])):
            if each.tensors[0] not in states:
                self._remove(each)
        if kept:
            stage.redefine(LoopOp(op.name, op.counter, ZERO, init, states, states, op.span))
            stage.tensors, self._by_op[stage.op] = tuple(results), stage
        for each in reversed([*dict.fromkeys(self[tensor] for tensor in op.init), *added]):
            is_unread = not any(readers_of(self, tensor) for tensor in each.tensors)
            if is_unread and not each.is_output and type(each.op) is ComputeOp:
                self._remove(each)

    def _is_needed_as_such(self, tensor: Tensor) -> bool:
        """Whether it is a result of the program, or has a reader that is no plain statement."""
        is_result = tensor in self.program.outputs if self.program else self[tensor].is_output
        return is_result or any(
            type(each.op) is not ComputeOp
            for each in self.stages
            if tensor in (*self.inputs(each), *each.op.memory_taken_over)
        )

    def _untouched(self, step: str, key: StageKey) -> Stage:
        stage = self[key]
        if not isinstance(stage.op, ComputeOp):
            raise stage.refusal(step, "it has no formula")
        if stage.relations or stage.bindings or stage.kinds or stage.sort:
            raise stage.refusal(step, "its loops start afresh", f"take the step {step} first")
        return stage

    def _ranking(self, step: str, key: StageKey) -> Ranking:
        stage = self._untouched(step, key)
        if (ranking := ranking_of(stage, self.definition(stage))) is None:
            raise stage.refusal(step, "it has no `rank` among terms whose number sizes decide")
        return ranking
