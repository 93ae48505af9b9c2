"""Streams a family's samples as batches, so that memory does not grow with the data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from kanfif_edge.errors import InputError
from kanfif_edge.training.family import Family, Split


def plan_batches(order: np.ndarray, batch_size: int, processes: int) -> list[np.ndarray]:
    """Positions in `order`, in nearly equal batches: a short last one would give a noisy step.

    Each process gets two samples of each batch or more, where there are that many, as batch norm needs.
    """
    count = min(math.ceil(len(order) / batch_size), len(order) // min(batch_size, 2 * processes))
    return np.array_split(np.arange(len(order)), max(1, count))


@dataclass(frozen=True)
class Batches(Dataset[list[Tensor] | InputError]):
    """One epoch's batches. A sample's augmentation depends only on `seed` and its position in `order`."""

    family: Family
    split: Split
    order: np.ndarray
    plan: list[np.ndarray]
    seed: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, number: int) -> list[Tensor] | InputError:
        positions = self.plan[number].tolist()
        batch: list[np.ndarray] = []
        for row, position in enumerate(positions):
            rng = np.random.default_rng([*self.seed, position])
            try:
                sample = self.family.read(self.split, int(self.order[position]), rng)
            except InputError as error:
                return error  # raised in a worker, it would gain a traceback
            batch = batch or [np.empty((len(positions), *np.shape(part)), np.float32) for part in sample]
            for array, part in zip(batch, sample):
                array[row] = part
        return [torch.from_numpy(array) for array in batch]

    def stream(self, device: torch.device, workers: int) -> Iterator[tuple[list[Tensor], Tensor]]:
        """Each batch's inputs and targets, on `device`."""
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=workers,
            prefetch_factor=1 if workers else None,
            pin_memory=device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, InputError):
                raise batch
            *inputs, targets = (part.to(device, non_blocking=True) for part in batch)
            yield inputs, targets.reshape(len(targets), -1)
