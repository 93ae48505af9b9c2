"""Himawari AHI and FY-4 AGRI level 1 files, read by satpy."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kanfif_edge.datasets.imagery.crop import Grid, Part, bilinear
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.layout import BANDS, SIDE

# Each reader's nearest channels to 3.9, 6.2, 10.4 and 12.4 um. FY-4B has one more channel than FY-4A before
# the last two. Of the two at 3.72 um, C08 is the one that is scanned at 4 km like the others.
CHANNELS = {
    "ahi_hsd": dict(zip(BANDS, ("B07", "B08", "B13", "B15"))),
    "agri_fy4a_l1": dict(zip(BANDS, ("C08", "C09", "C12", "C13"))),
    "agri_fy4b_l1": dict(zip(BANDS, ("C08", "C09", "C13", "C14"))),
}

_AHI = re.compile(r"HS_(H\d\d)_(\d{8}_\d{4})_B(\d\d)_(\w{4})_R\d\d_S\d{4}\.DAT(?:\.bz2)?")
_AGRI = re.compile(
    r"FY4([AB])-_AGRI--_N_(\w+)_\w{5}_L1-_(\w{3})-_MULT_\w+?_(\d{14})_\d{14}_(\d{4})M_\w+\.HDF"
)
_SECTOR_INTERVAL = timedelta(minutes=2.5)


def is_satellite_file(path: Path) -> bool:
    return bool(_AHI.fullmatch(path.name) or _AGRI.fullmatch(path.name))


def satellite_parts(paths: Sequence[Path]) -> list[Part]:
    """Groups files by their names alone, leaving out other bands and resolutions."""
    scans: dict[tuple[datetime, str, str], dict[str, tuple[Path, Sequence[int]]]] = defaultdict(dict)
    for path in paths:
        if (ahi := _AHI.fullmatch(path.name)) and int(ahi[3]) in BANDS:
            # The Japan and target sectors are scanned four times in each ten-minute slot.
            repeat = int(ahi[4][-1]) - 1 if re.fullmatch(r"(JP0|R30)\d", ahi[4]) else 0
            time = _time(path, ahi[2], "%Y%m%d_%H%M") + _SECTOR_INTERVAL * repeat
            scans[time, f"{ahi[1]} {ahi[4]}", "ahi_hsd"][path.name.removesuffix(".bz2")] = path, [int(ahi[3])]
        elif (agri := _AGRI.fullmatch(path.name)) and (agri[3], agri[5]) == ("FDI", "4000"):
            time, reader = _time(path, agri[4], "%Y%m%d%H%M%S"), f"agri_fy4{agri[1].lower()}_l1"
            scans[time, f"FY-4{agri[1]} {agri[2]}", reader][""] = path, BANDS
    parts = []
    for (time, instrument, reader), found in scans.items():
        files = [path for path, _ in found.values()]
        held = {band: CHANNELS[reader][band] for _, bands in found.values() for band in bands}
        parts.append(
            Part(time, instrument, files[0].name, tuple(held), partial(_sample, reader, files, held))
        )
    return parts


def _time(path: Path, stamp: str, layout: str) -> datetime:
    try:
        return datetime.strptime(stamp, layout)
    except ValueError:
        raise InputError(f"{path} has an impossible time in its name. Restore its original name.") from None


def _sample(reader: str, files: list[Path], channels: Mapping[int, str], grids: Sequence[Grid]) -> np.ndarray:
    from satpy import Scene

    with _explained(files[0]):
        scene = Scene(filenames=[str(path) for path in files], reader=reader)
        for channel in channels.values():
            with suppress(AttributeError):  # how the AGRI reader meets a channel that the file lacks
                scene.load([channel], calibration="brightness_temperature")
        absent = [f"{channel} (band {band})" for band, channel in channels.items() if channel not in scene]
        if absent:
            raise ValueError(f"it lacks {', '.join(absent)}")
        return np.array([[_resampled(scene[name], grid) for name in channels.values()] for grid in grids])


def _resampled(channel: Any, grid: Grid) -> np.ndarray:
    """Reads and calibrates only the pixels under the grid."""
    columns, rows = channel.attrs["area"].get_array_coordinates_from_lonlat(
        *np.meshgrid(grid.lons, grid.lats)
    )
    seen = (rows > -1) & (rows < channel.shape[0]) & (columns > -1) & (columns < channel.shape[1])
    if not seen.any():
        return np.full((SIDE, SIDE), np.nan)
    top, left = (max(int(axis[seen].min()), 0) for axis in (rows, columns))
    bottom, right = (int(axis[seen].max()) + 2 for axis in (rows, columns))
    return bilinear(channel[top:bottom, left:right].to_numpy(), rows - top, columns - left)


@contextmanager
def _explained(first: Path) -> Iterator[None]:
    """satpy logs tracebacks, and a damaged file makes it raise nearly anything."""
    log = logging.getLogger("satpy")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except ImportError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read the scan of {first.name}: {error!s:.200}. Copy its files again."
        ) from None
    finally:
        log.setLevel(level)
