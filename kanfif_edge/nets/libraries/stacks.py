"""A plain stack of KAN layers, from its checkpoint alone."""

import re
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.checkpoint import ExampleReader
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.libraries.layers import State, efficient_layer, fast_layer
from kanfif_edge.nets.libraries.pykan import pykan_layer, pykan_network
from kanfif_edge.nets.libraries.pykan_files import read_last_inputs, read_layout
from kanfif_edge.nets.libraries.unrecorded import DEFAULTS, Layer, outputs_among, settle_unrecorded
from kanfif_edge.tasks.tensor.task import TensorTask

_EXAMPLES = 1024
_LAYER_KEY = re.compile(r"(.*\.|)(?:spline_weight|spline_scaler|base_weight|rbf\.grid|spline_linear\.weight)")
_PYKAN_KEY = re.compile(r"(.*\.|)act_fun\.\d+\.(?:coef|grid)")
_NUMBERED = re.compile(r"(.*\.|)(\d+)\.")
_WITH_CLASS = "--module FILE.py:CLASS --data FILE"


def restore_stack(
    state: State,
    listed: list[str],
    path: Path,
    prefix: str | None,
    library: str | None,
    read_examples: ExampleReader | None,
) -> tuple[nn.Module, TensorTask]:
    """The model's input is `x` and its output `output`. `listed` are the layers that the file names.

    `prefix` selects the stack inside a larger state dict. What the file does not record comes from
    `library`'s defaults, or from the model's own outputs among the examples.
    """
    if library not in (None, *DEFAULTS):
        raise InputError(
            f"--library takes {', '.join(DEFAULTS)}, not {library!r}. Use {_WITH_CLASS} for others."
        )
    chosen = f"{prefix.rstrip('.')}." if prefix else ""
    selected = {key: tensor for key, tensor in state.items() if key.startswith(chosen)}
    roots = _roots(selected)
    if len(roots) != 1:
        raise InputError(_ambiguity(state, listed, path, f"{len(roots)} KANs" if roots else "no KAN", prefix))
    root = roots[0]
    is_pykan = any(map(_PYKAN_KEY.fullmatch, selected))
    stems = [root] if is_pykan else _stems(selected, root, path)
    others = [key for key in selected if not key.startswith(tuple(stems))]
    if others:
        raise InputError(
            _ambiguity(state, listed, path, f"more than a KAN ({', '.join(others[:4])})", prefix)
        )
    _require_nothing_beside(stems, [name for name in listed if name.startswith(chosen)], root, path)
    if is_pykan:
        if library:
            raise InputError(
                f"{path} is a pykan model, whose config says what it computes. Leave out --library."
            )
        network = pykan_network(selected, root, read_layout(path), path)
        first: Layer = pykan_layer(selected, f"{root}act_fun.0.", None, path)
        examples = read_last_inputs(path, first.in_features)
    else:
        layers = _layers(selected, stems, path)
        first, examples = layers[0], None
        given = read_examples({"x": (first.in_features,)}) if read_examples else {}
        known = outputs_among(given, first.in_features, library)
        if known is None and (between := _may_lie_between(state, listed, root)):
            raise InputError(
                f"{path}: {', '.join(between[:4])} may run between the layers under {root[:-1]}, and the "
                f"file does not say. Convert the whole model with {_WITH_CLASS}, or give the stack's own "
                "outputs beside its inputs, as `output` and `x` in --data FILE.npz."
            )
        network = settle_unrecorded(layers, selected, stems, library, known, path)
        examples = known and known.x
    examples = _spanning(first) if examples is None else examples
    with torch.no_grad():
        defined = network.eval()(examples)
    usable = defined.isfinite().all(1)
    examples = examples[usable] if usable.any() else examples
    shapes = {"x": (first.in_features,)}, {"output": (defined.shape[1],)}
    return network, TensorTask(*shapes, {"x": examples.numpy()})


def _may_lie_between(state: State, listed: list[str], root: str) -> list[str]:
    """The siblings of a list of KAN layers that keep a width between two of them: norms and activations."""
    outputs = {}
    for key, tensor in state.items():
        if key.startswith(root) and key.endswith(("spline_weight", "spline_linear.weight")):
            outputs[int(key[len(root) :].partition(".")[0]) if key[len(root)].isdigit() else 0] = len(tensor)
    shapes = {(outputs[number],) for number in sorted(outputs)[:-1]}
    if not shapes:
        return []
    parent = root[: root.rfind(".", 0, -1) + 1]
    fitting = [key for key, tensor in state.items() if tensor.shape in shapes or _is_slope(key, tensor)]
    weightless = [name for name in listed if not any(key.startswith(name) for key in state)]
    beside = (name for name in fitting + weightless if name.startswith(parent) and not name.startswith(root))
    return sorted({parent + name[len(parent) :].partition(".")[0] for name in beside})


