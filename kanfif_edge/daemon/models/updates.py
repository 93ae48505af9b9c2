"""`update`: stages a bundle, and has the daemon prove it and switch, or does so itself if none is running."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.models.store import Choice, ModelStore, require_signature
from kanfif_edge.daemon.state import DAEMON_LOCK, UPDATE_LOCK, is_locked, locked, remove, require_owner
from kanfif_edge.errors import CheckError, DeviceError, InputError, KanfifError
from kanfif_edge.files.atomic import atomic_file

_PATIENCE_SECONDS = 600

_log = logging.getLogger(__name__)


class Mailbox:
    """Files, so that only someone who may write to the state folder can change the model."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._request, self._refusal = store.folder / "request", store.folder / "refusal"

    def ask(self, model_id: str) -> str:
        """Waits for the daemon to act, and returns its reason if it refused."""
        remove(self._refusal)
        with atomic_file(self._request) as draft:
            draft.write_text(model_id)
        self.wait_until_empty()
        with suppress(FileNotFoundError):
            return self._refusal.read_text(encoding="utf-8")
        return "The daemon stopped before it switched. Run the update again."

    def wait_until_empty(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._request.exists() and is_locked(self._store.folder.parent / DAEMON_LOCK):
            if time.monotonic() > deadline:
                self.clear()
                raise DeviceError(f"The daemon has not answered in {_PATIENCE_SECONDS} s. Restart it.")
            time.sleep(0.05)

    def serve(self, switch: Callable[[str], None]) -> None:
        if not self._request.exists():
            return
        try:
            switch(Path(self._request.read_text(errors="replace")).name)
        except (KanfifError, OSError) as error:
            _log.warning("Refused an update. %s", error)
            self._refusal.write_text(str(error), encoding="utf-8", errors="replace")
        finally:
            self.clear()

    def clear(self) -> None:
        remove(self._request)


def update(path: Path, state: Path, config: Config) -> Bundle:
    """Returns once the bundle is the state folder's choice. Raises CheckError if it fails its proof."""
    require_owner(state)
    bundle, store = Bundle(path), ModelStore(state)
    with Journal(state) as journal:
        require_signature(bundle, journal.signature, state)
    with locked(state / UPDATE_LOCK, f"Another update of {state} is under way. Wait for it to finish."):
        mailbox = Mailbox(store)
        mailbox.wait_until_empty()
        model_id = store.stage(bundle)
        refusal = (
            mailbox.ask(model_id) if is_locked(state / DAEMON_LOCK) else _switch_here(store, model_id, config)
        )
        if _choice(store).active != model_id:
            raise CheckError(f"{path} was not taken, and the model is unchanged. {refusal}")
    return bundle


def _switch_here(store: ModelStore, model_id: str, config: Config) -> str:
    with locked(store.folder.parent / DAEMON_LOCK, "A daemon has just started. Run the update again."):
        try:
            store.load(model_id, config.device, config).model.close()
            store.write_choice(_choice(store).switched_to(model_id))
        except DeviceError as error:
            return str(error)
        finally:
            store.prune(_choice(store))
    return ""


def _choice(store: ModelStore) -> Choice:
    choice = store.read_choice()
    if choice is None:
        raise InputError(f"{store.folder} holds no model to replace. Start `kanfif-edge serve` first.")
    return choice
