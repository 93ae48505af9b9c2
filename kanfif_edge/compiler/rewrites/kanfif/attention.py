"""Both tasks' attention as one, with no transposes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.parallel import Separate, parallel
from kanfif_edge.compiler.rewrites.product import Product
from kanfif_edge.compiler.rewrites.splines.layer import LoweredSpline
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kanfif.config import HEADS
from kanfif_edge.nets.kanfif.network import RingAttention
from kanfif_edge.nets.kanfif.rings import RINGS

_NEAR_MEAN = 1 / 32  # exact in FP16, unlike 1 / RINGS, and keeps the values' weights clear of subnormals


class JointAttention(nn.Module):
    """The rings' features (N, 39, F) to each task's attended values, concatenated in one row.

    Queries and values are linear in the same features, by `weight` and `bias`. The keys are constants, so
    they fold into the queries' weights. The mean over queries and the weighted sum precede the values'.
    """

    total: Tensor

    def __init__(self, tasks: Sequence[RingAttention], weight: Tensor, bias: Tensor, target: Target) -> None:
        super().__init__()
        self.heads = len(tasks) * HEADS
        keys = torch.cat([task.k_layer(task.roi_grid) for task in tasks], 1).double()
        keys = keys.unflatten(1, (self.heads, -1))
        affine = torch.cat([weight, bias[None]]).double().unflatten(1, (len(tasks), 2, HEADS, -1))
        queries, values = (part.flatten(1, 2) for part in affine.unbind(2))
        scores = torch.einsum("fhd,khd->fhk", queries, keys / math.sqrt(keys.shape[-1])).flatten(1)
        # As a product, the sum over queries is faster on a CPU, and the chip accumulates it in FP32.
        self.register_buffer("total", torch.full((1, RINGS), _NEAR_MEAN))
        values = torch.cat([values[:-1] / (RINGS * _NEAR_MEAN), values[-1:]])
        biased = bool(bias.any())
        self.scores = Product(scores[:-1], scores[-1] if biased else None)
        # Attention sums to one, so the values' bias passes through it unchanged.
        if target.npu:  # a product for each head, which stores no zeros
            self.values = Product(values[:-1].transpose(0, 1), values[-1][:, None] if biased else None)
        else:
            blocks = torch.block_diag(*values[:-1].unbind(1))
            self.values = Product(blocks, values[-1].flatten() if biased else None)

    def forward(self, features: Tensor) -> Tensor:
        attention = self.scores(features).reshape(-1, RINGS, self.heads, RINGS).softmax(-1)
        attention = (self.total @ attention.reshape(-1, RINGS, self.heads * RINGS)).reshape(
            -1, self.heads, RINGS
        )
        *heads, width, _ = self.values.weight.shape
        attended = self.values((attention @ features).reshape(-1, *heads, 1, width))
        return attended.reshape(-1, 1, attended.shape[1:].numel())


def features_and_weights(layers: list[nn.Module], target: Target) -> tuple[nn.Module, Tensor, Tensor]:
    """The layers' concatenated outputs as `features(ring) @ weight + bias`."""
    whole_ring = [[range(4)]] * len(layers)
    joined = parallel(layers, whole_ring, target)
    if isinstance(joined, LoweredSpline):
        return joined.features, joined.product.weight, torch.zeros(joined.product.weight.shape[1])
    parts = [_split(layer, target) for layer in layers]
    features, weights, biases = zip(*parts)
    return Separate(features, whole_ring), torch.block_diag(*weights), torch.cat(biases)


def _split(layer: nn.Module, target: Target) -> tuple[nn.Module, Tensor, Tensor]:
    if not isinstance(layer, nn.Sequential):
        return features_and_weights([layer], target)
    *hidden, last = layer
    assert isinstance(last, nn.Linear)
    return nn.Sequential(*hidden), last.weight.T, last.bias
