"""Chooses the cheapest form of the basis that is well conditioned for a layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import Product
from kanfif_edge.compiler.rewrites.splines.features import NARROW, SplineFeatures, even_spacing
from kanfif_edge.compiler.rewrites.splines.ramps import RampFeatures
from kanfif_edge.compiler.rewrites.splines.recursion import RecursiveFeatures
from kanfif_edge.compiler.rewrites.splines.symmetric import SymmetricFeatures
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kan.spline import SplineLayer

TILE = 16  # both the chip and onnxruntime pad a product's outputs to this many
_CACHED_WEIGHTS = 25_000  # this many more cost about as much as a level of the recursion
_HIGHEST_RAMP_DEGREE = 5  # past it, the powers' coefficients are too large to be exact in FP16
_MOST_CANCELLATION = 24  # a layer with coefficients of one size has about 6


def features_for(layers: Sequence[SplineLayer], knots: Tensor, target: Target) -> SplineFeatures:
    """For `layers` of one degree and activation, which between them read columns with these `knots`."""
    degree, activation = layers[0].degree, layers[0].activation
    knots, (width, count) = knots.double(), knots.shape
    spacing = even_spacing(knots)
    if degree > _HIGHEST_RAMP_DEGREE or target.splines == "recursion":
        return RecursiveFeatures(knots, degree, activation)
    if spacing is not None and not target.npu and width > NARROW and (spacing == spacing[0]).all():
        return SymmetricFeatures(knots, degree, activation, float(spacing[0]))
    if not all(map(suits_ramps, layers)):
        return RecursiveFeatures(knots, degree, activation)
    bases, powers = count - degree - 1, degree * (count - 1)
    outputs = max(sum(layer.out_features for layer in layers), TILE)
    extra_weights = (powers - bases) * outputs  # for each feature, if the powers are not mixed
    if spacing is None:
        if target.splines != "powers" and extra_weights * width > _CACHED_WEIGHTS * degree:
            return RecursiveFeatures(knots, degree, activation)
        return RampFeatures(knots, degree, activation, mixed=False)
    mixing_weights = (bases + 1) * (powers + 1) * (width if width <= NARROW else 1)
    mixed = mixing_weights < extra_weights if target.splines is None else target.splines == "bases"
    return RampFeatures(knots, degree, activation, mixed)


def suits_ramps(layer: SplineLayer) -> bool:
    return layer.degree <= _HIGHEST_RAMP_DEGREE and _cancellation(layer) <= _MOST_CANCELLATION


@torch.no_grad()
def _cancellation(layer: SplineLayer) -> float:
    """How far what the ramps add and then subtract exceeds a typical output.

    A basis function is local, so a huge coefficient where data are sparse harms nothing. But its ramps stay
    at 1 for every input to its right, where the rounding of their weights is all that is left.
    """
    coefficients = layer.coefficients().double()
    swing = nn.functional.pad(coefficients, (1, 1)).diff().square().sum((1, 2))
    usual = coefficients.abs().kthvalue(coefficients.shape[2] // 3 + 1, dim=2).values
    typical = (usual.square() + layer.base_weight.square()).sum(1)
    typical = typical.clamp(min=typical.median() / 4)  # one output's weights may be small by chance
    return float(torch.where(swing > 0, swing / typical, 0).max().sqrt())


class LoweredSpline(nn.Module):
    def __init__(self, features: SplineFeatures, weights: Tensor) -> None:
        super().__init__()
        self.features, self.product = features, Product(weights.flatten(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.product(self.features(x))


def lower_spline(layer: SplineLayer, target: Target) -> LoweredSpline:
    features = features_for([layer], layer.grid, target)
    return LoweredSpline(features, features.weights(layer, range(layer.in_features)))
