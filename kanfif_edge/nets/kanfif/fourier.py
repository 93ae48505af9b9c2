"""The Fourier block that stands in for the constraint KAN in the paper's ablations."""

import torch
from torch import Tensor, nn

SHRINK = 0.01
# The orthonormal FFT over two axes of length 2 is real, is its own inverse, and is half this matrix.
HADAMARD = ((1, 1, 1, 1), (1, -1, 1, -1), (1, 1, -1, -1), (1, -1, -1, 1))


class FourierCore(nn.Module):
    """Every change of shape is a plain reshape, as in the authors' code."""

    transform: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.register_buffer("transform", torch.tensor(HADAMARD) / 2, persistent=False)
        self.real_c1, self.real_c2, self.real_c3 = (nn.Conv2d(channels, channels, 1) for _ in range(3))
        self.real_conv = nn.Conv1d(4, 4, 1)
        # The imaginary part is always zero. These exist because the authors' checkpoints hold them.
        self.imag_c1, self.imag_c2, self.imag_c3 = (nn.Conv2d(channels, channels, 1) for _ in range(3))
        self.imag_conv = nn.Conv1d(4, 4, 1)
        for unused in (self.imag_c1, self.imag_c2, self.imag_c3, self.imag_conv):
            unused.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        channels = self.channels
        x = (self.transform @ x.reshape(-1, 4, channels)).reshape(-1, channels, 2, 2)
        x = self.real_c1(x).relu() * self.real_c2(x).relu() * self.real_c3(x).relu()
        x = nn.functional.linear(
            x.reshape(-1, channels, 4), self.real_conv.weight[..., 0], self.real_conv.bias
        )
        x = (x - SHRINK).relu()  # a ReLU, then soft shrinkage
        return (self.transform @ x.reshape(-1, 4, channels)).reshape(-1, channels, 2, 2)


class FourierBlock(nn.Module):
    def __init__(self, features: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.expand = nn.Linear(features, 4 * channels)
        self.fourier_processor = nn.Sequential(
            nn.Conv2d(channels, channels, 1),
            nn.ReLU(),
            FourierCore(channels),
            nn.Conv2d(channels, channels, 1),
        )
        self.compress = nn.Linear(4 * channels, features)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.fourier_processor(self.expand(x).reshape(-1, self.channels, 2, 2))
        return self.compress(maps.reshape(-1, 4 * self.channels))
