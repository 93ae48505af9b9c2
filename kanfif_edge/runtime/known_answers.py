"""Checks a device against recorded outputs. An NPU turns overflow into plausible numbers, not errors."""

from __future__ import annotations

import shlex
from itertools import cycle
from typing import Mapping, Sequence

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.reference import Origin
from kanfif_edge.errors import DeviceError
from kanfif_edge.runtime.devices import find_device
from kanfif_edge.runtime.runner import Runner
from kanfif_edge.tasks.agreement import Agreement, Allowed, compare, misses
from kanfif_edge.tasks.base import Arrays, Task

MOST_UNCHECKED_CALLS = 16  # a chip gives a known answer after this many calls


class WrongAnswers(DeviceError):
    """A device ran, but missed the bundle's known answers."""


def default_tolerance(bundle: Bundle, device: str, origin: Origin) -> Allowed:
    """FP16's if the device or the reference rounds that coarsely, else FP32's. TF32 is as coarse as FP16."""
    return bundle.manifest.tolerances("fp16" if find_device(device).fp16 or origin.tf32 else "fp32")


class KnownAnswers:
    """A bundle's reference inputs, and the judge of what a device gives for them."""

    def __init__(self, bundle: Bundle, device: str) -> None:
        inputs, self._expected, origin = bundle.reference()
        self.feeds = bundle.task.feeds(inputs)
        self._bundle, self._device = bundle, device
        self._tolerance = default_tolerance(bundle, device, origin)

    def compare(self, actual: Mapping[str, np.ndarray]) -> dict[str, Agreement]:
        """How far `actual` lies from what `feeds` should give."""
        return compare(actual, self._expected, self._tolerance)

    def judge(self, actual: Mapping[str, np.ndarray]) -> dict[str, Agreement]:
        """Raises WrongAnswers unless `actual` is what `feeds` should give."""
        agreements = self.compare(actual)
        missed = misses(agreements)
        if missed:
            path = shlex.quote(str(self._bundle.path))
            raise WrongAnswers(
                f"The {self._device} device fails the bundle's known answers: {missed[0]}. "
                f"`kanfif-edge parity {path} --device {self._device}` shows the errors."
            )
        return agreements

    def spot_check(self) -> SpotCheck:
        """Keeps the lowest and the highest answer, so that no constant can pass for both."""
        first = self._expected[next(iter(self._tolerance), next(iter(self._expected)))]
        levels = first.reshape(len(first), -1)[:, 0]
        samples = [
            (
                [feed[[row]] for feed in self.feeds],
                {name: array[[row]] for name, array in self._expected.items()},
            )
            for row in (levels.argmin(), levels.argmax())
        ]
        return SpotCheck(self._bundle.task, samples, self._tolerance)


class SpotCheck:
    """One known answer at a time, cheap enough to run between users' calls."""

    def __init__(
        self, task: Task, samples: Sequence[tuple[list[np.ndarray], Arrays]], tolerance: Allowed
    ) -> None:
        self._task, self._samples, self._tolerance = task, cycle(samples), tolerance

    def run(self, runner: Runner) -> None:
        feeds, expected = next(self._samples)
        actual = self._task.decode(runner.run(feeds), [()])
        require_close(actual, expected, self._tolerance, f"The {runner.device} worker misses a known answer")


def require_close(
    actual: Mapping[str, np.ndarray],
    expected: Mapping[str, np.ndarray],
    tolerance: Allowed,
    fault: str,
) -> None:
    """Raises WrongAnswers, beginning with `fault`, unless the outputs agree."""
    for name, allowed in tolerance.items():
        one, other = actual[name], expected[name]
        if one.tobytes() != other.tobytes() and not np.allclose(one, other, 0, allowed, equal_nan=True):
            for missed in misses(compare(actual, expected, {name: allowed})):  # slower, but names the column
                raise WrongAnswers(f"{fault}: {missed}.")
