"""Stages that take over a scan, or that make use of what it is known to count."""

from __future__ import annotations

from dataclasses import replace

from tex.ir.dtypes import INDEX, is_float, size_in_bytes
from tex.ir.expr import TRUE, Const, Expr, Load, Op, Var, cast, select
from tex.ir.visit import loads_in, rewrite, substitute
from tex.tensor.axis import Axis
from tex.tensor.definition import Definition, Scatter
from tex.tensor.numbers.one_value import pinned
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import Tensor
from tex.transforms.statements import Rewritten, Statement, is_builtin


def absorbed(statement: Statement, scan: Statement, tensor: Tensor) -> Rewritten | None:
    """A formula that reads `scan`, the source of `tensor`, at its own place becomes that scan."""
    definition, reduction = statement.definition, scan.definition.reduction
    if definition.reduction or definition.scatter or not _is_plain_scan(scan):
        return None
    own = [Load(each, [axis.index for axis in statement.axes]) for each in tensor.op.outputs]
    reads = {load for load in loads_in(definition.formulas) if load.buffer in tensor.op.outputs}
    if not reads or not reads.issubset(own):
        return None
    pairs = list(zip(scan.axes, statement.axes, strict=True))
    if not all(statement.analyzer.equal(theirs.extent, axis.extent) for theirs, axis in pairs):
        return None
    assert reduction is not None
    names: dict[Var, Expr] = {theirs.index: axis.index for theirs, axis in pairs}
    moved = scan.definition.mapped(lambda expr: substitute(expr, names))
    values: dict[Expr, Expr] = dict(zip(own, moved.formulas, strict=True))
    formulas = [pinned(rewrite(each, lambda e: e, done=values)) for each in definition.formulas]
    axes = [Axis(axis.index, axis.extent, theirs.kind) for theirs, axis in pairs]
    return [ComputeOp(statement.op.name, axes, formulas, moved.reduction, statement.op.span)]


def _is_plain_scan(scan: Statement) -> bool:
    reduction = scan.definition.reduction
    return reduction is not None and scan.op.scanned_axis is not None and reduction.reducer.builtin


def partitioned(
    update: Statement, fill: Statement, scan: Statement, tensor: Tensor
) -> Definition | None:
    """A compaction that also writes `fill`, from the end, for each element that it leaves out.

    `tensor`, the result of `scan`, has to count the elements for which the condition holds.
    """
    scatter, counting = update.definition.scatter, scan.definition.reduction
    if (
        scatter is None
        or counting is None
        or not _counts(scan)
        or not fill.definition.formulas[0].pure
    ):
        return None
    ranks = [load for load in loads_in(scatter.subscripts) if load.buffer is tensor]
    axes: dict[Expr, Axis] = {axis.index: axis for axis in update.axes}
    if len(ranks) != 1 or not set(ranks[0].args) <= axes.keys() or fill.definition.reduction:
        return None
    at: dict[Var, Expr] = {a.index: e for a, e in zip(scan.axes, ranks[0].args, strict=True)}
    assert scan.op.scanned_axis is not None
    rank, along = ranks[0], axes[at[scan.op.scanned_axis.index]]
    term = substitute(counting.sources[0], at)
    if term not in (
        cast(scatter.condition, term.dtype),
        select(scatter.condition, Const(1, term.dtype), 0),
    ):
        return None
    # With the scanned index in place of its rank, the subscripts must run over the whole tensor.
    ranked = [each for each in scatter.subscripts if each not in axes]
    indices = [along.index if each in ranked else each for each in scatter.subscripts]
    if len(ranked) != 1 or len(indices) != len(axes) or set(indices) != axes.keys():
        return None
    if len(set(rank.args)) < len(rank.args):
        return None
    extents = [(axes[e].extent, a.extent) for e, a in zip(indices, fill.axes, strict=True)]
    extents.append((along.extent, scan.op.scanned_axis.extent))
    is_whole = all(update.analyzer.equal(*pair) for pair in extents)
    if not is_whole or ranked[0].args[:1] not in ((rank - 1,), (rank - term,)):
        return None
    wide = cast(rank, "int64")
    place = select(
        scatter.condition, wide - 1, wide + cast(along.extent - 1 - along.index, "int64")
    )
    bounded = Op("bounded", (place, along.extent), INDEX)
    subscripts = tuple(bounded if each in ranked else each for each in scatter.subscripts)
    filled = substitute(
        fill.definition.formulas[0], {a.index: e for a, e in zip(fill.axes, subscripts)}
    )
    value = select(scatter.condition, update.definition.formulas[0], filled)
    inside = cast(place, "uint64") < cast(along.extent, "uint64")
    return replace(
        update.definition,
        formulas=(value,),
        scatter=Scatter(TRUE, inside, subscripts, scatter.fault),
    )


def _counts(scan: Statement) -> bool:
    reduction = scan.definition.reduction
    if reduction is None or not _is_plain_scan(scan) or not is_builtin(reduction, "sum"):
        return False
    dtype = reduction.results[0].dtype
    is_bare = scan.definition.formulas == reduction.results and reduction.condition is TRUE
    return is_bare and not reduction.reverse and not is_float(dtype) and size_in_bytes(dtype) >= 4
