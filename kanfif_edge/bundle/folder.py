"""Opens, verifies and publishes bundle folders."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Mapping

from kanfif_edge.bundle.curves import Curve, Curves
from kanfif_edge.bundle.manifest import Manifest, content_hash, read_manifest, write_manifest
from kanfif_edge.bundle.reference import Reference, read_reference, write_reference
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file, atomic_folder, require_swappable
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.files.settings import read_json

MANIFEST = "manifest.json"
NPU_GRAPH = "model.onnx"
NPU_GRAPH_FP32 = "model.fp32.onnx"  # for ATC to lower itself; a board has no onnx with which to make it
CPU_GRAPH = "model.cpu.onnx"
REFERENCE = "reference.npz"
CURVES = "curves.json"


def om_name(soc: str) -> str:
    return f"model.{soc}.om"


class Bundle:
    """A bundle whose hashes matched when it was opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = read_manifest(self.path / MANIFEST)
        self.verify()
        self.task = self.manifest.task.restore()

    @property
    def model_hash(self) -> str:
        """Identifies the function computed; building an .om does not change it."""
        files = self.manifest.files
        return content_hash([files[NPU_GRAPH], files[CPU_GRAPH], self.manifest.task.model_dump(mode="json")])

    @property
    def built_socs(self) -> list[str]:
        return sorted(name.split(".")[1] for name in self.manifest.files if name.endswith(".om"))

    def verify(self) -> None:
        """Rereads every file, and raises BundleError unless each still has its recorded hash."""
        read_manifest(self.path / MANIFEST)
        for name, expected in self.manifest.files.items():
            path = self.path / name
            if path.name != name or not path.is_file():
                raise BundleError(f"{path} is missing. Copy or convert the bundle again.")
            if file_sha256(path) != expected:
                raise BundleError(
                    f"{path} does not match its recorded hash. Copy or convert the bundle again."
                )

    def reference(self) -> Reference:
        return read_reference(self.path / REFERENCE)

    def curves(self) -> list[Curve]:
        return read_json(self.path / CURVES, Curves).curves

    def add_file(self, source: Path, name: str) -> None:
        """Copies a file in. The bundle is valid at every step, even when it held that name before."""
        self.manifest = read_manifest(self.path / MANIFEST)
        others = {other: digest for other, digest in self.manifest.files.items() if other != name}
        with atomic_file(self.path / name) as draft:
            shutil.copyfile(source, draft)
            digest = file_sha256(draft)
            self._record(others)
        self._record({**others, name: digest})

    def _record(self, files: dict[str, str]) -> None:
        self.manifest = self.manifest.model_copy(update={"files": files})
        write_manifest(self.manifest, self.path / MANIFEST)


def check_replaceable(path: Path) -> None:
    """Refuses a destination that holds anything but an earlier bundle, since publishing replaces it."""
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file, and a bundle is a folder. Choose another output path.")
    require_swappable(path)
    names = {entry.name for entry in path.iterdir()}
    try:
        ours = {MANIFEST, *read_manifest(path / MANIFEST).files}
    except BundleError:
        ours = (
            {MANIFEST, NPU_GRAPH, NPU_GRAPH_FP32, CPU_GRAPH, REFERENCE, CURVES}
            if CPU_GRAPH in names
            else set()
        )
    foreign = sorted(name for name in names - ours if not (name.startswith("atc.") and name.endswith(".log")))
    if foreign:
        raise InputError(
            f"{path} holds {', '.join(foreign[:3])}, which a new bundle would erase. "
            "Choose an empty output folder, or move those files."
        )


def publish(path: Path, manifest: Manifest, contents: Mapping[str, bytes], reference: Reference) -> Bundle:
    check_replaceable(path)
    path = path.resolve()
    with atomic_folder(path) as draft:
        for name, content in contents.items():
            (draft / name).write_bytes(content)
        write_reference(reference, draft / REFERENCE)
        files = {entry.name: file_sha256(entry) for entry in sorted(draft.iterdir())}
        write_manifest(manifest.model_copy(update={"files": files}), draft / MANIFEST)
    return Bundle(path)
