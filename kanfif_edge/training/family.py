"""What a task family gives the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor, nn

from kanfif_edge.families import part_of
from kanfif_edge.nets.checkpoint import Record
from kanfif_edge.tasks.base import Skipped
from kanfif_edge.training.recipe import Recipe

Split = Literal["train", "valid"]


class Validation(NamedTuple):
    """What one epoch's outputs on the validation split come to."""

    scores: dict[str, float]  # shown and logged beside the losses
    record: Record  # stored with that epoch's weights, so it can hold values chosen on validation data


class Family(ABC):
    """Built as `Family(recipe, data)` in every process, and the same in each.

    Outputs and targets are float32, of shape (N, columns): a network's outputs, each flattened, side by side.
    """

    sizes: dict[Split, int]  # neither may be 0
    fingerprint: str  # changes with the data, so that a run never resumes on other data
    rejected: Sequence[Skipped] = ()  # bad files that were left out

    @abstractmethod
    def __init__(self, recipe: Recipe, data: Path) -> None: ...

    @abstractmethod
    def build_network(self) -> nn.Module:
        """The network as checkpoints hold it. Torch is already seeded."""

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One epoch's training indices, in order. They may repeat, or leave samples out."""
        return rng.permutation(self.sizes["train"])

    @abstractmethod
    def read(self, split: Split, index: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """One sample's network inputs, then its targets, with no batch axis.

        `rng` is the only source of randomness for augmentation. An InputError must name the file.
        """

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A mean over the samples. The epoch with the lowest on the whole validation split is the best."""

    @abstractmethod
    def validate(self, outputs: np.ndarray, targets: np.ndarray) -> Validation:
        """Takes the whole validation split, in order."""


def open_family(recipe: Recipe, data: Path) -> Family:
    return part_of(recipe.task, "training")(recipe, data)
