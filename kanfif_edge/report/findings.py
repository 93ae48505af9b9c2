"""What `eval`, `inspect` or `dataset check` found, and its forms as text and JSON."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterable, NamedTuple, Sequence

from kanfif_edge.report.text import aligned, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SYNTHETIC_NOTE = "SYNTHETIC: {} synthetic, so these scores say nothing about accuracy on real observations."


class Table(NamedTuple):
    """The first `labels` columns are names, and the others numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    labels: int = 1


class Chart(NamedTuple):
    """Those with the same title and caption are shown together."""

    title: str
    caption: str
    figure: Figure


class Findings(NamedTuple):
    title: str
    notes: Sequence[str]  # sentences shown above the tables
    tables: Sequence[Table]
    summary: Dict[str, Any]  # what --json prints; None stands for an undefined number
    problems: Sequence[str] = ()  # rejected files and failed checks, which make the exit status 1
    charts: Callable[[], Iterable[Chart]] = tuple  # called only if a page is written

    def as_json(self) -> str:
        content = {"format_version": 1, **self.summary, "notes": self.notes, "problems": self.problems}
        return json.dumps(content, indent=1, allow_nan=False)

    def as_text(self) -> str:
        heading = "\n".join(map(printable, [self.title, *self.notes]))
        return "\n\n".join([heading, *map(_table_text, self.tables)])


def synthetic_notes(data: bool, model: bool) -> list[str]:
    """The warning that goes with any score from synthetic data, or from a model trained on it."""
    subject = "the data is" if data else "the model's training data was"
    return [SYNTHETIC_NOTE.format(subject)] if data or model else []


def _table_text(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in [table.header, *table.rows]]
    return "\n".join([table.title, *(f"  {line}" for line in aligned(rows, table.labels))])
