"""Writes synthetic scenes as TorNet's files, folders and catalog."""

import csv
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.output import new_dataset
from kanfif_edge.datasets.tornado.catalog import CATALOG
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.description import Description
from kanfif_edge.tasks.tornado.layout import AZIMUTHS, FILL, LIMITS, MASK, SPANS, gate_ranges
from kanfif_edge.tasks.tornado.scenes import draw_frame

_DEFAULT_COUNT = 240
_FRAMES = 4
_INTERVAL = timedelta(minutes=5)
_FIRST = datetime(2013, 8, 1, 22)
_DAYS = 3300  # to TorNet's last month
_SITE = "SYNT"
_UNITS = {"DBZ": "dBZ", "VEL": "m/s", "KDP": "deg/km", "RHOHV": "1", "ZDR": "dB", "WIDTH": "m/s"}


def synthesize(out: Path, count: int | None = None, seed: int = 0) -> Counter[str]:
    """One scene in three is tornadic, and one in five is for testing. Returns each split's count."""
    count = _DEFAULT_COUNT if count is None else count
    if count < 1 or seed < 0:
        raise InputError("Ask for 1 scene or more, and a seed of 0 or more.")
    rows = []
    with new_dataset(out, Description(task="tornado", synthetic=True)) as draft:
        for index in tqdm(range(count), unit="scene", disable=None, leave=False):
            tornadic, split = index % 3 == 0, "test" if index % 5 == 1 else "train"
            time = _FIRST + timedelta(days=index * _DAYS // count)
            category = "TOR" if tornadic else "NUL"
            name = f"{split}/{time.year}/{category}_{time:%y%m%d_%H%M%S}_{_SITE}_{index}_A0.nc"
            write_scene(draft / name, tornadic, (seed, index), time)
            rows.append((name, split, time - (_FRAMES - 1) * _INTERVAL, time, category, _ef_number(tornadic)))
        with (draft / CATALOG).open("w", encoding="utf-8", newline="") as stream:
            header = ("filename", "type", "start_time", "end_time", "category", "ef_number")
            csv.writer(stream, lineterminator="\n").writerows([header, *rows])
    return Counter(row[1] for row in rows)


def write_scene(path: Path, tornadic: bool, seed: int | tuple[int, ...] = 0, time: datetime = _FIRST) -> Path:
    """Four frames, ending at `time`, of a storm that moves away from the radar."""
    rng = np.random.default_rng(seed)
    frame, left = draw_frame(tornadic, rng), rng.integers(360)
    ages = np.arange(_FRAMES)[::-1]
    seconds = (time - datetime(1970, 1, 1)).total_seconds() - ages * _INTERVAL.total_seconds()
    axes = {
        "time": (seconds, "seconds since 1970-01-01"),
        "azimuth": (left + (np.arange(AZIMUTHS, dtype=np.float32) + 0.5) / 2, "degrees"),
        "range": (gate_ranges(frame[LIMITS]), "meters"),
        "sweep": (np.arange(2), "1"),
        "lims": (np.arange(2), "1"),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, (values, units) in axes.items():
            _add(file, name, values, units, ()).make_scale(name)
        grid = ("time", "azimuth", "range", "sweep")
        for name in (*SPANS, MASK):
            frames = np.stack([np.roll(frame[name], -2 * age, axis=1) for age in ages])
            if name == MASK:
                _add(file, name, frames.astype(np.uint8), "binary", grid)
            else:
                _add(file, name, frames, _UNITS[name], grid).attrs["_FillValue"] = np.float32(FILL)
        _add(file, "frame_labels", np.full(_FRAMES, tornadic, np.uint8), "binary", ("time",))
        _add(file, LIMITS, frame[LIMITS], "meters", ("lims",))
        _add(file, "azimuth_limits", np.array([left, left + AZIMUTHS / 2], np.float32), "degrees", ("lims",))
        _add(file, "elevation", np.array([0.5, 0.9]), "degrees", ("sweep",))
        _add(file, "nyquist_velocity", np.full((_FRAMES, 2), 30, np.float32), "m/s", ("time", "sweep"))
        text = {"site_name": _SITE, "category": "TOR" if tornadic else "NUL", "source": "synthetic"}
        file.attrs.update({name: np.bytes_(value) for name, value in text.items()})
        file.attrs.update(ef_number=[float(_ef_number(tornadic))], MissingDataFlag=[FILL])
    return path


def _ef_number(tornadic: bool) -> int:
    return 1 if tornadic else -1


def _add(file: h5py.File, name: str, values: np.ndarray, units: str, axes: tuple[str, ...]) -> Any:
    packing = {"chunks": (1, *values.shape[1:]), "compression": 1, "shuffle": True} if values.ndim > 2 else {}
    variable = file.create_dataset(name, data=values, **packing)
    variable.attrs["units"] = np.bytes_(units)
    for dimension, axis in zip(variable.dims, axes):
        dimension.attach_scale(file[axis])
    return variable
