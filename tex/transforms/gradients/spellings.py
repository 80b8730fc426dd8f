"""Spells some statements of the forward pass in the way that has the cheapest gradient."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import NARROW_FLOATS, is_float
from tex.ir.expr import Const, Expr, Load, Op, Var
from tex.ir.visit import loads_in, post_order, rewrite
from tex.tensor.axis import loop_variables
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp
from tex.tensor.places import written_at
from tex.tensor.program import in_dependence_order
from tex.tensor.tensor import Tensor
from tex.transforms import reductions, subformulas
from tex.transforms.gradients.sums.contractions import factors_of
from tex.transforms.gradients.values.hazards import stays_in_range
from tex.transforms.replacing import replaced
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin


def respelt(roots: Sequence[Tensor], analyzer: Analyzer) -> list[Tensor]:
    """The same values. What a loop or a recurrence repeats is left as it is."""
    while twins := _twins(roots, analyzer):
        roots = replaced(roots, twins)
    rules: list[Callable[[Statement], Rewritten | None]]
    rules = [_with_named_factors, _as_running_product, _once_for_each_group]
    replacements = {}
    for statement in _float_reductions(roots, analyzer):
        with written_at(statement.op.span):
            found = next(filter(None, (rule(statement) for rule in rules)), None)
        if found and not statement.op.requirements:
            replacements[statement.op.output(0)] = found[-1].output(0)
    return replaced(roots, replacements) if replacements else list(roots)


def _float_reductions(roots: Sequence[Tensor], analyzer: Analyzer) -> Iterator[Statement]:
    ops = in_dependence_order(each.op for each in roots)
    repeated = {each for op in ops for each in op.repeated}
    for op in ops:
        if type(op) is ComputeOp and op.num_outputs == 1 and op not in repeated:
            statement = Statement(op.name, op, Definition(op.formulas, op.reduction), analyzer)
            if statement.reduction and is_float(op.output(0).dtype):
                yield statement


def _twins(roots: Sequence[Tensor], analyzer: Analyzer) -> dict[Tensor, Tensor]:
    """For a reduction that is written twice, the first. A softmax's two maxima then cancel."""
    ops = in_dependence_order(each.op for each in roots)
    kept = {*roots, *(tensor for op in ops for tensor in op.memory_taken_over)}
    firsts: dict[Hashable, Tensor] = {}
    twins = {}
    for statement in _float_reductions(roots, analyzer):
        tensor, meaning = statement.op.output(0), reductions.meaning_of(statement)
        first = tensor if meaning is None or tensor in kept else firsts.setdefault(meaning, tensor)
        if first is not tensor:
            twins[tensor] = first
    return twins


def _with_named_factors(statement: Statement) -> Rewritten | None:
    """A factor of a matrix product that a formula makes with scales or biases gets a stage.

    Their gradients then come from that of the factor, and not each from a product of its own.
    """
    reduction = statement.reduction
    assert reduction is not None
    ops, reads = list[ComputeOp](), dict[Expr, Expr]()
    for factor in map(_before_widening, factors_of(statement.op) or ()):
        axes = [axis for axis in statement.all_axes if axis.index in factor.variables]
        own = replace(statement, op=ComputeOp(statement.name, axes, [factor]))
        if _has_broadcast(factor) and is_box(own) and stays_in_range(factor, own.inside):
            op, (reads[factor],) = statement.new_stage(f"factor{len(ops)}", axes, [factor])
            ops.append(op)
    named = reduction.mapped(lambda each: rewrite(each, lambda node: node, done=dict(reads)))
    return [*ops, statement.redefined(statement.definition.formulas, named)] if ops else None


def _before_widening(factor: Expr) -> Expr:
    is_widened = isinstance(factor, Op) and factor.name == "cast"
    return factor.args[0] if is_widened and factor.args[0].dtype in NARROW_FLOATS else factor


def _has_broadcast(factor: Expr) -> bool:
    """Whether it reads some floats for several of its elements, and has no windows."""
    loads = loads_in([factor])
    if any(len(loop_variables(at)) > 1 for load in loads for at in load.args):
        return False
    indices = loop_variables(factor)
    return any(is_float(x.dtype) and loop_variables(x) < indices for x in loads)


def _as_running_product(statement: Statement) -> Rewritten | None:
    assert statement.reduction is not None
    return reductions.as_scan(statement) if is_builtin(statement.reduction, "prod") else None


def _once_for_each_group(statement: Statement) -> Rewritten | None:
    """As for the maximum of a block, written beside each of the block's elements."""
    for index, size in _quotients(statement):
        for axis in (each for each in statement.axes if each.index is index):
            if is_box(statement) and (ops := subformulas.by_quotient(statement, axis, size)):
                return ops
    return None


def _quotients(statement: Statement) -> Iterator[tuple[Var, Const]]:
    loads: Sequence[Load] = loads_in(statement.definition.expressions())
    for node in post_order(at for load in loads for at in load.args):
        match node:
            case Op("floordiv", (Var() as index, Const() as size)) if size.value > 1:
                yield index, size
