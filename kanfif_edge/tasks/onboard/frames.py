"""Storm-centred pictures: the table that lists them, and each one as kelvin on a model's grid."""

from __future__ import annotations

import unicodedata
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npy
from kanfif_edge.files.hdf import explained, open_hdf, stored_variable
from kanfif_edge.files.listing import data_files
from kanfif_edge.files.pictures import PICTURE_SUFFIXES, read_grey
from kanfif_edge.files.table import Row, read_table
from kanfif_edge.scans.scan import WINDOW_BAND
from kanfif_edge.tasks.base import Skipped
from kanfif_edge.tasks.cyclone import layout
from kanfif_edge.tasks.cyclone.observation import (
    LARGEST_LABELS,
    MAX_STORM_CHARACTERS,
    SUFFIXES,
    read_image,
    read_observation,
)
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE, POSSIBLE_KELVIN
from kanfif_edge.tasks.description import split_named

TABLE = "frames.csv"  # in a dataset's folder
LABELS = {
    **{name: (1, most) for name, most in LARGEST_LABELS.items()},
    "pressure_hpa": POSSIBLE["pressure"][:2],
}
PLACE = {name: POSSIBLE[name][:2] for name in ("lat", "lon")}
MAX_FRAME_BYTES = 1 << 28

HDF5_SUFFIXES = (".h5", ".hdf5")
_DIGITAL_TYPHOON_DEGREES = 23.4  # 2,600 km
_COARSEST_DEGREES = 0.15  # a pixel; strong storms read 2 kt low at 0.1, and 18 at 0.25
_LIMITS = {
    **LABELS,
    "width_deg": (1, 60),
    "black_k": POSSIBLE_KELVIN,
    "white_k": POSSIBLE_KELVIN,
    **PLACE,
}
_REQUIRED = ("file", "storm", "time")
_OPTIONAL = ("width_deg", "black_k", "white_k", "bands", "lat", "lon")
COLUMNS = (*_REQUIRED, *LABELS, *_OPTIONAL, "split")


class Frame(NamedTuple):
    source: str  # as the table names it
    path: Path
    storm: str
    time: datetime
    width_deg: float
    bands: Tuple[int, ...] = (WINDOW_BAND,)
    grey_scale: Optional[Tuple[float, float]] = None  # kelvin at black and at white
    lat: Optional[float] = None
    lon: Optional[float] = None
    labels: Mapping[str, float] = {}
    split: str = ""
    is_sample: bool = False  # one of KAN-FIF's files


def list_frames(path: Path, labelled: bool = False) -> tuple[list[Frame], list[Skipped]]:
    """The frames of a table, a dataset or a folder of KAN-FIF's samples, by storm and time, and the faults.

    Labels and splits are read only if `labelled`.
    """
    if path.is_dir() and not (path / TABLE).is_file():
        frames, faults = _sample_frames(path)
    else:
        frames, faults = _table_frames(path / TABLE if path.is_dir() else path, labelled)
    spelling = {plain_name(frame.storm): frame.storm for frame in reversed(frames)}
    frames = [frame._replace(storm=spelling[plain_name(frame.storm)]) for frame in frames]
    frames = list({repr(frame): frame for frame in frames}.values())  # a row may be pasted twice
    counts = Counter((frame.storm, frame.time) for frame in frames)
    repeat = "Another frame has the same storm and time. Keep one of them."
    faults += [Skipped(frame.source, repeat) for frame in frames if counts[frame.storm, frame.time] > 1]
    single = (frame for frame in frames if counts[frame.storm, frame.time] == 1)
    return sorted(single, key=lambda frame: (frame.storm, frame.time)), faults


def plain_name(storm: str) -> str:
    """A storm's name, however it was typed: in any case or width, with stray spaces or a full stop."""
    return " ".join(unicodedata.normalize("NFKC", storm).upper().split()).rstrip(".")


def _needs_a_table(picture: Path) -> InputError:
    return InputError(
        f"{picture.name} does not say its storm, time or scale. List it in a CSV with the columns "
        "file,storm,time,width_deg (and black_k,white_k for a PNG or JPEG), and name that."
    )


