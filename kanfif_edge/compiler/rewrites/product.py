"""A product with constant weights."""

from torch import Tensor, nn


class Product(nn.Module):
    """x @ weight, plus a bias if there is one."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        register_constants(self, weight=weight, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


def register_constants(module: nn.Module, **constants: Tensor | None) -> None:
    for name, tensor in constants.items():
        module.register_buffer(name, None if tensor is None else tensor.detach().float().contiguous())
