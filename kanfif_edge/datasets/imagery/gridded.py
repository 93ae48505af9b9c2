"""netCDF files of brightness temperature on a latitude-longitude grid, such as JAXA's P-Tree product."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kanfif_edge.datasets.imagery.crop import Grid, Part, bilinear
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.layout import BANDS, SIDE

SUFFIXES = (".nc", ".nc4")

_BAND = re.compile(r"(?:tbb|bt|band|b)_?([0-9]{1,2})", re.IGNORECASE)
_STAMP = re.compile(r"(?<![0-9])([12][0-9]{7})[_T-]?([0-9]{2})([0-9]{2})?")


def gridded_parts(path: Path) -> list[Part]:
    """One for each time in the file."""
    with _opened(path) as dataset:
        matches = filter(None, map(_BAND.fullmatch, dataset.data_vars))
        variables = {int(match[1]): match[0] for match in matches if int(match[1]) in BANDS}
        if not variables:
            raise InputError(
                "it has none of tbb_07, tbb_08, tbb_13 and tbb_15. Name its bands so, or as B07."
            )
        for name in variables.values():
            units = str(dataset[name].attrs.get("units", "K"))
            if not re.fullmatch(r"(deg(rees?)?.?)?k(elvins?)?", units.strip().lower()):
                raise InputError(f"{name} is in {units!r:.40}. Give brightness temperatures in kelvin.")
        for axis in ("latitude", "longitude"):
            _axis(dataset, axis)
        names = list(variables.values())
        return [
            Part(time, "gridded", path.name, tuple(variables), partial(_sample, path, names, selection))
            for time, selection in _times(dataset, path.name)
        ]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import netCDF4  # noqa: F401 (xarray would hide that it is missing)
    import xarray

    try:
        with xarray.open_dataset(path, engine="netcdf4", decode_timedelta=False, cache=False) as dataset:
            yield dataset
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except (OSError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Cannot read {path.name} as netCDF: {error!s:.200}. Copy it again.") from None


def _axis(dataset: Any, axis: str) -> Any:
    for name, variable in dataset.variables.items():
        if name.lower() in (axis, axis[:3]) and variable.ndim == 1 and variable.size > 1:
            return variable
    raise InputError(f"it has no one-dimensional {axis}. Put it on a latitude-longitude grid.")


def _times(dataset: Any, file_name: str) -> list[tuple[datetime, dict[str, int]]]:
    for name in ("time", "start_time"):
        variable = dataset.variables.get(name)
        if variable is not None and variable.dtype.kind == "M" and not np.isnat(variable.values).any():
            times = (variable.values + np.timedelta64(500, "ms")).astype("datetime64[s]").ravel().tolist()
            return [(time, dict.fromkeys(variable.dims, index)) for index, time in enumerate(times)]
    stamp = _STAMP.search(file_name)
    if not stamp:
        raise InputError("it has no time. Add a `time` variable, or put YYYYMMDD_HHMM in its name.")
    return [(datetime.strptime("".join(stamp.groups("00")), "%Y%m%d%H%M"), {})]


def _sample(path: Path, names: list[str], selection: dict[str, int], grids: Sequence[Grid]) -> np.ndarray:
    kelvin = np.full((len(grids), len(names), SIDE, SIDE), np.nan)
    with _opened(path) as dataset:
        lat, lon = _axis(dataset, "latitude"), _axis(dataset, "longitude")
        for crop, grid in zip(kelvin, grids):
            rows, row_places = _cells(lat.values, grid.lats)
            middle = grid.lons.mean()
            columns, column_places = _cells((lon.values - middle + 180) % 360 - 180, grid.lons - middle)
            if not len(rows) or not len(columns):
                continue
            box = {lat.dims[0]: slice(rows.min(), rows.max() + 1)}
            box[lon.dims[0]] = slice(columns.min(), columns.max() + 1)
            for band, name in zip(crop, names):
                field = dataset[name].isel(selection | box, missing_dims="ignore")
                field = field.squeeze([dim for dim in field.dims if dim not in box and field.sizes[dim] == 1])
                values = field.transpose(*box).to_numpy()[np.ix_(rows - rows.min(), columns - columns.min())]
                band[...] = bilinear(values, row_places[:, None], column_places)
    return kelvin


def _cells(coordinates: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells around `wanted` by rising coordinate, and each point's fractional place among them."""
    rising, cells = np.unique(coordinates.astype(float), return_index=True)
    spacing = np.median(np.diff(rising))
    near = (rising >= wanted.min() - 2 * spacing) & (rising <= wanted.max() + 2 * spacing)
    rising, cells = rising[near], cells[near]
    if len(cells) < 2:
        return cells[:0], wanted
    places = np.interp(wanted, rising, np.arange(len(cells)))
    slack = spacing / 100
    inside = (wanted >= rising[0] - slack) & (wanted <= rising[-1] + slack)
    in_hole = np.diff(rising)[np.minimum(places.astype(int), len(cells) - 2)] > 1.5 * spacing
    return cells, np.where(inside & ~in_hole, places, np.nan)
