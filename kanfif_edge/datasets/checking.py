"""Checks a cyclone dataset: counts, gaps, ranges, bad files, and storms that leak between splits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from kanfif_edge.datasets.inventory import Sample, take_inventory
from kanfif_edge.datasets.splits import SPLITS, TARGETS, assign_splits, split_folders
from kanfif_edge.report.findings import Findings, Table
from kanfif_edge.tasks.cyclone.history import window_times
from kanfif_edge.tasks.cyclone.layout import BANDS, STEP, TRACK_FEATURES
from kanfif_edge.tasks.description import Description, read_description
from kanfif_edge.tasks.times import format_time

_QUANTITIES = (*TRACK_FEATURES, *TARGETS, "image")
_COUNTS = ("samples", "rotated", "windows", "storms", "years")
_LISTED_GAPS = 20


def check_cyclones(folder: Path) -> Findings:
    description = read_description(folder)
    folders = split_folders(folder) or {"all": folder}
    samples, faults = take_inventory(folders, description.kelvin if description else None)
    splits = {split: _figures([each for each in samples if each.split == split]) for split in folders}
    gaps, leaks = _gaps(samples), _leaks(samples)
    counts = [[split, *(figures[count] for count in _COUNTS)] for split, figures in splits.items()]
    ranges = [[name, *(_span(each["ranges"].get(name)) for each in splits.values())] for name in _QUANTITIES]
    tables = [Table("Counts", ["split", *_COUNTS], counts), Table("Ranges", ["", *splits], ranges)]
    if gaps:
        title = "Gaps" + f" (the first {_LISTED_GAPS}; --json gives all)" * (len(gaps) > _LISTED_GAPS)
        tables.append(Table(title, list(gaps[0]), [list(gap.values()) for gap in gaps[:_LISTED_GAPS]], 3))
    notes = _origin_notes(description)
    if "all" in folders:
        shares = Counter(assign_splits([sample.storm for sample in samples]).values())
        division = ", ".join(f"{shares[split]} {split}" for split in SPLITS)
        notes.append(f"It has no split folders, so `train` would divide its storms by date: {division}.")
    notes.append(f"Bad files: {len(faults)}. Leaking storms: {len(leaks)}. Gaps: {len(gaps)}.")
    problems = faults + leaks
    problems += [
        f"{folders[split]} has no window. Give samples at three consecutive 3-hourly times."
        for split, figures in splits.items()
        if not figures["windows"]
    ]
    summary = {
        "task": "cyclone",
        "synthetic": bool(description and description.synthetic),
        "kelvin": description.model_dump()["kelvin"] if description else None,
        "splits": splits,
        "gaps": gaps,
        "bad_files": faults,
        "leaks": leaks,
    }
    return Findings(f"Cyclone samples in {folder}", notes, tables, summary, problems)


def _origin_notes(description: Description | None) -> list[str]:
    notes = (
        ["SYNTHETIC: its imagery was drawn, not observed."] if description and description.synthetic else []
    )
    if not description or not description.kelvin:
        return [
            *notes,
            "Its kelvin limits are unknown, as the authors' are, so its models cannot take kelvin.",
        ]
    limits = (f"band {band} {span.min:g}..{span.max:g}" for band, span in zip(BANDS, description.kelvin))
    return [*notes, f"Kelvin limits: {', '.join(limits)}."]


def _figures(samples: Sequence[Sample]) -> dict[str, Any]:
    observations = [sample.observation for sample in samples]
    held = {(each.storm, each.rotation, each.time) for each in observations}
    rows = [(*each.track, *(each.labels[target] for target in TARGETS)) for each in observations]
    columns = [*zip(*rows), [end for sample in samples for end in sample.image_range]]
    years = sorted({sample.storm.start.year for sample in samples})
    return {
        "samples": len(samples),
        "rotated": sum(bool(each.rotation) for each in observations),
        "windows": sum(all((*series, step) in held for step in window_times(time)) for *series, time in held),
        "storms": len({sample.storm for sample in samples}),
        "years": "-".join(map(str, dict.fromkeys(years[:1] + years[-1:]))),
        "ranges": {name: [min(column), max(column)] for name, column in zip(_QUANTITIES, columns) if column},
    }


def _span(ends: Sequence[float] | None) -> str:
    return f"{round(ends[0], 2):g}..{round(ends[1], 2):g}" if ends else "-"


def _gaps(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    series = defaultdict(set)
    for sample in samples:
        series[sample.split, sample.storm].add(sample.observation.time)
    return [
        {"split": split, "storm": storm.name, "after": format_time(time), "missing": missing}
        for (split, storm), times in sorted(series.items(), key=lambda pair: pair[0][1])
        for time, later in pairwise(sorted(times))
        if (missing := -((time - later) // STEP) - 1)
    ]


def _leaks(samples: Sequence[Sample]) -> list[str]:
    """A storm leaks under its own name, or under another with the same time and place or the same image."""
    sightings = defaultdict(set)
    for split, storm, observation, _, digest in samples:
        lat, lon = observation.track[:2]
        for mark in (storm, digest, (observation.time, round(lat, 1), round(lon % 360, 1))):
            sightings[mark].add((SPLITS.index(split) if split in SPLITS else 0, storm))
    shared = {tuple(sorted(seen)) for seen in sightings.values() if len({rank for rank, _ in seen}) > 1}
    places = (", ".join(f"{storm} in {SPLITS[rank]}" for rank, storm in seen) for seen in sorted(shared))
    return [f"One storm or image leaks between splits: {each}. Keep it in one split." for each in places]
