"""Gets each factor of a product into a tensor of which tiles can be copied."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tex.arith.analyzer import Analyzer
from tex.auto.facts.shapes import Shapes
from tex.ir.dtypes import HALVES, size_in_bytes
from tex.ir.expr import ZERO, Const, Expr, Load, Op, Var, all_of, constant_of, equal
from tex.ir.tile_operators import LONGEST_MAP_EXTENT, MOST_MAP_DIMENSIONS, SWIZZLE_BYTES
from tex.ir.tiles.layouts import SQUARE
from tex.ir.tiles.matrix_instructions import OPERAND_TYPES
from tex.ir.visit import loads_in, substitute
from tex.schedule.inlining import written_out
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.schedule.steps.factors import factors_of
from tex.target import VECTOR_BYTES
from tex.tensor.analysis.padding import calls_fault, not_implied_by_bounds, unpadded
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp
from tex.tensor.subscripts import inside_axes
from tex.tensor.tensor import Tensor

_LINE_BYTES = 128
SHORTEST_ROW, _WHOLE_ROW = 32, 128
# A copy of a factor with so many uses costs less than tiles that are partly empty.
_MANY_USES = 1024
_USUAL_SIZE = 16


@dataclass(frozen=True)
class Operand:
    """The dimensions `across` follow its rows or columns, and `inner` the terms of the sum.

    `fastest` is the one of those that runs along the memory.
    """

    tensor: Tensor
    across: tuple[int, ...]
    inner: int
    fastest: int

    @property
    def runs_along_terms(self) -> bool:
        return self.fastest == self.inner


@dataclass(frozen=True)
class Wanted:
    """A tile of a product's factor of this `number`, with `lengths` along some of the axes.

    The last of those has the terms. A copy engine has to be able to fetch it if `by_engine`.
    """

    stage: Stage
    number: int
    lengths: dict[Axis, int]
    by_engine: bool = True
    # Whether its rows, and not its terms, may be neighbours in memory.
    may_transpose: bool = True


def factor_of(s: Schedule, stage: Stage, number: int) -> Expr:
    factors = factors_of(s.definition(stage))
    assert factors is not None
    return factors[number]


def operand_of(s: Schedule, wanted: Wanted, shapes: Shapes) -> Operand:
    """Adds a kernel that lays the factor out anew, if tiles of it cannot be copied as it is."""
    stage, tiled = wanted.stage, list(wanted.lengths)
    factor, other = factor_of(s, stage, wanted.number), factor_of(s, stage, 1 - wanted.number)
    shared = {load.buffer for load in loads_in([factor])} & {e.buffer for e in loads_in([other])}
    added: Stage | None = None
    if shared or _dimensions(factor, tiled, shapes) is None:
        assume_read(stage, factor, shapes)
        added = s[s.pack_factor(stage, wanted.number)]
        if _dimensions(factor_of(s, stage, wanted.number), tiled, shapes) is None:
            added.compute_inline()
            added = s[s.cache_factor(stage, wanted.number, "global")]
        factor = factor_of(s, stage, wanted.number)
    dims = _dimensions(factor, tiled, shapes)
    assert dims is not None
    assert isinstance(factor, Load)
    tensor, (*across, inner) = s.tensor_read_by(factor), dims
    if not wanted.by_engine:
        strides = (
            _strides_at_source(s, tensor, shapes) if s[tensor].inlined else shapes.strides(tensor)
        )
        along = (dim for dim in (inner, *reversed(across)) if strides[dim] == 1)
        return Operand(tensor, tuple(across), inner, next(along, inner))
    # Tensor cores take all rows of a tile from the axis that runs along the memory, if any does.
    uses = shapes.count(axis for axis in stage.spatial_axes if axis.index not in factor.variables)
    shortest = min(_WHOLE_ROW if uses >= _MANY_USES else SHORTEST_ROW, shapes.count(tiled[:-1]))
    usable = [inner] + [
        dim
        for dim, axis in zip(reversed(across), reversed(tiled[:-1]), strict=True)
        if _starts_at_a_vector(factor, dim, axis, stage, shapes)
        and shapes.count([axis]) >= shortest
        if wanted.may_transpose and OPERAND_TYPES[tensor.dtype].transposes
    ]
    lengths = dict(zip(dims, wanted.lengths.values(), strict=True))
    if is_formula := added is not None or s[tensor].inlined:
        fastest = _fetched_along(s, tensor, lengths, usable, shapes)
        if fastest is None and _lay_source_out(s, tensor, lengths, usable, shapes):
            fastest = _fetched_along(s, tensor, lengths, usable, shapes)
    else:
        fastest = next((dim for dim in usable if shapes.strides(tensor)[dim] == 1), None)
        fastest = fastest if has_aligned_rows(tensor, shapes) else None
    if fastest is None:
        strides = _strides_at_source(s, tensor, shapes) if is_formula else shapes.strides(tensor)
        fastest = next((dim for dim in usable if strides[dim] == 1), inner)
        added = added or s[s.cache_read(tensor, "global", [stage])]
        align_rows(added, fastest, shapes)
        tensor = added.tensors[0]
    elif added:
        added.compute_inline()
    return Operand(tensor, tuple(across), inner, fastest)


def assume_read(stage: Stage, factor: Expr, shapes: Shapes) -> None:
    """That no other axis is empty, which would put a guard around a stage of this factor."""
    for axis in (each for each in stage.root_axes if shapes.count([each]) > 0):
        if axis.index not in factor.variables and shapes.knows(axis.extent):
            shapes.assume(axis.extent > 0)


def encoded_operand(
    s: Schedule, factor: Expr, row: Axis, inner: Axis, shapes: Shapes
) -> tuple[Operand, int] | None:
    """The tensor that a computed factor mainly reads, and how many terms each element holds."""
    loads = [] if isinstance(factor, Load) or factor.dtype not in HALVES else loads_in([factor])
    for packing in (1, 2, 4, 8):
        for load, dim in _packed_reads(loads, inner, packing, shapes):
            tensor = s.tensor_read_by(load)
            is_box = all(
                isinstance(at, Var) or not at.variables & {row.index, inner.index}
                for at in (*load.args[:dim], *load.args[dim + 1 :])
            )
            is_once = sum(each.buffer is tensor for each in loads) == 1 and not s[tensor].inlined
            if not is_box or not is_once or load.args.count(row.index) != 1:
                continue
            across = load.args.index(row.index)
            for fastest in (each for each in (dim, across) if shapes.strides(tensor)[each] == 1):
                if has_aligned_rows(tensor, shapes):
                    return Operand(tensor, (across,), dim, fastest), packing
    return None


def _packed_reads(
    loads: Sequence[Load], inner: Axis, packing: int, shapes: Shapes
) -> Iterator[tuple[Load, int]]:
    """Each read, with its dimension, that moves on by one element for `packing` terms."""
    for load in loads:
        for dim, at in enumerate(load.args):
            if at.pure and inner.index in at.variables:
                rest = shapes.analyzer.simplify(at - inner.index // packing)
                if inner.index not in rest.variables:
                    yield load, dim


def shared_tile(s: Schedule, operand: Operand, readers: Sequence[Stage], row: int) -> Stage:
    """A swizzled copy, in the direction that it has in memory. Its rows have `row` elements."""
    tile = s[s.cache_read(operand.tensor, "shared", readers)]
    if operand.runs_along_terms:
        store_last(tile, [*operand.across, operand.inner])
    else:
        store_last(tile, [operand.inner, operand.fastest])
    swizzle_rows(tile, row)
    return tile


def swizzle_rows(tile: Stage, length: int) -> None:
    """Rows of a single chunk lie in different banks as they are."""
    if (width := widest_swizzle(length, tile.tensors[0].dtype)) in SWIZZLE_BYTES:
        tile.swizzle(width)


def widest_swizzle(row_length: int, dtype: str) -> int:
    row_bytes = row_length * size_in_bytes(dtype)
    return min(row_bytes & -row_bytes, max(SWIZZLE_BYTES))


def store_last(stage: Stage, dims: Sequence[int]) -> list[Axis]:
    """Makes these the fastest dimensions of the stage's buffer. Gives its axes in the new order."""
    order = [*(dim for dim in range(len(stage.spatial_axes)) if dim not in dims), *dims]
    axes = [stage.spatial_axes[dim] for dim in order]
    if order != sorted(order):
        stage.storage_order(*axes)
    return axes


