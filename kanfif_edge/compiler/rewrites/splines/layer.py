"""Chooses the cheapest form of the basis for a layer."""

from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import Product
from kanfif_edge.compiler.rewrites.splines.features import NARROW, SplineFeatures, even_spacing
from kanfif_edge.compiler.rewrites.splines.ramps import RampFeatures
from kanfif_edge.compiler.rewrites.splines.recursion import RecursiveFeatures
from kanfif_edge.compiler.rewrites.splines.symmetric import SymmetricFeatures
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kan.spline import SplineLayer

_TILE = 16  # both the chip and onnxruntime pad a product's outputs to this many
_CACHED_WEIGHTS = 25_000  # this many more cost about as much as a level of the recursion


def features_for(
    knots: Tensor, degree: int, activation: nn.Module, outputs: int, target: Target
) -> SplineFeatures:
    knots, (width, count) = knots.double(), knots.shape
    spacing = even_spacing(knots)
    bases, powers = count - degree - 1, degree * (count - 1)
    extra_weights = (powers - bases) * max(outputs, _TILE)  # for each feature, if the powers are not mixed
    if spacing is None:
        if extra_weights * width > _CACHED_WEIGHTS * degree:
            return RecursiveFeatures(knots, degree, activation)
        return RampFeatures(knots, degree, activation, mixed=False)
    if not target.npu and width > NARROW and (spacing == spacing[0]).all():
        return SymmetricFeatures(knots, degree, activation, float(spacing[0]))
    mixing_weights = (bases + 1) * (powers + 1) * (width if width <= NARROW else 1)
    return RampFeatures(knots, degree, activation, mixed=mixing_weights < extra_weights)


class LoweredSpline(nn.Module):
    def __init__(self, features: SplineFeatures, weights: Tensor) -> None:
        super().__init__()
        self.features, self.product = features, Product(weights.flatten(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.product(self.features(x))


def lower_spline(layer: SplineLayer, target: Target) -> LoweredSpline:
    features = features_for(layer.grid, layer.degree, layer.activation, layer.out_features, target)
    return LoweredSpline(features, features.weights(layer, range(layer.in_features)))
