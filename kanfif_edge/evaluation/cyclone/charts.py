"""The figures of a cyclone report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Circle

from kanfif_edge.bundle.curves import Curve
from kanfif_edge.datasets.splits import time_of
from kanfif_edge.evaluation.cyclone.cases import Cases
from kanfif_edge.evaluation.cyclone.tables import BASELINE, TITLES
from kanfif_edge.evaluation.drawing import GREY, add_legend, line_style, panels, point_style, wrapped
from kanfif_edge.report.findings import Chart
from kanfif_edge.tasks.cyclone.layout import DEGREES_PER_PIXEL, SIDE, STEP, WINDOW_CHANNEL

Predictions = Mapping[str, np.ndarray]  # by label, with the baseline last

_IMAGES = 8
_CURVES_PER_FIGURE = 3
_HALF_SIDE_NMI = SIDE * DEGREES_PER_PIXEL * 30


def charts_of(
    cases: Cases, predictions: Predictions, curves: Mapping[str, Sequence[Curve]]
) -> Iterator[Chart]:
    models = [label for label in predictions if label != BASELINE]
    lines = {label: line_style(rank, len(models)) for rank, label in enumerate(models)}
    yield from _scatters(cases, predictions)
    yield from _series(cases, predictions, lines)
    yield from _images(cases, predictions, lines)
    for bundle, largest in curves.items():
        yield from _curves(bundle, largest)


def _scatters(cases: Cases, predictions: Predictions) -> Iterator[Chart]:
    size = 6 if len(cases.truth) < 200 else 3
    for column, title in enumerate(TITLES.values()):
        figure, (axes,) = panels(3.6)
        drawn = {}
        for rank, (label, values) in enumerate(predictions.items()):
            style = point_style(rank, size)
            if label == BASELINE:
                style |= {"color": GREY, "marker": ".", "fillstyle": "full", "zorder": 1}
            (drawn[label],) = axes.plot(cases.truth[:, column], values[:, column], **style)
        limits = 0, max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot(limits, limits, color="black", linewidth=0.7)
        axes.set(title=title, xlabel="true", ylabel="predicted", xlim=limits, ylim=limits)
        add_legend(figure, drawn)
        yield Chart(
            "Predicted against true", "A point for each sample. The line is a perfect estimate.", figure
        )


def _series(cases: Cases, predictions: Predictions, lines: Mapping[str, dict[str, Any]]) -> Iterator[Chart]:
    numbers, series = cases.storm_numbers, {**predictions, "true": cases.truth}
    styles = {
        **{label: point_style(rank, 5) | style for rank, (label, style) in enumerate(lines.items())},
        BASELINE: {"color": GREY, "linewidth": 1, "marker": ".", "markersize": 3, "zorder": 1},
        "true": {"color": "black", "linewidth": 1, "marker": ".", "markersize": 3},
    }
    for number, storm in enumerate(sorted(set(cases.storms))):
        figure, both = panels(3.2, len(TITLES), sharex=True)
        (rows,) = np.nonzero(numbers == number)
        steps = np.array([round((time_of(cases.items[row]) - storm.start) / STEP) for row in rows])
        lone = [step for step in steps if step - 1 not in steps and step + 1 not in steps]
        drawn = {}
        for column, (axes, title) in enumerate(zip(both, TITLES.values())):
            for label, style in styles.items():
                values = np.full(steps.max() + 1, np.nan)  # a gap breaks the line
                values[steps] = series[label][rows, column]
                (drawn[label],) = axes.plot(np.arange(len(values)) / 8, values, markevery=lone, **style)
            axes.set(ylabel=title)
        both[0].set_title(wrapped(storm))
        both[-1].set(xlabel="days")
        add_legend(figure, drawn)
        yield Chart("Each storm", "Against days since the storm's first scored sample.", figure)


def _images(cases: Cases, predictions: Predictions, lines: Mapping[str, dict[str, Any]]) -> Iterator[Chart]:
    by_wind = np.argsort(cases.truth[:, 0], kind="stable")
    radii = {**predictions, "true": cases.truth}
    styles = {**lines, "true": {"color": "#f0c400", "linewidth": 1.4}}
    for row in by_wind[np.unique(np.linspace(0, len(by_wind) - 1, _IMAGES).round().astype(int))]:
        figure, (axes,) = panels(3.5)
        item, (wind, rmw) = cases.items[row], cases.truth[row]
        east = _HALF_SIDE_NMI * math.cos(math.radians(cases.track[row, -1, 0]))
        extent = (-east, east, -_HALF_SIDE_NMI, _HALF_SIDE_NMI)
        axes.imshow(item.read()["image"][0, WINDOW_CHANNEL].astype(np.float32), "gray_r", extent=extent)
        drawn = {
            label: axes.add_patch(Circle((0, 0), max(radii[label][row, 1], 0), fill=False, **style))
            for label, style in styles.items()
        }
        reach = min(max(4 * rmw, 80), east)
        title = f"{wrapped(item.key[0])}\n{time_of(item):%Y-%m-%d %HZ}, {wind:g} kt, {rmw:g} nmi"
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), title=title)
        add_legend(figure, drawn)
        caption = (
            "Band 13, from the weakest sample to the strongest. Cold cloud is white; the axes are in nmi."
        )
        yield Chart("True and predicted RMW", caption, figure)


def _curves(bundle: str, curves: Sequence[Curve]) -> Iterator[Chart]:
    for first in range(0, len(curves), _CURVES_PER_FIGURE):
        shown = curves[first : first + _CURVES_PER_FIGURE]
        figure, column = panels(1.4 * len(shown), len(shown))
        for axes, curve in zip(column, shown):
            axes.plot(curve.x, curve.y, **line_style(0, 1))
            axes.set_title(f"{wrapped(curve.layer)}\ninput {curve.input} to output {curve.output}")
        caption = "What one input of a KAN layer adds to one of its outputs, largest first."
        yield Chart(f"Largest learned spline curves of {bundle}", caption, figure)
