"""The range of inputs over which a graph held in FP16, and the flag for a sample outside it."""

from __future__ import annotations

from typing import Any, List, Mapping, Sequence, Tuple

import numpy as np

from kanfif_edge.files.settings import Settings
from kanfif_edge.tasks.base import Flags

FLAG = "outside_fp16_range"


class Bounds(Settings):
    """A graph input's limits. A sample's values, in order, fall into as many equal runs as there are limits.

    So a small input has limits for each value, and a picture for each channel. With a `centre`, a sample
    must also lie within the ellipsoid about it whose half-axes are `reach`: each value may be extreme, but
    not all at once. With `means`, each run's mean has a low and a high limit too.
    """

    low: List[float]
    high: List[float]
    centre: List[float] = []
    reach: List[float] = []
    means: List[Tuple[float, float]] = []


class RangeGuard:
    """Flags the samples that an FP16 device was not proved on. An NPU saturates without a sign."""

    def __init__(self, bounds: Mapping[str, Bounds], inputs: Sequence[str]) -> None:
        self._limits = [
            (
                index,
                [
                    np.array(each, np.float32)
                    for each in (own.low, own.high, own.centre, own.reach, own.means)
                ],
            )
            for index, own in enumerate(map(bounds.get, inputs))
            if own is not None
        ]

    def __call__(self, feeds: Sequence[np.ndarray], flags: Flags) -> Flags:
        """`flags`, with ours added where it is due. Both arguments are as a task's `encode` gives them."""
        if not flags:
            return flags
        for index, (low, high, centre, reach, means) in self._limits:
            values = least = most = feeds[index].reshape(len(flags), -1)
            if values.shape[1] != len(low):
                runs = values.reshape(len(flags), len(low), -1)
                least, most = runs.min(axis=2), runs.max(axis=2)
            outside: Any = ((least < low) | (most > high)).any(axis=1)
            if len(means):
                mean = values.reshape(len(flags), len(means), -1).mean(axis=2)
                outside |= ((mean < means[:, 0]) | (mean > means[:, 1])).any(axis=1)
            if len(centre):
                offsets = (values - centre) / reach
                outside |= np.einsum("ij,ij->i", offsets, offsets) > 1
            if np.count_nonzero(outside):
                flags = [(*own, FLAG) if out and FLAG not in own else own for own, out in zip(flags, outside)]
        return flags
