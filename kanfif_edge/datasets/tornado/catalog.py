"""TorNet's catalog.csv, which says whether each file is for training or testing."""

from pathlib import Path, PureWindowsPath

from kanfif_edge.files.table import read_table
from kanfif_edge.tasks.description import split_named

CATALOG = "catalog.csv"
MAX_CATALOG_BYTES = 256 << 20


def read_catalog(path: Path) -> dict[str, str]:
    """Each file's split, by its name without folders: TorNet's names are unique."""
    splits: dict[str, str] = {}
    for row in read_table(path, ("filename", "type"), max_bytes=MAX_CATALOG_BYTES):
        name, split = PureWindowsPath(row.text("filename")).name, split_named(row.text("type"))
        if not name:
            raise row.error("filename", "it is blank. Name the file, or remove the row.")
        if not split:
            raise row.error("type", f"it is {row.text('type')!r:.40}. Give train, val or test.")
        if splits.setdefault(name, split) != split:
            raise row.error("type", f"{name} is both {splits[name]} and {split}. Keep one row.")
    return splits
