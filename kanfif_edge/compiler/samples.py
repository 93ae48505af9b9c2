"""Graph inputs, with what the unconverted model gives for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.reference import run_original
from kanfif_edge.runtime.runner import joined
from kanfif_edge.tasks.base import Arrays, Prediction, Task


@dataclass(frozen=True, eq=False)
class Samples:
    feeds: Sequence[np.ndarray]
    expected: Arrays  # in physical units

    def __len__(self) -> int:
        return len(self.feeds[0])

    def __getitem__(self, rows: Any) -> "Samples":
        expected = {name: values[rows] for name, values in self.expected.items()}
        return Samples([np.ascontiguousarray(feed[rows]) for feed in self.feeds], expected)

    def __add__(self, other: "Samples") -> "Samples":
        expected = {name: np.concatenate([own, other.expected[name]]) for name, own in self.expected.items()}
        return Samples(joined([list(self.feeds), list(other.feeds)]), expected)


def decoded(task: Task, outputs: Sequence[np.ndarray]) -> Prediction:
    return task.decode(outputs, [()] * len(outputs[0]))


def answered(trained: TrainedModel, feeds: Sequence[np.ndarray]) -> Samples:
    return Samples(feeds, dict(decoded(trained.task, run_original(trained.module, feeds))))


def by_sample(values: np.ndarray) -> np.ndarray:
    """A row for each sample."""
    return values.reshape(len(values), int(np.prod(values.shape[1:])))
