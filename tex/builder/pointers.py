"""Subscripts that read and write the buffers of a hand-written stage."""

from __future__ import annotations

from collections.abc import Sequence

from tex.builder.recording import Recorder
from tex.ir.dtypes import INDEX
from tex.ir.expr import Address, Buffer, Expr, Load, Op, total
from tex.ir.stmt import Store
from tex.tensor.buffers import Place
from tex.tensor.numbers.values import Value, as_subscript, assigned, narrowed, value_of
from tex.tensor.places import counted, here, mistake


class Element(Value):
    """An element of a buffer. It is read where it is used."""

    def __init__(self, load: Load) -> None:
        super().__init__(value_of(load).expr, load.dtype)
        self.load = load


class Pointer:
    """Takes one offset, or one subscript for each dimension."""

    # Python would otherwise iterate by subscripting, without end.
    __iter__ = None

    def __init__(self, recorder: Recorder, buffer: Buffer, strides: Sequence[Expr]) -> None:
        self._recorder = recorder
        self._strides = strides
        self.buffer = buffer
        self.dtype = buffer.dtype

    def __getitem__(self, subscripts: object) -> Element:
        return Element(self._load(subscripts))

    def __setitem__(self, subscripts: object, value: object) -> None:
        target, origin = self._load(subscripts), here()
        stored = self._recorder.with_own_calls(stored_in(self.buffer, value), origin)
        self._recorder.body.append(Store(target, stored, origin=origin))

    def _load(self, subscripts: object) -> Load:
        listed = subscripts if isinstance(subscripts, tuple | list) else (subscripts,)
        indices = [index_of(each, "a subscript") for each in listed]
        if len(indices) == len(self._strides):
            offset = total(index * stride for index, stride in zip(indices, self._strides))
            return Load(self.buffer, (offset,))
        if len(indices) != 1:
            raise mistake(
                f"`{self.buffer.name}` has {counted(len(self._strides), 'dimension')}, "
                f"but is given {counted(len(indices), 'subscript')}",
                "give one subscript for each dimension, or one offset",
            )
        return Load(self.buffer, indices)


def index_of(operand: object, role: str) -> Expr:
    """An integer as an index. A whole float stands for its integer."""
    if isinstance(operand, float) and operand.is_integer():
        operand = int(operand)
    match as_subscript(operand, role):
        case Op("cast", args):
            return Op("convert", args, INDEX)
        case index:
            return index


def stored_in(buffer: Buffer, operand: object) -> Expr:
    """The operand as an element of `buffer`."""
    return narrowed(assigned(operand, buffer.dtype, f"`{buffer.name}`"), buffer.dtype)


def address_of(element: object) -> Place:
    """The address of an element such as `pointer[i]`."""
    match element:
        case Place():
            return element
        case Element(load=load):
            return Place(Address(load.buffer, load.args))
    raise mistake(
        f"expected an element of a buffer, but got {element!r}",
        "write pointer[i], with a pointer from ib.buffer_ptr or ib.allocate",
    )
