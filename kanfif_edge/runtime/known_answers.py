"""Checks a device against recorded outputs. An NPU turns overflow into plausible numbers, not errors."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.reference import Origin
from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.devices import FP32_DEVICES
from kanfif_edge.tasks.agreement import Agreement, compare, misses


class WrongAnswers(DeviceError):
    """A device ran, but missed the bundle's known answers."""


def default_tolerance(bundle: Bundle, device: str, origin: Origin) -> dict[str, float]:
    """That of the coarser side. TF32 has FP16's ten bits of precision."""
    tolerance = bundle.manifest.tolerance
    return tolerance.fp32 if device in FP32_DEVICES and not origin.tf32 else tolerance.fp16


def check_known_answers(
    bundle: Bundle, device: str, run: Callable[[Sequence[np.ndarray]], list[np.ndarray]]
) -> dict[str, Agreement]:
    inputs, expected, origin = bundle.reference()
    feeds, flags = bundle.task.encode(inputs)
    actual = bundle.task.decode(run(feeds), flags)
    agreements = compare(actual, expected, default_tolerance(bundle, device, origin))
    missed = misses(agreements)
    if missed:
        raise WrongAnswers(
            f"The {device} device fails the bundle's known answers: {missed[0]}. "
            f"`kanfif-edge parity {bundle.path} --device {device}` shows the errors."
        )
    return agreements
