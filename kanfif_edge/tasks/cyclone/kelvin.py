"""Reconciles a dataset's kelvin limits with a model's, since 0..1 means other temperatures under others."""

from __future__ import annotations

from functools import lru_cache, partial
from pathlib import Path
from typing import Callable

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Arrays, Item
from kanfif_edge.tasks.cyclone.layout import IMAGE_SHAPE
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE_KELVIN, Range
from kanfif_edge.tasks.cyclone.scaling import SCALED_IMAGE
from kanfif_edge.tasks.description import read_description

ASSUMED = "kelvin_limits_assumed"

_Change = Callable[[np.ndarray], np.ndarray]


def reconciler(folder: Path, learnt: list[Range] | None, convert: bool = False) -> Callable[[Item], Item]:
    """What fits each item of `folder` to a model with the limits `learnt`.

    A file scaled by other limits is refused, since the inbox and HTTP, which see no dataset.json, would give
    it another wind. For scores, which go by no other route, `convert` restores its temperatures instead.
    """

    @lru_cache(maxsize=None)
    def limits_in(subfolder: str) -> list[Range] | None:
        description = read_description(folder / subfolder)
        return description.kelvin if description else None

    def reconciled(item: Item) -> Item:
        stored = limits_in(item.source.rpartition("/")[0])
        if not stored or (learnt and not differ(stored, learnt)):
            return item
        if not learnt:
            read = partial(_read_changed, item.read, partial(_as_scaled, limits=stored))
            return item._replace(read=read, flags=(*item.flags, ASSUMED))
        change = partial(as_kelvin, limits=stored) if convert else refuse_scaled
        return item._replace(read=partial(_read_changed, item.read, change))

    return reconciled


def differ(one: list[Range] | None, other: list[Range] | None) -> bool:
    """Whether both limits are known, and are not the same."""
    return bool(one and other and not np.array_equal(_limits(one), _limits(other)))


def as_kelvin(image: np.ndarray, limits: list[Range]) -> np.ndarray:
    """The temperatures of an image that is in kelvin already, or is scaled by `limits`."""
    low, high = _limits(limits)
    return low + image.astype(np.float32) * (high - low) if _is_scaled(image) else image


def _as_scaled(image: np.ndarray, limits: list[Range]) -> np.ndarray:
    low, high = _limits(limits)
    is_kelvin = image.dtype.kind == "f" and image.min() >= POSSIBLE_KELVIN[0]
    return (image - low) / (high - low) if is_kelvin else image


def refuse_scaled(image: np.ndarray) -> np.ndarray:
    if _is_scaled(image):
        raise InputError(
            "Its image is scaled by its dataset's kelvin limits, which are not the model's. "
            "Rewrite the dataset in kelvin with `kanfif-edge dataset upgrade DATASET -o NEW`."
        )
    return image


def _is_scaled(image: np.ndarray) -> bool:
    return image.dtype.kind == "f" and bool(
        image.flat[0] <= SCALED_IMAGE[1] and image.max() <= SCALED_IMAGE[1]
    )


def _limits(spans: list[Range]) -> np.ndarray:
    """The lows, then the highs, of each channel."""
    pairs = np.resize([(span.min, span.max) for span in spans], (IMAGE_SHAPE[0], 2))
    return pairs.T[..., None, None].astype(np.float32)


def _read_changed(read: Callable[[], Arrays], change: _Change) -> Arrays:
    inputs = read()
    return {**inputs, "image": change(inputs["image"])}
