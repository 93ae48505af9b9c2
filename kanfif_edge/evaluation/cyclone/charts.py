"""The figures of a cyclone report."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from kanfif_edge.bundle.curves import Curve
from kanfif_edge.datasets.splits import time_of
from kanfif_edge.evaluation.cyclone.cases import Cases
from kanfif_edge.evaluation.cyclone.tables import BASELINE, TITLES
from kanfif_edge.report.findings import Chart
from kanfif_edge.report.text import printable
from kanfif_edge.tasks.cyclone.layout import DEGREES_PER_PIXEL, SIDE, STEP, WINDOW_CHANNEL

Predictions = Mapping[str, np.ndarray]  # by label, with the baseline last

_WIDTH = 10
_COLUMNS = 4
_STORMS_PER_FIGURE = 12
_IMAGES = 8
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_HALF_SIDE_NMI = SIDE * DEGREES_PER_PIXEL * 30


def charts_of(
    cases: Cases, predictions: Predictions, curves: Mapping[str, Sequence[Curve]], synthetic: bool
) -> Iterator[Chart]:
    for chart in [_scatter(cases, predictions), *_series(cases, predictions), _images(cases, predictions)]:
        if synthetic:  # a figure may be copied out of its page
            chart.figure.supxlabel("SYNTHETIC: not accuracy on real imagery", fontsize=8, color="#b06f00")
        yield chart
    yield from (_curves(name, largest) for name, largest in curves.items() if largest)


def _colours(predictions: Predictions) -> dict[str, str]:
    return {label: _COLOURS[rank % len(_COLOURS)] for rank, label in enumerate(predictions)} | {
        BASELINE: "#999"
    }


def _panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH, rows * height + 0.6))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _legend(figure: Figure, artists: Sequence, labels: Sequence[str]) -> None:
    figure.legend(artists, list(map(printable, labels)), loc="outside upper center", ncols=_COLUMNS)


def _scatter(cases: Cases, predictions: Predictions) -> Chart:
    figure, panels = _panels(len(TITLES), len(TITLES), 4.4)
    for column, (axes, title) in enumerate(zip(panels, TITLES.values())):
        for label, colour in _colours(predictions).items():
            points = cases.truth[:, column], predictions[label][:, column]
            size = 22 if len(cases.truth) < 200 else 6
            axes.scatter(*points, size, colour, alpha=0.6, linewidths=0, zorder=1 if label == BASELINE else 2)
        limits = 0, max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot(limits, limits, color="black", linewidth=0.7)
        axes.set(title=title, xlabel="true", ylabel="predicted", xlim=limits, ylim=limits, aspect="equal")
    _legend(figure, list(panels[0].collections), list(predictions))
    return Chart("Predicted against true", "A point for each sample. The line is a perfect estimate.", figure)


def _series(cases: Cases, predictions: Predictions) -> Iterator[Chart]:
    storms, numbers = sorted(set(cases.storms)), cases.storm_numbers
    lines = {"true": cases.truth, **predictions}
    colours = {"true": "black", **_colours(predictions)}
    for first in range(0, len(storms), _STORMS_PER_FIGURE):
        shown = storms[first : first + _STORMS_PER_FIGURE]
        figure, panels = _panels(2 * len(shown), min(2 * len(shown), _COLUMNS), 1.9)
        for rank, storm in enumerate(shown):
            (rows,) = np.nonzero(numbers == first + rank)
            steps = np.array([round((time_of(cases.items[row]) - storm.start) / STEP) for row in rows])
            for column, title in enumerate(TITLES.values()):
                axes = panels[2 * rank + column]
                for label, values in lines.items():
                    series = np.full(steps.max() + 1, np.nan)  # a gap breaks the line
                    series[steps] = values[rows, column]
                    axes.plot(np.arange(len(series)) / 8, series, ".-", color=colours[label], lw=1, ms=2)
                axes.set_title(f"{printable(storm)}\n{title}", fontsize=9)
        _legend(figure, list(panels[0].lines), list(lines))
        title = f"Each storm, {first + 1} to {first + len(shown)} of {len(storms)}"
        yield Chart(title, "Against days since the storm's first scored sample.", figure)


def _images(cases: Cases, predictions: Predictions) -> Chart:
    by_wind = np.argsort(cases.truth[:, 0], kind="stable")
    rows = by_wind[np.unique(np.linspace(0, len(by_wind) - 1, _IMAGES).round().astype(int))]
    figure, panels = _panels(len(rows), _COLUMNS, 2.8)
    radii = {"true": cases.truth, **{label: each for label, each in predictions.items() if label != BASELINE}}
    colours = {"true": "#f0c400", **_colours(predictions)}
    for axes, row in zip(panels, rows):
        item = cases.items[row]
        east = _HALF_SIDE_NMI * math.cos(math.radians(cases.track[row, -1, 0]))
        extent = (-east, east, -_HALF_SIDE_NMI, _HALF_SIDE_NMI)
        axes.imshow(item.read()["image"][0, WINDOW_CHANNEL].astype(np.float32), "gray_r", extent=extent)
        for label, values in radii.items():
            style = "-" if label == "true" else "--"
            axes.add_patch(
                Circle((0, 0), max(values[row, 1], 0), fill=False, ec=colours[label], ls=style, lw=1.4)
            )
        reach = min(max(4 * cases.truth[row, 1], 80), east)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
        wind, rmw = cases.truth[row]
        heading = f"{printable(item.key[0])}\n{time_of(item):%Y-%m-%d %HZ}, {wind:g} kt, {rmw:g} nmi"
        axes.set_title(heading, fontsize=8)
    _legend(figure, list(panels[0].patches), list(radii))
    caption = "Band 13, from the weakest sample to the strongest. Cold cloud is white; the axes are in nmi."
    return Chart("True and predicted RMW", caption, figure)


def _curves(bundle: str, curves: Sequence[Curve]) -> Chart:
    figure, panels = _panels(len(curves), _COLUMNS, 1.9)
    for axes, curve in zip(panels, curves):
        axes.plot(curve.x, curve.y, color=_COLOURS[0])
        axes.set_title(f"{curve.layer}\ninput {curve.input} to output {curve.output}", fontsize=7.5)
    caption = "What one input of a KAN layer adds to one of its outputs, largest first."
    return Chart(f"Largest learned spline curves of {bundle}", caption, figure)
