"""manifest.json: what a bundle is, how it was made, and the hash of each of its files."""

from __future__ import annotations

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Collection, Dict, List, Mapping, Optional, Tuple

import numpy as np
from typing_extensions import Literal

from kanfif_edge.bundle.fp16_range import Bounds, RangeGuard
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Format, Settings, Versioned, validate
from kanfif_edge.tasks import TaskRecord
from kanfif_edge.tasks.agreement import Agreement
from kanfif_edge.tasks.base import Tolerance

DEFAULT_FORM = "default"
CPU_FORM = "cpu"
NPU_GRAPH = "model.onnx"
NPU_GRAPH_FP32 = "model.fp32.onnx"  # for ATC to lower itself; a board has no onnx with which to make it
CPU_GRAPH = "model.cpu.onnx"
_SEAL = "manifest_sha256"

Precision = Literal["fp16", "fp32"]


class Tensor(Settings):
    """An input or output of an NPU graph. The shape includes the batch axis."""

    name: str
    shape: Tuple[int, ...]
    dtype: Literal["float32", "float16"] = "float32"


class Error(Settings):
    """An output's absolute error, in physical units."""

    max: float
    mean: float


def errors_of(agreements: Mapping[str, Agreement]) -> dict[str, Error]:
    largest = 3e38  # JSON has no infinity
    return {
        name: Error(max=min(float(each.per_sample.max()), largest), mean=min(each.mean, largest))
        for name, each in agreements.items()
    }


class Columns(Settings):
    """The tolerances of an output's columns, in each precision."""

    shape: Tuple[int, ...]  # in which they broadcast over a sample
    fp32: List[float]
    fp16: List[float]


class Graph(Settings):
    """A file that computes the model: ONNX, or with a `chip` the .om that ATC made for it."""

    file: str
    form: str
    chip: Optional[str] = None
    precision: Precision  # of the ONNX graph; for an .om, of the one that ATC was given
    batch: int  # samples a call


class Form(Settings):
    """One of the equivalent ways to compute the model on an NPU, and what its proof found."""

    name: str
    summary: str
    inputs: List[Tensor]
    outputs: List[Tensor]
    checks: Dict[str, Dict[str, Error]]
    keep_fp32: List[str] = []
    refused_chips: Dict[str, str] = {}
    fp16_range: Dict[str, Bounds] = {}
    estimated_ms: Dict[str, Tuple[float, float]] = {}

    @property
    def batch(self) -> int:
        return self.inputs[0].shape[0]

    def range_guard(self) -> RangeGuard:
        return RangeGuard(self.fp16_range, [tensor.name for tensor in self.inputs])


class Choice(Settings):
    """The form and runtime to use on a chip. With no runtime, any that gives the known answers."""

    form: str = DEFAULT_FORM
    runtime: Optional[str] = None


