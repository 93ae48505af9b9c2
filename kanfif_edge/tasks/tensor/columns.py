"""A table of features as a model's inputs: which columns they are, and their values."""

from __future__ import annotations

import re
from array import array
from itertools import islice
from string import digits
from typing import Mapping, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.cells import BLANKS, number_readings
from kanfif_edge.files.table import Header, Table, heading, holds_units, openings, trimmed
from kanfif_edge.tasks.base import Arrays, Shape

LABEL_NAMES = ("label", "labels", "target", "targets", "class", "y")
ROW_NAMES = re.compile(r"id|index|row|unnamed:\d+|")  # headings of the columns that count rows
_NEVER_FEATURES = re.compile(rf"labels?|targets?|class|output\d*|{ROW_NAMES.pattern}")
_SAMPLED_ROWS = 50
_NAMING = "Name the model's features, in its order, with `convert --columns A,B,C`."


def size_of(shape: Shape) -> int:
    return int(np.prod(shape, dtype=np.int64))


def numbered(name: str, shape: Shape) -> list[str]:
    """The columns of an array, where nobody has named them."""
    return [name] if size_of(shape) == 1 else [f"{name}_{index}" for index in range(size_of(shape))]


def whole_table(name: str, content: bytes) -> Table:
    """A table with every column that has a name. Without a header, they are `column 1` and so on."""
    header = _header_above_numbers(name, content)
    return Table(name, content, [cell for cell in header.cells if cell], header=header)


def has_header(table: Table) -> bool:
    return table.header[0] != "column 1"


def _is_number(cell: str) -> bool:
    return bool(number_readings(cell))


def _names(cells: Sequence[str], data: Sequence[str]) -> bool:
    """Whether a row has text where a row of data has a number."""
    pairs = zip(cells, data)
    return any(
        cell.upper() not in BLANKS and not _is_number(cell) and _is_number(under) for cell, under in pairs
    )


def _header_above_numbers(name: str, content: bytes) -> Header:
    splits = []
    for separator, opening in openings(name, content):
        rows = [(line, trimmed(cells)) for line, cells in opening]
        counts = [sum(map(_is_number, cells)) for _, cells in rows]
        # Decimal commas also split into numbers, so another separator wins a tie.
        is_other = separator != "," and any(len(cells) > 1 for _, cells in rows)
        splits.append((sum(counts), is_other, separator, rows, counts))
    total, _, separator, rows, counts = max(splits, key=lambda split: split[:2])
    if not total:
        raise InputError(f"{name} has no rows of numbers. Give a header, then a row for each sample.")
    most = max(counts)
    first = next(index for index, count in enumerate(counts) if 2 * count > most)
    line, cells = rows[first]
    width = max(index for index, cell in enumerate(cells) if _is_number(cell)) + 1
    above = [row for row in rows[:first] if not holds_units(row[1]) and _names(row[1], cells)]
    above = [row for row in above if 2 * len(row[1]) > width]
    if above:
        # Of two rows together, the other holds units or the names of groups, which repeat or leave gaps.
        pair = [
            row for row in above[-2:] if row[0] == above[-1][0] or (row[0] + 1 == above[-1][0] and width > 2)
        ]
        return Header(separator, *max(pair, key=lambda row: len(set(row[1]) - {""})))
    below = rows[first + 1][1] if first + 1 < len(rows) else []
    if _names(cells, below) or cells[:2] == ["", "0"]:  # names that are mostly numbers, such as wavelengths
        return Header(separator, line, cells)
    if len(cells) > 1 and cells == [str(index) for index in range(len(cells))]:
        raise InputError(
            f"{name}, line {line}: {separator.join(cells)!r:.40} may be a header or a sample. "
            "Give the columns names that are not numbers."
        )
    for early, stray in rows[:first]:
        if len(stray) > 1 or _is_number(stray[0]):
            raise InputError(
                f"{name}, line {early} is neither a header nor a whole sample. Correct or remove it."
            )
    return Header(separator, line - 1, [f"column {index + 1}" for index in range(len(cells))])


def own_columns(table: Table, inputs: Mapping[str, Shape]) -> list[str]:
    """The columns that are named after the inputs, such as x_0 and x_1, if it has them all."""
    by_heading = {heading(column): column for column in table.columns}
    if sum(map(size_of, inputs.values())) > len(by_heading):
        return []
    own = [heading(column) for name, shape in inputs.items() for column in numbered(name, shape)]
    return [by_heading[column] for column in own] if set(own) <= set(by_heading) else []


def feature_columns(
    table: Table, inputs: Mapping[str, Shape] | None, labels: Sequence[str] = ()
) -> list[str]:
    """The features of a `whole_table`, for a model whose columns have no names yet.

    They are the columns that are named after the inputs, or else all that hold numbers and are not labels.
    """
    width = None if inputs is None else sum(map(size_of, inputs.values()))
    own = own_columns(table, inputs or {})
    if own:
        return own
    rows = list(islice(table, _SAMPLED_ROWS))
    numeric = [column for column in table.columns if any(_is_number(row.text(column)) for row in rows)]
    numeric = [column for column in numeric if heading(column) not in map(heading, labels)]
    features = [column for column in numeric if not _NEVER_FEATURES.fullmatch(heading(column))]
    for choice in (features, [column for column in features if heading(column) != "y"]):
        if choice and width in (None, len(choice)):
            return choice
    raise InputError(
        f"The model takes {width or 'some'} numbers for each sample, and {table.name} has {len(features)} "
        f"columns of features: {', '.join(features)!r:.300}. {_NAMING}"
    )


def in_model_order(table: Table, columns: Sequence[str]) -> list[str]:
    """For a bundle that stores no names. Only a numbering, such as f1, f2, f3, shows their order."""
    if len(columns) == 1 or not has_header(table):
        return list(columns)
    stem = heading(columns[0]).rstrip(digits)
    matches = (re.fullmatch(re.escape(stem) + "([0-9]{1,9})", heading(column)) for column in columns)
    by_number = {int(match[1]): column for match, column in zip(matches, columns) if match}
    for first in (0, 1):
        if set(by_number) == set(range(first, first + len(columns))):
            return [by_number[number] for number in sorted(by_number)]
    raise InputError(
        f"The bundle stores no column names, so it cannot tell in which order the model takes those of "
        f"{table.name}: {', '.join(columns)!r:.300}. Convert with --columns A,B,C or --data FILE.csv, or "
        "rename them x_0, x_1 and so on, in the model's order."
    )


def read_numbers(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Float64 of shape (rows, columns)."""
    values = array("d")
    for row in table:
        values.extend(row.numbers(columns))
    if not values:
        raise InputError(f"{table.name} has no rows below its header. Add a row for each sample.")
    return np.frombuffer(values).reshape(-1, len(columns))


def as_inputs(values: np.ndarray, inputs: Mapping[str, Shape] | None) -> Arrays:
    """The columns fill each input in turn, its last axis fastest."""
    if inputs is None:
        return {"x": values}
    ends = np.cumsum([size_of(shape) for shape in inputs.values()])
    parts = np.split(values, ends[:-1], axis=1)
    return {name: part.reshape(-1, *shape) for (name, shape), part in zip(inputs.items(), parts)}
