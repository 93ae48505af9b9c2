"""Divides storms between training, validation and test, and reads a folder as those three."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path, PurePath
from typing import NamedTuple

from kanfif_edge.datasets.storms import category_of
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Item, Skipped
from kanfif_edge.tasks.cyclone.history import NEW_STORM_AFTER
from kanfif_edge.tasks.cyclone.layout import TRACK_FEATURES
from kanfif_edge.tasks.cyclone.observation import LARGEST_LABELS, SUFFIXES, parse_name
from kanfif_edge.tasks.cyclone.windows import scan_windows
from kanfif_edge.tasks.description import DESCRIPTION, Description, read_description, split_named
from kanfif_edge.tasks.times import format_time, parse_time

SPLITS = ("train", "val", "test")
TARGETS = tuple(LARGEST_LABELS)
_PAPERS_FIRST_HELD_OUT_YEAR = 2021
_KNOTS_IN = {"m/s": 1.9438, "km/h": 0.53996}
_CATEGORY_SLACK_KT = 3


class StormKey(NamedTuple):
    """Names recur, so a storm is its name and its first time."""

    start: datetime
    name: str

    def __str__(self) -> str:
        return f"{self.name} ({self.start:%Y-%m})"


class Splits(NamedTuple):
    """Labelled windows, each storm in one split. Only `train` keeps rotated copies, which have `flags`."""

    train: list[Item]
    val: list[Item]
    test: list[Item]
    skipped: list[Skipped]
    description: Description | None


def time_of(item: Item) -> datetime:
    return parse_time(item.key[1])


def storm_keys(sightings: Sequence[tuple[str, datetime]]) -> list[StormKey]:
    """The storm that each (name, time) belongs to."""
    keys: dict[tuple[str, datetime], StormKey] = {}
    previous = ("", datetime.min)
    for name, time in sorted(set(sightings)):
        continues = name == previous[0] and time - previous[1] <= NEW_STORM_AFTER
        keys[name, time] = keys[previous] if continues else StormKey(time, name)
        previous = (name, time)
    return [keys[sighting] for sighting in sightings]


def storms_of(items: Sequence[Item]) -> list[StormKey]:
    return storm_keys([(item.key[0], time_of(item)) for item in items])


def storm_mark(item: Item) -> str:
    """A labelled window's storm, by name and time of naming, which any part of its track gives alike."""
    observation = parse_name(PurePath(item.source).name)
    age = timedelta(hours=observation.track[TRACK_FEATURES.index("t")])
    return f"{observation.storm} {format_time(observation.time - age)}"


def assign_splits(storms: Sequence[StormKey]) -> dict[StormKey, str]:
    """The latest storms go to validation and test in turn, and the others to training."""
    ordered = sorted(set(storms))
    trained = _count_trained([storm.start.year for storm in ordered])
    return {
        storm: "train" if rank < trained else SPLITS[1 + (rank - trained) % 2]
        for rank, storm in enumerate(ordered)
    }


def _count_trained(years: list[int]) -> int:
    """How many of the storms, whose years these are in order, are trained on.

    The cut falls at a new year that holds out 5% to 50% of them: the paper's, or else the one nearest to a
    quarter. If no new year does, it falls at a quarter.
    """
    count = len(years)
    first_of_year = {year: rank for rank, year in reversed(list(enumerate(years)))}
    fair = {year: rank for year, rank in first_of_year.items() if max(2, count / 20) <= count - rank <= rank}
    if _PAPERS_FIRST_HELD_OUT_YEAR in fair:
        return fair[_PAPERS_FIRST_HELD_OUT_YEAR]
    by_storm = max(1, count - max(2, round(count / 4)))
    return min(fair.values(), key=lambda rank: abs(rank - by_storm), default=by_storm)


