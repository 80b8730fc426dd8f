"""What a rewrite is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tex.arith.analyzer import Analyzer
from tex.ir.expr import TRUE, Call, Expr, Load, Op, Var, apply
from tex.ir.visit import post_order, substitute
from tex.tensor.accesses import guarded_loads
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.numbers.one_value import pinned
from tex.tensor.operations import ComputeOp, Reduction
from tex.tensor.running_values import Stepper
from tex.tensor.subscripts import in_range, inside_axes

# The operations of any new stages, and last the one that takes the place of the old.
Rewritten = list[ComputeOp]


@dataclass(frozen=True)
class Statement:
    """A stage, with the formulas of inlined stages filled in. `analyzer` knows the assumptions."""

    name: str
    op: ComputeOp
    definition: Definition
    analyzer: Analyzer
    # The ranges of the `for` loops whose counters it uses.
    counters: Expr = TRUE

    @property
    def axes(self) -> list[Axis]:
        return self.op.axis

    @property
    def reduction(self) -> Reduction | None:
        """Only one that folds all its terms: no scan, and none with a rank."""
        reduction = self.definition.reduction
        if (
            reduction is None
            or reduction.rank is not None
            or isinstance(reduction.reducer, Stepper)
        ):
            return None
        return reduction if reduction.axes else None

    @property
    def all_axes(self) -> list[Axis]:
        return [*self.axes, *(self.reduction.axes if self.reduction else ())]

    @cached_property
    def inside(self) -> Analyzer:
        """What is known at each element."""
        return inside_axes(self.analyzer, self.axes)

    def of(self, op: ComputeOp) -> Statement:
        """One of the operations that a rewrite of it has given."""
        return Statement(op.name, op, Definition(op.formulas, op.reduction), self.analyzer)

    def redefined(self, formulas: Iterable[Expr], reduction: Reduction | None = None) -> ComputeOp:
        """Its formulas may now be copied to several readers, which all need the same value."""
        return ComputeOp(self.op.name, self.axes, [*map(pinned, formulas)], reduction, self.op.span)

    def finished_from(self, totals: Sequence[Expr]) -> ComputeOp:
        """The stage as a formula, given the results of its reduction."""
        assert self.definition.reduction is not None
        values = dict(zip(self.definition.reduction.results, totals, strict=True))
        return self.redefined(substitute(each, values) for each in self.definition.formulas)

    def new_stage(
        self,
        suffix: str,
        axes: Sequence[Axis],
        formulas: Sequence[Expr],
        reduction: Reduction | None = None,
    ) -> tuple[ComputeOp, list[Expr]]:
        """An operation with a dimension for each of `axes`, and its results at their values."""
        folded = reduction.axes if reduction else ()
        fresh = {axis.index: LoopVar(axis.name) for axis in (*axes, *folded)}
        values: dict[Var, Expr] = {axis.index: fresh[axis.index] for axis in folded}
        values |= {axis.index: axis.start + fresh[axis.index] for axis in axes}
        moved = Definition(tuple(formulas), reduction).mapped(lambda e: substitute(e, values))
        if reduction := moved.reduction:
            renamed = (Axis(fresh[a.index], a.extent, a.kind, a.start) for a in reduction.axes)
            reduction = replace(reduction, axes=tuple(renamed))
        own = [as_dimension(axis, fresh[axis.index], self.analyzer) for axis in axes]
        name, formulas = f"{self.name}.{suffix}", [*map(pinned, moved.formulas)]
        op = ComputeOp(name, own, formulas, reduction, self.op.span)
        return op, [Load(each, [axis.index - axis.start for axis in axes]) for each in op.outputs]


def as_dimension(axis: Axis, index: Var, analyzer: Analyzer) -> Axis:
    """The axis of a new tensor. A reduce axis may have a negative extent, but a tensor may not."""
    extent = axis.extent
    if axis.kind == "reduce" and not analyzer.proves(extent >= 0):
        extent = analyzer.simplify(apply("max", extent, 0))
    return Axis(index, extent, "scan" if axis.kind == "scan" else "spatial")


def is_builtin(reduction: Reduction, *names: str) -> bool:
    return reduction.reducer.builtin and reduction.reducer.name in names


def is_box(statement: Statement) -> bool:
    """Whether no range depends on another axis or on data."""
    bounds = (each for axis in statement.all_axes for each in (axis.start, axis.extent))
    return all(each.pure and not loop_variables(each) for each in bounds)


def is_safe(expr: Expr, analyzer: Analyzer) -> bool:
    """Whether it stays inside its tensors wherever the analyzer's facts hold."""
    nodes = post_order([expr])
    if any(isinstance(n, Call) or (isinstance(n, Op) and n.name == "bounded") for n in nodes):
        return False
    return all(
        analyzer.assuming(guard).proves(in_range(subscript, extent))
        for load, guard, _ in guarded_loads(expr)
        for subscript, extent in zip(load.args, load.buffer.extents, strict=True)
    )


def linear_in(index: Var, expr: Expr, analyzer: Analyzer) -> tuple[int, Expr] | None:
    """c and r such that `expr` is `c * index + r`, with a constant c that is not 0."""
    factor, rest = analyzer.poly(expr).split((index,))
    return (
        (factor.value, analyzer.render(rest))
        if factor.value and index not in rest.variables()
        else None
    )
