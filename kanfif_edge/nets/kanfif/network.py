"""KAN-FIF and its variants. Attribute names are the authors', because they are the checkpoint's keys."""

import math

import torch
from torch import Tensor, nn

from kanfif_edge.nets.kan.spline import SplineLayer, SplineStack
from kanfif_edge.nets.kanfif.config import HEADS, KanFifConfig, Widths
from kanfif_edge.nets.kanfif.fourier import FourierBlock
from kanfif_edge.nets.kanfif.rings import RINGS, pool_rings, ring_averages
from kanfif_edge.tasks.cyclone.layout import IMAGE_SHAPE, TRACK_SHAPE, WINDOW_CHANNEL

_IMAGES_IN_CACHE = 4  # with their first convolution's output


def _perceptron(inputs: int, hidden: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), activation, nn.Linear(hidden, outputs))


def _extractor(kind: str, inputs: int, hidden: int, outputs: int) -> nn.Module:
    if kind == "kan":
        return SplineStack([inputs, hidden, outputs])
    return _perceptron(inputs, hidden, outputs, nn.ReLU())


def _layer(kind: str, inputs: int, outputs: int) -> nn.Module:
    return SplineLayer(inputs, outputs) if kind == "kan" else nn.Linear(inputs, outputs)


class PastBranch(nn.Module):
    """The scaled track (N, 3, 5) to the `past` features."""

    def __init__(self, config: KanFifConfig) -> None:
        super().__init__()
        self.temporal, widths = config.temporal, config.widths
        if self.temporal == "last":
            self.linear = nn.Linear(TRACK_SHAPE[1], widths.past)
            return
        if self.temporal == "lstm":
            self.lstm = nn.LSTM(TRACK_SHAPE[1], widths.lstm, batch_first=True)
        inputs = widths.lstm if self.temporal == "lstm" else math.prod(TRACK_SHAPE)
        self.kan_stack = _extractor(config.past, inputs, widths.past_hidden, widths.past)

    def forward(self, track: Tensor) -> Tensor:
        if self.temporal == "last":
            return self.linear(track[:, -1]).tanh()
        return self.kan_stack(self.lstm(track)[0][:, -1] if self.temporal == "lstm" else track.flatten(1))


class ConvBlock(nn.Module):
    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.main_conv = nn.Sequential(
            nn.Conv2d(IMAGE_SHAPE[0], widths.conv1, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.Conv2d(widths.conv1, widths.conv2, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.multiscale = nn.ModuleList(
            nn.Sequential(nn.Conv2d(widths.conv2, widths.multiscale, 3, padding=gap, dilation=gap), nn.ReLU())
            for gap in (1, 2, 3)
        )
        self.res_conv = nn.Conv2d(widths.conv2, widths.residual, 1)
        joined = 3 * widths.multiscale + widths.residual
        self.fusion = nn.Sequential(nn.AvgPool2d(5), nn.Conv2d(joined, widths.fusion, 1))

    def forward(self, image: Tensor) -> Tensor:
        maps = self._quick_main_conv(image) if self.training else self.main_conv(image)
        return self.fusion(torch.cat([*(scale(maps) for scale in self.multiscale), self.res_conv(maps)], 1))

    def _quick_main_conv(self, image: Tensor) -> Tensor:
        """`main_conv` with channels last, which vectorises pooling, and each ReLU after its pool."""
        first, _, pool, second, _, _ = self.main_conv
        parts = image.split(_IMAGES_IN_CACHE) if image.is_cpu else (image,)
        pooled = [pool(first(part.contiguous(memory_format=torch.channels_last))) for part in parts]
        return pool(second(torch.cat(pooled).relu_())).relu()


class SceneBranch(nn.Module):
    """The image to the `scene` features."""

    def __init__(self, config: KanFifConfig) -> None:
        super().__init__()
        widths = config.widths
        self.conv_block = ConvBlock(widths)
        extractor = _extractor(config.scene, 4 * widths.fusion, widths.scene_hidden, widths.scene)
        self.compress = nn.Sequential(nn.Flatten(), extractor)

    def forward(self, image: Tensor) -> Tensor:
        return self.compress(self.conv_block(image))


class RingAttention(nn.Module):
    """One task's features, from the rings (N, 39, 4) and `past`."""

    roi_grid: Tensor
    k_layer: nn.Module
    qv_layer: nn.Module

    def __init__(self, config: KanFifConfig) -> None:
        super().__init__()
        widths = config.widths
        self.register_buffer("roi_grid", torch.linspace(0, 1, RINGS).unsqueeze(1))
        if config.attention == "kan":
            self.k_layer = SplineLayer(1, widths.attention)
            self.qv_layer = SplineLayer(4, 2 * widths.attention)
        else:
            self.k_layer = _perceptron(1, widths.key_hidden, widths.attention, nn.Tanh())
            self.qv_layer = _perceptron(4, widths.query_hidden, 2 * widths.attention, nn.Tanh())
        self.proj = _layer(config.attention, widths.attention + widths.past, widths.task)

    def forward(self, rings: Tensor, past: Tensor) -> Tensor:
        keys = self.k_layer(self.roi_grid).unflatten(-1, (HEADS, -1))
        queries, values = self.qv_layer(rings).unflatten(-1, (2, HEADS, -1)).unbind(2)
        scores = torch.einsum("nqhd,khd->nhqk", queries, keys / math.sqrt(keys.shape[-1]))
        context = torch.einsum("nhk,nkhd->nhd", scores.softmax(-1).mean(2), values)
        return self.proj(torch.cat([context.flatten(1), past], 1))


class Constraint(nn.Module):
    """The residual is the block's own input: the paper's equation 9 crosses them, but its code does not."""

    def __init__(self, config: KanFifConfig) -> None:
        super().__init__()
        width = config.widths.task
        is_kan = config.constraint == "kan"
        self.kan = SplineLayer(width, width) if is_kan else FourierBlock(width, config.widths.fourier)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.kan(features)


class KanFif(nn.Module):
    """Scaled track and image in; scaled wind and RMW out, each of shape (N,)."""

    ring_averages: Tensor

    def __init__(self, config: KanFifConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        self.register_buffer("ring_averages", ring_averages(), persistent=False)
        self.shared_lstm, self.shared_cnn = PastBranch(config), SceneBranch(config)
        self.wind_attention, self.rmw_attention = RingAttention(config), RingAttention(config)
        self.wind_to_rmw, self.rmw_to_wind = Constraint(config), Constraint(config)
        fused = 2 * widths.task + widths.past + widths.scene
        self.wind_decoder, self.rmw_decoder = (_layer(config.decoder, fused, 1) for _ in range(2))

    def forward(self, seq_input: Tensor, img_input: Tensor) -> tuple[Tensor, Tensor]:
        past, scene = self.shared_lstm(seq_input), self.shared_cnn(img_input)
        rings = pool_rings(img_input[:, WINDOW_CHANNEL], self.ring_averages)
        wind, rmw = self.wind_attention(rings, past), self.rmw_attention(rings, past)
        return (
            self.wind_decoder(torch.cat([wind, self.rmw_to_wind(rmw), past, scene], 1)).squeeze(1),
            self.rmw_decoder(torch.cat([rmw, self.wind_to_rmw(wind), past, scene], 1)).squeeze(1),
        )
