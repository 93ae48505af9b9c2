"""What the reports' figures share. Each is as wide as a phone, and a wider page sets several in a row."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kanfif_edge.report.text import printable

WIDTH = 3.6  # inches
GREY = "#8a8a8a"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "ox+^sv"
_LETTERS = 44  # in a line as wide as a figure


def panels(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH, height))
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def line_style(rank: int, count: int) -> dict[str, Any]:
    """For one of `count` lines. Devices' lines coincide, so each is thinner than the last, and dashed."""
    width = 1.4 + 1.1 * (min(count, 4) - 1) * (1 - rank / max(count - 1, 1))
    dashes = (0, ((3 + 2 * rank) / width, 4 / width)) if rank else "-"
    return {"color": _COLOURS[rank % len(_COLOURS)], "linewidth": width, "linestyle": dashes}


def point_style(rank: int, size: float = 6) -> dict[str, Any]:
    """Open marks of different shapes, which show through each other."""
    shape = {"marker": _MARKERS[rank % len(_MARKERS)], "markersize": size, "markeredgewidth": size / 6}
    return {"color": _COLOURS[rank % len(_COLOURS)], "linestyle": "", "fillstyle": "none", **shape}


def wrapped(text: object) -> str:
    return textwrap.fill(printable(text), _LETTERS)


def add_legend(figure: Figure, artists: dict[str, Any]) -> None:
    """Above the panels, in a figure that grows to hold it."""
    labels = list(map(wrapped, artists))
    columns = 2 if max(map(len, labels)) < _LETTERS / 2 - 3 else 1
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.19 * -(-lines // columns))
    figure.legend(list(artists.values()), labels, loc="outside upper center", ncols=columns)
