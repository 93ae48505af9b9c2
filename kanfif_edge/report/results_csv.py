"""Results as CSV: keys, then outputs, then flags, then any further columns."""

from __future__ import annotations

import csv
from bisect import bisect
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Mapping, Sequence, TextIO

import numpy as np

from kanfif_edge.files.table import MAX_LINE
from kanfif_edge.report.text import printable

if TYPE_CHECKING:
    from kanfif_edge.tasks.base import Prediction, Shape

_FORMULA_STARTS = ("=", "+", "-", "@")
_CELLS_AT_ONCE = 100_000
# The least values that round to each power of ten, and the format for those below each.
_POWERS = [10.0**exponent * (1 - 5e-8) for exponent in range(-323, 2)]
_FORMATS = [f".{5 - exponent}f" for exponent in range(-324, 2)]
_YES_OR_NO = ("alert", "eye")  # known by name, since journals and packets hold them as floats


class ResultsCsv:
    """Writes the header at once. `outputs` gives each output's shape, without the batch axis."""

    def __init__(
        self, stream: TextIO, keys: Sequence[str], outputs: Mapping[str, Shape], extra: Sequence[str] = ()
    ) -> None:
        self._writer = csv.writer(stream, lineterminator="\n")
        self._keys, self._outputs = len(keys), list(outputs)
        columns = [column for name, shape in outputs.items() for column in _columns(name, shape)]
        self._writer.writerow(map(as_text, [*keys, *columns, "flags", *extra]))

    def write_row(
        self, key: Sequence[str], outputs: Mapping[str, Any], flags: Iterable[str], extra: Sequence[Any] = ()
    ) -> None:
        """One sample, each of whose outputs is a number or an array, as floats, which packets carry."""
        values = [
            value
            for name in self._outputs
            for value in _typed(name, np.asarray(outputs[name], float)).ravel().tolist()
        ]
        texts = (as_text(cell) if isinstance(cell, str) else cell for cell in (";".join(flags), *extra))
        self._writer.writerow([*map(as_text, key), *map(format_number, values), *texts])

    def write_prediction(self, key: Sequence[str], prediction: Prediction, flags: Sequence[str] = ()) -> None:
        """A row for each sample. If `key` lacks its last column, that is the row's index."""
        count = len(prediction.flags)
        tables = [_typed(name, prediction[name]).reshape(count, -1) for name in self._outputs]
        keys, has_index = list(map(as_text, key[: self._keys])), len(key) < self._keys
        texts = {own: as_text(";".join((*own, *flags))) for own in set(prediction.flags)}
        step = max(1, _CELLS_AT_ONCE // max(1, sum(table.shape[1] for table in tables)))
        for start in range(0, count, step):
            rows = range(count)[start : start + step]
            columns = (column for table in tables for column in table[start : start + step].T.tolist())
            self._writer.writerows(
                zip(
                    *map(repeat, keys),
                    *[rows] * has_index,
                    *(map(format_number, column) for column in columns),
                    (texts[prediction.flags[row]] for row in rows),
                )
            )


def holds_results(path: Path, keys: Sequence[str]) -> bool:
    """Whether `path` is a CSV file that was written here, for a task with these key columns."""
    return path.suffix.lower() == ".csv" and path.is_file() and has_results_header(path, keys)


def has_results_header(path: Path, keys: Sequence[str]) -> bool:
    """`holds_results` for a file of any name."""
    with suppress(OSError), path.open("rb") as stream:
        header = stream.readline(MAX_LINE).rstrip().split(b",")
        return header[: len(keys)] == [key.encode() for key in keys] and b"flags" in header
    return False


def _typed(name: str, array: np.ndarray) -> np.ndarray:
    return array.astype(int) if name in _YES_OR_NO and np.isin(array, (0, 1)).all() else array


def _columns(name: str, shape: Shape) -> list[str]:
    return [f"{name}_{index}" for index in range(int(np.prod(shape)))] if shape else [name]


def format_number(value: float) -> str:
    """At least four decimals and six significant digits, never with an exponent. An integer stays one."""
    if isinstance(value, int):
        return str(int(value))
    if not 0 < abs(value) < 10:
        return f"{value:.4f}"
    return format(value, _FORMATS[bisect(_POWERS, abs(value))])


def as_text(text: str) -> str:
    """A cell that a spreadsheet will not run as a formula, and that UTF-8 can encode."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
