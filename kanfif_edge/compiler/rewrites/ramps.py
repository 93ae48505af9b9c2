"""B-splines as polynomials in ramps.

Interval p of a feature's knots has the ramp u_p = clip((x - t_p) / (t_p+1 - t_p), 0, 1). A continuous
piecewise polynomial that starts at zero is the sum of its rise over each interval, so every basis
function is a fixed combination of u_p, u_p**2, ..., u_p**degree. That needs no comparison and no
recursion, holds for any knots and beyond them, and keeps every value within 0..1, which suits FP16.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kanfif_edge.nets.kan.basis import bspline_basis

_KNOT_ROUNDING = 4 * torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Ramps:
    """For I features with P intervals and C basis functions each, in float64.

    u = clip((x * scale - start) * slope, 0, 1), and the basis is mix @ [u, u**2, ...] * gain.
    Uniform knots have no slope: in knot spacings their constants are exact in FP16. Others have no scale.
    """

    scale: Tensor | None  # (I,)
    start: Tensor  # (P, I)
    slope: Tensor | None  # (P, I)
    mix: Tensor  # (C, degree * P) for uniform knots, otherwise (I, C, degree * P)
    gain: float


def ramps_of(knots: Tensor, degree: int) -> Ramps:
    knots = knots.double()
    steps = torch.arange(knots.shape[1], dtype=torch.float64)
    spacing = (knots[:, -1] - knots[:, 0]) / steps[-1]
    unevenness = (knots[:, :1] + spacing[:, None] * steps - knots).abs().amax(1)
    # The second bound keeps knots that have nearly collapsed from passing as uniform.
    if (unevenness < torch.minimum(_KNOT_ROUNDING * knots.abs().amax(1), 1e-4 * spacing)).all():
        whole = math.factorial(degree)  # makes the mix whole numbers, which FP16 holds exactly
        # Small bases mean large weights, which keeps trained weights clear of FP16's subnormals.
        shrink = 2.0 ** -round(math.log2(whole) + 2.5)
        mix = (_rises(steps, degree) * whole).round() * shrink
        return Ramps(1 / spacing, knots[:, 0] / spacing + steps[:-1, None], None, mix, 1 / (whole * shrink))
    gaps = knots.diff(dim=1).T
    distinct, which = knots.unique(dim=0, return_inverse=True)
    mix = torch.stack([_rises(row, degree) for row in distinct])[which]
    return Ramps(None, knots[:, :-1].T, torch.where(gaps > 0, 1 / gaps, 0), mix / 4, 4)


def _rises(knots: Tensor, degree: int) -> Tensor:
    """(C, degree * P): each basis function's coefficient of each power of each ramp."""
    u = (torch.arange(degree + 1, dtype=torch.float64) + 0.5) / (degree + 1)
    gaps = knots.diff()
    points = knots[:-1, None] + gaps[:, None] * u
    values = bspline_basis(points.unsqueeze(-1), knots[None], degree).squeeze(-2)
    coefficients = torch.linalg.solve(torch.linalg.vander(u), values) * (gaps > 0)[:, None, None]
    return coefficients[:, 1:].permute(2, 1, 0).flatten(1)
