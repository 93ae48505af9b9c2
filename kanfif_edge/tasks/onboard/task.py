"""The on-board task: a frame in kelvin goes in, and a wind with its 80% interval comes out."""

from __future__ import annotations

import logging
from datetime import datetime
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, List, Mapping, Optional, Sequence, Tuple

import numpy as np
from pydantic import Field, field_validator
from typing_extensions import Literal

from kanfif_edge.errors import InputError
from kanfif_edge.files.pictures import PICTURE_SUFFIXES
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.scans.finding import is_scan_name
from kanfif_edge.tasks.base import Arrays, Flags, Item, Prediction, Scan, Skipped, Task, Tolerance
from kanfif_edge.tasks.cyclone import layout, quality
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE_KELVIN
from kanfif_edge.tasks.onboard.bulletins import Bulletin, Bulletins, hemisphere_of, read_bulletins
from kanfif_edge.tasks.onboard.frames import (
    HDF5_SUFFIXES,
    TABLE,
    WINDOW_BAND,
    Frame,
    filled,
    list_frames,
    read_kelvin,
    resampled,
)
from kanfif_edge.tasks.onboard.tracking import LoneFrames, Memory, Sighting, Tracking, estimate
from kanfif_edge.tasks.times import format_time

log = logging.getLogger(__name__)

ESTIMATED, NO_BULLETIN, UNPLACED = "estimated_calibration", "no_bulletin", "hemisphere_assumed"
WINDS = ("wind_kt", "wind_low_kt", "wind_high_kt")
PLACING = ("lat", "lon", "eye", "bulletin_age_hours")  # what a result from a scan holds as well
# The network's outputs are near -1..1. Each one's middle and unit:
SCALES = {
    "frame_wind_kt": (60, 30),
    "frame_trend_kt": (0, 30),
    "rmw_nmi": (35, 25),
    "pressure_hpa": (980, 25),
}
MIDDLE_K, HALF_RANGE_K = 237.5, 62.5  # likewise for pixels, with cold cloud positive

_MOST_MISSING = 0.25
_TROPICS = 15.0  # stands for a latitude of which only the sign is known
_OUT_OF_RANGE = "wind_out_of_range"

GreySource = Tuple[float, float, float, int]  # width in degrees, kelvin of black and white, width in pixels


class View(Settings):
    """What the network sees of a storm."""

    bands: Tuple[Literal[7, 8, 13, 15], ...] = Field(default=(13,), min_length=1, max_length=4)
    side: int = Field(default=97, ge=32, le=513)  # halving 16n + 1 keeps the centre on a pixel
    degrees_per_pixel: float = Field(default=0.06, ge=0.01, le=0.25)

    @field_validator("bands")
    @classmethod
    def _has_the_window(cls, bands: tuple[int, ...]) -> tuple[int, ...]:
        if WINDOW_BAND not in bands or len(set(bands)) < len(bands):
            raise ValueError(f"list each band once, with {WINDOW_BAND} among them")
        return bands


class OnboardSettings(Settings):
    view: View = View()
    extras: Tuple[Literal["rmw_nmi", "pressure_hpa"], ...] = ()  # what it learnt beside the wind
    tracking: Tracking = Tracking()
    strongest_kt: float = 250  # in training
    # The pictures that it learnt from, if their kelvin and width were only estimated.
    estimated_sources: Optional[List[GreySource]] = None


