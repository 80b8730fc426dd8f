"""Spells some statements of the forward pass in the way that has the cheapest gradient."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import NARROW_FLOATS, is_float
from tex.ir.expr import TRUE, ZERO, Const, Expr, Load, Op, Var
from tex.ir.visit import loads_in, post_order, rewrite, substitute
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.places import written_at
from tex.tensor.program import in_dependence_order
from tex.tensor.ranges import same_extent
from tex.tensor.reducing.folds import builtin_reducer, reduction_of
from tex.tensor.subscripts import inside_axes
from tex.tensor.tensor import Tensor
from tex.transforms import prefixes, reductions, subformulas
from tex.transforms.gradients.sums.contractions import factors_of
from tex.transforms.gradients.values.hazards import stays_in_range
from tex.transforms.replacing import replaced
from tex.transforms.statements import Rewritten, Statement, is_box, is_builtin
from tex.transforms.updates import is_filled_with


def respelt(roots: Sequence[Tensor], analyzer: Analyzer) -> list[Tensor]:
    """The same values. What a loop or a recurrence repeats is left as it is."""
    while twins := _twins(roots, analyzer):
        roots = replaced(roots, twins)
    roots = _rewritten(roots, analyzer, [_with_terms_written_out, _as_sum])
    rules = [_with_named_factors, _as_running_product, _once_for_each_group]
    return _rewritten(roots, analyzer, rules, lambda each: each.reduction is not None)


def _rewritten(
    roots: Sequence[Tensor],
    analyzer: Analyzer,
    rules: Sequence[Callable[[Statement], Rewritten | None]],
    is_wanted: Callable[[Statement], bool] = lambda statement: True,
) -> list[Tensor]:
    """Each statement takes the first rule that applies to it."""
    replacements = {}
    for statement in filter(is_wanted, _float_statements(roots, analyzer)):
        with written_at(statement.op.span):
            found = next(filter(None, (rule(statement) for rule in rules)), None)
        if found and not statement.op.requirements:
            replacements[statement.op.output(0)] = found[-1].output(0)
    return replaced(roots, replacements) if replacements else list(roots)


def _float_statements(roots: Sequence[Tensor], analyzer: Analyzer) -> Iterator[Statement]:
    ops = in_dependence_order(each.op for each in roots)
    repeated = {each for op in ops for each in op.repeated}
    for op in ops:
        is_plain = op.num_outputs == 1 and op not in repeated and is_float(op.outputs[0].dtype)
        if is_plain and isinstance(op, ComputeOp):
            yield Statement(op.name, op, Definition(op.formulas, op.reduction), analyzer)


def _twins(roots: Sequence[Tensor], analyzer: Analyzer) -> dict[Tensor, Tensor]:
    """For a reduction that is written twice, the first. A softmax's two maxima then cancel."""
    ops = in_dependence_order(each.op for each in roots)
    kept = {*roots, *(tensor for op in ops for tensor in op.memory_taken_over)}
    firsts: dict[Hashable, Tensor] = {}
    twins = {}
    for statement in _float_statements(roots, analyzer):
        tensor, meaning = statement.op.output(0), reductions.meaning_of(statement)
        first = tensor if meaning is None or tensor in kept else firsts.setdefault(meaning, tensor)
        if first is not tensor:
            twins[tensor] = first
    return twins


def _with_terms_written_out(statement: Statement) -> Rewritten | None:
    """A matrix product whose terms are the elements of another statement."""
    if (reduction := statement.reduction) is None or not isinstance(
        term := reduction.sources[0], Load
    ):
        return None
    source = term.buffer.op if isinstance(term.buffer, Tensor) else None
    if type(source) is not ComputeOp or source.reduction or source.num_outputs > 1:
        return None
    if not stays_in_range(term, inside_axes(statement.analyzer, statement.all_axes)):
        return None
    places: dict[Var, Expr] = {a.index: at for a, at in zip(source.axis, term.args, strict=True)}
    written = replace(reduction, sources=(substitute(source.formulas[0], places),))
    op = statement.redefined(statement.definition.formulas, written)
    return [op] if factors_of(op) is not None else None


def _as_sum(statement: Statement) -> Rewritten | None:
    """A sum that `+=` adds to a whole tensor, term by term."""
    op = statement.op
    if not isinstance(op, UpdateOp) or op.mode != "add" or op.condition is not TRUE:
        return None
    own: dict[Expr, Axis] = {axis.index: axis for axis in op.axis}
    axes = [own.pop(at) for at in op.target.args if at in own]
    is_whole = len(axes) == op.base.ndim and all(
        axis.start is ZERO and same_extent(axis.extent, extent)
        for axis, extent in zip(axes, op.base.extents)
    )
    (term,) = op.formulas
    if not own or not is_whole or not is_box(statement) or term.dtype != op.base.dtype:
        return None
    folded = [Axis(axis.index, axis.extent, "reduce", axis.start) for axis in own.values()]
    reduction = reduction_of(builtin_reducer("sum", term.dtype), folded, [term], None, None)
    summing, (total,) = statement.new_stage("sum", axes, reduction.results, reduction)
    if is_filled_with(op.base, Const(0, term.dtype)):
        return [summing]
    return [
        summing,
        ComputeOp(op.name, axes, [Load(op.base, op.target.args) + total], span=op.span),
    ]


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
    """Whether it reads some floats for several of its elements, and repeats none of those."""
    loads, indices = loads_in([factor]), loop_variables(factor)
    subscripts = {at for load in loads for at in load.args}
    if any(len(loop_variables(at)) > 1 for at in subscripts) or not indices <= subscripts:
        return False
    return any(is_float(x.dtype) and loop_variables(x) < indices for x in loads)


def _as_running_product(statement: Statement) -> Rewritten | None:
    assert statement.reduction is not None
    return prefixes.as_scan(statement) if is_builtin(statement.reduction, "prod") else None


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
