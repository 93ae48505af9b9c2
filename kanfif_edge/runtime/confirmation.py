"""For commands: holds back a chip's results until a later known answer has shown that it still works."""

from __future__ import annotations

import logging
from itertools import islice, takewhile
from typing import Any, Callable, Iterable, Iterator, Sequence

from kanfif_edge.errors import InputError, KanfifError
from kanfif_edge.runtime.known_answers import WrongAnswers
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Arrays, Prediction

log = logging.getLogger(__name__)

Reader = Callable[[], Arrays]

MOST_DEVICE_FAILURES = 3  # in a row; each may cost a time-out and a restart
_GROUP = 64  # entries that one known answer confirms


def is_device_failure(outcome: object) -> bool:
    return isinstance(outcome, KanfifError) and not isinstance(outcome, InputError)


def confirmed_outcomes(model: Model, readers: Iterable[Reader]) -> Iterator[Prediction | Exception]:
    """`model.map(readers, return_exceptions=True)`, with each of a chip's predictions confirmed.

    What a worker computed and could not confirm is read and computed again. When that keeps happening,
    those entries get the error, and the outcomes end early.
    """
    if not model.queue.device.is_chip:
        yield from model.map(readers, return_exceptions=True)
        return
    source, losses = iter(readers), 0
    pending: list[Any] = []  # readers; one whose own call failed has given way to its error
    while True:
        pending += islice(source, _GROUP - len(pending))
        if not pending:
            return
        group = list(takewhile(callable, pending))
        if not group:
            yield pending.pop(0)
            continue
        try:
            outcomes = _run_group(model, group)
        except KanfifError as error:
            losses += 1
            if losses == MOST_DEVICE_FAILURES:
                yield from [error] * len(group)
                return
            log.warning("Computing the last %d again. %s", len(group), error)
            continue
        if is_device_failure(outcomes[-1]):
            pending[: len(outcomes)] = [
                outcome if outcome is outcomes[-1] else reader for reader, outcome in zip(group, outcomes)
            ]
        else:
            del pending[: len(group)]
            losses = 0
            yield from outcomes


def _run_group(model: Model, group: Sequence[Reader]) -> list[Prediction | Exception]:
    """Every outcome, confirmed; or those up to the end of a call that failed, which are not."""
    session = model.queue.session()
    outcomes: list[Prediction | Exception] = []
    for outcome in model.map(group, return_exceptions=True):
        if outcomes and is_device_failure(outcomes[-1]) and outcome is not outcomes[-1]:
            break  # the entries of one call share its error
        if isinstance(outcome, WrongAnswers):
            raise outcome
        outcomes.append(outcome)
    if not is_device_failure(outcomes[-1]):
        model.queue.confirm(session)
    return outcomes
