"""What pykan adds around a spline layer: symbolic edges, affine maps and multiplication nodes."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate

import torch
from torch import Tensor, nn

Elementwise = Callable[[Tensor], Tensor]


def _power(exponent: int) -> Elementwise:
    return lambda x: x**exponent if exponent > 0 else (x**-exponent).reciprocal()


# By pykan's names.
SYMBOLIC: dict[str, Elementwise] = {
    **{f"x^{exponent}": _power(exponent) for exponent in range(2, 6)},
    **{f"1/x^{exponent}": _power(-exponent) for exponent in range(2, 6)},
    **dict.fromkeys(["sqrt", "x^0.5"], torch.sqrt),
    **dict.fromkeys(["1/sqrt(x)", "1/x^0.5"], lambda x: x.sqrt().reciprocal()),
    "0": lambda x: x * 0,
    "x": lambda x: x,
    "1/x": torch.reciprocal,
    "x^1.5": lambda x: x.sqrt() * x,
    "exp": torch.exp,
    "log": torch.log,
    "abs": torch.abs,
    "sgn": torch.sign,
    "sin": torch.sin,
    "cos": torch.cos,
    "tan": torch.tan,
    "tanh": torch.tanh,
    "arcsin": torch.asin,
    "arccos": torch.acos,
    "arctan": torch.atan,
    "arctanh": lambda x: ((1 + x) / (1 - x)).log() / 2,
    "gaussian": lambda x: (-(x * x)).exp(),
}


class Function(nn.Module):
    def __init__(self, function: Elementwise) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def linear_of(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight.contiguous(), "bias": bias.contiguous()}, assign=True)
    return layer


def symbolic_edges(function: Elementwise, mask: Tensor, affine: Tensor) -> nn.Module:
    """The sum over inputs of mask * (c * function(a * x + b) + d); mask is (O, I), and affine (O, I, 4)."""
    outputs, inputs = mask.nonzero(as_tuple=True)
    a, b, c, d = affine[outputs, inputs].T
    pick = nn.functional.one_hot(inputs, mask.shape[1]).float()
    gather = nn.functional.one_hot(outputs, mask.shape[0]).T * mask[outputs, inputs]
    return nn.Sequential(
        linear_of(pick * a[:, None], b), Function(function), linear_of(gather * c, gather @ d)
    )


class Sum(nn.Module):
    def __init__(self, terms: dict[str, nn.Module]) -> None:
        super().__init__()
        self.terms = nn.ModuleDict(terms)

    def forward(self, x: Tensor) -> Tensor:
        return reduce(torch.add, (term(x) for term in self.terms.values()))


class Affine(nn.Module):
    scale: Tensor
    bias: Tensor

    def __init__(self, scale: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.bias


class Multiply(nn.Module):
    """Passes `sums` columns through, and multiplies the rest in consecutive groups of these sizes."""

    def __init__(self, sums: int, arities: Sequence[int]) -> None:
        super().__init__()
        self.sums, self.arities = sums, list(arities)

    def forward(self, x: Tensor) -> Tensor:
        nodes = [x[:, : self.sums]] if self.sums else []
        if len(set(self.arities)) == 1:
            factors = x[:, self.sums :].reshape(-1, len(self.arities), self.arities[0])
            return torch.cat([*nodes, reduce(torch.mul, factors.unbind(2))], 1)
        for start, arity in zip(accumulate([self.sums, *self.arities]), self.arities):
            nodes.append(reduce(torch.mul, x[:, start : start + arity].split(1, 1)))
        return torch.cat(nodes, 1)
