"""When two stages may compute the same reduction, each with its terms in an order of its own."""

from __future__ import annotations

from tex.ir.dtypes import is_float
from tex.ir.expr import Expr, Op
from tex.ir.visit import loads_in, post_order
from tex.schedule.graph import StageGraph
from tex.schedule.stage import Stage
from tex.tensor.operations import ComputeOp

_COMPARISONS = ("eq", "ne", "lt", "le")


def comparing_stage(s: StageGraph, source: Stage) -> Stage | None:
    """One that compares floats of `source` with others made from them, as with their maximum.

    The last bit would decide there, and two copies can differ in it.
    """
    made = {tensor for tensor in source.tensors if is_float(tensor.dtype)}

    def follows(side: Expr) -> bool:
        return any(load.buffer in made for load in loads_in([side]))

    for stage in s.stages[s.stages.index(source) + 1 :]:
        if made.isdisjoint(s.inputs(stage)):
            continue
        if isinstance(stage.op, ComputeOp):
            for node in post_order(s.definition(stage).expressions()):
                is_test = isinstance(node, Op) and node.name in _COMPARISONS
                if is_test and is_float(node.args[0].dtype) and all(map(follows, node.args)):
                    return stage
        made.update(stage.tensors)
    return None
