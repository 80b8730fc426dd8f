"""Rewrites each subgraph of a table into passes, every one of which can be a single loop."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tex.auto.contractions.operands import store_last
from tex.auto.contractions.preparation import wide_formulas
from tex.auto.facts.shapes import Shapes
from tex.auto.facts.subscripts import assume_in_range
from tex.auto.planning.inlining import inlined_on_trial
from tex.auto.strategies.steps import partial_results, written_to
from tex.auto.streams.folds import Fold, Subgraph, divisors_in, fold_of, subgraphs_of
from tex.auto.streams.gaps import listed_share
from tex.auto.streams.roles import Stream, stream_of
from tex.auto.streams.spellings import reuse_equal_tables, split_merged_heads, unshift_bands
from tex.auto.streams.tiles import USUAL_TILE, parts_by_time
from tex.ir.dtypes import is_float
from tex.ir.expr import ZERO, Buffer, Expr, Op, Var, constant_of, equal
from tex.ir.tile_operators import TILE_OPERATORS
from tex.ir.tiles.matrix_instructions import MOST_COLUMNS, operands_of_term
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import statement_of
from tex.tensor.axis import Axis, loop_variables
from tex.transforms.subformulas import invariants
from tex.transforms.tiles.online import online_forms
from tex.transforms.tiles.terms import Unfit, boxed

# Computing an entry again is cheaper than storing it, up to so many terms in all.
_MOST_REPEATED_TERMS = 1536
# Storing an entry costs about as much as fetching so many terms of a row from the cache.
_MOST_TERMS_A_COLUMN = 8


def prepare_streams(s: Schedule, shapes: Shapes) -> list[Stream]:
    """Their stages are then local, which keeps the planner's other rewrites away from them."""
    if not shapes.target.has_threads or not TILE_OPERATORS["mma"].runs_on(shapes.target):
        return []
    streams: list[Stream] = []
    taken: set[Stage] = set()
    unshift_bands(s, shapes)
    reuse_equal_tables(s, shapes)
    subgraphs = subgraphs_of(s, shapes)
    if sum(split_merged_heads(s, each, shapes) for each in subgraphs):
        subgraphs = subgraphs_of(s, shapes)
    # A projection can be a table too, with the scores as its fold. Only one of the two can stream.
    for subgraph in sorted(subgraphs, key=lambda each: -_spared_reads(each, shapes)):
        if taken.isdisjoint(subgraph.stages) and (passes := _passes_of(s, subgraph, shapes)):
            if _flatten_columns(s, passes, shapes):
                passes = _passes_of(s, subgraph, shapes)
            taken.update(subgraph.stages)
            streams += _Preparation(s, subgraph, shapes).streams(_stages(passes))
    return streams


def _spared_reads(subgraph: Subgraph, shapes: Shapes) -> int:
    return shapes.count(subgraph.tables[0].spatial_axes) * len(subgraph.folds)


def never_stored(s: Schedule, shapes: Shapes) -> set[Stage]:
    """Stages that streams are sure to take in. It takes no step, and so is quick."""
    found: set[Stage] = set()
    for subgraph in subgraphs_of(s, shapes) if TILE_OPERATORS["mma"].runs_on(shapes.target) else ():
        if sum(map(len, _passes_of(s, subgraph, shapes))) == len(subgraph.folds):
            found.update(subgraph.stages)
    return found


def _stages(passes: list[list[Fold]]) -> list[list[Stage]]:
    return [[fold.stage for fold in each] for each in passes]


def _flatten_columns(s: Schedule, passes: list[list[Fold]], shapes: Shapes) -> bool:
    """Folds that depend on each other can share a loop only if they have one reduce axis."""
    folds = [fold for each in passes for fold in each]
    wide = [f.stage for f in folds if len(f.stage.root_axes) - len(f.stage.spatial_axes) > 1]
    has_own_rows = all(axis.kind == "spatial" for fold in folds for axis in fold.rows)
    if len(wide) < len(folds) or not has_own_rows or _late(s, wide) is None:
        return False
    for stage in wide:
        for axis in stage.root_axes[len(stage.spatial_axes) + 1 :]:
            if shapes.knows(axis.extent):
                shapes.fix(axis.extent)
        s.flatten_terms(stage)
    return True


