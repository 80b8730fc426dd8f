"""Cuts a box into the pieces that one TMA instruction can move, and describes its tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import (
    ONE,
    ZERO,
    Address,
    Const,
    Expr,
    ReadAddress,
    Var,
    apply,
    constant_of,
    equal,
    select,
)
from tex.ir.stmt import Body, For, If, Let
from tex.ir.tile_operators import (
    LONGEST_BOX_SIDE,
    LONGEST_MAP_EXTENT,
    MOST_MAP_DIMENSIONS,
    PATTERN_ROWS,
    TENSOR_MAP,
    TMA_ALIGNMENT,
)
from tex.lowering.expanding.boxes import Box
from tex.lowering.passes.flat_indices import offset_of
from tex.lowering.tiles.instructions import address, by_offset, call, instruction, read_address
from tex.lowering.tiles.kernels import KernelBody
from tex.schedule.relations import flatten, unflatten


class TmaCopies:
    """Those of one kernel. Copies of equal boxes of a tensor share its map."""

    def __init__(self, kernel: KernelBody) -> None:
        self._kernel = kernel
        self._maps: dict[tuple[Expr, ...], Var] = {}

    def instructions(self, box: Box) -> Body:
        """Of the blocks that share a box, each fetches its part for all."""
        sharing = [var for var in self._kernel.extents if var in box.copy.multicast]
        rank: Expr = sharing[0] if sharing else ZERO
        blocks = constant_of(self._kernel.extents[sharing[0]]) or 1 if sharing else 1
        if cuts := box.condition.variables & {side.var for side in box.sides}:
            reason = f"TMA copies whole boxes, but {min(var.name for var in cuts)} decides"
            raise box.refusal(f"{reason} which rows it may read", 'use "cp.async"')
        lengths = _piece_lengths(box, blocks)
        counts = [side.length // length for side, length in zip(box.sides, lengths, strict=True)]
        piece, share = Var("piece"), math.prod(counts) // blocks

        def start_of(number: Expr) -> list[Expr]:
            digits = unflatten(number, [Const(count) for count in counts])
            return [digit * length for digit, length in zip(digits, lengths, strict=True)]

        tensor_map, start = self._map(box, lengths), start_of(rank * share + piece)
        _check_dense(box, lengths, start_of, share * blocks)
        tile, coordinates = by_offset(box.in_tile(start)), _coordinates(box, start)
        if box.is_fetched:
            mask = 2**blocks - 1 if blocks > 1 else 0
            operands = address(tile), tensor_map, *box.copy.barrier, Const(mask), *coordinates
        else:
            operands = read_address(tile), tensor_map, *coordinates
        move = instruction(
            "tma_load" if box.is_fetched else "tma_store", *operands, origin=box.origin
        )
        body = (For(piece, ZERO, Const(share), (move,), "unrolled"), *_faults(box))
        for var, count in box.repeats:
            body = (For(var, ZERO, Const(count), body, "unrolled"),)
        return body

    def _map(self, box: Box, lengths: list[int]) -> Var:
        name, kind = box.tensor.name, ReadAddress if box.is_fetched else Address
        operands: list[Expr] = [kind(box.tensor, [ZERO] * len(lengths)), Const(box.swizzle)]
        for side, length in zip(box.sides, lengths, strict=True):
            what = f"at most {LONGEST_MAP_EXTENT:,} elements in dimension {side.dim} of {name}"
            box.require(side.extent <= LONGEST_MAP_EXTENT, what, 'use "cp.async"')
            what = f"a stride that is not negative in dimension {side.dim} of {name}"
            box.require(side.stride >= 0, what, 'use "cp.async"')
            operands += [side.extent, ONE if side is box.sides[0] else side.stride, Const(length)]
        if (key := tuple(operands)) not in self._maps:
            self._maps[key] = Var(f"{name}.map", TENSOR_MAP)
            described = call("tensor_map", operands)
            self._kernel.declarations.append(Let(self._maps[key], described, origin=box.origin))
        return self._maps[key]


def _coordinates(box: Box, start: list[Expr]) -> list[Expr]:
    """A box that is not wanted is fetched from past the tensor's end, and so holds zeros."""
    return [
        each
        if each.pure and side is not box.sides[-1]
        else select(box.condition, each, side.extent)
        for side, each in zip(box.sides, box.coordinates(start), strict=True)
    ]


def _faults(box: Box) -> Body:
    if not (body := box.faults()):
        return ()
    for side in box.sides:
        if side.var in box.otherwise.variables:
            body = (For(side.var, ZERO, Const(side.length), body),)
    return (If(apply("not", box.condition), body, origin=box.origin),)


def _piece_lengths(box: Box, blocks: int) -> list[int]:
    lengths = [side.length for side in box.sides]
    if not all(lengths):
        raise box.refusal("its tile has no elements, and TMA has no empty box", 'use "cp.async"')
    if width := box.swizzle // size_in_bytes(box.tensor.dtype):
        if lengths[0] % width:
            reason = f"its rows of {lengths[0]} elements do not fill panels of {width}"
            raise box.refusal(reason, "use a narrower swizzle, or a wider tile")
        lengths[0] = width
    slowest = max(n for n, length in enumerate(lengths) if length > 1)
    others = math.prod(side.length // n for side, n in zip(box.sides, lengths, strict=True))
    for parts in range(1, lengths[slowest] + 1):
        length, rest = divmod(lengths[slowest], parts)
        whole_rows = slowest > 0 or (length % box.lanes == 0 and (parts == 1 or not width))
        if not rest and length <= LONGEST_BOX_SIDE and parts * others % blocks == 0 and whole_rows:
            lengths[slowest] = length
            break
    else:
        raise box.refusal(f"its tile cannot be cut into equal parts for {blocks} blocks")
    if max(lengths) > LONGEST_BOX_SIDE or len(lengths) > MOST_MAP_DIMENSIONS:
        shape = " by ".join(map(str, reversed(lengths)))
        most = f"{MOST_MAP_DIMENSIONS} dimensions of {LONGEST_BOX_SIDE}"
        raise box.refusal(f"TMA moves up to {most}, not {shape}", "use a smaller tile")
    return lengths


def _check_dense(
    box: Box, lengths: list[int], start_of: Callable[[Expr], list[Expr]], pieces: int
) -> None:
    """TMA lays a piece out without gaps, from an aligned start."""
    piece, within = Var("piece"), [Var("within") for _ in lengths]
    analyzer = box.analyzer.with_range(piece, ZERO, Const(pieces))
    for var, length in zip(within, lengths, strict=True):
        analyzer = analyzer.with_range(var, ZERO, Const(length))
    start = start_of(piece)
    first = offset_of(box.in_tile(start))
    element = offset_of(box.in_tile([a + b for a, b in zip(start, within, strict=True)]))
    dense = flatten(within[::-1], [Const(length) for length in lengths[::-1]])
    if not analyzer.equal(element, first + dense):
        raise box.refusal("TMA leaves no gaps in a tile", "use swizzle in place of storage_align")
    alignment = PATTERN_ROWS * box.swizzle or TMA_ALIGNMENT
    if not analyzer.proves(equal(first * size_in_bytes(box.tensor.dtype) % alignment, 0)):
        reason = f"the parts of its tile do not start at multiples of {alignment} bytes"
        raise box.refusal(reason, "give each part a multiple of 8 rows")
