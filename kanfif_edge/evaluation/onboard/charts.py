"""The figures of an on-board report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from kanfif_edge.datasets.onboard import lives
from kanfif_edge.evaluation.drawing import GREY, add_legend, line_style, panels, point_style, wrapped
from kanfif_edge.evaluation.onboard.baselines import LATEST, REGRESSION
from kanfif_edge.report.findings import Chart
from kanfif_edge.tasks.onboard.frames import Frame

_MOST_STORMS = 8
_ALONE = "#b08ad6"


def charts_of(
    frames: Sequence[Frame],
    winds: Mapping[str, np.ndarray],
    ours: str,
    worst_first: Sequence[str],
) -> Iterator[Chart]:
    """`winds` holds two runs of each contender, from frames alone and then with bulletins."""
    truth = np.array([frame.labels["wind_kt"] for frame in frames])
    runs = [name for name in winds if name not in (LATEST, REGRESSION)]
    alone, aided = runs[::2], runs[1::2]
    top = 1.05 * max(truth.max(), *(winds[name][:, 0].max() for name in runs))
    for names in (alone, aided):
        figure, (axes,) = panels(3.4)
        axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
        drawn: dict[str, Any] = {
            name: axes.plot(truth, winds[name][:, 0], **point_style(rank, 6 if len(truth) < 200 else 3))[0]
            for rank, name in enumerate(names)
        }
        axes.set(xlabel="true wind, kt", ylabel="estimate, kt", xlim=(0, top), ylim=(0, top))
        add_legend(figure, drawn)
        yield Chart("Estimates against the truth", "A point is one frame.", figure)

    positions = {str(storm): at for storm, at in lives(frames)}
    for storm in worst_first[:_MOST_STORMS]:
        at = positions[storm]
        times, (_, low, high) = np.array([frames[index].time for index in at]), winds[ours][at].T
        figure, (axes,) = panels(2.6)
        axes.fill_between(times, low, high, color=line_style(0, 1)["color"], alpha=0.2, linewidth=0)
        drawn = {
            LATEST: axes.step(times, winds[LATEST][at, 0], where="post", color=GREY, linewidth=1)[0],
            alone[0]: axes.plot(times, winds[alone[0]][at, 0], color=_ALONE, linewidth=1)[0],
        }
        for rank, name in enumerate(aided):
            (drawn[name],) = axes.plot(times, winds[name][at, 0], **line_style(rank, len(aided)))
        (drawn["truth"],) = axes.plot(times, truth[at], color="black", linewidth=1)
        ticks = AutoDateLocator(minticks=2, maxticks=5)
        axes.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))
        axes.set(title=wrapped(storm), ylabel="kt", ylim=(0, None))
        add_legend(figure, drawn)
        yield Chart("Storms, the worst first", "The band is the first model's 80% interval.", figure)
