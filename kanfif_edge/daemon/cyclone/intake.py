"""Forms cyclones' 3-hourly windows from observations that arrive in any order."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Callable, Iterable, Optional

import numpy as np

from kanfif_edge.daemon.inbox.intake import Intake
from kanfif_edge.daemon.inbox.transaction import Transaction, checksum_of, conflict
from kanfif_edge.daemon.journal import Key, Receipt, encode_key
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.history import window_times
from kanfif_edge.tasks.cyclone.layout import STEP, STEPS, TRACK_FEATURES
from kanfif_edge.tasks.cyclone.observation import (
    SUFFIXES,
    Observation,
    read_image,
    read_observation,
    window_inputs,
)
from kanfif_edge.tasks.cyclone.windows import NEW_STORM_AFTER, read_checked
from kanfif_edge.tasks.times import format_time, parse_time

_Lookup = Callable[[Key], Optional[Receipt]]


class StormIntake(Intake):
    suffixes = SUFFIXES

    def order(self, path: Path) -> str:
        """Oldest first, so that a backlog's observations need not wait for each other."""
        try:
            return read_observation(path).time.isoformat()
        except InputError:
            return ""

    def take(self, path: Path, transaction: Transaction) -> str | None:
        observation = _read(path)
        key = _key(observation.storm, observation.time)
        known = transaction.receipt(key)
        if known and not _same_track(known, observation):
            raise conflict(key, known)
        history = _history(observation.storm, observation.time, transaction.receipt)
        inputs = window_inputs(
            [*(history or [observation.track] * (STEPS - 1)), observation.track], read_image(path)
        )
        checksum = checksum_of(transaction.task.checked(inputs)[1:])
        if transaction.is_repeat(key, checksum, key):
            return None
        held = None
        if history:
            transaction.add_job([key], inputs, (), dict(zip(TRACK_FEATURES, observation.track)))
        else:
            transaction.task.encode(inputs)  # a bad image is refused now, not when its history comes
            held = _waiting_name(path, key)
        if known and known.held not in (None, held):
            transaction.released.append(str(known.held))
        name = known.name if known and known.held else path.name
        transaction.receipts[key] = Receipt(name, observation.track, checksum, held)
        return held

    def salvage(self, path: Path, transaction: Transaction, was_waiting: bool) -> None:
        """As in `predict`, the track values are history even where the image is of no use."""
        with suppress(InputError):
            observation = _read(path)
            key = _key(observation.storm, observation.time)
            known = transaction.receipt(key)
            if known is None:
                transaction.receipts[key] = Receipt(path.name, observation.track, None)
            elif was_waiting and known.held == path.name:
                transaction.receipts[key] = known._replace(checksum=None, held=None)

    def unblocked_by(self, keys: Iterable[Key]) -> set[str]:
        later = {(storm, time + STEP * ahead) for storm, time in map(_moment, keys) for ahead in range(STEPS)}
        receipts = ((self._journal.receipt(_key(*moment)), moment) for moment in later)
        return {
            receipt.held
            for receipt, moment in receipts
            if receipt and receipt.held and _history(*moment, self._journal.receipt)
        }

    def openings(self) -> set[str]:
        return {name for name, key in self._journal.held().items() if self._opens_storm(*_moment(key))}

    def _opens_storm(self, storm: str, time: datetime) -> bool:
        """As in `predict`: it is in a whole window, with nothing of its storm in the month before that."""
        return any(
            not self._journal.has_receipt_between(
                _key(storm, start - NEW_STORM_AFTER), _key(storm, start - timedelta(seconds=1))
            )
            and all(self._journal.receipt(_key(storm, start + STEP * ahead)) for ahead in range(STEPS))
            for start in window_times(time)[1:]
        )

    def must_wait(self, path: Path) -> bool:
        try:
            storm, time, *_ = read_observation(path)
        except InputError:
            return False
        known = self._journal.receipt(_key(storm, time))
        return bool(known and known.held == path.name and not _history(storm, time, self._journal.receipt))


def _read(path: Path) -> Observation:
    observation = read_checked(path)
    if observation.rotation:
        raise InputError(
            f"It is a rotated copy ({observation.rotation}), and a storm has one result at each time. "
            "Send the original, or run `kanfif-edge predict` on it."
        )
    return observation


def _key(storm: str, time: datetime) -> Key:
    return storm, format_time(time)


def _moment(key: Key) -> tuple[str, datetime]:
    return key[0], parse_time(key[1])


def _history(storm: str, time: datetime, lookup: _Lookup) -> list[tuple[float, ...]] | None:
    """The earlier track rows of the window that ends at `time`, if all have come."""
    receipts = [lookup(_key(storm, earlier)) for earlier in window_times(time)[:-1]]
    tracks = [receipt.history for receipt in receipts if receipt]
    return tracks if len(tracks) == len(receipts) else None


def _same_track(known: Receipt, observation: Observation) -> bool:
    return np.array_equal(np.array(known.history, np.float32), np.array(observation.track, np.float32))


def _waiting_name(path: Path, key: Key) -> str:
    """An .npy's name is its data, and so is unique. Any two .npz files may share a name."""
    if path.name.lower().endswith(".npy"):
        return path.name
    return hashlib.sha256(encode_key(key).encode()).hexdigest()[:32] + ".npz"
