"""Whether a mask leaves many empty tiles between those that it keeps, and how many."""

from __future__ import annotations

from dataclasses import replace

from tex.arith.tile_conditions import window_of
from tex.auto.facts.shapes import Shapes
from tex.auto.streams.folds import Fold
from tex.auto.streams.tiles import USUAL_TILE, parts_by_time
from tex.ir.evaluate import Evaluator, is_evaluable
from tex.ir.expr import ZERO, Const
from tex.ir.visit import loads_in, substitute
from tex.schedule.schedule import Schedule
from tex.schedule.steps.rewrites import statement_of
from tex.tensor.analysis.masks import mask_of
from tex.tensor.axis import Axis, LoopVar
from tex.transforms.tiles.terms import boxed
from tex.transforms.tiles.tile_lists import tile_test

_FEWEST_TILES = 8
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 4, 128
# A list pays if it holds no more than this share of the tiles from the first to the last.
_SPARSE = 0.75


def listed_share(s: Schedule, fold: Fold, shapes: Shapes) -> float | None:
    """The share of its tiles that a list would hold, if the gaps are worth one.

    Data that decides for each tile is taken to have gaps, but might keep all.
    """
    axes = (*fold.rows[-1:], fold.columns)
    if not fold.rows or any(axis.kind != "spatial" for axis in fold.rows):
        return None
    if not all(shapes.knows(a.extent) and shapes.count([a]) % USUAL_TILE == 0 for a in axes):
        return None
    heights, widths = (shapes.count([axis]) // USUAL_TILE for axis in axes)
    if widths < _FEWEST_TILES or not heights or parts_by_time(fold, shapes)[0] > 1:
        return None
    whole = boxed(statement_of(s, fold.stage, shapes.analyzer))
    down, across = Axis(LoopVar("down"), Const(heights)), Axis(LoopVar("across"), Const(widths))
    row = Axis(LoopVar("row"), Const(USUAL_TILE))
    at = {fold.rows[-1].index: down.index * USUAL_TILE + row.index}
    analyzer = whole.analyzer
    for axis in (down, row):
        analyzer = analyzer.with_range(axis.index, ZERO, axis.extent)
    reduction = whole.reduction.mapped(lambda expr: substitute(expr, at))
    whole = replace(whole, reduction=reduction, analyzer=analyzer)
    test = tile_test(whole, row, fold.columns, across, USUAL_TILE)
    if across.index not in test.variables or not is_evaluable(test):
        return 1 if any(across.index in load.variables for load in loads_in([test])) else None
    within = LoopVar("within")
    mask = mask_of(reduction, lambda _: None)
    mask = substitute(mask, {fold.columns.index: across.index * USUAL_TILE + within})
    analyzer = analyzer.with_variable(across.index).with_range(within, ZERO, Const(USUAL_TILE))
    first, end = window_of(mask, analyzer, {row.index, within}, across.index, across.extent)
    if not is_evaluable(end - first):
        return None
    used = (end - first).variables | test.variables
    sizes = {var: shapes.value(var) if shapes.knows(var) else 0 for var in used}
    kept = spanned = 0
    step = -(-widths // _SAMPLED_COLUMNS)
    samples = range(heights - 1, -1, -max(heights // _SAMPLED_ROWS, 1))
    for number in samples:
        place = sizes | {down.index: number}
        start, stop = map(Evaluator(place).integer, (first, end))
        for column in range(start, stop, step):
            kept += Evaluator(place | {across.index: column}).integer(test)
            spanned += 1
    return min(kept * step / (len(samples) * widths), 1) if kept < _SPARSE * spanned else None
