"""A pykan model, from its tensors and the few settings that they leave out."""

import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.kan.nodes import SYMBOLIC, Affine, Elementwise, Multiply, Sum, symbolic_edges
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.libraries.layers import State, empty_spline, needed
from kanfif_edge.nets.state import check_state, require_ordered_knots


@dataclass(frozen=True)
class Layout:
    width: Sequence[Sequence[int]]  # addition and multiplication nodes at each depth, inputs first
    mult_arity: int | Sequence[Sequence[int]]
    activation: nn.Module | None  # None for no base term
    functions: Sequence[Sequence[Sequence[str | Elementwise]]] | None  # by layer, output, input

    def arities(self, depth: int) -> list[int]:
        count = self.width[depth][1]
        return (
            [self.mult_arity] * count
            if isinstance(self.mult_arity, int)
            else list(self.mult_arity[depth][:count])
        )


def pykan_layer(state: State, stem: str, activation: nn.Module | None, origin: object) -> SplineLayer:
    """The numeric edges of one KANLayer."""
    coefficients, grid = needed(state, f"{stem}coef", 3, origin), needed(state, f"{stem}grid", 2, origin)
    require_ordered_knots(grid, f"{stem}grid", origin)
    layer = empty_spline(grid, coefficients.shape[1], coefficients.shape[2], f"{stem}grid", origin)
    mask, base, scale = (
        needed(state, f"{stem}{key}", 2, origin) for key in ("mask", "scale_base", "scale_sp")
    )
    tensors = {
        "grid": grid,
        "base_weight": (mask * base).T * (activation is not None),
        "spline_weight": coefficients.transpose(0, 1),
        "spline_scaler": (mask * scale).T,
    }
    layer.load_state_dict(tensors)
    layer.activation = nn.Identity() if activation is None else activation
    return layer


def pykan_network(state: State, stem: str, layout: Layout, origin: object) -> nn.Sequential:
    check_state(_expected(state, stem, layout, origin), state, origin)
    steps: OrderedDict[str, nn.Module] = OrderedDict()
    for index, (sums, products) in enumerate(layout.width[1:]):
        spline = pykan_layer(state, f"{stem}act_fun.{index}.", layout.activation, origin)
        edges = _symbolic_terms(state, f"{stem}symbolic_fun.{index}", layout, index, origin)
        if not edges or state[f"{stem}act_fun.{index}.mask"].any():
            edges["spline"] = spline
        steps[f"act_fun_{index}"] = spline if list(edges) == ["spline"] else Sum(edges)
        steps.update(_affine(state, stem, "subnode", index))
        if products:
            steps[f"multiply_{index}"] = Multiply(sums, layout.arities(index + 1))
        steps.update(_affine(state, stem, "node", index))
    return nn.Sequential(steps)


def _expected(state: State, stem: str, layout: Layout, origin: object) -> dict[str, torch.Tensor]:
    shapes: dict[str, tuple[int, ...]] = {}
    for index, nodes in enumerate(layout.width[1:]):
        inputs, outputs = sum(layout.width[index]), nodes[0] + sum(layout.arities(index + 1))
        layer = f"act_fun.{index}"
        shapes[f"{layer}.grid"] = inputs, needed(state, f"{stem}{layer}.grid", 2, origin).shape[1]
        shapes[f"{layer}.coef"] = inputs, outputs, needed(state, f"{stem}{layer}.coef", 3, origin).shape[2]
        shapes.update({f"{layer}.{key}": (inputs, outputs) for key in ("mask", "scale_base", "scale_sp")})
        shapes[f"symbolic_fun.{index}.mask"] = outputs, inputs
        shapes[f"symbolic_fun.{index}.affine"] = outputs, inputs, 4
        for part in ("scale", "bias"):
            shapes.update({f"subnode_{part}_{index}": (outputs,), f"node_{part}_{index}": (sum(nodes),)})
    return {stem + key: torch.empty(shape, device="meta") for key, shape in shapes.items()}


def _affine(state: State, stem: str, kind: str, index: int) -> Mapping[str, nn.Module]:
    scale, bias = state[f"{stem}{kind}_scale_{index}"], state[f"{stem}{kind}_bias_{index}"]
    return {f"{kind}_{index}": Affine(scale, bias)} if bias.any() or (scale != 1).any() else {}


def _symbolic_terms(
    state: State, name: str, layout: Layout, index: int, origin: object
) -> dict[str, nn.Module]:
    """A module for each function in use, which evaluates all of its edges at once."""
    if layout.functions is None:
        return {}
    mask, functions = state[f"{name}.mask"], layout.functions[index]
    if [len(row) for row in functions] != [mask.shape[1]] * len(mask):
        raise InputError(
            f"{origin}: the function names of {name} do not fit its mask. Use the matching config."
        )
    masks: dict[str | Elementwise, torch.Tensor] = {}
    for output, feature in mask.nonzero().tolist():
        function = functions[output][feature]
        if isinstance(function, str) and function not in SYMBOLIC:
            raise InputError(
                f"{origin}: the layer {name} uses the symbolic function {function!r}, which cannot "
                "be lowered from a file. Convert the module from Python, or unfix that edge."
            )
        masks.setdefault(function, torch.zeros_like(mask))[output, feature] = mask[output, feature]
    terms = {}
    for number, (function, own) in enumerate(masks.items()):
        label = re.sub(r"\W", "_", function) if isinstance(function, str) else "custom"
        evaluate = SYMBOLIC[function] if isinstance(function, str) else function
        terms[f"symbolic{number}_{label}"] = symbolic_edges(evaluate, own, state[f"{name}.affine"])
    return terms
