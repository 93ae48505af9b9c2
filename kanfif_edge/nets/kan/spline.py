"""A B-spline KAN layer, with efficient-kan's parameters and keys."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from kanfif_edge.nets.kan.basis import bspline_basis, even_cubic_basis, evenly_spaced


class SplineLayer(nn.Module):
    """y_o = sum over i of base_weight[o,i] * activation(x_i) + spline_scaler[o,i] * spline_oi(x_i)."""

    grid: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        intervals: int = 5,
        degree: int = 3,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.degree = in_features, out_features, degree
        self.activation = nn.SiLU() if activation is None else activation
        knots = torch.arange(-degree, intervals + degree + 1) * (2 / intervals) - 1
        self.register_buffer("grid", knots.repeat(in_features, 1))
        bound = 1 / math.sqrt(in_features)
        noise = 0.05 / intervals
        shape = (out_features, in_features)
        self.base_weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.spline_weight = nn.Parameter(torch.empty(*shape, intervals + degree).uniform_(-noise, noise))
        self.spline_scaler = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def coefficients(self) -> Tensor:
        """(O, I, basis functions), scaled."""
        return self.spline_weight * self.spline_scaler.unsqueeze(-1)

    def forward(self, x: Tensor) -> Tensor:
        # Eval mode is the reference that conversions are proved against, so it takes no short cut.
        if self.training and self.degree == 3 and evenly_spaced(self.grid):
            basis = even_cubic_basis(x, self.grid)
        else:
            basis = bspline_basis(x, self.grid, self.degree)
        spline = nn.functional.linear(basis.flatten(-2), self.coefficients().flatten(1))
        return nn.functional.linear(self.activation(x), self.base_weight) + spline


class SplineStack(nn.Module):
    """Spline layers in sequence, keyed as efficient-kan's `KAN`."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(SplineLayer(*pair) for pair in pairwise(widths)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