def fits_tma(s: Schedule, tensors: Iterable[Tensor], shapes: Shapes) -> bool:
    """Whether a tensor map can describe each, or what it is a formula of."""
    return all(
        fits_tma(s, s.inputs(s[each]), shapes)
        if s[each].inlined
        else len(each.extents) <= MOST_MAP_DIMENSIONS
        and max(map(shapes.value, each.extents), default=0) <= LONGEST_MAP_EXTENT
        for each in tensors
    )


def has_aligned_rows(tensor: Tensor, shapes: Shapes) -> bool:
    """Whether one dimension is known to have no gaps, and all its rows start at whole vectors.

    If so, and that is not an argument's last dimension, the schedule assumes it.
    """
    strides = shapes.known_strides(tensor)
    if strides is None or 1 not in strides or shapes.alignment(tensor) < VECTOR_BYTES:
        return False
    size = size_in_bytes(tensor.dtype)
    if sum(stride <= 0 or stride * size % VECTOR_BYTES != 0 for stride in strides) > 1:
        return False
    if strides[-1] != 1 and shapes.is_argument(tensor):
        shapes.assume(equal(tensor.stride_symbols[strides.index(1)], 1))
    return True


def _starts_at_a_vector(load: Load, dim: int, axis: Axis, stage: Stage, shapes: Shapes) -> bool:
    offset = (load.args[dim] - axis.index) * size_in_bytes(load.dtype)
    inside = inside_axes(shapes.analyzer, stage.root_axes)
    return load.args[dim] is axis.index or inside.proves(equal(offset % VECTOR_BYTES, 0))


