"""File names as UTF-8 text, whatever the locale. Under an ASCII one, Python gives their bytes as escapes."""

from __future__ import annotations

import os
from pathlib import Path


def name_of(path: Path | os.DirEntry[str]) -> str:
    return os.fsencode(path.name).decode(errors="surrogateescape")


def named(folder: Path, name: str) -> Path:
    """The path in `folder` whose `name_of` is `name`."""
    return folder / os.fsdecode(name.encode(errors="surrogateescape"))
