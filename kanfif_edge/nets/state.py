"""Reads tensors from users' checkpoint files, without running any code in them."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.formats import CHECKPOINT, SAFETENSORS, model_format

_STATE_KEYS = ("model_state_dict", "state_dict", "model")
_WRAPPERS = re.compile(r"^(?:module\.)+|(?<![^.])_orig_mod\.(?:module\.)*")  # DataParallel, torch.compile


def read_checkpoint(path: Path) -> Mapping[str, Any]:
    """Whatever dictionary a torch or safetensors file holds."""
    content = read_saved(path)
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}. Save a state dict instead.")
    return content


def read_saved(path: Path) -> Any:
    """Whatever torch or safetensors saved, once its checksums hold."""
    kind = model_format(path)
    if kind not in (CHECKPOINT, SAFETENSORS):
        raise InputError(f"{path} is a whole model ({kind}), and no checkpoint. Convert it as it is.")
    try:
        if kind == SAFETENSORS:
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.simplefilter("ignore")
            return torch.load(stream, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can make the unpickler raise nearly anything
        code = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if code:
            raise InputError(
                f"{path} holds pickled code ({code[1]}), which is never run. "
                "Save the weights alone with torch.save(model.state_dict(), FILE)."
            ) from None
        raise InputError(
            f"{path} is cut short, damaged or not a torch or safetensors checkpoint. Copy or save it again."
        ) from error


def _saved_state(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    return next(
        (checkpoint[key] for key in _STATE_KEYS if isinstance(checkpoint.get(key), Mapping)), checkpoint
    )


def layers_of(checkpoint: Mapping[str, Any]) -> list[str]:
    """The key prefix of every layer, even one without weights. Only an unedited state dict lists them."""
    names = getattr(_saved_state(checkpoint), "_metadata", None) or ()
    return [_WRAPPERS.sub("", f"{name}.") for name in names if name]


def extra_state_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What the model's layers saved through `get_extra_state`."""
    entries = _saved_state(checkpoint).items()
    return {_WRAPPERS.sub("", key): value for key, value in entries if str(key).endswith("_extra_state")}


def state_of(checkpoint: Mapping[str, Any], origin: object) -> dict[str, Tensor]:
    """The model's tensors, without wrappers' prefixes, and with floats as float32."""
    state = _saved_state(checkpoint)
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    if not tensors:
        raise InputError(f"{origin} holds no weights, only {list(state)[:8]}. Save the model's state dict.")
    plain: dict[str, Tensor] = {}
    for key, tensor in tensors.items():
        name = _WRAPPERS.sub("", str(key))
        if name in plain:
            raise InputError(f"{origin} holds {name} twice, under different prefixes. Keep one.")
        plain[name] = tensor.detach().float() if tensor.is_floating_point() else tensor
    return plain


def load_exactly(module: nn.Module, state: Mapping[str, Tensor], origin: object, stem: str = "") -> None:
    """Loads `state`, whose keys are the module's with `stem` in front."""
    check_state(module.state_dict(prefix=stem), state, origin)
    for key, tensor in state.items():
        if key.rpartition(".")[2] == "grid" and tensor.ndim == 2:
            require_ordered_knots(tensor, key, origin)
    module.load_state_dict({key[len(stem) :]: tensor for key, tensor in state.items()})


def require_ordered_knots(knots: Tensor, key: str, origin: object) -> None:
    if (knots.diff(dim=1) < 0).any():
        raise InputError(
            f"{origin}: the knots in {key} decrease, so they define no spline. Use a healthy checkpoint."
        )


def check_state(wanted: Mapping[str, Tensor], state: Mapping[str, Tensor], origin: object) -> None:
    """Names each tensor that is missing, surplus, misshapen or unusable."""
    faults = [f"{key} is missing" for key in wanted if key not in state]
    for key, tensor in state.items():
        if key not in wanted:
            faults.append(f"{key} is surplus")
        elif tensor.shape != wanted[key].shape:
            faults.append(f"{key} has shape {tuple(tensor.shape)}, not {tuple(wanted[key].shape)}")
        elif tensor.is_floating_point() != wanted[key].is_floating_point():
            faults.append(f"{key} has dtype {tensor.dtype}, not {wanted[key].dtype}")
        elif not tensor.isfinite().all():
            faults.append(f"{key} holds NaN or infinite values")
    if faults:
        more = f"; and {len(faults) - 12} more" if len(faults) > 12 else ""
        raise InputError(
            f"{origin} is not a whole model: {'; '.join(faults[:12])}{more}. "
            "Use an unedited checkpoint, saved while training was healthy."
        )
