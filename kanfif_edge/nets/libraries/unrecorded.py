"""What a stack's checkpoint leaves out: its activation, and the shape and width of its bumps.

Libraries that compute different things save the same keys. So the user names the library, or gives outputs
of the model, and nothing is guessed.
"""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kanfif_edge.errors import CheckError, InputError
from kanfif_edge.nets.kan.rbf import RbfLayer, Switches
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.libraries.layers import State
from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.tensor.task import TensorTask

log = logging.getLogger(__name__)

Layer = SplineLayer | RbfLayer

DEFAULTS = {
    "efficient-kan": "B-splines, and SiLU",
    "fastkan": "Gaussians as wide as their spacing, and SiLU",
    "fasterkan": "sech-squared bumps",
}
_ACTIVATIONS = (nn.SiLU, nn.GELU, nn.ReLU, nn.Tanh, nn.Identity, nn.Sigmoid, nn.ELU, nn.LeakyReLU, nn.Mish)
_SAME = 1e-4  # of each output's range
_SAME_CLASS = 5e-3  # a GPU's convolutions round to TF32
_MOST_ROWS = 512


class Known(NamedTuple):
    """Inputs, and what the user's own model gave for them."""

    x: Tensor
    output: Tensor


class _SwitchLayer(RbfLayer):
    """Its own type, so that it is never lowered as Gaussians."""


def outputs_among(given: Arrays, features: int, library: str | None) -> Known | None:
    """`y` may be labels, so it counts only where nothing else says what the model is."""
    names = [name for name in ("output", "outputs", *(() if library else ("y",))) if name in given]
    if not names or "x" not in given:
        return None
    (x,), _ = TensorTask({"x": (features,)}, {}).encode({"x": given["x"]})
    output = np.atleast_1d(given[names[0]])
    if len(output) != len(x) or output.dtype.kind not in "fiu" or not np.isfinite(output).all():
        raise InputError(
            f"In --data, {names[0]} needs a row of finite numbers for each row of x. Save it again."
        )
    return Known(
        torch.tensor(x[:_MOST_ROWS]),
        torch.tensor(output[:_MOST_ROWS].reshape(len(x[:_MOST_ROWS]), -1)).float(),
    )


@torch.no_grad()
def settle_unrecorded(
    layers: list[Layer], state: State, stems: list[str], library: str | None, known: Known | None, path: Path
) -> nn.Sequential:
    splines = [isinstance(layer, SplineLayer) for layer in layers]
    fitting = ["efficient-kan"] if all(splines) else ["fastkan", "fasterkan"]
    stored = [state.get(f"{stem}rbf.inv_denominator") for stem in stems]
    if any(each is not None for each in stored):
        fitting = ["fasterkan"]
    if library is None and known is None:
        raise InputError(
            f"{path} does not record what its layers compute, and other code saves the same keys. "
            f"If it is {' or '.join(fitting)} with its defaults, say so with --library {'|'.join(fitting)}. "
            "Otherwise name its class with --module FILE.py:CLASS, or give inputs and the model's own "
            "outputs, as `x` and `output` in --data FILE.npz."
        )
    if library not in (None, *fitting):
        raise InputError(
            f"{path} does not have {library}'s keys. Use --library {'|'.join(fitting)}, or --module."
        )
    readings = (
        each for name in ([library] if library else fitting) for each in _readings(layers, stored, name)
    )
    if known is None:
        assert library is not None
        log.info("Taking %s's defaults on your word: %s.", library, DEFAULTS[library])
        return next(readings)[1]
    return _matching(readings, known, path)


def _readings(
    layers: list[Layer], stored: Sequence[Tensor | None], library: str
) -> Iterator[tuple[str, nn.Sequential]]:
    """What the library's users make of these weights, its defaults first."""
    widths: dict[str, Sequence[float | None]] = {"": [None] * len(layers)}
    if library == "fastkan":  # its first release's Gaussians were 1 wide
        widths[" 1 wide"] = [1.0] * len(layers)
    elif library == "fasterkan":
        # Its first release saves no width. Later ones save its inverse, and never apply it.
        plain = {f" {width:.4g} wide": [width] * len(layers) for width in (0.33, 1.0, 1 / 3)}
        saved = [float(1 / each) for each in stored if each is not None and each.numel() == 1]
        widths = (
            {" 1 wide": plain[" 1 wide"], " as wide as saved": saved}
            if len(saved) == len(layers)
            else {**plain}
        )
    has_base = any(getattr(layer, "base_linear", True) is not None for layer in layers)
    for (label, sizes), activation in itertools.product(
        widths.items(), _ACTIVATIONS[: None if has_base else 1]
    ):
        network = nn.Sequential(
            *(_variant(layer, size, activation(), library) for layer, size in zip(layers, sizes))
        )
        yield f"{library}{label}" + f" with {activation.__name__}" * has_base, network.eval()


def _variant(layer: Layer, width: float | None, activation: nn.Module, library: str) -> Layer:
    """Shares its weights with `layer`."""
    switches = library == "fasterkan" and isinstance(layer, RbfLayer)
    variant = object.__new__(_SwitchLayer if switches else type(layer))
    vars(variant).update(vars(layer), _modules={**layer._modules, "activation": activation})
    if width and isinstance(layer, RbfLayer):
        variant.rbf = (Switches if switches else type(layer.rbf))(layer.rbf.grid, width)
    return variant


@torch.no_grad()
def require_own_outputs(model: nn.Module, inputs: Sequence[np.ndarray], output: np.ndarray) -> None:
    """A class can take a checkpoint's keys, and yet be built with other arguments than in training."""
    actual = model(*(torch.tensor(each[:_MOST_ROWS]).float() for each in inputs))[0]
    expected = torch.tensor(np.atleast_1d(output)[:_MOST_ROWS]).float()
    miss = _miss(actual.reshape(len(actual), -1), expected.reshape(len(expected), -1))
    if not miss <= _SAME_CLASS:
        raise CheckError(
            f"The model does not give `output` in --data: it {_described(miss)}. Build it as it was trained "
            "or, if those are labels, save them as `y`."
        )


def _miss(actual: Tensor, expected: Tensor) -> float:
    """The largest difference, as a share of its column's range."""
    if actual.shape != expected.shape:
        return np.inf
    scale = torch.maximum(expected.amax(0) - expected.amin(0), 0.1 * expected.abs().amax(0))
    return float(((actual - expected).abs() / scale.clamp(min=1e-30)).max())


def _described(miss: float) -> str:
    return "has another shape" if miss == np.inf else f"is off by {miss:.2g} of an output's range"


def _matching(readings: Iterator[tuple[str, nn.Sequential]], known: Known, path: Path) -> nn.Sequential:
    tried = sorted(
        ((_miss(network(known.x), known.output), label, network) for label, network in readings),
        key=lambda each: each[0],
    )
    (miss, label, best), *others = tried
    if not miss <= _SAME:
        raise CheckError(
            f"No known reading of {path} gives the outputs in --data. The nearest, {label}, "
            f"{_described(miss)}. Check that they are the model's own, in eval mode, or use --module."
        )
    wide = 3 * torch.randn(256, known.x.shape[1], generator=torch.Generator().manual_seed(0))
    for miss, rival, network in others:
        if miss <= _SAME and _miss(network(wide), best(wide)) > _SAME:
            raise InputError(
                f"The samples in --data fit both {label} and {rival}, which differ elsewhere. "
                "Give more varied ones, or name the class with --module FILE.py:CLASS."
            )
    log.info("The outputs in --data are those of %s.", label)
    return best
