"""Decides which model a starting daemon serves, and starts it."""

from __future__ import annotations

import logging
from pathlib import Path

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.engine import Engine
from kanfif_edge.daemon.journal import JOURNAL, Signature
from kanfif_edge.daemon.recorder import Recorder
from kanfif_edge.daemon.slots import Choice, Slots, require_signature, slot_name
from kanfif_edge.daemon.state import UPDATE_LOCK, is_locked
from kanfif_edge.daemon.updates import Mailbox
from kanfif_edge.daemon.vitals import Vitals
from kanfif_edge.daemon.worker import Worker
from kanfif_edge.errors import BundleError, KanfifError

_log = logging.getLogger(__name__)


def start_engine(path: Path, state: Path, config: Config, vitals: Vitals) -> tuple[Engine, Recorder]:
    """The stored choice stands while `serve` names the bundle that it named last time; another replaces it.

    Trouble at the usual path is only reported, since the daemon has its own copies and may be unattended.
    """
    slots, place = Slots(state), str(path.absolute())
    choice = slots.read_choice()
    is_usual = choice is not None and choice.named_path == place
    Mailbox(slots).clear()  # a request that outlived the last daemon may be what killed it
    try:
        bundle = Bundle(path)
    except BundleError as error:
        if not (choice and is_usual):
            raise
        vitals.report("bundle", f"Serving the stored model, as the named bundle is unusable. {error}")
        journal = Recorder(state, None)
        engine = Engine(config, slots, choice, journal, vitals)
    else:
        is_first = not (state / JOURNAL).exists()
        journal = Recorder(state, Signature.of(bundle.task))
        require_signature(bundle, journal.signature, state)
        slot = slot_name(bundle.manifest)
        choice = choice or Choice(active=slot, named="", named_path=place)
        engine = Engine(config, slots, choice, journal, vitals)
        try:
            _adopt(engine, bundle, slot, place)
        except KanfifError as error:
            if not is_usual:
                _prune(slots, slots.read_choice())
                if is_first:  # or a mistaken first command would tie the folder to its task
                    journal.close()
                    journal.path.unlink()
                raise
            vitals.report("bundle", f"Serving the stored model, as the named bundle is unusable. {error}")
    engine.start()
    _prune(slots, engine.choice)
    if engine.choice.active != engine.choice.named:
        _log.info("The model is the one that an earlier update or revert chose, not %s.", path)
    return engine, journal


def _adopt(engine: Engine, bundle: Bundle, slot: str, place: str) -> None:
    def naming(choice: Choice, slot: str) -> Choice:
        return choice.model_copy(update={"named": slot, "named_path": place})

    def switching(choice: Choice, slot: str) -> Choice:
        return naming(choice if slot == choice.active else choice.switched_to(slot), slot)

    if slot == engine.choice.named:
        engine.choose(naming(engine.choice, slot))
        return
    engine.slots.stage(bundle)
    engine.slots.require_room([slot, engine.choice.active], engine.config.storage)
    engine.install(Worker(engine.slots, slot, engine.config.device, engine.config), switching)


def _prune(slots: Slots, choice: Choice | None) -> None:
    if not is_locked(slots.folder.parent / UPDATE_LOCK):  # or its slot would go too
        slots.prune(choice)
