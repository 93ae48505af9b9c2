"""Users' HDF5 and netCDF files, read a piece at a time through h5py or, for netCDF-3, SciPy."""

from __future__ import annotations

import re
import warnings
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Tuple

import numpy as np

from kanfif_edge.errors import InputError

_DAMAGE = (OSError, LookupError, ValueError, TypeError, RuntimeError, ArithmeticError, MemoryError)
_LARGEST_CHUNK = 128 << 20  # bytes; a chunk is unpacked whole, however little of it is read
_CHUNK_CACHE = 16 << 20  # holds a 4 km disk that is one chunk, so that five storms unpack it once
_BARE_DIMENSION = "This is a netCDF dimension but not"
_SINCE = re.compile(
    r"\s*([a-z]+?)s?\s+since\s+(\d+)-(\d+)-(\d+)(?:[ T]+(\d+)(?::(\d+)(?::([\d.]+))?)?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d?):?(\d\d)?)?\s*",
    re.IGNORECASE,
)
_SECONDS_IN = {
    "day": 86400,
    "hour": 3600,
    "minute": 60,
    "second": 1,
    "sec": 1,
    "millisecond": 1e-3,
    "microsecond": 1e-6,
    "nanosecond": 1e-9,
}


class Variable(NamedTuple):
    """An array that is still on the disk."""

    shape: Tuple[int, ...]
    attributes: dict  # single values as Python's own, and text as str
    read: Callable[[Any], np.ndarray]  # the stored values at an index
    dimensions: Tuple[str, ...] = ()  # empty if the file does not name them

    def values(self, index: Any = ()) -> np.ndarray:
        """The values at an index as CF defines them: unpacked, with NaN for what is missing."""
        stored, known = np.asarray(self.read(index)), self.attributes
        fills = [known[name] for name in ("_FillValue", "missing_value") if name in known]
        missing = np.isin(stored, np.hstack(fills)) if fills else False
        if str(known.get("_Unsigned")).lower() == "true" and stored.dtype.kind == "i":
            stored = stored.astype(f"u{stored.itemsize}")
        unpacked = stored.astype(float) * known.get("scale_factor", 1) + known.get("add_offset", 0)
        return np.where(missing, np.nan, unpacked)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns what a damaged file makes a library raise into an InputError."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = (
            f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", "") or error
        )
        raise InputError(
            f"Cannot read {path.name} as netCDF or HDF5: it is cut short or damaged ({cause!s:.150}). "
            "Copy it again."
        ) from None


@contextmanager
def open_hdf(path: Path) -> Iterator[Any]:
    import h5py

    with ExitStack() as held:
        with explained(path):
            # Through a stream, HDF5 takes no lock, so read-only and network folders work.
            stream = held.enter_context(path.open("rb"))
            file = held.enter_context(h5py.File(stream, "r", rdcc_nbytes=_CHUNK_CACHE))
        yield file


@contextmanager
def open_netcdf(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Variable]]]:
    """The global attributes and the variables of a netCDF file of either format."""
    with ExitStack() as held:
        with explained(path):
            with path.open("rb") as stream:
                is_classic = stream.read(3) == b"CDF"
            if is_classic:
                content = _classic(held.enter_context(_open_classic(path)))
            else:
                file = held.enter_context(open_hdf(path))
                found = ((name, stored_variable(file, name, named=True)) for name in file)
                content = attributes(file), {name: variable for name, variable in found if variable}
        yield content


@contextmanager
def _open_classic(path: Path) -> Iterator[Any]:
    from scipy.io import netcdf_file

    with path.open("rb") as stream:
        file = netcdf_file(stream, mmap=True)
        try:
            yield file
        finally:
            with warnings.catch_warnings():  # the map goes once its last reader does
                warnings.simplefilter("ignore", RuntimeWarning)
                file.close()


def _classic(file: Any) -> tuple[dict[str, Any], dict[str, Variable]]:
    return _plain(file._attributes), {
        name: Variable(each.data.shape, _plain(each._attributes), each.data.__getitem__, each.dimensions)
        for name, each in file.variables.items()
    }


def attributes(owner: Any) -> dict[str, Any]:
    names = (name for name in owner.attrs if name not in ("DIMENSION_LIST", "REFERENCE_LIST"))
    return _plain({name: owner.attrs[name] for name in names})


def _plain(stored: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        items = [
            item.decode(errors="replace").strip("\0 ") if isinstance(item, bytes) else item
            for item in np.ravel(value).tolist()
        ]
        return items[0] if len(items) == 1 else items

    return {name: plain(value) for name, value in stored.items()}


def stored_variable(file: Any, name: str, named: bool = False) -> Variable | None:
    """The array called `name`, unless it is absent or lies in another file. `named` finds its dimensions."""
    import h5py

    data = file
    for step in name.split("/"):
        is_inside = isinstance(data, h5py.Group) and isinstance(data.get(step, getlink=True), h5py.HardLink)
        data = data[step] if is_inside else None
    if not isinstance(data, h5py.Dataset) or data.is_virtual or data.external or data.shape is None:
        return None
    known = attributes(data)
    if str(known.get("NAME")).startswith(_BARE_DIMENSION):
        return None

    def read(index: Any) -> np.ndarray:
        if np.prod(data.chunks or 1, dtype=float) * data.dtype.itemsize > _LARGEST_CHUNK:
            raise InputError(
                f"{name} is stored in chunks of over {_LARGEST_CHUNK >> 20} MB. Save smaller ones."
            )
        return data[index]

    dimensions: tuple[str, ...] = ()
    if named and known.get("CLASS") == "DIMENSION_SCALE":
        dimensions = (name,)
    elif named and all(len(axis) for axis in data.dims):
        dimensions = tuple(axis[0].name.lstrip("/") for axis in data.dims)
    return Variable(data.shape, known, read, dimensions)


def cf_time(value: float, units: str) -> datetime:
    """A time in UTC, from CF's form such as `days since 1858-11-17 0:0:0`. Raises ValueError if bad."""
    match = _SINCE.fullmatch(units)
    if not match or match[1].lower() not in _SECONDS_IN:
        raise ValueError(f"{units!r:.60} is not a unit of time since a date")
    unit, year, month, day, hour, minute, second, sign, hours, minutes = match.groups("0")
    zone = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
    start = datetime(int(year), int(month), int(day), int(hour), int(minute)) - zone
    return start + timedelta(seconds=round(float(second) + value * _SECONDS_IN[unit.lower()]))
