"""The 39 nested squares about the storm's centre, each averaged to 2x2."""

from typing import NamedTuple

import torch
from torch import Tensor

from kanfif_edge.tasks.cyclone.layout import SIDE

RINGS = 39


class Ring(NamedTuple):
    """Along either axis, a ring's two cells are `cell` pixels each, starting at `start`."""

    start: int
    cell: int


def ring(index: int) -> Ring:
    side = 4 * index + 2
    # The authors pool larger rings by side // 4 and then by 2, which drops their last two pixels.
    return Ring(start=77 - 2 * index, cell=side // 2 if side <= 62 else 2 * (side // 4))


def ring_averages() -> Tensor:
    """(RINGS, 2, SIDE): the weights that average each ring's two cells along one axis."""
    weights = torch.zeros(RINGS, 2, SIDE)
    for index in range(RINGS):
        start, cell = ring(index)
        for half in range(2):
            weights[index, half, start + half * cell : start + (half + 1) * cell] = 1 / cell
    return weights


def pool_rings(channel: Tensor, averages: Tensor) -> Tensor:
    """(N, SIDE, SIDE) to (N, RINGS, 4), each 2x2 in row-major order."""
    rows = (averages.flatten(0, 1) @ channel).unflatten(1, (RINGS, 2))
    return torch.einsum("nraw,rbw->nrab", rows, averages).flatten(2)
