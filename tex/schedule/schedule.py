"""A schedule: the stages of a program, and the steps that concern several of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from tex.arith.analyzer import Analyzer
from tex.errors import ScheduleError, caller_span, warn
from tex.highlight.display import for_notebook
from tex.ir.dtypes import BOOL
from tex.ir.expr import FALSE, Const, Expr, Load, all_of
from tex.ir.printer import format_expr
from tex.ir.tiles.wmma import ACCUMULATOR
from tex.ir.visit import substitute
from tex.schedule.display import format_stages
from tex.schedule.graph import StageKey
from tex.schedule.groups import StageGroup
from tex.schedule.sequences import SequenceSteps
from tex.schedule.stage import Stage
from tex.schedule.steps.derived_stages import can_widen, copy_of, factored, widened, written_through
from tex.schedule.steps.duplicates import comparing_stage
from tex.schedule.steps.exponentials import find_peak, merged
from tex.schedule.steps.factors import factor_apart
from tex.schedule.steps.pieces import PieceSteps
from tex.schedule.steps.tile_rewrites import TileRewriteSteps
from tex.schedule.trace import primitive
from tex.tensor.axis import Axis
from tex.tensor.numbers.values import Operand, Value, as_expr
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.program import Program
from tex.tensor.tensor import Operation, PlaceholderOp, Tensor


class Schedule(TileRewriteSteps, SequenceSteps, PieceSteps):
    """How to compute a program. `te.create_schedule` makes one.

    `source` is the function that it was made for, if there was one.
    """

    def __init__(
        self, outputs: Sequence[Operation], program: Program | None = None, source: object = None
    ) -> None:
        super().__init__(outputs, program)
        self.source = source

    def __str__(self) -> str:
        return format_stages(self.stages, self._analyzer())

    def _repr_html_(self) -> str:
        return for_notebook(str(self), "schedule")

    def _analyzer(self) -> Analyzer:
        return Analyzer(self.program.signature.sizes if self.program else ())

    def normalize(self) -> Schedule:
        """The schedule itself: it is always ready to be lowered."""
        return self

    def script(self) -> str:
        """Python source that defines `schedule(fn)`, which repeats the steps taken so far."""
        return self.trace.script()

    def copy(self) -> Schedule:
        """The same steps, in a schedule that later steps on this one do not change."""
        schedule = Schedule(self.outputs, self.program, self.source)
        self.trace.repeat_on(schedule)
        return schedule

    def replayed(self, program: Program, source: object = None) -> Schedule:
        """The same steps on a program with the same stages, such as one of other types."""
        ops = list(dict.fromkeys(tensor.op for tensor in program.outputs))
        schedule = Schedule(ops, program, source)
        self.trace.repeat_on(schedule)
        return schedule

    def size(self, name: str) -> Value:
        """The size of this name, for use in `assume` and `split`. A fixed one is its number."""
        if self.program and name in self.program.fixed_sizes:
            return Value(Const(int(self.program.fixed_sizes[name])), scalar=True)
        return Value(self._size_named(name), scalar=True)

    def stride(self, tensor: StageKey, dim: int) -> Value:
        """The stride, in elements, of the array that is passed for `tensor`; for `assume`."""
        symbols = self._argument(tensor).stride_symbols
        if not isinstance(dim, int) or not -len(symbols) <= dim < len(symbols):
            name = self.tensor(tensor).name
            raise ScheduleError(f"{name} has no dimension {dim!r}", caller_span())
        return Value(symbols[dim], scalar=True)

    def constrains_strides(self, tensor: Tensor) -> bool:
        """Whether an assumption speaks of the strides of `tensor`."""
        return not self.assumptions.variables().isdisjoint(tensor.stride_symbols)

    @primitive
    def assume(
        self,
        *conditions: Operand,
        contiguous: Sequence[StageKey] = (),
        aligned: Mapping[StageKey, int] | None = None,
    ) -> None:
        """States preconditions. Proofs use them, and every call checks them.

        s.assume(s.size("N") % 4 == 0, s.size("N") <= 4096, s.stride("A", 1) == 1)
        s.assume(contiguous=["A"], aligned={"A": 16})
        """
        facts = [self._precondition(condition) for condition in conditions]
        dense = [self._argument(tensor) for tensor in _listed(contiguous)]
        alignments = {self._argument(key): count for key, count in (aligned or {}).items()}
        for tensor, count in alignments.items():
            if not isinstance(count, int) or count < 1 or count & (count - 1):
                raise ScheduleError(
                    f"assume: the alignment of {tensor.name} must be a power of two, not {count!r}",
                    self.trace.span,
                )
        for fact in facts:
            self.assumptions.add(fact, self.trace.span)
        self.assumptions.contiguous |= dict.fromkeys(dense, self.trace.span)
        self.assumptions.alignments |= alignments

    @primitive
    def cache_read(
        self, tensor: StageKey, scope: str, readers: StageKey | Sequence[StageKey]
    ) -> Tensor:
        """Adds a copy of `tensor` in the memory `scope`, which `readers` then read instead.

        C[i] = A[i] * 2   ->   A.shared[ax0] = A[ax0];  C[i] = A.shared[i] * 2
        """
        source, cached = self[tensor], self.tensor(tensor)
        memory = source.checked_scope("cache_read", scope)
        stages = self._readers_of("cache_read", cached, readers)
        op = copy_of(cached, f"{self._tensor_names[cached]}.{scope}", source)
        cache = self._insert(op, self.stages.index(source) + 1)
        cache.scope = memory
        cache.note("set_scope")

        self._redirect(stages, cached, lambda place: Load(op.outputs[0], place))
        return op.outputs[0]

    @primitive
    def cache_factor(self, tensor: StageKey, number: int, scope: str) -> Tensor:
        """Makes a stage of the first (0) or second (1) factor of a sum of products.

        It has a dimension for each axis that the factor depends on, as in an im2col.

        Y[i] = sum[r](X[2 * i + r] * W[r])   ->   Y.factor0[i, r] = X[2 * i + r]
                                                  Y[i] = sum[r](Y.factor0[i, r] * W[r])
        """
        stage = self[tensor]
        memory = stage.checked_scope("cache_factor", scope)
        if not isinstance(stage.op, ComputeOp):
            raise stage.refusal("cache_factor", "it has no formula")
        name = f"{stage.name}.factor{number}"
        known = self._with_assumptions()
        op, rest = factor_apart(stage, self.definition(stage), number, name, known)
        cache = self._insert(op, self.stages.index(stage))
        stage.definition, cache.scope = rest, memory
        cache.note("set_scope")
        return op.outputs[0]

    @primitive
    def cache_write(
        self, tensor: StageKey | list[StageKey], scope: str, rounded: bool = False
    ) -> Tensor | list[Tensor]:
        """Moves the work into a new stage in the memory `scope`, which this one then copies.

        The new stage has a dimension for each spatial loop so far, and is not rounded to 16 bits
        unless `rounded`. This stage's loops start afresh.

        B[i] = sum[k](A[i, k])   ->   B.local[i.c] = sum[k](A[i.c, k]);  B[i] = B.local[i]
        """
        keys = _listed(tensor)
        if len({self[key] for key in keys}) != 1:
            raise ScheduleError("cache_write: give the results of one stage", self.trace.span)
        stage = self[keys[0]]
        memory = stage.checked_scope("cache_write", scope)
        self._check_rewritable("cache_write", stage)
        folding = [each for each in stage.relations if each.made[0].kind != "spatial"]
        if folding:
            name = folding[0].consumed[0].name
            reason = f"the axis {name} moves to the new stage, but was split or fused"
            raise stage.refusal("cache_write", reason, "take that step on the new stage")
        # An intrinsic for 16-bit sums is declared on 16-bit fragments.
        name, rounded = f"{stage.name}.{scope}", rounded or scope == ACCUMULATOR
        op, rest = written_through(stage, self.definition(stage), name, self._analyzer(), rounded)
        cache = self._split_off(stage, op, rest)
        cache.scope = memory
        cache.note("set_scope")
        found = [op.outputs[self.tensor(key).value_index] for key in keys]
        return found if isinstance(tensor, list | tuple) else found[0]

    @primitive
    def rfactor(self, tensor: StageKey, axis: Axis, factor_axis: int = 0) -> Tensor | list[Tensor]:
        """Makes a reduce axis a dimension of a new stage of partial results.

        `factor_axis` is the place of that dimension. This stage's loops start afresh.

        B = sum[a, b](A[a, b])   ->   B.rf[a] = sum[b](A[a, b]);  B = sum[a.v](B.rf[a.v])
        """
        stage = self[tensor]
        self._check_rewritable("rfactor", stage)
        stage.leaf_position("rfactor", axis)
        if axis.kind != "reduce":
            raise stage.refusal("rfactor", f"the axis {axis.name} is no reduce axis")
        rank = len(stage.spatial_axes) + 1
        if not isinstance(factor_axis, int) or not -rank <= factor_axis < rank:
            reason = f"the axis {axis.name} cannot be dimension {factor_axis!r} of {rank}"
            raise stage.refusal("rfactor", reason)
        stage.check_rearranging("rfactor", axis, regroups=True)
        definition, name = self.definition(stage), f"{stage.name}.rf"
        known = self._analyzer(), self._with_assumptions()
        op, rest = factored(stage, definition, axis, factor_axis % rank, name, *known)
        self._split_off(stage, op, rest)
        return op.outputs[0] if len(stage.tensors) == 1 else list(op.outputs)

    @primitive
    def widen(self, tensor: StageKey) -> Tensor:
        """Moves an update with `+=` on float32 into new stages, which add its terms in float64.

        This stage then rounds the sums, and its loops start afresh.

        H[b[i]] += X[i]   ->   H.start = f64(H);  H.wide[b[i]] += f64(X[i]);  H = f32(H.wide)
        """
        stage = self[tensor]
        if not can_widen(stage.op):
            raise stage.refusal("widen", "it is no update with += on float32")
        if stage.relations or stage.bindings or stage.kinds or stage.privatized:
            hint = "take the other steps on the new stage"
            raise stage.refusal("widen", "its loops start afresh, so they would be lost", hint)
        start, wide, definition, rest = widened(stage, self.definition(stage))
        self._insert(start, self.stages.index(stage))
        self._split_off(stage, wide, rest).definition = definition
        return wide.outputs[0]

    def create_group(
        self,
        outputs: StageKey | Sequence[StageKey],
        inputs: StageKey | Sequence[StageKey],
        include_inputs: bool = False,
    ) -> StageGroup:
        """The stages on the ways from `inputs` to `outputs`, for one step to place them all."""
        sources = {self[key] for key in _listed(inputs)}
        needed = {self[key] for key in _listed(outputs)}
        for stage in reversed(self.stages):
            if stage in needed and stage not in sources:
                needed.update(self[tensor] for tensor in self.inputs(stage))
        reached = set(sources)
        for stage in self.stages:
            if any(self[tensor] in reached for tensor in self.inputs(stage)):
                reached.add(stage)
        members = (needed & reached) - (set() if include_inputs else sources)
        return StageGroup([s for s in self.stages if s in members and isinstance(s.op, ComputeOp)])

    @primitive
    def inline_into(self, tensor: StageKey, readers: StageKey | Sequence[StageKey]) -> None:
        """Gives `readers` the formula of `tensor`. Other stages, and the caller, still read it.

        B[i] = A[i] + 1;  C[i] = B[i] * 2   ->   B[i] = A[i] + 1;  C[i] = (A[i] + 1) * 2
        """
        source, read = self[tensor], self.tensor(tensor)
        definition = self.definition(source) if isinstance(source.op, ComputeOp) else None
        if definition is None or definition.reduction or definition.scatter:
            raise source.refusal("inline_into", "only a plain formula can be inlined")
        formula, axes = (
            definition.formulas[read.value_index],
            [a.index for a in source.spatial_axes],
        )
        stages = self._readers_of("inline_into", read, readers)
        self._redirect(
            stages, read, lambda at: substitute(formula, dict(zip(axes, at, strict=True)))
        )

    @primitive
    def duplicate(self, tensor: StageKey, readers: StageKey | Sequence[StageKey]) -> Tensor:
        """Gives `readers` the stage `S.copy`, which computes the same and has its own schedule.

        S[i] = sum[k](A[i, k]);  C[i] = S[i] * 2   ->   S.copy[i] = sum[k](A[i, k]);  C reads that
        """
        source, read = self[tensor], self.tensor(tensor)
        statement = self._rewritable("duplicate", source)
        definition = statement.definition
        if definition.scatter or (definition.reduction and not statement.reduction):
            raise source.refusal("duplicate", "it is an update, a scan or a sort")
        if statement.reduction and (comparing := comparing_stage(self, source)):
            reason = f"{comparing.name} compares its values, which two copies could round apart"
            raise source.refusal("duplicate", reason)
        stages = self._readers_of("duplicate", read, readers)
        op, _ = statement.new_stage(
            "copy", statement.axes, definition.formulas, statement.reduction
        )
        self._insert(op, self.stages.index(source) + 1)
        self._redirect(stages, read, lambda at: Load(op.output(read.value_index), at))
        return op.output(read.value_index)

    @primitive
    def merge_exponentials(self, tensor: StageKey) -> None:
        """Finds a maximum and its sum of exponentials in one pass, rescaling the sum as it goes.

        The new stage is `S.online`; the two old ones become formulas, and their loops start afresh.

        P = max[k](X[k]);  S = sum[k](exp(X[k] - P))   ->   (P, S) = one reduction over k
        """
        total = self[tensor]
        self._check_rewritable("merge_exponentials", total)
        if (peak := find_peak(self, total, self._analyzer())) is None:
            raise total.refusal(
                "merge_exponentials",
                "it is not sum[k](exp(x - peak)) with peak = max[k](x), and with no loop split yet",
                "inline the stages in between first",
            )
        self._check_rewritable("merge_exponentials", peak)
        both, greatest, rest = merged(self, total, peak)
        self._split_off(peak, both, greatest)
        self._redefine(total, rest)

    def _readers_of(
        self, step: str, cached: Tensor, readers: StageKey | Sequence[StageKey]
    ) -> list[Stage]:
        stages = [self[reader] for reader in _listed(readers)]
        for reader in stages:
            if not isinstance(reader.op, ComputeOp) or cached not in self.definition(reader).inputs:
                actual = [each.name for each in self.stages if cached in self.inputs(each)]
                raise self[cached].refusal(
                    step,
                    f"{reader.name} has no formula that reads {cached.name}",
                    f"it is read by {', '.join(actual) or 'no stage'}",
                )
        return stages

    def _split_off(self, stage: Stage, first: ComputeOp, rest: ComputeOp) -> Stage:
        for axis, kind in stage.kinds.items():
            hint = "vectorize and unroll after this step"
            warn(
                f"the loops of {stage.name} start afresh, so {axis.name} is no longer {kind}",
                self.trace.span,
                hint,
            )
        added = self._insert(first, self.stages.index(stage))
        self._redefine(stage, rest)
        return added

    def _check_rewritable(self, step: str, stage: Stage) -> None:
        if not isinstance(stage.op, ComputeOp) or isinstance(stage.op, UpdateOp):
            raise stage.refusal(step, "it has no formula that another stage could take over")
        if (stage.inlined and step != "cache_write") or stage.recomputed:
            raise stage.refusal(step, "it is inlined", f"inline it after {step}")
        if stage.async_copy is not None:
            raise stage.refusal(step, "it is an asynchronous copy", f"use copy_with after {step}")
        if marked := [*stage.bindings, *(axis for _, axis in stage.hinted_axes)]:
            raise stage.refusal(
                step,
                f"its loops start afresh, so the mark on the axis {marked[0].name} would be lost",
                f"bind, vectorize and unroll after {step}",
            )

    def _argument(self, key: StageKey) -> Tensor:
        stage = self[key]
        if not stage.is_output and not isinstance(stage.op, PlaceholderOp):
            raise ScheduleError(
                f"{stage.name} is no input or output, so tex chooses its layout", caller_span()
            )
        return self.tensor(key)

    def _precondition(self, condition: object) -> Expr:
        fact = as_expr(condition) if isinstance(condition, Operand) else None
        if fact is None or fact.dtype != BOOL or not all(map(self._describe, fact.variables)):
            raise ScheduleError(
                f"assume: expected a condition on sizes and strides, but got {condition!r}",
                self.trace.span,
                'write it as s.size("N") % 4 == 0',
            )
        earlier = all_of(each.condition for each in self.assumptions.conditions)
        if self._analyzer().assuming(earlier).simplify(fact) is FALSE:
            raise ScheduleError(f"assume: {format_expr(fact)} can never hold", self.trace.span)
        return fact


def _listed(keys: StageKey | Sequence[StageKey]) -> list[StageKey]:
    return list(keys) if isinstance(keys, list | tuple) else [cast(StageKey, keys)]
