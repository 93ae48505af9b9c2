"""B-splines as polynomials in ramps.

Interval p of a feature's knots has the ramp u_p = clip((x - t_p) / (t_p+1 - t_p), 0, 1). A continuous
piecewise polynomial that starts at zero is the sum of its rise over each interval, so every basis
function is a fixed combination of u_p, u_p**2, ..., u_p**degree. That needs no comparison and no
recursion, holds for any knots and beyond them, and keeps every value within 0..1, which suits FP16.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import register_constants
from kanfif_edge.compiler.rewrites.splines.features import NARROW, SplineFeatures, even_spacing
from kanfif_edge.nets.kan.basis import bspline_basis


class RampFeatures(SplineFeatures):
    """The rows are the ramps' powers, or with `mixed` the basis functions, which are fewer.

    u = clip((x * scale + offset) * slope, 0, 1). Uniform knots have no slope, because in knot spacings
    their constants are exact in FP16; others have no scale. Only uniform knots can be `mixed`.
    """

    scale: Tensor | None
    offset: Tensor
    slope: Tensor | None
    repeat: Tensor | None
    mix: Tensor | None

    def __init__(self, knots: Tensor, degree: int, activation: nn.Module, mixed: bool) -> None:
        super().__init__(knots, degree, activation)
        steps, spacing = torch.arange(knots.shape[1], dtype=torch.float64), even_spacing(knots)
        scale = slope = repeat = mix = None
        if spacing is None:
            gaps = knots.diff(dim=1).T
            offset, slope = -knots[:, :-1].T, torch.where(gaps > 0, 1 / gaps, 0)
            distinct, which = knots.unique(dim=0, return_inverse=True)
            self._rises = torch.stack([_rises(row, degree) for row in distinct])[which]
        else:
            scale, offset = 1 / spacing, -knots[:, 0] / spacing - steps[:-1, None]
            self._rises = _rises(steps, degree)
        if mixed:
            whole = math.factorial(degree)  # makes the mix whole numbers, which FP16 holds exactly
            # Small bases mean large weights, which keeps trained weights clear of FP16's subnormals.
            shrink = 2.0 ** -round(math.log2(whole) + 2.5)
            mix = torch.block_diag((self._rises * whole).round() * shrink, torch.ones(1, 1))
            self.gain = 1 / (whole * shrink)
        else:
            self.rows = degree * len(offset) + 1
        if self.width <= NARROW:
            repeat = torch.diag(torch.ones(self.width) if scale is None else scale).repeat(1, len(offset))
            scale, offset, slope = None, offset.flatten(), None if slope is None else slope.flatten()
            mix = None if mix is None else torch.kron(mix.T.contiguous(), torch.eye(self.width))
        register_constants(self, scale=scale, offset=offset, slope=slope, repeat=repeat, mix=mix)

    def row_weights(self, coefficients: Tensor, columns: Sequence[int]) -> Tensor:
        if self.mix is not None:
            return coefficients
        return coefficients @ (self._rises if self._rises.ndim == 2 else self._rises[list(columns)])

    def expand(self, x: Tensor) -> Tensor:
        if self.repeat is not None:
            return self(x).reshape(-1, self.rows, self.width)
        powers = self._powers(x, x if self.scale is None else x * self.scale, 1)
        return powers if self.mix is None else self.mix @ powers

    def forward(self, x: Tensor) -> Tensor:
        if self.repeat is None:
            return super().forward(x)
        powers = self._powers(x, x @ self.repeat, -1)
        return powers if self.mix is None else powers @ self.mix

    def _powers(self, x: Tensor, scaled: Tensor, axis: int) -> Tensor:
        distance = scaled + self.offset
        powers = [(distance if self.slope is None else distance * self.slope).clamp(0, 1)]
        for _ in range(1, self.degree):
            powers.append(powers[-1] * powers[0])
        return torch.cat([*powers, self.activation(x)], axis)


def _rises(knots: Tensor, degree: int) -> Tensor:
    """(C, degree * P): each basis function's coefficient of each power of each ramp."""
    u = (torch.arange(degree + 1, dtype=torch.float64) + 0.5) / (degree + 1)
    gaps = knots.diff()
    points = knots[:-1, None] + gaps[:, None] * u
    values = bspline_basis(points.unsqueeze(-1), knots[None], degree).squeeze(-2)
    coefficients = torch.linalg.solve(torch.linalg.vander(u), values) * (gaps > 0)[:, None, None]
    return coefficients[:, 1:].permute(2, 1, 0).flatten(1)
