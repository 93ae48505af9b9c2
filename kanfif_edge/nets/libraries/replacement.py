"""Swaps recognised layers for ours, each only once it is shown to be the same function."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.declined import Declined
from kanfif_edge.nets.libraries.guards import lost_guards
from kanfif_edge.nets.libraries.recognition import after_selecting, reader_of

log = logging.getLogger(__name__)

_SAME = 1e-4  # of the output's size
_PROBE_ROWS = 128
_NEAR, _FAR = (0.5, 2, 8), (1e2, 1e4, 1e8)  # the spreads of the inputs that are tried beside the examples


class _Call(NamedTuple):
    x: Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Replaced(nn.Module):
    """Called as the original was, whose attributes it shows. Its arguments after the first change nothing."""

    def __init__(self, original: nn.Module, kan: nn.Module, returns_more: bool) -> None:
        super().__init__()
        self.original, self.kan, self.returns_more = original, kan, returns_more

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or name == "original":
                raise
            return getattr(self.original, name)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        # pykan's KANLayer also returns what its plots need. The export drops whatever goes unread.
        return (self.kan(x), *self.original(x, *args, **kwargs)[1:]) if self.returns_more else self.kan(x)


@torch.no_grad()
def replace_kans(model: nn.Module, inputs: Sequence[Tensor]) -> None:
    """Changes `model`'s descendants in place."""
    calls = _record_calls(model, inputs)

    def visit(parent: nn.Module, path: str) -> None:
        for name, layer in list(parent._modules.items()):
            if layer is None:
                continue
            try:
                if calls[layer]:
                    parent.add_module(name, _confirmed(layer, path + name, calls[layer]))
                    continue
            except (Declined, InputError) as reason:
                why = str(reason).removeprefix(f"{path}{name}: ").partition(". ")[0].rstrip(".")
                log.warning(
                    "The layer %s resembles a known one, but is exported as written: %s.", path + name, why
                )
            visit(layer, f"{path}{name}.")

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
    suspects = [layer for layer in model.modules() if reader_of(layer)]
    for layer in suspects:
        vars(layer)["forward"] = recording(layer)
    try:
        model(*inputs)
    except Exception as error:  # users' code can raise anything
        raise InputError(
            f"The model fails on the example inputs: {error}. Give inputs that it takes."
        ) from error
    for layer in suspects:
        del vars(layer)["forward"]
    return calls


def _confirmed(layer: nn.Module, name: str, calls: list[_Call]) -> Replaced:
    """The replacement that equals `layer` in all of `calls`. Raises Declined if there is none."""
    if any(isinstance(each, Tensor) for call in calls for each in (*call.args, *call.kwargs.values())):
        raise Declined("it takes a second tensor.")
    read, first = reader_of(layer), calls[0]
    assert read is not None
    try:
        for reading in read(layer, name):
            columns = getattr(layer, "input_id", None)
            reading = reading if columns is None else after_selecting(columns, first.x.shape[-1], reading)
            if all(_same_function(layer, reading.eval(), call) for call in calls):
                return Replaced(
                    layer, reading, isinstance(layer(first.x, *first.args, **first.kwargs), tuple)
                )
    except (Declined, InputError):
        raise
    except Exception as error:  # a lookalike's attributes can be anything
        raise Declined(f"it cannot be read or run as one ({error}).") from error
    raise Declined("it computes something else.")


def _same_function(layer: nn.Module, reading: nn.Module, call: _Call) -> bool:
    """Smooth functions that agree at many points agree everywhere, so it remains to rule out a guard."""

    def original(x: Tensor) -> Tensor:
        result = layer(x, *call.args, **call.kwargs)
        return result[0] if isinstance(result, tuple) else result

    def agrees(x: Tensor, within: float, share: float) -> bool:
        return _same(reading(x), original(x.clone()), within, share)

    # Rounding alone moves a pykan network's outputs near a pole, or where a sine's argument is large.
    is_network = isinstance(reading, nn.Sequential)
    near, far = ((_SAME, 0.98), (1e-2, 0.5)) if is_network else ((_SAME, 1), (_SAME, 1))
    rows = _PROBE_ROWS if call.x.ndim == 2 else len(call.x[:8])
    noise = torch.randn(rows, *call.x.shape[1:], generator=torch.Generator().manual_seed(0))
    if not all(agrees(x, *near) for x in (call.x, *(size * noise for size in _NEAR))):
        return False
    found = (getattr(part, "grid", None) for part in (*layer.modules(), *reading.modules()))
    grids = [each.flatten() for each in found if isinstance(each, Tensor)]
    if lost := lost_guards(original, reading, call.x[:2], torch.cat(grids)):
        raise Declined(f"it also applies {', '.join(lost)}, which a replacement would lose.")
    return all(agrees(size * noise, *far) for size in _FAR[: 2 if is_network else None])


def _same(actual: Tensor, expected: Tensor, within: float, share: float) -> bool:
    """Whether that `share` of the defined outputs agree."""
    if actual.shape != expected.shape:
        return False
    defined = expected.isfinite()
    if share < 1:  # outside one symbolic function's domain, our network leaves the whole sample undefined
        defined = defined.all(-1)
    errors, sizes = (actual - expected)[defined].abs(), expected[defined].abs()
    close = errors <= within * sizes.clamp(min=sizes.mean())
    return int(close.sum()) >= share * close.numel()
