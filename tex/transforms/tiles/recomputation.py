"""Gives a reader a reduction of its own, with just the elements that it reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import INDEX
from tex.ir.expr import FALSE, Buffer, Expr, Load, Op, all_of, cast
from tex.ir.visit import replace_loads, substitute
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.axis import Axis
from tex.tensor.definition import Definition
from tex.tensor.subscripts import in_range, inside_axes
from tex.transforms.statements import Rewritten, Statement
from tex.transforms.tiles.factors import factors_in
from tex.transforms.tiles.new_stages import NewStages
from tex.transforms.tiles.terms import boxed


def recomputed(reader: Statement, sources: Mapping[Buffer, Statement], new: NewStages) -> Rewritten:
    count, definition, axes = len(new.ops), reader.definition, reader.axes
    if reader.reduction is not None:
        whole = boxed(reader)
        definition, axes = (
            Definition(whole.formulas, whole.reduction),
            [*axes, *whole.reduction.axes],
        )
    analyzer = inside_axes(reader.analyzer, axes)

    def again(load: Load) -> Expr:
        if load.buffer not in sources:
            return load
        return _computed_again(sources[load.buffer], load, axes, analyzer, new)

    definition = definition.mapped(partial(replace_loads, rule=again))
    return [*new.ops[count:], reader.redefined(definition.formulas, definition.reduction)]


def _computed_again(
    source: Statement,
    element: Load,
    axes: Sequence[Axis],
    analyzer: Analyzer,
    new: NewStages,
) -> Expr:
    """The value of one `element` of a reduction, from a new stage over some of `axes`."""
    whole = boxed(source)
    reduction = whole.reduction
    subscripts = [with_safe_reads(each, analyzer, inside=FALSE) for each in element.args]
    at = dict(zip((axis.index for axis in source.axes), subscripts, strict=True))
    inside = all_of(map(_is_inside, subscripts, element.buffer.extents))
    condition = analyzer.simplify(all_of([inside, substitute(reduction.condition, at)]))
    term = analyzer.simplify(substitute(reduction.sources[0], at))
    kept = [axis for axis in axes if axis.index in element.variables]
    # A batch that the reader sums over goes first, so that the rows of a tile stay together.
    factors = factors_in(replace(reduction, sources=(term,)))
    sides = factors.varying if factors else []
    kept.sort(key=lambda a: a.kind != "reduce" or not all(a.index in e.variables for e in sides))
    name = f"{source.name}.again"
    total: Expr = new.reduction(name, kept, reduction.axes, reduction.reducer, term, condition)
    if reduction.init:
        (total,) = reduction.reducer.combine(reduction.init, [total])
    return substitute(whole.formulas[0], at | {reduction.results[0]: total})


def _is_inside(subscript: Expr, extent: Expr) -> Expr:
    if isinstance(subscript, Op) and subscript.name == "bounded":
        (value, _) = subscript.args
        return (
            in_range(value, extent)
            if value.dtype == INDEX
            else cast(value, "uint64") < cast(extent, "uint64")
        )
    return in_range(subscript, extent)
