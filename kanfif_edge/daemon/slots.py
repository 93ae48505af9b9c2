"""The models in a state folder. Each has a slot of two copies, so that one can repair the other."""

from __future__ import annotations

import logging
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Optional

from kanfif_edge.bundle.folder import MANIFEST, Bundle
from kanfif_edge.bundle.manifest import Manifest, content_hash, read_manifest
from kanfif_edge.daemon.config import MB, StorageConfig
from kanfif_edge.daemon.journal import Signature
from kanfif_edge.daemon.shelf import size_on_disk
from kanfif_edge.daemon.state import CHOICE, MODELS
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file, sync
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.files.settings import Settings

FORMAT_VERSION = 1
COPIES = ("main", "spare")

_LEAST_ROOM = 3 * MB  # beside the models: the journal, its log, and an image or so

_log = logging.getLogger(__name__)


class Choice(Settings):
    """Which slot serves. Writing this record is what switches models."""

    format_version: int = FORMAT_VERSION
    active: str
    previous: Optional[str] = None
    on_trial: bool = False
    named: str  # the slot of the bundle that `serve` last named
    named_path: str

    def switched_to(self, slot: str) -> Choice:
        return self.model_copy(update={"active": slot, "previous": self.active, "on_trial": True})

    def reverted_to(self, slot: str) -> Choice:
        return self.model_copy(update={"active": slot, "previous": None, "on_trial": False})


def slot_name(manifest: Manifest) -> str:
    """Unlike the model's hash, it changes when an .om is added."""
    return content_hash([manifest.files, manifest.task.model_dump(mode="json")])[:16]


def require_signature(bundle: Bundle, served: Signature, state: Path) -> None:
    offered = Signature.of(bundle.task)
    for field in Signature.model_fields:
        if getattr(offered, field) != getattr(served, field):
            raise InputError(
                f"{bundle.path} has the {field} {getattr(offered, field)}, but {state} holds results for "
                f"{getattr(served, field)}. Give that model a state folder of its own."
            )


class Slots:
    def __init__(self, state: Path) -> None:
        self.folder = state / MODELS

    def copies(self, slot: str) -> list[Path]:
        return [self.folder / slot / copy for copy in COPIES]

    def read_choice(self) -> Choice | None:
        """None if there is none, or if both of its copies are damaged."""
        for path in self._choice_paths():
            try:
                seal, _, text = path.read_bytes().decode().partition("\n")
            except (OSError, UnicodeError):
                continue
            if seal == content_hash(text):
                return _parse_choice(text, path)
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
        """Copies a bundle into its slot, which nothing uses until a choice names it."""
        slot = slot_name(bundle.manifest)
        is_new = not (self.folder / slot).exists()
        try:
            self.repair(slot, bundle.path)
        except OSError as error:
            if is_new:
                shutil.rmtree(self.folder / slot, ignore_errors=True)
            raise InputError(
                f"Cannot copy {bundle.path} into {self.folder}: {error.strerror}. Check the disk there."
            ) from None
        for folder in (self.folder / slot, self.folder, self.folder.parent):
            sync(folder)
        return slot

    def size(self, slot: str = "*") -> int:
        return sum(map(size_on_disk, self.folder.glob(f"{slot}/*/*")))

    def require_room(self, slots: Iterable[str], storage: StorageConfig) -> None:
        needed = (sum(map(self.size, set(slots))) + _LEAST_ROOM) / MB
        if needed > storage.quota_mb:
            raise InputError(
                f"The models and journal need {needed:.1f} MB, over the quota of {storage.quota_mb:g} MB. "
                "Raise `quota_mb` under [storage]."
            )

    def damage(self, slot: str) -> str | None:
        """What is wrong with a slot, if anything."""
        try:
            for copy in self.copies(slot):
                Bundle(copy)
        except (BundleError, OSError) as error:
            return str(error).partition(". ")[0] + "."
        return None

    def repair(self, slot: str, source: Path) -> int:
        """Replaces each bad file from whichever copy, or `source`, has it intact. Counts those replaced."""
        origins = [*self.copies(slot), source]
        manifests = {folder: _manifest_of(folder, slot) for folder in origins}
        manifest = next(filter(None, manifests.values()), None)
        if manifest is None:
            raise _no_copy(self.folder / slot, MANIFEST)

        def intact(folder: Path, name: str) -> bool:
            if name == MANIFEST:
                return manifests[folder] is not None
            try:
                return file_sha256(folder / name) == manifest.files[name]
            except OSError:
                return False

        repaired = 0
        for name in (*manifest.files, MANIFEST):
            bad = [copy for copy in self.copies(slot) if not intact(copy, name)]
            good = (folder for folder in origins if folder not in bad and intact(folder, name))
            origin = next(good, None) if bad else None
            for copy in bad:
                if origin is None:
                    raise _no_copy(self.folder / slot, name)
                with atomic_file(copy / name) as draft:
                    shutil.copyfile(origin / name, draft)
                repaired += 1
        return repaired

    def prune(self, choice: Choice | None) -> None:
        """Removes the slots that `choice` does not name, and what an interrupted copy left."""
        kept = {choice.active, choice.previous} if choice else set()
        for entry in self.folder.glob("*"):
            if entry.is_dir() and entry.name not in kept:
                shutil.rmtree(entry)
        for draft in list(self.folder.rglob(".*.draft")):
            draft.unlink()

    def _choice_paths(self) -> list[Path]:
        return [self.folder / CHOICE, self.folder / f"{CHOICE}.spare"]


def _ensure_content(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with atomic_file(path) as draft:
            draft.write_bytes(content)


def _parse_choice(text: str, path: Path) -> Choice:
    try:
        choice = Choice.model_validate_json(text)
    except ValueError:
        choice = None
    if choice is None or choice.format_version > FORMAT_VERSION:
        raise InputError(f"{path} has a newer format than version {FORMAT_VERSION}. Upgrade kanfif-edge.")
    return choice


def _manifest_of(folder: Path, slot: str) -> Manifest | None:
    try:
        manifest = read_manifest(folder / MANIFEST)
    except BundleError:
        return None
    return manifest if slot_name(manifest) == slot else None


def _no_copy(slot: Path, name: str) -> BundleError:
    return BundleError(f"{slot} has no intact copy of {name}. Run `kanfif-edge update` with a good bundle.")
