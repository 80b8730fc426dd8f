"""The tensors that a stream's formulas read besides its tables, such as a bias or a slope."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tex.auto.contractions.operands import has_aligned_rows
from tex.auto.facts.shapes import Shapes
from tex.auto.streams.roles import Stream, indices_of
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Expr, Load
from tex.ir.tile_operators import MOST_MAP_DIMENSIONS
from tex.ir.visit import loads_in, substitute
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.tensor import Tensor


@dataclass(frozen=True)
class Input:
    """`rows` has its dimensions along the stream's rows: all or none, unless it follows columns."""

    tensor: Tensor
    readers: list[Stage]
    rows: tuple[int, ...]
    follows_columns: bool
    # Which of the stream's row axes those dimensions follow.
    followed: tuple[int, ...]


def inputs_of(s: Schedule, stream: Stream, mask: Expr, shapes: Shapes) -> list[Input]:
    """Those that are worth fetching ahead. Most tiles never read the vectors of their `mask`."""
    places: dict[Tensor, set[tuple[Expr, ...]]] = defaultdict(set)
    readers: dict[Tensor, list[Stage]] = defaultdict(list)
    for stage in (*stream.formulas, *stream.statistics):
        for load in loads_in(s.definition(stage).expressions()):
            moved = (substitute(each, stream.in_frame(stage)) for each in load.args)
            places[s.tensor_read_by(load)].add(tuple(moved))
            readers[s.tensor_read_by(load)].append(stage)
    in_mask, frame, found = {load.buffer for load in loads_in([mask])}, stream.frame, []
    assert frame.columns is not None
    column, rows = frame.columns.index, [axis.index for axis in frame.rows]
    for tensor, (place, *others) in places.items():
        is_table = {column, rows[-1]} <= {*place}
        if (
            others
            or (tensor in in_mask and not is_table)
            or s[tensor] in stream.stages
            or not all(e.pure for e in place)
        ):
            continue
        tiled = [each for each in place if each.variables & {column, *rows}]
        follows_columns = place.count(column) == 1
        own = [each for each in tiled if each is not column or not follows_columns]
        # A tile in shared memory can serve rows that it does not depend on.
        needed = [each for each in rows if each in own or not follows_columns]
        if own and (set(own) != set(needed) or len(own) != len(needed)):
            continue
        is_steady = not any(each.variables & indices_of(frame.outer) for each in place)
        if (
            _can_be_fetched(s, tensor, place.index(column), shapes)
            if follows_columns
            else is_steady
        ):
            dims = tuple(map(place.index, needed)) if own else ()
            followed = tuple(map(rows.index, needed)) if own else ()
            found.append(Input(tensor, readers[tensor], dims, follows_columns, followed))
    return found


def _can_be_fetched(s: Schedule, tensor: Tensor, dim: int, shapes: Shapes) -> bool:
    if (stage := s[tensor]).inlined:
        copied, own = s.definition(stage).formulas[0], indices_of(stage.spatial_axes)
        if not isinstance(copied, Load) or not own.issuperset(copied.args):
            return False
        index = stage.spatial_axes[dim].index
        is_same = copied.buffer.extents == tensor.extents and copied.args.count(index) == 1
        source = s.tensor_read_by(copied)
        return is_same and _can_be_fetched(s, source, copied.args.index(index), shapes)
    if len(tensor.extents) > MOST_MAP_DIMENSIONS:
        return False
    is_plain = size_in_bytes(tensor.dtype) <= 4 and shapes.strides(tensor)[dim] == 1
    return (
        is_plain
        and (s[tensor].dimension_order or [len(tensor.extents) - 1])[-1] == dim
        and has_aligned_rows(tensor, shapes)
    )
