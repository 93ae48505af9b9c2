"""`pack`: chooses what of a bundle a board needs, within half of the folder's size."""

from __future__ import annotations

import hashlib
import tempfile
from pathlib import Path
from typing import Callable, NamedTuple

import numpy as np

from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.bundle.folder import CPU_GRAPH, MANIFEST, REFERENCE, Bundle
from kanfif_edge.bundle.reference import Reference, write_reference
from kanfif_edge.daemon.models.packs import MOST_UNPACKED_BYTES, pack_bytes, squeeze
from kanfif_edge.errors import InputError

_FEWEST_ANSWERS = 2  # the lowest and the highest, so that no constant passes for both


class Packed(NamedTuple):
    content: bytes
    folder_bytes: int
    chips: list[str]
    answers: int  # the known answers that it holds
    all_answers: int


def pack(bundle: Bundle, chip: str | None, sign: Callable[[bytes], bytes] | None) -> Packed:
    """The CPU's graph, the chosen .om of `chip` or of each built chip, and as many known answers as fit."""
    chip = chip and find_chip(chip).soc
    if chip and chip not in bundle.built_socs:
        raise InputError(
            f"{bundle.path} is not built for {chip}. Run `kanfif-edge build {bundle.path} --soc {chip}`."
        )
    chips, whole = [chip] if chip else bundle.built_socs, bundle.manifest
    names = [CPU_GRAPH, *(graph.file for graph in map(whole.om, chips) if graph), REFERENCE]
    sizes = {name: (bundle.path / name).stat().st_size for name in (*whole.files, MANIFEST)}
    if sum(sizes[name] for name in names) > MOST_UNPACKED_BYTES:
        raise InputError(f"A pack holds at most {MOST_UNPACKED_BYTES:,} bytes. Update with the folder.")
    manifest, folder_bytes = whole.keeping(names), sum(sizes.values())
    files = {name: squeeze((bundle.path / name).read_bytes()) for name in names}
    reference = bundle.reference()
    count = total = len(next(iter(reference.outputs.values())))
    while True:
        content = pack_bytes(manifest, files, sign)
        excess, share = len(content) - folder_bytes // 2, len(files[REFERENCE].content)
        if excess <= 0 or count <= _FEWEST_ANSWERS or excess >= share:
            return Packed(content, folder_bytes, chips, count, total)
        count = max(_FEWEST_ANSWERS, count * (share - excess) // share)
        fewer = _fewer(reference, next(iter(whole.tolerance.fp32), next(iter(reference.outputs))), count)
        files[REFERENCE] = squeeze(fewer)
        hashes = {**manifest.files, REFERENCE: hashlib.sha256(fewer).hexdigest()}
        manifest = manifest.model_copy(update={"files": hashes})


def _fewer(reference: Reference, output: str, count: int) -> bytes:
    """A reference file of `count` samples, evenly spread from the lowest `output` to the highest."""
    values = reference.outputs[output]
    ranked = values.reshape(len(values), -1)[:, 0].argsort()
    rows = np.sort(ranked[np.linspace(0, len(ranked) - 1, count).round().astype(int)])
    inputs, outputs = ({name: array[rows] for name, array in part.items()} for part in reference[:2])
    with tempfile.TemporaryDirectory() as folder:
        write_reference(Reference(inputs, outputs, reference.origin), Path(folder, REFERENCE))
        return Path(folder, REFERENCE).read_bytes()
