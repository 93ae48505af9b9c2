"""Swaps recognised layers for ours, each only after running both and getting the same answers."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.libraries.recognition import after_selecting, readings

log = logging.getLogger(__name__)

_SAME = 1e-4  # of the output's size


class _Call(NamedTuple):
    x: Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Replaced(nn.Module):
    """Called as the original was. Arguments after the first were fixed when it was confirmed."""

    def __init__(self, original: nn.Module, kan: nn.Module, extra_outputs: int) -> None:
        super().__init__()
        for name, value in vars(original).items():  # users' code reads sizes from its layers
            if isinstance(value, int | float | str):
                setattr(self, name, value)
        self.kan, self.extra_outputs = kan, extra_outputs

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        # pykan's KANLayer also returns what its plots need.
        return (self.kan(x), *[None] * self.extra_outputs) if self.extra_outputs else self.kan(x)


@torch.no_grad()
def replace_kans(model: nn.Module, inputs: Sequence[Tensor]) -> None:
    """Changes `model`'s descendants in place."""
    calls = _record_calls(model, inputs)

    def visit(parent: nn.Module, path: str) -> None:
        for name, layer in list(parent._modules.items()):
            if layer is None:
                continue
            replacement = _confirmed(layer, path + name, calls[layer])
            if replacement is None:
                visit(layer, f"{path}{name}.")
            else:
                parent.add_module(name, replacement)

    visit(model, "")


def _record_calls(model: nn.Module, inputs: Sequence[Tensor]) -> dict[nn.Module, list[_Call]]:
    calls: dict[nn.Module, list[_Call]] = defaultdict(list)

    def recording(layer: nn.Module) -> Any:
        forward = layer.forward

        def record(*args: Any, **kwargs: Any) -> Any:
            rest = dict(kwargs)
            x = args[0] if args else rest.pop("x", None)
            if isinstance(x, Tensor):
                calls[layer].append(_Call(x.clone(), args[1:], rest))
            return forward(*args, **kwargs)

        return record

    # Not hooks: those miss code that calls `layer.forward(x)`.
    suspects = [layer for layer in model.modules() if any(hasattr(layer, key) for key in ("grid", "rbf"))]
    for layer in suspects:
        vars(layer)["forward"] = recording(layer)
    model(*inputs)
    for layer in suspects:
        del vars(layer)["forward"]
    return calls


def _confirmed(layer: nn.Module, name: str, calls: list[_Call]) -> Replaced | None:
    if not calls:
        return None
    # Far wider inputs too, which expose a lookalike that clamps where the examples never reach.
    noise = torch.Generator().manual_seed(0)
    first = calls[0]
    probes = [first._replace(x=size * torch.randn(first.x.shape, generator=noise)) for size in (0.5, 2, 8)]
    doubt = None
    try:
        for reading in readings(layer, name):
            columns = getattr(layer, "input_id", None)
            reading = reading if columns is None else after_selecting(columns, first.x.shape[-1], reading)
            results = [layer(call.x, *call.args, **call.kwargs) for call in [*calls, *probes]]
            outputs = [result[0] if isinstance(result, tuple) else result for result in results]
            if all(_same(reading.eval(), call.x, output) for call, output in zip([*calls, *probes], outputs)):
                return Replaced(layer, reading, len(results[0]) - 1 if isinstance(results[0], tuple) else 0)
            doubt = "it computes something else"
    except InputError as error:
        doubt = str(error)
    if doubt:
        log.warning(
            "The layer %s looks like a known KAN layer, but is exported as it stands: %s", name, doubt
        )
    return None


def _same(reading: nn.Module, x: Tensor, expected: Tensor) -> bool:
    try:
        actual = reading(x)
    except RuntimeError:
        return False
    if actual.shape != expected.shape:
        return False
    defined = expected.isfinite()
    is_network = isinstance(reading, nn.Sequential)
    if is_network:  # outside one symbolic function's domain, ours leaves the whole sample undefined
        defined = defined.all(-1)
    errors, sizes = (actual - expected)[defined].abs(), expected[defined].abs()
    if not sizes.numel():
        return True
    # Near a symbolic function's pole, rounding alone moves a few of a pykan network's outputs a long way.
    close = errors <= _SAME * sizes.clamp(min=sizes.mean())
    return bool(close.float().mean() >= 0.98 if is_network else close.all())
