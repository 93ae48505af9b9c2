"""The ground's commands. A running daemon carries one out; with none, the command's own process does."""

from __future__ import annotations

import json
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from kanfif_edge.daemon.config import Config, read_config
from kanfif_edge.daemon.inbox.quota import drop_ballast
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.models.choice import Choice
from kanfif_edge.daemon.models.keeper import report_if_synthetic
from kanfif_edge.daemon.models.store import ModelStore
from kanfif_edge.daemon.records import Records
from kanfif_edge.daemon.state import DAEMON_LOCK, UPDATE_LOCK, is_locked, locked, remove, require_owner
from kanfif_edge.daemon.status import PAST_KINDS, Health, Problem
from kanfif_edge.errors import BundleError, CheckError, DeviceError, InputError, KanfifError
from kanfif_edge.files.atomic import atomic_file

Edit = Callable[[Choice], Choice]

_PATIENCE_SECONDS = 600
_PAUSED = Problem(
    "paused", "", "The inbox is paused, so files stay in it.", "Run `kanfif-edge resume` to take them."
)


class Request(NamedTuple):
    action: str  # update, rollback, pause, resume or dismiss; or "save", for the recent inputs
    model_id: str = ""  # the stored model to change to
    origin: str = ""  # what messages call that model


def _carry_out(
    request: Request, store: ModelStore, choice: Choice, change: Callable[[Edit], None], health: Health
) -> None:
    """`change` edits the choice, once it has proved any model that this puts in service."""
    action, model_id, _ = request
    if action in ("pause", "resume"):
        change(lambda now: now.but(paused=action == "pause"))
        health.event(action, f"{action.capitalize()}d by command.")
        report_pause(action == "pause", health)
    elif action == "dismiss":
        health.event(action, "Past problems were dismissed by command.")
        for kind in PAST_KINDS:
            health.replace(kind, [])
    elif action in ("update", "rollback") and model_id != choice.active:
        offer, current = store.describe(model_id), store.describe(choice.active)
        if offer is None or (action == "rollback" and model_id != choice.previous):
            raise BundleError("That model is no longer stored whole. Send it with `kanfif-edge update`.")
        if action == "update":
            offer.require_trusted(choice.trusted_keys, current)
            change(lambda now: now.switched_to(model_id))
        else:
            with suppress(BundleError, OSError):  # one intact copy will do
                store.repair(model_id, choice.named_folder)
            change(lambda now: now.reverted_to(model_id))
        old, new = (each.manifest.model_hash[:12] if each else "a lost one" for each in (current, offer))
        health.count("updates")
        health.event(action, f"The {action} changed the model from {old} to {new}.")
        report_if_synthetic(offer.manifest, health)
        health.replace("revert", [])
        health.resolve("bundle")


def report_pause(is_paused: bool, health: Health) -> None:
    health.replace("paused", [_PAUSED] if is_paused else [])


