"""The optimisers that a recipe can name, and their schedule."""

from collections.abc import Callable
from functools import partial

from lion_pytorch import Lion
from torch import nn, optim
from torch.optim.lr_scheduler import ReduceLROnPlateau

from kanfif_edge.training.recipe import Training

_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": partial(optim.SGD, momentum=0.9),
    "adam": partial(optim.Adam, fused=True),
    "rmsprop": optim.RMSprop,
    "adagrad": optim.Adagrad,
    "lion": Lion,
}


def build_optimizer(network: nn.Module, settings: Training) -> optim.Optimizer:
    rate = settings.learning_rates.get(settings.optimizer, settings.learning_rate)
    return _OPTIMIZERS[settings.optimizer](network.parameters(), lr=rate, weight_decay=settings.weight_decay)


def build_schedule(optimizer: optim.Optimizer, settings: Training) -> ReduceLROnPlateau:
    return ReduceLROnPlateau(
        optimizer,
        factor=settings.decay_factor,
        patience=settings.decay_after - 1,  # torch acts on the first epoch after its patience
        threshold=0,
        min_lr=settings.min_learning_rate,
    )
