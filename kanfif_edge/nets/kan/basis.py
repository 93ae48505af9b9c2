"""The B-spline basis that efficient-kan and pykan share."""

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
