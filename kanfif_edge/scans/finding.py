"""Finds the scans in files and folders."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Sequence

from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import warn_of_unread
from kanfif_edge.scans import agri, cf, himawari
from kanfif_edge.scans.scan import NotAScan, Part, Scan

SUFFIXES = (*agri.SUFFIXES, *cf.SUFFIXES, ".dat", ".dat.bz2")  # in lower case
_FORMATS = "FY-4 AGRI 4000M files, CF netCDF, or Himawari HSD files under their original names"


class Problem(NamedTuple):
    """A file that should hold a scan, and cannot be read."""

    path: Path
    reason: str  # names the file


class Found(NamedTuple):
    scans: list[Scan]  # by time
    problems: list[Problem]


def is_scan_name(name: str) -> bool:
    """Whether a file of this name may hold a scan. Decks end in .dat too."""
    return name.lower().endswith((*agri.SUFFIXES, *cf.SUFFIXES)) or bool(himawari.NAME.fullmatch(name))


def find_scans(paths: Sequence[Path]) -> Found:
    """The scans in files, and in folders at any depth. A folder's other files are named in the log."""
    parts: dict[Path, list[Part]] = {}
    problems = []
    for path in paths:
        is_folder, unread = path.is_dir(), defaultdict(list)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        for file in sorted(path.rglob("[!.]*")) if is_folder else [path]:
            try:
                if file not in parts and not file.is_dir():
                    parts[file] = _parts(file)
            except NotAScan as error:
                if not is_folder and (len(paths) == 1 or not is_scan_name(file.name)):
                    raise InputError(
                        f"{path} is not a scan that can be read: {error}. Give {_FORMATS}."
                    ) from None
                unread[str(error)].append(str(file.relative_to(path if is_folder else path.parent)))
            except InputError as error:
                problems.append(Problem(file, str(error)))
        for reason, names in unread.items():
            warn_of_unread(path if is_folder else path.parent, names, reason)
    scans = _grouped([part for found in parts.values() for part in found])
    if not scans:
        reasons = " ".join(problem.reason for problem in problems[:3])
        raise InputError(reasons or f"Found no imagery in bands 7, 8, 13 or 15. Give {_FORMATS}.")
    return Found(scans, problems)


def _parts(path: Path) -> list[Part]:
    if not is_scan_name(path.name):
        raise NotAScan("it is not named as a scan is")
    if not path.is_file():
        raise InputError(f"{path.name} is a broken link, or not a plain file. Copy the scan itself.")
    if himawari.NAME.fullmatch(path.name):
        return [himawari.segment_part(path)]
    return cf.cf_parts(path) if path.suffix.lower() in cf.SUFFIXES else agri.agri_parts(path)


def _grouped(parts: list[Part]) -> list[Scan]:
    segments = [part for part in parts if himawari.NAME.fullmatch(part.paths[0].name)]
    whole = [part for part in parts if not himawari.NAME.fullmatch(part.paths[0].name)]
    grouped: dict[tuple[datetime, str], list[Part]] = defaultdict(list)
    for part in whole + himawari.joined(segments):
        grouped[part.time, part.instrument].append(part)
    return [Scan(grouped[key]) for key in sorted(grouped)]
