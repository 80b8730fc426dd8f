"""Cuts a scan or an update into pieces that do not wait for each other."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tex.ir.expr import Const, Expr, Load, Var, all_of, apply, ceil_div, select
from tex.ir.visit import substitute
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.reducing.folds import builtin_reducer, reduction_of
from tex.tensor.reducing.laws import REDUCER_OF
from tex.tensor.reducing.regrouping import may_regroup
from tex.tensor.running_values import Stepper
from tex.transforms.statements import Rewritten, Statement


def scan_in_pieces(statement: Statement, length: int) -> Rewritten | None:
    """The pieces' totals, the scan of those, a scan of each piece, and their combination."""
    scan, axis = statement.definition.reduction, statement.op.scanned_axis
    if scan is None or axis is None or isinstance(scan.reducer, Stepper) or not may_regroup(scan):
        return None
    rows = [each for each in statement.axes if each is not axis]
    count = statement.analyzer.simplify(ceil_div(axis.extent, length))
    piece, place = LoopVar(f"{axis.name}.piece"), LoopVar(f"{axis.name}.place")
    pieces = Axis(piece, count)
    index = piece * length + place
    moved = scan.mapped(partial(substitute, values={axis.index: index}))
    moved = replace(moved, condition=all_of([index < axis.extent, moved.condition]))

    folding = replace(moved, axes=(Axis(place, Const(length), "reduce"),), reverse=False)
    totals, sums = statement.new_stage("totals", [*rows, pieces], scan.results, folding)
    across = replace(scan, sources=tuple(sums), condition=all_of([]))
    carried, before = statement.new_stage(
        "carried", [*rows, Axis(piece, count, "scan")], scan.results, across
    )
    inner, own = statement.new_stage(
        "pieces", [*rows, pieces, Axis(place, Const(length), "scan")], scan.results, moved
    )
    number = axis.index // length
    neighbour, exists = (
        (number + 1, number + 1 < count) if scan.reverse else (number - 1, number > 0)
    )
    starts = [
        select(exists, substitute(each, {piece: neighbour}), identity)
        for each, identity in zip(before, scan.reducer.identity, strict=True)
    ]
    at: dict[Var, Expr] = {piece: number, place: axis.index % length}
    values = scan.reducer.combine(starts, [substitute(each, at) for each in own])
    rest = statement.finished_from(values)
    plain = [Axis(each.index, each.extent) for each in statement.axes]
    return [totals, carried, inner, ComputeOp(rest.name, plain, rest.formulas, span=rest.span)]


def update_in_pieces(
    statement: Statement, axis: Axis, count: int
) -> tuple[ComputeOp, UpdateOp, Definition, ComputeOp, ComputeOp] | None:
    """A fresh tensor for each piece, their update with its definition, their fold, and the rest."""
    op, scatter = statement.op, statement.definition.scatter
    if not isinstance(op, UpdateOp) or scatter is None or op.mode == "set" or op.ragged_axes:
        return None
    reducer = builtin_reducer(REDUCER_OF[op.mode], op.base.dtype)
    length = statement.analyzer.simplify(ceil_div(axis.extent, count))
    piece = Axis(LoopVar(f"{axis.name}.piece"), Const(count))
    place = Axis(LoopVar(f"{axis.name}.place"), length)
    dims = [Axis(LoopVar(f"ax{dim}"), extent) for dim, extent in enumerate(op.base.extents)]
    start, _ = statement.new_stage("start", [piece, *dims], reducer.identity)

    index = piece.index * length + place.index
    move = partial(substitute, values={axis.index: index})
    parts = UpdateOp(
        f"{statement.name}.pieces",
        start.outputs[0],
        [piece, *(place if each is axis else each for each in op.axis)],
        [piece.index, *map(move, op.target.args)],
        move(op.formulas[0]),
        op.mode,
        all_of([index < axis.extent, move(op.condition)]),
        op.span,
    )
    moved, scatter = statement.definition.mapped(move), scatter.mapped(move)
    condition = all_of([index < axis.extent, scatter.condition])
    scatter = replace(scatter, condition=condition, subscripts=(piece.index, *scatter.subscripts))

    at = [each.index for each in dims]
    over = Axis(LoopVar(piece.name), piece.extent, "reduce")
    folding = reduction_of(reducer, [over], [Load(parts.outputs[0], [over.index, *at])], None, None)
    total, (value,) = statement.new_stage("total", dims, folding.results, folding)
    rest = ComputeOp(op.name, dims, [apply(op.mode, Load(op.base, at), value)], span=op.span)
    return start, parts, replace(moved, scatter=scatter), total, rest
