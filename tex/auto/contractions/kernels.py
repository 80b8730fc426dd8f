"""Gives each contraction a kernel of tiles, together with the formula that follows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tex.auto.contractions.matrix_kernels import Decoder, MatrixKernel, RowValues, TiledProduct
from tex.auto.contractions.members import Member, Members, members_of
from tex.auto.contractions.notes import notes_on
from tex.auto.contractions.operands import (
    SHORTEST_ROW,
    Operand,
    Wanted,
    encoded_operand,
    factor_of,
    fits_tma,
    operand_of,
    store_last,
)
from tex.auto.contractions.register_tiles import register_engine, schedule_register_tiles
from tex.auto.contractions.tilings import (
    Engine,
    Frame,
    Tiling,
    block_count,
    box_of,
    choose_tiling,
    cycles_of,
    parted_axis,
)
from tex.auto.contractions.warp_tiles import MMA, schedule_warp_tiles
from tex.auto.contractions.warpgroup_tiles import DECODING, WGMMA, schedule_warpgroup_tiles
from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.instructions import instructions_in
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.products import Product
from tex.auto.facts.shapes import Shapes, power_at_least
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.offers import folding_parts
from tex.auto.strategies.steps import partial_results, written_to
from tex.ir.dtypes import HALVES, size_in_bytes
from tex.ir.expr import Buffer, Expr, Load, Var
from tex.ir.tile_operators import TILE_OPERATORS
from tex.ir.visit import loads_in
from tex.schedule.relations import Split
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.analysis.padding import unpadded
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

# Parts of a sum are whole tiles of terms.
_LONGEST_TILE, _LONGEST_DECODED_TILE = 128, 256
# An epilogue that takes more than this share of a tile's time hides behind another tile's products.
_FELT_EPILOGUE = 0.2
_ALTERNATING_TILE, _HIGHEST_TILE = 128, 256
# Nothing hides the time that an epilogue takes to read a whole tile from memory.
_AWAITED_BYTES_A_CYCLE = 8
_PADDED_GROUPS = 1.2
_MOST_LATE_TERMS = 32
# A store that fills part of a sector takes as long as moving dozens of elements.
_SCATTERED_GAP, _FEWEST_MOVED = 4, 2**18
# So many results of 16 bits fill a sector of memory.
_SHORTEST_RUN = 16


def offer_contractions(flow: Dataflow) -> Iterator[Candidate]:
    """Each product with the stages around it, and without."""
    s, shapes = flow.schedule, flow.shapes
    for node in (each for each in flow.open_nodes if each.reduction):
        for members in members_of(node, flow):
            product = members.products[0]
            tiling, work, later = _work(s, members, shapes.trial())
            if tiling.parts == 1 and _overhangs(members, tiling, shapes):
                continue
            later += [] if members.decodes else _copying(s, members.products, shapes)
            name = "tensor cores" if product.kind else "register tiles"
            # Blocks of terms are never worth storing, and so their total is reserved too.
            folded = [each for each in members.nodes if each.reduction or not each.is_box]
            is_streamed = any(each.stage.scope == "local" for each in members.nodes)
            is_wanted = product.kind and not (is_streamed or _is_mostly_idle(product, work, shapes))
            yield Candidate(
                name,
                members.nodes,
                work,
                partial(_schedule, flow, members),
                later,
                reserves=folded if is_wanted else [],
                notes=notes_on(s, product, shapes),
            )


def _is_mostly_idle(product: Product, work: Work, shapes: Shapes) -> bool:
    """Whether its tiles are so empty that ordinary cores would be done far sooner."""
    machine = machine_for(shapes)
    arithmetic = 2 * shapes.count(product.stage.root_axes) / machine.instructions_a_second
    plain = max(arithmetic, work.memory_bytes / machine.bytes_a_second)
    return machine.seconds(work) > 2 * plain + 50 * machine.launch_seconds


def _work(s: Schedule, members: Members, shapes: Shapes) -> tuple[Tiling, Work, list[Work]]:
    """Its tiles, and the work of its kernel and of the one that finishes a split-K."""
    product, nodes = _leading(members, shapes), members.nodes
    tensors = [load.buffer for load in nodes[0].loads]
    engine, _ = _engine(s, members, [each for each in tensors if isinstance(each, Tensor)], shapes)
    tiling = _tiling(members, engine, shapes)
    inside = {t for node in nodes if node is not members.sink.node for t in node.stage.tensors}
    moved = Counter[Buffer]()
    for node in nodes:
        for x in (each for each in (*node.loads, *node.stores) if each.buffer not in inside):
            # A step of a loop may read only a slice.
            points = shapes.count(a for a in node.axes if a.index in x.variables)
            moved[x.buffer] += points * size_in_bytes(x.dtype)
    blocks = block_count(product, tiling, shapes)
    waves = -(-blocks // shapes.multiprocessors)
    sink, results = members.sink.node, shapes.count(members.sink.node.of_kind("spatial"))
    tables = (x for x in sink.loads if x.buffer in moved and sink.is_formula)
    awaited = sum(
        size_in_bytes(x.dtype) for x in tables if shapes.value(x.buffer.element_count) >= results
    )
    cycles = cycles_of(product, tiling, engine, shapes) / max(waves, 1) * blocks
    if not sink.is_box:
        # It has room for any groups, but only about so many tiles as fill its target have rows.
        filled = _PADDED_GROUPS * shapes.value(sink.stores[0].buffer.element_count)
        cycles *= min(filled / max(shapes.count(product.stage.spatial_axes), 1), 1)
    work = Work(
        memory_bytes=sum(min(n, tensor_bytes(each, shapes)) for each, n in moved.items()),
        matrix_cycles=cycles + results * awaited / _AWAITED_BYTES_A_CYCLE,
        blocks=blocks,
    )
    return tiling, work, [folding_parts(nodes, tiling.parts, shapes)] if tiling.parts > 1 else []


def _copying(s: Schedule, products: Sequence[Product], shapes: Shapes) -> list[Work]:
    """Of the kernels that store the factors which are formulas, other than paddings."""
    works = []
    for product, number in ((each, number) for each in products for number in (0, 1)):
        factor = factor_of(s, product.stage, number)
        source = s.stage_read_by(factor) if isinstance(factor, Load) else None
        value = s.definition(source).formulas[0] if source and source.inlined else factor
        if not isinstance(unpadded(value)[0], Load):
            largest = max((tensor_bytes(x.buffer, shapes) for x in loads_in([factor])), default=0)
            works.append(Work(memory_bytes=2 * largest, blocks=shapes.multiprocessors))
    return works


def _engine(
    s: Schedule, members: Members, operands: list[Tensor], shapes: Shapes
) -> tuple[Engine, Callable[[MatrixKernel], None]]:
    product = members.products[0]
    if product.kind is None:
        widest = max(size_in_bytes(tensor.dtype) for tensor in (*operands, *product.stage.tensors))
        return register_engine(widest), schedule_register_tiles
    is_hopper = fits_tma(s, operands, shapes) and TILE_OPERATORS["wgmma"].runs_on(shapes.target)
    count = len(members.products) - (is_hopper and _ends_late(members, shapes))
    engine = (WGMMA if is_hopper else MMA).for_type(size_in_bytes(product.kind.dtype), count)
    if members.decodes:
        engine = DECODING if is_hopper else engine.decoding()
    heights, widths = {h for h, _ in engine.rates}, {w for _, w in engine.rates}
    if members.total is not None:
        # A block's sums need registers beside the totals.
        widths = {width for width in widths if width <= (128 if is_hopper else 64)}
        heights = {height for height in heights if height <= 128 or len(product.rows) == 1}
    if members.decodes:
        heights -= {32}
        widths = {width for width in widths if width <= (64 if members.total else 128)}
    return engine.only(
        heights, widths
    ), schedule_warpgroup_tiles if is_hopper else schedule_warp_tiles


def _ends_late(members: Members, shapes: Shapes) -> bool:
    """Whether a second product, such as an adapter's, is too short to keep a tile of sums."""
    if len(members.products) != 2 or len(members.sink.rows) > 1 or not members.sink.node.is_formula:
        return False
    (first, last), (tensor,) = members.products, members.sink.node.stage.tensors
    terms = [shapes.count([each.inner, *each.outer]) for each in (first, last)]
    is_short = 8 * terms[1] <= min(terms[0], 8 * _MOST_LATE_TERMS) and not last.outer
    is_staged = _runs_along(members.sink, members.sink.column, shapes) and tensor.dtype in HALVES
    return is_short and is_staged and last.kind is not None and last.kind.dtype in HALVES


