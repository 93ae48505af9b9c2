"""Groups a folder's observations into the 3-hourly windows that the network reads."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Arrays, Item, Scan, Skipped, data_files
from kanfif_edge.tasks.cyclone.layout import STEP, STEPS
from kanfif_edge.tasks.cyclone.observation import (
    SUFFIXES,
    Observation,
    read_image,
    read_observation,
    window_inputs,
)
from kanfif_edge.tasks.cyclone.ranges import AUTHORS_FIXED, POSSIBLE, Ranges, read_ranges
from kanfif_edge.tasks.cyclone.scaling import check_track
from kanfif_edge.tasks.times import format_time

NEW_STORM_AFTER = timedelta(days=30)  # names recur, years apart

_LAGS = [STEP * back for back in reversed(range(STEPS))]
_POSSIBLE = tuple(POSSIBLE.values())


def window_times(time: datetime) -> list[datetime]:
    """The times of the window that ends at `time`, oldest first."""
    return [time - lag for lag in _LAGS]


def read_checked(path: Path) -> Observation:
    """An observation whose track values are possible, so that it cannot spoil the windows after it."""
    observation = read_observation(path)
    if not all(low <= value <= high for value, (low, high, _) in zip(observation.track, _POSSIBLE)):
        check_track(np.array([observation.track]))
    return observation


def scan_windows(path: Path) -> Scan:
    """An entry for each file, by storm and time. A single file takes its history from its folder."""
    if path.is_file():
        entries = [entry for entry in scan_windows(path.parent).entries if entry.source == path.name]
        if not entries:
            raise InputError(f"{path} is not an .npy or .npz observation. Name one, or their folder.")
        return Scan(1, iter(entries))
    names = data_files(path, SUFFIXES)
    return Scan(len(names), _entries(path, names))


def chosen_ranges(ranges: Any, ranges_from: Any) -> Ranges | None:
    """What the options --ranges and --ranges-from ask for."""
    if ranges is not None and ranges_from is not None:
        raise InputError("--ranges and --ranges-from both give the ranges. Use one of them.")
    if ranges_from is not None:
        return ranges_of_folder(Path(ranges_from))
    return None if ranges is None else read_ranges(ranges)


def ranges_of_folder(folder: Path) -> Ranges:
    """The ranges that the authors' code trains with on this folder."""
    tracks = []
    for name in data_files(folder, SUFFIXES, descend=False):
        try:
            tracks.append(read_checked(folder / name).track)
        except InputError as error:
            raise InputError(f"Cannot take ranges from {folder / name}: {error}") from None
    _, _, age, _, pressure = zip(*tracks)
    return read_ranges(
        {**AUTHORS_FIXED, "t": (min(age), max(age)), "pressure": (min(pressure), max(pressure))}
    )


def _entries(folder: Path, names: list[str]) -> Iterator[Item | Skipped]:
    # Only names are kept between the two passes, so that memory stays nearly flat.
    series = defaultdict(list)
    names.sort()
    for name in names:
        try:
            observation = read_checked(folder / name)
        except InputError as error:
            yield Skipped(name, str(error))
        else:
            series[observation.storm, observation.rotation].append(name)
    for key in sorted(series):
        yield from _series_entries(folder, series[key])


def _series_entries(folder: Path, names: list[str]) -> Iterator[Item | Skipped]:
    files = defaultdict(list)
    for name in names:
        try:
            observation = read_observation(folder / name)
        except InputError as error:
            yield Skipped(name, str(error))
        else:
            files[observation.time].append((name, observation))
    tracks = {time: same[0][1].track for time, same in files.items() if _agree([seen for _, seen in same])}
    start = previous = datetime.min
    for time in sorted(files):
        start, previous = (time if time - previous > NEW_STORM_AFTER else start), time
        (name, observation), *repeats = files[time]
        history = window_times(time)
        if repeats:
            yield from _refuse_repeats([name for name, _ in files[time]])
        elif all(step in tracks for step in history):
            read = partial(_read_window, folder / name, [tracks[step] for step in history])
            flags = (observation.rotation,) if observation.rotation else ()
            yield Item(name, (observation.storm, format_time(time)), read, observation.labels, flags)
        else:
            opening = window_times(start + STEP * (STEPS - 1))
            opens_storm = time in opening and all(step in tracks for step in opening)
            yield _without_history(
                folder / name, [step for step in history if step not in tracks], opens_storm
            )


def _agree(observations: Sequence[Observation]) -> bool:
    return len({observation.track for observation in observations}) == 1


def _refuse_repeats(names: list[str]) -> Iterator[Skipped]:
    for name in names:
        other = next(other for other in names if other != name)
        yield Skipped(name, f"{other} has the same storm and time. Keep one of them.")


def _without_history(path: Path, missing: list[datetime], opens_storm: bool) -> Skipped:
    try:
        read_image(path)
    except InputError as error:
        return Skipped(path.name, str(error))
    if opens_storm:
        return Skipped(
            path.name,
            "It lacks 6 hours of history, so it is used only as history.",
            rejected=False,
            sound=True,
        )
    times = " and ".join(map(format_time, missing))
    return Skipped(
        path.name, f"It lacks its history: no usable observation at {times}. Add what is missing.", sound=True
    )


def _read_window(path: Path, tracks: list[tuple[float, ...]]) -> Arrays:
    return window_inputs(tracks, read_image(path))