def _hidden(s: Schedule, subgraph: Subgraph) -> list[Stage]:
    """The formulas to see through."""
    own = [each for each in subgraph.formulas if not each.inlined]
    return [
        *own,
        *(
            e
            for e in wide_formulas(
                s, [*subgraph.tables, *(f for f in subgraph.folds if len(s.inputs(f)) > 1)]
            )
            if e not in subgraph.stages
        ),
    ]


def _passes_of(s: Schedule, subgraph: Subgraph, shapes: Shapes) -> list[list[Fold]]:
    """The folds that can share a loop. There are none if the tables are better stored.

    A fold that fits no loop, such as the gradient of a bias, joins the pickers. It gets tables of
    its own, if that spares several products their stored factors.
    """
    trial, passes, unfit = shapes.trial(), list[list[Fold]](), list[Stage]()
    with inlined_on_trial(_hidden(s, subgraph)):
        _fix_sizes(s, subgraph, trial)
        for stage in sorted(subgraph.folds, key=s.stages.index):
            fold = fold_of(s, stage, subgraph.tables, trial)
            if fold is None or not (fold.rows or _shared_digit(fold, trial)):
                reads = loads_in(statement_of(s, stage, trial.analyzer).definition.expressions())
                own = (x for x in reads if s.stage_read_by(x) in subgraph.tables)
                if not all(isinstance(each, Var) for x in own for each in x.args):
                    return []
                unfit.append(stage)
                continue
            if _slides(fold, trial) or _outgrows(fold, trial) or _is_narrow(fold, trial):
                return []
            joined = next((each for each in passes if _can_join(s, each, fold, trial)), None)
            if joined is None:
                passes.append(joined := [])
            joined.append(fold)
    terms = {table: shapes.count(table.root_axes[-1:]) for table in subgraph.tables}
    computed = sum(terms[t] for each in passes for t in {t for fold in each for t in fold.reads})
    if computed - (0 if unfit else sum(terms.values())) > _MOST_REPEATED_TERMS:
        return []
    if unfit and sum(fold.width is not None for each in passes for fold in each) < 2:
        return []
    if not all(_has_whole_ranges(s, each, trial) for each in unfit):
        return []
    subgraph.pickers += [each for each in unfit if each not in subgraph.pickers]
    return passes


def _slides(fold: Fold, shapes: Shapes) -> bool:
    """Whether it has overlapping windows, each of which would compute its entries anew."""
    return any(
        shapes.count(a for a in fold.stage.root_axes if a.index in load.variables)
        > 2 * shapes.count(table.spatial_axes)
        for table, load in fold.reads.items()
        if any(len(loop_variables(at)) > 1 for at in load.args)
    )


def _outgrows(fold: Fold, shapes: Shapes) -> bool:
    """Whether it sums over a batch, for which it would store more than its tables hold."""
    batch = [axis for axis in fold.stage.root_axes if axis.index in _batch_of(fold)]
    summed = shapes.count(axis for axis in batch if axis.kind == "reduce")
    entries = max(shapes.count(table.spatial_axes) for table in fold.reads)
    return summed > 1 and 2 * summed * shapes.count(fold.stage.spatial_axes) > entries


def _is_narrow(fold: Fold, shapes: Shapes) -> bool:
    """Whether it takes many small groups of columns, each of which would fetch the rows anew."""
    own = {axis.index for axis in (*fold.rows, fold.columns, fold.width) if axis is not None}
    groups = (a for a in fold.stage.spatial_axes if a.index not in own | _batch_of(fold))
    terms = max(shapes.count(table.root_axes[-1:]) for table in fold.reads)
    is_thin = terms > _MOST_TERMS_A_COLUMN * shapes.count([fold.columns])
    return is_thin and shapes.count(groups) > _MOST_TERMS_A_COLUMN


def _batch_of(fold: Fold) -> set[Var]:
    """The indices besides those of a tile that its left factors follow."""
    tiled = {axis.index for axis in (*fold.rows, fold.columns)}
    return {var for each in fold.left for var in each.variables} - tiled


def _has_whole_ranges(s: Schedule, stage: Stage, shapes: Shapes) -> bool:
    try:
        boxed(statement_of(s, stage, shapes.analyzer))
    except Unfit:
        return False
    return True


