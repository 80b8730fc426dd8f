"""One stage's loops, guards and formulas, for the region that it has to compute."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tex.arith.analyzer import Analyzer
from tex.arith.bounds import constant_upper_bound
from tex.arith.tile_conditions import somewhere
from tex.ir.expr import (
    BLOCK_INDICES,
    ONE,
    THREAD_INDICES,
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Var,
    all_of,
    apply,
    ceil_div,
    conjuncts,
    select,
)
from tex.ir.printer import format_expr
from tex.ir.stmt import LoopKind
from tex.ir.visit import loads_in, rewrite, substitute
from tex.limits import MOST_UNROLLED
from tex.lowering.placing.carried import Repair
from tex.lowering.placing.exponentials import with_flushed_exponentials
from tex.lowering.placing.overhangs import Overhang
from tex.lowering.placing.regions import Region
from tex.schedule.relations import derive_extents, digits_of, values_from_leaves
from tex.schedule.state import StageState
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.axis import Axis
from tex.tensor.definition import Definition
from tex.tensor.subscripts import in_range

# Slowest first, so that an index reads as its digits do.
HARDWARE_ORDER = (*reversed(BLOCK_INDICES), *reversed(THREAD_INDICES))


@dataclass(frozen=True, eq=False)
class Loop:
    """`axis` is the leaf that other stages can be computed at. A shared loop has one `identity`.

    A loop over some digits of `threadIdx.x` has those as its `digits`.
    """

    axis: Axis | None
    var: Var
    extent: Expr
    kind: LoopKind = "serial"
    reduces: bool = False
    identity: object = field(default_factory=object)
    digits: Expr | None = None

    @property
    def value(self) -> Expr:
        return self.var if self.digits is None else self.digits

    def with_kind(self, kind: LoopKind) -> Loop:
        return replace(self, kind=kind)

    @property
    def scans(self) -> bool:
        return self.axis is not None and self.axis.kind == "scan"

    @property
    def on_hardware(self) -> bool:
        return self.var in HARDWARE_ORDER

    @property
    def iterates(self) -> bool:
        """Whether it is written as a loop."""
        return not self.on_hardware and self.extent is not ONE


@dataclass(frozen=True)
class Surroundings:
    """The loops around a stage, the hardware indices that pick its region, and its guards."""

    loops: tuple[Loop, ...] = ()
    threads: tuple[tuple[Var, Expr], ...] = ()
    guards: tuple[Expr, ...] = ()
    on_gpu: bool = False
    # The outer loops of the stage that this one is computed with.
    shared: tuple[Loop, ...] = ()
    overhang: Overhang = Overhang.SKIPPED
    # Whether it reads the sums of tensor cores, whose tile its guards must not reshape.
    reads_fragments: bool = False
    # The tensors that can be read past their edges.
    whole_tiles: Container[Buffer] = ()
    repair: Repair | None = None
    # On a CPU, in terms of the stage's axes: which elements are read, and which terms count.
    needed: Expr = TRUE
    mask: Expr = TRUE


@dataclass(frozen=True, eq=False)
class Read:
    """A load in a nest, within its first `depth` loops, wherever `guards` hold.

    Those that go back to `skip_empty` are also among its `skips`.
    """

    nest: Nest
    load: Load
    analyzer: Analyzer
    guards: tuple[Expr, ...]
    depth: int
    skips: tuple[Expr, ...] = ()


def analyzer_within(base: Analyzer, threads: Mapping[Var, Expr], loops: Iterable[Loop]) -> Analyzer:
    for var in HARDWARE_ORDER:
        if var in threads:
            base = base.with_range(var, ZERO, threads[var])
    return _enter(base, loops)


def _enter(analyzer: Analyzer, loops: Iterable[Loop]) -> Analyzer:
    for loop in loops:
        if loop.iterates:
            analyzer = analyzer.with_range(loop.var, ZERO, loop.extent)
    return analyzer


def _needed(analyzer: Analyzer, guards: Iterable[Expr]) -> tuple[Analyzer, tuple[Expr, ...]]:
    """The guards that earlier ones do not imply, and what is known under them all."""
    kept: list[Expr] = []
    for guard in (part for each in guards for part in conjuncts(each)):
        if (simplified := analyzer.simplify(guard)) is not TRUE:
            kept.append(simplified)
            analyzer = analyzer.assuming(simplified)
    return analyzer, tuple(kept)


class Nest:
    """All expressions here are in terms of loop variables, and still read tensors.

    An element is computed where `guards` hold, and takes a reduction step where `step_guards`
    hold too. Where only `tile_guards` hold, it is 0. An instruction on a whole tile cannot be
    guarded element by element: it has to show that the `waived` guards make no difference. A
    stage in fragments has no guards either, but chooses in its formulas where that matters.

    `threads` gives the extent of each hardware index that the stage depends on.
    """

    def __init__(
        self,
        stage: StageState,
        definition: Definition,
        region: Region,
        around: Surroundings,
        base: Analyzer,
    ) -> None:
        self.stage, self.region, self.around, self._base = stage, region, around, base
        self.definition, self.threads = definition, dict(around.threads)
        self.axis_extents: dict[Var, Expr] = {}
        self.loop_of: dict[Axis, Loop] = {}
        self._variables = {leaf: Var(leaf.name) for leaf in stage.leaves} | stage.hardware
        for leaf, loop in zip(stage.leaves, around.shared, strict=False):
            if leaf not in stage.hardware and not loop.on_hardware:
                self._variables[leaf] = loop.var
        spatial_axes = stage.spatial_axes
        extents = dict(zip((axis.index for axis in spatial_axes), region.extents, strict=True))
        self._ragged = {
            a.index: a for a in (definition.scatter.ragged if definition.scatter else ())
        }
        extents |= {index: apply("max", axis.extent, 0) for index, axis in self._ragged.items()}
        starts = {a.index: self._ragged.get(a.index, a).start for a in spatial_axes if self._ragged}
        values, split_guards = self._derive(extents, starts, reduces=False)
        self.leaf_values = values
        self._backwards = definition.reduction is not None and definition.reduction.reverse
        self.place = self.mirrored([values[axis.index] for axis in spatial_axes])
        subscripts, shape_guards = (self.place, []) if starts else region.coordinates(self.place)
        self._at = dict(zip((axis.index for axis in spatial_axes), subscripts, strict=True))
        # A loop is a digit of its axis only if that starts at 0 and runs forwards.
        is_moved = stage.site or self._backwards
        self._digits = {} if is_moved else digits_of(stage.relations_of(reduces=False), values)
        unguarded = analyzer_within(base, self.threads, [*around.loops, *self.loop_of.values()])
        self.waived: tuple[Expr, ...] = ()
        self.guards: tuple[Expr, ...]
        self.tile_guards: tuple[Expr, ...]
        self._inside = all_of([*around.guards, *split_guards, *shape_guards])
        # A register tile is computed whole or not at all.
        whole = self.loop_of.values() if around.overhang is Overhang.COMPUTED else ()
        self._skips = self._skipping(around.needed, unguarded, whole)
        self._step_skips: tuple[Expr, ...] = ()
        split_guards = [*split_guards, *self._skips]
        if stage.is_in_fragments or stage.matrix:
            # What is past the edge stays in registers, and is never stored.
            self.spatial, self.guards, self.tile_guards = unguarded, (), ()
        elif around.overhang is Overhang.SKIPPED:
            guards = self._not_waived(unguarded, [*around.guards, *split_guards, *shape_guards])
            self.spatial, self.guards = _needed(unguarded, guards)
            self.tile_guards = self.guards
        else:
            in_tile, self.tile_guards = _needed(unguarded, [*around.guards, *split_guards])
            zeroed = around.overhang is Overhang.ZEROED
            self.spatial, inside = _needed(in_tile, shape_guards if zeroed else ())
            self.guards = self.tile_guards + inside
        self.subscripts = [self.spatial.simplify(subscript) for subscript in subscripts]
        # A copy engine also runs where the guards fail, and needs subscripts that say so.
        known = unguarded if around.reads_fragments or stage.is_fetched else self.spatial
        self.formulas = [self._concrete(known, each) for each in definition.formulas]
        if self._is_unguarded:
            edges = self._column_guards()
            self.formulas = [self._within(self.spatial, edges, each) for each in self.formulas]
        self.scatter = definition.scatter and definition.scatter.mapped(
            lambda expr: self._concrete(self.spatial, expr)
        )
        self.stepping = self.spatial
        self.step_guards: tuple[Expr, ...] = ()
        self.reduction = definition.reduction
        if self.reduction is not None:
            self._add_reduction()
        self.repair = around.repair
        if self.repair and self.repair.read is not None:
            read = _as_load(self._concrete(self.spatial, self.repair.read))
            self.repair = replace(self.repair, read=read)
        self.loops = self._ordered_loops()
        self._check_extents()
        self._join_shared_loops()

    def _skipping(self, wanted: Expr, analyzer: Analyzer, over: Iterable[Loop]) -> tuple[Expr, ...]:
        """Guards without these loops, which fail only where nothing is `wanted` throughout them."""
        if wanted is TRUE:
            return ()
        found = somewhere(substitute(wanted, self._at), analyzer, {loop.var for loop in over})
        return tuple(each for each in _needed(analyzer, [found])[1] if each.pure)

    def _not_waived(self, analyzer: Analyzer, guards: list[Expr]) -> list[Expr]:
        stage, copy = self.stage, self.stage.async_copy
        if copy is None or copy.axis not in stage.leaves:
            return guards
        box = {self._variables[leaf] for leaf in stage.leaves[stage.leaves.index(copy.axis) :]}
        needed = _needed(analyzer, guards)[1]
        self.waived = tuple(guard for guard in needed if guard.variables & box)
        return [guard for guard in needed if not guard.variables & box]

    @property
    def _is_unguarded(self) -> bool:
        return self.stage.is_in_fragments and not self.stage.matrix

    def _column_guards(self) -> list[Expr]:
        """An operand of tensor cores has zeros past the end of its terms, which are its columns."""
        assert self.stage.fragment is not None
        group = self.stage.fragment.registers.get("group")
        if self.around.overhang is not Overhang.ZEROED or group is None:
            return []
        pair = self.stage.fragment.registers["pair"]
        columns = {self._variables[group], self._variables[pair]}
        return [
            each for each in _needed(self.spatial, [self._inside])[1] if each.variables & columns
        ]

    def _within(
        self, analyzer: Analyzer, guards: Sequence[Expr], value: Expr, otherwise: Expr | int = 0
    ) -> Expr:
        """`value` where the guards hold, in a form that is safe for any element of the tile."""
        repair = self.around.repair
        value = with_flushed_exponentials(value, repair.peak if repair and repair.is_lazy else None)
        chosen = select(all_of(guards), value, otherwise)
        inside = analyzer.simplify(self._inside)
        return with_safe_reads(chosen, analyzer, self.around.whole_tiles, inside)

    def reads_past_edges_of(self, tensor: Buffer) -> bool:
        is_computed = self.around.overhang is Overhang.COMPUTED
        if self.stage.is_in_fragments or (is_computed and not self.around.on_gpu):
            return tensor in self.around.whole_tiles
        return is_computed or self.stage.stores_by_tma

    @cached_property
    def unguarded(self) -> Analyzer:
        """What its loops alone say."""
        return analyzer_within(self._base, self.threads, [*self.around.loops, *self.loops])

    def mirrored(self, place: Sequence[Expr]) -> list[Expr]:
        """Between the axes' values and a place in the region, which differ in a reverse scan."""
        axes = zip(self.stage.spatial_axes, self.region.extents, place, strict=True)
        return [
            extent - 1 - value if self._backwards and axis.kind == "scan" else value
            for axis, extent, value in axes
        ]

    def _concrete(self, analyzer: Analyzer, expr: Expr) -> Expr:
        if self._digits:
            expr = rewrite(expr, lambda node: node, done=dict(self._digits))
        return analyzer.simplify(substitute(expr, self._at))

    def _derive(
        self, root_extents: Mapping[Var, Expr], starts: Mapping[Var, Expr], reduces: bool
    ) -> tuple[dict[Var, Expr], list[Expr]]:
        """Makes the spatial or the reduction loops. Gives the axes' values, and guards."""
        relations = self.stage.relations_of(reduces)
        extents = derive_extents(relations, root_extents, self._base.simplify)
        leaves = [leaf for leaf in self.stage.leaves if (leaf.kind == "reduce") == reduces]
        digits = self.stage.fragment.threads if self.stage.fragment else {}
        variables = {leaf.index: digits.get(leaf, self._variables[leaf]) for leaf in leaves}
        values, guards = values_from_leaves(relations, extents, variables)
        # The range of one reduction axis can depend on the value of another.
        roots: dict[Var, Expr] = {}
        for index, start in starts.items():
            roots[index] = substitute(start + values[index], roots)
        self.axis_extents |= extents
        conditions = [substitute(guard, roots) for _, guard in reversed(guards)]
        for leaf in leaves:
            extent = substitute(extents[leaf.index], roots)
            dealt = self.stage.rounds.get(leaf)
            if dealt and (extent is not ONE or not dealt.is_in_order):
                total, block = extents[dealt.whole.index], self._variables[dealt.inner]
                left = total - dealt.place(total // dealt.count, block)
                extent = self._base.simplify(ceil_div(left, dealt.count))
            loop = self.loop_of[leaf] = self._loop(leaf, extent)
            if loop.extent is not extent:
                conditions.insert(0, loop.var < extent)
            if leaf in digits and digits[leaf] is not loop.var:
                self.loop_of[leaf] = replace(loop, digits=digits[leaf])
                self.threads[loop.var] = self.stage.bindings[leaf].extent
            elif loop.on_hardware:
                self.threads[loop.var] = loop.extent
        loops = (self.loop_of[leaf] for leaf in leaves)
        once = {loop.var: ZERO for loop in loops if not loop.iterates and not loop.on_hardware}
        for leaf in leaves:
            loop = self.loop_of[leaf]
            self.loop_of[leaf] = replace(loop, extent=substitute(loop.extent, once))
        return (
            {index: substitute(value, once) for index, value in (values | roots).items()},
            [substitute(condition, once) for condition in conditions],
        )

    def _loop(self, leaf: Axis, extent: Expr) -> Loop:
        stage = self.stage
        virtual = leaf in stage.bindings and leaf not in stage.hardware
        kind = stage.kinds.get(leaf, "serial")
        if kind == "parallel" and self.around.on_gpu:
            raise stage.late_refusal(
                "parallel",
                leaf,
                f"the axis {leaf.name} is inside a GPU kernel, which has no CPU threads",
                "bind it to a block or thread index",
            )
        if kind == "vectorized" and leaf.kind != "spatial" and not self.around.on_gpu:
            raise stage.late_refusal(
                "vectorize",
                leaf,
                f"on a CPU, the lanes of the {leaf.kind} axis {leaf.name} depend on each other",
                "vectorize a spatial axis; rfactor makes one from a reduce axis",
            )
        if leaf in stage.hardware and (
            not extent.pure or extent.variables & self._loop_variables()
        ):
            raise stage.late_refusal(
                "bind",
                leaf,
                f"the extent of the axis {leaf.name} is not known before the kernel starts",
                "split it by a constant and bind the inner axis",
            )
        if kind == "unrolled" or (kind == "vectorized" and self.around.on_gpu):
            most = constant_upper_bound(self._base, self._base.poly(extent))
            if most is None or most > MOST_UNROLLED:
                raise stage.late_refusal(
                    "unroll" if kind == "unrolled" else "vectorize",
                    leaf,
                    f"the axis {leaf.name} needs an extent known to be at most {MOST_UNROLLED}",
                    "split it by a constant and use the inner axis, or assume a bound on the size",
                )
            extent = Const(most)
        elif virtual and isinstance(extent, Const) and extent.value <= MOST_UNROLLED:
            kind = "unrolled"
        return Loop(leaf, self._variables[leaf], extent, kind, leaf.kind == "reduce")

    def _loop_variables(self) -> set[Var]:
        outer = (loop.var for loop in self.around.loops)
        return {*HARDWARE_ORDER, *outer, *self._variables.values()}

    def _add_reduction(self) -> None:
        reduction = self.reduction
        assert reduction is not None
        starts = {axis.index: substitute(axis.start, self._at) for axis in reduction.axes}
        extents = {
            axis.index: apply("max", substitute(axis.extent, self._at), 0)
            for axis in reduction.axes
        }
        values, guards = self._derive(extents, starts, reduces=True)
        self._at |= {index: values[index] for index in starts}
        own = [loop for loop in self.loop_of.values() if loop.reduces]
        bound = {loop.var: loop.extent for loop in own if loop.on_hardware and loop.digits is None}
        entered = analyzer_within(self.spatial, bound, own)
        guards += conjuncts(substitute(reduction.condition, self._at))
        leaves = self.stage.leaves
        depth = max((n for n, a in enumerate(leaves, 1) if a in self.stage.narrowed), default=0)
        inner = (self.loop_of[leaf] for leaf in leaves[depth:])
        self._step_skips = self._skipping(self.around.mask, entered, inner)
        self.stepping, self.step_guards = _needed(entered, [*guards, *self._step_skips])
        if self.stage.matrix:
            self.stepping, self.step_guards, self.waived = entered, (), self.step_guards
        init = reduction.init and tuple(self._concrete(self.spatial, e) for e in reduction.init)
        if self._is_unguarded:
            pairs = zip(reduction.sources, reduction.reducer.identity, strict=True)
            terms = [(self._concrete(entered, source), identity) for source, identity in pairs]
            sources = tuple(self._within(entered, self.step_guards, *each) for each in terms)
            init = init and tuple(self._within(self.spatial, (), each) for each in init)
            self.stepping, self.step_guards = entered, ()
        else:
            sources = tuple(self._concrete(self.stepping, source) for source in reduction.sources)
        self.reduction = replace(reduction, axes=(), condition=TRUE, sources=sources, init=init)
        if reduction.rank is not None:
            rank = self._concrete(self.spatial, select(reduction.condition, reduction.rank, 0))
            self.reduction = replace(self.reduction, rank=rank)

    def _ordered_loops(self) -> list[Loop]:
        """Virtual threads go innermost, where they share all that the outer loops fetch."""
        loops, virtual = [], []
        for leaf in self.stage.leaves:
            loop = self.loop_of[leaf]
            if leaf in self.stage.bindings and not loop.on_hardware:
                virtual.append(replace(loop, axis=None))
                loop = Loop(leaf, Var(leaf.name), ONE)
            loops.append(loop)
        end = len(loops) - (bool(loops) and loops[-1].kind == "vectorized")
        return [*loops[:end], *virtual, *loops[end:]]

    def _check_extents(self) -> None:
        """A loop has to stand inside those that its range depends on."""
        own = {
            loop.var
            for loop in self.loops
            if loop.var not in BLOCK_INDICES or not self.stage.rounds
        }
        for depth, loop in enumerate(self.loops):
            later = {each.var for each in self.loops[depth:] if not each.on_hardware}
            if loop.axis is not None and (needed := loop.extent.variables & later):
                name = min(var.name for var in needed)
                raise self.stage.late_refusal(
                    "reorder",
                    None,
                    f"the range of the axis {loop.axis.name} depends on {name},"
                    " which is not outside it",
                    f"keep {name} outside {loop.axis.name}, and do not fuse the two",
                )
            if not loop.extent.pure and not (
                self._ragged and loop.extent.variables.isdisjoint(own)
            ):
                # A range that is loaded must not be loaded for an element past the end.
                box = (axis for axis in self.stage.spatial_axes if axis.index not in self._ragged)
                inside = [in_range(self._at[axis.index], axis.extent) for axis in box]
                guards = [each for each in (*self.guards, *inside) if not each.variables & later]
                used = loop.extent.variables | all_of(guards).variables
                threads = [e for e in self.thread_guards(reduces=False) if e.variables & used]
                guard = all_of([*threads, *guards])
                self.loops[depth] = replace(loop, extent=select(guard, loop.extent, 0))

    def _join_shared_loops(self) -> None:
        for depth, theirs in enumerate(self.around.shared):
            own = self.loops[depth] if depth < len(self.loops) else None
            same = own is not None and own.var is theirs.var and own.kind == theirs.kind
            if (
                own is None
                or not same
                or not (
                    own.on_hardware
                    or (own.extent.pure and self._base.equal(own.extent, theirs.extent))
                )
            ):
                raise self.stage.late_refusal(
                    "compute_with",
                    None,
                    f"its loop number {depth} is {_described(own)}, but would have to be"
                    f" {_described(theirs)}",
                    "split, order, bind and mark the outer loops of both stages alike",
                )
            self.loops[depth] = replace(own, identity=theirs.identity)

    def check_uniform(self, index: Var, depth: int) -> None:
        """Threads that exchange values have to go through the loops around that together."""
        axis = next(axis for axis, var in self.stage.hardware.items() if var is index)
        for loop in (*self.around.loops, *self.loops[:depth]):
            if not loop.extent.variables.isdisjoint(THREAD_INDICES):
                raise self.stage.late_refusal(
                    "bind",
                    axis,
                    f"the threads of the axis {axis.name} exchange values inside {loop.var.name},"
                    " whose extent differs from thread to thread",
                    f"compute the stage outside {loop.var.name}",
                )

    def check_store_predicate(self, scope: str) -> None:
        """It is harmless if it holds for each thread that has to store."""
        predicate, stage = self.stage.store_predicate, self.stage
        if predicate is None:
            return
        spatial = {loop.var for loop in self.loops if not loop.reduces} | dict(
            self.around.threads
        ).keys()
        sharing = (
            THREAD_INDICES if scope == "shared" else HARDWARE_ORDER if scope == "global" else ()
        )
        values = {**self.leaf_values, **self._at}
        values |= {axis.index: var for axis, var in stage.hardware.items()}
        at_store = substitute(predicate, values)
        at_store = substitute(at_store, {var: ZERO for var in sharing if var not in spatial})
        if not self.spatial.proves(at_store):
            raise stage.late_refusal(
                "set_store_predicate",
                None,
                f"{format_expr(predicate)} could keep a needed value from being stored",
                "leave the step out: tex lets one thread store each value",
            )

    def thread_guards(self, reduces: bool) -> list[Expr]:
        """Keeps out the threads that a wider stage of the same kernel adds."""
        reducing = {loop.var for loop in self.loop_of.values() if loop.reduces}
        return [
            var < extent for var, extent in self.threads.items() if (var in reducing) == reduces
        ]

    @property
    def reduction_depth(self) -> int:
        """How many loops stand outside the reduction or the scan."""
        folding = (n for n, loop in enumerate(self.loops) if loop.reduces or loop.scans)
        return next(folding, len(self.loops))

    @property
    def repair_depth(self) -> int:
        """How many loops stand around the repair of a sum: up to that over tiles of terms."""
        return self.reduction_depth + 1

    def depth_of(self, axis: Axis) -> int | None:
        return next((n + 1 for n, loop in enumerate(self.loops) if loop.axis is axis), None)

    @cached_property
    def reads(self) -> list[Read]:
        """Those made under fewer facts come first."""
        found: list[Read] = []

        def add(
            roots: Sequence[Expr],
            analyzer: Analyzer,
            guards: tuple[Expr, ...],
            depth: int,
            skips: tuple[Expr, ...] = (),
        ) -> None:
            pure = tuple(guard for guard in guards if guard.pure)
            found.extend(Read(self, x, analyzer, pure, depth, skips) for x in loads_in(roots))

        for depth, loop in enumerate(self.loops):
            if not loop.extent.pure:
                outer = [*self.around.loops, *self.loops[:depth]]
                add([loop.extent], analyzer_within(self._base, self.threads, outer), (), depth)
        init = self.reduction.starts if self.reduction else None
        scattered = self.scatter.expressions() if self.scatter else []
        add(
            [*self.formulas, *scattered, *(init or ())],
            self.spatial,
            self.guards,
            self.reduction_depth,
            self._skips,
        )
        if self.reduction is not None:
            roots = [*self.step_guards, *self.reduction.sources]
            roots += [self.repair.read] if self.repair and self.repair.read is not None else []
            guards, skips = self.guards + self.step_guards, self._skips + self._step_skips
            add(roots, self.stepping, guards, len(self.loops), skips)
        return found


def _as_load(expr: Expr) -> Load:
    assert isinstance(expr, Load)
    return expr


def _described(loop: Loop | None) -> str:
    if loop is None:
        return "missing"
    name = loop.var.name if loop.axis is None else loop.axis.name
    mark = f"bound to {loop.var.name}" if loop.on_hardware else loop.kind
    return f"{name} ({mark}, of extent {format_expr(loop.extent)})"
