"""A schedule: the stages of a program, and the steps that concern several of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tex.arith.analyzer import Analyzer
from tex.errors import ScheduleError, caller_span
from tex.ir.dtypes import BOOL
from tex.ir.expr import FALSE, Expr, all_of
from tex.ir.printer import format_expr
from tex.schedule.graph import StageGraph, StageKey
from tex.schedule.trace import primitive
from tex.tensor.program import Program
from tex.tensor.tensor import Operation, PlaceholderOp, Tensor
from tex.tensor.values import Operand, Value, as_expr


class Schedule(StageGraph):
    """How to compute a program. `te.create_schedule` makes one.

    `source` is the function that it was made for, if there was one.
    """

    def __init__(
        self, outputs: Sequence[Operation], program: Program | None = None, source: object = None
    ) -> None:
        super().__init__(outputs, program)
        self.source = source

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
        """The size of this name, for use in `assume` and `split`."""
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
        names = [contiguous] if isinstance(contiguous, str | Tensor) else contiguous
        dense = [self._argument(tensor) for tensor in names]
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
        sizes = self.program.signature.sizes if self.program else ()
        if Analyzer(sizes).assuming(earlier).simplify(fact) is FALSE:
            raise ScheduleError(f"assume: {format_expr(fact)} can never hold", self.trace.span)
        return fact
