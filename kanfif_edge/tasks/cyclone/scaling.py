"""Checks physical inputs and scales them for the network."""

from __future__ import annotations

from typing import Sized

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Flags, require_finite
from kanfif_edge.tasks.cyclone.layout import TRACK_FEATURES
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE, POSSIBLE_KELVIN, Range, Ranges

_ROUNDING = 1e-6  # a value at the end of its range is inside it, whichever way float32 rounds
# Scaling does not clip, so a real image may stray past 0..1; past these it is in other units.
SCALED_IMAGE = (-1.0, 2.0)
_ONE_AS_BITS = int(np.float32(1).view(np.uint32))
_LON = TRACK_FEATURES.index("lon")


def check_track(track: np.ndarray) -> None:
    """Refuses values, features last, that no storm can have."""
    require_finite("track", track)
    for feature, values in zip(TRACK_FEATURES, np.moveaxis(track, -1, 0)):
        low, high, unit = POSSIBLE[feature]
        impossible = values[(values < low) | (values > high)]
        if not impossible.size:
            continue
        value = float(impossible[0])
        if feature == "pressure" and low <= value / 100 <= high:
            raise InputError(f"pressure {value:g} is in Pa. Divide it by 100 to give hPa.")
        raise InputError(
            f"{feature} {value:g} is outside {low}..{high}. Give it unscaled, in {unit}; "
            f"the order of a track's values is {', '.join(TRACK_FEATURES)}."
        )


def sample_name(name: str, sample: int, batch: Sized) -> str:
    return name if len(batch) == 1 else f"{name}[{sample}]"


def _low_and_width(spans: list[Range]) -> tuple[np.ndarray, np.ndarray]:
    return (
        np.array([span.min for span in spans], np.float32),
        np.array([span.max - span.min for span in spans], np.float32),
    )


def _seems_kelvin(pixel: float) -> bool:
    return pixel > SCALED_IMAGE[1]


def _all_within_unit(array: np.ndarray) -> bool:
    """One pass: read as unsigned integers, NaNs, infinities and negative floats all exceed 1.0."""
    return int(np.maximum.reduce(array.view(np.uint32), axis=None, initial=0)) <= _ONE_AS_BITS


class Scaler:
    """Takes float32 batches, never changes them, and appends to `flags` what lies outside its range."""

    def __init__(self, ranges: Ranges) -> None:
        self._low, self._width = _low_and_width([getattr(ranges, name) for name in TRACK_FEATURES])
        self._kelvin = _low_and_width(ranges.kelvin) if ranges.kelvin else None
        lon = ranges.lon
        self._westmost = 0.0 if lon.min >= 0 else (lon.min + lon.max) / 2 - 180

    def track(self, track: np.ndarray, flags: Flags) -> np.ndarray:
        scaled = (track - self._low) / self._width
        if _all_within_unit(scaled):
            return scaled
        check_track(track)
        lon = (track[..., _LON].astype(np.float64) - self._westmost) % 360 + self._westmost
        scaled[..., _LON] = (lon.astype(np.float32) - self._low[_LON]) / self._width[_LON]
        outside = ((scaled < -_ROUNDING) | (scaled > 1 + _ROUNDING)).any(axis=1)
        for sample, feature in zip(*np.nonzero(outside)):
            flags[sample] += (f"{TRACK_FEATURES[feature]}_out_of_range",)
        return scaled

    def image(self, image: np.ndarray, flags: Flags) -> np.ndarray:
        limits, firsts = self._kelvin, image[:, 0, 0, 0].tolist()
        scaled = np.empty_like(image) if limits and any(map(_seems_kelvin, firsts)) else image
        for sample, first in enumerate(firsts):
            frame = scaled[sample]
            if limits and _seems_kelvin(first):
                np.subtract(image[sample], limits[0][:, None, None], out=frame)
                frame /= limits[1][:, None, None]
            elif scaled is not image:
                frame[...] = image[sample]
            if not _all_within_unit(frame):
                self._check_unit(sample_name("image", sample, flags), image[sample])
                if frame.min() < -_ROUNDING or frame.max() > 1 + _ROUNDING:
                    flags[sample] += ("image_out_of_range",)
        return scaled

    def _check_unit(self, name: str, frame: np.ndarray) -> None:
        """Refuses an image that is neither scaled nor in kelvin that this model can scale."""
        low, high = float(frame.min()), float(frame.max())
        if SCALED_IMAGE[0] <= low <= high <= SCALED_IMAGE[1]:
            return
        require_finite(name, frame)
        span = f"{name} spans {low:g}..{high:g}"
        in_bytes = low >= 0 and high <= 255
        if in_bytes and (low < POSSIBLE_KELVIN[0] or np.array_equal(frame, frame.round())):
            raise InputError(f"{span}, so it looks like 0..255. Scale it to 0..1 as in training.")
        if low < POSSIBLE_KELVIN[0] or high > POSSIBLE_KELVIN[1]:
            raise InputError(
                f"{span}, which is neither 0..1 nor kelvin. Replace fill values, and scale it as in training."
            )
        if self._kelvin is None:
            raise InputError(
                f"{span}, so it is in kelvin, and this model does not record its kelvin limits. "
                "Scale the image to 0..1 as in training, or convert with `kelvin` in the ranges."
            )
