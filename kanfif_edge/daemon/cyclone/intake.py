"""Forms cyclones' windows from observations that arrive in any order, and keeps their results up to date."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from kanfif_edge.daemon.config import InboxConfig
from kanfif_edge.daemon.cyclone.series import Series, Surveyor, key_of, place, window_at
from kanfif_edge.daemon.inbox.intake import Intake, Survey
from kanfif_edge.daemon.inbox.transaction import HISTORY_REVISED, WITHDRAWN, Transaction, checksum_of
from kanfif_edge.daemon.journal import REVISED, Key, Receipt, Recorder, encode_key
from kanfif_edge.daemon.state import QUARANTINE, RECENT, WAITING
from kanfif_edge.errors import InputError
from kanfif_edge.files.names import name_of, named
from kanfif_edge.files.settings import read_json
from kanfif_edge.tasks.cyclone.history import History, Row, distance_km, is_within_reach
from kanfif_edge.tasks.cyclone.kelvin import differ, refuse_scaled
from kanfif_edge.tasks.cyclone.layout import STEPS, TRACK_FEATURES, VAPOUR_CHANNEL, WINDOW_CHANNEL
from kanfif_edge.tasks.cyclone.observation import (
    SUFFIXES,
    Observation,
    read_image,
    read_observation,
    window_inputs,
)
from kanfif_edge.tasks.cyclone.quality import FLAGS as DAMAGE_FLAGS
from kanfif_edge.tasks.cyclone.quality import judge
from kanfif_edge.tasks.cyclone.task import CycloneTask
from kanfif_edge.tasks.cyclone.windows import read_checked
from kanfif_edge.tasks.description import DESCRIPTION, Description, read_description


class StormIntake(Intake):
    suffixes = SUFFIXES

    def __init__(self, journal: Recorder, config: InboxConfig) -> None:
        super().__init__(journal, config)
        self._waiting, self._recent = journal.path.with_name(WAITING), journal.path.with_name(RECENT)
        self._quarantine = journal.path.with_name(QUARANTINE)
        self._surveyor = Surveyor(journal, self._waiting)

    def order(self, path: Path) -> str:
        """Oldest first, so that a backlog's observations need not wait for each other."""
        return read_observation(path).time.isoformat()

    def take(self, path: Path, transaction: Transaction) -> str | None:
        try:
            storm, time, track, *_ = _read(path)
        except InputError:
            read_image(path)  # its fault comes first, since no new name would mend that
            raise
        time, series = place(storm, time, transaction)
        key, name, is_waiting = key_of(storm, time), name_of(path), path.parent == self._waiting
        image = _image_of(path, transaction)
        if not is_waiting:
            self._require_own_scale(path.parent, image, transaction)
        known, checksum = series.get(time), checksum_of([image])
        receipt = Receipt(name, track, checksum, None, transaction.model_hash)
        is_same = known is not None and known.checksum == checksum and _are_alike(known.history, track)
        if known and not is_same:
            if is_waiting:
                _require_replaced(name, track, known)
                return None
            _require_same_storm(time, track, series)
            if known.checksum not in (None, checksum):
                self._require_no_worse(key, image, known)
            transaction.note_revision(name, known)
        spare = _stored_name(key, checksum) + path.suffix.lower()
        transaction.kept[path] = spare
        if is_same and transaction.is_repeat(key, checksum, key):
            return None

        flags: tuple[str, ...] = ()
        was_computed = known is not None and bool(known.model) and not known.held
        if known and is_waiting:
            receipt = receipt._replace(name=known.name)
        elif known and was_computed and (not is_same or known.model != transaction.model_hash):
            flags = (REVISED,)
        # A newcomer waits a moment before a gap is bridged, since what it lacks may be on its way.
        window = window_at(time, {**series, time: receipt}, bridge=is_waiting or was_computed)
        if window.rows:
            _add_job(key, window, image, flags, transaction)
        elif known and is_same and known.held and self._stays(known.held, name, is_waiting):
            return name if is_waiting and known.held == name else None
        else:
            transaction.task.encode(window_inputs([track] * STEPS, image))  # to refuse a bad image now
            # An .npy's name is its data. Any two .npz files may share a name.
            receipt = receipt._replace(held=name if is_waiting or spare.endswith(".npy") else spare)
            if was_computed:
                transaction.outdate(key, WITHDRAWN)
        if known and known.held and known.held != (name if is_waiting else receipt.held):
            transaction.due.append(known.held)
        self._enter(storm, time, receipt, series, transaction)
        return receipt.held

    def salvage(self, path: Path, transaction: Transaction, was_waiting: bool) -> None:
        """As in `predict`, the track values are history even where the image is of no use."""
        with suppress(InputError):
            storm, time, track, *_ = _read(path)
            time, series = place(storm, time, transaction)
            known, name = series.get(time), name_of(path)
            if known is None:
                self._enter(storm, time, Receipt(name, track, None), series, transaction)
            elif was_waiting and known.held == name:
                transaction.receipts[key_of(storm, time)] = known._replace(held=None, model="")

    def survey(self) -> Survey:
        return self._surveyor.survey()

    def must_wait(self, path: Path) -> bool:
        storm, time, *_ = read_observation(path)
        time, series = place(storm, time, self._journal)
        return time in series and series[time].held == name_of(path) and not window_at(time, series).rows

    def _require_own_scale(self, inbox: Path, image: np.ndarray, transaction: Transaction) -> None:
        """Refuses an image in 0..1 whose dataset's kelvin limits are not the model's, as `predict` does."""
        assert isinstance(transaction.task, CycloneTask)
        description = self._description(inbox)
        if description and differ(description.kelvin, transaction.task.ranges.kelvin):
            try:
                refuse_scaled(image)
            except InputError as error:
                other = f"If it is from elsewhere, remove {DESCRIPTION} from the inbox and quarantine/."
                raise InputError(f"{error} {other}") from None

    def _description(self, inbox: Path) -> Description | None:
        """The last dataset.json to have come. It is soon quarantined, and its images may take longer."""
        if (inbox / DESCRIPTION).exists():
            return read_description(inbox)
        if (self._quarantine / DESCRIPTION).exists():  # later ones have a prefix
            with suppress(InputError, OSError, ValueError):
                last = max(self._quarantine.glob(f"*{DESCRIPTION}"), key=lambda path: path.stat().st_ctime_ns)
                return read_json(last, Description)
        return None

    def _require_no_worse(self, key: Key, image: np.ndarray, known: Receipt) -> None:
        """Refuses a damaged picture in place of a sound one: a half-written copy may be taken last."""
        damage, earlier = judge(image, WINDOW_CHANNEL, vapour=VAPOUR_CHANNEL), self._journal.result(key)
        if damage and not (earlier and set(earlier.flags).intersection(DAMAGE_FLAGS)):
            raise InputError(
                f"Its picture is damaged ({', '.join(damage)}), so it does not replace {known.name}, "
                "which has the same storm and time. To correct that file, send a sound picture."
            )

    def _stays(self, held: str, name: str, is_waiting: bool) -> bool:
        """Whether the waiting file `held` makes one with the same values needless."""
        return (is_waiting or held != name) and named(self._waiting, held).exists()

    def _enter(
        self, storm: str, time: datetime, receipt: Receipt, before: Series, transaction: Transaction
    ) -> None:
        """Adds an observation to the history, and follows that through to the later ones."""
        transaction.receipts[key_of(storm, time)] = receipt
        known, after = before.get(time), {**before, time: receipt}
        is_sound = receipt.checksum is not None
        if known and _are_alike(known.history, receipt.history) and (known.checksum is not None) == is_sound:
            return
        for when, later in before.items():
            if when <= time or later.checksum is None:
                continue
            if later.held:
                transaction.due += [later.held] * bool(window_at(when, after).rows)
                continue
            old, new = window_at(when, before, bridge=True), window_at(when, after, bridge=True)
            if old.flags != new.flags or not _are_alike(old.rows, new.rows):
                self._compute_again(key_of(storm, when), later, new, transaction)

    def _compute_again(self, key: Key, receipt: Receipt, window: History, transaction: Transaction) -> None:
        """From its file in recent/. Without that, or without a window, its result is flagged."""
        for suffix in SUFFIXES if window.rows else ():
            with suppress(InputError):
                image = _image_of(self._recent / (_stored_name(key, receipt.checksum) + suffix), transaction)
                if checksum_of([image]) == receipt.checksum:
                    _add_job(key, window, image, (REVISED,), transaction)
                    transaction.receipts[key] = receipt._replace(model=transaction.model_hash)
                    return
        transaction.outdate(key, HISTORY_REVISED)


