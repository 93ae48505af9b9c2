"""Reads users' CSV tables, as spreadsheets and people save them. Columns are found by name."""

from __future__ import annotations

import csv
import io
import logging
import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence, TypeVar

from kanfif_edge.errors import InputError
from kanfif_edge.files.cells import BLANKS, number_readings, time_readings

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv")
MAX_TABLE_BYTES = 1 << 30
MAX_LINE = 1 << 20
_OPENING_ROWS = 50  # the header is among these
_SEPARATORS = ",;\t|"
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_UNIT = re.compile(r"(-|\(\D.*\)|\[\D.*\])?")  # in brackets; a bare word may be a mistake in a row of data

_Value = TypeVar("_Value")
_Readings = Callable[[str], Mapping[str, _Value]]


class Header(NamedTuple):
    separator: str
    line: int  # the rows of data come after it
    cells: list[str]


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), max_bytes: int = MAX_TABLE_BYTES
) -> Table:
    """The rows of a table whose header has every `required` column. Other columns are ignored."""
    return Table(path.name, table_bytes(path, max_bytes), required, optional)


def table_bytes(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> bytes:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path.name} is in a spreadsheet's own format. Save it as CSV UTF-8.")
    try:
        size = path.stat().st_size
        with path.open("rb") as stream:
            content = b"" if size > max_bytes else stream.read(size or max_bytes + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if max(size, len(content)) > max_bytes:
        raise InputError(f"{path.name} is over the limit of {max_bytes:,} bytes. Split it.")
    return content


def heading(name: str) -> str:
    """What is left of a column's name without its case, spacing and brackets: `Wind (kt)` is `wind_kt`."""
    return re.sub(r"[\s_\-.()\[\]#\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def split_rows(
    name: str, content: bytes, separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank."""
    reader = csv.reader(_lines(name, content), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith("```"):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{name}, line {line}: a quotation mark is unmatched, or a cell is too long ({error}). "
                "Correct that row."
            ) from None


def openings(name: str, content: bytes) -> Iterator[tuple[str, list[tuple[int, list[str]]]]]:
    """The first rows, as each separator would split them."""
    for separator in _SEPARATORS:
        yield separator, list(islice(split_rows(name, content, separator, strict=False), _OPENING_ROWS))


def trimmed(cells: Sequence[str]) -> list[str]:
    """The cells without their spaces, up to the last that holds anything."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def holds_units(cells: Sequence[str]) -> bool:
    return all(_UNIT.fullmatch(cell.strip()) for cell in cells)


def _lines(name: str, content: bytes) -> Iterator[str]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    try:
        for line in iter(lambda: text.readline(MAX_LINE), ""):
            if len(line) == MAX_LINE:
                raise InputError(f"{name} has a line of over {MAX_LINE:,} characters. Give a CSV table.")
            yield line.replace("\0", "")  # fixed-width exports pad with these
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None


class Table:
    """A table's rows, to go through as often as needed. `columns` has the wanted ones that it holds."""

    def __init__(
        self,
        name: str,
        content: bytes,
        required: Sequence[str],
        optional: Sequence[str] = (),
        header: Header | None = None,
    ) -> None:
        self.name, self._content = name, content
        wanted = {column: heading(column) for column in (*required, *optional)}
        self.separator, self.header_line, self.header = header or self._find_header(set(wanted.values()))
        self.columns = self._place(wanted)
        missing = [column for column in required if column not in self.columns]
        if missing or not self.columns:
            raise InputError(
                f"{name} has no column called {', '.join(missing or optional):.300}. Line {self.header_line} "
                f"has {', '.join(self.header)!r:.300}. Name the columns in a header row."
            )
        # With no comma inside any cell, a point is the decimal mark.
        self.plain = self.separator == "," and b'"' not in content
        self._habits: dict[_Readings[Any], dict[str, set[str]]] = {}

    def with_columns(self, required: Sequence[str]) -> Table:
        """The same rows, for other columns of the same header."""
        return Table(
            self.name, self._content, required, header=Header(self.separator, self.header_line, self.header)
        )

    def _find_header(self, headings: set[str]) -> Header:
        candidates = [
            (len(headings.intersection(map(heading, cells))), -line, len(cells), separator, cells)
            for separator, rows in openings(self.name, self._content)
            for line, cells in rows
        ]
        if not candidates:
            raise InputError(f"{self.name} is empty. Save the table again.")
        _, line, _, separator, cells = max(candidates, key=lambda candidate: candidate[:3])
        return Header(separator, -line, trimmed(cells))

    def _place(self, wanted: Mapping[str, str]) -> dict[str, int]:
        alike: dict[str, list[int]] = {}
        for index, cell in enumerate(self.header):
            alike.setdefault(heading(cell), []).append(index)
        rivals, columns = Counter(wanted.values()), {}
        for column, key in wanted.items():
            places = alike.get(key, [])
            if rivals[key] > 1:  # such as T and t, which only their spelling tells apart
                places = [index for index in places if self.header[index] == column]
            if len(places) > 1:
                raise InputError(
                    f"{self.name}, line {self.header_line}: columns {places[0] + 1} and {places[1] + 1} "
                    f"are both called {column}. Rename or remove one."
                )
            if places:
                columns[column] = places[0]
        return columns

    def __iter__(self) -> Iterator[Row]:
        held = None  # a row that starts like a row of totals, and is one if it comes last
        seen = set()
        for row in self._rows():
            if held:
                yield held
            first = row.cells[0].strip()
            held = row if _TOTALS.fullmatch(first) and first not in seen else None
            if held:
                seen.add(first)
            else:
                yield row
        if held:
            log.warning("%s, line %d holds totals, and is left out.", self.name, held.line)

    def _rows(self) -> Iterator[Row]:
        width = len(self.header)
        for line, cells in split_rows(self.name, self._content, self.separator):
            if line <= self.header_line or (len(cells) == 1 < width and cells[0].startswith("#")):
                continue
            if (
                cells[0].strip(" \ufeff") == self.header[0]
                and list(map(str.strip, cells[1:width])) == self.header[1:]
            ):
                continue  # files were joined, each with its header
            if line == self.header_line + 1 and holds_units(cells):
                continue
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{self.name}, line {line} has more cells than the header's {width}. Name every column, "
                    f"and put quotation marks around any value that holds {self.separator!r}."
                )
            yield Row(self, line, cells + [""] * (width - len(cells)))

    def habits(self, readings: _Readings[Any], column: str) -> set[str]:
        """The decimal marks, or orders of day and month, shown by a column's cells or else by the others'."""
        if readings not in self._habits:
            shown: dict[str, set[str]] = {name: set() for name in self.columns}
            for row in self._rows():
                for name, index in self.columns.items():
                    ways = readings(row.cells[index])
                    if len(ways) == 1:
                        shown[name].update(ways)
            anywhere = set().union(*shown.values())
            self._habits[readings] = {name: own or anywhere for name, own in shown.items()}
        return self._habits[readings][column]


class Row:
    """One row. A column is named as it was to `read_table`."""

    __slots__ = ("_table", "cells", "line")

    def __init__(self, table: Table, line: int, cells: list[str]) -> None:
        self._table, self.line, self.cells = table, line, cells

    def error(self, column: str, fault: str) -> InputError:
        """An error that names the file, the line and the column. `fault` ends with the remedy."""
        return InputError(f"{self._table.name}, line {self.line}, column {column}: {fault}")

    def text(self, column: str) -> str:
        """Empty where the cell is, or where the table lacks the column."""
        index = self._table.columns.get(column)
        return "" if index is None else unicodedata.normalize("NFC", self.cells[index].strip())

    def number(self, column: str) -> float | None:
        """A finite number. None also stands for NA, NaN and the like."""
        text = self.text(column)
        if text.upper() in BLANKS:
            return None
        if "_" not in text and (self._table.plain or text[-4:-3] != "."):  # else it may be 1.234, a thousand
            try:
                if math.isfinite(float(text)):
                    return float(text)
            except ValueError:
                pass
        ways = number_readings(text)
        if not ways:
            raise self.error(
                column,
                f"{text!r:.40} is not a finite number. Write one such as -12.5 or, if the row holds units or "
                "notes, remove it.",
            )
        # Spreadsheets separate with semicolons where the comma is the decimal mark, so those give no default.
        usual = "." if self._table.separator != ";" and "," not in text else ""
        return self._settled(
            column, ways, number_readings, usual, "Save numbers without thousands separators."
        )

    def numbers(self, columns: Sequence[str]) -> list[float]:
        """`number` for many columns that the table has, and that must not be blank."""
        if self._table.plain:
            cells, places = self.cells, self._table.columns
            with suppress(ValueError):
                texts = [cells[places[column]] for column in columns]
                values = list(map(float, texts))
                if math.isfinite(sum(values)) and "_" not in "".join(texts):
                    return values
        values = []
        for column in columns:
            value = self.number(column)
            if value is None:
                raise self.error(column, "it has no value. Fill it in, or remove the row.")
            values.append(value)
        return values

    def time(self, column: str) -> datetime | None:
        """In UTC, with no zone attached. A time that names no zone is in UTC."""
        text = self.text(column)
        if text.upper() in BLANKS:
            return None
        remedy = "Write times as 2021-04-17 06:00, in UTC."
        ways = time_readings(text)
        if not ways:
            raise self.error(column, f"{text!r:.40} is not a date and time. {remedy}")
        return self._settled(column, ways, time_readings, "", remedy)

    def _settled(
        self,
        column: str,
        ways: Mapping[str, _Value],
        readings: _Readings[_Value],
        usual: str,
        remedy: str,
    ) -> _Value:
        values = set(ways.values())
        if len(values) > 1:
            habits = self._table.habits(readings, column) or {usual}
            values = {value for way, value in ways.items() if way in habits} or values
        if len(values) > 1:
            either = " or ".join(sorted(map(str, values)))
            raise self.error(column, f"{self.text(column)!r:.40} is ambiguous: {either}. {remedy}")
        return values.pop()
