"""Reconciles the model that `serve` names with the state folder's own choice."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.journal import Recorder
from kanfif_edge.daemon.models.choice import Choice, path_text
from kanfif_edge.daemon.models.commands import Mailbox, report_pause
from kanfif_edge.daemon.models.keeper import Keeper
from kanfif_edge.daemon.models.offers import Offer, UntrustedError, open_offer
from kanfif_edge.daemon.models.store import ModelStore
from kanfif_edge.daemon.models.suspects import Suspects
from kanfif_edge.daemon.state import UPDATE_LOCK, is_locked
from kanfif_edge.daemon.status import Health
from kanfif_edge.errors import BundleError, KanfifError

_UNUSABLE = "Serving the stored model, as the named bundle is unusable."

_log = logging.getLogger(__name__)


class Startup:
    """The stored choice stands while `serve` names the bundle that it named last time; another replaces it.

    Trouble at the usual path is only reported, since the daemon has its own copies and may be unattended.
    """

    def __init__(self, path: Path, state: Path, keys: tuple[str, ...], health: Health) -> None:
        """Reads the choice and the named model, and opens `journal`."""
        self._store, self._place = ModelStore(state), path_text(path.absolute())
        self._keys, self._health = keys, health
        Mailbox(self._store).clear()  # a request that outlived the last daemon may be what killed it
        self._choice = self._store.read_choice()
        self._is_usual = self._choice is not None and self._choice.named_path == self._place
        self._offer: Offer | None = None
        self._fault = ""
        try:
            self._offer = open_offer(path)
        except BundleError as error:
            if not self._is_usual:
                raise
            self._fault = str(error)
        self._is_first = not Recorder.exists(state)
        self.journal = Recorder(state, self._offer.signature if self._offer else None)

    def start_keeper(self, config: Config) -> Keeper:
        store, health, offer = self._store, self._health, self._offer
        if offer and not (self._keys and self._is_usual):
            offer.require_kind(self.journal.signature, store.folder.parent)
        choice = self._choice or self._first_choice()
        keeper = Keeper(config, store, choice, Suspects(self.journal, health), health)
        keeper.choose(choice.but(trusted_keys=self._keys))
        try:
            if offer:
                self._take(offer, keeper)
        except KanfifError as error:
            self._fault = store.as_named(error, offer.model_id, self._place) if offer else ""
            if not self._is_usual:
                self._prune(keeper.choice if keeper.choice.named else None)
                if self._is_first:  # or a mistaken first command would tie the folder to its task
                    self.journal.discard()
                raise type(error)(self._fault) from None
        if self._fault:
            health.report("bundle", f"{_UNUSABLE} {self._fault}")
        else:
            health.resolve("bundle")
        self._start(keeper)
        self._prune(keeper.choice)
        with suppress(OSError):
            store.write_choice(keeper.choice)  # which repairs its copies
        report_pause(keeper.choice.paused, health)
        if keeper.choice.active != keeper.choice.named:
            _log.info("The model is the one that an earlier update or revert chose, not %s.", self._place)
        return keeper

    def _first_choice(self) -> Choice:
        """The named model for a new folder. One that has lost its choice keeps the models that it holds."""
        assert self._offer
        named, stored = self._offer.model_id, self._store.stored()
        choice = Choice(active=named, named="", named_path=self._place, trusted_keys=self._keys)
        if stored in ([], [named]):
            return choice.but(installed=named)
        self._health.report(
            "lost",
            "Every copy of the choice between the stored models is damaged, so the last to have come serves.",
            "Check that it is the right one, then run `kanfif-edge dismiss`.",
            subject="models/choice",
        )
        installed = named if named in stored else None
        return choice.but(active=stored[0], previous=[*stored, None][1], named=named, installed=installed)

    def _take(self, offer: Offer, keeper: Keeper) -> None:
        choice, model_id = keeper.choice, offer.model_id
        names = {"named": model_id, "named_path": self._place}
        if not self._keys:
            names["installed"] = model_id
        if model_id == choice.named:
            keeper.choose(choice.but(**names))
            return
        if choice.named:
            offer.require_trusted(self._keys, self._store.describe(choice.active))
            offer.require_kind(self.journal.signature, self._store.folder.parent)
        self._store.require_room({choice.active} - {model_id}, keeper.config.storage.quota_mb, offer.head)
        self._store.stage(offer)
        keeper.change(lambda now: now.switched_to(model_id).but(**names))
        if model_id != choice.active:
            self._health.event("update", f"`serve` named a new model, {offer.manifest.model_hash[:12]}.")

    def _start(self, keeper: Keeper) -> None:
        """If `--trust` rules out both stored models, the named one serves."""
        try:
            keeper.start()
        except UntrustedError as error:
            offer = self._offer
            if offer is None or offer.model_id != keeper.choice.named:
                raise
            self._store.stage(offer)
            keeper.change(lambda now: now.reverted_to(offer.model_id))
            self._health.report("revert", f"Reverted to the bundle that `serve` names. {error}")

    def _prune(self, choice: Choice | None) -> None:
        if not is_locked(self._store.folder.parent / UPDATE_LOCK):  # or what it has staged would go too
            self._store.prune(choice)