def _fix_sizes(s: Schedule, subgraph: Subgraph, shapes: Shapes) -> None:
    """The tables' terms, and those in divisions, such as of heads and of the size of a page."""
    for table in (each for each in subgraph.tables if shapes.knows(each.root_axes[-1].extent)):
        shapes.fix(table.root_axes[-1].extent)
    for stage in (*subgraph.tables, *subgraph.folds):
        expressions = statement_of(s, stage, shapes.analyzer).definition.expressions()
        for whole, divisor in divisors_in(expressions):
            if constant_of(divisor) is None:
                sizes = (whole.variables | divisor.variables) - set(loop_variables(whole + divisor))
                for size in sorted(filter(shapes.knows, sizes), key=lambda var: var.serial):
                    shapes.fix(size)
        assume_in_range(s, stage, shapes)


def _can_join(s: Schedule, folds: list[Fold], fold: Fold, shapes: Shapes) -> bool:
    def places(each: Fold) -> dict[Stage, list[object]]:
        """For each dimension of each table, the role and the extent of the axis along it."""
        axes = {axis.index: axis for axis in each.stage.root_axes} | {
            each.columns.index: each.columns
        }
        roles = {
            var: (
                a.kind,
                a is each.columns,
                a in set(each.rows),
                shapes.analyzer.simplify(a.extent),
            )
            for var, a in axes.items()
        }
        return {
            table: [{roles[v] for v in at.variables if v in roles} for at in load.args]
            for table, load in each.reads.items()
        }

    own, theirs = places(fold), {t: dims for each in folds for t, dims in places(each).items()}
    shared = own.keys() & theirs.keys()
    widths = (shapes.count([each.width]) for each in (*folds, fold) if each.width is not None)
    if not shared or any(own[t] != theirs[t] for t in shared) or sum(widths) > MOST_COLUMNS:
        return False
    stages = [each.stage for each in (*folds, fold)]
    if (late := _late(s, stages)) is None:
        return True
    try:
        online_forms([statement_of(s, each, shapes.analyzer) for each in stages], late)
    except Unfit:
        return False
    return True


def _late(s: Schedule, folds: Sequence[Stage]) -> set[Buffer] | None:
    """The tensors that need one of these folds, if another of them needs such a tensor."""
    late: set[Buffer] = set()
    depends = False
    for stage in s.stages:
        is_late = not late.isdisjoint(s.inputs(stage))
        depends |= is_late and stage in folds
        late.update(stage.tensors if is_late or stage in folds else ())
    return late if depends else None


