"""CF netCDF files of brightness temperature, on a geostationary or a latitude-longitude grid."""

from __future__ import annotations

import re
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Dict, Iterator, Mapping, Sequence

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.cells import time_readings
from kanfif_edge.files.hdf import Variable, cf_time, explained, open_netcdf
from kanfif_edge.scans.geometry import Geometry, Geostationary, LatLon
from kanfif_edge.scans.scan import BANDS, WAVELENGTHS, WINDOW_BAND, Layer, Part, steady_sweep

SUFFIXES = (".nc", ".nc4")

_Variables = Dict[str, Variable]
# Himawari's and GOES's imagers number these four bands alike.
_NUMBERED = re.compile(r"(?:tbb|bt|band|b|cmi_c)_?([0-9]{1,2})", re.IGNORECASE)
_KELVIN = re.compile(r"(deg(rees?)?.?)?k(elvins?)?", re.IGNORECASE)
_STAMP = re.compile(r"(?<![0-9])([12][0-9]{7})[_T-]?([0-9]{2})([0-9]{2})?")
_AXES = {  # the names, standard names and units that mark each
    "latitude": ("latitude", "lat", "degrees_north"),
    "longitude": ("longitude", "lon", "degrees_east"),
    "y": ("y", "projection_y_coordinate", "projection_y_angular_coordinate"),
    "x": ("x", "projection_x_coordinate", "projection_x_angular_coordinate"),
}
_SATELLITE_LON = ("satellite_longitude", "sub_satellite_longitude", "nominal_satellite_subpoint_lon")
_LONGEST_AXIS = 1 << 17


def cf_parts(path: Path) -> list[Part]:
    """One for each time in the file."""
    with open_netcdf(path) as (header, variables), _named(path):
        names = _band_names(variables)
        first = variables[next(iter(names.values()))]
        geometry, _ = _geometry(header, variables, first)
        instrument = f"at {geometry.satellite_lon:g}" if isinstance(geometry, Geostationary) else "gridded"
        return [
            Part(start, instrument, (path,), tuple(names), partial(_open, path, names, start, end, selection))
            for start, end, selection in _times(path, {**header, **first.attributes}, variables)
        ]


@contextmanager
def _named(path: Path) -> Iterator[None]:
    with explained(path):
        try:
            yield
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None


@contextmanager
def _open(
    path: Path,
    names: Mapping[int, str],
    start: datetime,
    end: datetime,
    selection: Mapping[str, int],
    bands: Sequence[int],
) -> Iterator[dict[int, Layer]]:
    with open_netcdf(path) as (header, variables):
        layers = {}
        with _named(path):
            for band in bands:
                field = variables[names[band]]
                geometry, axes = _geometry(header, variables, field)
                index = _index(field, axes, selection)
                read = partial(_read, path, field, index, axes)
                layers[band] = Layer(geometry, read, steady_sweep(start, end, geometry))
        yield layers


def _index(field: Variable, axes: Sequence[int], selection: Mapping[str, int]) -> list[int]:
    """The place along each axis other than the grid's two."""
    names = field.dimensions or ("time",) * len(field.shape)
    for axis, (name, size) in enumerate(zip(names, field.shape)):
        if axis not in axes and name not in selection and size > 1:
            raise InputError(f"its bands also vary along {name}. Save one picture for each time.")
    return [selection.get(name, 0) for name in names]


def _read(path: Path, field: Variable, index: list[int], axes: Sequence[int], *spans: slice) -> np.ndarray:
    along = dict(zip(axes, spans))
    with _named(path):
        values = field.values(tuple(along.get(axis, at) for axis, at in enumerate(index)))
    return values if axes[0] < axes[1] else values.T


def _band_names(variables: _Variables) -> dict[int, str]:
    """Each band's variable: by its number, else by its wavelength, else the file's only temperatures."""
    fields = {name: each for name, each in variables.items() if len(each.shape) >= 2}
    numbers = {name: int(match[1]) for name, match in zip(fields, map(_NUMBERED.fullmatch, fields)) if match}
    lengths = {name: _wavelength(name, variables) for name in fields}
    thermal = [name for name, each in fields.items() if _is_brightness_temperature(each)]
    names = {number: name for name, number in numbers.items() if number in BANDS and not lengths[name]}
    for band, (shortest, usual, longest) in WAVELENGTHS.items():
        near = [
            name for name in fields if shortest <= lengths[name] <= longest and name in {*thermal, *numbers}
        ]
        if near:
            names[band] = min((abs(lengths[name] - usual), name) for name in near)[1]
    unmarked = [name for name in thermal if name not in numbers and not lengths[name]]
    if not names and len(unmarked) == 1:
        names[WINDOW_BAND] = unmarked[0]
    if not names:
        raise InputError(
            "it has none of tbb_07, tbb_08, tbb_13 and tbb_15. Name its bands so, or as B07, "
            "or give each band in kelvin a `wavelength` in micrometres."
        )
    for name in names.values():
        units = str(fields[name].attributes.get("units", "K"))
        if not _KELVIN.fullmatch(units):
            raise InputError(f"{name} is in {units!r:.40}. Give brightness temperatures in kelvin.")
    return names


def _is_brightness_temperature(field: Variable) -> bool:
    meaning = str(field.attributes.get("standard_name", "brightness"))
    return "brightness" in meaning and bool(_KELVIN.fullmatch(str(field.attributes.get("units"))))


