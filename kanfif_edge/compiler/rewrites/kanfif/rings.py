"""Ring pooling within the AI Core's limits: the image (N, 8, 156, 156) to (N, 39, 4)."""

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.kanfif.rings import RINGS, ring, ring_averages
from kanfif_edge.tasks.cyclone.layout import SIDE, WINDOW_CHANNEL

_WIDEST_SQUARE = 15  # the AI Core pools areas of up to 255
_LONGEST_STRIDE = 63


def rings_for(target: Target) -> nn.Module:
    if not target.npu:
        return HalvedRings()
    return MatrixRings() if target.pooling == "matmul" else PooledRings()


class MatrixRings(nn.Module):
    """Each ring's average is separable, so all are one product down the rows and one along them."""

    down: Tensor
    along: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("down", ring_averages().flatten(0, 1))
        self.register_buffer("along", ring_averages().mT.contiguous())

    def forward(self, image: Tensor) -> Tensor:
        rows = self.down @ image[:, WINDOW_CHANNEL : WINDOW_CHANNEL + 1]
        return (rows.reshape(-1, RINGS, 2, SIDE) @ self.along).reshape(-1, RINGS, 4)


class HalvedRings(nn.Module):
    """Half of `MatrixRings`' arithmetic in twice the operators, which suits a CPU.

    Upper cells lie in the upper half of the rows, and lower cells in the lower half.
    """

    halves: Tensor
    down: Tensor
    along: Tensor
    total: Tensor

    def __init__(self) -> None:
        super().__init__()
        averages = ring_averages().transpose(0, 1)
        # The halves share row 77, which is in the small rings' upper cells and the large rings' lower ones.
        rows = torch.stack([torch.arange(SIDE // 2), torch.arange(SIDE // 2) + 77])
        self.register_buffer("halves", (WINDOW_CHANNEL * SIDE + rows).int())
        self.register_buffer("down", torch.stack([half[:, kept] for half, kept in zip(averages, rows)]))
        self.register_buffer("along", averages.flatten(1))
        self.register_buffer("total", torch.ones(SIDE, 1))

    def forward(self, image: Tensor) -> Tensor:
        rows = image.reshape(-1, image.shape[1] * SIDE, SIDE).index_select(1, self.halves.flatten())
        rows = self.down @ rows.reshape(-1, 2, SIDE // 2, SIDE)
        cells = (rows.reshape(-1, 2, 1, RINGS * SIDE) * self.along).reshape(-1, 4 * RINGS, SIDE) @ self.total
        return cells.reshape(-1, 4, RINGS).transpose(1, 2)


class PooledRings(nn.Module):
    """Each ring as at most two fixed-stride average pools."""

    def forward(self, image: Tensor) -> Tensor:
        channel = image[:, WINDOW_CHANNEL : WINDOW_CHANNEL + 1]
        rings = []
        for start, cell in map(ring, range(RINGS)):
            square = channel[:, :, start : start + 2 * cell, start : start + 2 * cell]
            for kernel in _stages(cell):
                square = nn.functional.avg_pool2d(square, kernel)
            rings.append(square)
        return torch.cat(rings, 1).reshape(-1, RINGS, 4)


def _stages(cell: int) -> list[tuple[int, int]]:
    if cell <= _WIDEST_SQUARE:
        return [(cell, cell)] if cell > 1 else []
    # Rows, then columns. A cell too long for one stride is even, and gives a factor of 2 to the other stage.
    return [(cell, 1), (1, cell)] if cell <= _LONGEST_STRIDE else [(cell // 2, 2), (2, cell // 2)]
