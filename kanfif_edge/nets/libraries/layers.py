"""efficient-kan and FastKAN layers, from their tensors."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kanfif_edge.errors import InputError
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.state import load_exactly

State = Mapping[str, Tensor]


def needed(state: State, key: str, rank: int, origin: object) -> Tensor:
    if key not in state:
        raise InputError(f"{origin} is not a whole model: {key} is missing. Use an unedited checkpoint.")
    if state[key].ndim != rank or not state[key].numel():
        raise InputError(
            f"{origin}: {key} has shape {tuple(state[key].shape)}, where its library gives it {rank} axes. "
            "If this is another implementation or an old version, convert it with --module FILE.py:CLASS."
        )
    return state[key]


def empty_spline(grid: Tensor, outputs: int, bases: int, name: str, origin: object) -> SplineLayer:
    degree = grid.shape[1] - bases - 1
    if not 1 <= degree < bases:
        raise InputError(
            f"{origin}: {name} has {grid.shape[1]} knots for {bases} coefficients, so degree {degree}. "
            "Only a degree of 1 or more, on knots extended at both ends, can be converted."
        )
    return SplineLayer(len(grid), outputs, bases - degree, degree)


def efficient_layer(state: State, stem: str, origin: object) -> SplineLayer:
    """The layer whose keys in `state` start with `stem`."""
    weight = needed(state, f"{stem}spline_weight", 3, origin)
    grid = needed(state, f"{stem}grid", 2, origin)
    layer = empty_spline(grid, len(weight), weight.shape[2], f"{stem}grid", origin)
    load_exactly(layer, {f"{stem}spline_scaler": torch.ones(weight.shape[:2]), **state}, origin, stem)
    return layer


def fast_layer(
    state: State, stem: str, origin: object, width: float | None = None, eps: float = 1e-5
) -> RbfLayer:
    """The layer whose keys in `state` start with `stem`. Neither `width` nor `eps` is ever saved."""
    centres = needed(state, f"{stem}rbf.grid", 1, origin)
    weight = needed(state, f"{stem}spline_linear.weight", 2, origin)
    if not width and not centres.max() > centres.min():
        raise InputError(f"{origin}: {stem}rbf.grid spans nothing. Use an unedited checkpoint.")
    parts = {key[len(stem) :].partition(".")[0] for key in state if key.startswith(stem)}
    layer = RbfLayer(
        max(1, weight.shape[1] // len(centres)),
        len(weight),
        len(centres),
        float(centres.min()),
        float(centres.max()),
        width,
        layer_norm_eps=eps if "layernorm" in parts else None,
        base="base_linear" in parts,
        spline_bias=f"{stem}spline_linear.bias" in state,
    )
    load_exactly(layer, state, origin, stem)
    return layer
