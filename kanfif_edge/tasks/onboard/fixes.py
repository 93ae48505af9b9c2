"""From a scan and the active storms to their fixes. `predict` and the daemon both go this way."""

from __future__ import annotations

import math
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Dict, Iterator, NamedTuple, Tuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.scans.finding import find_scans
from kanfif_edge.scans.geometry import DEGREES_PER_PIXEL, Place
from kanfif_edge.scans.scan import OpenScan, Scan
from kanfif_edge.tasks import base
from kanfif_edge.tasks.base import Arrays, Item, Prediction, Skipped
from kanfif_edge.tasks.onboard.bulletins import Bulletins, read_bulletins
from kanfif_edge.tasks.onboard.frames import resampled
from kanfif_edge.tasks.onboard.storms import RETIRED_AFTER, Storm, active_storms, is_placed
from kanfif_edge.tasks.onboard.task import NO_BULLETIN, PLACING, OnboardTask
from kanfif_edge.tasks.onboard.tracking import MEMORY_HOURS, Memory
from kanfif_edge.tasks.times import format_time

UNCERTAIN = "centre_uncertain"

_HOUR = timedelta(hours=1)
_LEAST_SIDE = 128  # the pixels that `dataset build` judges
_FRESH_FOR = timedelta(hours=12)  # a bulletin's wind, or a position that is carried on by its motion

Memories = Dict[str, Tuple[datetime, Memory]]  # by storm's code: its latest frame's time, and its memory


class Sight(NamedTuple):
    """A storm that a scan showed: all that its fix holds beside the network's answer."""

    storm: Storm
    time: datetime
    lat: float
    lon: float
    has_eye: bool
    flags: Tuple[str, ...]

    @property
    def key(self) -> tuple[str, str]:
        return self.storm.label, format_time(self.time)


class Miss(NamedTuple):
    """Why a scan gives no fix of a storm."""

    reason: str
    is_covered: bool  # false if the scan looks elsewhere
    is_damaged: bool


def no_storm_at(time: datetime) -> str:
    return (
        f"No storm was active at {format_time(time)}. "
        f"One needs a position, and a bulletin in the {RETIRED_AFTER / _HOUR:g} hours before."
    )


def first_guess(scan: OpenScan, storm: Storm) -> Place:
    """Where the storm should be when the scan passes over it."""
    return storm.track(scan.time_at(storm.track(scan.time)))


def look(task: OnboardTask, scan: OpenScan, storm: Storm, guess: Place) -> tuple[Sight, Arrays] | Miss:
    """The storm near `guess`, with the model's inputs."""
    from kanfif_edge.scans.views import EDGE, NO_STORM, view_storm

    wanted = task.view.side, task.view.degrees_per_pixel
    side = max(2 * math.ceil(wanted[0] * wanted[1] / DEGREES_PER_PIXEL / 2) + 4, _LEAST_SIDE)
    winds = [each.wind_kt for each in storm.bulletins if each.wind_kt and scan.time - each.time <= _FRESH_FOR]
    view = view_storm(scan, guess, side, wind_kt=winds[-1] if winds else None)
    if view.kelvin is None:
        reason = f"{view.fault} Flags: {', '.join(view.flags)}." if view.covered else view.fault
        return Miss(reason, view.covered, not {EDGE, NO_STORM} & set(view.flags))
    has_eye = view.centre == "eye"
    is_uncertain = not has_eye and storm.track.hours_beyond(view.time) > _FRESH_FOR / _HOUR
    sight = Sight(storm, view.time, view.lat, view.lon, has_eye, view.flags + (UNCERTAIN,) * is_uncertain)
    image = resampled(view.kelvin, side * DEGREES_PER_PIXEL, *wanted)
    return sight, {"image": image[None], "lat": np.array([view.lat], np.float32)}


def fix(task: OnboardTask, sight: Sight, alone: Prediction, memories: Memories) -> Prediction:
    """The result, from what the network made of the crop `alone`. Adds the frame to `memories`."""
    storm, time = sight.storm, sight.time
    # A memory from before the storm's first bulletin is that of another with its number.
    own = {
        code: memories[code]
        for code in storm.codes
        if code in memories and memories[code][0] >= storm.bulletins[0].time
    }
    latest, memory = own.pop(storm.codes[0], (time, Memory()))
    inherited = [each for _, each in own.values()]
    result, memory = task.follow(memory, time, alone, storm.bulletins, inherited)
    memories[storm.codes[0]] = max(latest, time), memory
    for code in [code for code, (seen, _) in memories.items() if (time - seen) / _HOUR > 2 * MEMORY_HOURS]:
        del memories[code]

    age = (time - storm.bulletins[-1].time) / _HOUR
    placing = round(sight.lat, 3), round(sight.lon, 3), int(sight.has_eye), round(age, 2)
    result.update({name: np.array([value]) for name, value in zip(PLACING, placing)})
    is_unaided = not any(each.wind_kt for each in storm.bulletins)
    result.flags[0] = sight.flags + result.flags[0] + (NO_BULLETIN,) * is_unaided
    return result


class ScanRun:
    """`predict`'s work on scans: an entry for each storm that was active at each, in time order."""

    def __init__(self, task: OnboardTask, path: Path, bulletins: Path) -> None:
        said = read_bulletins(bulletins)
        if not any(map(is_placed, said)):
            raise InputError(f"{bulletins} gives no storm's position, which a scan needs. Add lat and lon.")
        self._task, self._bulletins = task, Bulletins(said)
        self._scans, self._problems = find_scans([path])
        self._sights: dict[tuple[str, ...], Sight] = {}
        self._memories: Memories = {}

    def work(self) -> base.Scan:
        files = {path for scan in self._scans for path in scan.paths}
        return base.Scan(len(self._problems) + len(files), self._entries(), self._follow)

    def _entries(self) -> Iterator[Item | Skipped]:
        yield from (Skipped(problem.path.name, problem.reason) for problem in self._problems)
        keys: set[tuple[str, ...]] = set()
        for scan in self._scans:
            for entry in self._entries_of(scan):
                if isinstance(entry, Skipped):
                    yield entry._replace(files=scan.paths)
                    continue
                source, sight, inputs = entry
                if sight.key in keys:
                    reason = "Another scan shows the storm at the same time. Keep one of them."
                    yield Skipped(source, reason, files=scan.paths)
                    continue
                keys.add(sight.key)
                self._sights[sight.key] = sight
                yield Item(source, sight.key, partial(dict, inputs), files=scan.paths)

    def _entries_of(self, scan: Scan) -> list[tuple[str, Sight, Arrays] | Skipped]:
        storms = active_storms(self._bulletins, scan.time)
        if not storms:
            return [Skipped(scan.name, no_storm_at(scan.time), rejected=False)]
        sources = [f"{storm.label} in {scan.name}" for storm in storms]
        try:
            with scan.open(self._task.view.bands) as opened:
                seen = [look(self._task, opened, storm, first_guess(opened, storm)) for storm in storms]
        except InputError as error:
            return [Skipped(source, str(error)) for source in sources]
        return [
            Skipped(source, each.reason, each.is_damaged) if isinstance(each, Miss) else (source, *each)
            for source, each in zip(sources, seen)
        ]

    def _follow(self, item: Item, alone: Prediction) -> Prediction:
        return fix(self._task, self._sights.pop(item.key), alone, self._memories)
