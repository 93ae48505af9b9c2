"""The contract between a model family and the compiler, the runtime and the daemon."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Callable, ClassVar, Dict, Iterator, List, Mapping, NamedTuple, Sequence, Tuple, Union

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import Settings
from kanfif_edge.tasks import TaskRecord

Shape = Tuple[int, ...]
Arrays = Dict[str, np.ndarray]
Flags = List[Tuple[str, ...]]

_HALF, _HALF_INFINITY = np.dtype(np.float16), 0x7C00


class Prediction(Dict[str, np.ndarray]):
    """Outputs by name, in physical units. `flags[i]` holds the warnings about sample i."""

    __slots__ = ("flags",)

    def __init__(self, outputs: Mapping[str, np.ndarray], flags: Flags) -> None:
        super().__init__(outputs)
        self.flags = flags

    def __reduce__(self) -> Any:
        return Prediction, (dict(self), self.flags)


class Tolerance(Settings):
    """The largest error allowed in each compared output, in physical units, for each precision."""

    fp32: Dict[str, float]
    fp16: Dict[str, float]


class Item(NamedTuple):
    """One unit of work found on disk."""

    source: str  # the file name that messages give
    key: Tuple[str, ...]  # the values of the task's `key_columns`
    read: Callable[[], Arrays]  # `predict`'s inputs, with their batch axis; raises InputError
    labels: Mapping[str, float] = {}  # true outputs, where the file gives them
    flags: Tuple[str, ...] = ()
    files: Tuple[Path, ...] = ()  # given where entries share files, as a scan's storms do


class Skipped(NamedTuple):
    """A file that gives no result. It is `rejected` unless that is normal, as at a storm's start."""

    source: str
    reason: str
    rejected: bool = True
    sound: bool = False  # the file is fine, and only its history is missing
    files: Tuple[Path, ...] = ()  # as an Item's


class Scan(NamedTuple):
    """What a path holds: the entries of `total` files, in the order of the results."""

    total: int
    entries: Iterator[Union[Item, Skipped]]
    # Called once for each item that was predicted, in order, where a result draws on earlier ones.
    follow: Callable[[Item, Prediction], Prediction] = lambda item, prediction: prediction


class Task(ABC):
    """Turns users' arrays into a graph's, and back. Shapes here leave out the batch axis."""

    name: ClassVar[str]
    served_name: ClassVar[str]  # the model's name in the daemon
    key_columns: ClassVar[Tuple[str, ...]]  # the CSV columns that identify a result
    inputs: Mapping[str, Shape]
    outputs: Mapping[str, Shape]
    graph_inputs: Mapping[str, Shape]
    graph_outputs: Mapping[str, Shape]

    @classmethod
    @abstractmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Task: ...

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Everything that `from_settings` needs, as JSON values."""

    @abstractmethod
    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        """Checks and scales `inputs` into C-contiguous float32 graph inputs, leaving the originals alone."""

    @abstractmethod
    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        """Graph outputs in physical units, with `encode`'s flags and any of their own."""

    @abstractmethod
    def tolerance(self, reference: Mapping[str, np.ndarray]) -> Tolerance:
        """The default tolerance for a model whose typical outputs are `reference`."""

    @abstractmethod
    def example_inputs(self, count: int, seed: int) -> Arrays:
        """Plausible generated inputs, for checking a conversion when there are no real ones."""

    @abstractmethod
    def scan(self, path: Path) -> Scan:
        """The work in a file or folder. Bulk data is read only by each item's `read`."""

    def scale(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        """The first part of `encode`: all that the graph must wait for."""
        return self.encode(inputs)

    def judge(self, feeds: Sequence[np.ndarray], flags: Flags) -> Flags:
        """The rest of `encode`, which only flags or refuses samples, and so may run beside the graph."""
        return flags

    def feeds(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """The graph inputs for a stored reference, which need not look like a real observation."""
        return self.scale(inputs)[0]

    def input_scale(self) -> dict[str, Any]:
        """The constants that senders scale their inputs by. If they change, so does a file's meaning."""
        return {}

    def record(self) -> TaskRecord:
        return TaskRecord(name=self.name, settings=self.settings())

    def checked(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        """`inputs` in order as C-contiguous float32, once their names, shapes and counts are right."""
        if inputs.keys() != self.inputs.keys():
            raise InputError(f"This model takes the inputs {list(self.inputs)}, not {list(inputs)}.")
        arrays = [_batch_of(name, inputs[name], shape) for name, shape in self.inputs.items()]
        for array in arrays[1:]:
            if len(array) != len(arrays[0]):
                counts = {name: len(array) for name, array in zip(self.inputs, arrays)}
                raise InputError(f"The inputs hold different numbers of samples: {counts}. Make them equal.")
        return arrays


def _batch_of(name: str, value: Any, shape: Shape) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked values. Fill them, or leave those samples out.")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} has dtype {array.dtype}. Give real numbers, such as float32.")
    if array.shape[1:] != shape or not array.ndim:
        hint = f" Add the batch axis with {name}[None]." if array.shape == shape else ""
        wanted = ", ".join(map(str, ("N", *shape)))
        raise InputError(f"{name} has shape {array.shape}, but must be ({wanted}).{hint}")
    return _widened(array) if array.dtype == _HALF else np.ascontiguousarray(array, np.float32)


def _widened(halves: np.ndarray) -> np.ndarray:
    """Pictures are often stored as float16, which NumPy converts five times as slowly as this."""
    bits = halves.view(np.uint16)
    if bits.max(initial=0) >= _HALF_INFINITY:  # or NaN, or negative
        return np.ascontiguousarray(halves, np.float32)
    values = np.left_shift(bits, 13, dtype=np.uint32, order="C").view(np.float32)
    values *= np.float32(2.0**112)  # the exponents' biases are 15 and 127
    return values


def require_finite(name: str, array: np.ndarray) -> None:
    finite = np.isfinite(array)
    if not finite.all():
        first = tuple(int(index) for index in np.unravel_index(finite.argmin(), array.shape))
        raise InputError(
            f"{name} holds NaN or infinite values, first at {first}. Fill them, or leave that sample out."
        )
