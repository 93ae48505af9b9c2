"""A scan, the files that hold its bands, and the pixels that are read from them."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Callable, ContextManager, Iterator, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.scans.geometry import Box, Geometry, Geostationary, Grid, Place, grid_around

# Bands go by Himawari's numbers. Another imager's channel stands for one if it lies within these micrometres.
WAVELENGTHS = {7: (3.5, 3.9, 4.1), 8: (5.9, 6.2, 6.8), 13: (10.0, 10.4, 11.3), 15: (11.8, 12.4, 12.6)}
BANDS = tuple(WAVELENGTHS)
WINDOW_BAND = 13

POSSIBLE_KELVIN = (100, 450)
_MOST_PIXELS = 1 << 22  # under one crop: 10 degrees at 0.5 km


class NotAScan(InputError):
    """A sound file of another kind, as archives keep beside their scans."""


class Layer(NamedTuple):
    """One band of an open file."""

    geometry: Geometry
    read: Callable[[slice, slice], np.ndarray]  # kelvin in those rows and columns; NaN where missing
    row_time: Callable[[float], datetime]  # when a row was scanned


class Part(NamedTuple):
    """The files that hold some bands of a scan."""

    time: datetime  # of the scan's start, in UTC
    instrument: str
    paths: Tuple[Path, ...]
    bands: Tuple[int, ...]
    open: Callable[[Sequence[int]], ContextManager[Mapping[int, Layer]]]  # raises InputError, as layers do


def steady_sweep(start: datetime, end: datetime, geometry: Geometry) -> Callable[[float], datetime]:
    """The times of a geostationary imager's rows, which it scans from north to south."""
    if not isinstance(geometry, Geostationary) or not timedelta() < end - start <= timedelta(hours=1):
        return lambda row: start
    north, south = (start, end) if geometry.step[0] < 0 else (end, start)
    rows = geometry.shape[0]
    return lambda row: north + (south - north) * ((row + 0.5) / rows)


def bands_text(bands: Sequence[int]) -> str:
    return f"band{'s' * (len(bands) > 1)} {', '.join(map(str, bands))}"


class Scan:
    """What one instrument saw at one time. It holds no file open."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self.time, self.name = parts[0].time, parts[0].paths[0].name
        self.paths = tuple(path for part in parts for path in part.paths)
        self.bands = tuple(band for band in BANDS if any(band in part.bands for part in parts))

    @contextmanager
    def open(self, bands: Sequence[int] = (WINDOW_BAND,)) -> Iterator[OpenScan]:
        """Opens only the files that hold `bands`."""
        absent = [band for band in bands if band not in self.bands]
        if absent:
            raise InputError(f"The scan of {self.name} lacks {bands_text(absent)}. Give all of its files.")
        layers: dict[int, list[Layer]] = {band: [] for band in bands}
        with ExitStack() as files:
            for part in self._parts:
                wanted = [band for band in bands if band in part.bands]
                for band, layer in (files.enter_context(part.open(wanted)) if wanted else {}).items():
                    layers[band].append(layer)
            yield OpenScan(self.name, self.time, layers)


class Patch(NamedTuple):
    """A band's own pixels around a place."""

    kelvin: np.ndarray
    box: Box

    def sample(self, grid: Grid) -> np.ndarray:
        return bilinear(self.kelvin, *self.box.locate(grid))


class OpenScan:
    """Reads the pixels around a place, in the bands that were asked for."""

    def __init__(self, name: str, time: datetime, layers: Mapping[int, Sequence[Layer]]) -> None:
        self.name, self.time, self.bands, self._layers = name, time, tuple(layers), layers
        self._lead = layers[WINDOW_BAND if WINDOW_BAND in layers else self.bands[0]][0]
        self.satellite_lon = self._lead.geometry.satellite_lon

    def time_at(self, place: Place) -> datetime:
        """When the scan passed over `place`, to the second."""
        geometry, row = self._lead.geometry, 0.0
        if isinstance(geometry, Geostationary):
            rows, _ = geometry.pixels(grid_around(place, 1))
            row = float(np.clip(np.nan_to_num(rows[0, 0]), 0, geometry.shape[0] - 1))
        return (self._lead.row_time(row) + timedelta(seconds=0.5)).replace(microsecond=0)

    def patch(self, band: int, grid: Grid) -> Patch | None:
        """The pixels under `grid`, from the file that covers most of it; None if none has any."""
        patches = [patch for patch in (_read(layer, grid) for layer in self._layers[band]) if patch]
        if len(patches) > 1:
            patches.sort(key=lambda patch: np.isnan(patch.sample(grid)).sum())
        return patches[0] if patches else None

    def crop(self, place: Place, side: int) -> np.ndarray:
        """(bands, side, side) in kelvin, north up, with NaN for what is missing. Nothing is repaired."""
        grid = grid_around(place, side)
        kelvin = np.full((len(self.bands), side, side), np.nan, np.float32)
        for index, band in enumerate(self.bands):
            patch = self.patch(band, grid)
            if patch:
                kelvin[index] = patch.sample(grid)
        return kelvin


def _read(layer: Layer, grid: Grid) -> Patch | None:
    box = layer.geometry.box(grid)
    if box is None:
        return None
    if len(box.rows) * len(box.columns) > _MOST_PIXELS:
        raise InputError(f"Over {_MOST_PIXELS:,} pixels lie under one storm. Give a scan of 1 km or coarser.")
    kelvin = np.block(
        [[_read_runs(layer, rows, columns) for columns in _runs(box.columns)] for rows in _runs(box.rows)]
    ).astype(np.float32)
    kelvin[~((kelvin >= POSSIBLE_KELVIN[0]) & (kelvin <= POSSIBLE_KELVIN[1]))] = np.nan
    return Patch(kelvin, box)


def _runs(cells: np.ndarray) -> list[np.ndarray]:
    """One run of stored cells, or two where the box crosses the seam of a global grid."""
    jumps = np.abs(np.diff(cells))
    return np.split(cells, [jumps.argmax() + 1]) if jumps.max(initial=0) > 1 else [cells]


def _read_runs(layer: Layer, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    top, left = int(rows.min()), int(columns.min())
    block = layer.read(slice(top, int(rows.max()) + 1), slice(left, int(columns.max()) + 1))
    return block[rows - top][:, columns - left]


def bilinear(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`values` at fractional indices; NaN at a NaN index and wherever a missing value would be used."""
    from scipy.ndimage import map_coordinates

    points = np.array(np.broadcast_arrays(rows, columns))
    outside = np.isnan(points).any(axis=0)
    points[:, outside] = 0
    known = np.isfinite(values)
    blend = map_coordinates(np.where(known, values, 0), points, order=1, mode="nearest")
    if not known.all():
        # Coordinates stored as float32 put a point that is on a cell a hair towards its neighbour.
        cover = map_coordinates(known.astype(np.float32), points, order=1, mode="nearest")
        blend /= np.where(cover > 0.999, cover, np.nan)
    blend[outside] = np.nan
    return blend
