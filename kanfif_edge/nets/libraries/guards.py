"""Finds a clamp, a mask or a branch that a layer has and its replacement lacks.

No set of inputs can show that there is none, since a guard may act anywhere. The layer's operators can.
"""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from kanfif_edge.nets.tracing import Step, Trace

# Analytic, or moving numbers about: whatever these make differs nearly everywhere, or nowhere.
_SMOOTH = frozenset(
    """add addcmul addmm baddbmm bmm div dot linear matmul mean mm mul mv neg pow prod reciprocal rsub sub sum
    acos asin atan atanh cos exp log rsqrt sigmoid silu sin sqrt tan tanh native_layer_norm
    alias as_strided cat clone copy detach expand index index_select permute repeat reshape_alias select slice
    split split_with_sizes squeeze stack t transpose unbind unsafe_view unsqueeze view
    bitwise_and logical_and nan_to_num""".split()  # noqa: SIM905
)
_COMPARISONS = ("ge", "gt", "le", "lt")

Function = Callable[[Tensor], Tensor]


def lost_guards(original: Function, replacement: Function, x: Tensor, knots: Tensor) -> list[str]:
    """The operators with a corner or step that `original` applies to more numbers than `replacement`."""
    return sorted(_corners(original, x, knots) - _corners(replacement, x, knots))


def _corners(function: Function, x: Tensor, knots: Tensor) -> Counter[str]:
    x = x.clone()
    with Trace([x]) as trace:
        output = function(x)
    counts: Counter[str] = Counter()
    for step in trace.steps_to(output):
        if not _is_smooth(step, knots):
            counts[step.name if isinstance(step.result, Tensor) else "a branch"] += step.varying[0].numel()
    return counts


def _is_smooth(step: Step, knots: Tensor) -> bool:
    """Whether a step has no corner, or only compares with the knots, as every B-spline does."""
    if step.name in _COMPARISONS:
        return (
            bool(step.fixed)
            and isinstance(step.fixed[0], Tensor)
            and bool(torch.isin(step.fixed[0], knots).all())
        )
    if step.name == "to_copy":
        return step.result.dtype in (torch.float32, torch.float64) or step.varying[0].dtype == torch.bool
    if step.name == "nan_to_num":  # pykan's own takes no arguments
        return not any(step.fixed)
    return step.name in _SMOOTH and not any(isinstance(each, str) for each in step.fixed)  # a rounding mode
