"""Reconciles a dataset's kelvin limits with a model's, since 0..1 means other temperatures under others."""

from __future__ import annotations

from functools import lru_cache, partial
from pathlib import Path
from typing import Callable

import numpy as np

from kanfif_edge.tasks.base import Arrays, Item
from kanfif_edge.tasks.cyclone.layout import IMAGE_SHAPE
from kanfif_edge.tasks.cyclone.ranges import Range
from kanfif_edge.tasks.cyclone.scaling import SCALED_IMAGE
from kanfif_edge.tasks.description import read_description


def rescaler(folder: Path, learnt: list[Range] | None) -> Callable[[Item], Item]:
    """What makes each item of `folder` read as if it had been scaled by the limits `learnt`."""

    @lru_cache(maxsize=None)
    def change_in(subfolder: str) -> tuple[np.ndarray, np.ndarray] | None:
        description = read_description(folder / subfolder)
        if not learnt or not description or not description.kelvin:
            return None
        (low, high), (new_low, new_high) = _limits(description.kelvin), _limits(learnt)
        gain, shift = (high - low) / (new_high - new_low), (low - new_low) / (new_high - new_low)
        return (gain, shift) if shift.any() or (gain != 1).any() else None

    def rescaled(item: Item) -> Item:
        change = change_in(item.source.rpartition("/")[0])
        return item if change is None else item._replace(read=partial(_read_rescaled, item.read, *change))

    return rescaled


def _limits(spans: list[Range]) -> np.ndarray:
    """The lows, then the highs, of each channel."""
    pairs = np.resize([(span.min, span.max) for span in spans], (IMAGE_SHAPE[0], 2))
    return pairs.T[..., None, None].astype(np.float32)


def _read_rescaled(read: Callable[[], Arrays], gain: np.ndarray, shift: np.ndarray) -> Arrays:
    inputs = read()
    image = inputs["image"]
    is_scaled = image.dtype.kind == "f" and image.max() <= SCALED_IMAGE[1]
    return {**inputs, "image": image * gain + shift} if is_scaled else inputs
