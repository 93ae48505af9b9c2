"""The task of a model whose numbers we know nothing about."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.tasks.base import (
    Arrays,
    Flags,
    Prediction,
    Scan,
    Shape,
    Task,
    Tolerance,
    require_finite,
)
from kanfif_edge.tasks.tensor.files import scan_files
from kanfif_edge.tasks.tensor.reading import KEY_COLUMNS, Reading

LARGEST_INTEGER = 2**24 - 1  # integers cross the graph's boundary as float32
_FP16_LARGEST = 65504.0
FP32_SHARE, FP16_SHARE = 1e-4, 2.5e-3  # the usual tolerances, as shares of the outputs' range


Limits = Tuple[List[int], List[int]]  # the least and the greatest: one for all, or along the last axis


class _Signature(Settings):
    inputs: Dict[str, Tuple[int, ...]]
    outputs: Dict[str, Tuple[int, ...]]
    integers: Dict[str, Optional[Limits]] = {}
    reading: Reading = Reading()
    wide: Tuple[str, ...] = ()


class TensorTask(Task):
    """`integers` names the inputs that are whole numbers, with their limits, and the outputs that are.

    `examples` are inputs that the model is defined on. They are not stored in the settings.
    """

    name = "tensor"
    served_name = "kan"
    key_columns = KEY_COLUMNS
    reading = Reading()  # how tables and pictures become inputs
    wide: tuple[str, ...] = ()  # inputs whose examples pass FP16's largest number, so the proof covers that

    def __init__(
        self,
        inputs: Mapping[str, Shape],
        outputs: Mapping[str, Shape],
        examples: Arrays | None = None,
        integers: Mapping[str, Limits | None] | None = None,
    ) -> None:
        self.inputs, self.outputs = dict(inputs), dict(outputs)
        # ATC's command line separates names with these, and PyTorch calls an input onnx::Gemm_0.
        self.graph_inputs, self.graph_outputs = (
            {re.sub("[:;,]", "_", name): shape for name, shape in each.items()} for each in (inputs, outputs)
        )
        self.examples, self.integers = examples, dict(integers or {})

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> TensorTask:
        shapes = {part: dict(settings[part]) for part in ("inputs", "outputs") if part in settings}
        signature = validate(_Signature, {**settings, **shapes}, "the task")
        task = cls(signature.inputs, signature.outputs, integers=signature.integers)
        task.reading, task.wide = signature.reading, signature.wide
        return task

    def settings(self) -> dict[str, Any]:
        # As pairs, because their order is the graph's.
        parts = {"inputs": self.inputs, "outputs": self.outputs}
        shapes = {part: [[name, list(shape)] for name, shape in each.items()] for part, each in parts.items()}
        reading = self.reading.model_dump(mode="json", exclude_defaults=True)
        integers = {name: limits and list(limits) for name, limits in self.integers.items()}
        optional = {"integers": integers, "reading": reading, "wide": list(self.wide)}
        return {**shapes, **{key: each for key, each in optional.items() if each}}

    def checked(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        if self.integers:  # a mask may come as truth values
            inputs = {
                name: np.asarray(each, np.uint8) if name in self.integers and _is_boolean(each) else each
                for name, each in inputs.items()
            }
        return super().checked(inputs)

    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        arrays = self.checked(inputs)
        flags: Flags = [()] * len(arrays[0])
        for name, array in zip(self.inputs, arrays):
            limits = self.integers.get(name)
            if limits:
                _require_whole(name, array, limits)
            elif not np.vdot(array, array) < _FP16_LARGEST**2:  # one quick pass, which a NaN also fails
                require_finite(name, array)
                if name not in self.wide:
                    _flag(flags, np.abs(array) > _FP16_LARGEST, f"{name}_beyond_fp16")
        return arrays, flags

    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        result = Prediction(dict(zip(self.outputs, outputs)), list(flags))
        for name, array in result.items():
            if not np.vdot(array, array) < np.inf:
                _flag(result.flags, ~np.isfinite(array), f"{name}_not_finite")
            if name in self.integers:
                # The NPU's graph adds a fraction where rounding could change the answer.
                whole = np.floor(np.nan_to_num(array, posinf=0, neginf=0))
                _flag(result.flags, array > whole, f"{name}_near_tie")
                _flag(result.flags, np.abs(whole) > LARGEST_INTEGER, f"{name}_rounded")
                result[name] = whole.astype(np.int64)
        return result

    def tolerance(self, reference: Mapping[str, np.ndarray]) -> Tolerance:
        fp32, fp16 = {}, {}
        for name, values in reference.items():
            size = float(np.abs(values).max()) or 1.0
            span = float(values.max() - values.min()) or size
            # No arithmetic can beat the rounding of the output itself.
            fp32[name] = max(FP32_SHARE * span, 1e-6 * size)
            fp16[name] = max(FP16_SHARE * span, 1e-6 * size)
        return Tolerance(fp32=fp32, fp16=fp16)

    def example_inputs(self, count: int, seed: int) -> Arrays:
        rng = np.random.default_rng(seed)
        if self.examples is None:
            shapes = self.inputs.items()
            return {name: rng.uniform(-1, 1, (count, *shape)).astype(np.float32) for name, shape in shapes}
        chosen = np.sort(rng.permutation(len(next(iter(self.examples.values()))))[:count])
        return {name: array[chosen] for name, array in self.examples.items()}

    def scan(self, path: Path) -> Scan:
        return scan_files(self, self.reading, path)


def _is_boolean(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).endswith("bool")


def _require_whole(name: str, array: np.ndarray, limits: Limits) -> None:
    usable = (array >= limits[0]) & (array <= limits[1]) & (array == np.floor(array))
    if not usable.all():
        first = tuple(int(index) for index in np.unravel_index(usable.argmin(), array.shape))
        low, high = (np.broadcast_to(each, array.shape)[first] for each in limits)
        raise InputError(
            f"{name} holds {array[first]:.9g} at {first}, where the model takes whole numbers from {low} to "
            f"{high}. Mend it, or leave that sample out."
        )


def _flag(flags: Flags, marks: np.ndarray, flag: str) -> None:
    for sample in np.flatnonzero(marks.reshape(len(marks), -1).any(axis=1)):
        flags[sample] += (flag,)
