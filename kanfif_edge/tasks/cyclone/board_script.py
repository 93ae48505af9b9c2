"""The cyclone task of a graph that takes and gives the scaling of the authors' board script."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from kanfif_edge.tasks.base import Flags, Prediction
from kanfif_edge.tasks.cyclone.layout import TRACK_FEATURES
from kanfif_edge.tasks.cyclone.ranges import Ranges, read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask


def _rescaling(source: Ranges, target: Ranges, names: Sequence[str]) -> np.ndarray:
    """The gains, then the shifts, that take values scaled by `source` to those scaled by `target`."""
    pairs = [(getattr(source, name), getattr(target, name)) for name in names]
    rows = [np.array([old.max - old.min, old.min - new.min]) / (new.max - new.min) for old, new in pairs]
    return np.array(rows, np.float32).T


class BoardScriptTask(CycloneTask):
    """Inputs and outputs are still judged by `ranges`, with which the model was trained."""

    def __init__(self, ranges: Ranges) -> None:
        super().__init__(ranges)
        script = read_ranges("published")
        self.track_to_model = _rescaling(script, ranges, TRACK_FEATURES)
        self.outputs_to_script = _rescaling(ranges, script, ("wind", "RMW"))

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "board_script": True}

    def _scaled(self, track: np.ndarray, image: np.ndarray) -> tuple[list[np.ndarray], Flags]:
        ((track, image), flags), (gain, shift) = super()._scaled(track, image), self.track_to_model
        return [(track - shift) / gain, image], flags

    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        scaled = [(output - shift) / gain for output, gain, shift in zip(outputs, *self.outputs_to_script)]
        return super().decode(scaled, flags)
