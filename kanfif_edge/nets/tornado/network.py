"""A backbone and a head, as one network from a radar frame to a logit."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.tornado.backbones import BACKBONES
from kanfif_edge.tasks.base import Task

_CENTRES = 10


class TornadoConfig(Settings):
    backbone: Literal["cnn", "vgg19", "xception"] = "cnn"
    head: Literal["dense", "kan"] = "kan"
    scale: float = Field(1, gt=0, le=2)  # of the backbone's channel counts
    hidden: tuple[Annotated[int, Field(ge=2, le=4096)], ...] = Field(
        (512, 256, 128), min_length=1, max_length=8
    )
    dropout: float = Field(0.3, ge=0, lt=1)


class FeatureNorm(nn.BatchNorm1d):
    """A batch of one has no statistics of its own and takes the running ones."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x) == 1:
            return nn.functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(x)


class TornadoNet(nn.Module):
    def __init__(self, config: TornadoConfig, channels: int) -> None:
        super().__init__()
        self.backbone, features = BACKBONES[config.backbone](channels, config.scale)
        layers: list[nn.Module] = [FeatureNorm(features)]
        if config.backbone != "cnn":
            layers.append(nn.Dropout(config.dropout))
        for inputs, outputs in pairwise([features, *config.hidden]):
            layers += [_HEADS[config.head](inputs, outputs), nn.Dropout(config.dropout)]
        self.head = nn.Sequential(*layers, nn.Linear(config.hidden[-1], 1))

    def forward(self, radar: Tensor) -> Tensor:
        return self.head(self.backbone(radar)).squeeze(1)


@torch.no_grad()
def _kan(inputs: int, outputs: int) -> nn.Module:
    """Keras's FastKAN layer: its width, epsilon and bias differ from PyTorch's."""
    layer = RbfLayer(
        inputs,
        outputs,
        _CENTRES,
        -1,
        1,
        width=2 / _CENTRES,
        layer_norm_eps=1e-3,
        base=False,
        spline_bias=True,
    )
    # Each edge starts as a straight line, with its input inside the grid. From independent random weights,
    # three layers of such narrow Gaussians scramble their input and hardly train.
    nn.init.constant_(layer.get_parameter("layernorm.weight"), 1 / 3)
    slopes = torch.randn(outputs, inputs, 1) / inputs**0.5
    layer.spline_linear.weight.copy_((slopes * layer.rbf.grid).flatten(1))
    return layer


def _dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


_HEADS = {"kan": _kan, "dense": _dense}


def build_tornado_net(network: Mapping[str, Any], task: Task) -> TornadoNet:
    return TornadoNet(validate(TornadoConfig, network, "[network]"), task.graph_inputs["radar"][0])
