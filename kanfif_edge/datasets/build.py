"""Turns best tracks and satellite files into a dataset."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.imagery import crops_of, missing_bands
from kanfif_edge.datasets.output import new_dataset
from kanfif_edge.datasets.storms import Track, tracks_of, usable
from kanfif_edge.datasets.tracks import read_storms
from kanfif_edge.datasets.writing import cyclone_description, splits_of, write_sample
from kanfif_edge.errors import InputError
from kanfif_edge.scans.finding import Found, find_scans
from kanfif_edge.scans.scan import bands_text
from kanfif_edge.tasks.cyclone.layout import STEP
from kanfif_edge.tasks.cyclone.observation import Observation, format_name
from kanfif_edge.tasks.times import format_time

# Fixed, so that any two datasets agree. They hold the coldest cloud tops and sunlit ground in each band.
KELVIN_LIMITS = ((170.0, 350.0), (170.0, 270.0), (170.0, 330.0), (170.0, 330.0))

_NO_IMAGERY = "with no complete imagery then or 3 hours earlier"


class Built(NamedTuple):
    written: Counter[str]  # samples, by split
    left_out: Counter[str]  # 3-hourly times, by reason
    problems: list[str]  # imagery that was unreadable or incomplete


def build_dataset(out: Path, tracks: Sequence[Path], imagery: Sequence[Path], within: float = 15) -> Built:
    """A sample needs complete scans `within` that many minutes of its time, and of 3 hours before."""
    if not 0 <= within < 90:
        raise InputError(f"--within is {within:g}. Give a number of minutes from 0 to below 90.")
    with new_dataset(out, cyclone_description(KELVIN_LIMITS, synthetic=False)) as draft:
        every = tracks_of(read_storms(tracks))
        cropper = _Cropper(usable(every), find_scans(imagery), timedelta(minutes=within))
        lives = defaultdict(list)
        for track, observation, earlier, now in cropper.samples():
            write_sample(draft, observation, earlier, now)
            lives[track].append(observation)
        if not lives:
            raise InputError(cropper.why_none())
        written: Counter[str] = Counter()
        for life, split in zip(lives.values(), splits_of(list(lives.values()))):
            (draft / split).mkdir(exist_ok=True)
            for name in map(format_name, life):
                (draft / name).rename(draft / split / name)
            written[split] += len(life)
    left_out = sum((track.left_out for track in every), Counter[str]())
    left_out[_NO_IMAGERY] = sum(len(track.observations) for track in every) - written.total()
    return Built(written, +left_out, cropper.problems)


class _Cropper:
    """Walks through time, so that each scan is read once however many storms it shows."""

    def __init__(self, tracks: list[Track], imagery: Found, within: timedelta) -> None:
        self._tracks, self._scans, self._within = tracks, imagery.scans, within
        self._times = [scan.time for scan in imagery.scans]
        self.problems = [problem.reason for problem in imagery.problems]

    def samples(self) -> Iterator[tuple[int, Observation, np.ndarray, np.ndarray]]:
        """Each one's track, observation, earlier frame and own frame."""
        wanted: dict[datetime, dict[int, Observation | None]] = defaultdict(dict)
        for index, track in enumerate(self._tracks):
            for known in track.observations:
                if known.time - STEP >= track.storm.fixes[0].time:
                    wanted[known.time - STEP].setdefault(index, None)
                wanted[known.time][index] = known
        frames: dict[datetime, dict[int, np.ndarray]] = {}
        for time in tqdm(sorted(filter(self._scans_near, wanted)), unit="time", disable=None, leave=False):
            earlier = frames.get(time - STEP, {})
            frames = {time: self._frames(time, list(wanted[time]))}
            for index, frame in frames[time].items():
                observation = wanted[time][index]
                if observation and index in earlier:
                    yield index, observation, earlier[index], frame

    def _scans_near(self, time: datetime) -> range:
        return range(
            bisect_left(self._times, time - self._within), bisect_right(self._times, time + self._within)
        )

    def _frames(self, time: datetime, tracks: list[int]) -> dict[int, np.ndarray]:
        """Each storm's complete crop from the nearest scan that has one, centred where it was then."""
        frames: dict[int, np.ndarray] = {}
        faults: dict[int, str] = {}
        nearby = (self._scans[index] for index in self._scans_near(time))
        for scan in sorted(nearby, key=lambda scan: abs(scan.time - time)):
            pending = [index for index in tracks if index not in frames]
            if not pending:
                break
            try:
                crops = crops_of(scan, [self._tracks[index].storm.centre for index in pending])
            except InputError as error:
                self.problems.append(str(error))
                continue
            for index, crop in zip(pending, crops):
                if not crop.fault:
                    frames[index] = crop.kelvin
                elif not crop.is_empty:  # an empty one is a sector that looks elsewhere
                    faults.setdefault(index, f"the scan of {scan.name} {crop.fault}")
        for index, fault in faults.items():
            if index not in frames:
                storm = self._tracks[index].observations[0].storm
                self.problems.append(f"{storm} at {format_time(time)}: {fault}.")
        return frames

    def why_none(self) -> str:
        incomplete = [
            f"The scan of {scan.name} lacks {bands_text(absent)}."
            for scan in self._scans
            if (absent := missing_bands(scan))
        ]
        times = [known.time for track in self._tracks for known in track.observations]
        causes = "".join(f"{cause} " for cause in (self.problems or incomplete)[:3])
        return (
            f"No sample could be made. {causes}The tracks span {min(times)} to {max(times)}, and the imagery "
            f"{self._times[0]} to {self._times[-1]}. Give all four bands over the whole crop, within "
            f"{self._within.seconds / 60:g} minutes (--within) of a track's 3-hourly time and the one before."
        )
