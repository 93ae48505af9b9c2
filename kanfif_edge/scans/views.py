"""Looks at one storm in a scan: when it was scanned, where its centre is, and the crop around that."""

from __future__ import annotations

from datetime import datetime
from typing import Callable, NamedTuple, Optional, Tuple, Union

import numpy as np
from scipy import ndimage

from kanfif_edge.scans.centre import CLOUD_SIDE, SEARCH_SIDE, find_eye, shows_storm
from kanfif_edge.scans.geometry import Grid, Place, grid_around, parallax, zenith_angle
from kanfif_edge.scans.repair import repair
from kanfif_edge.scans.scan import WINDOW_BAND, OpenScan, Patch, bilinear

REPAIRED, GAPS, EDGE, LIMB, NO_STORM = FLAGS = (
    "scan_repaired",
    "scan_gaps",
    "scan_edge",
    "near_limb",
    "no_storm_cloud",
)

_LIMB_ZENITH = 60  # degrees, at which a pixel is twice as long as under the satellite
_MOST_MISSING, _MOST_REPAIRED = 0.25, 0.25  # of the core
_HEART = 20  # pixels around the centre, none of which may be missing

Guess = Union[Place, Callable[[datetime], Place]]


class View(NamedTuple):
    """One storm in one scan."""

    kelvin: Optional[np.ndarray]  # (bands, side, side), north up; None if there is a `fault`
    time: datetime  # when that part was scanned
    lat: float  # of the centre, on the ground
    lon: float  # from -180 to 180
    centre: str  # where that came from: "eye" or "guess"
    flags: Tuple[str, ...]
    fault: str = ""  # why there is no crop
    covered: bool = True  # false if the scan looks elsewhere


def view_storm(
    scan: OpenScan,
    guess: Guess,
    side: int,
    core: int | None = None,
    refine: bool = True,
    wind_kt: float | None = None,
) -> View:
    """The storm near `guess`, which is a place, or a function that gives the place at a time.

    The central `core` pixels, by default all, are finite, and only they are judged; the rest may hold NaN.
    With `refine`, the crop is centred on the eye if the window band shows one; a recent `wind_kt` helps
    to tell.
    """
    place = guess(scan.time_at(guess(scan.time))) if callable(guess) else guess
    time = scan.time_at(place)
    shift = (0.0, 0.0) if scan.satellite_lon is None else parallax(place, scan.satellite_lon)
    seen = (place[0] + shift[0], place[1] + shift[1])
    reach = grid_around(seen, max(side, CLOUD_SIDE) + SEARCH_SIDE * refine)
    patches = {band: _mended(scan.patch(band, reach)) for band in scan.bands}
    window = patches.get(WINDOW_BAND)
    eye = find_eye(window[0].sample(grid_around(seen, SEARCH_SIDE)), wind_kt) if refine and window else None
    if eye:
        seen = (seen[0] + eye[0], seen[1] + eye[1])
    lat, lon = seen[0] - shift[0], (seen[1] - shift[1] + 180) % 360 - 180
    kelvin, flags, fault = _cut(list(patches.values()), grid_around(seen, side), core or side)
    covered = bool(np.isfinite(kelvin).any())
    if scan.satellite_lon is not None and zenith_angle(place, scan.satellite_lon) > _LIMB_ZENITH:
        flags += (LIMB,)
    if not fault and window and not eye:
        cloud = kelvin[scan.bands.index(WINDOW_BAND)]
        if not shows_storm(cloud if side >= CLOUD_SIDE else window[0].sample(grid_around(seen, CLOUD_SIDE))):
            flags, fault = (*flags, NO_STORM), "shows no storm-like cloud within 3 degrees of"
    if fault:
        position = f"{abs(lat):.1f} {'S' if lat < 0 else 'N'} {abs(lon):.1f} {'W' if lon < 0 else 'E'}"
        fault = f"The scan of {scan.name} {fault} the storm's position, {position}."
    centre = "eye" if eye else "guess"
    return View(None if fault else kelvin, time, lat, lon, centre, flags, fault, covered or GAPS in flags)


_Mended = Optional[Tuple[Patch, np.ndarray]]  # with the pixels that were repaired


def _mended(patch: Patch | None) -> _Mended:
    if patch is None:
        return None
    kelvin, mended = repair(patch.kelvin)
    return patch._replace(kelvin=kelvin), mended


def _cut(patches: list[_Mended], grid: Grid, core: int) -> tuple[np.ndarray, tuple[str, ...], str]:
    """The crop with its core filled in, its flags, and why it cannot be used."""
    side = len(grid.lats)
    inner, heart = (_middle(side, size) for size in (core, 2 * _HEART))
    kelvin = np.full((len(patches), side, side), np.nan, np.float32)
    outside, repaired = np.ones(kelvin.shape, bool), np.zeros(kelvin.shape, bool)
    for band, found in enumerate(patches):
        if found:
            patch, mended = found
            rows, columns = patch.box.locate(grid)
            kelvin[band], outside[band] = bilinear(patch.kelvin, rows, columns), np.isnan(rows + columns)
            if mended.any():
                repaired[band] = bilinear(mended.astype(np.float32), rows, columns) > 0
    missing = np.isnan(kelvin)
    found_in = {REPAIRED: repaired, GAPS: missing & ~outside, EDGE: outside}
    flags = tuple(flag for flag, where in found_in.items() if where[inner].any())
    if missing[heart].any() or missing[inner].mean(axis=(1, 2)).max() > _MOST_MISSING:
        is_edge = 2 * outside[inner].sum() > missing[inner].sum()
        return (
            kelvin,
            flags,
            "ends too near, or does not reach," if is_edge else "lacks too many pixels around",
        )
    if repaired[inner].mean(axis=(1, 2)).max() > _MOST_REPAIRED:
        return kelvin, flags, "has too many bad pixels around"
    for frame, holes in zip(kelvin[inner], missing[inner]):
        if holes.any():
            nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
            frame[...] = frame[tuple(nearest)]
    return kelvin, flags, ""


def _middle(side: int, size: int) -> tuple[slice, slice, slice]:
    margin = max(side - size, 0) // 2
    return np.s_[:, margin : side - margin, margin : side - margin]
