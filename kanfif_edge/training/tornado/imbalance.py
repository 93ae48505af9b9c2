"""The paper's four answers to rare tornadoes: Tomek links, oversampling, class weights and Tversky loss."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from kanfif_edge.datasets.tornado.folder import FILES_PER_PROCESS
from kanfif_edge.files.settings import Settings
from kanfif_edge.tasks.tornado.layout import BACKGROUND, FIELD_CHANNELS


class LossSettings(Settings):
    kind: Literal["cross-entropy", "tversky"] = "cross-entropy"
    tornado_weight: PositiveFloat | Literal["balanced"] = 1  # in the cross-entropy; other samples weigh 1
    tversky_beta: float = Field(0.7, gt=0, lt=1)  # the cost of a miss; a false alarm costs the rest of 1
    spline_l2: NonNegativeFloat = 1e-4


def weighted_cross_entropy(logits: Tensor, targets: Tensor, tornado_weight: float) -> Tensor:
    weights = 1 + (tornado_weight - 1) * targets
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, weights)


def tversky_loss(logits: Tensor, targets: Tensor, beta: float) -> Tensor:
    """Over a batch. The ones keep a gradient in a batch that has no tornado."""
    probability = logits.sigmoid()
    hits = (probability * targets).sum()
    false_alarms, misses = probability.sum() - hits, targets.sum() - hits
    return 1 - (hits + 1) / (hits + (1 - beta) * false_alarms + beta * misses + 1)


def oversampled(labels: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Every index, and repeats of tornadic ones until there are `ratio` of them to each other sample."""
    indices, wanted = np.arange(len(labels)), round(ratio * (~labels).sum())
    if wanted <= labels.sum():
        return indices
    from imblearn.over_sampling import RandomOverSampler

    sampler = RandomOverSampler(sampling_strategy={1: wanted}, random_state=int(rng.integers(2**31)))
    return sampler.fit_resample(indices[:, None], labels.astype(int))[0].ravel()


def without_tomek_links(labels: np.ndarray, read: Callable[[int], np.ndarray]) -> np.ndarray:
    """The indices left once each non-tornadic frame that is a tornadic one's mutual nearest is dropped."""
    from imblearn.under_sampling import TomekLinks
    from joblib import Parallel, cpu_count, delayed
    from sklearn.preprocessing import scale

    parts = np.array_split(range(len(labels)), min(cpu_count(), 1 + len(labels) // FILES_PER_PROCESS))
    features = np.concatenate(Parallel(len(parts))(delayed(_summaries)(read, part) for part in parts))
    sampler = TomekLinks(sampling_strategy=[0])
    sampler.fit_resample(scale(features), labels.astype(int))
    return sampler.sample_indices_


def _summaries(read: Callable[[int], np.ndarray], indices: np.ndarray) -> np.ndarray:
    """Distances between whole frames would say only where the echoes lie, so frames are summarised."""
    rows = []
    for index in indices:
        echoes = [field[field != BACKGROUND] for field in read(index)[:FIELD_CHANNELS]]
        present = [echo if echo.size else np.zeros(1) for echo in echoes]
        rows.append(
            [value for echo in present for value in (echo.min(), echo.max(), echo.mean(), echo.std())]
        )
    return np.array(rows, float)
