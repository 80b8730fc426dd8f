"""Writes an update: a store to a computed place, atomic where other threads may store there."""

from __future__ import annotations

from tex.ir.expr import Address, Call, Load, apply
from tex.ir.stmt import Evaluate, If, Stmt, Store
from tex.lowering.elements import Elements, Parts
from tex.tensor.definition import Scatter
from tex.tensor.operations import UpdateOp


def update_parts(elements: Elements, scatter: Scatter) -> Parts:
    nest, origin = elements.nest, elements.origin
    op = nest.stage.op
    assert isinstance(op, UpdateOp)
    (buffer,) = elements.placed.storage.buffers
    place = Load(buffer, map(elements.resolve, scatter.subscripts))
    value = elements.resolve(nest.formulas[0])
    write: Stmt
    if op.mode == "set":
        write = Store(place, value, origin=origin)
    elif any(loop.on_hardware or loop.kind == "parallel" for loop in nest.loops):
        call = Call(f"atomic_{op.mode}", (Address(buffer, place.args), value), buffer.dtype)
        write = Evaluate(call, origin=origin)
    else:
        write = Store(place, apply(op.mode, place, value), origin=origin)
    if scatter.fault is not None:
        report = Evaluate(scatter.fault, origin=origin)
        write = If(elements.resolve(scatter.inside), (write,), (report,), origin=origin)
    return Parts(elements.under([*elements.guards, scatter.condition], [write]))
