"""The models in a state folder. Each is stored twice, so that one copy can repair the other."""

from __future__ import annotations

import json
import logging
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Iterable, NamedTuple, Optional

from kanfif_edge.bundle.folder import MANIFEST, Bundle
from kanfif_edge.bundle.manifest import Manifest, content_hash, read_manifest
from kanfif_edge.daemon.config import MB, Config, StorageConfig
from kanfif_edge.daemon.journal import Signature
from kanfif_edge.daemon.state import CHOICE, MODELS, size_on_disk
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file, remove_drafts, sync
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.files.settings import Versioned, validate
from kanfif_edge.runtime.model import Model, load

COPIES = ("main", "spare")

_LEAST_ROOM = 3 * MB  # beside the models: the journal, its log, and an image or so

_log = logging.getLogger(__name__)


class Choice(Versioned):
    """Which model serves. Writing this record is what switches models."""

    active: str
    previous: Optional[str] = None
    on_trial: bool = False
    named: str  # the ID of the bundle that `serve` last named
    named_path: str

    def switched_to(self, model_id: str) -> Choice:
        if model_id == self.active:
            return self
        return self.model_copy(update={"active": model_id, "previous": self.active, "on_trial": True})

    def reverted_to(self, model_id: str) -> Choice:
        return self.model_copy(update={"active": model_id, "previous": None, "on_trial": False})

    def naming(self, model_id: str, path: str) -> Choice:
        return self.model_copy(update={"named": model_id, "named_path": path})


class Loaded(NamedTuple):
    """A stored model, proved, in a worker process."""

    model_id: str
    model: Model

    def probe(self) -> None:
        """One known answer. Raises DeviceError."""
        self.model.queue.confirm(self.model.queue.session())


def id_of(manifest: Manifest) -> str:
    """Names a stored model's folder. Unlike the model's hash, it changes when an .om is added or chosen."""
    content = [manifest.files, manifest.task.model_dump(mode="json")]
    choices = {chip: choice.model_dump() for chip, choice in manifest.choices.items()}
    return content_hash([*content, choices] if choices else content)[:16]


def require_signature(bundle: Bundle, served: Signature, state: Path) -> None:
    offered = Signature.of(bundle.task)
    for field in Signature.model_fields:
        if getattr(offered, field) != getattr(served, field):
            raise InputError(
                f"{bundle.path} has the {field} {getattr(offered, field)}, but {state} holds results for "
                f"{getattr(served, field)}. Give that model a state folder of its own."
            )