def _leading(members: Members, shapes: Shapes) -> Product:
    """The first product, with what the other members mean for its tiles."""
    blocks = shapes.count(members.total.node.of_kind("reduce")) if members.total else 1
    run = min(_SHORTEST_RUN, power_at_least(shapes.count(members.sink.rows[-1:])))
    run = run if _runs_along(members.sink, members.sink.rows[-1], shapes) else 1
    return replace(members.products[0], blocks=blocks, run=run)


def _runs_along(sink: Member, axis: Axis, shapes: Shapes) -> bool:
    return shapes.step(sink.node.stores[0], axis, sink.node.axes) == 1


def _is_scattered(members: Members, shapes: Shapes) -> bool:
    """Whether a tile's results lie so far apart that a second kernel had better move them."""
    sink, node = members.sink, members.sink.node
    is_plain = node.is_box and not node.stage.relations and members.total is None
    if not is_plain or members.products[0].kind is None or members.decodes:
        return False
    tiled = (axis for axis in (*sink.rows, sink.column) if shapes.count([axis]) > 1)
    gap = min(shapes.step(node.stores[0], axis, node.axes) for axis in tiled)
    return gap >= _SCATTERED_GAP and shapes.count(node.of_kind("spatial")) >= _FEWEST_MOVED


def _overhangs(members: Members, tiling: Tiling, shapes: Shapes) -> bool:
    """Whether a tile reaches past the lower digit of an axis, and so into the next upper one."""
    sink = members.sink
    digits = {each.made[1] for each in sink.node.stage.relations if isinstance(each, Split)}
    tile = zip((*sink.rows, sink.column), (*tiling.rows, tiling.columns), strict=True)
    counts = [(shapes.count([axis]), length) for axis, length in tile if axis in digits]
    # The layout of an operand may yet leave a long one as the only axis of a tile's rows.
    rows = (shapes.count([axis]) for axis in sink.rows if axis in digits and len(sink.rows) > 1)
    counts += [(count, _HIGHEST_TILE) for count in rows if count >= SHORTEST_ROW]
    overhangs = any(count % length for count, length in counts)
    return overhangs and members.products[0].on_tensor_cores


