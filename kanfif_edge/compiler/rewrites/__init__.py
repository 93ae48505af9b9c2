"""Replaces layers by equal ones that need no loop, branch or comparison."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from kanfif_edge.compiler.rewrites.kanfif.network import deploy_kanfif
from kanfif_edge.compiler.rewrites.rbf import LoweredRbf
from kanfif_edge.compiler.rewrites.recurrent import lower_recurrent
from kanfif_edge.compiler.rewrites.splines.layer import lower_spline
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.copies import copied
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.nets.onboard import TurningConv

# By exact type: a subclass may compute something else.
REWRITES: dict[type, Callable[[Any, Target], nn.Module]] = {
    KanFif: deploy_kanfif,
    SplineLayer: lower_spline,
    RbfLayer: LoweredRbf,
    TurningConv: lambda layer, target: layer.as_plain(),
    nn.LSTM: lower_recurrent,
    nn.GRU: lower_recurrent,
}


def _with_attributes_of(original: nn.Module, new: nn.Module) -> nn.Module:
    """A parent's code may read its layer's sizes or weights."""
    for name, value in {**vars(original), **original._buffers, **original._parameters}.items():
        if not hasattr(new, name) and not name.startswith("_"):
            vars(new)[name] = value.detach() if isinstance(value, Tensor) else value
    return new


def rewrite(module: nn.Module, target: Target) -> nn.Module:
    """A module with the same function. `module` is left as it is."""

    def visit(layer: nn.Module) -> nn.Module:
        # A hook is part of the layer's function, and a rewrite would lose it.
        if type(layer) in REWRITES and not (layer._forward_hooks or layer._forward_pre_hooks):
            layer = _with_attributes_of(layer, REWRITES[type(layer)](layer, target))
        for name, child in list(layer._modules.items()):
            if child is not None:
                layer.add_module(name, visit(child))
        return layer

    return visit(copied(module).requires_grad_(False)).eval().requires_grad_(False)
