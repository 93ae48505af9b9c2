"""The optimisers that a recipe can name, and their schedule."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lion_pytorch import Lion
from torch import nn, optim
from torch.optim.lr_scheduler import ReduceLROnPlateau

from kanfif_edge.training.recipe import Training

_WARMING = 0.05
_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": partial(optim.SGD, momentum=0.9),
    "adam": partial(optim.Adam, fused=True),
    "rmsprop": optim.RMSprop,
    "adagrad": optim.Adagrad,
    "lion": Lion,
}


def build_optimizer(network: nn.Module, settings: Training) -> optim.Optimizer:
    rate = settings.learning_rates.get(settings.optimizer, settings.learning_rate)
    if settings.schedule == "cosine" and settings.optimizer == "adam":
        weights = [each for each in network.parameters() if each.ndim > 1]
        others = [each for each in network.parameters() if each.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": weights}, {"params": others, "weight_decay": 0}]
        return optim.AdamW(groups, lr=rate, weight_decay=settings.weight_decay, fused=True)
    return _OPTIMIZERS[settings.optimizer](network.parameters(), lr=rate, weight_decay=settings.weight_decay)


def follow_cosine(optimizer: optim.Optimizer, progress: float) -> None:
    """Sets the rate for a point from 0 to 1 through the run: a quick rise, then a slow fall."""
    share = min(1, progress / _WARMING) * (1 + math.cos(math.pi * progress)) / 2
    for group in optimizer.param_groups:
        group["lr"] = optimizer.defaults["lr"] * share


def build_schedule(optimizer: optim.Optimizer, settings: Training) -> ReduceLROnPlateau:
    return ReduceLROnPlateau(
        optimizer,
        factor=settings.decay_factor,
        patience=settings.decay_after - 1,  # torch acts on the first epoch after its patience
        threshold=0,
        min_lr=settings.min_learning_rate,
    )