class _Preparation:
    def __init__(self, s: Schedule, subgraph: Subgraph, shapes: Shapes) -> None:
        self._schedule, self._subgraph, self._shapes = s, subgraph, shapes

    def streams(self, passes: list[list[Stage]]) -> Iterator[Stream]:
        s, subgraph = self._schedule, self._subgraph
        for stage in _hidden(s, subgraph):
            stage.compute_inline()
        _fix_sizes(s, subgraph, self._shapes)
        if pickers := [each for each in subgraph.pickers if not each.inlined]:
            s.recompute(subgraph.tables, pickers)
        for stages in passes:
            folds = self._folds(stages, subgraph.tables)
            shares = [listed_share(s, fold, self._shapes) for fold in folds]
            if is_listed := bool(folds) and None not in shares:
                folds = self._with_own_tables(self._listed(folds))
            else:
                for step in (self._packed, self._with_batch, self._with_rows, self._in_parts):
                    folds = folds and self._folds(step(folds), subgraph.tables)
                if folds and (len(passes) > 1 or not all(map(self._reads_plainly, folds))):
                    folds = self._with_own_tables([fold.stage for fold in folds])
            if folds and (stream := self._stream(folds)):
                yield replace(stream, listed=shares[-1] or 0) if is_listed else stream

    def _folds(self, stages: Sequence[Stage], tables: Sequence[Stage]) -> list[Fold]:
        """All or none."""
        found = [fold_of(self._schedule, each, tables, self._shapes) for each in stages]
        return [fold for fold in found if fold] if all(found) else []

    def _with_own_tables(self, stages: list[Stage]) -> list[Fold]:
        s = self._schedule
        return self._folds(stages, [s[t] for t in s.recompute(self._subgraph.tables, stages)])

    def _listed(self, folds: list[Fold]) -> list[Stage]:
        """Where a mask has gaps, each tile of rows gets a list of its tiles of columns."""
        s, shapes = self._schedule, self._shapes
        stages, rows, terms = [], [], []
        for fold in folds:
            row, reduced = fold.rows[-1], fold.stage.root_axes[len(fold.stage.spatial_axes) :]
            for axis in (row, fold.columns):
                shapes.assume(equal(axis.extent % USUAL_TILE, 0))
            dim = [*map(id, fold.stage.spatial_axes)].index(id(row))
            place = [axis.index for axis in reduced].index(fold.columns.index) - len(reduced)
            s.split_dimension(fold.stage, row, USUAL_TILE)
            stages.append(digits := s.stages[s.stages.index(fold.stage) - 1])
            rows.append(digits.spatial_axes[dim + 1])
            terms.append(digits.root_axes[place])
        s.list_tiles(stages, rows, terms, USUAL_TILE)
        return stages

    def _packed(self, folds: list[Fold]) -> list[Stage]:
        """Where rows are few, those of all heads that share their keys go into one tile."""
        s, shapes = self._schedule, self._shapes
        count, digits = shapes.count(folds[0].rows), [_shared_digit(f, shapes) for f in folds]
        if 4 * count > 3 * math.ceil(count / USUAL_TILE) * USUAL_TILE or not all(digits):
            return [fold.stage for fold in folds]
        packed = []
        for fold, (axis, base) in zip(folds, filter(None, digits), strict=True):
            shapes.assume(equal(axis.extent % base, 0))
            s.split_dimension(fold.stage, axis, base)
            packed.append(s.stages[s.stages.index(fold.stage) - 1])
        return packed

    def _with_batch(self, folds: list[Fold]) -> list[Stage]:
        """A block keeps its left factors, so a sum over a batch of them is finished afterwards."""
        return [self._for_each(fold.stage, _batch_of(fold)) for fold in folds]

    def _with_rows(self, folds: list[Fold]) -> list[Stage]:
        """A fold over the rows as well first gives a result for each of them."""
        return [self._for_each(fold.stage, {a.index for a in fold.rows}) for fold in folds]

    def _for_each(self, stage: Stage, indices: set[Var]) -> Stage:
        """The stage of partial results, one for each value of its reduce axes among these."""
        summed = stage.root_axes[len(stage.spatial_axes) :]
        # Each step leaves the other reduce axes in their order.
        for place in reversed([n for n, axis in enumerate(summed) if axis.index in indices]):
            axis = stage.root_axes[len(stage.spatial_axes) + place]
            stage = partial_results(self._schedule, stage, axis)
        return stage

    def _in_parts(self, folds: list[Fold]) -> list[Stage]:
        """Where tiles of rows cannot fill the device, blocks share their columns."""
        shapes, extent = self._shapes, folds[0].columns.extent
        own = [_own(fold.stage, fold.columns) for fold in folds]
        is_box = all(a.start is ZERO and shapes.analyzer.equal(a.extent, extent) for a in own)
        ranked = parts_by_time(folds[0], shapes)
        options = [1, *ranked[:3]] if ranked[0] > 1 else []
        parts = shapes.knobs.pick(f"{folds[-1].stage.name}.parts", ranked[0], options)
        if parts == 1:
            return [fold.stage for fold in folds]
        if not is_box:
            self._schedule.whole_ranges([fold.stage for fold in folds])
            own = [_own(fold.stage, fold.columns) for fold in folds]
        partials = []
        for stage, axis in zip((fold.stage for fold in folds), own, strict=True):
            tiles, within = stage.split(axis, factor=MOST_COLUMNS)
            part, tiles = stage.split(tiles, nparts=parts)
            stage.fuse(tiles, within)
            partials.append(partial_results(self._schedule, stage, part))
        return partials

    def _reads_plainly(self, fold: Fold) -> bool:
        """Whether each dimension of its tables is one of its axes."""
        extents: dict[Expr, Expr] = {
            a.index: a.extent for a in (*fold.stage.root_axes, fold.columns)
        }
        return all(
            at in extents
            and self._shapes.analyzer.equal(extents[at], extent)
            and x.args.count(at) == 1
            for x in fold.reads.values()
            for at, extent in zip(x.args, x.buffer.extents, strict=True)
        )

    def _stream(self, folds: list[Fold]) -> Stream | None:
        s, stages = self._schedule, [fold.stage for fold in folds]
        columns = {t: x.args.index(f.columns.index) for f in folds for t, x in f.reads.items()}
        tables = [
            self._product(t, t.spatial_axes[dim], is_table=True) for t, dim in columns.items()
        ]
        before, widths = set(s.stages), dict[Stage, Axis]()
        if is_online := _late(s, stages) is not None:
            widths = {f.stage: f.width for f in folds if f.width is not None}
            s.make_online(*stages)
            stages = [e for e in s.stages if e not in before and _reads_any(s, e, tables, before)]
        formulas = [each for each in stages if s.definition(each).reduction is None]
        with inlined_on_trial(formulas):
            folds = self._folds([each for each in stages if each not in formulas], tables)
        products = [self._product(f.stage, f.width) for f in folds if f.width is not None]
        statistics = [f.stage for f in folds if f.width is None]
        if statistics and not is_online:
            s.whole_ranges(statistics)
            statistics = [written_to(s, each, "global") for each in statistics]
        if not folds or not folds[0].rows or not _suit_tensor_cores(s, tables, products):
            return None
        formulas += self._left_factors(products, tables)
        stream = stream_of(s, tables, formulas, statistics, products, self._shapes)
        if stream is None:
            return None
        for stage in stream.formulas:
            self._hoist(stage, stream.roles[stage].rows[-1], stream.roles[stage].columns)
        for stage, width in widths.items():
            # What is left of a product rescales it, alike for a whole row.
            if any(invariants(statement_of(s, stage, self._shapes.analyzer), width)):
                s.hoist(stage, width)
        for stage in stream.stages:
            stage.set_scope("local")
        return stream

    def _left_factors(self, products: list[Stage], tables: list[Stage]) -> list[Stage]:
        """Their stages. Choices come before the rounding, which then takes two values at a time."""
        s, before = self._schedule, set(self._schedule.stages)
        lefts = [s[s.pack_factor(each, 0)] for each in products]
        if len(lefts) > 1:
            s.share_exponentials(lefts)
        for stage in lefts:
            match s.definition(stage).formulas:
                case (Op("cast", (Op(),)),):
                    written_to(s, stage, "global")
        added = [each for each in s.stages if each not in before]
        return [each for each in added if _reads_any(s, each, tables, set(tables))]

    def _hoist(self, stage: Stage, row: Axis, columns: Axis | None) -> None:
        """A function of the column alone is stored beforehand, as each tile of rows needs it.

        So is a read of a tensor that the rows read too: each side can then be fetched ahead.
        """
        s, before = self._schedule, set(self._schedule.stages)
        statement = statement_of(s, stage, self._shapes.analyzer)
        loads = loads_in(statement.definition.formulas)
        by_row = {x.buffer for x in loads if row.index in x.variables and is_float(x.dtype)}
        is_shared = any(x.buffer in by_row and row.index not in x.variables for x in loads)
        parts = invariants(statement, row, is_shared)
        if columns is not None and any(not part.pure for part, _ in parts):
            s.hoist(stage, row, is_shared)
            for load in loads_in(s.definition(stage).formulas):
                if s.stage_read_by(load) not in before and columns.index in load.args:
                    store_last(s.stage_read_by(load), [load.args.index(columns.index)])

    def _product(self, stage: Stage, column: Axis, is_table: bool = False) -> Stage:
        """The stage that holds the bare sums of two factors."""
        s = self._schedule
        s.normalize_product(stage, column)
        definition = s.definition(stage)
        assert definition.reduction is not None
        if definition.formulas == definition.reduction.results and not stage.is_output:
            return stage
        sums = written_to(s, stage, "global")
        if is_table:
            stage.compute_inline()
        return sums


