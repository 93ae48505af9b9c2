"""Draws scans of synthetic storms, and writes them with their bulletin, to try the on-board path on."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.io import netcdf_file
from scipy.ndimage import map_coordinates

from kanfif_edge.scans.geometry import DEGREES_PER_PIXEL, Place, grid_around
from kanfif_edge.scans.scan import BANDS, WINDOW_BAND
from kanfif_edge.tasks.cyclone.vortex import Vortex

SEA_K = 295.0

_START = datetime(2024, 8, 1)
_WIND_KT, _RMW_NMI = 105, 14
_SECTOR_SIDE = 240
# Numbers from 80 to 89 are ATCF's for exercises. The forecast is too slow, so the eye has to be found.
_DECK = """\
WP, 80, 2024080100, 01, CARQ,   0, 180N, 1350E, 100,  950, TY
WP, 80, 2024080100, 03, JTWC,   0, 180N, 1350E, 100,  950, TY
WP, 80, 2024080100, 03, JTWC,  12, 188N, 1332E, 110,    0, TY
"""


def draw_window(vortex: Vortex, wind_kt: float, rmw_nmi: float = _RMW_NMI) -> np.ndarray:
    return vortex.draw(wind_kt, rmw_nmi)[BANDS.index(WINDOW_BAND)]


def scene(lats: np.ndarray, lons: np.ndarray, storms: Iterable[tuple[Place, np.ndarray]]) -> np.ndarray:
    """Kelvin at those points: clear sea, with each picture laid around its place."""
    lats, lons = np.broadcast_arrays(lats, lons)
    kelvin = np.where(np.isnan(lats), np.nan, SEA_K)
    for (lat, lon), picture in storms:
        middle = (len(picture) - 1) / 2
        offsets = np.array([lat - lats, (lons - lon + 180) % 360 - 180]) / DEGREES_PER_PIXEL
        under = (abs(offsets) <= middle).all(axis=0)
        kelvin[under] = map_coordinates(picture, middle + offsets[:, under], order=1)
    return kelvin


def write_sector(
    folder: Path, time: datetime, middle: Place, storms: Iterable[tuple[Place, np.ndarray]]
) -> Path:
    """A CF netCDF file of the window band, 12 degrees wide."""
    lats, lons = grid_around(middle, _SECTOR_SIDE)
    path = folder / f"sector_{time:%Y%m%d_%H%M%S}.nc"
    folder.mkdir(parents=True, exist_ok=True)
    with netcdf_file(path, "w") as file:
        file.title, file.time_coverage_start = "Synthetic: drawn, not observed", f"{time.isoformat()}Z"
        for name, values in ("latitude", lats), ("longitude", lons):
            file.createDimension(name, len(values))
            file.createVariable(name, "d", (name,))[:] = values
        band = file.createVariable("tbb_13", "f", ("latitude", "longitude"))
        band[:], band.units = scene(lats[:, None], lons, storms), "K"
    return path


def write_pass(scans: Path, bulletins: Path, count: int) -> list[Place]:
    """Writes an a-deck and hourly scans of one typhoon, and returns where it was drawn in each."""
    bulletins.write_text(_DECK)
    vortex = Vortex(np.random.default_rng(0))
    places = [(18 + 0.1 * hour, 135 - 0.2 * hour) for hour in range(1, count + 1)]
    for hour, place in enumerate(places, 1):
        time = _START + timedelta(hours=hour)
        write_sector(scans, time, (19, 134), [(place, draw_window(vortex, _WIND_KT))])
    return places