def _is_slope(key: str, tensor: Tensor) -> bool:
    """PReLU's one weight fits any width."""
    return key.endswith(".weight") and tensor.shape == (1,)


def _roots(state: State) -> list[str]:
    """The prefix of each KAN: what comes before its layers' numbers."""
    roots = {match[1] for match in map(_PYKAN_KEY.fullmatch, state) if match}
    for match in filter(None, map(_LAYER_KEY.fullmatch, state)):
        numbered = _NUMBERED.fullmatch(match[1])
        roots.add(numbered[1] if numbered else match[1])
    return sorted(roots)


def _ambiguity(state: State, listed: list[str], path: Path, found: str, prefix: str | None) -> str:
    where = f"{path} holds {found}" + (f" under the prefix {prefix!r}" if prefix else "")
    roots = [root for root in _roots(state) if root and not _may_lie_between(state, listed, root)]
    whole = f"{where}. Convert the whole model with {_WITH_CLASS}"
    options = " or ".join("--prefix " + re.sub(r"(\.layers)?\.$", "", root) for root in roots[:8])
    return f"{whole}, or take a KAN alone with {options}." if roots else f"{whole}."


def _require_nothing_beside(stems: list[str], listed: list[str], root: str, path: Path) -> None:
    """A layer without weights, such as a final softmax, has no key but changes the function."""
    beside = [
        name[:-1]
        for name in listed
        if not any(name.startswith(stem) or stem.startswith(name) for stem in stems)
    ]
    if beside:
        alone = f", or take the KAN alone with --prefix {root[:-1]}"
        around = root if len(stems) == 1 else root[: root.rfind(".", 0, -1) + 1]
        separable = not any(name.startswith(around) for name in beside)
        raise InputError(
            f"{path} has layers without weights beside its KAN ({', '.join(beside[:4])}), and does not say "
            f"what they compute. Convert the model with {_WITH_CLASS}{alone * separable}."
        )


def _stems(state: State, root: str, path: Path) -> list[str]:
    stems = {match[1] for match in map(_LAYER_KEY.fullmatch, state) if match}
    if len(stems) == 1:
        return list(stems)
    numbers = sorted(int(stem[len(root) : -1] or -1) for stem in stems)
    if numbers != list(range(len(numbers))):
        raise InputError(
            f"{path}: the KAN layers under {root!r} are numbered {numbers}, so something that has no weights "
            f"lies between or before them. Convert the model with {_WITH_CLASS}."
        )
    return [f"{root}{number}." for number in numbers]


def _layers(state: State, stems: list[str], path: Path) -> list[Layer]:
    layers: list[Layer] = []
    for stem in stems:
        own = {key: tensor for key, tensor in state.items() if key.startswith(stem)}
        own.pop(f"{stem}rbf.inv_denominator", None)  # FasterKAN's, which `settle_unrecorded` reads
        is_fast = any(key.startswith((f"{stem}rbf.", f"{stem}spline_linear.")) for key in own)
        layers.append(fast_layer(own, stem, path) if is_fast else efficient_layer(own, stem, path))
    for stem, (before, layer) in zip(stems[1:], pairwise(layers)):
        if before.out_features != layer.in_features:
            raise InputError(
                f"{path}: {stem[:-1]} takes {layer.in_features} inputs after a layer that gives "
                f"{before.out_features}, so this is no plain stack. Convert it with {_WITH_CLASS}."
            )
    return layers


def _spanning(layer: Layer) -> Tensor:
    """Seeded inputs across the layer's grid, and a little beyond it."""
    if isinstance(layer, SplineLayer):
        low, high = layer.grid[:, layer.degree], layer.grid[:, -layer.degree - 1]
    else:
        low, high = layer.rbf.grid.aminmax()
    shares = torch.rand(_EXAMPLES, layer.in_features, generator=torch.Generator().manual_seed(0))
    return low + (high - low) * (1.1 * shares - 0.05)