def _table_frames(path: Path, labelled: bool) -> tuple[list[Frame], list[Skipped]]:
    if path.suffix.lower() in (*PICTURE_SUFFIXES, *SUFFIXES, *HDF5_SUFFIXES):
        raise _needs_a_table(path)
    frames, faults = [], []
    for row in read_table(path, _REQUIRED, COLUMNS[len(_REQUIRED) :] if labelled else _OPTIONAL):
        try:
            frames.append(_frame_of(row, path.parent))
        except InputError as error:
            faults.append(Skipped(row.text("file") or f"line {row.line}", str(error)))
    if not frames and not faults:
        raise InputError(f"{path} lists no frame. Add a row for each picture.")
    return frames, faults


def _frame_of(row: Row, folder: Path) -> Frame:
    name, storm, time = row.text("file"), row.text("storm"), row.time("time")
    if not name or "\0" in name:
        raise row.error("file", "it names no file. Give the picture's path, from the table's folder.")
    if not 0 < len(storm) <= MAX_STORM_CHARACTERS:
        raise row.error("storm", f"it must have 1 to {MAX_STORM_CHARACTERS} characters. Name the storm.")
    if time is None:
        raise row.error("time", "it is blank. Give the time in UTC, as in 2024-08-01T06:00:00Z.")
    path, known = folder / name.replace("\\", "/"), numbers_of(row, _LIMITS)
    suffix = path.suffix.lower()
    if suffix not in (*PICTURE_SUFFIXES, ".npy", *HDF5_SUFFIXES):
        raise row.error("file", f"{name!r:.60} is not a PNG, JPEG, .npy or HDF5 file. Save it as one.")
    width = known.get("width_deg", _DIGITAL_TYPHOON_DEGREES if suffix in HDF5_SUFFIXES else None)
    if width is None:
        raise row.error("width_deg", "it is missing. Give the picture's width in degrees of latitude.")
    scale = (known["black_k"], known["white_k"]) if known.keys() >= {"black_k", "white_k"} else None
    if suffix in PICTURE_SUFFIXES and (not scale or scale[0] == scale[1]):
        raise row.error("black_k", "a grey picture needs its scale. Give the kelvin of black_k and white_k.")
    bands = row.text("bands").split() or [str(WINDOW_BAND)]
    if not set(bands) <= set(map(str, layout.BANDS)) or len(set(bands)) < len(bands):
        raise row.error("bands", "give Himawari's numbers 7, 8, 13 or 15, in the file's order, with spaces.")
    split = split_named(row.text("split")) or ""
    if row.text("split") and not split:
        raise row.error("split", f"it is {row.text('split')!r:.40}. Give train, val or test.")
    labels = {label: known[label] for label in LABELS if label in known}
    place = known.get("lat"), known.get("lon")
    return Frame(name, path, storm, time, width, tuple(map(int, bands)), scale, *place, labels, split)


def numbers_of(row: Row, limits: Mapping[str, tuple[float, float]]) -> dict[str, float]:
    """The row's numbers in those columns. Best tracks write an unknown label as 0 or a negative number."""
    known = {}
    for column, (low, high) in limits.items():
        if column in ("lat", "lon") and row.text(column).upper().endswith(tuple("NSEW")):
            raise row.error(column, "it ends in a letter. Give degrees north or east, such as -15 for 15S.")
        value = row.number(column)
        if value is None or (column in LABELS and value <= 0):
            continue
        if not low <= value <= high:
            raise row.error(
                column, f"{value:g} is outside {low}..{high}. Check its units, or leave it blank."
            )
        known[column] = value
    return known


def _sample_frames(folder: Path) -> tuple[list[Frame], list[Skipped]]:
    files = {path.suffix.lower(): path for path in folder.rglob("[!.]*")}
    pictures = [path for suffix, path in files.items() if suffix in PICTURE_SUFFIXES]
    if pictures and files.keys().isdisjoint(SUFFIXES):
        raise _needs_a_table(pictures[0])
    frames, faults = [], []
    for name in data_files(folder, SUFFIXES):
        try:
            seen = read_observation(folder / name)
        except InputError as error:
            faults.append(Skipped(name, str(error)))
            continue
        if seen.rotation:
            continue
        lat, lon, _, _, pressure = seen.track
        given = {**seen.labels, "pressure_hpa": pressure}
        labels = {
            label: given[label] for label, (low, high) in LABELS.items() if low <= given.get(label, 0) <= high
        }
        split = split_named(name.partition("/")[0]) or ""
        grid = layout.SIDE * layout.DEGREES_PER_PIXEL, layout.BANDS
        frames.append(
            Frame(name, folder / name, seen.storm, seen.time, *grid, None, lat, lon, labels, split, True)
        )
    return frames, faults