def _dimensions(factor: Expr, tiled: Sequence[Axis], shapes: Shapes) -> list[int] | None:
    """The dimension along which each of `tiled` steps by one, if a tile is a box of a tensor.

    The last of them has to span its dimension, so that a tile has zeros past its end.
    """
    if not isinstance(factor, Load) or not all(subscript.pure for subscript in factor.args):
        return None
    dims = [stepped_dimension(factor, axis.index, tiled, shapes.analyzer) for axis in tiled]
    if (last := dims[-1]) is None or None in dims or factor.args[last] is not tiled[-1].index:
        return None
    spans = shapes.analyzer.equal(factor.buffer.extents[last], tiled[-1].extent)
    return [dim for dim in dims if dim is not None] if spans else None


def stepped_dimension(
    load: Load, index: Var, tiled: Sequence[Axis], analyzer: Analyzer
) -> int | None:
    """The one dimension whose subscript is `index` plus what is the same for the whole tile."""
    using = [dim for dim, each in enumerate(load.args) if index in each.variables]
    if len(using) != 1:
        return None
    rest = analyzer.simplify(load.args[using[0]] - index)
    return using[0] if rest.variables.isdisjoint(axis.index for axis in tiled) else None


def _source_of(s: Schedule, tensor: Tensor, shapes: Shapes) -> tuple[Load | None, list[Expr]]:
    """The element that a formula copies, if it does, and the conditions without which it is 0."""
    stage = s[tensor]
    definition = written_out(s, stage, shapes.analyzer) if isinstance(stage.op, ComputeOp) else None
    if definition is None or definition.reduction or definition.scatter:
        return None, []
    inside = inside_axes(shapes.analyzer, stage.spatial_axes)
    value, conditions = unpadded(inside.simplify(definition.formulas[tensor.value_index]))
    if isinstance(value, Op) and value.name == "select" and calls_fault(value.args[2]):
        value = value.args[1]
    return value if isinstance(value, Load) else None, conditions


def _strides_at_source(s: Schedule, tensor: Tensor, shapes: Shapes) -> Sequence[int]:
    """How far a step along each dimension moves in the memory that it finally comes from."""
    load, _ = _source_of(s, tensor, shapes)
    if load is None:
        return shapes.strides(tensor)
    axes = s[tensor].spatial_axes
    return [shapes.step(load, axis, axes) for axis in axes]


