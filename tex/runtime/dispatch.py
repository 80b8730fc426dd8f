"""The warm path of a call: find the prepared call for arguments like these, and run it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tex.runtime.arguments import Form, as_number, flatten
from tex.runtime.calls import PreparedCall
from tex.runtime.libraries import library_of

_MOST_REMEMBERED_CALLS = 1024

# Gives a value's word, and all else about it on which a check or a launch can depend.
_Reader = Callable[[Any], tuple[Any, Hashable]]
_readers: dict[type, _Reader] = {}


def _read_float(value: Any) -> tuple[float, Hashable]:
    # A learning rate can differ at every call, so its value is no part of the key.
    return float(value), float


def _read_integer(value: Any) -> tuple[int, Hashable]:
    return int(value), int(value)


def _reader_for(value: object) -> _Reader:
    library, number = library_of(value), as_number(value)
    reader: _Reader
    if library is not None:
        reader = library.read
    elif number is not None:
        reader = _read_float if isinstance(number, float) else _read_integer
    else:
        return lambda _: (0, None)
    _readers[type(value)] = reader
    return reader


class Dispatcher(ABC):
    """Checks each new combination of shapes, strides, types and alignments once."""

    def __init__(self) -> None:
        self._calls: dict[tuple[Hashable, ...], PreparedCall] = {}

    def __call__(self, /, *args: Any, out: Any = None, **keywords: Any) -> Any:
        """Runs on the inputs and returns the outputs, several as a tuple.

        Outputs are allocated, unless they are passed among all arguments in order, or as `out`.
        """
        form = None
        if keywords or out is not None:
            args, form = flatten(args, out, keywords)
        words = []
        traits: list[Hashable] = [form]
        for value in args:
            word, trait = (_readers.get(type(value)) or _reader_for(value))(value)
            words.append(word)
            traits.append(trait)
        key = tuple(traits)
        call = self._calls.get(key)
        if call is None:
            call = self.prepare(args, form or Form())
            # The GPU for host arrays is no trait of theirs, and their copies cost more anyway.
            if not call.is_staged:
                if len(self._calls) >= _MOST_REMEMBERED_CALLS:
                    self._calls.clear()
                self._calls[key] = call
        return call.run(args, words)

    @abstractmethod
    def prepare(self, given: Sequence[object], form: Form) -> PreparedCall:
        """Checks the values of a call and compiles what they need, but runs nothing."""
