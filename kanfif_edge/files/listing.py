"""Lists the data files in a user's folder, and says what else it holds."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Sequence

from kanfif_edge.errors import InputError

log = logging.getLogger(__name__)

_SIDECARS = ("dataset.json", "catalog.csv")  # read by those who look for them
_MOST_NAMED = 20


def data_files(
    folder: Path, suffixes: tuple[str, ...], descend: bool = True, quiet: bool = False
) -> list[str]:
    """The names in `folder` that end in `suffixes` or, if it has none, the paths of those below it.

    Unless `quiet`, it warns of whatever else the folder holds.
    """
    others: list[str] = []
    names = _listed(folder, suffixes, 3 if descend else 0, others)
    kinds = " or ".join(suffixes)
    if not names:
        raise InputError(f"{folder} holds no {kinds} files. Name the folder that does.")
    if not quiet:
        warn_of_unread(folder, others, f"only its {kinds} files are read")
    return names


def warn_of_unread(place: object, names: Sequence[str], reason: str) -> None:
    """Says which entries of a user's folder or archive are passed over."""
    if names:
        listed = ", ".join(map(repr, sorted(names)[:_MOST_NAMED]))
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        log.warning("Passed over in %s, since %s: %s%s.", place, reason, listed, more)


def _listed(
    folder: Path, suffixes: tuple[str, ...], depth: int, others: list[str], prefix: str = ""
) -> list[str]:
    try:
        # Names take a tenth of the memory of paths. Hidden files include macOS's `._` twins.
        visible = [name for name in os.listdir(folder) if not name.startswith(".")]  # noqa: PTH208
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check the path.") from None
    names = [prefix + name for name in visible if name.lower().endswith(suffixes)]
    descends = depth and not names
    for name in visible:
        if name.lower().endswith(suffixes) or name in _SIDECARS:
            continue
        if descends and (folder / name).is_dir():
            names += _listed(folder / name, suffixes, depth - 1, others, f"{prefix}{name}/")
        else:
            others.append(prefix + name)
    return names