def _list_graphs(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one form, and told its graphs apart by their names."""
    npu = {"form": DEFAULT_FORM, "precision": "fp16", "batch": content["inputs"][0]["shape"][0]}
    graphs = [
        {**npu, "file": NPU_GRAPH},
        {**npu, "file": NPU_GRAPH_FP32, "precision": "fp32"},
        {"file": CPU_GRAPH, "form": CPU_FORM, "precision": "fp32", "batch": content["cpu_batch"]},
    ]
    graphs += [
        {**npu, "file": name, "chip": name.split(".")[1]} for name in content["files"] if name.endswith(".om")
    ]
    return {**content, "graphs": graphs}


class Manifest(Versioned):
    """The keys that a Form has too describe the default form."""

    FORMAT: ClassVar[Format] = Format(_list_graphs)

    created: Optional[datetime] = None  # when it was converted, in UTC; version 1 did not record it
    task: TaskRecord
    inputs: List[Tensor]
    outputs: List[Tensor]
    cpu_batch: int  # samples a call that keep model.cpu.onnx's tensors in the cache
    options: Dict[str, Any]
    source_sha256: str
    synthetic: bool = False  # trained on synthetic data
    trained_on: List[str] = []  # storms that `eval` must not take for held-out ones
    tools: Dict[str, str]
    reference_device: str
    tolerance: Tolerance  # where an output has columns, that of the coarsest
    column_tolerance: Dict[str, Columns] = {}
    checks: Dict[str, Dict[str, Error]]  # what conversion measured: by device, then by output
    approximation: Optional[Dict[str, Error]] = None  # an inexact conversion's error against its original
    keep_fp32: List[str] = []  # nodes that ATC must not lower to FP16
    refused_chips: Dict[str, str] = {}  # chips that cannot run this model precisely enough, and why
    fp16_range: Dict[str, Bounds] = {}  # the graph inputs over which FP16 held
    estimated_ms: Dict[str, Tuple[float, float]] = {}  # one call's time, low and high, by chip
    other_forms: List[Form] = []  # the likeliest to be fastest first
    graphs: List[Graph] = []
    choices: Dict[str, Choice] = {}  # by chip
    files: Dict[str, str] = {}
    left_out: Dict[str, str] = {}  # the hashes of the files that a copy for one board lacks

    @property
    def batch(self) -> int:
        return self.inputs[0].shape[0]

    @property
    def model_hash(self) -> str:
        """Identifies the function computed. Building, choosing a form and packing do not change it."""
        files = {**self.left_out, **self.files}
        return content_hash([files[NPU_GRAPH], files[CPU_GRAPH], self.task.model_dump(mode="json")])

    @property
    def forms(self) -> dict[str, Form]:
        """Every NPU form by name, the default first."""
        shared = {key: getattr(self, key) for key in Form.model_fields if key in Manifest.model_fields}
        default = Form(name=DEFAULT_FORM, summary="the default rewrites", **shared)
        return {form.name: form for form in (default, *self.other_forms)}

    def form(self, name: str = DEFAULT_FORM) -> Form:
        forms = self.forms
        if name not in forms:
            raise InputError(
                f"This bundle has no form {name!r}. Use one of {', '.join(forms)}; "
                "`convert --all-forms` adds the others."
            )
        return forms[name]

    def tolerances(self, precision: Precision) -> dict[str, float | np.ndarray]:
        """What `compare` should allow on a device of that precision, column by column."""
        by_column = self.column_tolerance.items()
        columns = {name: np.reshape(getattr(each, precision), each.shape) for name, each in by_column}
        return {**getattr(self.tolerance, precision), **columns}

    def choice(self, chip: str) -> Choice:
        """What `qualify` chose for the chip, or else the default form."""
        return self.choices.get(chip, Choice())

    def onnx(self, form: str = DEFAULT_FORM, precision: Precision = "fp16") -> Graph | None:
        wanted = (form, None, precision)
        return next((each for each in self.graphs if (each.form, each.chip, each.precision) == wanted), None)

    def om(self, chip: str, form: str | None = None) -> Graph | None:
        """The chip's .om of `form`, by default its chosen one, if that is built."""
        wanted = (form or self.choice(chip).form, chip)
        return next((each for each in self.graphs if (each.form, each.chip) == wanted), None)

    def is_older_than(self, other: Manifest) -> bool:
        """Whether it was converted earlier. One that gives no time is older than any that does."""
        return other.created is not None and (self.created is None or self.created < other.created)

    def keeping(self, names: Collection[str]) -> Manifest:
        """The manifest of a copy that holds only the files `names`."""
        dropped = {name: digest for name, digest in self.files.items() if name not in names}
        changes = {
            "files": {name: digest for name, digest in self.files.items() if name in names},
            "left_out": {**self.left_out, **dropped},
            "graphs": [graph for graph in self.graphs if graph.file in names],
        }
        return self.model_copy(update=changes)


def content_hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def manifest_bytes(manifest: Manifest) -> bytes:
    content = manifest.model_dump(mode="json")
    # The ranges live here, so a flipped bit in this file is as harmful as one in the weights.
    content[_SEAL] = content_hash(content)
    return (json.dumps(content, indent=1) + "\n").encode()


def write_manifest(manifest: Manifest, path: Path) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(manifest_bytes(manifest))


def read_manifest(path: Path) -> Manifest:
    try:
        return parse_manifest(path.read_bytes(), path)
    except OSError as error:
        raise BundleError(
            f"{path.parent} is not a bundle: cannot read its {path.name} ({error.strerror}). "
            "Name a folder that `kanfif-edge convert` wrote."
        ) from None


def parse_manifest(text: bytes, origin: object) -> Manifest:
    """Any version of manifest.json in the current one. `origin` names it in errors."""
    try:
        content = json.loads(text)
        version, seal = int(content["format_version"]), content.pop(_SEAL, None)
        Manifest.FORMAT.check(version, origin)
        if seal == content_hash(content):
            return validate(Manifest, content, origin)
    except InputError as error:
        raise BundleError(f"{error} Or convert the bundle again.") from None
    except (ValueError, LookupError, TypeError, RecursionError, OverflowError):
        pass
    raise BundleError(
        f"{origin} is damaged or was edited, so its hash does not match. Copy or convert the bundle again."
    )
