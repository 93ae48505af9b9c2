"""KAN-FIF's four-band crops, in which nothing is filled in."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.scans.finding import find_scans
from kanfif_edge.scans.geometry import Place
from kanfif_edge.scans.scan import Scan, bands_text
from kanfif_edge.tasks.cyclone.layout import BANDS, SIDE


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
        faults = [bands_text(self.missing_bands)] if self.missing_bands else []
        faults += [f"{self.missing_pixels:,} pixels of the crop"] if self.missing_pixels else []
        return f"lacks {' and '.join(faults)}" if faults else ""


def missing_bands(scan: Scan) -> tuple[int, ...]:
    return tuple(band for band in BANDS if band not in scan.bands)


def crops_of(scan: Scan, tracks: Sequence[Callable[[datetime], Place]]) -> list[Crop]:
    """One for each storm, centred where it was when that part was scanned."""
    kelvin = np.full((len(tracks), len(BANDS), SIDE, SIDE), np.nan, np.float32)
    with scan.open(scan.bands) as opened:
        for crop, centre in zip(kelvin, tracks):
            place = centre(opened.time_at(centre(scan.time)))
            crop[[BANDS.index(band) for band in scan.bands]] = opened.crop(place, SIDE)
    return [Crop(crop, missing_bands(scan)) for crop in kelvin]


def crop_storm(paths: Sequence[Path | str], lat: float, lon: float) -> Crop:
    """The four bands in kelvin around a point, from the files of one scan. What is missing is NaN."""
    if not (-90 <= lat <= 90 and -180 <= lon <= 360):
        raise InputError(f"{lat:g} N, {lon:g} E is not on Earth. Give degrees north, then degrees east.")
    scans, problems = find_scans([Path(path) for path in paths])
    if problems:
        raise InputError(problems[0].reason)
    if len(scans) > 1:
        raise InputError(
            f"The files hold {len(scans)} scans, from {scans[0].time} on. Give one scan's files."
        )
    return crops_of(scans[0], [lambda time: (lat, lon)])[0]
