"""Reads TorNet's netCDF-4 files. They are HDF5, so h5py is enough."""

from __future__ import annotations

import zlib
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.hdf import cf_time
from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.tornado.layout import FILL, FRAME_SHAPE, LIMITS, MASK, SPANS

SUFFIXES = (".nc",)
MAX_FRAMES = 64  # TorNet has 4. A file's frames are compressed together, so all are read to reach the last.
UNLABELLED = "It has no label. Give it ef_number, or frame_labels of 0 or 1."

_OPENING_BYTES = 4096
_CFRADIAL = ("sweep_start_ray_index", "sweep_group_name")  # in its versions 1 and 2
_DEFAULT_FILL = 9.969209968386869e36  # netCDF's own, for a variable that names none
_DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, IndexError, MemoryError)


class Header(NamedTuple):
    """What a file says about its newest frame."""

    site: str
    time: datetime  # UTC
    frame_label: bool | None
    ef_number: float | None  # -1 without a tornado

    @property
    def tornadic(self) -> bool | None:
        """The EF number decides, as in TorNet's own loader: version 1.0 has wrong frame labels."""
        return self.frame_label if self.ef_number is None else self.ef_number >= 0


def read_header(path: Path) -> Header:
    with _opened(path) as file:
        time = _variable(file, "time", (None,))
        for name in (*SPANS, MASK):
            _variable(file, name, (len(time), *FRAME_SHAPE))
        frame_label = None
        if "frame_labels" in file:
            frame_label = {0: False, 1: True}.get(_variable(file, "frame_labels", time.shape)[-1].item())
        ef_number = float(_attribute(file, "ef_number", np.nan))
        site = str(_attribute(file, "site_name", ""))
        return Header(site, _newest(time), frame_label, None if np.isnan(ef_number) else ef_number)


def read_frame(path: Path) -> Arrays:
    """`predict`'s inputs for the newest frame, in physical units, with missing gates at -999."""
    with _opened(path) as file:
        frame = {name: _physical(_variable(file, name, (None, *FRAME_SHAPE))) for name in SPANS}
        frame[MASK] = _variable(file, MASK, (None, *FRAME_SHAPE))[-1]
        frame[LIMITS] = _variable(file, LIMITS, (2,))[...]
        return {name: values.astype(np.float32)[None] for name, values in frame.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror}. Check the file.") from None
    try:
        # Through a stream, HDF5 takes no lock, so read-only and network folders work.
        with stream:
            _refuse_other_radar(path.name, stream.read(_OPENING_BYTES))
            with h5py.File(stream, "r") as file:
                if "dataset1" in file:
                    raise _not_tornet(path.name, "an ODIM_H5")
                if any(name in file for name in _CFRADIAL) or (
                    "range" in file and not any(name in file for name in SPANS)
                ):
                    raise _not_tornet(path.name, "a CfRadial")
                yield file
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path.name} is cut short, damaged or not netCDF-4 ({error!s:.100}). "
            "Copy it again; convert a netCDF-3 file with `nccopy -k nc4`."
        ) from None


def _refuse_other_radar(name: str, opening: bytes) -> None:
    with suppress(zlib.error):  # the archive's older files are gzipped
        opening = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(opening, len(opening))
    if opening.startswith((b"AR2V", b"ARCHIVE2")):
        raise _not_tornet(name, "a NEXRAD Level II")
    if opening.startswith(b"CDF") and b"radial" in opening.lower():
        raise _not_tornet(name, "a CfRadial")


def _not_tornet(name: str, kind: str) -> InputError:
    return InputError(
        f"{name} is {kind} file, not a TorNet sample. Give TorNet's .nc files, each of which holds "
        f"{', '.join(SPANS)} of two sweeps around one storm cell."
    )


def _variable(file: Any, name: str, shape: tuple[int | None, ...]) -> Any:
    """A numeric variable, stored in this file. None in `shape` is the number of frames."""
    import h5py

    variable = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(variable, h5py.Dataset) or variable.is_virtual or variable.external:
        raise InputError(f"The file does not hold the variable {name}. Give a file in TorNet's layout.")
    found: tuple[int, ...] = variable.shape or ()
    if len(found) != len(shape) or any(want not in (None, size) for want, size in zip(shape, found)):
        wanted = ", ".join("frames" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has shape {found}, but must be ({wanted}). Give a file in TorNet's layout.")
    if not 0 < found[0] <= MAX_FRAMES:
        raise InputError(f"{name} has {found[0]} frames. Save between 1 and {MAX_FRAMES}.")
    if np.prod(variable.chunks or 1) > MAX_FRAMES * np.prod(FRAME_SHAPE):
        raise InputError(f"{name} is stored in chunks larger than {MAX_FRAMES} frames. Save smaller ones.")
    if variable.dtype.kind not in "fiub":
        raise InputError(f"{name} has type {variable.dtype}. Save it as numbers.")
    return variable


def _attribute(owner: Any, name: str, default: Any) -> Any:
    value = np.ravel(owner.attrs.get(name, default)).tolist()[0]
    return value.decode() if isinstance(value, bytes) else value


def _physical(variable: Any) -> np.ndarray:
    stored = variable[-1]
    fills = {_attribute(variable, name, _DEFAULT_FILL) for name in ("_FillValue", "missing_value")}
    values = stored * _attribute(variable, "scale_factor", 1.0) + _attribute(variable, "add_offset", 0.0)
    return np.where(np.isnan(stored) | np.isin(stored, list(fills)), FILL, values)


def _newest(time: Any) -> datetime:
    values, units = time[...].tolist(), _attribute(time, "units", "seconds since 1970-01-01")
    if values[-1] != max(values):
        raise InputError("The last frame is not the newest. Save the frames oldest first.")
    try:
        return cf_time(values[-1], units)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"The time {values[-1]} {units!r:.60} is not a date. Save it in seconds since 1970-01-01."
        ) from None
