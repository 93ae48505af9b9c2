"""Samples a network's largest learned spline curves."""

import torch
from torch import nn

from kanfif_edge.bundle.curves import Curve, Curves
from kanfif_edge.nets.kan.basis import bspline_basis
from kanfif_edge.nets.kan.spline import SplineLayer

_CURVES = 12
_PER_LAYER = 2
_POINTS = 65


@torch.no_grad()
def largest_curves(network: nn.Module) -> Curves:
    """Ranked by the norm of their spline coefficients, and drawn over their knots with the base term."""
    ranked = []
    for name, layer in network.named_modules():
        if not isinstance(layer, SplineLayer):
            continue
        coefficients = layer.coefficients()
        sizes = coefficients.norm(dim=-1).flatten()
        for size, edge in zip(*sizes.topk(min(_PER_LAYER, len(sizes)))):
            output, feature = divmod(int(edge), layer.in_features)
            knots = layer.grid[feature]
            x = torch.linspace(float(knots[0]), float(knots[-1]), _POINTS)
            y = bspline_basis(x[:, None], knots[None], layer.degree)[:, 0] @ coefficients[output, feature]
            y += (
                layer.base_weight[output, feature]
                * layer.activation(x.repeat(layer.in_features, 1).T)[:, feature]
            )
            ranked.append(
                (-float(size), Curve(layer=name, input=feature, output=output, x=x.tolist(), y=y.tolist()))
            )
    return Curves(curves=[curve for _, curve in sorted(ranked, key=lambda pair: pair[0])[:_CURVES]])
