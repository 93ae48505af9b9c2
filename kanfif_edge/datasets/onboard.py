"""The on-board model's datasets: frames.csv, and the pictures that it lists."""

import csv
import hashlib
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.build import Built
from kanfif_edge.datasets.output import new_dataset
from kanfif_edge.datasets.splits import SPLITS, StormKey, assign_splits, storm_keys
from kanfif_edge.errors import InputError
from kanfif_edge.report.findings import Findings, Table
from kanfif_edge.report.results_csv import as_text
from kanfif_edge.scans.geometry import DEGREES_PER_PIXEL
from kanfif_edge.tasks.base import Skipped
from kanfif_edge.tasks.description import Description, read_description
from kanfif_edge.tasks.onboard.frames import (
    COLUMNS,
    LABELS,
    TABLE,
    WINDOW_BAND,
    Frame,
    list_frames,
    read_kelvin,
    resampled,
)
from kanfif_edge.tasks.onboard.task import OnboardSettings, OnboardTask
from kanfif_edge.tasks.times import format_time

_SCAN_SIDE, _SCAN_CORE = 192, 128


def storms_of(frames: Sequence[Frame]) -> list[StormKey]:
    return storm_keys([(frame.storm, frame.time) for frame in frames])


def lives(frames: Sequence[Frame]) -> Iterator[tuple[StormKey, list[int]]]:
    """Each storm with its frames' positions. `frames` are in order of storm and time."""
    storms = storms_of(frames)
    return ((storm, list(at)) for storm, at in groupby(range(len(frames)), storms.__getitem__))


def with_splits(frames: Sequence[Frame]) -> list[Frame]:
    """Each storm in the split that its frames name, or else in `train`; if none names any, by date."""
    named = {storm: {frames[index].split for index in at} - {""} for storm, at in lives(frames)}
    for storm, splits in named.items():
        if len(splits) > 1:
            raise InputError(f"{storm} is in the splits {' and '.join(sorted(splits))}. Keep it in one.")
    by_date = {} if any(named.values()) else assign_splits(list(named))
    chosen = {storm: min(splits, default=by_date.get(storm, "train")) for storm, splits in named.items()}
    return [frame._replace(split=chosen[storm]) for frame, storm in zip(frames, storms_of(frames))]


def is_synthetic(data: Path) -> bool:
    description = read_description(data if data.is_dir() else data.parent)
    return bool(description and description.synthetic)


def readable(
    frames: Iterable[Frame], task: OnboardTask, faults: list[Skipped]
) -> Iterator[tuple[Frame, np.ndarray]]:
    """Each frame that `task` would take, with its kelvin. The others are added to `faults`."""
    view = task.view
    for frame in tqdm(frames, "reading", unit="frame", disable=None, leave=False):
        try:
            kelvin = read_kelvin(frame, view.bands)
            task.screened(resampled(kelvin, frame.width_deg, view.side, view.degrees_per_pixel))
        except InputError as error:
            faults.append(Skipped(frame.source, str(error)))
        else:
            yield frame, kelvin


def described(faults: Iterable[Skipped]) -> list[str]:
    """A line for each fault, led by its file."""
    return [f"{fault.source}: {fault.reason}" for fault in faults]


def build_from_table(out: Path, table: Path) -> Built:
    """Copies the pictures as they are, so that the dataset gives the table's own results."""
    with new_dataset(out, Description(task="onboard", synthetic=is_synthetic(table))) as draft:
        frames, faults = list_frames(table, labelled=True)
        if any(frame.is_sample for frame in frames):
            raise InputError(
                f"{table} is already a dataset. Train on it as it is, or name a CSV with --table."
            )
        good = [frame for frame, _ in readable(frames, OnboardTask(OnboardSettings()), faults)]
        problems = described(faults)
        return Built(_fill(draft, good, problems), Counter(), problems)


