"""The parser for a grammar. Its tables are slow to build, so they are kept in the cache folder."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import sys
from pathlib import Path

import lark

from tex.cache_folder import cache_folder, write_atomically

_PACKAGE = Path(__file__).parent.parent


def grammar_text(name: str) -> str:
    """A grammar, which a wheel holds inside the package and a checkout beside it."""
    installed = _PACKAGE / "grammar" / name
    path = installed if installed.exists() else _PACKAGE.parent / "grammar" / name
    return path.read_text(encoding="utf-8")


@functools.cache
def load_parser(name: str) -> lark.Lark:
    """The LALR parser for the grammar file `name`. Its trees keep every token."""
    grammar = grammar_text(name)
    recipe = f"{lark.__version__} {sys.version_info[:2]} {grammar}".encode()
    path = cache_folder() / "parsers" / hashlib.sha256(recipe).hexdigest()
    with contextlib.suppress(OSError):
        checksum, _, tables = path.read_bytes().partition(b"\n")
        if checksum == _checksum(tables):
            return lark.Lark.load(io.BytesIO(tables))
    parser = lark.Lark(grammar, parser="lalr", lexer="basic", keep_all_tokens=True)
    saved = io.BytesIO()
    parser.save(saved)
    # Without a cache that can be written, the next process builds the tables again.
    with contextlib.suppress(OSError):
        write_atomically(path, _checksum(saved.getvalue()) + b"\n" + saved.getvalue())
    return parser


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
