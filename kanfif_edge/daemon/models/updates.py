"""`update`: checks a model, stages it, shows how far it is from the current one, and has it switched to."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from kanfif_edge.daemon.config import MB, Config
from kanfif_edge.daemon.journal import Event, JournalError
from kanfif_edge.daemon.models.change import measure_change
from kanfif_edge.daemon.models.choice import path_text
from kanfif_edge.daemon.models.commands import Console, Request, console
from kanfif_edge.daemon.models.offers import Offer, open_offer
from kanfif_edge.daemon.report import read_report
from kanfif_edge.errors import BundleError, CheckError, DeviceError, InputError, KanfifError
from kanfif_edge.report.text import printable

_log = logging.getLogger(__name__)


def update(path: Path, state: Path, config: Config, accept_change: bool = False) -> Offer:
    """Returns once the model is the state folder's choice. Raises CheckError if it fails its proof."""
    unchanged = f"{path} was not taken, and the model is unchanged."
    with console(state, config) as ground:
        store, choice = ground.store, ground.choice
        try:
            offer = open_offer(path)
            offer.require_trusted(choice.trusted_keys, store.describe(choice.active))
            offer.require_kind(ground.journal.signature, state)
            origin = "BUNDLE" if offer.head else path_text(path)  # remedies' commands take a folder
            _require_room(ground, offer, unchanged)
            store.stage(offer)
            if offer.model_id != choice.active:
                objection = store.as_named(_objection(ground, offer, accept_change), offer.model_id, origin)
                if objection:
                    raise CheckError(f"{unchanged} {objection}")
        except KanfifError as error:
            with suppress(JournalError):
                event = Event.now("warning", "update", printable(f"Refused the update. {error}"))
                ground.journal.record(events=[event])
            store.prune(ground.choice)
            raise
        refusal = ground.send(Request("update", offer.model_id, origin))
        if ground.choice.active != offer.model_id:
            raise CheckError(f"{unchanged} {refusal}")
    return offer


def _require_room(ground: Console, offer: Offer, unchanged: str) -> None:
    """Keeps a pack that is too large from being unpacked. Only a running daemon knows its quota."""
    status = read_report(ground.state, 0).status if offer.head else None
    if status:
        try:
            kept = {ground.choice.active} - {offer.model_id}
            ground.store.require_room(kept, status.quota_bytes / MB, offer.head)
        except InputError as error:
            raise CheckError(f"{unchanged} {error}") from None


def _objection(ground: Console, offer: Offer, accept_change: bool) -> str:
    """Shows the change, and returns any reason to stop."""
    store = ground.store
    if ground.has_daemon:
        ground.send(Request("save"))
    try:
        current = store.open(ground.choice.active)
    except BundleError:
        _log.warning("The current model is damaged, so the new one cannot be compared with it.")
        return ""
    try:
        lines, large = measure_change(current, store.open(offer.model_id), store.folder)
    except DeviceError as error:
        return str(error)
    for line in lines:
        _log.info("%s", printable(line))
    if large and not accept_change:
        return f"It is a large change: {'; '.join(large)}. If that is meant, add --accept-change."
    return ""
