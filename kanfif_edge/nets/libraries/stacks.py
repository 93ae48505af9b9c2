"""A plain stack of KAN layers, from its checkpoint alone."""

import logging
import re
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.libraries.layers import State, efficient_layer, fast_layer
from kanfif_edge.nets.libraries.pykan import pykan_layer, pykan_network
from kanfif_edge.nets.libraries.pykan_files import read_last_inputs, read_layout
from kanfif_edge.tasks.tensor.task import TensorTask

log = logging.getLogger(__name__)

_EXAMPLES = 1024
_LAYER_KEY = re.compile(r"(.*\.|)(?:spline_weight|spline_scaler|base_weight|rbf\.grid|spline_linear\.weight)")
_PYKAN_KEY = re.compile(r"(.*\.|)act_fun\.\d+\.(?:coef|grid)")
_NUMBERED = re.compile(r"(.*\.|)(\d+)\.")
_FROM_PYTHON = "kanfif_edge.convert(module, out, example_inputs=...)"


def restore_stack(
    state: State, listed: list[str], path: Path, prefix: str | None
) -> tuple[nn.Module, TensorTask]:
    """The model's input is `x` and its output `output`. `listed` are the layers that the file names."""
    chosen = f"{prefix.rstrip('.')}." if prefix else ""
    selected = {key: tensor for key, tensor in state.items() if key.startswith(chosen)}
    roots = _roots(selected)
    if len(roots) != 1:
        raise InputError(_ambiguity(state, path, f"{len(roots)} KANs" if roots else "no KAN", prefix))
    root = roots[0]
    is_pykan = any(map(_PYKAN_KEY.fullmatch, selected))
    stems = [root] if is_pykan else _stems(selected, root, path)
    others = [key for key in selected if not key.startswith(tuple(stems))]
    if others:
        raise InputError(_ambiguity(state, path, f"more than a KAN ({', '.join(others[:4])})", prefix))
    _require_nothing_beside(stems, [name for name in listed if name.startswith(chosen)], root, path)
    examples = None
    first: SplineLayer | RbfLayer
    if is_pykan:
        network = pykan_network(selected, root, read_layout(path), path)
        first = pykan_layer(selected, f"{root}act_fun.0.", None, path)
        examples = read_last_inputs(path, first.in_features)
    else:
        layers = _layers(selected, stems, path)
        network, first = nn.Sequential(*layers), layers[0]
    examples = _spanning(first) if examples is None else examples
    with torch.no_grad():
        defined = network.eval()(examples)
    usable = defined.isfinite().all(1)
    examples = examples[usable] if usable.any() else examples
    return network, TensorTask(
        {"x": (first.in_features,)}, {"output": (defined.shape[1],)}, {"x": examples.numpy()}
    )


def _roots(state: State) -> list[str]:
    """The prefix of each KAN: what comes before its layers' numbers."""
    roots = {match[1] for match in map(_PYKAN_KEY.fullmatch, state) if match}
    for match in filter(None, map(_LAYER_KEY.fullmatch, state)):
        numbered = _NUMBERED.fullmatch(match[1])
        roots.add(numbered[1] if numbered else match[1])
    return sorted(roots)


def _ambiguity(state: State, path: Path, found: str, prefix: str | None) -> str:
    where = f"{path} holds {found}" + (f" under the prefix {prefix!r}" if prefix else "")
    choices = [re.sub(r"(\.layers)?\.$", "", root) for root in _roots(state) if root]
    if not choices:
        return (
            f"{where}. Checkpoints of KAN-FIF, efficient-kan, pykan and FastKAN are read as they are; "
            f"convert any other model from Python with {_FROM_PYTHON}."
        )
    options = " or ".join(f"--prefix {choice}" for choice in choices[:8])
    return f"{where}. Take a KAN alone with {options}, or the whole model from Python with {_FROM_PYTHON}."


def _require_nothing_beside(stems: list[str], listed: list[str], root: str, path: Path) -> None:
    """A layer without weights, such as a final softmax, has no key but changes the function."""
    beside = [
        name[:-1]
        for name in listed
        if not any(name.startswith(stem) or stem.startswith(name) for stem in stems)
    ]
    if beside:
        alone = f", or take the KAN alone with --prefix {root[:-1]}"
        separable = not any(name.startswith(root) for name in beside)
        raise InputError(
            f"{path} has layers without weights beside its KAN ({', '.join(beside[:4])}), and does not say "
            f"what they compute. Convert the model from Python with {_FROM_PYTHON}{alone * separable}."
        )


def _stems(state: State, root: str, path: Path) -> list[str]:
    stems = {match[1] for match in map(_LAYER_KEY.fullmatch, state) if match}
    if len(stems) == 1:
        return list(stems)
    numbers = sorted(int(stem[len(root) : -1] or -1) for stem in stems)
    if numbers != list(range(len(numbers))):
        raise InputError(
            f"{path}: the KAN layers under {root!r} are numbered {numbers}, so something that has no weights "
            f"lies between or before them. Convert the model from Python with {_FROM_PYTHON}."
        )
    return [f"{root}{number}." for number in numbers]


def _layers(state: State, stems: list[str], path: Path) -> list[SplineLayer | RbfLayer]:
    layers: list[SplineLayer | RbfLayer] = []
    for stem in stems:
        own = {key: tensor for key, tensor in state.items() if key.startswith(stem)}
        is_fast = any(key.startswith((f"{stem}rbf.", f"{stem}spline_linear.")) for key in own)
        layers.append(fast_layer(own, stem, path) if is_fast else efficient_layer(own, stem, path))
    for stem, (before, layer) in zip(stems[1:], pairwise(layers)):
        if before.out_features != layer.in_features:
            raise InputError(
                f"{path}: {stem[:-1]} takes {layer.in_features} inputs after a layer that gives "
                f"{before.out_features}, so this is no plain stack. Convert it with {_FROM_PYTHON}."
            )
    log.info(
        "A checkpoint saves neither the base activation nor FastKAN's width, so the library's defaults are "
        "used: SiLU, and the centres' spacing. If you changed those, convert the module from Python."
    )
    return layers


def _spanning(layer: SplineLayer | RbfLayer) -> Tensor:
    """Seeded inputs across the layer's grid, and a little beyond it."""
    if isinstance(layer, SplineLayer):
        low, high = layer.grid[:, layer.degree], layer.grid[:, -layer.degree - 1]
    else:
        low, high = layer.rbf.grid.aminmax()
    shares = torch.rand(_EXAMPLES, layer.in_features, generator=torch.Generator().manual_seed(0))
    return low + (high - low) * (1.1 * shares - 0.05)
