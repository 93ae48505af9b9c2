"""Seeded random models built from the parts of real KANs, and how soundly their bundles answer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import kanfif_edge
from kanfif_edge.tasks.agreement import signed_error
from tests.pasted import FastKANLayer, KANLinear

WIDTH = 6


class Calls(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Series(nn.Module):
    """A layer whose edges are sums of basis functions, contracted by einsum."""

    def __init__(self, basis):
        super().__init__()
        self.basis, self.weight = basis, nn.Parameter(torch.randn(WIDTH, WIDTH, 4) / WIDTH)
        self.register_buffer("orders", torch.arange(4.0))

    def forward(self, x):
        return torch.einsum("bid,iod->bo", self.basis(x[..., None], self.orders), self.weight)


def _spline(rng, large=False):
    layer = KANLinear(WIDTH, WIDTH, int(rng.integers(3, 9)), int(rng.integers(1, 8)), rng.random() < 0.5)
    if large:
        layer.spline_weight.data[0, 0, rng.choice([0, -1])] = 3000
    return layer


def _linear():
    return nn.Linear(WIDTH, WIDTH)


PARTS = {
    "spline": _spline,
    "large coefficient": lambda rng: nn.Sequential(nn.Tanh(), _spline(rng, large=True)),
    "gaussians": lambda rng: FastKANLayer(WIDTH, WIDTH),
    "layer norm": lambda rng: nn.Sequential(nn.LayerNorm(WIDTH), _linear()),
    "rational": lambda rng: Calls(
        lambda x, f: f((x / 2 + 0.3 * x**2 + 0.002 * x**5) / (1 + 0.002 * x**4)), _linear()
    ),
    "exp": lambda rng: Calls(lambda x, f: (f(x) / 3).exp(), _linear()),
    "wavelet": lambda rng: Calls(lambda x, f: f((x * x - 1) * (-x * x / 2).exp()), _linear()),
    "chebyshev": lambda rng: Series(lambda x, orders: (x.tanh().acos() * orders).cos()),
    "sine": lambda rng: Series(lambda x, orders: (x * orders + 1).sin()),
    "gelu": lambda rng: nn.Sequential(_linear(), nn.GELU()),
    "lstm": lambda rng: Calls(
        lambda x, f: f(x.reshape(-1, 3, 2))[0][:, -1], nn.LSTM(2, WIDTH, batch_first=True)
    ),
}


class Soundness(NamedTuple):
    parts: str
    manifest: object
    false_alarms: float  # the share of samples like the examples that were flagged
    worst: float  # the largest unflagged error, as a share of its column's tolerance
    unflagged: int


def try_random_model(seed, folder, samples=200):
    """Converts a model on columns of unlike sizes, then feeds it up to a thousand times their spread."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    names = rng.choice(list(PARTS), rng.integers(1, 4)).tolist()
    scale = torch.tensor(rng.choice([1, 1, 0.1, 40], WIDTH), dtype=torch.float32)
    centre = scale * torch.tensor(rng.choice([0, 0, 0, 0, 3, 100], WIDTH), dtype=torch.float32)
    units = torch.tensor([1, rng.choice([1, 0.01, 1000])], dtype=torch.float32)
    body = nn.Sequential(*(PARTS[name](rng) for name in names), nn.Linear(WIDTH, 2))
    model = Calls(lambda x, f: f((x - centre) / scale) * units, body).eval()
    uniform = rng.random() < 0.3

    def draw(count, spread=1):
        z = rng.uniform(-1, 1, (count, WIDTH)) if uniform else rng.normal(size=(count, WIDTH))
        return centre + scale * torch.tensor(z * spread, dtype=torch.float32)

    bundle = kanfif_edge.convert(model, folder, example_inputs={"x": draw(rng.choice([64, 256]))})
    spreads = 1000 ** (rng.random((samples, 1)) ** 2)
    one_column = np.where(np.eye(WIDTH)[rng.integers(WIDTH, size=samples)], spreads, 1)
    x = torch.cat([draw(2 * samples), draw(samples, spreads), draw(samples, one_column)])
    with kanfif_edge.load(bundle.path, device="sim") as converted, torch.no_grad():
        result, expected = converted.predict(x=x.numpy()), model(x).numpy()
    flagged = np.array(list(map(bool, result.flags)))
    shares = (
        np.abs(signed_error(result["output"], expected))[~flagged]
        / bundle.manifest.tolerances("fp16")["output"]
    )
    alarms, worst = flagged[: 2 * samples].mean(), shares.max(initial=0)
    return Soundness(", ".join(names), bundle.manifest, float(alarms), float(worst), len(shares))
