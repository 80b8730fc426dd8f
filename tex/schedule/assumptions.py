"""The preconditions of a schedule."""

from __future__ import annotations

from dataclasses import dataclass, field

from tex.errors import Span
from tex.ir.expr import Expr, Var
from tex.ir.function import Requirement
from tex.ir.printer import format_expr
from tex.tensor.tensor import Tensor


@dataclass
class Assumptions:
    """Conditions on sizes and on `Tensor.stride_symbols`, and facts about whole arguments."""

    conditions: list[Requirement] = field(default_factory=list)
    contiguous: dict[Tensor, Span | None] = field(default_factory=dict)
    alignments: dict[Tensor, int] = field(default_factory=dict)

    def add(self, condition: Expr, span: Span | None) -> None:
        message = f"the schedule assumes {format_expr(condition)}"
        self.conditions.append(Requirement(condition, message, span))

    def variables(self) -> set[Var]:
        return {var for each in self.conditions for var in each.condition.variables}
