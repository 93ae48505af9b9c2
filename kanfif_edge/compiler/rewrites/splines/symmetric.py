"""The uniform basis from each function's distance to its centre: the quickest form on a CPU.

With that distance d in knot spacings, and r = (degree + 1) / 2, a basis function is the sum over m < r of
(-1)**m * C(degree + 1, m) * relu(r - m - d)**degree / degree!. Its constants are inexact in FP16.
"""

import math

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import register_constants
from kanfif_edge.compiler.rewrites.splines.features import SplineFeatures


class SymmetricFeatures(SplineFeatures):
    centres: Tensor

    def __init__(self, knots: Tensor, degree: int, activation: nn.Module, spacing: float) -> None:
        super().__init__(knots, degree, activation)
        radius = (degree + 1) / 2
        register_constants(
            self, centres=knots[:, 0] + spacing * (radius + torch.arange(self.rows - 1))[:, None]
        )
        peaks = [math.comb(degree + 1, m) * (radius - m) ** degree for m in range(math.ceil(radius))]
        self.gain = max(peaks) / math.factorial(degree)
        # Each term's root, scaled to at most 1, is a clipped line, which becomes one HardSigmoid.
        heights = [(peak / max(peaks)) ** (1 / degree) for peak in peaks]
        self.lines = [(-height / ((radius - m) * spacing), height) for m, height in enumerate(heights)]

    def expand(self, x: Tensor) -> Tensor:
        distance = (x - self.centres).abs()
        basis, *others = (
            _power((distance * slope + top).clamp(0, 1), self.degree) for slope, top in self.lines
        )
        for index, term in enumerate(others):
            basis = basis + term if index % 2 else basis - term
        return torch.cat([basis, self.activation(x)], 1)


def _power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    root = _power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root
