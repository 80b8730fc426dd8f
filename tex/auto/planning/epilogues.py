"""Finds the formulas that round the results of a product, whose kernel can then store them."""

from __future__ import annotations

from collections.abc import Collection

from tex.auto.facts.shapes import Shapes
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Expr
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp
from tex.transforms.products import has_reuse
from tex.transforms.tiles.factors import factors_in

# A shorter sum may well be computed in the kernel of its readers.
_FEWEST_TERMS = 32


def is_best_stored(s: Schedule, stage: Stage, users: Collection[Stage], shapes: Shapes) -> bool:
    """Inlined into its `users`, it would leave the wide sums to be stored in its place."""
    if not shapes.target.has_threads or size_in_bytes(stage.tensors[0].dtype) > 2:
        return False
    # A single formula can be the epilogue itself.
    if len(users) < 2 and not any(s.definition(each).reduction for each in users):
        return False
    chain = stages_from_product(s, s.definition(stage).formulas[0], stage.spatial_axes, shapes)
    if not chain:
        return False
    # Tensor cores take their factors from memory, so a factor is stored in any case.
    if any(_is_a_product(s, each, shapes) for each in users):
        return True
    tensors = {each.tensors[0] for each in chain}
    return all(tensors.isdisjoint(s.inputs(e)) for e in s.stages if e not in (stage, *chain))


def stages_from_product(
    s: Schedule, value: Expr, axes: Collection[Axis], shapes: Shapes
) -> list[Stage]:
    """A product of which `value` takes one result at each point of `axes`, and what is between."""
    chains, seen = [(value, axes, list[Stage]())], set[Stage]()
    for formula, own, later in chains:
        indices = {axis.index for axis in own}
        for load in (x for x in loads_in([formula]) if len(x.args) == len(own)):
            source = s.stage_read_by(load)
            is_free = type(source.op) is ComputeOp and not source.is_output
            if not is_free or source in seen or indices != {*load.args}:
                continue
            seen.add(source)
            if _is_a_product(s, source, shapes):
                return [source, *later]
            definition = s.definition(source)
            is_wide = source.inlined or size_in_bytes(load.dtype) > 2
            if definition.reduction is None and is_wide:
                chains.append((definition.formulas[0], source.spatial_axes, [source, *later]))
    return []


def _is_a_product(s: Schedule, stage: Stage, shapes: Shapes) -> bool:
    reduction = s.definition(stage).reduction
    if reduction is None or (factors := factors_in(reduction)) is None:
        return False
    is_long = shapes.count(reduction.axes) >= _FEWEST_TERMS
    return is_long and has_reuse(factors.varying, stage.spatial_axes)