def _wavelength(name: str, variables: _Variables) -> float:
    """In micrometres; 0 if the file does not say."""
    known = variables[name].attributes
    given = known.get("wavelength", known.get("central_wavelength"))
    for coordinate in str(known.get("coordinates", "")).split():
        if given is None and "wavelength" in coordinate and coordinate in variables:
            given = (
                variables[coordinate].values().ravel()[0]
                if variables[coordinate].shape in ((), (1,))
                else None
            )
    if isinstance(given, list):  # the shortest, the central and the longest, and perhaps their unit
        given = given[1]
    number = re.match(r"\d+\.?\d*", str(given))
    return float(number[0]) if number else 0.0


def _geometry(
    header: Mapping[str, Any], variables: _Variables, field: Variable
) -> tuple[Geometry, list[int]]:
    """The grid, and the axes of `field` along which its rows and its columns follow each other."""
    mapping = variables.get(str(field.attributes.get("grid_mapping")))
    view = mapping.attributes if mapping else {}
    if view.get("grid_mapping_name") != "geostationary":
        (lats, lons), axes = _coordinates(variables, field, ("latitude", "longitude"))
        stated = [header[name] for name in _SATELLITE_LON if isinstance(header.get(name), (int, float))]
        return LatLon(lats.values(), lons.values(), stated[0] if stated else None), axes
    (y, x), axes = _coordinates(variables, field, ("y", "x"))
    height = float(view["perspective_point_height"])
    equator = float(view.get("semi_major_axis") or view["earth_radius"])
    pole = view.get("semi_minor_axis") or equator * (1 - 1 / (view.get("inverse_flattening") or np.inf))
    sweep = str(view.get("sweep_angle_axis", "x" if view.get("fixed_angle_axis") == "y" else "y")).lower()
    first, step = zip(
        _even_steps(y, height, view.get("false_northing", 0)),
        _even_steps(x, height, view.get("false_easting", 0)),
    )
    lon, shape = float(view["longitude_of_projection_origin"]), (y.shape[0], x.shape[0])
    return Geostationary(lon, height, equator, float(pole), sweep, first, step, shape), axes


def _even_steps(axis: Variable, height: float, origin: float) -> tuple[float, float]:
    """The first value and the step in metres, of an axis in radians, metres or kilometres."""
    values, units = axis.values() - origin, str(axis.attributes.get("units", "")).lower()
    is_angle = units.startswith("rad") or (not units and abs(values).max() < 1)
    values *= height if is_angle else 1000 if units.startswith("k") else 1
    step = (values[-1] - values[0]) / (len(values) - 1)
    if not np.abs(np.diff(values) - step).max() < abs(step) / 10:
        raise InputError("its x or y does not go in even steps. Give the imager's own grid.")
    return float(values[0]), float(step)


def _coordinates(
    variables: _Variables, field: Variable, kinds: Sequence[str]
) -> tuple[list[Variable], list[int]]:
    found, axes = [], []
    for kind, usual in zip(kinds, (len(field.shape) - 2, len(field.shape) - 1)):
        for name, each in variables.items():
            marks = (name.lower(), *(each.attributes.get(key) for key in ("standard_name", "units")))
            if len(each.shape) != 1 or not any(mark in _AXES[kind] for mark in marks):
                continue
            is_named = each.dimensions and each.dimensions[0] in field.dimensions
            axis = field.dimensions.index(each.dimensions[0]) if is_named else usual
            if 1 < each.shape[0] == field.shape[axis] <= _LONGEST_AXIS:
                found.append(each)
                axes.append(axis)
                break
        else:
            raise InputError(
                f"it has no one-dimensional {kind}. Put it on a latitude-longitude grid, "
                "or give it x, y and a geostationary `grid_mapping`."
            )
    return found, axes


def _times(
    path: Path, known: Mapping[str, Any], variables: _Variables
) -> list[tuple[datetime, datetime, dict[str, int]]]:
    """Each picture's start, end, and place along the time axis."""
    start, end = (_stated_time(known, f"time_coverage_{word}", f"{word}_time") for word in ("start", "end"))
    for name in ("time", "start_time", "t"):
        variable = variables.get(name)
        units = str(variable.attributes.get("units")) if variable else ""
        if not variable or " since " not in units or np.prod(variable.shape) > _LONGEST_AXIS:
            continue
        values = variable.values().ravel()
        if not len(values) or np.isnan(values).any():
            continue
        times = [cf_time(value, units) for value in values.tolist()]
        if (
            len(times) == 1
            and start
            and end
            and start <= times[0] <= end
            and (end - start).total_seconds() <= 1800
        ):
            break  # the coverage says more
        return [
            (time, time, dict.fromkeys(variable.dimensions or ["time"], at)) for at, time in enumerate(times)
        ]
    stamp = _STAMP.search(path.name)
    if not start and stamp:
        start = datetime.strptime("".join(stamp.groups("00")), "%Y%m%d%H%M")
    if not start:
        raise InputError("it has no time. Add a `time` variable, or put YYYYMMDD_HHMM in its name.")
    return [(start, end or start, {})]


def _stated_time(known: Mapping[str, Any], *names: str) -> datetime | None:
    times = (time_readings(str(known[name])).get("year first") for name in names if name in known)
    return next((time.replace(microsecond=0) for time in times if time), None)
