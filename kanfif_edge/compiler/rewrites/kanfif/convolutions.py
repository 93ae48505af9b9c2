"""The convolution block without its residual convolution."""

import torch
from torch import Tensor, nn

from kanfif_edge.nets.kanfif.network import ConvBlock


class FoldedConvBlock(nn.Module):
    """`res_conv` is linear, so it commutes with the average pool and folds into the last convolution."""

    def __init__(self, block: ConvBlock) -> None:
        super().__init__()
        self.main_conv = block.main_conv
        self.multiscale = nn.ModuleList(next(scale.children()) for scale in block.multiscale)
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
        fused = self.fusion(torch.cat([*(scale(maps).relu() for scale in self.multiscale), maps], 1))
        return fused.reshape(-1, 1, fused.shape[1:].numel())
