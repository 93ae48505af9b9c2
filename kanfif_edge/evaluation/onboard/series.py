"""A labelled storm as it would have unfolded on board: the bulletins that it gives, and the estimates."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from kanfif_edge.datasets.onboard import lives
from kanfif_edge.tasks.cyclone.history import NEW_STORM_AFTER
from kanfif_edge.tasks.onboard.bulletins import Bulletin, Bulletins
from kanfif_edge.tasks.onboard.frames import Frame
from kanfif_edge.tasks.onboard.tracking import EPOCH, Memory, Sighting, Tracking, epoch_hours, estimate
from kanfif_edge.tasks.times import format_time, parse_time

BULLETIN_HOURS, BULLETIN_STEP_KT = 6, 5

_HOUR = timedelta(hours=1)
_JITTER_HOURS = 0.25


def hours_of(times: Sequence[datetime]) -> np.ndarray:
    return np.array([epoch_hours(time) for time in times])


def storm_marks(frames: Sequence[Frame]) -> list[str]:
    """Each frame's storm, as a checkpoint records those that it learnt from."""
    return [f"{storm.name} {format_time(storm.start)}" for storm, at in lives(frames) for _ in at]


def was_learnt(frame: Frame, marks: Sequence[str]) -> bool:
    """Whether a storm of that name began within a month of the frame."""
    learnt = (mark.rpartition(" ") for mark in marks)
    return any(
        name.casefold() == frame.storm.casefold() and abs(frame.time - parse_time(start)) <= NEW_STORM_AFTER
        for name, _, start in learnt
    )


def bulletins_from(
    frames: Sequence[Frame], delay_hours: float, step_kt: float = BULLETIN_STEP_KT
) -> list[Bulletin]:
    """The true winds at 00, 06, 12 and 18 UTC, rounded as agencies round them, and received late."""
    bulletins = []
    labelled = [frame for frame in frames if "wind_kt" in frame.labels]
    for storm, at in lives(labelled):
        hours = hours_of([labelled[index].time for index in at])
        winds = [labelled[index].labels["wind_kt"] for index in at]
        first = np.ceil((hours[0] - _JITTER_HOURS) / BULLETIN_HOURS) * BULLETIN_HOURS
        for hour in np.arange(first, hours[-1] + _JITTER_HOURS, BULLETIN_HOURS).tolist():
            wind = max(step_kt, round(np.interp(hour, hours, winds) / step_kt) * step_kt)
            time = EPOCH + hour * _HOUR
            bulletins.append(Bulletin(storm.name, time, time + delay_hours * _HOUR, wind))
    return bulletins


class Case(NamedTuple):
    """All that is known when one frame is judged, and the truth."""

    sighting: Sighting
    memory: Memory
    reports: list[tuple[datetime, float]]
    true_kt: float


def cases_of(
    frames: Sequence[Frame], sighted: np.ndarray, bulletins: Sequence[Bulletin] = ()
) -> Iterator[Case]:
    """`sighted` holds the network's wind and trend for each frame."""
    received = Bulletins(bulletins)
    for _, at in lives(frames):
        memory = Memory()
        for index in at:
            frame = frames[index]
            sighting = Sighting(frame.time, *sighted[index, :2].tolist())
            reports = [(each.time, each.wind_kt or 0) for each in received.known_at(frame.storm, frame.time)]
            yield Case(sighting, memory, reports, frame.labels["wind_kt"])
            memory = memory.with_sighting(sighting)


def winds_of(tracking: Tracking, cases: Sequence[Case]) -> np.ndarray:
    """Each case's wind, then the two ends of its interval."""
    return np.array([estimate(tracking, *case[:3])[:3] for case in cases])
