"""The contract that every back end keeps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Sequence

import numpy as np

CLOSED = "This model is closed. Use it inside its `with` block, or load it again."


class Runner(ABC):
    """One loaded graph. Arrays are C-contiguous float32, in the manifest's order."""

    device: str
    runtime: str  # the library that runs it
    batch: int  # the most samples in one `infer`
    static: bool  # whether `infer` needs exactly `batch` samples

    @abstractmethod
    def infer(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One call of the graph. The outputs belong to the caller. Raises DeviceError."""

    @abstractmethod
    def close(self) -> None: ...

    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Any positive number of samples."""
        count = len(feeds[0])
        if count > self.batch:
            return joined([self.run(part) for part in cut(feeds, self.batch)])
        if count == self.batch or not self.static:
            return self.infer(feeds)
        # Repeating a real sample cannot overflow where zeros might.
        padded = [np.concatenate([feed, feed[-1:].repeat(self.batch - count, axis=0)]) for feed in feeds]
        return [output[:count] for output in self.infer(padded)]


def cut(arrays: Sequence[np.ndarray], batch: int) -> list[list[np.ndarray]]:
    """Views of the arrays, `batch` samples at a time."""
    return [[array[start : start + batch] for array in arrays] for start in range(0, len(arrays[0]), batch)]


def joined(parts: Sequence[list[np.ndarray]]) -> list[np.ndarray]:
    """Several calls' outputs as one call's."""
    return parts[0] if len(parts) == 1 else [np.concatenate(outputs) for outputs in zip(*parts)]