def _own(stage: Stage, axis: Axis) -> Axis:
    return next(each for each in stage.root_axes if each.index is axis.index)


def _shared_digit(fold: Fold, shapes: Shapes) -> tuple[Axis, int] | None:
    """An axis of which the right factors need only one digit, and the base of that."""
    for whole, divisor in divisors_in(fold.right):
        base = constant_of(divisor) or 1
        for axis in (each for each in fold.stage.spatial_axes if each.index is whole):
            if base > 1 and shapes.knows(axis.extent) and shapes.count([axis]) % base == 0:
                return axis, base
    return None


def _reads_any(s: Schedule, stage: Stage, tables: list[Stage], old: set[Stage]) -> bool:
    """Directly, or through stages that are new or inlined."""
    sources = [s[tensor] for tensor in s.inputs(stage)]
    between = (each for each in sources if each.inlined or each not in old)
    return any(e in tables for e in sources) or any(_reads_any(s, e, tables, old) for e in between)


def _suit_tensor_cores(s: Schedule, tables: list[Stage], products: list[Stage]) -> bool:
    reductions = (s.definition(each).reduction for each in (*tables, *products))
    found = [each and operands_of_term(each.sources[0]) for each in reductions]
    return all(found) and all(each and each[0].transposes for each in found[len(tables) :])
