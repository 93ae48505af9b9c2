"""What every form of the spline basis shares."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kanfif_edge.nets.kan.spline import SplineLayer

# Broadcasting along so few features is slow, so a matrix product repeats them instead.
NARROW = 8

_KNOT_ROUNDING = 4 * torch.finfo(torch.float32).eps


def even_spacing(knots: Tensor) -> Tensor | None:
    """Each feature's knot spacing, if all are uniform but for rounding."""
    steps = torch.arange(knots.shape[1])
    spacing = (knots[:, -1] - knots[:, 0]) / steps[-1]
    unevenness = (knots[:, :1] + spacing[:, None] * steps - knots).abs().amax(1)
    # The second bound keeps knots that have nearly collapsed from passing as uniform.
    allowed = torch.minimum(_KNOT_ROUNDING * knots.abs().amax(1), 1e-4 * spacing)
    return spacing if (unevenness < allowed).all() else None


class SplineFeatures(nn.Module):
    """(N, ..., I) to (N, ..., rows * I): values that any layer on these float64 knots is linear in.

    Unless a subclass says otherwise, the rows are the basis functions over `gain`, then the activation.
    """

    def __init__(self, knots: Tensor, degree: int, activation: nn.Module) -> None:
        super().__init__()
        self.degree, self.activation = degree, activation
        self.width, self.rows, self.gain = len(knots), knots.shape[1] - degree, 1.0

    def expand(self, x: Tensor) -> Tensor:
        """(N, 1, I) to (N, rows, I). The feature axis stays last, so that every operator has long runs."""
        raise NotImplementedError

    def rows_of(self, x: Tensor) -> Tensor:
        return self.expand(x if x.shape[1:] == (1, self.width) else x.reshape(-1, 1, self.width))

    def forward(self, x: Tensor) -> Tensor:
        return self.rows_of(x).reshape(-1, *x.shape[1:-1], self.rows * self.width)

    def weights(self, layer: SplineLayer, columns: Sequence[int]) -> Tensor:
        """(rows, I, O): the weights of `layer`, which reads those columns."""
        coefficients = self.row_weights(layer.coefficients().double().permute(1, 0, 2) * self.gain, columns)
        return torch.cat([coefficients.permute(2, 0, 1), layer.base_weight.double().T[None]])

    def row_weights(self, coefficients: Tensor, columns: Sequence[int]) -> Tensor:
        return coefficients
