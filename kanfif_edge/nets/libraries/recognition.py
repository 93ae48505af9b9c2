"""Recognises live KAN layers by their structure, since people paste the classes into their own files."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from kanfif_edge.nets.kan.nodes import SYMBOLIC, Function, linear_of
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.libraries.layers import efficient_layer, fast_layer
from kanfif_edge.nets.libraries.pykan import Layout, pykan_layer, pykan_network

# Gives our layers that a layer may equal, likeliest first. Only running them can tell. Raises InputError.
Reader = Callable[[Any, str], Iterator[nn.Module]]


def _as_module(function: Any) -> nn.Module:
    return function if isinstance(function, nn.Module) else Function(function)


def reader_of(layer: nn.Module) -> Reader | None:
    """The reader for the first kind whose attributes `layer` has."""
    kinds = () if isinstance(layer, SplineLayer | RbfLayer) else KINDS.items()
    return next((read for names, read in kinds if all(hasattr(layer, name) for name in names)), None)


def _pykan_layer(layer: Any, name: str) -> Iterator[nn.Module]:
    yield pykan_layer(_tensors(layer), "", _as_module(layer.base_fun), name)


def _efficient(layer: Any, name: str) -> Iterator[nn.Module]:
    state, keys = _tensors(layer), ("spline_weight", "base_weight", "grid", "spline_scaler")
    spline = efficient_layer({key: state[key] for key in keys if key in state}, "", name)
    spline.activation = _as_module(getattr(layer, "base_activation", nn.SiLU()))
    yield spline


def _tensors(layer: nn.Module) -> dict[str, Tensor]:
    """Its parameters and buffers, and tensors kept as plain attributes."""
    loose = {key: value for key, value in vars(layer).items() if isinstance(value, Tensor)}
    return {
        key: value.detach().float()
        for key, value in {**loose, **dict(layer.named_buffers()), **layer.state_dict()}.items()
        if isinstance(value, Tensor)
    }


def _fast(layer: Any, name: str) -> Iterator[nn.Module]:
    state = {f"rbf.{key}": value for key, value in _tensors(layer.rbf).items() if key == "grid"}
    parts = ("layernorm", "spline_linear", "base_linear")
    state |= {key: value for key, value in layer.state_dict().items() if key.startswith(parts)}
    plain = {key: value for key, value in state.items() if not key.startswith("layernorm")}
    eps = getattr(getattr(layer, "layernorm", None), "eps", 1e-5)
    # The norm can be switched off at each call, and the first release's Gaussians were 1 wide.
    for tensors in (state, plain):
        for width in (getattr(layer.rbf, "denominator", None), 1):
            rbf = fast_layer(tensors, "", name, None if width is None else float(width), eps)
            rbf.activation = _as_module(getattr(layer, "base_activation", nn.SiLU()))
            yield rbf


def _pykan(model: Any, name: str) -> Iterator[nn.Module]:
    functions = [
        [
            [label if label in SYMBOLIC else function for label, function in zip(labels, row)]
            for labels, row in zip(layer.funs_name, layer.funs)
        ]
        for layer in model.symbolic_fun
    ]
    width = [[int(count) for count in nodes] for nodes in model.width]
    enabled = getattr(model, "symbolic_enabled", True)
    layout = Layout(width, model.mult_arity, _as_module(model.base_fun), functions if enabled else None)
    state = {key: value for key, value in model.state_dict().items() if "base_fun." not in key}
    yield pykan_network(state, "", layout, name)


KINDS: dict[tuple[str, ...], Reader] = {
    ("act_fun", "symbolic_fun", "width", "mult_arity", "base_fun"): _pykan,
    ("coef", "grid", "scale_base", "scale_sp", "base_fun"): _pykan_layer,
    ("spline_weight", "base_weight", "grid"): _efficient,
    ("rbf", "spline_linear"): _fast,
}


def after_selecting(columns: Tensor, features: int, network: nn.Module) -> nn.Module:
    """pykan's `prune_input` leaves a model that picks its columns from the original inputs."""
    if columns.tolist() == list(range(features)):
        return network
    pick = linear_of(nn.functional.one_hot(columns.long(), features).float(), torch.zeros(len(columns)))
    return nn.Sequential(OrderedDict(input_id=pick, network=network))
