"""Reconciles the bundle that `serve` names with the state folder's own choice."""

from __future__ import annotations

import logging
from pathlib import Path

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.journal import JOURNAL, Recorder, Signature
from kanfif_edge.daemon.models.keeper import Keeper
from kanfif_edge.daemon.models.store import Choice, ModelStore, id_of, require_signature
from kanfif_edge.daemon.models.suspects import Suspects
from kanfif_edge.daemon.models.updates import Mailbox
from kanfif_edge.daemon.state import UPDATE_LOCK, is_locked
from kanfif_edge.daemon.status import Health
from kanfif_edge.errors import BundleError, KanfifError

_UNUSABLE = "Serving the stored model, as the named bundle is unusable."

_log = logging.getLogger(__name__)


def start_keeper(path: Path, state: Path, config: Config, health: Health) -> tuple[Keeper, Recorder]:
    """The stored choice stands while `serve` names the bundle that it named last time; another replaces it.

    Trouble at the usual path is only reported, since the daemon has its own copies and may be unattended.
    """
    store, place = ModelStore(state), str(path.absolute())
    choice = store.read_choice()
    is_usual = choice is not None and choice.named_path == place
    Mailbox(store).clear()  # a request that outlived the last daemon may be what killed it
    try:
        bundle = Bundle(path)
    except BundleError as error:
        if not (choice and is_usual):
            raise
        health.report("bundle", f"{_UNUSABLE} {error}")
        journal = Recorder(state, None)
        keeper = Keeper(config, store, choice, Suspects(journal, health), health)
    else:
        is_first = not (state / JOURNAL).exists()
        journal = Recorder(state, Signature.of(bundle.task))
        require_signature(bundle, journal.signature, state)
        model_id = id_of(bundle.manifest)
        choice = choice or Choice(active=model_id, named="", named_path=place)
        keeper = Keeper(config, store, choice, Suspects(journal, health), health)
        try:
            if model_id == choice.named:
                keeper.choose(choice.naming(model_id, place))
            else:
                keeper.switch(store.stage(bundle), named_path=place)
        except KanfifError as error:
            if not is_usual:
                _prune(store, store.read_choice())
                if is_first:  # or a mistaken first command would tie the folder to its task
                    journal.close()
                    journal.path.unlink()
                raise
            health.report("bundle", f"{_UNUSABLE} {error}")
    keeper.start()
    _prune(store, keeper.choice)
    if keeper.choice.active != keeper.choice.named:
        _log.info("The model is the one that an earlier update or revert chose, not %s.", path)
    return keeper, journal


def _prune(store: ModelStore, choice: Choice | None) -> None:
    if not is_locked(store.folder.parent / UPDATE_LOCK):  # or the model that it has staged would go too
        store.prune(choice)
