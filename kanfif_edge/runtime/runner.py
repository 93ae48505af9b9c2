"""The contract that every back end keeps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Sequence

import numpy as np


class Runner(ABC):
    """One loaded graph. Arrays are C-contiguous float32, in the manifest's order."""

    device: str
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
            starts = range(0, count, self.batch)
            parts = [self.run([feed[start : start + self.batch] for feed in feeds]) for start in starts]
            return [np.concatenate(outputs) for outputs in zip(*parts)]
        if count == self.batch or not self.static:
            return self.infer(feeds)
        # Repeating a real sample cannot overflow where zeros might.
        padded = [np.concatenate([feed, feed[-1:].repeat(self.batch - count, axis=0)]) for feed in feeds]
        return [output[:count] for output in self.infer(padded)]
