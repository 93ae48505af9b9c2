"""Rebuilds a KAN-FIF from its tensors alone, and its task from the scaling ranges."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import validate
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.kanfif.config import HEADS, KanFifConfig, Widths
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.nets.state import load_exactly
from kanfif_edge.tasks.base import Task
from kanfif_edge.tasks.cyclone.ranges import Ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask

_STAGES: dict[str, tuple[str | tuple[str, ...], str]] = {
    "past": ("shared_lstm.", "mlp"),
    "scene": ("shared_cnn.compress.", "mlp"),
    "attention": (("wind_attention.", "rmw_attention."), "mlp"),
    "constraint": (("wind_to_rmw.", "rmw_to_wind."), "fourier"),
    "decoder": (("wind_decoder.", "rmw_decoder."), "mlp"),
}


def is_kanfif(state: Mapping[str, Tensor]) -> bool:
    return any(key.startswith(("shared_cnn.", "shared_lstm.", "wind_attention.")) for key in state)


def restore_with_task(
    state: Mapping[str, Tensor], path: Path, recorded: Task | None, ranges: Ranges | None
) -> tuple[KanFif, Task]:
    """`recorded` is the task that the checkpoint stores, and `ranges` are those that the user gave."""
    return restore_kanfif(state, path), _task(path, recorded, ranges)


def _task(path: Path, recorded: Task | None, ranges: Ranges | None) -> Task:
    if isinstance(recorded, CycloneTask):
        known = recorded.ranges.model_dump(exclude_none=True)
        given = ranges.model_dump(exclude_none=True) if ranges else {}
        differing = [name for name in given if known.get(name, given[name]) != given[name]]
        if differing:
            raise InputError(
                f"{path} records the ranges that it was trained with, and those given differ in "
                f"{', '.join(differing)}. Leave out --ranges and --ranges-from."
            )
        return CycloneTask(validate(Ranges, {**given, **known}, path))
    if ranges is None:
        raise InputError(
            f"{path} does not record the ranges that scaled its inputs, and wrong ones give wrong winds. "
            "If the authors' trainer made it, use --ranges-from TRAINING_FOLDER; if you know the ranges, "
            "--ranges FILE; to match the authors' board script, --ranges published."
        )
    return CycloneTask(ranges)


def restore_kanfif(state: Mapping[str, Tensor], origin: object) -> KanFif:
    kinds = _kinds(state)
    network = KanFif(validate(KanFifConfig, {**kinds, "widths": _widths(state, kinds)}, origin))
    for name, layer in list(network.named_modules()):
        grid, weight = state.get(f"{name}.grid"), state.get(f"{name}.spline_weight")
        if isinstance(layer, SplineLayer) and grid is not None and weight is not None and grid.ndim == 2:
            intervals = grid.shape[1] - 2 * layer.degree - 1
            if intervals > 0 and weight.shape[-1:] == (intervals + layer.degree,):
                network.set_submodule(name, SplineLayer(layer.in_features, layer.out_features, intervals))
    load_exactly(network, state, origin)
    return network.eval()


def _kinds(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Each stage's kind, by a majority of its keys, so that one stray key is reported as just that."""
    kinds: dict[str, Any] = {}
    for stage, (prefixes, without_kan) in _STAGES.items():
        endings = Counter(key.rpartition(".")[2] for key in state if key.startswith(prefixes))
        splines = sum(endings[ending] for ending in ("grid", "base_weight", "spline_weight", "spline_scaler"))
        kinds[stage] = "kan" if splines >= endings["weight"] + endings["bias"] else without_kan
    branches = {key.split(".")[1] for key in state if key.startswith("shared_lstm.")}
    kinds["temporal"] = "lstm" if "lstm" in branches else "last" if branches == {"linear"} else "flatten"
    return kinds


def _widths(state: Mapping[str, Tensor], kinds: dict[str, Any]) -> dict[str, int]:
    """Each width, by a vote of every axis that has it, so that a misshapen tensor is the one blamed.

    A weightless network with a different marker for each width shows which axes those are.
    """
    markers = {width: HEADS * (1000 + 2**index) for index, width in enumerate(Widths.model_fields)}
    meanings = {marker * times: (width, times) for width, marker in markers.items() for times in (1, 2, 4)}
    with torch.device("meta"):
        probe = KanFif(KanFifConfig(**kinds, widths=Widths(**markers)))
    votes: dict[str, Counter[int]] = defaultdict(Counter)
    for key, marked in probe.state_dict().items():
        if key in state and state[key].ndim == marked.ndim:
            for marker, size in zip(marked.shape, state[key].shape):
                if marker in meanings:
                    width, times = meanings[marker]
                    votes[width][size // times] += 1
    return {width: sizes.most_common(1)[0][0] for width, sizes in votes.items()}
