"""Copies users' modules, so that a conversion never changes them."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _CopyAnyTensor(TorchFunctionMode):
    """deepcopy refuses tensors with a history, and pykan keeps its last activations."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__:
            tensor = args[0].detach().cpu().to_dense()
            return (tensor.float() if tensor.is_floating_point() else tensor).clone()
        return func(*args, **(kwargs or {}))


def copied(module: nn.Module) -> nn.Module:
    """In eval mode, in FP32 and on the CPU. What cannot be copied, such as a lock or a file, is shared."""
    shared: dict[int, Any] = {}
    with _CopyAnyTensor():
        try:
            duplicate = copy.deepcopy(module)
        except Exception:  # each kind of object refuses in its own way
            layers = {id(layer): layer for layer in module.modules()}
            for value in (value for layer in layers.values() for value in vars(layer).values()):
                try:
                    copy.deepcopy(value, dict(layers))
                except Exception:
                    shared[id(value)] = value
            duplicate = copy.deepcopy(module, shared)
    return duplicate.cpu().float().eval()
