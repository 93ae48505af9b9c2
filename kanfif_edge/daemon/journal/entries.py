"""What the journal holds, as the rest of the program sees it."""

from __future__ import annotations

import json
import time
from datetime import datetime
from typing import Any, Dict, Mapping, NamedTuple, Sequence, Tuple

from kanfif_edge.files.settings import Settings
from kanfif_edge.tasks.base import Task
from kanfif_edge.tasks.times import format_time

SUSPECT, REVISED = "suspect", "revised"

Key = Tuple[str, ...]


class Signature(Settings):
    """What every model of one state folder has in common. Shapes leave out the batch axis."""

    task: str
    key_columns: Tuple[str, ...]
    inputs: Dict[str, Tuple[int, ...]]
    outputs: Dict[str, Tuple[int, ...]]  # a result's, which a task may name as `recorded`

    @classmethod
    def of(cls, task: Task) -> Signature:
        outputs = dict(getattr(task, "recorded", task.outputs))
        return cls(task=task.name, key_columns=task.key_columns, inputs=dict(task.inputs), outputs=outputs)


class Result(NamedTuple):
    key: tuple[str, ...]  # the values of the signature's `key_columns`
    outputs: Mapping[str, Any]  # numbers, or nested lists of them
    flags: tuple[str, ...]
    model_hash: str
    device: str
    computed_at: str  # by the board's clock, which nothing relies on
    context: Mapping[str, Any] = {}  # numbers and words that the intake knew, such as a position
    sequence: int = 0  # rises from 1, with gaps; a result that changes takes a new one


class Receipt(NamedTuple):
    """What is remembered of an input once its file has left the inbox."""

    name: str  # the file's
    history: tuple[float, ...]  # values that later inputs need; the column is called `track`
    checksum: int | None  # of the bulk data; None if that was unusable or has been given up
    held: str | None = None  # the file's name in the waiting folder, while it lacks its history
    model: str = ""  # the hash of the model that computed it, where that is known


class Event(NamedTuple):
    time: str  # by the board's clock
    severity: str  # info, warning or error
    code: str  # one word for its kind
    text: str
    number: int = 0  # rises from 1

    @classmethod
    def now(cls, severity: str, code: str, text: str) -> Event:
        return cls(time_now(), severity, code, text)


def time_now() -> str:
    return format_time(datetime(*time.gmtime()[:6]))


def encode_key(key: Sequence[str]) -> str:
    return json.dumps(list(key))
