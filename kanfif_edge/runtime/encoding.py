"""Turns users' inputs into a device's feeds. Every route does so here, so that all give the same flags."""

from __future__ import annotations

from typing import Any, List, Mapping, NamedTuple

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.runtime.devices import Device
from kanfif_edge.tasks.base import Flags

SYNTHETIC_MODEL = "synthetic_model"


class Encoded(NamedTuple):
    """What `Encoder.encode` returned, as an entry for `map`."""

    feeds: List[np.ndarray]
    flags: Flags


class Encoder:
    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.task, self._is_synthetic = bundle.task, bundle.manifest.synthetic
        self._range_guard = bundle.manifest.form(device.form).range_guard() if device.fp16 else None

    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        feeds, flags = self.task.scale(inputs)
        return feeds, self.judge(feeds, flags)

    def judge(self, feeds: list[np.ndarray], flags: Flags) -> Flags:
        """The task's `judge`, with the flags that come from the model and the device."""
        flags = self.task.judge(feeds, flags)
        if self._range_guard:
            flags = self._range_guard(feeds, flags)
        if self._is_synthetic:
            flags = [(*own, SYNTHETIC_MODEL) for own in flags]
        return flags
