"""Writes observations under the authors' names, in kelvin, so that a file means the same wherever it goes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kanfif_edge.datasets.splits import StormKey, assign_splits
from kanfif_edge.tasks.cyclone.observation import Observation, format_name
from kanfif_edge.tasks.cyclone.ranges import Range
from kanfif_edge.tasks.description import Description

Limits = Sequence[tuple[float, float]]


def cyclone_description(limits: Limits, synthetic: bool) -> Description:
    kelvin = [Range(min=low, max=high) for low, high in limits]
    return Description(task="cyclone", synthetic=synthetic, kelvin=kelvin)


def splits_of(lives: Sequence[Sequence[Observation]]) -> list[str]:
    """The split of each storm, given its observations."""
    storms = [StormKey(life[0].time, life[0].storm) for life in lives]
    assigned = assign_splits(storms)
    return [assigned[storm] for storm in storms]


def write_sample(folder: Path, observation: Observation, earlier: np.ndarray, now: np.ndarray) -> None:
    folder.mkdir(exist_ok=True)
    np.save(folder / format_name(observation), np.concatenate([earlier, now]))
