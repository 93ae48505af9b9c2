"""stages.npz: values from inside each NPU graph, by which a board finds where its chip first goes wrong."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any, List, Mapping, NamedTuple, Sequence

import numpy as np

from kanfif_edge.bundle.manifest import Form, Tensor
from kanfif_edge.bundle.reference import MAX_REFERENCE_BYTES
from kanfif_edge.files.arrays import read_npz
from kanfif_edge.files.settings import Settings, Versioned, validate

_MOST_VALUES = 1024  # kept of each stage


class Stage(Settings):
    """A node whose output is watched."""

    node: str
    operator: str
    output: Tensor
    tolerance: float


class _Index(Versioned):
    stages: List[Stage]


class WrongStage(NamedTuple):
    stage: Stage
    error: float
    last_right: Stage | None

    def __str__(self) -> str:
        since = f"node {self.last_right.node} is right" if self.last_right else "no earlier node is watched"
        return (
            f"The first wrong stage is node {self.stage.node} ({self.stage.operator}), off by "
            f"{self.error:.3g} where {self.stage.tolerance:.3g} is allowed; {since}."
        )


class Stages(NamedTuple):
    """The values are those of the bundle's first known answer, whose inputs fill the whole batch."""

    form: Form  # with the stages' outputs after its own
    stages: Sequence[Stage]  # in the order of the graph
    expected: Sequence[np.ndarray]
    extra_outputs: bytes  # an ONNX model that holds only the nodes and outputs to add

    def graph(self, onnx: bytes) -> bytes:
        """The form's FP16 or FP32 graph, with each stage as an output.

        Protocol buffers merge when joined, so this needs no onnx and the weights are stored once.
        """
        return onnx + self.extra_outputs

    def feeds(self, encoded: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs for one call of `graph`, from the encoded inputs of the bundle's known answers."""
        return [feed[:1].repeat(self.form.batch, axis=0) for feed in encoded]

    def first_wrong(self, outputs: Sequence[np.ndarray]) -> WrongStage | None:
        """`outputs` are those of one call of `graph`, in the order of `form.outputs`."""
        last_right = None
        for stage, expected, output in zip(self.stages, self.expected, outputs[-len(self.stages) :]):
            error = float(np.abs(sampled(output) - expected).max())
            if not error <= stage.tolerance:
                return WrongStage(stage, error, last_right)
            last_right = stage
        return None


def sampled(tensor: np.ndarray) -> np.ndarray:
    """The values of a stage that are stored: all, or an even spread."""
    places = np.linspace(0, tensor.size - 1, min(tensor.size, _MOST_VALUES))
    return tensor.reshape(-1)[places.round().astype(int)]


def stages_bytes(forms: Mapping[str, Stages]) -> bytes:
    arrays: dict[str, Any] = {}
    for name, each in forms.items():
        index = _Index(stages=list(each.stages)).model_dump_json().encode()
        arrays[f"{name}.index"] = np.frombuffer(index, np.uint8)
        arrays[f"{name}.onnx"] = np.frombuffer(each.extra_outputs, np.uint8)
        arrays.update({f"{name}.{place}": values for place, values in enumerate(each.expected)})
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def read_stages(path: Path, form: Form) -> Stages:
    arrays = read_npz(path, MAX_REFERENCE_BYTES)
    stages = validate(_Index, json.loads(arrays[f"{form.name}.index"].tobytes()), path).stages
    return Stages(
        form.model_copy(update={"outputs": [*form.outputs, *(stage.output for stage in stages)]}),
        stages,
        [arrays[f"{form.name}.{place}"] for place in range(len(stages))],
        arrays[f"{form.name}.onnx"].tobytes(),
    )
