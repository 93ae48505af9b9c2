"""The report's zip file. It is rewritten after every step, so it is also what a later run resumes from."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Dict, List, Mapping, Optional, Tuple

from typing_extensions import Literal

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Settings, Versioned

REPORT, SUMMARY = "report.json", "summary.txt"
_MOST_BYTES = 256 << 20  # read back from an earlier archive
_LOG_BYTES = 1 << 20
MODEL_FOLDER = "bundle/"


class Measurement(Settings):
    """What one form did under one runtime. Times are in milliseconds."""

    errors: Dict[str, Optional[float]] = {}  # each output's largest, against the known answers
    wrong: str = ""  # how the known answers were missed, if they were
    right_at_first: bool = False  # they were missed only after the timed calls
    call_ms: Dict[str, Optional[float]] = {}  # a call on the bundle's batch, with its copies
    sample_ms: Optional[float] = None  # the median for each sample when the form's own batch is full
    device_ms: Optional[float] = None  # the median without copies, which only `acl` can give
    noise: Optional[str] = None


class Step(Settings):
    """How one step ended. Its name is its kind, then any form and runtime: `trial default acl`."""

    status: Literal["passed", "failed", "skipped", "unfinished"]
    detail: str = ""
    seconds: float = 0
    attempts: int = 1
    mendable: bool = False  # the machine's set-up may be at fault, so a resumed run takes it again
    measurement: Optional[Measurement] = None


class Reading(Settings):
    step: str
    temperature_c: Optional[float]
    power_w: Optional[float]


class FormFacts(Settings):
    summary: str
    batch: int
    estimated_ms: Optional[Tuple[float, float]] = None
    om_sha256: str = ""
    kernels: Dict[str, int] = {}


class Report(Versioned):
    """What report.json holds. Unlike other settings, it changes as the run goes."""

    model_config = {**Versioned.model_config, "frozen": False}

    started: str
    ended: Literal["not yet", "out of time", "finished"] = "not yet"
    fault: str = ""  # what stopped the whole run
    task: str = ""
    from_pack: bool = False  # the run was of a temporary copy, unpacked from a pack
    batch: int = 1
    identity: str = ""  # the model hash that other commands show
    bundle_hash: str = ""  # covers every form's graphs too
    soc: str = ""
    device: str = "npu"
    versions: Dict[str, str] = {}
    forms: Dict[str, FormFacts] = {}
    steps: Dict[str, Step] = {}
    readings: List[Reading] = []
    chosen: Optional[Tuple[str, str]] = None  # the form and the runtime


def read_archive(path: Path) -> tuple[Report, dict[str, bytes]] | None:
    """An earlier run's report and files. Refuses any other file, since a run would replace it."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    try:
        if not path.is_file():
            raise ValueError
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.filename.startswith(MODEL_FOLDER)]
            if sum(each.file_size for each in members) > _MOST_BYTES:
                raise ValueError
            files = {each.filename: archive.read(each) for each in members}
        return Report.model_validate_json(files.pop(REPORT)), files
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, RuntimeError, EOFError):
        raise InputError(
            f"{path} exists, and is no report of this release's `qualify`. Name a new .zip file."
        ) from None


def write_archive(path: Path, files: Mapping[str, bytes], secret: bytes, model: Mapping[str, Path]) -> None:
    """`secret` is struck out wherever it appears. `model` holds any of the bundle's files to add."""
    try:
        with atomic_file(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content.replace(secret, b"[token]") if secret else content)
            for name, source in model.items():
                archive.writestr(MODEL_FOLDER + name, source.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def log_tail(path: Path) -> bytes:
    """The end of a log, or nothing if it cannot be read."""
    try:
        with path.open("rb") as stream:
            stream.seek(max(0, stream.seek(0, 2) - _LOG_BYTES))
            return stream.read(_LOG_BYTES)
    except OSError:
        return b""
