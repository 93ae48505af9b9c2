"""The on-board network: convolutions that turn with the storm, means over rings, and a KAN."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.nets.kan.spline import SplineStack
from kanfif_edge.tasks.base import Task

TURNS = 4
_RINGS = ((0, 0.25), (0.45, 0.25), (0.9, 0.3))  # each one's radius and width, in half sides
_MLP_WIDENING = 8  # gives an MLP about as many weights as the KAN


class OnboardConfig(Settings):
    # A layer that widens also halves the map. One that keeps its width adds to its input.
    widths: tuple[Annotated[int, Field(ge=TURNS, le=1024, multiple_of=TURNS)], ...] = Field(
        (16, 32, 64, 64, 96, 96), min_length=1, max_length=16
    )
    head: Literal["kan", "mlp"] = "kan"
    hidden: int = Field(16, ge=1, le=512)
    dropout: float = Field(0.1, ge=0, lt=1)


class TurningConv(nn.Module):
    """A convolution with batch norm that applies each filter in each quarter turn.

    A storm's strength does not depend on which way it faces, so few storms then teach much more.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, inputs: int, outputs: int, is_first: bool) -> None:
        super().__init__()
        self.size, self.stride = 5 if is_first else 3, 1 if inputs == outputs else 2
        filters, bound = outputs // TURNS, (inputs * self.size**2) ** -0.5
        self.weight = nn.Parameter(torch.empty(filters, inputs, self.size, self.size).uniform_(-bound, bound))
        self.gain, self.shift = nn.Parameter(torch.ones(filters)), nn.Parameter(torch.zeros(filters))
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("variance", torch.ones(outputs))
        self._channels_a_turn = 0 if is_first else inputs // TURNS  # bands do not turn

    def filters(self) -> Tensor:
        """A turned filter reads the channels of the layer before that are turned with it."""
        rolled = (self.weight.roll(turn * self._channels_a_turn, 1) for turn in range(TURNS))
        return torch.cat([weight.rot90(turn, (2, 3)) for turn, weight in enumerate(rolled)])

    def forward(self, x: Tensor) -> Tensor:
        y = nn.functional.conv2d(x, self.filters(), None, self.stride, self.size // 2)
        affine = self.gain.repeat(TURNS), self.shift.repeat(TURNS)
        y = nn.functional.batch_norm(y, self.mean, self.variance, *affine, self.training)
        return (y + x if self.stride == 1 else y).relu()

    @torch.no_grad()
    def as_plain(self) -> nn.Module:
        """The same function in eval mode, as one ordinary convolution."""
        gain = self.gain.repeat(TURNS) / (self.variance + 1e-5).sqrt()
        weight = self.filters() * gain[:, None, None, None]
        if self.stride == 1:
            weight[:, :, self.size // 2, self.size // 2] += torch.eye(len(weight))
        plain = nn.Conv2d(weight.shape[1], len(weight), self.size, self.stride, self.size // 2)
        plain.load_state_dict({"weight": weight, "bias": self.shift.repeat(TURNS) - self.mean * gain})
        return nn.Sequential(plain, nn.ReLU())


class OnboardNet(nn.Module):
    rings: Tensor

    def __init__(self, config: OnboardConfig, bands: int, side: int, outputs: int) -> None:
        super().__init__()
        layers = [TurningConv(*pair, not at) for at, pair in enumerate(pairwise((bands, *config.widths)))]
        self.layers = nn.Sequential(*layers)
        cells = math.ceil(side / math.prod(layer.stride for layer in layers))
        offsets = (torch.arange(cells) + 0.5) / cells * 2 - 1
        radii = torch.hypot(offsets[:, None], offsets).flatten()
        rings = torch.stack([(-(((radii - radius) / width) ** 2)).exp() for radius, width in _RINGS], 1)
        self.register_buffer("rings", rings / rings.sum(0) / TURNS, persistent=False)
        features = config.widths[-1] // TURNS * len(_RINGS)
        self.norm, self.dropout = nn.BatchNorm1d(features), nn.Dropout(config.dropout)
        nn.init.constant_(self.norm.weight, 0.5)  # inside the splines' grid
        wide = config.hidden * _MLP_WIDENING
        self.head = (
            SplineStack([features, config.hidden, outputs])
            if config.head == "kan"
            else nn.Sequential(nn.Linear(features, wide), nn.SiLU(), nn.Linear(wide, outputs))
        )

    def forward(self, frame: Tensor) -> Tensor:
        if self.training:
            frame = frame.to(memory_format=torch.channels_last)
        pooled = self.layers(frame).flatten(2) @ self.rings
        features = pooled.reshape(-1, TURNS, self.norm.num_features).sum(1)
        return self.head(self.dropout(self.norm(features)))


def build_onboard_net(network: Mapping[str, Any], task: Task) -> OnboardNet:
    (bands, side, _), (outputs,) = task.graph_inputs["frame"], task.graph_outputs["estimates"]
    return OnboardNet(validate(OnboardConfig, network, "[network]"), bands, side, outputs)
