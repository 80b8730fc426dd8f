"""Where tex keeps what it can make again, and how it writes there."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def cache_folder() -> Path:
    """`TEX_CACHE_DIR`, else the user's cache folder. It need not exist."""
    if chosen := os.environ.get("TEX_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("tex-dsl")


def write_atomically(path: Path, data: bytes) -> None:
    """Makes the folder and the file, so that a reader sees all of `data` or none of it.

    Raises `OSError` where that cannot be done, and then leaves no file behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
