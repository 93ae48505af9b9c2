"""The files that pykan's `saveckpt` writes beside NAME_state."""

import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import read_limited, validate
from kanfif_edge.nets.libraries.pykan import Layout
from kanfif_edge.nets.state import read_saved

log = logging.getLogger(__name__)

_FEWEST_INPUTS = 64  # a last batch of fewer proves less than generated inputs do

# `prune_input`, and users who pass a module, leave the function itself where its name belongs.
_BASE_FUNCTIONS = {
    "object:torch.nn.modules.activation.SiLU": "silu",
    "object:torch.nn.modules.linear.Identity": "identity",
    "name:kan.MultKAN.<lambda>": "zero",
}


class _Config(BaseModel):
    width: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(min_length=2)
    mult_arity: PositiveInt | list[list[PositiveInt]]
    base_fun_name: Literal["silu", "identity", "zero"]
    symbolic_enabled: bool
    functions: list[list[list[str]]]


class _Loader(yaml.SafeLoader):
    """pykan writes NumPy integers as Python objects. This reads their bytes, and runs nothing."""


def _construct_inertly(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode) and tag.endswith("numpy.dtype"):
        return loader.construct_mapping(node, deep=True)["args"][0]
    if not isinstance(node, yaml.SequenceNode):
        return _BASE_FUNCTIONS.get(tag, tag.partition(":")[2])
    items = loader.construct_sequence(node, deep=True)
    if tag.endswith("multiarray.scalar"):
        return np.frombuffer(items[1], items[0]).item()
    return items if tag == "tuple" else None


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _construct_inertly)


def _beside(state_path: Path, ending: str) -> Path:
    return state_path.with_name(f"{state_path.name.rpartition('_state')[0] or state_path.stem}_{ending}")


def read_layout(state_path: Path) -> Layout:
    path = _beside(state_path, "config.yml")
    if not path.is_file():
        raise InputError(
            f"{state_path} is a pykan model, whose functions and nodes are saved only in {path.name}. "
            "Put that file beside it; `model.saveckpt(NAME)` writes both."
        )
    text = read_limited(path)
    try:
        content = dict(yaml.load(text, _Loader))
        functions = [content.get(f"symbolic.funs_name.{index}") for index in range(len(content["width"]) - 1)]
    except (yaml.YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(f"{path} is not a pykan config ({error}). Save the model again.") from None
    config = validate(_Config, {**content, "functions": functions}, path)
    if isinstance(config.mult_arity, list) and len(config.mult_arity) < len(config.width):
        raise InputError(f"{path}: mult_arity needs an entry for each width. Save the model again.")
    activation = {"silu": nn.SiLU(), "identity": nn.Identity(), "zero": None}[config.base_fun_name]
    return Layout(
        config.width, config.mult_arity, activation, config.functions if config.symbolic_enabled else None
    )


def read_last_inputs(state_path: Path, features: int) -> Tensor | None:
    """The last batch that the model saw, where it was saved: inputs that it is known to be defined on."""
    path = _beside(state_path, "cache_data")
    try:
        inputs = read_saved(path) if path.exists() else None
    except InputError as error:
        log.warning("%s Until then, generated inputs stand in for it.", error)
        return None
    if not isinstance(inputs, Tensor) or inputs.shape[1:] != (features,) or not inputs.isfinite().all():
        return None
    return inputs.detach().float() if len(inputs.unique(dim=0)) >= _FEWEST_INPUTS else None
