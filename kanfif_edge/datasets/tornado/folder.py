"""Finds a folder's labelled samples, and the split that each belongs to."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.splits import split_folders
from kanfif_edge.datasets.tornado.catalog import CATALOG, read_catalog
from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import data_files
from kanfif_edge.tasks.base import Skipped
from kanfif_edge.tasks.description import read_description
from kanfif_edge.tasks.tornado.netcdf import SUFFIXES, UNLABELLED, Header, read_frame, read_header
from kanfif_edge.tasks.tornado.task import TornadoTask

FILES_PER_PROCESS = 500  # fewer do not repay starting one


class Sample(NamedTuple):
    source: str  # its path within the folder
    header: Header


class Listing(NamedTuple):
    root: Path
    splits: dict[str, list[str]]  # files that neither the catalog nor a folder places are under ""
    absent: int  # files in the catalog but not on disk, as when only some years are downloaded

    @property
    def synthetic(self) -> bool:
        description = read_description(self.root)
        return bool(description and description.synthetic)

    def for_training(self) -> list[str]:
        """Where some files have a split, one that has none might be a test file, and is left out."""
        return self.splits.get("" if list(self.splits) == [""] else "train", [])

    def for_testing(self) -> list[str]:
        if "test" not in self.splits:
            raise InputError(
                f"{self.root} has no test split. Put the files to score in a folder called test, "
                "or give them the type test in the catalog."
            )
        return self.splits["test"]

    def labelled(
        self, names: Sequence[str], held_out: Sequence[str] = ()
    ) -> tuple[list[Sample], list[Skipped]]:
        """The files that have a label, and the others. Only their headers are read.

        TorNet's names are unique, so a file with the name of one in `held_out` is its copy, and is left out.
        """
        twins = {PurePath(name).name: name for name in held_out}
        samples, skipped = [], []
        for name in tqdm(names, desc="Reading labels", unit="file", disable=None, leave=False):
            try:
                if twin := twins.get(PurePath(name).name):
                    raise InputError(f"{twin} has the same name. Keep one, in one split.")
                header = read_header(self.root / name)
                if header.tornadic is None:
                    raise InputError(UNLABELLED)
            except InputError as error:
                skipped.append(Skipped(name, str(error)))
            else:
                samples.append(Sample(name, header))
        return samples, skipped

    def readable(self, samples: Sequence[Sample]) -> tuple[list[Sample], list[Skipped], Counter[str]]:
        """Reads the radar fields too. Returns the sound samples, the others, and how many have each flag."""
        from joblib import Parallel, cpu_count, delayed

        pool = Parallel(min(cpu_count(), 1 + len(samples) // FILES_PER_PROCESS), return_as="generator")
        outcomes = pool(delayed(_flags_or_fault)(self.root.absolute() / each.source) for each in samples)
        progress = tqdm(outcomes, "Checking", len(samples), unit="file", disable=None, leave=False)
        sound, skipped, flags = [], [], Counter[str]()
        for sample, outcome in zip(samples, progress, strict=True):
            if isinstance(outcome, str):
                skipped.append(Skipped(sample.source, outcome))
            else:
                sound.append(sample)
                flags.update(outcome)
        return sound, skipped, flags

    def fingerprint(self, names: Sequence[str]) -> str:
        """A digest of names and sizes. The files are compressed, so a change nearly always alters a size."""
        facts = [(name, (self.root / name).exists() and (self.root / name).stat().st_size) for name in names]
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _flags_or_fault(path: Path) -> tuple[str, ...] | str:
    try:
        return TornadoTask("v1").encode(read_frame(path))[1][0]  # V2 only adds filters, which cannot fail
    except InputError as error:
        return str(error)


def list_files(path: Path) -> Listing:
    """A file's split is the catalog's or, failing that, its folder's. It is never worked out from dates."""
    if path.is_file():
        return Listing(path.parent, {"": [path.name]}, 0)
    names = sorted(data_files(path, SUFFIXES))
    catalog = read_catalog(path / CATALOG) if (path / CATALOG).exists() else {}
    folders = {folder.name: split for split, folder in split_folders(path).items()}
    splits: dict[str, list[str]] = {}
    for name in names:
        parts = PurePath(name).parts
        splits.setdefault(catalog.get(parts[-1]) or folders.get(parts[0], ""), []).append(name)
    return Listing(path, splits, len(catalog.keys() - {PurePath(name).name for name in names}))


def labels_of(samples: Sequence[Sample]) -> np.ndarray:
    return np.array([sample.header.tornadic for sample in samples], bool)


def hold_out(samples: Sequence[Sample], share: float) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. A day's storms stay together, or their near-copies would leak."""
    from sklearn.model_selection import StratifiedGroupKFold

    labels = labels_of(samples)
    # Storms peak around 00 UTC, so days are cut at 12 UTC.
    days = np.array([(sample.header.time - timedelta(hours=12)).toordinal() for sample in samples])
    folds = min(round(1 / share), len(set(days[labels])), len(set(days[~labels])))
    if folds >= 2:
        for parts in StratifiedGroupKFold(folds, shuffle=True, random_state=0).split(labels, labels, days):
            if all(len(set(labels[part])) == 2 for part in parts):
                return [samples[index] for index in parts[0]], [samples[index] for index in parts[1]]
    raise InputError(
        f"The {len(samples)} training samples, {labels.sum()} of them tornadic, leave none to validate on. "
        "Give samples with and without a tornado from two days or more each, or add a val folder."
    )