def split_folders(root: Path) -> dict[str, Path]:
    """The subfolders named for splits that hold anything; none if `root` itself holds samples."""
    entries = [entry for entry in sorted(root.iterdir()) if entry.name[0] != "."] if root.is_dir() else []
    if any(entry.name.lower().endswith(SUFFIXES) for entry in entries):
        return {}
    named = {split_named(entry.name): entry for entry in entries}
    folders = {split: named[split] for split in SPLITS if split in named and _holds_files(named[split])}
    if not folders and not any(entry.suffix == ".nc" for entry in entries):
        # Read from above, a dataset would lose its splits, its kelvin limits and its mark as synthetic.
        for inner in chain(root.glob(f"*/{DESCRIPTION}"), root.glob(f"*/*/{DESCRIPTION}")):
            raise InputError(f"{root} is not a dataset, but {inner.parent} is. Name that folder.")
    return folders


def _holds_files(folder: Path) -> bool:
    return folder.is_dir() and any(entry.name[0] != "." for entry in folder.iterdir())


def label_fault(labels: Mapping[str, float]) -> str:
    """Why these labels cannot be learnt or scored; empty if they can."""
    for target, most in LARGEST_LABELS.items():
        if target not in labels:
            return f"It has no true {target}. Give it in the name, as the authors' samples do."
        if not 0 < labels[target] <= most:
            return f"Its {target} of {labels[target]:g} is no storm's. Correct it in the name."
    wind, category = labels["wind_kt"], labels.get("category", -1)
    if category >= 0 and not _fits(wind, category):
        for unit, knots in _KNOTS_IN.items():
            if _fits(wind * knots, category):
                return (
                    f"Its wind of {wind:g} fits its category of {category:g} only in {unit}. Give it in kt."
                )
    return ""


def _fits(wind_kt: float, category: float) -> bool:
    return category_of(wind_kt - _CATEGORY_SLACK_KT) <= category <= category_of(wind_kt + _CATEGORY_SLACK_KT)


def labelled_windows(folder: Path) -> tuple[list[Item], list[Skipped]]:
    """The windows in `folder` that have both targets and no bridged slot, and the files that give none."""
    items, skipped = [], []
    for entry in scan_windows(folder, bridge=False).entries:
        if isinstance(entry, Skipped):
            # Best tracks have gaps, so in a dataset a sound file without its history is no fault.
            skipped.append(entry._replace(rejected=not entry.sound))
        elif fault := label_fault(entry.labels):
            skipped.append(Skipped(entry.source, fault))
        else:
            items.append(entry)
    return items, skipped


def read_splits(folder: Path) -> Splits:
    """Takes the splits that `folder` has as subfolders, or divides its storms by `assign_splits`."""
    description = read_description(folder)
    folders = split_folders(folder)
    windows: dict[str, list[Item]] = defaultdict(list)
    skipped: list[Skipped] = []
    for split, path in (folders or {"train": folder}).items():
        windows[split], lost = labelled_windows(path)
        prefix = f"{path.name}/" if folders else ""
        skipped += [entry._replace(source=prefix + entry.source) for entry in lost]
    if "val" not in folders:
        undivided = windows.pop("train", [])
        storms = storms_of(undivided)
        assigned = assign_splits(storms)
        for item, storm in zip(undivided, storms):
            split = assigned[storm]
            windows["val" if split in folders and split == "test" else split].append(item)
    for split, later in (("val", "test"), ("train", "val"), ("train", "test")):
        windows[split], leaked = _apart(windows[split], windows[later])
        reason = f"It is also in the {later} split. Keep each storm in one split."
        skipped += [Skipped(f"{storm} in the {split} split", reason) for storm in leaked]
    val, test = ([item for item in windows[split] if not item.flags] for split in SPLITS[1:])
    return Splits(windows["train"], val, test, skipped, description)


def _apart(items: list[Item], held_out: list[Item]) -> tuple[list[Item], list[StormKey]]:
    """`items` without the storms of `held_out`, and the storms that this removes."""
    storms = storms_of(items + held_out)
    leaked = set(storms[: len(items)]) & set(storms[len(items) :])
    return [item for item, storm in zip(items, storms) if storm not in leaked], sorted(leaked)
