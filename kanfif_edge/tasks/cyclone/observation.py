"""One storm at one time, in either file form: the authors' named .npy, or an unlabelled .npz."""

from __future__ import annotations

import math
import re
from datetime import datetime, timezone
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npy, read_npz
from kanfif_edge.files.names import name_of
from kanfif_edge.tasks.cyclone.layout import IMAGE_SHAPE, TRACK_FEATURES

SUFFIXES = (".npy", ".npz")
MAX_OBSERVATION_BYTES = 4 << 20  # an image in the widest float type, with room to spare
MAX_STORM_CHARACTERS = 128
LABELS = ("wind_kt", "rmw_nmi", "r34_nmi", "category")

LARGEST_LABELS = {"wind_kt": 250, "rmw_nmi": 900}  # past any real storm's
NAMING = "lat_lon_t_precategory_pressure_wind_rmw_r34_category_NAME_YYYYMMDDHH[_rotate90].npy"
_NAME = re.compile(r"((?:[^_]*_){9})(.+)_([0-9]{10})(?:_([^_]*rotate.*))?\.npy", re.IGNORECASE | re.DOTALL)


class Observation(NamedTuple):
    storm: str
    time: datetime  # UTC, without a time zone
    track: Tuple[float, ...]  # the values of TRACK_FEATURES
    labels: Mapping[str, float] = {}  # those of LABELS that are known
    rotation: str = ""  # an augmented copy's suffix, such as "rotate90"


def parse_name(name: str) -> Observation:
    match = _NAME.fullmatch(name)
    if not match:
        raise InputError(f"The name does not follow {NAMING}. Rename the file.")
    numbers, storm, stamp, rotation = match.groups()
    fields = numbers.split("_")
    try:
        track = tuple(map(float, fields[:5]))
        labels = {label: float(field or "nan") for label, field in zip(LABELS, fields[5:])}
        time = _from_stamp(stamp)
    except ValueError as error:
        raise InputError(f"The name does not follow {NAMING} ({error}). Rename the file.") from None
    known = {label: value for label, value in labels.items() if math.isfinite(value)}
    return Observation(storm, time, track, known, rotation or "")


def format_name(observation: Observation) -> str:
    """The authors' file name for an observation; `parse_name` reads it back."""
    labels = (observation.labels.get(label, math.nan) for label in LABELS)
    fields = [repr(round(float(value), 4)) for value in (*observation.track, *labels)]
    for category in (3, 8):  # the authors' loaders read these with int()
        fields[category] = re.sub(r"\.0$", "", fields[category])
    fields += [observation.storm, f"{observation.time:%Y%m%d%H}"]
    return "_".join(fields + [observation.rotation] * bool(observation.rotation)) + ".npy"


def read_observation(path: Path) -> Observation:
    """Everything but the image."""
    if not _is_archive(path):
        return parse_name(name_of(path))
    arrays = read_npz(path, MAX_OBSERVATION_BYTES, ("storm", "time", "track"))
    track = arrays["track"]
    if track.dtype.kind not in "fiu" or track.size != len(TRACK_FEATURES):
        raise InputError(
            f"track has shape {track.shape} and dtype {track.dtype}. "
            f"Give the 5 numbers of one time: {', '.join(TRACK_FEATURES)}."
        )
    storm = _text("storm", arrays["storm"])
    if not 0 < len(storm) <= MAX_STORM_CHARACTERS:
        raise InputError(f"storm must have 1 to {MAX_STORM_CHARACTERS} characters. Rename the storm.")
    return Observation(storm, _parse_time(_text("time", arrays["time"])), tuple(map(float, track.flat)))


def read_image(path: Path) -> np.ndarray:
    """The image as it is stored, of IMAGE_SHAPE."""
    if _is_archive(path):
        image = read_npz(path, MAX_OBSERVATION_BYTES, ("image",))["image"]
    else:
        image = read_npy(path, MAX_OBSERVATION_BYTES)
    if image.shape != IMAGE_SHAPE:
        raise InputError(f"The image has shape {image.shape}. Save it as {IMAGE_SHAPE}, channels first.")
    return image


def window_inputs(tracks: Sequence[Sequence[float]], image: np.ndarray) -> dict[str, np.ndarray]:
    """`predict`'s inputs for three track rows, oldest first, and the last one's image."""
    return {"track": np.array([tracks], np.float32), "image": image[None]}


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(".npz")


def _text(name: str, array: np.ndarray) -> str:
    if array.size != 1 or array.dtype.kind not in "USMiu":
        raise InputError(f"{name} has shape {array.shape} and dtype {array.dtype}. Save it as one string.")
    value = array.reshape(())[()]
    try:
        return (value if isinstance(value, bytes) else str(value).encode()).decode().strip()
    except UnicodeError:
        raise InputError(f"{name} is not valid text. Save it as a Unicode string.") from None


def _from_stamp(stamp: str) -> datetime:
    return _plausible(datetime(int(stamp[:4]), int(stamp[4:6]), int(stamp[6:8]), int(stamp[8:])))


def _plausible(time: datetime) -> datetime:
    if not 1800 <= time.year < 2200:
        raise ValueError(f"the year {time.year} is outside 1800..2199")
    return time


def _parse_time(text: str) -> datetime:
    try:
        if re.fullmatch("[0-9]{10}", text):
            return _from_stamp(text)
        # datetime64 prints nanoseconds, which Python 3.7 cannot read.
        time = datetime.fromisoformat(re.sub(r"(:\d\d)\.\d+", r"\1", text).replace("Z", "+00:00"))
        return _plausible(time.astimezone(timezone.utc).replace(tzinfo=None) if time.tzinfo else time)
    except (ValueError, OverflowError):
        raise InputError(f"time is {text!r:.60}. Write it as 2021-04-17T06:00:00Z or 2021041706.") from None
