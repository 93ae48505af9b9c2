"""Cuts storm-centred pictures out of satellite files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kanfif_edge.datasets.imagery.crop import Crop, Scan
from kanfif_edge.datasets.imagery.gridded import SUFFIXES, gridded_parts
from kanfif_edge.datasets.imagery.satellites import is_satellite_file, satellite_parts
from kanfif_edge.errors import InputError

_FORMATS = "Himawari HSD or FY-4 AGRI 4000M files under their original names, or gridded .nc files"


class Imagery(NamedTuple):
    scans: list[Scan]  # by time
    problems: list[str]  # files that cannot be used, and why


def find_imagery(paths: Sequence[Path]) -> Imagery:
    """The scans in files, and in folders at any depth."""
    files = sorted(set(_files(paths)))
    parts, problems = satellite_parts(files), []
    for path in files:
        try:
            parts += gridded_parts(path) if path.suffix.lower() in SUFFIXES else []
        except InputError as error:
            problems.append(str(error))
    if not parts:
        raise InputError(
            " ".join(problems[:3]) or f"Found no imagery in bands 7, 8, 13 or 15. Give {_FORMATS}."
        )
    grouped = defaultdict(list)
    for part in parts:
        grouped[part.time, part.instrument].append(part)
    return Imagery([Scan(grouped[key]) for key in sorted(grouped)], problems)


def crop_storm(paths: Sequence[Path | str], lat: float, lon: float) -> Crop:
    """The four bands in kelvin around a point, from the files of one scan. What is missing is NaN."""
    if not (-90 <= lat <= 90 and -180 <= lon <= 360):
        raise InputError(f"{lat:g} N, {lon:g} E is not on Earth. Give degrees north, then degrees east.")
    scans, problems = find_imagery([Path(path) for path in paths])
    if problems:
        raise InputError(problems[0])
    if len(scans) > 1:
        raise InputError(
            f"The files hold {len(scans)} scans, from {scans[0].time} on. Give one scan's files."
        )
    return scans[0].crops([(lat, lon)])[0]


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from (file for file in path.rglob("[!.]*") if _is_imagery(file))
        elif not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        elif not _is_imagery(path):
            raise InputError(f"{path} is not imagery that can be read. Give {_FORMATS}.")
        else:
            yield path


def _is_imagery(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or is_satellite_file(path)
