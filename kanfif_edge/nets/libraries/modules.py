"""A user's live module as a trained model. The module itself is never changed."""

import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.copies import copied
from kanfif_edge.nets.libraries.replacement import replace_kans
from kanfif_edge.nets.signature import Positional, example_tensors, task_of

_CONFIRMING_EXAMPLES = 64
_CONFIRMING_BYTES = 4 << 20


@torch.no_grad()
def adopt_module(module: nn.Module, example_inputs: Mapping[str, Any] | None) -> TrainedModel:
    examples = example_tensors(example_inputs)
    _require_convertible(module)
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    try:
        original = Positional(copied(module), examples).eval()
    except Exception as error:  # such as weights that are on the meta device, or not yet made
        raise InputError(
            f"The model cannot be copied: {error}. Load its weights and run it once first."
        ) from error
    task = task_of(original, examples)
    lowerable = copied(original)
    fitting = _CONFIRMING_BYTES // sum(tensor[0].nbytes for tensor in examples.values())
    count = max(2, min(_CONFIRMING_EXAMPLES, fitting))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        replace_kans(lowerable, [tensor[:count].float().clone() for tensor in examples.values()])
    return TrainedModel(original, task, _weights_hash(original), lowerable=lowerable)


def _require_convertible(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        where = f"The layer {name}" if name else "The model"
        if isinstance(layer, torch.jit.ScriptModule):
            raise InputError(
                f"{where} is TorchScript, which cannot be converted. Give it as it was before torch.jit."
            )
        if ".quantized" in type(layer).__module__:
            raise InputError(
                f"{where} is quantised, and the NPU's graph is FP16. Give it as it was before quantising."
            )


def _weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        if isinstance(tensor, torch.Tensor):  # a layer's extra state can be anything
            digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()
