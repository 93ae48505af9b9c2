"""A spline layer as features of its input, then one matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.ramps import ramps_of
from kanfif_edge.nets.kan.spline import SplineLayer

# Broadcasting along so few features is slow, so a matrix product repeats them instead.
NARROW = 8
_TILE = 16  # both the chip and onnxruntime pad a product's outputs to this many


class Product(nn.Module):
    """x @ weight, plus a bias if there is one."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", _constant(weight))
        self.register_buffer("bias", _constant(bias))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


def _constant(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().float().contiguous()


class SplineFeatures(nn.Module):
    """(N, ..., I) to (N, ..., rows * I): values that any layer on these knots is linear in.

    For few `outputs` the rows are the ramps' powers and the activation. For many, the powers are first
    mixed into the basis functions, which are fewer, so that the layer's weights stay small.
    """

    scale: Tensor | None
    start: Tensor
    slope: Tensor | None
    repeat: Tensor | None
    mix: Tensor | None

    def __init__(self, knots: Tensor, degree: int, activation: nn.Module, outputs: int) -> None:
        super().__init__()
        self.ramps = ramps = ramps_of(knots, degree)
        self.degree, self.activation, self.width = degree, activation, len(knots)
        intervals = len(ramps.start)
        bases, powers = ramps.mix.shape[-2:]
        mixes = ramps.mix.reshape(-1, bases, powers)
        mix = torch.stack([torch.block_diag(each, torch.ones(1, 1)) for each in mixes])
        mixing_cost = mix[0].numel() * (self.width if self.width <= NARROW else 1)
        if ramps.slope is not None:
            mixing_cost *= 4  # a product per feature, and two transposes
        self.mixed = mixing_cost < (powers - bases) * max(outputs, _TILE)
        self.rows = 1 + (bases if self.mixed else powers)
        scale, start, slope, repeat = ramps.scale, ramps.start, ramps.slope, None
        if self.width <= NARROW:
            repeat = torch.diag(torch.ones(self.width) if scale is None else scale).repeat(1, intervals)
            scale, start, slope = None, start.flatten(), None if slope is None else slope.flatten()
        constants = {"scale": scale, "start": start, "slope": slope, "repeat": repeat}
        for name, constant in {**constants, "mix": self._laid_out(mix) if self.mixed else None}.items():
            self.register_buffer(name, _constant(constant))

    def _laid_out(self, mix: Tensor) -> Tensor:
        if self.width <= NARROW:
            per_feature = mix.expand(self.width, -1, -1).permute(2, 1, 0)
            return torch.diag_embed(per_feature).transpose(1, 2).flatten(2).flatten(0, 1)
        return mix[0] if self.ramps.slope is None else mix.mT

    def weights(self, layer: SplineLayer, columns: Sequence[int] | None = None) -> Tensor:
        """(rows, I, O): `layer`'s weights for the features of `columns`, or of all."""
        coefficients = layer.coefficients().double().permute(1, 0, 2) * self.ramps.gain
        if not self.mixed:
            mix = self.ramps.mix
            coefficients = coefficients @ (mix if mix.ndim == 2 or columns is None else mix[list(columns)])
        return torch.cat([coefficients.permute(2, 0, 1), layer.base_weight.double().T[None]])

    def rows_of(self, x: Tensor) -> Tensor:
        """(N, ..., I) to (N * ..., rows, I)."""
        if self.repeat is not None:
            return self(x).reshape(-1, self.rows, self.width)
        powers = self._powers(x if x.shape[1:] == (1, self.width) else x.reshape(-1, 1, self.width), 1)
        if self.mix is None:
            return powers
        if self.mix.ndim == 2:
            return self.mix @ powers
        return (powers.permute(2, 0, 1) @ self.mix).permute(1, 2, 0)

    def forward(self, x: Tensor) -> Tensor:
        if self.repeat is None:
            return self.rows_of(x).reshape(-1, *x.shape[1:-1], self.rows * self.width)
        powers = self._powers(x, -1)
        return powers if self.mix is None else powers @ self.mix

    def _powers(self, x: Tensor, axis: int) -> Tensor:
        spread = x @ self.repeat if self.repeat is not None else x if self.scale is None else x * self.scale
        distance = spread - self.start
        powers = [(distance if self.slope is None else distance * self.slope).clamp(0, 1)]
        for _ in range(1, self.degree):
            powers.append(powers[-1] * powers[0])
        return torch.cat([*powers, self.activation(x)], axis)


class LoweredSpline(nn.Module):
    def __init__(self, features: SplineFeatures, weights: Tensor) -> None:
        super().__init__()
        self.features, self.product = features, Product(weights.flatten(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.product(self.features(x))


def lower_spline(layer: SplineLayer) -> LoweredSpline:
    features = SplineFeatures(layer.grid, layer.degree, layer.activation, layer.out_features)
    return LoweredSpline(features, features.weights(layer))
