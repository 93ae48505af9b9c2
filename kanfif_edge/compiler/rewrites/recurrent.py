"""An LSTM or GRU over a short, fixed sequence as straight-line arithmetic."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.product import Product, register_constants
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.errors import InputError

MAX_STEPS = 64

State = tuple[Tensor, ...]  # (hidden, cell) for an LSTM, (hidden,) for a GRU; each (N, width)


class _Direction(nn.Module):
    """One layer, one way. A state of None is zero, and its products are left out."""

    def __init__(self, network: nn.RNNBase, suffix: str) -> None:
        super().__init__()
        self.size, self.is_lstm = network.hidden_size, isinstance(network, nn.LSTM)
        inward, recurrent = (getattr(network, f"weight_{part}{suffix}").T for part in ("ih", "hh"))
        zero = torch.zeros(inward.shape[1])
        inward_bias, recurrent_bias = (
            getattr(network, f"bias_{part}{suffix}", zero) for part in ("ih", "hh")
        )
        if self.is_lstm:
            gates = torch.arange(4 * self.size).reshape(4, -1)[[0, 1, 3, 2]].flatten()  # the sigmoids first
            self.inward = Product(inward[:, gates], (inward_bias + recurrent_bias)[gates])
            self.recurrent = Product(recurrent[:, gates])
        else:
            self.inward, self.recurrent = Product(inward, inward_bias), Product(recurrent, recurrent_bias)
        projection = getattr(network, f"weight_hr{suffix}", None)
        self.projection = nn.Identity() if projection is None else Product(projection.T)

    def forward(self, x: Tensor, state: State | None, backwards: bool) -> tuple[list[Tensor], State]:
        steps = self.inward(x).flatten(1).chunk(x.shape[1], 1)  # matrices, as the chip's products are
        outputs = []
        for step in reversed(steps) if backwards else steps:
            state = self._lstm_step(step, state) if self.is_lstm else self._gru_step(step, state)
            outputs.append(state[0])
        assert state is not None
        return outputs[::-1] if backwards else outputs, state

    def _lstm_step(self, step: Tensor, state: State | None) -> State:
        if state is not None:
            step = step + self.recurrent(state[0])
        gates, candidate = step.split([3 * self.size, self.size], -1)
        write, keep, read = gates.sigmoid().split(self.size, -1)
        cell = write * candidate.tanh() if state is None else write * candidate.tanh() + keep * state[1]
        return self.projection(read * cell.tanh()), cell

    def _gru_step(self, step: Tensor, state: State | None) -> State:
        memory = self.recurrent.bias if state is None else self.recurrent(state[0])
        assert memory is not None
        sizes = [2 * self.size, self.size]
        (gates, candidate), (memory_gates, recalled) = step.split(sizes, -1), memory.split(sizes, -1)
        reset, keep = (gates + memory_gates).sigmoid().split(self.size, -1)
        candidate = (candidate + reset * recalled).tanh()
        return (candidate + keep * (-candidate if state is None else state[0] - candidate),)


class _WholeLstm(nn.LSTM):
    """An LSTM that stays one operator: rewrites go by exact type, so they leave it alone."""


class _WholeGru(nn.GRU):
    """A GRU that stays one operator."""


def _kept_whole(network: nn.RNNBase) -> nn.Module:
    whole = copy.copy(network)
    whole.__class__ = _WholeLstm if isinstance(network, nn.LSTM) else _WholeGru
    return whole


class Unrolled(nn.Module):
    """Called as the network that it replaces."""

    def __init__(self, network: nn.RNNBase) -> None:
        super().__init__()
        # Users' code reads these to build an initial state.
        for name in ("input_size", "hidden_size", "num_layers", "bidirectional", "batch_first", "proj_size"):
            setattr(self, name, getattr(network, name))
        self.is_lstm = isinstance(network, nn.LSTM)
        # For long sequences. ONNX's own operators have no projection.
        self.whole = None if network.proj_size else _kept_whole(network)
        self.ways = ("", "_reverse") if network.bidirectional else ("",)
        self.directions = nn.ModuleList(
            _Direction(network, f"_l{layer}{way}") for layer in range(network.num_layers) for way in self.ways
        )

    def flatten_parameters(self) -> None:
        """Users' code calls this for cuDNN's sake, and there is nothing to flatten here."""

    def forward(self, x: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        unrollable = x.ndim == 3 and x.shape[1 if self.batch_first else 0] <= MAX_STEPS
        if not unrollable and self.whole is not None:
            return self.whole(x, hx)
        if not unrollable:
            raise InputError(
                f"with a projection it takes a batch of at most {MAX_STEPS} steps, not {tuple(x.shape)}"
            )
        x = x if self.batch_first else x.transpose(0, 1)
        initial = hx if self.is_lstm else (hx,)
        finals: list[State] = []
        while len(finals) < len(self.directions):
            sequences = []
            for way in self.ways:
                index = len(finals)
                state = None if hx is None else tuple(part[index] for part in initial)
                outputs, state = self.directions[index](x, state, bool(way))
                sequences.append(torch.cat(outputs, 1).unflatten(1, (len(outputs), -1)))
                finals.append(state)
            x = torch.cat(sequences, -1)
        final = tuple(torch.stack(parts) for parts in zip(*finals))
        return x if self.batch_first else x.transpose(0, 1), final if self.is_lstm else final[0]


def lower_recurrent(network: nn.RNNBase, target: Target) -> nn.Module:
    """onnxruntime's own LSTM and GRU are quicker than their unrolled forms, but have no projection."""
    return Unrolled(network) if target.npu or network.proj_size else network


class _Pointwise(nn.Module):
    """A product and its bias in one operator: a convolution over a 1x1 picture for each step."""

    weight: Tensor
    bias: Tensor

    def __init__(self, product: Product) -> None:
        super().__init__()
        register_constants(self, weight=product.weight.T[..., None, None], bias=product.bias)

    def forward(self, x: Tensor) -> Tensor:
        steps = nn.functional.conv2d(x.reshape(-1, x.shape[2], 1, 1), self.weight, self.bias)
        return steps.reshape(-1, x.shape[1] * len(self.bias))


class LastHidden(nn.Module):
    """The last output, (N, 1, width), of a one-layer, batch-first network that starts from zero."""

    def __init__(self, network: nn.LSTM, target: Target, fused: bool = False) -> None:
        super().__init__()
        self.lstm = _Direction(network, "_l0") if target.npu else network
        if isinstance(self.lstm, _Direction) and fused:
            self.lstm.add_module("inward", _Pointwise(self.lstm.inward))

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.lstm, _Direction):
            return self.lstm(x, None, False)[0][-1].reshape(-1, 1, self.lstm.size)
        return self.lstm(x)[1][0].reshape(-1, 1, self.lstm.hidden_size)
