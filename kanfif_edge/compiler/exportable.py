"""Lets PyTorch's exporter through what it would refuse, though the model is a static graph."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kanfif_edge.nets.tracing import Trace

aten = torch.ops.aten

_READS = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__float__, Tensor.__index__, Tensor.__int__)
_OF_THE_DATA = object()
# These treat the real and imaginary parts alike, and the exporter has no complex form of them.
_PARTWISE = (
    aten.cat.default,
    aten.clone.default,
    aten.constant_pad_nd.default,
    aten.copy.default,
    aten.flip.default,
    aten.index.Tensor,
    aten.mean.dim,
    aten.select_scatter.default,
    aten.sum.dim_IntList,
)


class _Reads(TorchFunctionMode):
    """Hands each read of a tensor's numbers into Python to `answer`."""

    def __init__(self, answer: Callable[[Any, Tensor], Any]) -> None:
        super().__init__()
        self._answer = answer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.sparse.mm or func is torch.spmm or getattr(func, "__name__", "") == "_sparse_mm":
            func = torch.mm  # our copy of the model is dense
        return self._answer(func, args[0]) if func in _READS else func(*args, **(kwargs or {}))


@contextmanager
def with_constants_read(module: nn.Module, examples: Sequence[Tensor]) -> Iterator[None]:
    """Meanwhile `grid[-1].item()` and the like give their numbers, which the exporter would hide."""
    numbers: list[Any] = []
    inputs = [each.clone() for each in examples]

    def record(read: Any, tensor: Tensor) -> Any:
        numbers.append(_OF_THE_DATA if trace.varies(tensor) else read(tensor))
        return read(tensor)

    def replay(read: Any, tensor: Tensor) -> Any:
        number = next(recorded, _OF_THE_DATA)
        return read(tensor) if number is _OF_THE_DATA else number

    with torch.no_grad(), Trace(inputs) as trace, _Reads(record):
        module(*inputs)
    recorded, forward = iter(numbers), module.forward

    def replaying(*inputs: Tensor) -> Any:
        with _Reads(replay):
            return forward(*inputs)

    vars(module)["forward"] = replaying
    try:
        yield
    finally:
        del vars(module)["forward"]


def with_complex_in_parts(program: ExportedProgram) -> ExportedProgram:
    """Spells out padding, slicing and the like of spectra, which come between Fourier transforms."""
    values = tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    if not any(isinstance(value, Tensor) and value.is_complex() for value in values):
        return program
    table: dict[Any, Any] = {each: partial(_in_parts, each) for each in _PARTWISE}
    table |= {each: partial(_complex_zeros, each) for each in (aten.full.default, aten.full_like.default)}
    table[aten.slice_scatter.default] = _spliced
    # The first round turns transforms and assignments into the operators that the second replaces.
    return program.run_decompositions().run_decompositions(table)


def _in_parts(operator: Any, *args: Any, **kwargs: Any) -> Any:
    tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor) and each.is_complex()]
    if not tensors or (operator is aten.constant_pad_nd.default and any(args[2:])):
        return NotImplemented

    def part(index: int, tensor: Tensor) -> Tensor:
        if tensor.is_complex():
            return torch.view_as_real(tensor).select(-1, index)
        return tensor * (1 - index) if tensor.is_floating_point() else tensor

    parts = [operator(*tree_map_only(Tensor, partial(part, index), args), **kwargs) for index in (0, 1)]
    return torch.view_as_complex(torch.stack(parts, -1))


def _spliced(
    x: Tensor, part: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    if step != 1:
        return _in_parts(aten.slice_scatter.default, x, part, axis, start, end, step)
    if not start and (end is None or end == sys.maxsize):
        return part.clone()
    after = [] if end is None else [aten.slice(x, axis, end)]
    return torch.cat([aten.slice(x, axis, 0, start or 0), part, *after], axis)


def _complex_zeros(operator: Any, like: Any, fill: Any, **kwargs: Any) -> Any:
    dtype = kwargs.get("dtype") or getattr(like, "dtype", None)
    if dtype is None or not dtype.is_complex or fill:
        return NotImplemented
    return torch.view_as_complex(torch.zeros([*getattr(like, "shape", like), 2]))
