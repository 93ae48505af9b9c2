"""The task of a model whose numbers we know nothing about."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, Dict, Mapping, Sequence, Tuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npy, read_npz
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.tasks.base import (
    Arrays,
    Flags,
    Item,
    Prediction,
    Scan,
    Shape,
    Task,
    Tolerance,
    data_files,
    require_finite,
)

MAX_FILE_BYTES = 1 << 30
_FP16_LARGEST = 65504.0
_FP32_SHARE, _FP16_SHARE = 1e-4, 2.5e-3  # of an output's range


class _Signature(Settings):
    inputs: Dict[str, Tuple[int, ...]]
    outputs: Dict[str, Tuple[int, ...]]


class TensorTask(Task):
    """`examples` are inputs that the model is defined on. They are not stored in the settings."""

    name = "tensor"
    served_name = "kan"
    key_columns = ("file", "row")

    def __init__(
        self, inputs: Mapping[str, Shape], outputs: Mapping[str, Shape], examples: Arrays | None = None
    ) -> None:
        self.inputs = self.graph_inputs = dict(inputs)
        self.outputs = self.graph_outputs = dict(outputs)
        self._examples = examples

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> TensorTask:
        signature = validate(_Signature, {part: dict(pairs) for part, pairs in settings.items()}, "the task")
        return cls(signature.inputs, signature.outputs)

    def settings(self) -> dict[str, Any]:
        # As pairs, because their order is the graph's.
        parts = {"inputs": self.inputs, "outputs": self.outputs}
        return {part: [[name, list(shape)] for name, shape in each.items()] for part, each in parts.items()}

    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        arrays = self.checked(inputs)
        flags: Flags = [()] * len(arrays[0])
        for name, array in zip(self.inputs, arrays):
            if not np.vdot(array, array) < _FP16_LARGEST**2:  # one quick pass, which a NaN also fails
                require_finite(name, array)
                _flag(flags, np.abs(array) > _FP16_LARGEST, f"{name}_beyond_fp16")
        return arrays, flags

    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        result = Prediction(dict(zip(self.outputs, outputs)), list(flags))
        for name, array in result.items():
            if not np.vdot(array, array) < np.inf:
                _flag(result.flags, ~np.isfinite(array), f"{name}_not_finite")
        return result

    def tolerance(self, reference: Mapping[str, np.ndarray]) -> Tolerance:
        fp32, fp16 = {}, {}
        for name, values in reference.items():
            size = float(np.abs(values).max()) or 1.0
            span = float(values.max() - values.min()) or size
            # No arithmetic can beat the rounding of the output itself.
            fp32[name] = max(_FP32_SHARE * span, 1e-6 * size)
            fp16[name] = max(_FP16_SHARE * span, 1e-6 * size)
        return Tolerance(fp32=fp32, fp16=fp16)

    def example_inputs(self, count: int, seed: int) -> Arrays:
        rng = np.random.default_rng(seed)
        if self._examples is None:
            shapes = self.inputs.items()
            return {name: rng.uniform(-1, 1, (count, *shape)).astype(np.float32) for name, shape in shapes}
        chosen = np.sort(rng.permutation(len(next(iter(self._examples.values()))))[:count])
        return {name: array[chosen] for name, array in self._examples.items()}

    def scan(self, path: Path) -> Scan:
        if path.is_file():
            folder, names = path.parent, [path.name]
        else:
            folder, names = path, sorted(data_files(path, (".npy", ".npz")))
        return Scan(len(names), (Item(name, (name,), partial(self._read, folder / name)) for name in names))

    def _read(self, path: Path) -> Arrays:
        names = list(self.inputs)
        if path.suffix.lower() == ".npz":
            arrays = read_npz(path, MAX_FILE_BYTES)
            if len(arrays) == len(names) == 1:  # as np.savez(file, array) names it arr_0
                arrays = dict(zip(names, arrays.values()))
            arrays = {name: arrays[name] for name in names} if set(names) <= set(arrays) else arrays
        elif len(names) == 1:
            arrays = {names[0]: read_npy(path, MAX_FILE_BYTES)}
        else:
            raise InputError(f"An .npy holds one array, and this model takes {names}. Save them in an .npz.")
        if all(array.shape == self.inputs.get(name) for name, array in arrays.items()):
            arrays = {name: array[None] for name, array in arrays.items()}
        checked = self.checked(arrays)
        if not len(checked[0]):
            raise InputError("It holds no samples. Save at least one.")
        return dict(zip(names, checked))


def _flag(flags: Flags, marks: np.ndarray, flag: str) -> None:
    for sample in np.flatnonzero(marks.reshape(len(marks), -1).any(axis=1)):
        flags[sample] += (flag,)
