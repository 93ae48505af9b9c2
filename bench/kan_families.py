"""Convolutional and polynomial KANs, U-KAN and KAT, written as plainly as their papers state them."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from tests.pasted import KANLinear

_DEGREE = 4


def splines(x, knots):
    """Cubic B-splines along a new last axis."""
    x = x[..., None]
    basis = ((x >= knots[:-1]) & (x < knots[1:])).float()
    for level in (1, 2, 3):
        rising = (x - knots[: -level - 1]) / (knots[level:-1] - knots[: -level - 1])
        falling = (knots[level + 1 :] - x) / (knots[level + 1 :] - knots[1:-level])
        basis = rising * basis[..., :-1] + falling * basis[..., 1:]
    return basis


def gaussians(x, knots):
    return (-(((x[..., None] - knots[2:-2]) / 0.4) ** 2)).exp()


def chebyshev(x, knots=None):
    return (x.tanh().clamp(-0.999999, 0.999999).acos()[..., None] * torch.arange(_DEGREE + 1.0)).cos()


def legendre(x, knots=None):
    """Jacobi's polynomials with both parameters zero."""
    x = x.tanh()
    terms = [torch.ones_like(x), x]
    for n in range(1, _DEGREE):
        terms.append(((2 * n + 1) * x * terms[-1] - n * terms[-2]) / (n + 1))
    return torch.stack(terms, -1)


class Polynomial(nn.Module):
    def __init__(self, inputs, outputs, basis):
        super().__init__()
        self.basis, self.weight = basis, nn.Parameter(torch.randn(inputs, outputs, _DEGREE + 1) / inputs**0.5)

    def forward(self, x):
        return torch.einsum("bid,iod->bo", self.basis(x), self.weight)


class Convolution(nn.Module):
    def __init__(self, inputs, outputs, basis):
        super().__init__()
        self.register_buffer("knots", torch.linspace(-2.2, 2.2, 12))
        self.basis, self.norm = basis, nn.InstanceNorm2d(outputs)
        functions = basis(torch.zeros(1), self.knots).shape[-1]
        self.edges = nn.Conv2d(inputs * functions, outputs, 3, padding=1, bias=False)
        self.base = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, x):
        bases = self.basis(x, self.knots).movedim(4, 2).flatten(1, 2)
        return self.norm(self.edges(bases) + self.base(functional.silu(x)))


class TokenBlock(nn.Module):
    """U-KAN's bottleneck: a spline layer on each pixel, then a depthwise convolution, three times."""

    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.kans = nn.ModuleList(KANLinear(width, width) for _ in range(3))
        self.mixers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1, groups=width) for _ in range(3))

    def forward(self, x):
        y = self.norm(x.movedim(1, 3))
        for kan, mixer in zip(self.kans, self.mixers):
            y = mixer(kan(y).movedim(3, 1)).relu().movedim(1, 3)
        return x + y.movedim(3, 1)


class UKan(nn.Module):
    def __init__(self, widths=(16, 32, 64)):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(*pair, 3, 2, 1) for pair in pairwise((3, *widths)))
        self.up = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in pairwise((*widths[::-1], 1)))
        self.middle = nn.Sequential(TokenBlock(widths[-1]), TokenBlock(widths[-1]))

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(x := down(x).relu())
        x = self.middle(x)
        for up in self.up:
            x = functional.interpolate(up((x + skips.pop()).relu()), scale_factor=2.0)
        return x


class GroupRational(nn.Module):
    """KAT's activation: a ratio of polynomials that each of eight groups of channels shares."""

    def __init__(self):
        super().__init__()
        self.above = nn.Parameter(torch.tensor([0, 0.5, 0.25, 0.05, 0.005, 0.0003]).repeat(8, 1))
        self.below = nn.Parameter(torch.rand(8, 4) / 20)

    def forward(self, x):
        grouped = x.unflatten(-1, (8, -1))
        powers = torch.stack([grouped**power for power in range(6)], -1)
        above = (powers * self.above[:, None]).sum(-1)
        return (above / (1 + (powers[..., 1:5] * self.below[:, None]).sum(-1).abs())).flatten(-2)


class KatBlock(nn.Module):
    def __init__(self, width, heads=2):
        super().__init__()
        self.heads, self.attend = heads, nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.kan = nn.Sequential(
            nn.LayerNorm(width),
            *(GroupRational(), nn.Linear(width, 4 * width), GroupRational(), nn.Linear(4 * width, width)),
        )

    def forward(self, x):
        query, key, value = self.attend(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.project(
            functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        )
        return x + self.kan(x)


class Kat(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, width, 4, 4), nn.Linear(width, 10)
        self.blocks = nn.Sequential(KatBlock(width), KatBlock(width))

    def forward(self, x):
        return self.head(self.blocks(self.patches(x).flatten(2).transpose(1, 2)).mean(1))


def _polynomial_stack(basis, widths):
    layers = [(Polynomial(*pair, basis), nn.LayerNorm(pair[1])) for pair in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def _classifier(basis):
    body = Convolution(3, 16, basis), nn.MaxPool2d(2), Convolution(16, 32, basis), nn.ReLU()
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def families():
    """Each one's name, module and input shape."""
    for name, basis in (("Chebyshev", chebyshev), ("Jacobi", legendre)):
        for widths in ([32, 64, 10], [784, 32, 16, 10]):
            yield f"{name} {widths}", _polynomial_stack(basis, widths), widths[:1]
    bases = {"B-spline": splines, "Gaussian": gaussians, "Chebyshev": chebyshev, "Jacobi": legendre}
    for name, basis in bases.items():
        yield f"{name} convolutions, 32 pixels", _classifier(basis), [3, 32, 32]
    yield "U-KAN, 64 pixels", UKan(), [3, 64, 64]
    yield "KAT, 32 pixels", Kat(), [3, 32, 32]