def _fetched_along(
    s: Schedule, tensor: Tensor, lengths: dict[int, int], usable: list[int], shapes: Shapes
) -> int | None:
    """For a formula, the dimension along which an engine can copy its tiles from their source."""
    load, conditions = _source_of(s, tensor, shapes)
    if load is None or not has_aligned_rows(s.tensor_read_by(load), shapes):
        return None
    axes, analyzer = s[tensor].spatial_axes, shapes.analyzer
    tiled, strides = [axes[dim] for dim in lengths], shapes.strides(s.tensor_read_by(load))
    sources = {dim: stepped_dimension(load, axes[dim].index, tiled, analyzer) for dim in lengths}
    if not all(
        at is not None
        or is_paged(load, axes[dim], lengths[dim], analyzer)
        or _is_listed(load, axes[dim], lengths[dim], analyzer)
        for dim, at in sources.items()
    ):
        return None
    fastest = next((d for d in usable if (at := sources[d]) is not None and strides[at] == 1), None)
    if fastest is None:
        return None
    row, place = axes[fastest], load.args[sources[fastest] or 0]
    for axis in axes:
        analyzer = analyzer.with_variable(axis.index)
    if not analyzer.proves(
        equal((place - row.index) * size_in_bytes(load.dtype) % VECTOR_BYTES, 0)
    ):
        return None
    analyzer = analyzer.assuming(row.index >= 0)
    cuts = not_implied_by_bounds(analyzer, load, conditions)
    cuts = [each for each in cuts if not _holds_for_usual_sizes(each, axes, shapes)]
    if fastest == usable[0] and not analyzer.proves(equal(row.extent % lengths[fastest], 0)):
        cuts += not_implied_by_bounds(analyzer, load, [row.index < row.extent])
    return None if row.index in all_of(cuts).variables else fastest


def _lay_source_out(
    s: Schedule, tensor: Tensor, lengths: dict[int, int], usable: list[int], shapes: Shapes
) -> bool:
    """Where a formula repeats its source, as windows do, a copy of that runs along the terms.

    A source that is a formula itself has to be stored anyway, along any `usable` dimension.
    """
    stage, (load, _) = s[tensor], _source_of(s, tensor, shapes)
    own, _ = unpadded(s.definition(stage).formulas[0])
    load, usable = (own, usable) if load is None and isinstance(own, Load) else (load, usable[:1])
    if load is None or (source := s.tensor_read_by(load)) not in s.inputs(stage):
        return False
    tiled = [stage.spatial_axes[dim] for dim in lengths]
    repeats = shapes.value(tensor.element_count) > 2 * shapes.value(source.element_count)
    are_boxes = all(
        stepped_dimension(load, a.index, tiled, shapes.analyzer) is not None for a in tiled
    )
    plain = [index for dim in usable if (index := stage.spatial_axes[dim].index) in load.args]
    if not (repeats and are_boxes and plain):
        return False
    align_rows(s[s.cache_read(source, "global", [stage])], load.args.index(plain[0]), shapes)
    return True


def _holds_for_usual_sizes(condition: Expr, axes: Sequence[Axis], shapes: Shapes) -> bool:
    """If it does unless some size is tiny, the schedule assumes that none is."""
    sizes = sorted(filter(shapes.knows, condition.variables), key=lambda var: var.serial)
    facts = [size >= min(shapes.value(size), _USUAL_SIZE) for size in sizes]
    holds = inside_axes(shapes.analyzer.assuming(all_of(facts)), axes).proves(condition)
    for fact in facts if holds else ():
        shapes.assume(fact)
    return holds


def is_paged(load: Load, axis: Axis, length: int, analyzer: Analyzer) -> bool:
    """Whether a table gives the page of `axis`, whose pages hold whole groups of rows of a tile."""
    using = [each for each in load.args if axis.index in each.variables]
    within = [
        e for e in using if isinstance(e, Op) and e.name == "floormod" and e.args[0] is axis.index
    ]
    page = constant_of(within[0].args[1]) if len(using) == 2 and len(within) == 1 else None
    if page is None or page % SQUARE or (page % length and length % page):
        return False
    (number,) = (each for each in using if each is not within[0])
    return not number.pure and not _differs_within(number, axis, page, analyzer)


def _differs_within(value: Expr, axis: Axis, length: int, analyzer: Analyzer) -> bool:
    """Whether it may change within an aligned run of this `length` along `axis`."""
    run, within = Var("run"), Var("within")
    analyzer = analyzer.with_variable(run).with_range(within, ZERO, Const(length))
    return (
        within
        in analyzer.simplify(substitute(value, {axis.index: run * length + within})).variables
    )


def _is_listed(load: Load, axis: Axis, length: int, analyzer: Analyzer) -> bool:
    """Whether a list gives the place of each tile along `axis`."""
    using = [each for each in load.args if axis.index in each.variables]
    return len(using) == 1 and not _differs_within(using[0] - axis.index, axis, length, analyzer)


def align_rows(stage: Stage, fastest: int, shapes: Shapes) -> None:
    *_, slower, row = store_last(stage, [fastest])
    size = size_in_bytes(stage.tensors[0].dtype)
    is_long = shapes.count([row]) * size > _LINE_BYTES
    stage.storage_align(slower, (_LINE_BYTES if is_long else VECTOR_BYTES) // size, 0)
