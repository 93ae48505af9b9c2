"""Follows a module's inputs through the operators that it runs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_SHAPE_ONLY = ("_like", "new_empty", "new_full", "new_ones", "new_zeros")


class Step(NamedTuple):
    """One operator, run on something that depends on the inputs."""

    name: str
    varying: list[Tensor]
    fixed: list[Any]  # its other arguments
    result: Any


class Trace(TorchDispatchMode):
    """While entered, records what is made from `inputs`. Views share a history, as they do memory."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self._inputs = list(inputs)  # they, and each step's result, must live on to keep their addresses
        self._history: dict[int, frozenset[int]] = {_memory(each): frozenset() for each in self._inputs}
        self.steps: list[Step] = []

    def varies(self, value: Any) -> bool:
        return isinstance(value, Tensor) and _memory(value) in self._history

    def steps_to(self, output: Tensor) -> list[Step]:
        """Those that `output` draws on, and any that gave Python a number, to do anything with."""
        used = self._history.get(_memory(output), frozenset())
        return [step for at, step in enumerate(self.steps) if at in used or not _tensors(step.result)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, arguments = func.overloadpacket.__name__.strip("_"), tree_leaves([args, kwargs or {}])
        varying = [each for each in arguments if self.varies(each)]
        if varying and not name.endswith(_SHAPE_ONLY):
            history = frozenset([len(self.steps)]).union(*(self._history[_memory(each)] for each in varying))
            self.steps.append(
                Step(name, varying, [each for each in arguments if not self.varies(each)], result)
            )
            self._history.update(dict.fromkeys(map(_memory, _tensors(result)), history))
        return result


def _tensors(result: Any) -> list[Tensor]:
    return [each for each in tree_leaves(result) if isinstance(each, Tensor)]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata
