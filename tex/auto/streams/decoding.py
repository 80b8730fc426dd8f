"""Right factors that are stored in 8 bits, such as a quantized cache of keys and values.

Where few rows use them, a block fetches the bytes and widens them in its shared memory.
"""

from __future__ import annotations

from tex.auto.contractions.operands import (
    fits_tma,
    has_aligned_rows,
    is_paged,
    stepped_dimension,
    store_last,
)
from tex.auto.facts.shapes import Shapes
from tex.auto.strategies.steps import written_to
from tex.auto.streams.roles import Stream, factors
from tex.ir.dtypes import HALVES, size_in_bytes
from tex.ir.expr import Expr, Load, Op
from tex.ir.tile_operators import CHUNK_BYTES, LONGEST_BOX_SIDE
from tex.ir.visit import loads_in
from tex.schedule.schedule import Schedule
from tex.schedule.stage import Stage
from tex.tensor.analysis.padding import calls_fault, unpadded
from tex.tensor.tensor import Tensor

# With more rows for each element, widening it once for all blocks is cheaper.
_MOST_USES = 256
_LONGEST_TILE = 256


def encoded_tensor(s: Schedule, stream: Stream, stage: Stage, shapes: Shapes) -> Tensor | None:
    """The tensor of bytes that the right factor of a table or a product is a formula of."""
    factor, roles = factors(s, stage)[1], stream.roles[stage]
    if not all(shapes.knows(axis.extent) and shapes.count([axis]) for axis in stage.root_axes):
        return None
    feature = stage.root_axes[-1] if roles.width is None else roles.width
    loads = [each for each in loads_in([factor]) if feature.index in each.variables]
    if factor.dtype not in HALVES or len(loads) != 1 or size_in_bytes(loads[0].dtype) != 1:
        return None
    load: Load = loads[0]
    tensor, length = s.tensor_read_by(load), shapes.count([feature])
    assert roles.columns is not None
    tiled = [roles.columns, feature]
    rows, last = (stepped_dimension(load, axis.index, tiled, shapes.analyzer) for axis in tiled)
    if last != len(load.args) - 1 or load.args[last] is not feature.index:
        return None
    is_box = rows is not None and all(each.pure for each in load.args)
    is_in_pages = is_paged(load, roles.columns, _LONGEST_TILE, shapes.analyzer)
    is_plain = (is_box or (is_in_pages and _is_widened(factor, load))) and not s[tensor].inlined
    is_plain &= sum(each.buffer is tensor for each in loads_in([factor])) == 1
    is_whole = length % CHUNK_BYTES == 0 and length <= LONGEST_BOX_SIDE
    uses = shapes.count(stream.frame.shared) * length / max(shapes.value(tensor.element_count), 1)
    if not (is_plain and is_whole and uses <= _MOST_USES and fits_tma(s, [tensor], shapes)):
        return None
    return tensor if shapes.strides(tensor)[-1] == 1 and has_aligned_rows(tensor, shapes) else None


def bytes_for(s: Schedule, widened: Stage, tensor: Tensor, dims: list[int]) -> Stage:
    """The shared tile of `tensor` for the stage of a factor, whose fastest are these `dims`."""
    loads = (x for x in loads_in(s.definition(widened).formulas) if x.buffer is tensor)
    if all(each.pure for load in loads for each in load.args):
        return s[s.cache_read(tensor, "shared", [widened])]
    pages = written_to(s, widened, "shared")
    store_last(pages, dims)
    return pages


def _is_widened(factor: Expr, load: Load) -> bool:
    """Whether it only converts that element, or a zero in its place."""
    if not isinstance(factor, Op) or factor.name != "cast":
        return False
    value, _ = unpadded(factor.args[0])
    is_checked = isinstance(value, Op) and value.name == "select" and calls_fault(value.args[2])
    return load is (value.args[1] if is_checked else value)
