"""FY-4A and FY-4B AGRI level 1 files at 4 km, of the disk or a sector."""

from __future__ import annotations

import math
import re
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.hdf import Variable, attributes, explained, open_hdf, stored_variable
from kanfif_edge.scans.geometry import Geostationary
from kanfif_edge.scans.scan import BANDS, Layer, NotAScan, Part, steady_sweep

SUFFIXES = (".hdf", ".hdf5", ".h5")

# The nearest channels to 3.9, 6.2, 10.4 and 12.4 um. FY-4B has one more channel than FY-4A before the last
# two. Of the two at 3.72 um, channel 8 is the one that is scanned at 4 km like the others.
_CHANNELS = {"FY4A": dict(zip(BANDS, (8, 9, 12, 13))), "FY4B": dict(zip(BANDS, (8, 9, 13, 14)))}
_MIDDLE = 1373.5  # the line and column, from 0, that lie under the satellite
_STEP = math.radians(2**16 / 10233137)  # from one pixel to the next
_LONGEST_TABLE = 1 << 16
_CLOCK_SLACK = timedelta(minutes=1)


def agri_parts(path: Path) -> list[Part]:
    """Goes by what the file holds, so that any prefix or case of its name will do."""
    with open_hdf(path) as file, explained(path):
        header = attributes(file)
        satellite = _satellite(header)
        channels = _CHANNELS.get(satellite, {})
        bands = tuple(band for band, channel in channels.items() if _counts(file, channel))
        if not bands:
            raise NotAScan("it holds none of the 4 km infrared channels of FY-4A's or FY-4B's AGRI")
        sector = header.get("OBIType", header["End Line Number"])
        return [
            Part(_time(header, "Beginning"), f"{satellite} {sector}", (path,), bands, partial(_open, path))
        ]


@contextmanager
def _open(path: Path, bands: Sequence[int]) -> Iterator[dict[int, Layer]]:
    with open_hdf(path) as file:
        with explained(path):
            layers = {band: _layer(path, file, band) for band in bands}
        yield layers


def _layer(path: Path, file: Any, band: int) -> Layer:
    header = attributes(file)
    channel = _CHANNELS[_satellite(header)][band]
    counts, table = _counts(file, channel), _find(file, "Calibration", f"CALChannel{channel:02}")
    if not counts or not table or len(counts.shape) != 2 or np.prod(table.shape) > _LONGEST_TABLE:
        raise InputError(f"{path.name} lacks channel {channel}'s image or calibration table. Copy it again.")
    kelvin = np.full(_LONGEST_TABLE, np.nan, np.float32)
    values = table.read(()).ravel()
    coldest, warmest = table.attributes.get("valid_range", (0, math.inf))
    kelvin[: len(values)] = np.where((values >= coldest) & (values <= warmest), values, np.nan)
    kelvin[int(counts.attributes.get("FillValue", -1))] = kelvin[-1] = np.nan

    def read(rows: slice, columns: slice) -> np.ndarray:
        with explained(path):
            return kelvin[counts.read((rows, columns)).astype(np.uint16)]

    geometry = _geometry(header, counts.shape)
    steady = steady_sweep(_time(header, "Beginning"), _time(header, "Ending"), geometry)
    return Layer(
        geometry, read, partial(_row_time, _find(file, "NOMObs", "NOMObsTime"), steady, geometry.shape[0])
    )


def _satellite(header: dict[str, Any]) -> str:
    return re.sub(r"\W", "", str(header.get("Satellite Name"))).upper()


def _counts(file: Any, channel: int) -> Variable | None:
    return _find(file, "Data", f"NOMChannel{channel:02}")


def _find(file: Any, group: str, name: str) -> Variable | None:
    """FY-4B keeps in groups what FY-4A keeps at the top."""
    return stored_variable(file, name) or stored_variable(file, f"{group}/{name}")


def _time(header: dict[str, Any], end: str) -> datetime:
    text = f"{header[f'Observing {end} Date']} {header[f'Observing {end} Time']}"
    return datetime.strptime(text[:19], "%Y-%m-%d %H:%M:%S")


def _geometry(header: dict[str, Any], shape: Sequence[int]) -> Geostationary:
    equator = _metres(header.get("Semimajor axis of ellipsoid") or header["dEA"])
    pole = _metres(header.get("Semiminor axis of ellipsoid") or equator * (1 - 1 / header["dObRecFlat"]))
    height = _metres(header["NOMSatHeight"])
    if height > 4e7:  # some files measure it from the Earth's centre
        height -= equator
    step = _STEP * height
    top, left = header["End Line Number"] - shape[0] + 1, header["Begin Pixel Number"]
    first = ((_MIDDLE - top) * step, (left - _MIDDLE) * step)
    return Geostationary(
        float(header["NOMCenterLon"]), height, equator, pole, "y", first, (-step, step), (shape[0], shape[1])
    )


def _metres(length: float) -> float:
    return float(length) * (1000 if length < 1e5 else 1)


def _row_time(times: Variable | None, steady: Callable[[float], datetime], rows: int, row: float) -> datetime:
    """Each line's own record, YYYYMMDDhhmmssfff at its start and end, where the file has a sound one."""
    if times and times.shape == (rows, 2):
        with suppress(ValueError, OSError):
            time = datetime.strptime(str(int(times.read((round(row), 0))))[:14], "%Y%m%d%H%M%S")
            if steady(0) - _CLOCK_SLACK <= time <= steady(rows) + _CLOCK_SLACK:
                return time
    return steady(row)
