"""Where a place on Earth lies among a scan's pixels, and how a satellite sees it."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, Callable, NamedTuple, Tuple, Union

import numpy as np

DEGREES_PER_PIXEL = 0.05
EARTH_KM, _ORBIT_KM = 6371.0, 42164.0
_EYE_HEIGHT_KM = 10.0  # about where an eye's outline is seen
_GRAZING_ZENITH = 86  # degrees; a little further, an eye is seen against space
_NODES = 9  # along each side of a grid
_SLACK = 3  # pixels around a box, for the curve between the points that it is found from

Place = Tuple[float, float]  # degrees north and east


class Grid(NamedTuple):
    """The points of a crop, at even steps."""

    lats: np.ndarray  # of the rows, north first
    lons: np.ndarray  # of the columns, west first


def grid_around(place: Place, side: int) -> Grid:
    """With an even `side`, the place falls between the four middle pixels."""
    offsets = (np.arange(side) - (side - 1) / 2) * DEGREES_PER_PIXEL
    return Grid(place[0] - offsets, place[1] + offsets)


class Box(NamedTuple):
    """The stored rows and columns under a grid, in the order in which they adjoin on the ground."""

    rows: np.ndarray
    columns: np.ndarray
    locate: Callable[[Grid], Tuple[np.ndarray, np.ndarray]]  # fractional places in the box; NaN outside


class Geostationary(NamedTuple):
    """Pixels at even steps of a geostationary satellite's two scan angles."""

    satellite_lon: float
    height: float  # above the equator; this and all lengths are in metres
    equator_radius: float
    pole_radius: float
    sweep: str  # the axis that the instrument sweeps about, "x" or "y"
    first: Tuple[float, float]  # y and x of the first pixel's centre, as angles times the height
    step: Tuple[float, float]
    shape: Tuple[int, int]

    def pixels(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Fractional rows and columns, which may lie outside a sector; NaN behind the Earth."""
        if min(map(len, grid)) > _NODES:
            # The projection is smooth, so a polynomial through a few of its points gives all the others.
            rows, columns = self.pixels(Grid(*(np.linspace(axis[0], axis[-1], _NODES) for axis in grid)))
            if not np.isnan(rows).any():
                down, across = (_node_weights(len(axis)) for axis in grid)
                return down @ rows @ across.T, down @ columns @ across.T
        x, y = _projection(*self[:5])(*np.meshgrid(grid.lons, np.clip(grid.lats, -90, 90)))
        x[abs(x) > self.height] = y[abs(y) > self.height] = np.nan
        return (y - self.first[0]) / self.step[0], (x - self.first[1]) / self.step[1]

    def box(self, grid: Grid) -> Box | None:
        rows, columns = self.pixels(Grid(*(np.linspace(axis[0], axis[-1], 25) for axis in grid)))
        if np.isnan(rows).all():
            return None
        kept_rows, kept_columns = (
            np.arange(max(int(np.nanmin(axis)) - _SLACK, 0), min(int(np.nanmax(axis)) + _SLACK + 1, size))
            for axis, size in zip((rows, columns), self.shape)
        )
        if not len(kept_rows) or not len(kept_columns):
            return None

        def locate(points: Grid) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = self.pixels(points)
            return _within(rows, kept_rows), _within(columns, kept_columns)

        return Box(kept_rows, kept_columns, locate)


@lru_cache(maxsize=8)
def _node_weights(count: int) -> np.ndarray:
    """(count, _NODES): from the values at even nodes to those at `count` even points over the same span."""
    points, nodes = (np.vander(np.linspace(-1, 1, size), _NODES) for size in (count, _NODES))
    return points @ np.linalg.inv(nodes)


def _within(places: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return np.where((places >= kept[0]) & (places <= kept[-1]), places - kept[0], np.nan)


@lru_cache(maxsize=8)
def _projection(lon: float, height: float, equator_radius: float, pole_radius: float, sweep: str) -> Any:
    import pyproj

    return pyproj.Proj(proj="geos", lon_0=lon, h=height, a=equator_radius, b=pole_radius, sweep=sweep)


class LatLon(NamedTuple):
    """Rows of one latitude and columns of one longitude, in any order and across any meridian."""

    lats: np.ndarray
    lons: np.ndarray
    satellite_lon: Union[float, None] = None

    def box(self, grid: Grid) -> Box | None:
        middle = grid.lons.mean()
        rows, place_rows = _cells(self.lats, grid.lats)
        columns, place_columns = _cells((self.lons - middle + 180) % 360 - 180, grid.lons - middle)
        if len(rows) < 2 or len(columns) < 2:
            return None

        def locate(points: Grid) -> tuple[np.ndarray, np.ndarray]:
            return place_rows(points.lats)[:, None], place_columns(points.lons - middle)[None]

        return Box(rows, columns, locate)


def _cells(coordinates: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
    """The cells around `wanted` by rising coordinate, and a function for fractional places among them."""
    rising, cells = np.unique(coordinates, return_index=True)
    spacing = np.median(np.diff(rising)) if len(rising) > 1 else 0.0
    near = (rising >= wanted.min() - 2 * spacing) & (rising <= wanted.max() + 2 * spacing)
    rising, cells = rising[near], cells[near]

    def place(points: np.ndarray) -> np.ndarray:
        places = np.interp(points, rising, np.arange(len(cells)))
        inside = (points >= rising[0] - spacing / 100) & (points <= rising[-1] + spacing / 100)
        in_hole = np.diff(rising)[np.minimum(places.astype(int), len(cells) - 2)] > 1.5 * spacing
        return np.where(inside & ~in_hole, places, np.nan)

    return cells, place


Geometry = Union[Geostationary, LatLon]


def zenith_angle(place: Place, satellite_lon: float) -> float:
    """Degrees between the vertical and a geostationary satellite; over 90 behind the limb."""
    cosine = math.cos(math.radians(place[0])) * math.cos(math.radians(place[1] - satellite_lon))
    return math.degrees(math.atan2(math.sqrt(1 - cosine**2), cosine - EARTH_KM / _ORBIT_KM))


def parallax(place: Place, satellite_lon: float) -> tuple[float, float]:
    """Degrees north and east by which an eye above `place` seems to lie further from the satellite."""
    import pyproj

    lat, lon = place
    zenith = math.radians(min(zenith_angle(place, satellite_lon), _GRAZING_ZENITH))
    arc = math.asin((1 + _EYE_HEIGHT_KM / EARTH_KM) * math.sin(zenith)) - zenith
    earth = pyproj.Geod(ellps="WGS84")
    towards, _, _ = earth.inv(lon, lat, satellite_lon, 0)
    seen_lon, seen_lat, _ = earth.fwd(lon, lat, towards + 180, 1000 * EARTH_KM * arc)
    return seen_lat - lat, (seen_lon - lon + 180) % 360 - 180
