"""A user's live module as a trained model. The module itself is never changed."""

import copy
import hashlib
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kanfif_edge.errors import InputError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.libraries.replacement import replace_kans
from kanfif_edge.tasks.tensor.task import TensorTask

_FEWEST_EXAMPLES = 64
_MOST_EXAMPLES = 4096
_EXAMPLE_BYTES = 24 << 20


class _CopyAnyTensor(TorchFunctionMode):
    """deepcopy refuses tensors with a history, and pykan keeps its last activations."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__:
            tensor = args[0].detach().cpu()
            return tensor.float() if tensor.is_floating_point() else tensor
        return func(*args, **(kwargs or {}))


def _copied(module: nn.Module) -> nn.Module:
    with _CopyAnyTensor():
        duplicate = copy.deepcopy(module)
    return duplicate.cpu().float().eval()


class Positional(nn.Module):
    """Takes the inputs in order, and returns a tuple."""

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        parameters = inspect.signature(model.forward).parameters
        self.keywords = list(names) if len(names) > 1 and set(names) <= set(parameters) else None

    def named_outputs(self, *inputs: Tensor) -> dict[str, Any]:
        result = (
            self.model(*inputs) if self.keywords is None else self.model(**dict(zip(self.keywords, inputs)))
        )
        if isinstance(result, Mapping):
            return dict(result)
        if isinstance(result, tuple | list):
            numbered = [f"output_{index}" for index in range(len(result))] if len(result) > 1 else ["output"]
            return dict(zip(getattr(result, "_fields", numbered), result))
        return {"output": result}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(*inputs).values())


@torch.no_grad()
def adopt_module(module: nn.Module, example_inputs: Mapping[str, Any] | None) -> TrainedModel:
    examples = _examples(example_inputs)
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules()):
        raise InputError("TorchScript cannot be converted. Give the module as it was before torch.jit.")
    module = getattr(module, "_orig_mod", module)
    module = (
        module.module if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) else module
    )
    original = Positional(_copied(module), list(examples)).eval()
    inputs = _enough(list(examples.values()))
    outputs = _outputs(original, inputs, list(examples))
    usable = torch.stack(
        [output.isfinite().reshape(len(output), -1).all(1) for output in outputs.values()]
    ).all(0)
    usable[: len(next(iter(examples.values())))] = True  # the user's own, which must not fail unnoticed
    inputs = [tensor[usable] for tensor in inputs]
    lowerable = _copied(original)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        replace_kans(lowerable, [tensor[:_FEWEST_EXAMPLES].clone() for tensor in inputs])
    task = TensorTask(
        {name: tuple(tensor.shape[1:]) for name, tensor in examples.items()},
        {name: tuple(tensor.shape[1:]) for name, tensor in outputs.items()},
        {name: tensor.numpy() for name, tensor in zip(examples, inputs)},
    )
    return TrainedModel(original, task, _weights_hash(original), lowerable=lowerable)


def _examples(example_inputs: Mapping[str, Any] | None) -> dict[str, Tensor]:
    if not isinstance(example_inputs, Mapping) or not example_inputs:
        raise InputError('A module needs a batch of typical inputs by name: example_inputs={"x": batch}.')
    tensors = {}
    for name, value in example_inputs.items():
        tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        if not tensor.is_floating_point() or not tensor.ndim or not tensor.numel():
            raise InputError(
                f"The example input {name} has dtype {tensor.dtype} and shape {tuple(tensor.shape)}. "
                "Give floats, with the samples along the first axis."
            )
        tensors[name] = tensor.float()
    shapes = {name: tuple(tensor.shape[1:]) for name, tensor in tensors.items()}
    arrays, _ = TensorTask(shapes, {}).encode({name: tensor.numpy() for name, tensor in tensors.items()})
    return {name: torch.from_numpy(array[:_MOST_EXAMPLES]) for name, array in zip(tensors, arrays)}


def _enough(examples: list[Tensor]) -> list[Tensor]:
    """A handful of examples prove little and show no range of outputs, so jittered copies join them."""
    wanted = max(2, min(_FEWEST_EXAMPLES, _EXAMPLE_BYTES // sum(tensor[0].nbytes for tensor in examples)))
    rows = torch.arange(max(0, wanted - len(examples[0]))) % len(examples[0])
    noise = torch.Generator().manual_seed(0)
    return [
        torch.cat([tensor, tensor[rows] * (1 + 0.2 * torch.randn(tensor[rows].shape, generator=noise))])
        for tensor in examples
    ]


def _outputs(model: Positional, inputs: list[Tensor], names: list[str]) -> dict[str, Tensor]:
    try:
        outputs = model.named_outputs(*(tensor.clone() for tensor in inputs))
    except Exception as error:  # users' code can raise anything
        raise InputError(
            f"The module fails on a batch of {len(inputs[0])} made from example_inputs: {error}. "
            "Give what its forward takes, with the samples along the first axis."
        ) from error
    for name, output in outputs.items():
        if not (
            isinstance(output, Tensor)
            and output.is_floating_point()
            and output.shape[:1] == inputs[0].shape[:1]
        ):
            raise InputError(
                f"The module's {name} is not a float tensor with a row for each sample. Return only those."
            )
        if name in names:
            raise InputError(f"An input and an output are both called {name}. Rename one.")
    return outputs


def _weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()
