"""Independent layers at one depth as one layer, so that their splines are evaluated once."""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import Product
from kanfif_edge.compiler.rewrites.splines.features import SplineFeatures
from kanfif_edge.compiler.rewrites.splines.layer import LoweredSpline, features_for
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kan.spline import SplineLayer

# One product for all layers saves operators, but stores zeros. Past this many, each layer gets its own.
_MOST_ZEROS = 20_000

Columns = Sequence[range]


def spans(*widths: int) -> list[range]:
    """The columns that tensors of these widths take when concatenated."""
    return [range(end - width, end) for width, end in zip(widths, accumulate(widths))]


def _select(x: Tensor, columns: Sequence[Columns]) -> Sequence[Tensor]:
    widths = [sum(map(len, read)) for read in columns]
    if sum(widths) == x.shape[-1] and [list(read) for read in columns] == [[span] for span in spans(*widths)]:
        return x.split(widths, -1)
    return [torch.cat([x[..., span.start : span.stop] for span in read], -1) for read in columns]


class Separate(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], columns: Sequence[Columns]) -> None:
        super().__init__()
        self.layers, self.columns = nn.ModuleList(layers), columns

    def forward(self, x: Tensor) -> Tensor:
        outputs = [layer(part) for layer, part in zip(self.layers, _select(x, self.columns))]
        return torch.cat([output.reshape(-1, *x.shape[1:-1], output.shape[-1]) for output in outputs], -1)


class SharedFeatures(nn.Module):
    def __init__(
        self, features: SplineFeatures, weights: Sequence[Tensor], columns: Sequence[Columns]
    ) -> None:
        super().__init__()
        self.features, self.columns = features, columns
        self.products = nn.ModuleList(Product(weight.flatten(0, 1)) for weight in weights)

    def forward(self, x: Tensor) -> Tensor:
        parts = _select(self.features.rows_of(x), self.columns)
        flat = [part.reshape(-1, *x.shape[1:-1], part.shape[1:].numel()) for part in parts]
        return torch.cat([product(part) for product, part in zip(self.products, flat)], -1)


def parallel(layers: Sequence[nn.Module], columns: Sequence[Columns], target: Target) -> nn.Module:
    """A module that gives each layer its columns of the last axis, and concatenates their outputs."""
    indices = [list(chain(*read)) for read in columns]
    splines = [layer for layer in layers if isinstance(layer, SplineLayer)]
    knots = _common_knots(splines, indices) if len(splines) == len(layers) else None
    if knots is None:
        return Separate(layers, columns)
    outputs = spans(*(layer.out_features for layer in splines))
    features = features_for(splines, knots, target)
    weights = [features.weights(layer, read) for layer, read in zip(splines, indices)]
    joined = torch.zeros(features.rows, len(knots), outputs[-1].stop, dtype=torch.float64)
    if joined.numel() - sum(weight.numel() for weight in weights) > _MOST_ZEROS:
        return SharedFeatures(features, weights, columns)
    for weight, read, written in zip(weights, indices, outputs):
        joined[:, read, written.start : written.stop] = weight
    return LoweredSpline(features, joined)


def _common_knots(layers: Sequence[SplineLayer], indices: Sequence[list[int]]) -> Tensor | None:
    """Each column's knots, if the layers are of one form and agree wherever they read the same column."""
    if len({(layer.degree, layer.grid.shape[1], repr(layer.activation)) for layer in layers}) > 1:
        return None
    knots = torch.zeros(max(chain(*indices)) + 1, layers[0].grid.shape[1])
    for layer, read in zip(layers, indices):
        knots[read] = layer.grid
    return knots if all(knots[read].equal(layer.grid) for layer, read in zip(layers, indices)) else None
