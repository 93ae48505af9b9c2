"""Finds and reads the files of users' own models: arrays, tables of features and pictures."""

from __future__ import annotations

import logging
import re
from functools import partial
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npy, read_npz
from kanfif_edge.files.listing import data_files
from kanfif_edge.files.pictures import PICTURE_SUFFIXES
from kanfif_edge.files.table import TABLE_SUFFIXES, Table, heading, table_bytes
from kanfif_edge.report.results_csv import holds_results
from kanfif_edge.report.text import printable
from kanfif_edge.tasks.base import Arrays, Item, Scan, Shape, Skipped, Task
from kanfif_edge.tasks.tensor.columns import (
    as_inputs,
    feature_columns,
    in_model_order,
    own_columns,
    read_numbers,
    whole_table,
)
from kanfif_edge.tasks.tensor.reading import (
    KEY_COLUMNS,
    PIXELS_REMEDY,
    SUFFIXES,
    Reading,
    ReadingOptions,
    choose_reading,
    files_in,
)

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 30
_MOST_EXAMPLE_FILES = 1024
_EXAMPLE_BYTES = 96 << 20
_OTHER_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers", ".parquet"), "CSV UTF-8"),
    **dict.fromkeys((".bmp", ".gif", ".tif", ".tiff", ".webp", ".heic"), "PNG"),
}


def scan_files(task: Task, reading: Reading, path: Path) -> Scan:
    folder, names, skipped = _listing(path, reading)
    items = [Item(name, (name,), partial(_read_checked, task, reading, folder / name)) for name in names]
    return Scan(len(skipped) + len(items), iter([*skipped, *items]))


def _listing(path: Path, reading: Reading, quiet: bool = False) -> tuple[Path, list[str], list[Skipped]]:
    """A folder's files of the kinds that `reading` knows or, if it has none, of any kind."""
    if path.is_file():
        return path.parent, [path.name], []
    names = data_files(path, reading.suffixes if files_in(path, reading.suffixes) else SUFFIXES, quiet=quiet)
    results = {name for name in names if holds_results(path / name, KEY_COLUMNS)}
    skipped = [Skipped(name, "it holds results.", rejected=False, sound=True) for name in sorted(results)]
    return path, sorted(set(names) - results), skipped


def _read_checked(task: Task, reading: Reading, path: Path) -> Arrays:
    arrays = read_file(path, task.inputs, reading)
    if set(task.inputs) <= set(arrays):
        arrays = {name: arrays[name] for name in task.inputs}
    checked = task.checked(arrays)
    if not len(checked[0]):
        raise InputError("It holds no samples. Save at least one.")
    return dict(zip(task.inputs, checked))


def read_file(path: Path, inputs: Mapping[str, Shape] | None, reading: Reading) -> Arrays:
    """The inputs with their batch axis, unchecked, and whatever else an .npz holds."""
    suffix, names = path.suffix.lower(), list(inputs or ["x"])
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{path.name} is in a format that is not read. Save it as {_OTHER_FORMATS[suffix]}.")
    if suffix in (*TABLE_SUFFIXES, ".txt"):
        return as_inputs(read_numbers(*feature_table(path, inputs, reading)), inputs)
    if suffix in PICTURE_SUFFIXES:
        if not reading.pictures:
            raise InputError(
                f"It is a picture, and the bundle does not say how to prepare one. {PIXELS_REMEDY}"
            )
        values = reading.pictures.read(path)
        return {names[0]: values.reshape(1, *(inputs[names[0]] if inputs else values.shape))}
    if suffix == ".npz":
        arrays = read_npz(path, MAX_FILE_BYTES)
        if len(arrays) == len(names) == 1 and (inputs or "arr_0" in arrays):  # np.savez's name for it
            arrays = dict(zip(names, arrays.values()))
    elif len(names) == 1:
        arrays = {names[0]: read_npy(path, MAX_FILE_BYTES)}
    else:
        raise InputError(f"An .npy holds one array, and this model takes {names}. Save them in an .npz.")
    if inputs and all(name in arrays and arrays[name].shape == shape for name, shape in inputs.items()):
        arrays = {name: array[None] for name, array in arrays.items()}
    return arrays


def feature_table(
    path: Path, inputs: Mapping[str, Shape] | None, reading: Reading, labels: Sequence[str] = ()
) -> tuple[Table, list[str]]:
    """A table, and its columns that fill the inputs."""
    content = table_bytes(path)
    if reading.columns:
        return Table(path.name, content, reading.columns), list(reading.columns)
    table = whole_table(path.name, content)
    columns = own_columns(table, inputs or {})
    return table, columns or in_model_order(table, feature_columns(table, inputs, labels))


def read_examples(path: Path, inputs: Mapping[str, Shape] | None, options: ReadingOptions) -> Arrays:
    """Arrays from all over `path`, in their own dtypes, for a model that is not converted yet.

    Where `inputs` is None, an .npz gives its own names and anything else gives `x`.
    """
    reading = choose_reading(inputs, path, options)
    folder, names, _ = _listing(path, reading, quiet=True)
    batches: list[Arrays] = []
    size, faults = 0, []
    for index in np.random.default_rng(0).permutation(len(names))[:_MOST_EXAMPLE_FILES]:
        try:
            file = folder / names[index]
            arrays = {**read_file(file, inputs, reading), **_recorded_outputs(file)}
            if batches and _shapes(arrays) != _shapes(batches[0]):
                raise InputError(f"It holds {_shapes(arrays)}, unlike the others' {_shapes(batches[0])}.")
        except InputError as error:
            faults.append(f"{names[index]}: {error}" if len(names) > 1 else str(error))
            continue
        batches.append(arrays)
        size += sum(array.nbytes for array in arrays.values())
        if size > _EXAMPLE_BYTES:
            break
    if not batches:
        raise InputError(
            faults[0] if faults else f"{path} holds no samples. Name a file or folder that does."
        )
    for fault in faults:
        log.warning("Left out of the examples: %s", printable(fault))
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([np.atleast_1d(batch[name]) for batch in batches]) for name in batches[0]}


def _recorded_outputs(path: Path) -> Arrays:
    """A table's columns `output`, or `output_0` and so on."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return {}
    table = whole_table(path.name, table_bytes(path))
    numbers = {column: re.fullmatch(r"output(\d*)", heading(column)) for column in table.columns}
    columns = sorted((int(match[1] or 0), column) for column, match in numbers.items() if match)
    return {"output": read_numbers(table, [column for _, column in columns])} if columns else {}


def _shapes(arrays: Arrays) -> dict[str, Shape]:
    return {name: array.shape[1:] for name, array in arrays.items()}