def read_kelvin(frame: Frame, bands: Sequence[int]) -> np.ndarray:
    """Those bands of the whole picture, as float32 (bands, height, width), with NaN where it has no value."""
    if not set(bands) <= set(frame.bands):
        raise InputError(
            f"It has band {_listed(frame.bands)}, and the model takes {_listed(bands)}. "
            "Give those, and list a file's bands in the column `bands`."
        )
    suffix = frame.path.suffix.lower()
    if frame.is_sample:
        values = read_image(frame.path)[-len(layout.BANDS) :]
    elif suffix in PICTURE_SUFFIXES:
        values = read_grey(frame.path)
    else:
        values = read_npy(frame.path, MAX_FRAME_BYTES) if suffix == ".npy" else _digital_typhoon(frame.path)
    stack = values[None] if values.ndim == 2 else values
    if stack.ndim != 3 or len(stack) != len(frame.bands) or not stack.size or stack.dtype.kind not in "fiu":
        raise InputError(
            f"It has shape {values.shape} and dtype {values.dtype}, for band {_listed(frame.bands)}. "
            "Save numbers as (height, width) or (bands, height, width), and list the bands under `bands`."
        )
    stack = stack[[frame.bands.index(band) for band in bands]].astype(np.float32, copy=False)
    if frame.grey_scale and (suffix in PICTURE_SUFFIXES or values.dtype == np.uint8):
        black, white = frame.grey_scale
        return stack * np.float32((white - black) / 255) + np.float32(black)
    is_kelvin = (stack >= POSSIBLE_KELVIN[0]) & (stack <= POSSIBLE_KELVIN[1])
    others = stack[~is_kelvin & np.isfinite(stack)]
    # A fill value is one number; grey levels, Celsius and scaled images are many.
    if values.dtype == np.uint8 or len(np.unique(others)) > 2:
        raise InputError(
            f"It spans {np.nanmin(stack):g}..{np.nanmax(stack):g}, which is not kelvin. "
            "Save it in kelvin, or as uint8 with black_k and white_k in the table. "
            "`dataset upgrade` puts a scaled dataset in kelvin."
        )
    return np.where(is_kelvin, stack, np.float32("nan"))


def _listed(bands: Sequence[int]) -> str:
    return " ".join(map(str, bands))


def _digital_typhoon(path: Path) -> np.ndarray:
    with open_hdf(path) as file, explained(path):
        picture = next((stored_variable(file, name) for name in file if name.lower() == "infrared"), None)
        if picture is None or 8 * np.prod(picture.shape, dtype=float) > MAX_FRAME_BYTES:
            raise InputError(
                "It is not one of Digital Typhoon's files, which hold one picture named Infrared. "
                "Save its kelvin as .npy."
            )
        return np.asarray(picture.read(()))


def resampled(kelvin: np.ndarray, width_deg: float, side: int, degrees_per_pixel: float) -> np.ndarray:
    """The middle of a picture, as (bands, side, side). Gaps thinner than a pixel are closed."""
    from PIL import Image

    height, width = kelvin.shape[1:]
    span = side * degrees_per_pixel * width / width_deg
    if span > min(height, width) * 1.001:
        raise InputError(
            f"It is {width_deg:g} degrees wide and {width_deg * height / width:.3g} high, "
            f"and the model reads {side * degrees_per_pixel:g}. Give a larger picture, or correct width_deg."
        )
    coarsest = max(_COARSEST_DEGREES, degrees_per_pixel)
    if width_deg / width > coarsest:
        raise InputError(
            f"Its pixels are {width_deg / width:.3g} degrees wide, too coarse to show an eye. "
            f"Give {coarsest:g} or finer, or correct width_deg."
        )
    span = min(span, height, width)
    box = (width - span) / 2, (height - span) / 2, (width + span) / 2, (height + span) / 2

    def resized(planes: np.ndarray) -> np.ndarray:
        pictures = (
            Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR, box) for plane in planes
        )
        return np.stack([np.asarray(picture) for picture in pictures])

    missing = np.isnan(kelvin)
    if not missing.any():
        return resized(kelvin)
    cover = resized((~missing).astype(np.float32))
    return resized(np.where(missing, np.float32(0), kelvin)) / np.where(cover > 0.4, cover, np.float32("nan"))


def filled(band: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each gap takes the nearest known pixel above it or, failing that, the mean."""
    rows = np.maximum.accumulate(np.where(known, np.arange(len(band))[:, None], 0))
    return np.take_along_axis(np.where(known, band, band[known].mean()), rows, 0)
