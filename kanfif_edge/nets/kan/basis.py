"""The B-spline basis that efficient-kan and pykan share."""

from typing import Any

import torch
from torch import Tensor


def bspline_basis(x: Tensor, knots: Tensor, degree: int) -> Tensor:
    """Cox-de Boor on half-open intervals: x (..., I) and knots (I, K) give (..., I, K - degree - 1).

    As in pykan, a function whose recursion would divide by zero is zero. That keeps every function
    continuous, even on collapsed knots, and the compiler relies on it.
    """
    x = x.unsqueeze(-1)
    basis = ((x >= knots[:, :-1]) & (x < knots[:, 1:])).to(x.dtype)
    for level in range(1, degree + 1):
        span = knots[:, level:] - knots[:, :-level]
        defined = (span[:, :-1] != 0) & (span[:, 1:] != 0)
        span = torch.where(span == 0, 1, span)
        rising = (x - knots[:, : -level - 1]) / span[:, :-1] * basis[..., :-1]
        falling = (knots[:, level + 1 :] - x) / span[:, 1:] * basis[..., 1:]
        basis = (rising + falling) * defined
    return basis


def evenly_spaced(knots: Tensor) -> bool:
    gaps = knots.diff()
    return bool(((gaps - gaps[:, :1]).abs() < 1e-5 * gaps[:, :1]).all())


def even_cubic_basis(x: Tensor, knots: Tensor) -> Tensor:
    """`bspline_basis` of degree 3 on evenly spaced knots, in closed form, which is quicker to train."""
    functions = knots.shape[1] - 4
    position = (x - knots[:, 2]) * ((functions + 3) / (knots[:, -1] - knots[:, 0]))
    return _CubicBump.apply(position, functions)


class _CubicBump(torch.autograd.Function):
    """(relu(2 - d)^3 - 4 relu(1 - d)^3) / 6 at each distance d from 0, 1, ... Only its slope is saved."""

    @staticmethod
    def forward(ctx: Any, position: Tensor, functions: int) -> Tensor:
        offset = position.unsqueeze(-1) - torch.arange(functions, device=position.device)
        outer = (2 - offset.abs()).relu_()
        inner = (outer - 1).relu_()
        outer_squared, inner_squared = outer * outer, inner * inner
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(outer_squared.sub(inner_squared, alpha=4).copysign_(offset))
        return outer.mul_(outer_squared).addcmul_(inner, inner_squared, value=-4).div_(6)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return (gradient * ctx.saved_tensors[0]).sum(-1).mul_(-0.5), None
