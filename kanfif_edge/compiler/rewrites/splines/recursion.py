"""Cox-de Boor without comparisons. Each function is exactly zero outside its knots, at any degree.

It takes the most operators, so it serves where the ramps' powers would need many weights, or would cancel.
"""

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import register_constants
from kanfif_edge.compiler.rewrites.splines.features import SplineFeatures


class _Level(nn.Module):
    """From the basis of degree `level` - 1 to the next. Ramps stand in for the comparisons of degree 0."""

    start: Tensor
    slope: Tensor
    defined: Tensor | None

    def __init__(self, knots: Tensor, level: int) -> None:
        super().__init__()
        span = (knots[:, level:] - knots[:, :-level]).T
        defined = (span[:-1] > 0) & (span[1:] > 0)
        slope = torch.where(span > 0, 1 / span, 0)
        register_constants(
            self, start=knots[:, :-level].T, slope=slope, defined=None if defined.all() else defined
        )

    def forward(self, x: Tensor, lower: Tensor | None) -> Tensor:
        ramp = ((x - self.start) * self.slope).clamp(0, 1)
        if lower is None:
            basis = ramp[:, :-1] - ramp[:, 1:]
        else:
            rising = ramp * lower
            basis = rising[:, :-1] + (lower - rising)[:, 1:]
        return basis if self.defined is None else basis * self.defined


class RecursiveFeatures(SplineFeatures):
    def __init__(self, knots: Tensor, degree: int, activation: nn.Module) -> None:
        super().__init__(knots, degree, activation)
        self.levels = nn.ModuleList(_Level(knots, level) for level in range(1, degree + 1))

    def expand(self, x: Tensor) -> Tensor:
        basis = self.levels[0](x, None)
        for level in list(self.levels)[1:]:
            basis = level(x, basis)
        return torch.cat([basis, self.activation(x)], 1)
