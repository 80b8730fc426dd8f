"""Reads source files."""

from __future__ import annotations

import os
from pathlib import Path

from tex.errors import SourceError, Span


def read_source(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8 file."""
    try:
        data = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "tex.parse takes the text of a program" if "{" in str(path) else None
        raise SourceError(f"cannot read {os.fspath(path)}: {reason}", hint=hint) from None
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        lines = data[: error.start].decode().split("\n")
        span = Span(os.fspath(path), len(lines), len(lines[-1]) + 1)
        raise SourceError("this is not UTF-8 text", span, "save the file as UTF-8") from None
