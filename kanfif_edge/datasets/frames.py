"""Labelled crops of every scan of each storm, cut as the board cuts them."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from kanfif_edge.datasets.storms import Fix, file_names, interpolated
from kanfif_edge.datasets.tracks import read_storms
from kanfif_edge.errors import InputError
from kanfif_edge.scans.finding import find_scans
from kanfif_edge.scans.scan import WINDOW_BAND
from kanfif_edge.scans.views import View, view_storm


def labelled_views(
    tracks: Sequence[Path],
    imagery: Sequence[Path],
    side: int,
    core: int | None = None,
    bands: Sequence[int] = (WINDOW_BAND,),
    *,
    problems: list[str],
) -> Iterator[tuple[str, Fix, View]]:
    """The name, the best track's values and the view of each tropical storm in each scan, by time.

    What cannot be read, or shows a storm too poorly, is added to `problems`.
    """
    storms = read_storms(tracks)
    named = list(zip(file_names(storms), storms))
    scans, unreadable = find_scans(imagery)
    problems += [problem.reason for problem in unreadable]
    for scan in tqdm(scans, unit="scan", disable=None, leave=False):
        active = [
            (name, storm) for name, storm in named if storm.fixes[0].time <= scan.time <= storm.fixes[-1].time
        ]
        fixes = [(name, storm, interpolated(storm.fixes, [scan.time])[0]) for name, storm in active]
        labelled = [(name, storm, fix.wind_kt) for name, storm, fix in fixes if _is_label(fix)]
        if not labelled:
            continue
        try:
            with scan.open(bands) as opened:
                views = [
                    view_storm(opened, storm.centre, side, core, wind_kt=wind) for _, storm, wind in labelled
                ]
        except InputError as error:
            problems.append(str(error))
            continue
        for (name, storm, _), view in zip(labelled, views):
            (fix,) = interpolated(storm.fixes, [min(view.time, storm.fixes[-1].time)])
            if view.fault and view.covered:
                problems.append(f"{name}: {view.fault}")
            elif not view.fault and _is_label(fix):
                yield name, fix, view


def _is_label(fix: Fix) -> bool:
    return fix.tropical and not math.isnan(fix.wind_kt + fix.lat)
