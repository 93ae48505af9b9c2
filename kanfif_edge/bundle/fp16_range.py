"""The range of inputs over which a graph held in FP16, and the flag for a sample outside it."""

from __future__ import annotations

from typing import List, Mapping, Sequence

import numpy as np

from kanfif_edge.files.settings import Settings
from kanfif_edge.tasks.base import Flags

FLAG = "outside_fp16_range"


class Bounds(Settings):
    """A graph input's limits. A sample's values, in order, fall into as many equal runs as there are limits.

    So a small input has limits for each value, and a picture for each channel.
    """

    low: List[float]
    high: List[float]


class RangeGuard:
    """Flags the samples that an FP16 device was not proved on. An NPU saturates without a sign."""

    def __init__(self, bounds: Mapping[str, Bounds], inputs: Sequence[str]) -> None:
        self._limits = [
            (index, np.array(bounds[name].low, np.float32), np.array(bounds[name].high, np.float32))
            for index, name in enumerate(inputs)
            if name in bounds
        ]

    def __call__(self, feeds: Sequence[np.ndarray], flags: Flags) -> Flags:
        """`flags`, with ours added where it is due. Both arguments are as a task's `encode` gives them."""
        if not flags:
            return flags
        for index, low, high in self._limits:
            least = most = feeds[index].reshape(len(flags), -1)
            if least.shape[1] != len(low):
                runs = least.reshape(len(flags), len(low), -1)
                least, most = runs.min(axis=2), runs.max(axis=2)
            outside = (least < low) | (most > high)
            if np.count_nonzero(outside):
                marks = zip(flags, outside.any(axis=1))
                flags = [(*own, FLAG) if mark and FLAG not in own else own for own, mark in marks]
        return flags
