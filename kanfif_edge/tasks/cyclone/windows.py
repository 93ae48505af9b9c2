"""Groups a folder's observations into the 3-hourly windows that the network reads."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import data_files
from kanfif_edge.tasks.base import Arrays, Item, Scan, Skipped
from kanfif_edge.tasks.cyclone.history import (
    LOOKBACK,
    NEW_STORM_AFTER,
    OPENING,
    Row,
    distance_km,
    is_within_reach,
    match_history,
)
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

_POSSIBLE = tuple(POSSIBLE.values())


@dataclass(frozen=True)
class Window:
    """An item's `read`, which also shows the track without opening the image."""

    path: Path
    rows: Sequence[Row]

    def __call__(self) -> Arrays:
        return window_inputs(self.rows, read_image(self.path))


def read_checked(path: Path) -> Observation:
    """An observation whose track values are possible, so that it cannot spoil the windows after it."""
    observation = read_observation(path)
    if not all(low <= value <= high for value, (low, high, _) in zip(observation.track, _POSSIBLE)):
        check_track(np.array([observation.track]))
    return observation


def scan_windows(path: Path, bridge: bool = True) -> Scan:
    """An entry for each file, by storm and time. A single file takes its history from its folder."""
    if path.is_file():
        if not path.name.lower().endswith(SUFFIXES) or path.name.startswith("."):
            raise InputError(f"{path} is not an .npy or .npz observation. Name one, or their folder.")
        entries = _entries(path.parent, data_files(path.parent, SUFFIXES, quiet=True), bridge)
        return Scan(1, (entry for entry in entries if entry.source == path.name))
    names = data_files(path, SUFFIXES)
    return Scan(len(names), _entries(path, names, bridge))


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


def _entries(folder: Path, names: list[str], bridge: bool) -> Iterator[Item | Skipped]:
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
        yield from _series_entries(folder, series[key], bridge)


def _series_entries(folder: Path, names: list[str], bridge: bool) -> Iterator[Item | Skipped]:
    files = defaultdict(list)
    for name in names:
        try:
            observation = read_observation(folder / name)
        except InputError as error:
            yield Skipped(name, str(error))
        else:
            files[observation.time].append((name, observation))
    tracks = {time: same[0][1].track for time, same in files.items() if _agree([seen for _, seen in same])}
    times = sorted(files)
    histories = {}
    for index, time in enumerate(times):
        recent = times[bisect_left(times, time - LOOKBACK) : index]
        known = {when: tracks[when] for when in recent if when in tracks}
        histories[time] = match_history(time, files[time][0][1].track, known, bridge)
    used = {when for history in histories.values() for when in history.used}
    start = previous = datetime.min
    for time, history in histories.items():
        start, previous = (time if time - previous > NEW_STORM_AFTER else start), time
        (name, observation), *repeats = files[time]
        if repeats:
            yield from _refuse_repeats(files[time])
        elif history.rows:
            key, read = (observation.storm, format_time(time)), Window(folder / name, history.rows)
            rotation = (observation.rotation,) if observation.rotation else ()
            yield Item(name, key, read, observation.labels, rotation + history.flags)
        else:
            opens_storm = time - start < OPENING and (time in used or start in used)
            yield _without_history(folder, name, history.fault, opens_storm)


def _agree(observations: Sequence[Observation]) -> bool:
    return len({observation.track for observation in observations}) == 1


def _refuse_repeats(same: list[tuple[str, Observation]]) -> Iterator[Skipped]:
    for name, observation in same:
        other, twin = next(pair for pair in same if pair[0] != name)
        if is_within_reach(observation.track, twin.track, timedelta()):
            yield Skipped(name, f"{other} has the same storm and time. Keep one of them.")
        else:
            apart = f"{distance_km(observation.track, twin.track):,.0f} km away"
            yield Skipped(
                name, f"{other} has the same storm and time, {apart}. Give each storm its own name."
            )


def _without_history(folder: Path, name: str, fault: str, opens_storm: bool) -> Skipped:
    try:
        read_image(folder / name)
    except InputError as error:
        return Skipped(name, str(error))
    if opens_storm:
        reason = "It lacks 6 hours of history, so it is used only as history."
        return Skipped(name, reason, rejected=False, sound=True)
    return Skipped(name, fault, sound=True)
