"""KAN-FIF in the fewest operators, for an NPU, whose time goes on launching them.

Where every spline has the same even knots, whatever is ready at one moment shares one evaluation of the
basis, from whichever branch it comes. That leaves five evaluations for twelve layers.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.kanfif.attention import JointAttention
from kanfif_edge.compiler.rewrites.kanfif.convolutions import FoldedConvBlock
from kanfif_edge.compiler.rewrites.kanfif.rings import rings_for
from kanfif_edge.compiler.rewrites.parallel import spans
from kanfif_edge.compiler.rewrites.product import Product, register_constants
from kanfif_edge.compiler.rewrites.recurrent import LastHidden
from kanfif_edge.compiler.rewrites.splines.features import NARROW, even_spacing
from kanfif_edge.compiler.rewrites.splines.layer import TILE, suits_ramps
from kanfif_edge.compiler.rewrites.splines.ramps import RampFeatures
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.kanfif.config import KanFifConfig
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.nets.kanfif.rings import RINGS


def can_fuse(network: KanFif) -> bool:
    config = network.config
    layers = [layer for name, layer in network.named_modules() if not name.endswith("k_layer")]  # constants
    splines = [layer for layer in layers if isinstance(layer, SplineLayer)]
    stages = config.model_dump(exclude={"temporal", "widths"})
    if config.temporal == "last" or stages != KanFifConfig().model_dump(exclude={"temporal", "widths"}):
        return False
    knots = splines[0].grid[:1]
    alike = all(each.grid.shape[1] == knots.shape[1] and (each.grid == knots).all() for each in splines)
    spacing = even_spacing(knots.double())
    # Unscaled ramps on finer knots would have subnormal cubes.
    return alike and spacing is not None and 0.25 <= float(spacing) <= 4 and all(map(suits_ramps, splines))


def _ramps(layer: SplineLayer, mixed: bool) -> RampFeatures:
    """The layer's ramps in the layout of a wide layer, whatever its width."""
    knots = layer.grid[0].double().expand(NARROW + 1, -1)
    return RampFeatures(knots, layer.degree, layer.activation, mixed)


def _powers(ramps: Tensor, degree: int) -> list[Tensor]:
    return list(accumulate([ramps] * degree, torch.mul))


class _Basis(nn.Module):
    """(N, I) to (N, rows, I): the rows of `RampFeatures`, then with `identity` the input itself.

    With one spacing for all features, a ramp need not be scaled to 0..1: the weights take its scale.
    That saves an operator, at the price of knots that FP16 must round.
    """

    starts: Tensor
    mix: Tensor | None

    def __init__(self, layer: SplineLayer, mixed: bool = True, identity: bool = False) -> None:
        super().__init__()
        knots, form = layer.grid[0].double(), _ramps(layer, mixed)
        self.degree, self.identity, self.spacing = layer.degree, identity, float(knots.diff().mean())
        exponents = torch.arange(1, self.degree + 1).repeat_interleave(len(knots) - 1)
        scales = self.spacing ** -nn.functional.pad(exponents, (0, 1)).double()
        self.weights = lambda reader: form.weights(reader, ()) * (1 if mixed else scales[:, None, None])
        mix = None if form.mix is None else form.mix * scales
        mix = torch.block_diag(mix, torch.ones(1, 1)) if mix is not None and identity else mix
        register_constants(self, starts=knots[:-1, None], mix=mix)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, 1, x.shape[-1])
        powers = _powers((x - self.starts).clamp(0.0, self.spacing), self.degree)
        rows = torch.cat([*powers, x * x.sigmoid(), *[x] * self.identity], 1)
        return rows if self.mix is None else self.mix @ rows


class _BasisLast(nn.Module):
    """(N, I) to (N, I * rows), as the attention reads its rings. Every part is padded to whole tiles.

    The softmax magnifies its errors, so it works in knot spacings, where the constants are exact in FP16.
    """

    scale: Tensor
    offset: Tensor
    mix: Tensor

    def __init__(self, layer: SplineLayer) -> None:
        super().__init__()
        form, pad = _ramps(layer, mixed=True), nn.functional.pad
        assert form.mix is not None and form.scale is not None
        self.degree, count = layer.degree, len(form.offset)
        padding = TILE - count % TILE
        powers = pad(form.mix[:, :-1].unflatten(1, (self.degree, count)), (0, padding)).flatten(1)
        register_constants(
            self,
            scale=pad(form.scale[:1].expand(1, count), (0, padding), value=1),
            offset=pad(form.offset[:, :1].T, (0, padding)),
            mix=torch.cat([powers, pad(form.mix[:, -1:], (count + padding - 1, 0))], 1).T,
        )

    def forward(self, x: Tensor) -> Tensor:
        column = x.reshape(-1, 1)
        distance = column * self.scale + self.offset  # in the padding, x itself
        rows = torch.cat([*_powers(distance.clamp(0, 1), self.degree), column * distance.sigmoid()], 1)
        return (rows @ self.mix).reshape(-1, x.shape[-1] * self.mix.shape[1])


