"""The labelled windows to score, and the models' answers to them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from kanfif_edge.datasets.splits import TARGETS, StormKey, labelled_windows, storms_of
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import Contender
from kanfif_edge.tasks.base import Item, Skipped
from kanfif_edge.tasks.cyclone.kelvin import reconciler
from kanfif_edge.tasks.cyclone.ranges import Range
from kanfif_edge.tasks.cyclone.windows import Window


class Cases(NamedTuple):
    items: list[Item]
    storms: list[StormKey]
    track: np.ndarray  # (N, 3, 5)
    truth: np.ndarray  # (N, 2), as TARGETS

    def where(self, keep: np.ndarray) -> "Cases":
        (kept,) = np.nonzero(keep)
        items, storms = [self.items[i] for i in kept], [self.storms[i] for i in kept]
        return Cases(items, storms, self.track[kept], self.truth[kept])

    @property
    def storm_numbers(self) -> np.ndarray:
        """From 0, in order of time."""
        numbers = {storm: number for number, storm in enumerate(sorted(set(self.storms)))}
        return np.array([numbers[storm] for storm in self.storms], int)


def read_cases(folder: Path) -> tuple[Cases, list[Skipped]]:
    """Opens no image. A rotated copy is left out where its original is present."""
    items, skipped = labelled_windows(folder)
    upright = {item.key for item in items if not item.flags}
    items = [item for item in items if not item.flags or item.key not in upright]
    track = [cast(Window, item.read).rows for item in items]
    truth = [[item.labels[target] for target in TARGETS] for item in items]
    return Cases(items, storms_of(items), np.array(track), np.array(truth)), skipped


class Answers(NamedTuple):
    predicted: np.ndarray  # (N, 2); NaN for a case that has a fault
    faults: dict[str, str]  # by file name
    flagged: Counter[str]  # cases, by what was flagged in their inputs


def reconciled(contender: Contender, items: Sequence[Item], folder: Path) -> list[Item]:
    """The items, reading as images that the contender can take."""
    return list(map(reconciler(folder, kelvin_of(contender), convert=True), items))


def answers_of(contender: Contender, items: Sequence[Item], folder: Path) -> Answers:
    items = reconciled(contender, items, folder)
    predicted, faults, flagged = np.full((len(items), len(TARGETS)), np.nan), {}, Counter[str]()
    for item, row, outcome in zip(items, predicted, contender.run(items), strict=True):
        if isinstance(outcome, InputError):
            faults[item.source] = str(outcome)
            continue
        row[:] = [outcome[target][0] for target in TARGETS]
        flagged.update(flag for flag in outcome.flags[0] if not flag.startswith(("wind", "rmw", "synthetic")))
        if not np.isfinite(row).all():
            faults[item.source] = f"{contender.label} gives no finite answer. Check it with `parity`."
    return Answers(predicted, faults, flagged)


def kelvin_of(contender: Contender) -> list[Range] | None:
    spans = contender.model.task.settings()["ranges"]["kelvin"]
    return spans and [Range(**span) for span in spans]
