"""KAN-FIF as a textbook would write it: Cox-de Boor, an LSTM, a pool per ring, real FFTs.

It shares no code with the package. Tests use it as their oracle, and benchmarks as their baseline.
"""

import math

import torch
from torch import nn
from torch.nn import functional


class Kan(nn.Module):
    def __init__(self, state, prefix):
        super().__init__()
        self.register_buffer("grid", state[f"{prefix}.grid"].clone())
        for name in ("base_weight", "spline_weight", "spline_scaler"):
            setattr(self, name, nn.Parameter(state[f"{prefix}.{name}"].clone()))

    def forward(self, x):
        flat, t = x.reshape(-1, x.shape[-1]), self.grid
        column = flat.unsqueeze(-1)
        basis = ((column >= t[:, :-1]) & (column < t[:, 1:])).to(x.dtype)
        for k in range(1, t.shape[1] - self.spline_weight.shape[2]):
            count = t.shape[1] - k - 1  # of functions at degree k; the i-th spans knots i to i + k + 1
            first, second, penultimate, last = (t[:, shift : shift + count] for shift in (0, 1, k, k + 1))
            rising, falling = (column - first) / (penultimate - first), (last - column) / (last - second)
            basis = rising * basis[:, :, :-1] + falling * basis[:, :, 1:]
        weight = (self.spline_weight * self.spline_scaler.unsqueeze(-1)).flatten(1)
        y = functional.linear(functional.silu(flat), self.base_weight)
        y = y + functional.linear(basis.flatten(1), weight)
        return y.reshape(*x.shape[:-1], -1)


def _loaded(layer, state, prefix):
    layer.load_state_dict({name: state[f"{prefix}.{name}"] for name in layer.state_dict()})
    return layer


def linear(state, prefix):
    return _loaded(nn.Linear(*state[f"{prefix}.weight"].shape[::-1]), state, prefix)


def conv(state, prefix, **options):
    outputs, inputs, side, _ = state[f"{prefix}.weight"].shape
    return _loaded(nn.Conv2d(inputs, outputs, side, **options), state, prefix)


def stage(state, prefix, activation=None):
    if f"{prefix}.grid" in state:
        return Kan(state, prefix)
    if f"{prefix}.layers.0.grid" in state:
        return nn.Sequential(Kan(state, f"{prefix}.layers.0"), Kan(state, f"{prefix}.layers.1"))
    if f"{prefix}.expand.weight" in state:
        return Fourier(state, prefix)
    if f"{prefix}.0.weight" in state:
        return nn.Sequential(linear(state, f"{prefix}.0"), activation, linear(state, f"{prefix}.2"))
    return linear(state, prefix)


class Fourier(nn.Module):
    def __init__(self, state, prefix):
        super().__init__()
        core = f"{prefix}.fourier_processor.2"
        self.expand, self.compress = linear(state, f"{prefix}.expand"), linear(state, f"{prefix}.compress")
        self.before, self.after = (conv(state, f"{prefix}.fourier_processor.{index}") for index in (0, 3))
        self.gates = nn.ModuleList(conv(state, f"{core}.real_c{index}") for index in (1, 2, 3))
        self.mix = _loaded(nn.Conv1d(4, 4, 1), state, f"{core}.real_conv")

    def forward(self, x):
        n = len(x)
        x = self.before(self.expand(x).reshape(n, -1, 2, 2)).relu()
        x = torch.fft.rfft2(x.reshape(n, 2, 2, -1), dim=(1, 2), norm="ortho").real.reshape(n, -1, 2, 2)
        x = math.prod(gate(x).relu() for gate in self.gates)
        x = self.mix(x.reshape(n, -1, 4).transpose(1, 2)).transpose(1, 2).relu()
        x = functional.softshrink(x.reshape(n, 2, 2, -1), 0.01)
        x = torch.fft.irfft2(torch.complex(x, torch.zeros_like(x)), s=(2, 2), dim=(1, 2), norm="ortho")
        return self.compress(self.after(x.reshape(n, -1, 2, 2)).flatten(1))


