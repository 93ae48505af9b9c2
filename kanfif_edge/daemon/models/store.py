"""The models in a state folder. Each is stored twice, so that one copy can repair the other."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence

from kanfif_edge.bundle.folder import MANIFEST, Bundle
from kanfif_edge.bundle.manifest import Manifest, read_manifest
from kanfif_edge.daemon.config import MB, Config
from kanfif_edge.daemon.models.choice import Choice, read_choice, write_choice
from kanfif_edge.daemon.models.offers import Offer, id_of
from kanfif_edge.daemon.models.packs import HEAD, Head, stored_head, unpack
from kanfif_edge.daemon.state import MODELS, size_on_disk
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file, remove_drafts, sync
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.runtime.model import Model, load

COPIES = ("main", "spare")

_LEAST_ROOM = 3 * MB  # beside the models: the journal, its log, and an image or so


class Loaded(NamedTuple):
    """A stored model, proved, in a worker process."""

    model_id: str
    model: Model

    def probe(self) -> None:
        """One known answer. Raises DeviceError."""
        self.model.queue.confirm(self.model.queue.session())


class ModelStore:
    def __init__(self, state: Path) -> None:
        self.folder = state.absolute() / MODELS
        self.measure()

    def copies(self, model_id: str) -> list[Path]:
        return [self.folder / model_id / copy for copy in COPIES]

    def read_choice(self) -> Choice | None:
        return read_choice(self.folder)

    def write_choice(self, choice: Choice) -> None:
        write_choice(self.folder, choice)

    def stored(self) -> list[str]:
        """The IDs of the models here, the last to have come first."""
        folders = [entry for entry in self.folder.glob("*") if self.describe(entry.name)]
        return [entry.name for entry in sorted(folders, key=lambda entry: -entry.stat().st_mtime_ns)]

    def describe(self, model_id: str) -> Offer | None:
        """What a stored model states about itself, if either copy still does. Its files are not read."""
        copies = self.copies(model_id)
        manifest = next(filter(None, (_manifest_of(copy, model_id) for copy in copies)), None)
        head = next(filter(None, map(stored_head, copies)), None)
        return Offer(self.folder / model_id, manifest, head) if manifest else None

    def open(self, model_id: str) -> Bundle:
        """An intact copy. The disk may be too full to repair the other."""
        main, spare = self.copies(model_id)
        try:
            return _open_copy(main, model_id)
        except BundleError:
            return _open_copy(spare, model_id)

    def load(self, model_id: str, device: str, config: Config, keys: Sequence[str] = ()) -> Loaded:
        """Proves the model in a new worker: its hashes, its signature by one of `keys`, its known answers."""
        bundle = self.open(model_id)
        if keys:
            head = next(filter(None, map(stored_head, self.copies(model_id))), None)
            Offer(self.folder / model_id, bundle.manifest, head).require_signed(keys)
        timeout = config.healing.hang_seconds
        model = load(
            bundle,
            device,
            config.threads,
            runtime=config.runtime,
            isolate=True,
            timeout=timeout,
            restart=False,
        )
        return Loaded(model_id, model)

    def stage(self, offer: Offer) -> None:
        """Copies or unpacks a model. Nothing uses it until a choice names it."""
        folder = self.folder / offer.model_id
        is_new = not folder.exists()
        try:
            if offer.head:
                unpack(offer.path, offer.head, folder / COPIES[0])
            self.repair(offer.model_id, offer.path)
        except BaseException as error:
            if is_new:
                shutil.rmtree(folder, ignore_errors=True)
            if not isinstance(error, OSError):
                raise
            raise InputError(
                f"Cannot copy {offer.path} into {self.folder}: {error.strerror}. Check the disk there."
            ) from None
        for each in (folder, self.folder, self.folder.parent):
            sync(each)

    def as_named(self, message: object, model_id: str, path: str) -> str:
        """A message about a stored model, in terms of the `path` that it came from, which outlasts it."""
        text = str(message)
        for folder in (*self.copies(model_id), self.folder / model_id):
            text = text.replace(str(folder), path)
        return text

    def size(self, model_id: str = "*") -> int:
        return sum(map(size_on_disk, self.folder.glob(f"{model_id}/*/*")))

    def measure(self) -> None:
        """Brings `used` up to date."""
        self.used = self.size() + sum(map(size_on_disk, self.folder.glob("*.npz")))

    def require_room(self, model_ids: Iterable[str], quota_mb: float, head: Head | None = None) -> None:
        """For these stored models, and for a pack that is yet to be unpacked."""
        coming = len(COPIES) * head.statement.size if head else 0
        needed = (sum(map(self.size, set(model_ids))) + coming + _LEAST_ROOM) / MB
        if needed > quota_mb:
            raise InputError(
                f"The models and journal need {needed:.1f} MB, over the quota of {quota_mb:g} MB. "
                "Raise `quota_mb` under [storage]."
            )

    def damage(self, model_id: str) -> str | None:
        """What is wrong with a stored model, if anything."""
        copies = self.copies(model_id)
        try:
            for copy in copies:
                _open_copy(copy, model_id)
        except BundleError as error:
            return str(error).partition(". ")[0] + "."
        main, spare = map(stored_head, copies)
        return None if main == spare else f"A copy of {self.folder / model_id}'s {HEAD} is damaged."

    def repair(self, model_id: str, source: Path) -> int:
        """Replaces each bad file from whichever copy, or `source`, has it intact. Counts those replaced."""
        copies = self.copies(model_id)
        origins = [*copies, source]
        manifests = {folder: _manifest_of(folder, model_id) for folder in origins}
        manifest = next(filter(None, manifests.values()), None)
        if manifest is None:
            raise _no_copy(self.folder / model_id, MANIFEST)
        head = next(filter(None, map(stored_head, copies)), None)

        def intact(folder: Path, name: str) -> bool:
            if name == MANIFEST:
                return manifests[folder] == manifest
            if name == HEAD:
                return stored_head(folder) == head
            try:
                return file_sha256(folder / name) == manifest.files[name]
            except OSError:
                return False

        repaired = 0
        for name in (*manifest.files, HEAD, MANIFEST):
            bad = [copy for copy in copies if not intact(copy, name)]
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
        for folder in (self.folder, *self.folder.glob("*/"), *self.folder.glob("*/*/")):
            remove_drafts(folder)
        self.measure()


def _open_copy(folder: Path, model_id: str) -> Bundle:
    try:
        bundle = Bundle(folder)
    except OSError as error:
        raise BundleError(
            f"Cannot read {error.filename or folder}: {error.strerror}. Check the disk."
        ) from None
    if id_of(bundle.manifest) != model_id:
        raise BundleError(f"{folder} holds another model. Change models only with `kanfif-edge update`.")
    return bundle


def _manifest_of(folder: Path, model_id: str) -> Manifest | None:
    try:
        manifest = read_manifest(folder / MANIFEST)
    except BundleError:
        return None
    return manifest if id_of(manifest) == model_id else None


def _no_copy(folder: Path, name: str) -> BundleError:
    return BundleError(f"{folder} has no intact copy of {name}. Run `kanfif-edge update` with a good bundle.")
