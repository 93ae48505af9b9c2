"""One slot's model in one worker process, and the checks that its answers must pass."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np

from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.slots import Slots
from kanfif_edge.errors import BundleError
from kanfif_edge.runtime.known_answers import WrongAnswers, default_tolerance
from kanfif_edge.runtime.model import Model, load
from kanfif_edge.tasks.base import Prediction


class Worker:
    def __init__(self, slots: Slots, slot: str, device: str, config: Config) -> None:
        """Proves the slot on `device`: its hashes, then all of its known answers."""
        main, spare = slots.copies(slot)
        try:
            self.model = _load(main, device, config)
        except BundleError:  # the disk may be too full for a repair
            self.model = _load(spare, device, config)
        self.slot, self.device, self.model_hash = slot, self.model.device, self.model.bundle.model_hash
        try:
            inputs, outputs, origin = self.model.bundle.reference()
        except BaseException:
            self.model.close()
            raise
        self._tolerance = default_tolerance(self.model.bundle, self.device, origin)
        self._question = {name: array[:1].copy() for name, array in inputs.items()}
        self._answer = {name: array[:1].copy() for name, array in outputs.items()}

    def probe(self) -> None:
        """One known answer, cheap enough to follow every group of results."""
        self._require_close(self.model.predict(**self._question), self._answer, "misses a known answer")

    def predict_twice(self, inputs: Mapping[str, Any]) -> Prediction:
        """A bit that flips in one answer leaves no trace for a later check to find, except by comparison."""
        first, second = self.model.predict(**inputs), self.model.predict(**inputs)
        self._require_close(first, second, "gave two answers to one sample")
        return first

    def _require_close(
        self, actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], fault: str
    ) -> None:
        for name, allowed in self._tolerance.items():
            one, other = actual[name], expected[name]
            if one.tobytes() != other.tobytes() and not np.allclose(one, other, 0, allowed, equal_nan=True):
                raise WrongAnswers(f"The {self.device} worker {fault}: {name} is off by over {allowed:.3g}.")


def _load(path: Path, device: str, config: Config) -> Model:
    timeout = config.healing.hang_seconds
    return load(
        path, device, config.threads, runtime=config.runtime, isolate=True, timeout=timeout, restart=False
    )
