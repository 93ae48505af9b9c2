"""Reads TorNet's netCDF-4 files. They are HDF5, so h5py is enough."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from kanfif_edge.errors import InputError
from kanfif_edge.files.hdf import cf_time
from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.tornado.layout import FILL, FRAME_SHAPE, LIMITS, MASK, SPANS

SUFFIXES = (".nc",)
MAX_FRAMES = 64  # TorNet has 4. A file's frames are compressed together, so all are read to reach the last.
UNLABELLED = "It has no label. Give it ef_number, or frame_labels of 0 or 1."

_OPENING_BYTES = 4096
_CFRADIAL = ("sweep_start_ray_index", "sweep_group_name")  # in its versions 1 and 2
_BAD_DEFLATE: Any = zlib_ng.error  # its stub calls it an instance
_DEFAULT_FILL = 9.969209968386869e36  # netCDF's own, for a variable that names none
_DAMAGE = (
    OSError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
    OverflowError,
    MemoryError,
    _BAD_DEFLATE,
)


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
        frame_label = None
        if "frame_labels" in file:
            frame_label = {0: False, 1: True}.get(_variable(file, "frame_labels", time.shape)[-1].item())
        ef_number = float(_attribute(file, "ef_number", np.nan))
        site = str(_attribute(file, "site_name", ""))
        return Header(site, _newest(time), frame_label, None if np.isnan(ef_number) else ef_number)


def read_frame(path: Path) -> Arrays:
    """`predict`'s inputs for the newest frame, in physical units, with missing gates at -999 or NaN."""
    with _opened(path) as file:
        shape = (len(_variable(file, "time", (None,))), *FRAME_SHAPE)
        frame = {name: _physical(_variable(file, name, shape)) for name in SPANS}
        frame[MASK] = _last_frame(_variable(file, MASK, shape))
        frame[LIMITS] = _variable(file, LIMITS, (2,))[...]
        return {name: np.asarray(values, np.float32)[None] for name, values in frame.items()}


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
    with suppress(_BAD_DEFLATE):  # the archive's older files are gzipped
        opening = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS).decompress(opening, len(opening))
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

    # Through the low-level calls, which take half the time of `file[name]`.
    links, key = file.id.links, name.encode()
    is_here = links.exists(key) and links.get_info(key).type == h5py.h5l.TYPE_HARD
    stored = h5py.h5o.open(file.id, key) if is_here else None
    variable = h5py.Dataset(stored, readonly=True) if isinstance(stored, h5py.h5d.DatasetID) else None
    if variable is None or variable.is_virtual or variable.external:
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
    attributes = owner.attrs
    value = np.ravel(attributes[name]).tolist()[0] if name in attributes else default  # `get` is slower
    return value.decode() if isinstance(value, bytes) else value


def _last_frame(variable: Any) -> np.ndarray:
    """TorNet's frames lie whole in shuffled, deflated chunks. HDF5 takes five times as long to unpack one."""
    from h5py import h5t, h5z

    settings, dtype, chunk = variable.id.get_create_plist(), variable.dtype, variable.chunks
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    is_as_tornets = filters == [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE] and chunk[1:] == FRAME_SHAPE
    if not is_as_tornets or variable.id.get_type() != h5t.py_create(dtype):
        return variable[-1]
    last = len(variable) - 1
    stored = variable.id.get_chunk_info_by_coord((last - last % chunk[0], 0, 0, 0))
    if stored.byte_offset is None or stored.filter_mask:  # never written, or left unpacked
        return variable[-1]
    _, packed = variable.id.read_direct_chunk(stored.chunk_offset)
    inflater, size = zlib_ng.decompressobj(), dtype.itemsize * int(np.prod(chunk))
    shuffled = np.frombuffer(inflater.decompress(packed, size + 1), np.uint8)
    if not inflater.eof or len(shuffled) != size:
        raise ValueError(f"{variable.name[1:]} does not end where it should")
    planes = shuffled.reshape(dtype.itemsize, *chunk)[:, last % chunk[0]]  # one for each byte of a number
    return np.stack(list(planes), -1).view(dtype)[..., 0]


def _physical(variable: Any) -> np.ndarray:
    stored, named = _last_frame(variable), set(variable.attrs)
    fills = {_attribute(variable, name, None) for name in named & {"_FillValue", "missing_value"}}
    is_as_tornets = fills == {FILL} and not named & {"scale_factor", "add_offset"}
    if is_as_tornets and stored.max() < _DEFAULT_FILL:
        return stored
    values = stored * _attribute(variable, "scale_factor", 1.0) + _attribute(variable, "add_offset", 0.0)
    return np.where(np.isin(stored, [*fills, _DEFAULT_FILL]), FILL, values)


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
