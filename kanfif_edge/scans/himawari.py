"""Himawari AHI standard data, read by satpy, and so only on a workstation."""

from __future__ import annotations

import logging
import re
import warnings
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.scans.geometry import Geostationary
from kanfif_edge.scans.scan import BANDS, Layer, NotAScan, Part, steady_sweep

NAME = re.compile(r"HS_(H\d\d)_(\d{8}_\d{4})_B(\d\d)_(\w{4})_R\d\d_(S\d{4})\.DAT(?:\.bz2)?")
_SECTOR_INTERVAL = timedelta(minutes=2.5)


def segment_part(path: Path) -> Part:
    """One file's band and time, from its name alone."""
    match = NAME.fullmatch(path.name)
    assert match
    satellite, stamp, band, sector, _ = match.groups()
    if int(band) not in BANDS:
        raise NotAScan(f"it is not one of Himawari's bands {', '.join(map(str, BANDS))}")
    try:
        time = datetime.strptime(stamp, "%Y%m%d_%H%M")
    except ValueError:
        raise InputError(f"{path} has an impossible time in its name. Restore its original name.") from None
    if re.fullmatch(r"(JP0|R30)\d", sector):  # scanned four times in each ten-minute slot
        time += _SECTOR_INTERVAL * (int(sector[-1]) - 1)
    return Part(time, f"{satellite} {sector}", (path,), (int(band),), partial(_open, {int(band): [path]}))


def joined(segments: Sequence[Part]) -> list[Part]:
    """One part for all the segments and bands of each scan, which satpy reads together."""
    scans: dict[tuple[datetime, str], dict[str, Part]] = defaultdict(dict)
    for part in segments:
        scans[part.time, part.instrument][part.paths[0].name.replace(".bz2", "")] = part
    parts = []
    for (time, instrument), found in scans.items():
        files: dict[int, list[Path]] = defaultdict(list)
        for part in found.values():
            files[part.bands[0]] += part.paths
        paths = tuple(part.paths[0] for part in found.values())
        parts.append(Part(time, instrument, paths, tuple(files), partial(_open, dict(files))))
    return parts


@contextmanager
def _open(files: Mapping[int, Sequence[Path]], bands: Sequence[int]) -> Iterator[dict[int, Layer]]:
    from satpy import Scene

    first = files[bands[0]][0]
    with _explained(first):
        scene = Scene(filenames=[str(path) for band in bands for path in files[band]], reader="ahi_hsd")
        scene.load([f"B{band:02}" for band in bands], calibration="brightness_temperature")
        layers = {band: _layer(first, scene[f"B{band:02}"], files[band]) for band in bands}
    yield layers


def _layer(first: Path, channel: Any, paths: Sequence[Path]) -> Layer:
    area = channel.attrs["area"]
    view = area.crs.to_cf()
    x, y = area.get_proj_vectors()
    geometry = Geostationary(
        view["longitude_of_projection_origin"],
        view["perspective_point_height"],
        view["semi_major_axis"],
        view["semi_minor_axis"],
        view["sweep_angle_axis"],
        (y[0], x[0]),
        (y[1] - y[0], x[1] - x[0]),
        channel.shape,
    )

    def read(rows: slice, columns: slice) -> np.ndarray:
        with _explained(first):
            return channel[rows, columns].to_numpy()

    # The times are those of the segments that were given, which satpy pads to the whole disk.
    times = channel.attrs["time_parameters"]
    sweep = steady_sweep(times["observation_start_time"], times["observation_end_time"], geometry)
    codes = [re.findall(r"_S(\d\d)(\d\d)\.", path.name)[0] for path in paths]
    top, bottom, count = int(min(codes)[0]) - 1, int(max(codes)[0]), int(codes[0][1])
    rows = channel.shape[0]
    return Layer(
        geometry, read, lambda row: sweep(np.clip((row * count - top * rows) / (bottom - top), 0, rows))
    )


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
