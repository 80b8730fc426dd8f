"""Where the user wrote what is being built: a place in `.tex` text, or else in Python."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tex.errors import SourceError, Span, caller_span

_place: ContextVar[Span | None] = ContextVar("place", default=None)


@contextmanager
def written_at(span: Span | None) -> Iterator[None]:
    """Attributes the reads, stages and mistakes that are made inside to `span`."""
    token = _place.set(span)
    try:
        yield
    finally:
        _place.reset(token)


def here() -> Span | None:
    """The place of what is being built."""
    return _place.get() or caller_span()


def mistake(message: str, hint: str | None = None) -> SourceError:
    """An error at the place of what is being built."""
    return SourceError(message, here(), hint)


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that gives the known name nearest to a misspelt one, if any is near."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"did you mean `{by_lower_case[nearest[0]]}`?" if nearest else None


def counted(count: int, noun: str) -> str:
    """Such as "1 dimension" or "2 dimensions"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
