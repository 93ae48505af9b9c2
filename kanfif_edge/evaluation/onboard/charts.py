"""The figures of an on-board report. Each is narrow enough to read on a phone."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from kanfif_edge.datasets.onboard import lives
from kanfif_edge.evaluation.onboard.baselines import LATEST
from kanfif_edge.report.findings import Chart
from kanfif_edge.tasks.onboard.frames import Frame

_MOST_STORMS = 8
_OURS, _ALONE, _BULLETIN = "#0072b2", "#d55e00", "#999"


def charts_of(
    frames: Sequence[Frame],
    winds: Mapping[str, np.ndarray],
    ours: str,
    worst_first: Sequence[str],
    doubt: str,
) -> Iterator[Chart]:
    truth, alone = np.array([frame.labels["wind_kt"] for frame in frames]), next(iter(winds.values()))
    figure, axes = _figure(4, doubt)
    axes.axline((50, 50), slope=1, color="black", linewidth=0.8)
    axes.scatter(truth, alone[:, 0], 6, _ALONE, alpha=0.4, linewidths=0, label="no bulletin")
    axes.scatter(truth, winds[ours][:, 0], 6, _OURS, alpha=0.4, linewidths=0, label="with bulletins")
    axes.set(xlabel="true wind, kt", ylabel="estimate, kt")
    axes.legend(markerscale=2)
    yield Chart("Estimates against the truth", "A point is one frame.", figure)

    positions = {str(storm): at for storm, at in lives(frames)}
    for storm in worst_first[:_MOST_STORMS]:
        at = positions[storm]
        times, (wind, low, high) = np.array([frames[index].time for index in at]), winds[ours][at].T
        figure, axes = _figure(3, doubt)
        axes.fill_between(times, low, high, color=_OURS, alpha=0.2, linewidth=0)
        axes.step(times, winds[LATEST][at, 0], where="post", color=_BULLETIN, linewidth=1, label=LATEST)
        axes.plot(times, alone[at, 0], color=_ALONE, linewidth=1, linestyle=":", label="no bulletin")
        axes.plot(times, wind, color=_OURS, label="with bulletins")
        axes.plot(times, truth[at], color="black", linewidth=1, label="truth")
        ticks = AutoDateLocator(minticks=2, maxticks=6)
        axes.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))
        axes.set(ylabel="kt", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=2)
        yield Chart(storm, "The band is the 80% interval.", figure)


def _figure(height: float, doubt: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, height))
    if doubt:  # a figure may be copied out of its page
        figure.supxlabel(f"Not accuracy: {doubt}", fontsize=8, color="#b06f00")
    return figure, figure.subplots()
