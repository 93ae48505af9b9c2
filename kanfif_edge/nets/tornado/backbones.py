"""Backbones that turn a radar frame into a feature vector. `scale` multiplies every channel count."""

from itertools import pairwise

from torch import Tensor, nn


class GlobalMax(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.amax((2, 3))


class GlobalMean(nn.Module):
    """A reduction, since the chip's AveragePool limits the window's area."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut
        # A block that starts near its shortcut keeps 36 layers from magnifying every small change.
        last_norm = [layer for layer in body.modules() if isinstance(layer, nn.BatchNorm2d)][-1]
        nn.init.constant_(last_norm.weight, 0.25)

    def forward(self, maps: Tensor) -> Tensor:
        return self.body(maps) + self.shortcut(maps)


def _scaled(scale: float, *counts: int) -> list[int]:
    return [max(2, round(count * scale)) for count in counts]


def _normalised(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def cnn(channels: int, scale: float) -> tuple[nn.Sequential, int]:
    widths = _scaled(scale, 32, 64, 128)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([channels, *widths]):
        layers += [_normalised(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    # A couplet covers a few gates in 28,800, so a mean would drown it.
    return nn.Sequential(*layers, GlobalMax()), widths[-1]


def vgg19(channels: int, scale: float) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []
    for width, depth in zip(_scaled(scale, 64, 128, 256, 512, 512), (2, 2, 4, 4, 4)):
        for _ in range(depth):
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            # With PyTorch's default, the signal dies out over 16 layers that have no batch norm.
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            nn.init.zeros_(convolution.get_parameter("bias"))
            layers += [convolution, nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, GlobalMean()), channels


def _separable(inputs: int, outputs: int) -> nn.Sequential:
    depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)
    return nn.Sequential(depthwise, *_normalised(inputs, outputs, 1))


def _separables(*widths: int) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.ReLU(), _separable(*pair))]


def _halving(*widths: int) -> Residual:
    body = nn.Sequential(*_separables(*widths), nn.MaxPool2d(3, 2, padding=1))
    return Residual(body, _normalised(widths[0], widths[-1], 1, stride=2))


def xception(channels: int, scale: float) -> tuple[nn.Sequential, int]:
    stem, entry, first, second, middle = _scaled(scale, 32, 64, 128, 256, 728)
    leaving, wide, widest = _scaled(scale, 1024, 1536, 2048)
    layers = [
        *(_normalised(channels, stem, 3, stride=2), nn.ReLU(), _normalised(stem, entry, 3), nn.ReLU()),
        _halving(entry, first, first),
        _halving(first, second, second),
        _halving(second, middle, middle),
        *(Residual(nn.Sequential(*_separables(*[middle] * 4)), nn.Identity()) for _ in range(8)),
        _halving(middle, middle, leaving),
        *(_separable(leaving, wide), nn.ReLU(), _separable(wide, widest), nn.ReLU()),
    ]
    return nn.Sequential(*layers, GlobalMean()), widest


BACKBONES = {"cnn": cnn, "vgg19": vgg19, "xception": xception}
