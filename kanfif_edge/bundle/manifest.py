"""manifest.json: what a bundle is, how it was made, and the hash of each of its files."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Tuple

from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.tasks import TaskRecord
from kanfif_edge.tasks.agreement import Agreement
from kanfif_edge.tasks.base import Tolerance

FORMAT_VERSION = 1
_SEAL = "manifest_sha256"


class Tensor(Settings):
    """A float32 input or output of model.onnx. The shape includes the batch axis."""

    name: str
    shape: Tuple[int, ...]


class Error(Settings):
    """An output's absolute error, in physical units."""

    max: float
    mean: float


def errors_of(agreements: Mapping[str, Agreement]) -> dict[str, Error]:
    largest = 3e38  # JSON has no infinity
    return {
        name: Error(max=min(each.max, largest), mean=min(each.mean, largest))
        for name, each in agreements.items()
    }


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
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
    tolerance: Tolerance
    checks: Dict[str, Dict[str, Error]]  # what conversion measured: by device, then by output
    approximation: Optional[Dict[str, Error]] = None  # an inexact conversion's error against its original
    keep_fp32: List[str] = []  # nodes that ATC must not lower to FP16
    refused_chips: Dict[str, str] = {}  # chips that cannot run this model precisely enough, and why
    files: Dict[str, str] = {}

    @property
    def batch(self) -> int:
        return self.inputs[0].shape[0]


def content_hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_manifest(manifest: Manifest, path: Path) -> None:
    content = manifest.model_dump(mode="json")
    # The ranges live here, so a flipped bit in this file is as harmful as one in the weights.
    content[_SEAL] = content_hash(content)
    with atomic_file(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_manifest(path: Path) -> Manifest:
    damaged = (
        f"{path} is damaged or was edited, so its hash does not match. Copy or convert the bundle again."
    )
    try:
        content = json.loads(path.read_bytes())
        version, seal = int(content["format_version"]), content.pop(_SEAL, None)
    except OSError as error:
        raise BundleError(
            f"{path.parent} is not a bundle: cannot read its {path.name} ({error.strerror}). "
            "Name a folder that `kanfif-edge convert` wrote."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
        raise BundleError(damaged) from None
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade kanfif-edge."
        )
    if seal != content_hash(content):
        raise BundleError(damaged)
    try:
        return validate(Manifest, content, path)
    except InputError as error:
        raise BundleError(f"{error} Convert the bundle again.") from None