def _tiling(members: Members, engine: Engine, shapes: Shapes) -> Tiling:
    product = _leading(members, shapes)
    terms = shapes.count([product.inner])

    def may_part(parts: int) -> bool:
        """A decoded factor takes no guard, so its parts are whole."""
        is_alone = len(members.products) == 1 and members.total is None and members.sink.node.is_box
        return is_alone and (not members.decodes or terms % (parts * _LONGEST_DECODED_TILE) == 0)

    return choose_tiling(product, engine, shapes, may_part)


def _schedule(flow: Dataflow, members: Members) -> Stage:
    s, shapes = flow.schedule, flow.shapes
    members, operands = _with_operands(s, members, shapes)
    product, sink = members.products[0], members.sink.node.stage
    tensors = [operand.tensor for pair in operands for operand in pair]
    engine, schedule_tiles = _engine(s, members, tensors, shapes)
    tiling = _tiling(members, engine, shapes)
    ends_late = schedule_tiles is schedule_warpgroup_tiles and _ends_late(members, shapes)
    if alternates := schedule_tiles is schedule_warpgroup_tiles and _alternates(
        members, tiling, shapes
    ):
        tiling = _alternating_tiling(members, shapes)
    frames = [_frame(each.stage, each.rows, each.column, tiling) for each in members.products]
    places = [_reduce_axes(each.stage).index(each.inner) for each in members.products]
    stages = [each.stage for each in members.products]
    sink_frame = _frame(sink, members.sink.rows, members.sink.column, tiling)
    stores_rows, stores_boxes = _how_it_stores(members.sink, tiling, shapes)
    column_run = None if stores_rows else _column_run(members, tiling, shapes)
    vectors, row_values = {}, []
    if tiling.parts > 1:
        sink = stages[0] = _partial_sums(s, members, tiling, shapes)
        rows, column = tuple(dim + 1 for dim in frames[0].rows), frames[0].column + 1
        sink_frame = frames[0] = Frame(rows, column, tiling)
        stores_rows, stores_boxes = column == len(sink.spatial_axes) - 1, True
        column_run = None
    elif _is_scattered(members, shapes):
        sink = written_to(s, sink, "global", rounded=True)
        store_last(sink, [*sink_frame.rows, sink_frame.column])
        stages = [sink if each is members.sink.node.stage else each for each in stages]
        stores_rows, stores_boxes, column_run = True, True, None
    elif members.sink.node.is_formula:
        vectors = _row_vectors(flow, members.sink.node, members.sink.column)
        row_values = _row_values(flow, members.sink) if product.kind else []
    total = None
    if members.total is not None:
        own = members.total
        frame = _frame(own.node.stage, own.rows, own.column, tiling)
        total = _local_sums(s, own.node.stage, sink), frame
    products = []
    for stage, each, frame, pair, place in zip(stages, members.products, frames, operands, places):
        sums = _local_sums(s, stage, sink)
        inner = _reduce_axes(sums)[place]
        decoder = _decoder(s, sums, each.left, frame, inner, shapes) if members.decodes else None
        when = each.groups > 1, ends_late and each is members.products[-1]
        products.append(TiledProduct(sums, frame, pair, each.left, inner, decoder, *when))
    name = product.stage.name
    how = row_values, stores_rows, column_run, stores_boxes, alternates
    schedule_tiles(MatrixKernel(s, shapes, name, products, total, sink, sink_frame, vectors, *how))
    return sink


