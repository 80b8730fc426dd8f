"""Layouts that users declare for the arguments of a kernel, and addresses in them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tex.ir.dtypes import split_lanes
from tex.ir.expr import ZERO, Address, Buffer, Load, Var, total
from tex.ir.printer import format_body
from tex.ir.stmt import Body, Store
from tex.ir.tiles.wmma import WMMA_SCOPES
from tex.tensor.numbers.extents import public_extent
from tex.tensor.numbers.promotion import type_named
from tex.tensor.numbers.values import Value, Variable, as_subscript, assigned, narrowed, value_of
from tex.tensor.places import counted, here, mistake
from tex.tensor.ranges import as_shape, as_size, dimensions_of

# Classic TVM also writes them as bits.
_READING, _WRITING = ("r", 1), ("w", "rw", "wr", 2, 3)
_WORD_BYTES = 4


class WrittenAddress(Address):
    """An address through which, as the user has said, a call writes."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Place:
    """The address of an element, for an external function or an atomic."""

    address: Address


@dataclass(frozen=True, eq=False)
class Statements:
    """What a builder has made. `te.extern` and `emit` take it, and `str()` of it is the dump."""

    body: Body

    def __str__(self) -> str:
        return format_body(self.body)


class DeclaredBuffer:
    """A layout, as `binds=` takes it, and as the function of a `te.extern` gets it.

    `shape` and `strides` hold Python integers where they are constant. `data` is the address of
    the first element, so `elem_offset` is always 0.
    """

    elem_offset = 0

    def __init__(self, buffer: Buffer, offset_factor: int = 0) -> None:
        self.buffer = buffer
        self.offset_factor = offset_factor
        self.name = buffer.name
        self.dtype = buffer.dtype
        self.shape = tuple(map(public_extent, buffer.extents))
        self.strides = tuple(map(public_extent, buffer.element_strides))
        self.data = Place(Address(buffer, (ZERO,)))

    def __repr__(self) -> str:
        return self.name

    def access_ptr(
        self, access_mask: str | int, ptr_type: str = "handle", *, offset: object = 0
    ) -> Place:
        """The address of the element at `offset`, for a call that reads ("r") or writes ("w")."""
        if access_mask not in (*_READING, *_WRITING):
            raise mistake(f'an access is "r", "w" or "rw", not {access_mask!r}')
        kind = WrittenAddress if access_mask in _WRITING else Address
        return Place(kind(self.buffer, (as_subscript(offset, "an offset"),)))

    def vload(self, begin: object, dtype: Any = None) -> Value:
        """The element at these subscripts. A type such as "int8x4" gives four bytes as one word."""
        element, lanes = split_lanes(dtype or self.dtype)
        first = self._element(begin)
        if type_named(element) != self.dtype or lanes not in (1, _WORD_BYTES * ("int8" in element)):
            hint = "load one element at a time, or four bytes; astype converts"
            raise mistake(f"`{self.name}` holds {self.dtype}, and cannot be read as {dtype}", hint)
        parts = [value_of(Load(self.buffer, [first.args[0] + lane])) for lane in range(lanes)]
        if lanes == 1:
            return parts[0]
        wide = self.dtype.replace("8", "32")
        shifted = (each.astype("uint8").astype(wide) << 8 * n for n, each in enumerate(parts))
        return functools.reduce(operator.or_, shifted)

    def vstore(self, begin: object, value: object) -> Statements:
        """The statement that stores an element at these subscripts, for `ib.emit`."""
        stored = narrowed(assigned(value, self.dtype, f"`{self.name}`"), self.dtype)
        return Statements((Store(self._element(begin), stored, origin=here()),))

    def _element(self, begin: object) -> Load:
        indices, strides = (
            list(map(as_subscript, dimensions_of(begin))),
            self.buffer.element_strides,
        )
        if len(indices) not in (1, len(strides)):
            raise mistake(
                f"`{self.name}` takes one offset, or {counted(len(strides), 'subscript')}"
            )
        terms = map(operator.mul, indices, strides) if len(indices) == len(strides) else indices
        return Load(self.buffer, [total(terms)])

    def __getitem__(self, subscripts: object) -> Value:
        raise mistake(f"`{self.name}` takes no subscript itself", "use ib.buffer_ptr(buffer)[i]")

    def __setitem__(self, subscripts: object, value: object) -> None:
        self[subscripts]


def decl_buffer(
    shape: object,
    dtype: Any = None,
    name: str = "buffer",
    data: None = None,
    strides: Sequence[object] | None = None,
    elem_offset: object = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
) -> DeclaredBuffer:
    """A layout with `strides` in elements (C order if None), aligned to `data_alignment` bytes.

    A kernel gets the address of an array's first element, so there is no offset to declare.
    A tensor intrinsic can ask that its tile starts at a multiple of `offset_factor` elements.
    """
    extents = as_shape(shape)
    # A variable only asks that any offset be allowed, and 0 that there be none.
    is_open = (
        elem_offset is None or isinstance(elem_offset, Variable) or as_size(elem_offset) is ZERO
    )
    if data is not None or not is_open:
        raise mistake(
            "a buffer takes its address from the argument, so it has no `data` or `elem_offset`",
            "pass a view that starts at the wanted element",
        )
    steps = tuple(
        as_size(stride, "a stride") for stride in dimensions_of(() if strides is None else strides)
    )
    if steps and len(steps) != len(extents):
        raise mistake(
            f"`{name}` has {counted(len(extents), 'dimension')} but {counted(len(steps), 'stride')}"
        )
    alignment = 1 if data_alignment in (-1, 0) else data_alignment
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise mistake(f"`data_alignment` must be a power of two, but is {data_alignment!r}")
    element = type_named("float32" if dtype is None else dtype)
    if not isinstance(offset_factor, int) or offset_factor < 0:
        raise mistake(f"`offset_factor` must be a whole number, but is {offset_factor!r}")
    memory = str(scope or "global").removesuffix(".dyn")
    if memory in WMMA_SCOPES:
        # No address into a fragment can be taken, so any strides will do.
        steps = tuple(Var(f"{name}.stride{dim}") for dim in range(len(extents)))
    buffer = Buffer(name, element, extents, steps or None, memory, alignment)
    return DeclaredBuffer(buffer, offset_factor)
