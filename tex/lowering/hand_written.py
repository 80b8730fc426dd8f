"""Puts a hand-written stage on the buffers of its tensors, and changes nothing else."""

from __future__ import annotations

from tex.errors import SourceError
from tex.ir.expr import ZERO, Address, Call, Expr, Load, Var
from tex.ir.stmt import Attribute, Produce
from tex.ir.visit import map_expressions, post_order, replace_loads, substitute
from tex.lowering.memory import GlobalMemory
from tex.schedule.relations import unflatten
from tex.schedule.state import StageState
from tex.tensor.extern import ExternOp


def write_hand_written(stage: StageState, op: ExternOp, memory: GlobalMemory) -> Produce:
    declared = [*op.input_buffers, *op.output_buffers]
    actual = {a: memory[b] for a, b in zip(declared, [*op.inputs, *stage.tensors], strict=True)}
    strides: dict[Var, Expr] = {}
    for wanted, buffer in actual.items():
        pairs = zip(wanted.strides or (), buffer.element_strides, strict=False)
        strides |= {symbol: stride for symbol, stride in pairs if isinstance(symbol, Var)}

    def relaid(load: Load) -> Expr:
        buffer = actual.get(load.buffer)
        if buffer is None:
            return load
        written = [substitute(stride, strides) for stride in load.buffer.element_strides]
        if tuple(written) == buffer.element_strides:
            # On a vector an offset would be taken for a subscript, and scaled by the stride.
            scaled = len(written) == 1 and buffer.strides is not None
            return load.moved(buffer, [load.args[0] // written[0]] if scaled else load.args)
        if load.buffer.strides is not None:
            raise SourceError(
                f"{stage.name} declares strides for {buffer.name} that its array does not have",
                op.span,
                "declare each stride as a te.var, or declare none",
            )
        # The stage counts elements in C order, so any other layout needs their subscripts.
        return load.moved(buffer, unflatten(load.args[0], buffer.extents))

    def change(expr: Expr) -> Expr:
        changed = substitute(replace_loads(expr, relaid), strides)
        _check_pointers(changed, stage)
        return changed

    body = map_expressions(op.body, change)
    return Produce(stage.name, (Attribute("0", "extern_scope", ZERO), *body), origin=op.span)


def _check_pointers(expr: Expr, stage: StageState) -> None:
    for node in post_order((expr,), lambda e: not e.pure):
        if isinstance(node, Call) and node.name == "call_extern":
            for arg in node.args:
                if isinstance(arg, Address) and arg.buffer.strides is not None:
                    raise SourceError(
                        f"{stage.name} hands {arg.buffer.name} to an external function,"
                        " but that array is not contiguous",
                        stage.op.span,
                        "pass a contiguous array",
                    )