class OnboardTask(Task):
    """`predict` judges each frame alone. `follow` then adds its storm's past and its bulletins."""

    name = "onboard"
    served_name = "kanfif-onboard"
    key_columns = ("storm", "time")

    def __init__(self, config: OnboardSettings) -> None:
        self.config, self.view = config, config.view
        shape = (len(self.view.bands), self.view.side, self.view.side)
        self.estimates = ("frame_wind_kt", "frame_trend_kt", *config.extras)
        self.results = (*WINDS, *config.extras)
        self.recorded = dict.fromkeys((*self.results, *PLACING), ())  # a result in the daemon's journal
        self.inputs = {"image": shape, "lat": ()}
        self.outputs = dict.fromkeys((*self.results, *self.estimates), ())
        self.graph_inputs = {"frame": shape}
        self.graph_outputs = {"estimates": (len(self.estimates),)}
        self.middles, self.units = np.array([SCALES[name] for name in self.estimates], np.float32).T
        self._lone = LoneFrames(config.tracking)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> OnboardTask:
        return cls(validate(OnboardSettings, dict(settings), "the stored settings"))

    def settings(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json")

    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        images, lats = self.checked(inputs)
        frames, flags = np.empty_like(images), []
        for frame, image, lat in zip(frames, images, lats.tolist()):
            if not -90 <= lat <= 90:
                raise InputError(f"lat is {lat:g}. Give the storm's latitude in degrees north.")
            kelvin, found = self.screened(image)
            # A southern storm turns the other way.
            np.subtract(MIDDLE_K, kelvin[:, ::-1] if lat < 0 else kelvin, out=frame)
            flags.append(found + (ESTIMATED,) * bool(self.config.estimated_sources))
        frames *= np.float32(1 / HALF_RANGE_K)
        return [frames], flags

    def screened(self, image: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """One frame with its gaps filled, and the flags of any damage. Refuses what holds no picture."""
        low, high = POSSIBLE_KELVIN
        has_gaps = not (low <= image.min() and image.max() <= high)
        if has_gaps:
            known = (image >= low) & (image <= high)
            if known.mean(axis=(1, 2)).min() < 1 - _MOST_MISSING:
                raise InputError(
                    f"Over {_MOST_MISSING:.0%} of the image is missing, or is outside {low}..{high} K. "
                    "Give the whole storm, in kelvin."
                )
            image = np.stack([filled(*band) for band in zip(image, known)])
        flags = quality.judge(image, self.view.bands.index(WINDOW_BAND))
        return image, flags + (quality.GAPS,) * (has_gaps and quality.GAPS not in flags)

    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        values = outputs[0] * self.units + self.middles
        winds = [self._lone.winds(wind, trend) for wind, trend, *_ in values.tolist()]
        columns = dict(
            zip((*WINDS, *self.estimates), [*np.array(winds, np.float32).reshape(-1, 3).T, *values.T])
        )
        return Prediction(
            {name: columns[name] for name in self.outputs},
            [own + self._range_flag(wind) for own, (wind, _, _) in zip(flags, winds)],
        )

    def _range_flag(self, wind_kt: float) -> tuple[str, ...]:
        return (_OUT_OF_RANGE,) * (wind_kt > self.config.strongest_kt)

    def follow(
        self,
        memory: Memory,
        time: datetime,
        alone: Prediction,
        bulletins: Sequence[Bulletin] = (),
        inherited: Sequence[Memory] = (),
    ) -> tuple[Prediction, Memory]:
        """One frame's result, and its storm's memory for the next.

        `alone` is what `predict` gave for the frame, and `bulletins` are those that had arrived by `time`.
        `inherited` are the storm's memories under its other numbers or names, which stay as they are.
        """
        sighting = Sighting(time, float(alone["frame_wind_kt"][0]), float(alone["frame_trend_kt"][0]))
        winds = [(each.time, each.wind_kt) for each in bulletins if each.wind_kt]
        past = _together([memory, *inherited]) if inherited else memory
        *values, flags = estimate(self.config.tracking, sighting, past, winds)
        columns = {**alone, **dict(zip(WINDS, np.array(values, np.float32)[:, None]))}
        own = tuple(flag for flag in alone.flags[0] if flag != _OUT_OF_RANGE) + self._range_flag(values[0])
        result = Prediction({name: columns[name] for name in self.results}, [own + flags])
        is_damaged = any(flag in quality.FLAGS for flag in alone.flags[0])
        return result, memory if is_damaged else memory.with_sighting(sighting)

    def tolerance(self, reference: Mapping[str, np.ndarray]) -> Tolerance:
        return Tolerance(fp32=dict.fromkeys(self.outputs, 0.005), fp16=dict.fromkeys(self.outputs, 0.5))

    def example_inputs(self, count: int, seed: int) -> Arrays:
        from kanfif_edge.tasks.cyclone.vortex import draw_bands

        rng = np.random.default_rng(seed)
        planes = [layout.BANDS.index(band) for band in self.view.bands]
        grid = self.view.side, self.view.degrees_per_pixel
        width = max(layout.SIDE * layout.DEGREES_PER_PIXEL, grid[0] * grid[1])
        images = [
            resampled(
                draw_bands(20 + 145 * level, rng.uniform(6, 90 - 70 * level), rng)[planes], width, *grid
            )
            for level in rng.permutation(np.linspace(0, 1, count))
        ]
        # Tenths of a kelvin compress well in a bundle's reference.
        return {"image": np.round(images, 1), "lat": np.full(count, 15, np.float32)}

    def scan(self, path: Path, bulletins: Path | None = None) -> Scan:
        if _holds_scans(path, bulletins is not None):
            if bulletins is None:
                raise InputError("A scan does not say where the storms are. Add --bulletins FILE.")
            from kanfif_edge.tasks.onboard.fixes import ScanRun

            return ScanRun(self, path, bulletins).work()
        frames, faults = list_frames(path)
        said = None if bulletins is None else read_bulletins(bulletins)
        if said is not None and not any(each.wind_kt for each in said):
            log.warning("%s gives no wind_kt, so the winds are from the frames alone.", bulletins)
        received = None if said is None else Bulletins(said)
        unknown = sorted({frame.storm for frame in frames if received and frame.storm not in received})
        if unknown:
            log.warning(
                "%s has nothing under the name or code %s.", bulletins, ", ".join(map(repr, unknown[:9]))
            )
        run = FrameRun(self, frames, received)
        unplaced = sum(lat is None for lat in run.lats)
        if unplaced:
            log.log(
                logging.WARNING if any(lat and lat < 0 for lat in run.lats) else logging.INFO,
                "%d frame(s) have no latitude, and are taken as northern. Give `lat` for a southern storm.",
                unplaced,
            )
        entries: list[Item | Skipped] = [*faults, *run.items]
        return Scan(len(entries), iter(entries), run.follow)


def _together(memories: Sequence[Memory]) -> Memory:
    """One memory of all the frames in several."""
    latest = max(memory.hours for memory in memories)
    return Memory(latest, np.sum([memory.before(latest)[1] for memory in memories], axis=0))


def _holds_scans(path: Path, has_bulletins: bool) -> bool:
    """Without bulletins, a lone .h5 file is more likely one of Digital Typhoon's frames."""
    if not path.is_dir():
        return is_scan_name(path.name) and (has_bulletins or path.suffix.lower() not in HDF5_SUFFIXES)
    return not (path / TABLE).is_file() and any(is_scan_name(each.name) for each in path.rglob("[!.]*"))


def grey_source(frame: Frame, pixels: int) -> GreySource | None:
    """The width and scale of a PNG or JPEG, which tell whether it is like the training pictures."""
    is_picture = frame.path.suffix.lower() in PICTURE_SUFFIXES
    return (frame.width_deg, *frame.grey_scale, pixels) if frame.grey_scale and is_picture else None


def latitudes(frames: Sequence[Frame], known: Sequence[Sequence[Bulletin]] = ()) -> list[float | None]:
    """What places each frame in a hemisphere, given the bulletins `known` at each; None if nothing does.

    That is its own latitude, or else its latest bulletin's, its storm's last, or its storm's basin.
    """
    signs = {storm: hemisphere_of(storm) for storm in {each.storm for each in frames}}
    lats, latest = [], {storm: sign * _TROPICS for storm, sign in signs.items() if sign}
    for frame, bulletins in zip(frames, known or repeat(())):
        said = (frame.lat, *(each.lat for each in reversed(bulletins)))
        lat = next((each for each in said if each is not None), latest.get(frame.storm))
        if lat is not None:
            latest[frame.storm] = lat
        lats.append(lat)
    return lats


class FrameRun:
    """Frames, by storm and time, as items of work whose results follow from one another."""

    def __init__(self, task: OnboardTask, frames: Sequence[Frame], bulletins: Bulletins | None) -> None:
        self._task, self._frames, self._has_bulletins = task, frames, bulletins is not None
        self._known = [bulletins.known_at(each.storm, each.time) if bulletins else [] for each in frames]
        self.lats = latitudes(frames, self._known)
        self.items = [
            Item(frame.source, (frame.storm, format_time(frame.time)), partial(self._read, at), frame.labels)
            for at, frame in enumerate(frames)
        ]
        self._positions = {item.key: at for at, item in enumerate(self.items)}
        self._familiar: set[int] = set()  # the frames that have the training pictures' width and scale
        self._storm, self._memory = "", Memory()

    def _read(self, at: int) -> Arrays:
        frame, view = self._frames[at], self._task.view
        kelvin = read_kelvin(frame, view.bands)
        if grey_source(frame, kelvin.shape[-1]) in (self._task.config.estimated_sources or ()):
            self._familiar.add(at)
        image = resampled(kelvin, frame.width_deg, view.side, view.degrees_per_pixel)
        return {"image": image[None], "lat": np.array([self.lats[at] or 0], np.float32)}

    def follow(self, item: Item, alone: Prediction) -> Prediction:
        at = self._positions[item.key]
        frame, known = self._frames[at], self._known[at]
        if frame.storm != self._storm:
            self._storm, self._memory = frame.storm, Memory()
        result, self._memory = self._task.follow(self._memory, frame.time, alone, known)
        flags = tuple(flag for flag in result.flags[0] if flag != ESTIMATED or at not in self._familiar)
        is_unaided = self._has_bulletins and not any(each.wind_kt for each in known)
        is_unplaced = self.lats[at] is None and at not in self._familiar
        result.flags[0] = flags + (NO_BULLETIN,) * is_unaided + (UNPLACED,) * is_unplaced
        return result
