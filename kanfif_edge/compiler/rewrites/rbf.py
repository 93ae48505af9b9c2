"""A Gaussian layer, base path included, as one matrix product."""

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import Product
from kanfif_edge.compiler.rewrites.splines.features import NARROW
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kan.rbf import RbfLayer

_REACH = 10  # widths from its centre, past which a Gaussian is below FP32's smallest normal number


class LoweredRbf(nn.Module):
    offsets: Tensor
    repeat: Tensor | None

    def __init__(self, layer: RbfLayer, target: Target) -> None:
        super().__init__()
        self.layernorm, self.inputs, self.scale = layer.layernorm, layer.in_features, 1 / layer.rbf.width
        offsets = -layer.rbf.grid * self.scale
        reach = _REACH * layer.rbf.width
        low, high = float(layer.rbf.grid.min()) - reach, float(layer.rbf.grid.max()) + reach
        # So that the squared distance cannot overflow in FP16.
        self.limit = nn.Hardtanh(low, high) if target.npu else nn.Identity()
        narrow = self.inputs <= NARROW
        self.register_buffer(
            "repeat", torch.eye(self.inputs).repeat(1, len(offsets)) * self.scale if narrow else None
        )
        self.register_buffer(
            "offsets", offsets.repeat_interleave(self.inputs) if narrow else offsets[:, None]
        )
        weights = [layer.spline_linear.weight.unflatten(1, (self.inputs, -1)).permute(2, 1, 0).flatten(0, 1)]
        biases = [layer.spline_linear.bias]
        self.activation = None
        if layer.base_linear is not None:
            self.activation = layer.activation
            weights.append(layer.base_linear.weight.T)
            biases.append(layer.base_linear.bias)
        present = [bias.detach() for bias in biases if bias is not None]
        self.product = Product(torch.cat(weights), torch.stack(present).sum(0) if present else None)

    def forward(self, x: Tensor) -> Tensor:
        near = self.limit(self.layernorm(x))
        spread = (near * self.scale).unsqueeze(-2) if self.repeat is None else near @ self.repeat
        distance = spread + self.offsets
        features = (-(distance * distance)).exp()
        if self.repeat is None:
            features = features.reshape(-1, *x.shape[1:-1], self.offsets.numel() * self.inputs)
        return self.product(
            features if self.activation is None else torch.cat([features, self.activation(x)], -1)
        )
