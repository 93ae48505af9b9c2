"""Known answers: `predict`'s inputs, and what the unconverted model gives for them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npz
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Versioned, validate
from kanfif_edge.tasks.base import Arrays

MAX_REFERENCE_BYTES = 1 << 30


class Origin(Versioned):
    """What computed a reference's outputs."""

    device: str  # "cpu", or "cuda" and the GPU's name
    versions: Dict[str, str]
    tf32: Optional[bool] = None  # None off CUDA
    source_sha256: str


class Reference(NamedTuple):
    inputs: Arrays
    outputs: Arrays
    origin: Origin


def write_reference(reference: Reference, path: Path) -> None:
    arrays: dict[str, Any] = {"origin": np.array(reference.origin.model_dump_json())}
    arrays.update({f"input.{name}": array for name, array in reference.inputs.items()})
    arrays.update({f"output.{name}": array for name, array in reference.outputs.items()})
    with atomic_file(path) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, **arrays)


def read_reference(path: Path) -> Reference:
    arrays = read_npz(path, MAX_REFERENCE_BYTES)
    try:
        content = json.loads(str(arrays["origin"]))
    except (KeyError, ValueError, RecursionError):
        raise InputError(f"{path} is not a reference file. Make one with `parity --record`.") from None
    origin = validate(Origin, content, path)
    inputs, outputs = (
        {name[len(prefix) :]: array for name, array in arrays.items() if name.startswith(prefix)}
        for prefix in ("input.", "output.")
    )
    return Reference(inputs, outputs, origin)
