"""Opens, verifies and publishes bundle folders."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Any, Mapping

from kanfif_edge.bundle.curves import Curve, Curves
from kanfif_edge.bundle.manifest import (
    CPU_GRAPH,
    DEFAULT_FORM,
    NPU_GRAPH,
    NPU_GRAPH_FP32,
    Choice,
    Graph,
    Manifest,
    Precision,
    read_manifest,
    write_manifest,
)
from kanfif_edge.bundle.reference import Reference, read_reference, write_reference
from kanfif_edge.bundle.stages import Stages, read_stages
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file, atomic_folder, require_swappable
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.files.settings import read_json

MANIFEST = "manifest.json"
REFERENCE = "reference.npz"
CURVES = "curves.json"
STAGES = "stages.npz"
_OUR_NAMES = re.compile(r"(model|form\.[\w-]+)(\.onnx|\.fp32\.onnx|\.Ascend\w+\.om)")

__all__ = ["CPU_GRAPH", "NPU_GRAPH", "NPU_GRAPH_FP32", "Bundle", "check_replaceable", "publish"]


def graph_name(form: str, ending: str) -> str:
    return f"model.{ending}" if form == DEFAULT_FORM else f"form.{form}.{ending}"


def om_name(soc: str, form: str = DEFAULT_FORM) -> str:
    return graph_name(form, f"{soc}.om")


class Bundle:
    """A bundle whose hashes matched when it was opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = read_manifest(self.path / MANIFEST)
        self.verify()
        self.task = self.manifest.task.restore()

    @property
    def model_hash(self) -> str:
        return self.manifest.model_hash

    @property
    def built_socs(self) -> list[str]:
        """The chips whose chosen form is built."""
        chips = {graph.chip for graph in self.manifest.graphs if graph.chip}
        return sorted(chip for chip in chips if self.manifest.om(chip))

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

    def onnx_path(self, form: str = DEFAULT_FORM, precision: Precision = "fp16") -> Path:
        graph = self.manifest.onnx(self.manifest.form(form).name, precision)
        if graph is None:
            raise BundleError(
                f"{self.path} was packed for one board, without the {form} form's {precision.upper()} graph. "
                "Use the bundle that `convert` wrote."
            )
        return self.path / graph.file

    def reference(self) -> Reference:
        return read_reference(self.path / REFERENCE)

    def curves(self) -> list[Curve]:
        return read_json(self.path / CURVES, Curves).curves if CURVES in self.manifest.files else []

    def stages(self, form: str = DEFAULT_FORM) -> Stages | None:
        """The form's intermediate values, unless the bundle is too old to hold them or was packed."""
        if STAGES not in self.manifest.files:
            return None
        return read_stages(self.path / STAGES, self.manifest.form(form))

    def add_om(
        self, source: Path, chip: str, form: str = DEFAULT_FORM, built_from: Precision = "fp16"
    ) -> Path:
        """Copies an .om in. The bundle is valid at every step, even when it held that .om before."""
        manifest, name = read_manifest(self.path / MANIFEST), om_name(chip, form)
        graph = Graph(file=name, form=form, chip=chip, precision=built_from, batch=manifest.form(form).batch)
        files = {other: digest for other, digest in manifest.files.items() if other != name}
        graphs = [other for other in manifest.graphs if other.file != name]
        with atomic_file(self.path / name) as draft:
            shutil.copyfile(source, draft)
            digest = file_sha256(draft)
            self._record(files=files, graphs=graphs)
        self._record(files={**files, name: digest}, graphs=[*graphs, graph])
        return self.path / name

    def choose(self, chip: str, form: str, runtime: str | None) -> None:
        """Records the form and runtime that every later command uses on the chip."""
        manifest = read_manifest(self.path / MANIFEST)
        choice = Choice(form=manifest.form(form).name, runtime=runtime)
        self._record(choices={**manifest.choices, chip: choice})

    def _record(self, **changes: Any) -> None:
        self.manifest = read_manifest(self.path / MANIFEST).model_copy(update=changes)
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
        # With no list of its files, a bundle is known by those that nothing else would write.
        ours = {MANIFEST, CPU_GRAPH, REFERENCE, CURVES, STAGES, *filter(_OUR_NAMES.fullmatch, names)}
        if CPU_GRAPH not in names and not {REFERENCE, NPU_GRAPH_FP32} <= names:
            ours = set()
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