class ModelStore:
    def __init__(self, state: Path) -> None:
        self.folder = state / MODELS
        self.used = self.size()  # as of the last `prune` or `measure`

    def copies(self, model_id: str) -> list[Path]:
        return [self.folder / model_id / copy for copy in COPIES]

    def load(self, model_id: str, device: str, config: Config) -> Loaded:
        """Proves the model on `device`, in a new worker: its hashes, then all of its known answers."""
        main, spare = self.copies(model_id)
        try:
            return Loaded(model_id, _load(main, device, config))
        except BundleError:  # the disk may be too full for a repair
            return Loaded(model_id, _load(spare, device, config))

    def read_choice(self) -> Choice | None:
        """None if there is none, or if both of its copies are damaged."""
        for path in self._choice_paths():
            try:
                seal, _, text = path.read_bytes().decode().partition("\n")
            except (OSError, UnicodeError):
                continue
            if seal == content_hash(text):
                return validate(Choice, json.loads(text), path)
            _log.warning("%s is damaged.", path)
        return None

    def write_choice(self, choice: Choice) -> None:
        """Writes the copies that differ from `choice`, and so also repairs them."""
        text = choice.model_dump_json(indent=1)
        content = f"{content_hash(text)}\n{text}".encode()
        main, spare = self._choice_paths()
        _ensure_content(main, content)
        with suppress(OSError):  # the choice is made
            _ensure_content(spare, content)

    def stage(self, bundle: Bundle) -> str:
        """Copies a bundle in, and returns its ID. Nothing uses it until a choice names it."""
        model_id = id_of(bundle.manifest)
        is_new = not (self.folder / model_id).exists()
        try:
            self.repair(model_id, bundle.path)
        except OSError as error:
            if is_new:
                shutil.rmtree(self.folder / model_id, ignore_errors=True)
            raise InputError(
                f"Cannot copy {bundle.path} into {self.folder}: {error.strerror}. Check the disk there."
            ) from None
        for folder in (self.folder / model_id, self.folder, self.folder.parent):
            sync(folder)
        return model_id

    def size(self, model_id: str = "*") -> int:
        return sum(map(size_on_disk, self.folder.glob(f"{model_id}/*/*")))

    def measure(self) -> None:
        self.used = self.size()

    def require_room(self, model_ids: Iterable[str], storage: StorageConfig) -> None:
        needed = (sum(map(self.size, set(model_ids))) + _LEAST_ROOM) / MB
        if needed > storage.quota_mb:
            raise InputError(
                f"The models and journal need {needed:.1f} MB, over the quota of {storage.quota_mb:g} MB. "
                "Raise `quota_mb` under [storage]."
            )

    def damage(self, model_id: str) -> str | None:
        """What is wrong with a stored model, if anything."""
        try:
            for copy in self.copies(model_id):
                Bundle(copy)
        except (BundleError, OSError) as error:
            return str(error).partition(". ")[0] + "."
        return None

    def repair(self, model_id: str, source: Path) -> int:
        """Replaces each bad file from whichever copy, or `source`, has it intact. Counts those replaced."""
        origins = [*self.copies(model_id), source]
        manifests = {folder: _manifest_of(folder, model_id) for folder in origins}
        manifest = next(filter(None, manifests.values()), None)
        if manifest is None:
            raise _no_copy(self.folder / model_id, MANIFEST)

        def intact(folder: Path, name: str) -> bool:
            if name == MANIFEST:
                return manifests[folder] is not None
            try:
                return file_sha256(folder / name) == manifest.files[name]
            except OSError:
                return False

        repaired = 0
        for name in (*manifest.files, MANIFEST):
            bad = [copy for copy in self.copies(model_id) if not intact(copy, name)]
            good = (folder for folder in origins if folder not in bad and intact(folder, name))
            origin = next(good, None) if bad else None
            for copy in bad:
                if origin is None:
                    raise _no_copy(self.folder / model_id, name)
                with atomic_file(copy / name) as draft:
                    shutil.copyfile(origin / name, draft)
                repaired += 1
        return repaired

    def prune(self, choice: Choice | None) -> None:
        """Removes the models that `choice` does not name, and what an interrupted copy left."""
        kept = {choice.active, choice.previous} if choice else set()
        for entry in self.folder.glob("*"):
            if entry.is_dir() and entry.name not in kept:
                shutil.rmtree(entry)
        for folder in (self.folder, *self.folder.glob("*/*/")):
            remove_drafts(folder)
        self.measure()

    def _choice_paths(self) -> list[Path]:
        return [self.folder / CHOICE, self.folder / f"{CHOICE}.spare"]


def _load(path: Path, device: str, config: Config) -> Model:
    timeout = config.healing.hang_seconds
    return load(
        path, device, config.threads, runtime=config.runtime, isolate=True, timeout=timeout, restart=False
    )


def _ensure_content(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with atomic_file(path) as draft:
            draft.write_bytes(content)


def _manifest_of(folder: Path, model_id: str) -> Manifest | None:
    try:
        manifest = read_manifest(folder / MANIFEST)
    except BundleError:
        return None
    return manifest if id_of(manifest) == model_id else None


def _no_copy(folder: Path, name: str) -> BundleError:
    return BundleError(f"{folder} has no intact copy of {name}. Run `kanfif-edge update` with a good bundle.")
