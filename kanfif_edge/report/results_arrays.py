"""Results as NumPy files: an .npy of a model's one output, or an .npz with keys, outputs and flags."""

from __future__ import annotations

import logging
import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Iterable

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import LONGEST_HEADER, layout_of

if TYPE_CHECKING:
    from kanfif_edge.tasks.base import Item, Prediction, Task

log = logging.getLogger(__name__)


def require_fitting_format(task: Task, path: Path) -> None:
    """Refuses an .npy for a model with several outputs."""
    if path.suffix.lower() == ".npy" and len(task.outputs) > 1:
        raise InputError(
            f"An .npy holds one array, and this model gives {', '.join(task.outputs)}. "
            "Name an .npz or a .csv file with -o."
        )


def holds_array_results(path: Path, task: Task) -> bool:
    """Whether `path` has the form in which this task's results are written."""
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return {f"{name}.npy" for name in (*task.outputs, "flags")} <= set(archive.namelist())
        with path.open("rb") as stream:
            layout = layout_of(stream.read(LONGEST_HEADER))
    except Exception:  # NumPy evaluates the header, which fails in many ways
        return False
    return layout.shape[1:] in task.outputs.values() and layout.dtype in (np.float32, np.int64)


def write_arrays(
    results: Iterable[tuple[Item, Prediction]], task: Task, suffix: str, stream: IO[bytes]
) -> None:
    """Writes nothing if there are no results."""
    outputs: dict[str, list[np.ndarray]] = {}
    keys: list[np.ndarray] = []
    counts: list[int] = []
    flags: list[str] = []
    for item, prediction in results:
        for name, values in prediction.items():
            outputs.setdefault(name, []).append(values)
        keys.append(np.array(item.key))
        counts.append(len(prediction.flags))
        flags += [";".join((*own, *item.flags)) for own in prediction.flags]
    if not counts:
        return
    arrays = {name: np.concatenate(parts) for name, parts in outputs.items()}
    if suffix.lower() == ".npy":
        if any(flags):
            log.warning(
                "warning: %d samples are flagged (first: %s), which an .npy cannot show. Use .npz or .csv.",
                sum(map(bool, flags)),
                next(filter(None, flags)),
            )
        np.save(stream, next(iter(arrays.values())))
        return
    columns = [np.repeat(np.array(column.tolist()), counts) for column in np.array(keys).T]
    columns.append(np.concatenate([np.arange(count) for count in counts]))  # for a key that lacks its row
    for name, values in [*zip(task.key_columns, columns), ("flags", np.array(flags))]:
        arrays[f"_{name}" if name in arrays else name] = values
    with zipfile.ZipFile(stream, "w") as archive:  # np.savez cannot name an array `file`
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
