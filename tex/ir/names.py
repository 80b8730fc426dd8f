"""Gives distinct things distinct names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager


class Namer:
    """Keeps a thing's own name where it is free, and adds a number where it is not.

    `spell` turns a wanted name into a legal one. Names given within a `scope` are free again
    after it.
    """

    def __init__(self, spell: Callable[[str], str], reserved: Iterable[str] = ()) -> None:
        self._spell = spell
        self._names: dict[Hashable, str] = {}
        self._taken = set(reserved)
        self._next_suffix: dict[str, int] = {}

    def name(self, thing: Hashable, wanted: str) -> str:
        if thing not in self._names:
            name = stem = self._spell(wanted)
            while name in self._taken:
                suffix = self._next_suffix[stem] = self._next_suffix.get(stem, 0) + 1
                name = f"{stem}_{suffix}"
            self._taken.add(name)
            self._names[thing] = name
        return self._names[thing]

    @contextmanager
    def scope(self) -> Iterator[None]:
        count, suffixes = len(self._names), self._next_suffix
        self._next_suffix = {}
        yield
        while len(self._names) > count:
            self._taken.discard(self._names.popitem()[1])
        self._next_suffix = suffixes
