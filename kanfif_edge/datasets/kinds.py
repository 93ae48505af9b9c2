"""Tells which family a dataset is for, and has that family check it."""

from pathlib import Path

from kanfif_edge.errors import InputError
from kanfif_edge.families import FAMILIES, part_of
from kanfif_edge.files.listing import data_files
from kanfif_edge.report.findings import Findings
from kanfif_edge.tasks.description import read_description


def check_dataset(folder: Path) -> Findings:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name a dataset, or a folder of samples.")
    description = read_description(folder)
    return part_of(description.task if description else _family_by_files(folder), "check")(folder)


def _family_by_files(folder: Path) -> str:
    suffixes = tuple(suffix for family in FAMILIES.values() for suffix in family.samples)
    names = data_files(folder, suffixes, quiet=True)
    return next(
        task
        for task, family in FAMILIES.items()
        if any(name.lower().endswith(family.samples) for name in names)
    )