def build_from_scans(out: Path, tracks: Sequence[Path], imagery: Sequence[Path]) -> Built:
    """The window band of every scan of a storm, cut as in flight."""
    from kanfif_edge.datasets.frames import labelled_views

    frames, problems = [], list[str]()
    with new_dataset(out, Description(task="onboard", synthetic=False)) as draft:
        with TemporaryDirectory(dir=draft) as crops:
            views = labelled_views(
                tracks, imagery, side=_SCAN_SIDE, core=_SCAN_CORE, bands=(WINDOW_BAND,), problems=problems
            )
            for index, (storm, fix, view) in enumerate(views):
                path = Path(crops, f"{index}.npy")
                assert view.kelvin is not None
                np.save(path, view.kelvin)
                given = zip(LABELS, (fix.wind_kt, fix.rmw_nmi, fix.pressure))
                labels = {label: round(value, 1) for label, value in given if np.isfinite(value)}
                frame = Frame(
                    path.name, path, storm, view.time.replace(microsecond=0), _SCAN_SIDE * DEGREES_PER_PIXEL
                )
                frames.append(frame._replace(lat=round(view.lat, 3), lon=round(view.lon, 3), labels=labels))
            distinct = {(frame.storm, frame.time): frame for frame in frames}
            written = _fill(draft, [distinct[key] for key in sorted(distinct)], problems)
        return Built(written, Counter(), problems)


def _fill(folder: Path, frames: Sequence[Frame], problems: Sequence[str]) -> Counter[str]:
    if not frames:
        raise InputError(" ".join(["No frame could be used.", *problems[:3]]))
    copies = []
    for index, frame in enumerate(with_splits(frames)):
        name = f"{frame.split}/{index:06d}{frame.path.suffix.lower()}"
        (folder / frame.split).mkdir(exist_ok=True)
        shutil.copyfile(frame.path, folder / name)
        copies.append(frame._replace(source=name))
    write_table(folder / TABLE, copies)
    return Counter(frame.split for frame in copies)


def write_table(path: Path, frames: Iterable[Frame]) -> None:
    """What a frame lacks stays blank."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for frame in frames:
            cells = {name: getattr(frame, name) for name in ("width_deg", "lat", "lon", "split")}
            cells |= {"file": frame.source, "storm": as_text(frame.storm), "time": format_time(frame.time)}
            cells |= dict(zip(("black_k", "white_k"), frame.grey_scale or ()))
            writer.writerow({**cells, **frame.labels, "bands": " ".join(map(str, frame.bands))})


def check_frames(folder: Path) -> Findings:
    """Reads every picture, as training would."""
    frames, faults = list_frames(folder, labelled=True)
    by_split, seen_in = defaultdict(list), defaultdict(set)
    for frame, kelvin in readable(with_splits(frames), OnboardTask(OnboardSettings()), faults):
        by_split[frame.split].append(frame)
        seen_in[hashlib.sha256(kelvin.tobytes()).digest()].add((frame.split, frame.storm))
    shared = {tuple(sorted(seen)) for seen in seen_in.values() if len(dict(seen)) > 1}
    places = (" and ".join(f"{storm} in {split}" for split, storm in seen) for seen in sorted(shared))
    leaks = [f"One picture leaks between splits: {each}. Keep it in one split." for each in places]
    splits = {split: _figures(by_split[split]) for split in SPLITS if split in by_split}
    rows = [[split, *figures.values()] for split, figures in splits.items()]
    synthetic = is_synthetic(folder)
    notes = ["SYNTHETIC: its imagery was drawn, not observed."] * synthetic
    notes.append(f"Bad files: {len(faults)}. Leaking storms: {len(leaks)}.")
    summary = {"task": "onboard", "synthetic": synthetic, "splits": splits, "leaks": leaks}
    table = Table("Counts, and frames with each label", ["split", *_figures([])], rows)
    problems = described(faults)
    return Findings(
        f"Frames in {folder}", notes, [table], summary | {"bad_files": problems}, problems + leaks
    )


def _figures(frames: Sequence[Frame]) -> dict[str, float]:
    storms = [[frames[index].time for index in at] for _, at in lives(frames)]
    gaps = [(later - time).total_seconds() / 3600 for times in storms for time, later in pairwise(times)]
    return {
        "frames": len(frames),
        "storms": len(storms),
        **{label: sum(label in frame.labels for frame in frames) for label in LABELS},
        "strongest_kt": max((frame.labels.get("wind_kt", 0) for frame in frames), default=0),
        "longest_gap_hours": round(max(gaps, default=0), 1),
    }
