"""KAN-FIF as it is deployed: the two branches, and then the two tasks, run side by side."""

import math

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.kanfif.attention import JointAttention, features_and_weights
from kanfif_edge.compiler.rewrites.kanfif.convolutions import FoldedConvBlock
from kanfif_edge.compiler.rewrites.kanfif.fused import FusedKanFif, can_fuse
from kanfif_edge.compiler.rewrites.kanfif.rings import rings_for
from kanfif_edge.compiler.rewrites.parallel import parallel, spans
from kanfif_edge.compiler.rewrites.recurrent import LastHidden
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kan.spline import SplineStack
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.tasks.cyclone.layout import TRACK_SHAPE


def deploy_kanfif(network: KanFif, target: Target) -> nn.Module:
    fused = target.npu and target.fused and target.splines is None and can_fuse(network)
    return FusedKanFif(network, target) if fused else _SideBySide(network, target)


class _SideBySide(nn.Module):
    def __init__(self, network: KanFif, target: Target) -> None:
        super().__init__()
        self.widths = widths = network.config.widths
        self.shared_lstm, past_stack, track_width = _track_stages(network, target)
        self.conv_block = FoldedConvBlock(network.shared_cnn.conv_block)
        self.extraction = _extraction(
            [past_stack, network.shared_cnn.compress[1]],
            [(track_width, 4 * widths.fusion), (widths.past_hidden, widths.scene_hidden)],
            target,
        )
        self.rings = rings_for(target)
        tasks = [network.wind_attention, network.rmw_attention]
        self.ring_features, weight, bias = features_and_weights([task.qv_layer for task in tasks], target)
        self.attention = JointAttention(tasks, weight, bias, target)

        wind, rmw, past = spans(widths.attention, widths.attention, widths.past)
        self.proj = parallel([task.proj for task in tasks], [[wind, past], [rmw, past]], target)
        wind, rmw, from_wind, from_rmw, shared = spans(*[widths.task] * 4, widths.past + widths.scene)
        self.constraint = parallel(
            [network.wind_to_rmw.kan, network.rmw_to_wind.kan], [[wind], [rmw]], target
        )
        self.decoder = parallel(
            [network.wind_decoder, network.rmw_decoder],
            [[wind, from_rmw, shared], [rmw, from_wind, shared]],
            target,
        )

    def forward(self, seq_input: Tensor, img_input: Tensor) -> tuple[Tensor, Tensor]:
        # Spline features grow along a middle axis, so keeping one saves an operator in each layer.
        track = self.shared_lstm(seq_input)
        track = track if track.ndim == 3 else track.unsqueeze(1)
        shared = self.extraction(torch.cat([track, self.conv_block(img_input)], 2))
        attended = self.attention(self.ring_features(self.rings(img_input)))
        tasks = self.proj(torch.cat([attended, shared[..., : self.widths.past]], 2))
        wind, rmw = self.decoder(torch.cat([tasks, tasks + self.constraint(tasks), shared], 2)).split(1, 2)
        return wind.reshape(-1), rmw.reshape(-1)


def _track_stages(network: KanFif, target: Target) -> tuple[nn.Module, nn.Module, int]:
    """What reads the track, the stack after it, and the width between them."""
    branch, widths = network.shared_lstm, network.config.widths
    if branch.temporal == "lstm":
        return LastHidden(branch.lstm, target), branch.kan_stack, widths.lstm
    if branch.temporal == "flatten":
        return nn.Flatten(), branch.kan_stack, math.prod(TRACK_SHAPE)
    return branch, nn.Identity(), widths.past


def _extraction(stacks: list[nn.Module], widths: list[tuple[int, int]], target: Target) -> nn.Module:
    """Both branches' stacks, given their input widths at each depth."""
    columns = [[[span] for span in spans(*pair)] for pair in widths]
    if not all(isinstance(stack, SplineStack) for stack in stacks):
        return parallel(stacks, columns[0], target)
    depths = zip(*(stack.get_submodule("layers").children() for stack in stacks))
    return nn.Sequential(*(parallel(layers, read, target) for layers, read in zip(depths, columns)))
