"""KAN layers as users paste them into their own files, written from the libraries' published formulas."""

import warnings

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import nn
from torch.nn import functional

from tests.textbook import Kan


def random_knots(inputs, intervals, degree, uniform):
    steps = torch.arange(-degree, intervals + degree + 1.0)
    if uniform:
        return (steps * 2 / intervals - 1).repeat(inputs, 1)
    return (steps + 0.9 * torch.rand(inputs, len(steps)) - 0.45) * 2 / intervals - 1


class KANLinear(Kan):
    """efficient-kan's layer."""

    def __init__(self, inputs, outputs, intervals=5, degree=3, uniform=True):
        tensors = {
            "grid": random_knots(inputs, intervals, degree, uniform),
            "base_weight": torch.randn(outputs, inputs) / inputs**0.5,
            "spline_weight": torch.randn(outputs, inputs, intervals + degree) / 2,
            "spline_scaler": torch.randn(outputs, inputs) / inputs**0.5,
        }
        super().__init__({f"layer.{name}": tensor for name, tensor in tensors.items()}, "layer")
        self.in_features = inputs


class RadialBasisFunction(nn.Module):
    def __init__(self, centres, denominator):
        super().__init__()
        self.grid = nn.Parameter(torch.linspace(-2, 2, centres), requires_grad=False)
        self.denominator = denominator or 4 / (centres - 1)

    def forward(self, x):
        widths_from_centre = (x.unsqueeze(-1) - self.grid) / self.denominator
        return widths_from_centre.pow(2).neg().exp()


class FastKANLayer(nn.Module):
    def __init__(self, inputs, outputs, centres=8, norm=True, base=True, denominator=None):
        super().__init__()
        self.layernorm = nn.LayerNorm(inputs) if norm else None
        if norm:
            nn.init.uniform_(self.layernorm.weight, 0.5, 1.5)
            nn.init.uniform_(self.layernorm.bias, -0.2, 0.2)
        self.rbf = RadialBasisFunction(centres, denominator)
        self.spline_linear = nn.Linear(inputs * centres, outputs, bias=False)
        self.use_base_update = base
        if base:
            self.base_activation, self.base_linear = functional.silu, nn.Linear(inputs, outputs)

    def forward(self, x, use_layernorm=True):
        normal = self.layernorm(x) if self.layernorm is not None and use_layernorm else x
        y = self.spline_linear(self.rbf(normal).flatten(-2))
        return y + self.base_linear(self.base_activation(x)) if self.use_base_update else y


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def scipy_spline_layer(layer, x):
    """A spline layer's output in float64, from SciPy's B-splines."""
    x, knots = x.double().numpy(), layer.grid.double().numpy()
    weights = (layer.spline_weight * layer.spline_scaler[..., None]).detach().double().numpy()
    span = knots.shape[1] - weights.shape[2] + 1
    y = x / (1 + np.exp(-x)) @ layer.base_weight.detach().double().numpy().T
    for feature, index in np.ndindex(weights.shape[1:]):
        basis = BSpline.basis_element(knots[feature, index : index + span], extrapolate=False)
        y += np.nan_to_num(basis(x[:, feature]))[:, None] * weights[:, feature, index]
    return y


class Calls(nn.Module):
    """A function of `x` as a module. With `parts`, the function takes the module first."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.has_parts = function, bool(parts)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x) if self.has_parts else self.function(x)


def save_onnx(module, x, path, any_batch=True, **options):
    """As PyTorch's older exporter writes it."""
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}} if any_batch else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (x,), path, dynamo=False, **axes, **options)
    return path
