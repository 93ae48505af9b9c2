"""A Gaussian KAN layer, with FastKAN's parameters and keys."""

import torch
from torch import Tensor, nn


class Gaussians(nn.Module):
    grid: Tensor

    def __init__(self, centres: Tensor, width: float) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("grid", centres)

    def forward(self, x: Tensor) -> Tensor:
        return torch.exp(-(((x.unsqueeze(-1) - self.grid) / self.width) ** 2))


class Switches(Gaussians):
    """FasterKAN's bumps: the square of the hyperbolic secant."""

    def forward(self, x: Tensor) -> Tensor:
        return 1 - torch.tanh((x.unsqueeze(-1) - self.grid) / self.width) ** 2


class RbfLayer(nn.Module):
    """Gaussians of the normalised input, plus a linear function of the activated, unnormalised one.

    `width` defaults to the centres' spacing. The defaults are PyTorch FastKAN's; its Keras ports differ
    in the width, the epsilon and the bias.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        centres: int = 8,
        low: float = -2.0,
        high: float = 2.0,
        width: float | None = None,
        layer_norm_eps: float | None = 1e-5,
        base: bool = True,
        spline_bias: bool = False,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.layernorm = (
            nn.Identity() if layer_norm_eps is None else nn.LayerNorm(in_features, layer_norm_eps)
        )
        self.rbf = Gaussians(torch.linspace(low, high, centres), width or (high - low) / (centres - 1))
        self.spline_linear = nn.Linear(in_features * centres, out_features, spline_bias)
        self.base_linear = nn.Linear(in_features, out_features) if base else None
        self.activation: nn.Module = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        y = self.spline_linear(self.rbf(self.layernorm(x)).flatten(-2))
        return y if self.base_linear is None else y + self.base_linear(self.activation(x))