def _read(path: Path) -> Observation:
    observation = read_checked(path)
    if observation.rotation:
        raise InputError(
            f"It is a rotated copy ({observation.rotation}), and a storm has one result at each time. "
            "Send the original, or run `kanfif-edge predict` on it."
        )
    return observation


def _image_of(path: Path, transaction: Transaction) -> np.ndarray:
    """As float32, so that it is converted only once."""
    inputs = window_inputs([[0] * len(TRACK_FEATURES)] * STEPS, read_image(path))
    return transaction.task.checked(inputs)[1][0]


def _add_job(
    key: Key, window: History, image: np.ndarray, flags: tuple[str, ...], transaction: Transaction
) -> None:
    context = dict(zip(TRACK_FEATURES, window.rows[-1]))
    transaction.add_job([key], window_inputs(window.rows, image), window.flags + flags, context)


def _are_alike(one: object, other: object) -> bool:
    return one == other or np.array_equal(np.array(one, np.float32), np.array(other, np.float32))


def _stored_name(key: Key, checksum: int | None) -> str:
    return hashlib.sha256(f"{encode_key(key)}{checksum}".encode()).hexdigest()[:32]


def _require_same_storm(time: datetime, track: Row, series: Series) -> None:
    """A version that lies far from the earlier one corrects it only if it alone fits the storm's track."""
    known = series[time]

    def fits(row: Row) -> bool:
        others = ((when, other.history) for when, other in series.items() if when != time)
        return any(is_within_reach(row, other, time - when) for when, other in others)

    if known.checksum is None or is_within_reach(track, known.history, timedelta()):
        return
    if fits(known.history) or not fits(track):
        raise _namesake(track, known)


def _require_replaced(name: str, track: Row, known: Receipt) -> None:
    """A waiting file that is not its receipt's may be removed only if a later version has replaced it."""
    if known.held == name:
        raise InputError("It changed while it waited for its history. Send it again.")
    if not is_within_reach(track, known.history, timedelta()):
        raise _namesake(track, known)


def _namesake(track: Row, known: Receipt) -> InputError:
    return InputError(
        f"{known.name} has the same storm and time, {distance_km(track, known.history):,.0f} km away. "
        "Give each storm its own name or, if this corrects that position, send it after the next observation."
    )
