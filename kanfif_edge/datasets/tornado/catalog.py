"""TorNet's catalog.csv, which says whether each file is for training or testing."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from kanfif_edge.datasets.splits import SPLITS
from kanfif_edge.errors import InputError

CATALOG = "catalog.csv"
MAX_CATALOG_BYTES = 256 << 20


def read_catalog(path: Path) -> dict[str, str]:
    """Each file's split, by its name without folders: TorNet's names are unique."""
    if path.stat().st_size > MAX_CATALOG_BYTES:
        raise InputError(f"{path} is over 256 MiB, the limit for a catalog. Check that it is TorNet's.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.count))
        rows = ([cell.strip() for cell in row] for row in reader)
        return _splits(((line, row) for line, row in enumerate(rows, 1) if any(row)), path)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a UTF-8 CSV file ({error}). Save it as one.") from None


def _splits(rows: Iterator[tuple[int, list[str]]], path: Path) -> dict[str, str]:
    headers = ([cell.lower() for cell in row] for _, row in rows)
    header = next((row for row in headers if {"filename", "type"} <= set(row)), None)
    if header is None:
        raise InputError(f"{path} has no header with the columns filename and type. Add them.")
    splits: dict[str, str] = {}
    for line, row in rows:
        cells = dict(zip(header, row))
        name, split = PureWindowsPath(cells.get("filename", "")).name, cells.get("type", "").lower()
        if not name or split not in SPLITS:
            raise InputError(
                f"{path}, row {line}, gives {name!r:.80} the type {split!r:.40}. "
                f"Give each row a filename, and a type from: {', '.join(SPLITS)}."
            )
        if splits.setdefault(name, split) != split:
            raise InputError(f"{path}, row {line}: {name} is both {splits[name]} and {split}. Keep one row.")
    return splits