class Mailbox:
    """Passes commands to the daemon as files, so that only who may write to the state folder can give one."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._request, self._reply = store.folder / "request", store.folder / "reply"

    def ask(self, request: Request) -> str:
        """Waits for the daemon to act. Returns its reason if it refused, and otherwise nothing."""
        remove(self._reply)
        with atomic_file(self._request) as draft:
            draft.write_text(json.dumps(request))
        self.wait_until_empty()
        try:
            return json.loads(self._reply.read_bytes())
        except (OSError, ValueError):
            return "The daemon stopped, or its disk is full. See `kanfif-edge status`, and try again."

    def wait_until_empty(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._request.exists() and is_locked(self._store.folder.parent / DAEMON_LOCK):
            if time.monotonic() > deadline:
                self.clear()
                raise DeviceError(f"The daemon has not answered in {_PATIENCE_SECONDS} s. Restart it.")
            time.sleep(0.05)

    def serve(self, carry_out: Callable[[Request], str]) -> None:
        if not self._request.exists():
            return
        try:
            try:
                action, model_id, origin = map(str, json.loads(self._request.read_bytes()))
            except (ValueError, TypeError, RecursionError):
                refusal = "The request was damaged. Run the command again."
            else:
                refusal = carry_out(Request(action, Path(model_id).name, origin))
            self._reply.write_text(json.dumps(refusal))
        finally:
            self.clear()

    def clear(self) -> None:
        remove(self._request)


def try_request(
    request: Request, store: ModelStore, choice: Choice, change: Callable[[Edit], None], health: Health
) -> str:
    """Carries the request out. If that fails, records why and returns the reason; otherwise nothing."""
    try:
        _carry_out(request, store, choice, change, health)
    except (KanfifError, OSError) as error:
        cause = f"{error.strerror}. Check the disk." if isinstance(error, OSError) else str(error)
        if request.action == "update":
            cause = store.as_named(cause, request.model_id, request.origin)
        health.event(request.action, f"Refused the {request.action}. {cause}", "warning")
        return cause
    return ""


class Console:
    """A command's hold on a state folder. Get one from `console`."""

    def __init__(self, state: Path, journal: Journal, config: Config) -> None:
        self.state, self.journal, self.store, self._config = state, journal, ModelStore(state), config
        self._mailbox = Mailbox(self.store)
        self._mailbox.wait_until_empty()  # a killed command's request may still be under way

    @property
    def choice(self) -> Choice:
        choice = self.store.read_choice()
        if choice is None:
            raise InputError(f"{self.store.folder} records no model. Start `kanfif-edge serve` first.")
        return choice

    @property
    def has_daemon(self) -> bool:
        return is_locked(self.state / DAEMON_LOCK)

    def send(self, request: Request) -> str:
        """Returns the reason for a refusal. A daemon that dies may have acted first, so see `choice` too."""
        if self.has_daemon:
            return self._mailbox.ask(request)
        with locked(self.state / DAEMON_LOCK, "A daemon has just started. Run the command again."):
            health = Health()
            records = Records(self.journal, health)
            try:
                return try_request(request, self.store, self.choice, self._change_here, health)
            finally:
                records.save(at_once=True)
                self.store.prune(self.choice)

    def _change_here(self, edit: Edit) -> None:
        old, config = self.choice, self._config
        new = edit(old)
        if new.active != old.active:
            self.store.load(new.active, config.device, config, new.keys_for(new.active)).model.close()
        self.store.write_choice(new)


@contextmanager
def console(state: Path, config: Config | None = None) -> Iterator[Console]:
    """`config` says where to prove a model while no daemon runs."""
    require_owner(state)
    if Journal.exists(state):
        drop_ballast(state)  # so that a full disk does not cut off the ground
    refusal = f"Another update or command is under way in {state}. Wait for it to finish."
    with Journal(state, "rw") as journal, locked(state / UPDATE_LOCK, refusal):
        try:
            yield Console(state, journal, config or read_config(None, {}))
        except OSError as error:
            raise InputError(f"Cannot write in {state}: {error.strerror}. Check the disk there.") from None


def rollback(state: Path, config: Config) -> str:
    """Returns to the previous model, and gives its hash. The one that leaves is removed."""
    with console(state, config) as ground:
        previous = ground.choice.previous
        if previous is None:
            raise InputError(
                f"{state} holds no previous model: there has been no update since the first start or the "
                "last rollback. Send a model with `kanfif-edge update`."
            )
        refusal, offer = ground.send(Request("rollback", previous)), ground.store.describe(previous)
        if ground.choice.active != previous or offer is None:
            raise CheckError(f"The previous model was not taken, and the model is unchanged. {refusal}")
        return offer.manifest.model_hash


def set_paused(state: Path, is_paused: bool) -> None:
    with console(state) as ground:
        refusal = ground.send(Request("pause" if is_paused else "resume"))
        if ground.choice.paused != is_paused:
            raise CheckError(f"Nothing has changed. {refusal}")


def dismiss(state: Path) -> None:
    with console(state) as ground:
        refusal = ground.send(Request("dismiss"))
        if refusal:
            raise CheckError(refusal)