def _with_operands(
    s: Schedule, members: Members, shapes: Shapes
) -> tuple[Members, list[tuple[Operand, Operand]]]:
    """Tensor cores read a tile whose terms lie apart only if all its rows are neighbours."""
    operands = []
    for product in members.products:
        lengths, by_engine = {product.inner: _LONGEST_TILE // 2}, product.kind is not None
        wanted = [
            Wanted(product.stage, number, dict.fromkeys(axes, _LONGEST_TILE) | lengths, by_engine)
            for number, axes in ((product.left, product.rows), (1 - product.left, [product.column]))
        ]
        factor = factor_of(s, product.stage, product.left)
        encoded = members.decodes and encoded_operand(
            s, factor, product.rows[0], product.inner, shapes
        )
        left = encoded[0] if encoded else operand_of(s, wanted[0], shapes)
        operands.append((left, operand_of(s, wanted[1], shapes)))
    apart = [left for left, _ in operands if not left.runs_along_terms]
    if not apart or members.products[0].kind is None:
        return members, operands
    kept = apart[0].across.index(apart[0].fastest)

    def narrowed(member: Member) -> Member:
        return replace(member, rows=(member.rows[kept],))

    products = [replace(each, rows=(each.rows[kept],)) for each in members.products]
    total = members.total and narrowed(members.total)
    members = replace(members, products=products, total=total, sink=narrowed(members.sink))
    return members, [
        (replace(left, across=(left.across[kept],)), right) for left, right in operands
    ]


def _frame(stage: Stage, rows: Sequence[Axis], column: Axis, tiling: Tiling) -> Frame:
    loops = [leaf for leaf in stage.leaves if leaf.kind == "spatial"]
    return Frame(tuple(map(loops.index, rows)), loops.index(column), tiling)


def _reduce_axes(stage: Stage) -> list[Axis]:
    return [axis for axis in stage.root_axes if axis.kind == "reduce"]


def _local_sums(s: Schedule, stage: Stage, sink: Stage) -> Stage:
    sums = written_to(s, stage, "local")
    if stage is not sink:
        stage.compute_inline()
    return sums


def _decoder(
    s: Schedule, sums: Stage, left: int, frame: Frame, inner: Axis, shapes: Shapes
) -> Decoder:
    row = sums.spatial_axes[frame.rows[0]]
    found = encoded_operand(s, factor_of(s, sums, left), row, inner, shapes)
    assert found is not None
    # Whole tiles then need no guard on any read. Such sizes seldom change from call to call.
    for load in loads_in([factor_of(s, sums, left)]):
        for extent in filter(shapes.knows, (inner.extent, row.extent, *load.buffer.extents)):
            shapes.fix(extent)
    return Decoder(s[s.cache_factor(sums, left, "local")], found[1])


def _how_it_stores(sink: Member, tiling: Tiling, shapes: Shapes) -> tuple[bool, bool]:
    """Whether its columns are neighbours in memory, and whether a tile is a box of its tensor."""
    node, roots = sink.node, set(sink.node.stage.root_axes)
    stores_rows = _runs_along(sink, sink.column, shapes)
    is_whole = sink.column in roots or shapes.count([sink.column]) % tiling.columns == 0
    return stores_rows, node.is_box and roots.issuperset(sink.rows) and is_whole


def _column_run(members: Members, tiling: Tiling, shapes: Shapes) -> Expr | None:
    """The length of its last row axis, if that runs along the memory."""
    sink = members.sink
    if not _runs_along(sink, sink.rows[-1], shapes):
        return None
    if members.products[0].kind and len(sink.rows) > 1:
        # An edge in the columns as well would cost a branch for each result.
        shapes.divisor(sink.column.extent, tiling.columns & -tiling.columns)
    return sink.rows[-1].extent


def _alternating_tiling(members: Members, shapes: Shapes) -> Tiling:
    product = _leading(members, shapes)
    lengths = [shapes.count([axis]) for axis in product.rows]
    return Tiling(box_of(lengths, _ALTERNATING_TILE, product.run), _ALTERNATING_TILE, 1)


def _alternates(members: Members, tiling: Tiling, shapes: Shapes) -> bool:
    product, sink = members.products[0], members.sink.node
    is_plain = len(members.products) == 1 and not members.total and not members.decodes
    is_large = tiling.height * tiling.columns >= _ALTERNATING_TILE**2 and tiling.parts == 1
    is_wide = shapes.count([product.column]) > _ALTERNATING_TILE // 2
    if not is_plain or not is_large or not is_wide or product.kind is None:
        return False
    if _overhangs(members, _alternating_tiling(members, shapes), shapes):
        return False
    assert sink.definition is not None
    # In cycles for a result. Storing one costs least by TMA, and most where they are scattered.
    multiplying = (
        shapes.count([product.inner, *product.outer]) * size_in_bytes(product.kind.dtype) / 4096
    )
    stores_rows, stores_boxes = _how_it_stores(members.sink, tiling, shapes)
    storing = 6 if stores_rows and stores_boxes else 10 if stores_rows and sink.is_box else 24
    finishing = (instructions_in(sink.definition.formulas) + storing) / 116
    has_rounds = block_count(product, tiling, shapes) >= 2 * shapes.multiprocessors
    usual = "alternate" if has_rounds and finishing > _FELT_EPILOGUE * multiplying else "together"
    options = ["alternate", "together"] if has_rounds else []
    return shapes.knobs.pick(f"{product.stage.name}.warpgroups", usual, options) == "alternate"


def _partial_sums(s: Schedule, members: Members, tiling: Tiling, shapes: Shapes) -> Stage:
    """Split-K: blocks share the terms of a tile, and a second kernel adds up their sums."""
    product, longest = (
        members.products[0],
        _LONGEST_DECODED_TILE if members.decodes else _LONGEST_TILE,
    )
    if (axis := parted_axis(product, shapes)) is not product.inner:
        length = shapes.count([axis]) // tiling.parts
        shapes.fix(axis.extent)
        return partial_results(s, product.stage, product.stage.split(axis, factor=length)[0])
    tiles = -(-shapes.count([product.inner]) // (tiling.parts * longest))
    if members.decodes:
        shapes.fix(product.inner.extent)
    part, _ = product.stage.split(product.inner, factor=tiles * longest)
    return partial_results(s, product.stage, part)


def _row_vectors(flow: Dataflow, epilogue: Node, column: Axis) -> dict[Tensor, list[Stage]]:
    found = {}
    for load in (each for each in epilogue.loads if each.args == (column.index,)):
        tensor = flow.schedule.tensor_read_by(load)
        is_read_once = sum(each.buffer is tensor for each in epilogue.loads) == 1
        if is_read_once and (readers := flow.readers_within(tensor, [epilogue])):
            found[tensor] = readers
    return found


def _row_values(flow: Dataflow, sink: Member) -> list[RowValues]:
    """Inlined formulas come first: under a condition, each result would evaluate them again."""
    s, found, rows = flow.schedule, [], [axis.index for axis in sink.rows]
    direct = loads_in(s.definition(sink.node.stage).formulas)
    formulas = [load for load in direct if s.stage_read_by(load).inlined]
    served: set[Tensor] = set()
    for loads in (formulas, sink.node.loads):
        for load in loads:
            tensor, is_plain = s.tensor_read_by(load), all(isinstance(at, Var) for at in load.args)
            is_read_once = sum(each.buffer is tensor for each in loads) == 1
            is_by_row = (
                all(load.args.count(row) == 1 for row in rows)
                and sink.column.index not in load.variables
            )
            if not (is_plain and is_read_once and (is_by_row or not load.args)) or tensor in served:
                continue
            dims = tuple(map(load.args.index, rows)) if load.args else ()
            if loads is formulas:
                served.update(s.inputs(s[tensor]))
                found.append(RowValues(tensor, [sink.node.stage], dims))
            else:
                found.append(RowValues(tensor, flow.readers_within(tensor, [sink.node]), dims))
    return found
