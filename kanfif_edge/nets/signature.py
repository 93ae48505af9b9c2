"""What a user's model takes and gives, learnt by running it on examples."""

import inspect
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.tensor.task import LARGEST_INTEGER, Limits, TensorTask

log = logging.getLogger(__name__)

_MOST_EXAMPLES = 4096
_MOST_COLUMNS = 64  # with limits of their own


class Positional(nn.Module):
    """Takes the inputs in order and returns a tuple, all as float32, which is all that a graph exchanges."""

    def __init__(self, model: nn.Module, examples: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.model, self.dtypes = model, [tensor.dtype for tensor in examples.values()]
        parameters = inspect.signature(model.forward).parameters
        self.keywords = list(examples) if len(examples) > 1 and set(examples) <= set(parameters) else None
        self.kept: list[str] = []  # the outputs that have a row for each sample

    def named_outputs(self, *inputs: Tensor) -> dict[str, Any]:
        typed = [each if each.dtype == dtype else each.to(dtype) for each, dtype in zip(inputs, self.dtypes)]
        result = (
            self.model(*typed) if self.keywords is None else self.model(**dict(zip(self.keywords, typed)))
        )
        return dict(named_leaves(result))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.named_outputs(*inputs)
        chosen = (outputs[name] for name in self.kept)
        return tuple(each if each.dtype == torch.float32 else each.float() for each in chosen)


def named_leaves(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """What a model returned, flat: by its keys, its fields, or as `output_0` and so on."""
    if isinstance(result, Mapping) or hasattr(result, "_asdict"):
        for key, value in (result if isinstance(result, Mapping) else result._asdict()).items():
            yield from named_leaves(value, f"{name}_{key}" if name else str(key))
    elif isinstance(result, tuple | list):
        for index, value in enumerate(result):
            yield from named_leaves(value, f"{name or 'output'}_{index}")
    else:
        yield name or "output", result


def example_tensors(example_inputs: Mapping[str, Any] | None) -> dict[str, Tensor]:
    """Reals as float32. Integers and truth values keep their types."""
    if not isinstance(example_inputs, Mapping) or not example_inputs:
        raise InputError('A module needs a batch of typical inputs by name: example_inputs={"x": batch}.')
    tensors = {}
    for name, value in example_inputs.items():
        try:
            tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        except (TypeError, ValueError) as error:
            raise InputError(f"The example input {name} is not an array of numbers: {error}") from None
        if tensor.is_complex() or not tensor.ndim or not tensor.numel():
            raise InputError(
                f"The example input {name} has dtype {tensor.dtype} and shape {tuple(tensor.shape)}. "
                "Give real numbers, with the samples along the first axis."
            )
        tensors[name] = tensor.float() if tensor.is_floating_point() else tensor
    shapes = {name: tuple(tensor.shape[1:]) for name, tensor in tensors.items()}
    whole = {
        name: ([-LARGEST_INTEGER], [LARGEST_INTEGER])
        for name, each in tensors.items()
        if not each.is_floating_point()
    }
    TensorTask(shapes, {}, integers=whole).encode({name: tensor.numpy() for name, tensor in tensors.items()})
    return {name: tensor[:_MOST_EXAMPLES] for name, tensor in tensors.items()}


@torch.no_grad()
def task_of(model: Positional, examples: Mapping[str, Tensor]) -> TensorTask:
    """Also tells `model` which of its outputs to keep."""
    # A size that a model's own axes seldom have, so that the batch's axis can be told from them.
    count = 7 if sum(tensor[0].numel() for tensor in examples.values()) < 1 << 16 else 2
    batch = [tensor[torch.arange(count) % len(tensor)] for tensor in examples.values()]
    try:
        results = model.named_outputs(*(tensor.clone() for tensor in batch))
    except Exception as error:  # users' code can raise anything
        raise InputError(
            f"The model fails on a batch of {count} of the example inputs: {error}. "
            "Give what its forward takes, with the samples along the first axis."
        ) from error
    outputs = _per_sample(results, count)
    model.kept = list(outputs)
    if len(outputs) == 1 and re.fullmatch(r"output_\d+", model.kept[0]):
        outputs = {"output": outputs[model.kept[0]]}
    for name in outputs.keys() & examples.keys():
        raise InputError(f"An input and an output are both called {name}. Rename one.")
    integers: dict[str, Limits | None] = {
        name: None for name, each in outputs.items() if not each.is_floating_point()
    }
    for index, (name, tensor) in enumerate(examples.items()):
        if not tensor.is_floating_point():
            integers[name] = _limits(model, [each[:2] for each in batch], index)
    return TensorTask(
        {name: tuple(tensor.shape[1:]) for name, tensor in examples.items()},
        {name: tuple(tensor.shape[1:]) for name, tensor in outputs.items()},
        {name: tensor.float().numpy() for name, tensor in examples.items()},
        integers,
    )


def _per_sample(results: Mapping[str, Any], count: int) -> dict[str, Tensor]:
    """Leaves out None and single numbers, such as a regularising loss."""
    outputs = {name: each for name, each in results.items() if isinstance(each, Tensor) and each.numel() > 1}
    for name, output in outputs.items():
        if len(output) != count or output.is_complex():
            raise InputError(
                f"The model's {name} is {output.dtype} of shape {tuple(output.shape)} for {count} samples. "
                "Return real numbers, with a row for each sample."
            )
    if not outputs:
        raise InputError("The model returns no tensor with a row for each sample. Return its predictions.")
    if extras := [name for name, each in results.items() if name not in outputs and each is not None]:
        log.info("Left out, since it is not a result for each sample: %s.", ", ".join(extras))
    return outputs


def _limits(model: Positional, batch: list[Tensor], index: int) -> Limits:
    """The integers that the model takes in each column. An id past an embedding's end makes it raise."""
    sample = batch[index]
    if sample.dtype == torch.bool:
        return [0], [1]
    width = sample.shape[-1] if sample.ndim > 1 and sample.shape[-1] <= _MOST_COLUMNS else 1

    def runs(sign: int, columns: slice, value: int) -> bool:
        moved = sample.long().clone()
        moved[..., columns] = sign * (sign * moved[..., columns]).clamp(min=value)
        try:
            model.named_outputs(*(moved if at == index else each.clone() for at, each in enumerate(batch)))
        except Exception:
            return False
        return True

    def furthest(sign: int, kind: int) -> list[int]:
        end = min(LARGEST_INTEGER, abs(kind))
        shared = _last(lambda value: runs(sign, slice(None), value), int((sign * sample.long()).min()), end)
        columns = [slice(at, at + 1) for at in range(width)] if width > 1 and shared < end else []
        own = [_last(lambda value, at=at: runs(sign, at, value), shared, end) for at in columns]  # type: ignore[misc]
        return [sign * each for each in (own if len(set(own)) > 1 else own[:1] or [shared])]

    return furthest(-1, torch.iinfo(sample.dtype).min), furthest(1, torch.iinfo(sample.dtype).max)


def _last(holds: Callable[[int], bool], good: int, end: int) -> int:
    """The largest number up to `end` for which it holds, as it does for `good`."""
    if good >= end or not holds(good + 1):
        return good
    if holds(end):
        return end
    while end - good > 1:
        middle = (good + end) // 2
        good, end = (middle, end) if holds(middle) else (good, middle)
    return good