class Attention(nn.Module):
    def __init__(self, state, prefix):
        super().__init__()
        self.register_buffer("positions", state[f"{prefix}.roi_grid"].clone())
        self.keys, self.content = (stage(state, f"{prefix}.{name}_layer", nn.Tanh()) for name in ("k", "qv"))
        self.proj = stage(state, f"{prefix}.proj")

    def forward(self, rings, past):
        queries, values = self.content(rings).chunk(2, -1)
        keys = self.keys(self.positions).unsqueeze(0)
        q, k, v = (each.reshape(*each.shape[:2], 4, -1).transpose(1, 2) for each in (queries, keys, values))
        attended = (q @ k.transpose(2, 3) * q.shape[-1] ** -0.5).softmax(-1) @ v
        return self.proj(torch.cat([attended.transpose(1, 2).flatten(2).mean(1), past], 1))


def rings_of(image):
    pooled = []
    for index in range(39):
        start, side = 77 - 2 * index, 4 * index + 2
        square = image[:, 6:7, start : start + side, start : start + side]
        for kernel in [side // 2] if side <= 62 else [side // 4, 2]:
            square = functional.avg_pool2d(square, kernel)
        pooled.append(square.flatten(1))
    return torch.stack(pooled, 1)


class TextbookKanFif(nn.Module):
    """Built from a state dict with the authors' keys."""

    def __init__(self, state):
        super().__init__()
        self.lstm = self.last_step = None
        if "shared_lstm.lstm.weight_hh_l0" in state:
            width = state["shared_lstm.lstm.weight_hh_l0"].shape[1]
            self.lstm = _loaded(nn.LSTM(5, width, batch_first=True), state, "shared_lstm.lstm")
        if "shared_lstm.linear.weight" in state:
            self.last_step = linear(state, "shared_lstm.linear")
        else:
            self.past = stage(state, "shared_lstm.kan_stack", nn.ReLU())
        block = "shared_cnn.conv_block"
        self.first = conv(state, f"{block}.main_conv.0", stride=2, padding=2)
        self.second = conv(state, f"{block}.main_conv.3", stride=2, padding=1)
        self.scales = nn.ModuleList(
            conv(state, f"{block}.multiscale.{gap - 1}.0", padding=gap, dilation=gap) for gap in (1, 2, 3)
        )
        self.residual, self.fusion = conv(state, f"{block}.res_conv"), conv(state, f"{block}.fusion.1")
        self.scene = stage(state, "shared_cnn.compress.1", nn.ReLU())
        self.attentions = nn.ModuleList(Attention(state, f"{task}_attention") for task in ("wind", "rmw"))
        self.constraints = nn.ModuleList(stage(state, f"{way}.kan") for way in ("wind_to_rmw", "rmw_to_wind"))
        self.decoders = nn.ModuleList(stage(state, f"{task}_decoder") for task in ("wind", "rmw"))

    def forward(self, seq_input, img_input):
        if self.last_step is not None:
            past = self.last_step(seq_input[:, -1]).tanh()
        else:
            past = self.past(seq_input.flatten(1) if self.lstm is None else self.lstm(seq_input)[0][:, -1])
        maps = functional.max_pool2d(self.first(img_input).relu(), 3, 2, 1)
        maps = functional.max_pool2d(self.second(maps).relu(), 3, 2, 1)
        maps = torch.cat([*(scale(maps).relu() for scale in self.scales), self.residual(maps)], 1)
        scene = self.scene(self.fusion(functional.avg_pool2d(maps, 5)).flatten(1))
        rings = rings_of(img_input)
        wind, rmw = (attention(rings, past) for attention in self.attentions)
        from_wind, from_rmw = wind + self.constraints[0](wind), rmw + self.constraints[1](rmw)
        return (
            self.decoders[0](torch.cat([wind, from_rmw, past, scene], 1)).squeeze(1),
            self.decoders[1](torch.cat([rmw, from_wind, past, scene], 1)).squeeze(1),
        )


def scaled_track(track, ranges):
    names = ("lat", "lon", "t", "pre_category", "pressure")
    low, high = (torch.tensor([float(ranges[name][end]) for name in names]) for end in ("min", "max"))
    return (torch.as_tensor(track, dtype=torch.float32) - low) / (high - low)


def predict(state, ranges, track, image):
    """Physical units in and out."""
    with torch.no_grad():
        outputs = TextbookKanFif(state).eval()(scaled_track(track, ranges), torch.as_tensor(image).float())
    return {
        name: (output * (ranges[key]["max"] - ranges[key]["min"]) + ranges[key]["min"]).numpy()
        for name, key, output in zip(("wind_kt", "rmw_nmi"), ("wind", "RMW"), outputs)
    }
