"""The convolution block without its residual convolution."""

from typing import Any

import torch
from torch import Tensor, nn

from kanfif_edge.nets.kanfif.network import ConvBlock


class FoldedConvBlock(nn.Module):
    """`res_conv` is linear, so it commutes with the average pool and folds into the last convolution."""

    def __init__(self, block: ConvBlock, fused: bool = False) -> None:
        super().__init__()
        self.main_conv, self.fused = block.main_conv, fused
        self.multiscale = nn.ModuleList(next(scale.children()) for scale in block.multiscale)
        if fused:
            self.multiscale = nn.ModuleList([_as_one(*self.multiscale[:2]), *self.multiscale[2:]])
        pool, fusion = block.fusion
        assert isinstance(fusion, nn.Conv2d) and fusion.bias is not None and block.res_conv.bias is not None
        residual = block.res_conv.weight.flatten(1).double()
        direct, through = fusion.weight.flatten(1).double().tensor_split([-len(residual)], 1)
        weight = torch.cat([direct, through @ residual], 1)
        bias = fusion.bias + through @ block.res_conv.bias.double()
        folded = nn.Conv2d(weight.shape[1], len(weight), 1, device="meta")
        folded.load_state_dict({"weight": weight[..., None, None].float(), "bias": bias.float()}, assign=True)
        self.fusion = nn.Sequential(pool, folded)

    def forward(self, image: Tensor) -> Tensor:
        maps = self.main_conv(image)
        scales = [scale(maps) for scale in self.multiscale]
        if self.fused:  # the maps are positive already, so one ReLU serves all
            joined = torch.cat([*scales, maps], 1).relu()
        else:
            joined = torch.cat([*(scale.relu() for scale in scales), maps], 1)
        fused = self.fusion(joined)
        return fused.reshape(-1, 1, fused.shape[1:].numel())


def _as_one(near: Any, far: Any) -> nn.Conv2d:
    """Two 3x3 convolutions of one input, with dilations of 1 and 2, as one 5x5."""
    weight = torch.zeros(2, *near.weight.shape[:2], 5, 5)
    weight[0, ..., 1:4, 1:4], weight[1, ..., ::2, ::2] = near.weight, far.weight
    joined = nn.Conv2d(near.in_channels, 2 * near.out_channels, 5, padding=2, device="meta")
    state = {"weight": weight.flatten(0, 1), "bias": torch.cat([near.bias, far.bias])}
    joined.load_state_dict(state, assign=True)
    return joined
