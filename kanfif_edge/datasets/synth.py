"""Draws synthetic imagery over given or generated tracks."""

import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.generated_tracks import generate_storms
from kanfif_edge.datasets.output import new_dataset
from kanfif_edge.datasets.storms import tracks_of, usable
from kanfif_edge.datasets.tracks import read_storms
from kanfif_edge.datasets.writing import cyclone_description, splits_of, write_sample
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.layout import STEP, STEPS
from kanfif_edge.tasks.cyclone.observation import Observation
from kanfif_edge.tasks.cyclone.vortex import SYNTHETIC_KELVIN, Vortex

_GENERATED_STORMS = 24
_GENERATED_STEPS = 16


def synthesize(
    out: Path, tracks: Sequence[Path] = (), count: int | None = None, steps: int | None = None, seed: int = 0
) -> Counter[str]:
    """Writes at most `steps` samples of each of at most `count` storms; returns each split's count.

    By default that is all of `tracks` or, without any, 16 samples of each of 24 generated storms.
    """
    if (count is not None and count < 1) or (steps is not None and steps < STEPS) or seed < 0:
        raise InputError(f"Ask for 1 storm or more, {STEPS} steps or more, and a seed of 0 or more.")
    with new_dataset(out, cyclone_description(SYNTHETIC_KELVIN, synthetic=True)) as draft:
        known = read_storms(tracks) if tracks else generate_storms(count or _GENERATED_STORMS, seed)
        steps = steps if tracks else steps or _GENERATED_STEPS
        lives = [track.observations for track in usable(tracks_of(known))]
        if count and count < len(lives):
            lives = [lives[index] for index in np.linspace(0, len(lives) - 1, count).round().astype(int)]
        lives = [_stretch(life, steps or len(life), seed) for life in lives]
        counts: Counter[str] = Counter()
        for life, split in zip(tqdm(lives, unit="storm", disable=None, leave=False), splits_of(lives)):
            _draw(life, draft / split, seed)
            counts[split] += len(life)
    return counts


def _generator(first: Observation, seed: int) -> np.random.Generator:
    """A storm's own generator, so that it looks the same whichever others are drawn with it."""
    return np.random.default_rng([seed, zlib.crc32(f"{first.storm} {first.time}".encode())])


def _stretch(life: list[Observation], steps: int, seed: int) -> list[Observation]:
    start = _generator(life[0], seed).integers(max(len(life) - steps, 0) + 1)
    return life[start : start + steps]


def _draw(life: list[Observation], folder: Path, seed: int) -> None:
    vortex = Vortex(_generator(life[0], seed))

    def next_frame(observation: Observation) -> np.ndarray:
        labels, lat = observation.labels, observation.track[0]
        bands = vortex.draw(labels["wind_kt"], labels["rmw_nmi"]).astype(np.float16)
        return bands[:, ::-1] if lat < 0 else bands

    frames: dict[datetime, np.ndarray] = {}
    for observation in life:
        earlier = (
            frames.pop(observation.time - STEP)
            if observation.time - STEP in frames
            else next_frame(observation)
        )
        frames[observation.time] = next_frame(observation)
        write_sample(folder, observation, earlier, frames[observation.time])
