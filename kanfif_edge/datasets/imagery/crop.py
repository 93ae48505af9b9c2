"""The network's grid around a storm, and the scans that fill it."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from kanfif_edge.tasks.cyclone.layout import BANDS, DEGREES_PER_PIXEL, SIDE
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE_KELVIN

# The centre falls between the four middle pixels, as the network's rings do.
_OFFSETS = (np.arange(SIDE) - (SIDE - 1) / 2) * DEGREES_PER_PIXEL


class Grid(NamedTuple):
    lats: np.ndarray  # of the rows, north first
    lons: np.ndarray  # of the columns, west first


class Part(NamedTuple):
    """Some bands of a scan."""

    time: datetime
    instrument: str
    name: str  # for messages
    bands: tuple[int, ...]
    sample: Callable[[Sequence[Grid]], np.ndarray]  # kelvin, as (grids, bands, SIDE, SIDE); raises InputError


class Crop(NamedTuple):
    kelvin: np.ndarray  # (4, 156, 156) in the order of BANDS, north up; NaN where missing
    missing_bands: tuple[int, ...]

    @property
    def missing_pixels(self) -> int:
        """In the bands that are present."""
        return int(np.isnan(self.kelvin).sum()) - len(self.missing_bands) * SIDE * SIDE

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.kelvin).all())

    @property
    def fault(self) -> str:
        """What it lacks; empty if it is complete."""
        faults = [_bands_text(self.missing_bands)] if self.missing_bands else []
        faults += [f"{self.missing_pixels:,} pixels of the crop"] if self.missing_pixels else []
        return f"lacks {' and '.join(faults)}" if faults else ""


def _bands_text(bands: Sequence[int]) -> str:
    return f"band{'s' * (len(bands) > 1)} {', '.join(map(str, bands))}"


class Scan:
    """What one instrument saw at one time."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self.time, self.name = parts[0].time, parts[0].name
        self.missing_bands = tuple(band for band in BANDS if all(band not in part.bands for part in parts))
        self.fault = f"lacks {_bands_text(self.missing_bands)}" if self.missing_bands else ""

    def crops(self, centres: Sequence[tuple[float, float]]) -> list[Crop]:
        """One for each latitude and longitude. A band that several parts hold comes from the fullest."""
        grids = [Grid(lat - _OFFSETS, lon + _OFFSETS) for lat, lon in centres]
        kelvin = np.full((len(grids), len(BANDS), SIDE, SIDE), np.nan, np.float32)
        for part in self._parts:
            for crop, sampled in zip(kelvin, part.sample(grids)):
                for band, values in zip(part.bands, sampled):
                    held = crop[BANDS.index(band)]
                    if np.isnan(values).sum() < np.isnan(held).sum():
                        held[...] = values
        return [Crop(crop, self.missing_bands) for crop in kelvin]


def bilinear(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`values` at fractional indices; NaN beyond its edges and wherever a missing value would be used."""
    from scipy.ndimage import map_coordinates

    known = (values >= POSSIBLE_KELVIN[0]) & (values <= POSSIBLE_KELVIN[1])
    points = np.nan_to_num(np.broadcast_arrays(rows, columns), nan=-9, posinf=-9, neginf=-9)
    blend, cover = (
        map_coordinates(field, points, order=1, mode="grid-constant")
        for field in (np.where(known, values, 0.0), known.astype(float))
    )
    # Coordinates stored as float32 put a point that is on a cell a hair towards its neighbour.
    return blend / np.where(cover > 0.999, cover, np.nan)