def _side_by_side(weights: Sequence[Tensor], columns: Sequence[Sequence[range]], width: int) -> Product:
    """One product for layers, each (rows, I, O), that read those columns of `width`."""
    outputs = spans(*(weight.shape[2] for weight in weights))
    joined = torch.zeros(len(weights[0]), width, outputs[-1].stop, dtype=torch.float64)
    for weight, read, written in zip(weights, columns, outputs):
        joined[:, [column for span in read for column in span], written.start : written.stop] = weight
    return Product(joined.flatten(0, 1))


class FusedKanFif(nn.Module):
    constraint: Tensor

    def __init__(self, network: KanFif, target: Target) -> None:
        super().__init__()
        self.widths = widths = network.config.widths
        past, scene = (
            list(stack.get_submodule("layers").children())
            for stack in (network.shared_lstm.kan_stack, network.shared_cnn.compress[1])
        )
        tasks = [network.wind_attention, network.rmw_attention]
        recurrent = network.config.temporal == "lstm"
        self.shared_lstm = (
            LastHidden(network.shared_lstm.lstm, target, fused=True) if recurrent else nn.Identity()
        )
        self.conv_block = FoldedConvBlock(network.shared_cnn.conv_block, fused=True)
        self.rings = rings_for(target)

        first: Any = past[0]
        self.first, self.second, self.third = _BasisLast(first), _Basis(first), _Basis(first)
        self.fourth, self.last = _Basis(first, identity=True), _Basis(first, mixed=False)
        weights = self.second.weights
        self.past_hidden, self.scene_hidden = (
            Product(weights(layer).transpose(0, 1).flatten(0, 1)) for layer in (past[0], scene[0])
        )
        self.past, self.scene = (Product(weights(layer).flatten(0, 1)) for layer in (past[1], scene[1]))
        ring_weights = torch.cat([weights(task.qv_layer) for task in tasks], 2).transpose(0, 1).flatten(0, 1)
        self.attention = JointAttention(tasks, ring_weights, torch.zeros(ring_weights.shape[1]), target)

        wind, rmw, shared = spans(widths.attention, widths.attention, widths.past)
        columns = [[wind, shared], [rmw, shared]]
        self.proj = _side_by_side([weights(task.proj) for task in tasks], columns, shared.stop)
        residual = torch.eye(widths.task)[None]
        constraints = [
            torch.cat([weights(each.kan), residual]) for each in (network.wind_to_rmw, network.rmw_to_wind)
        ]
        register_constants(self, constraint=torch.stack(constraints).flatten(1, 2))
        wind, rmw, from_wind, from_rmw, shared = spans(*[widths.task] * 4, widths.past + widths.scene)
        self.decoder = _side_by_side(
            [self.last.weights(layer) for layer in (network.wind_decoder, network.rmw_decoder)],
            [[wind, from_rmw, shared], [rmw, from_wind, shared]],
            shared.stop,
        )

    def forward(self, seq_input: Tensor, img_input: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self.shared_lstm(seq_input), self.conv_block(img_input), self.rings(img_input)]
        parts = [part.flatten(1) for part in parts]
        bases = self.first(torch.cat(parts, 1))
        rows = bases.shape[1] // sum(part.shape[1] for part in parts)
        track, image, rings = bases.split([rows * part.shape[1] for part in parts], 1)
        past = self.past(self.second(self.past_hidden(track)).flatten(1))
        attended = self.attention(rings.reshape(-1, RINGS, 4 * rows)).flatten(1)

        bases = self.third(torch.cat([attended, past, self.scene_hidden(image)], 1))
        own, image = bases.split([attended.shape[1] + past.shape[1], self.widths.scene_hidden], 2)
        tasks, scene = self.proj(own.flatten(1)), self.scene(image.flatten(1))
        bases = self.fourth(tasks.reshape(-1, self.widths.task))
        crossed = bases.reshape(-1, 2, 1, self.constraint.shape[1]) @ self.constraint
        bases = self.last(torch.cat([tasks, crossed.flatten(1), past, scene], 1))
        wind, rmw = self.decoder(bases.flatten(1)).split(1, 1)
        return wind.reshape(-1), rmw.reshape(-1)
