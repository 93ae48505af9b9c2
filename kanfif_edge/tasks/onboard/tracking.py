"""Joins a frame's estimate with its storm's earlier ones and with late bulletins.

The wind's cube root is a Gaussian process in time. A frame measures it with errors that last for hours, and a
bulletin measures it closely but late, so a bulletin also shows how far off the frames are.
"""

from __future__ import annotations

import math
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple, Sequence, Tuple

import numpy as np
from pydantic import Field, PositiveFloat

from kanfif_edge.files.settings import Settings

DISAGREES, IGNORED = "bulletin_disagrees", "bulletin_ignored"
MOST_BULLETINS = 4
MEMORY_HOURS = 60

_STEP_HOURS = 2
_NODES = MEMORY_HOURS // _STEP_HOURS
_NODE_HOURS = -_STEP_HOURS * np.arange(_NODES, dtype=float)
_NO_WEIGHT = 1e-9
EPOCH = datetime(2000, 1, 1)
_WEAKEST_KT, _STRONGEST_KT = 10.0, 220.0
_USUAL_KT = 55.0
_SIGMAS_OF_80_PERCENT = 1.2816
# A bulletin's miss is its distance from what everything else says, and its pull is how far it moves the wind.
_IGNORED_MISS_KT, _IGNORED_MISS_SIGMAS = 17.0, 3.5
_FLAGGED_MISS_KT, _FLAGGED_PULL_KT = 15.0, 20.0


def _level(wind_kt: Any) -> Any:
    """The scale on which strong and weak storms change and are misjudged by like amounts. 55 kt is 0."""
    return 3 * (wind_kt / _USUAL_KT) ** (1 / 3) - 3


_LEVELS = _level(_WEAKEST_KT), _level(_STRONGEST_KT)


def _kt(level: Any) -> Any:
    return _USUAL_KT * (1 + np.minimum(np.maximum(level, _LEVELS[0]), _LEVELS[1]) / 3) ** 3


class Tracking(Settings):
    """The process's constants. Spreads are in levels: at 55 kt, 0.1 is 5.5 kt.

    The defaults were fitted to the shipped network's estimates for storms that it had not seen.
    """

    wind_spread: PositiveFloat = 0.621
    wind_hours: PositiveFloat = 43
    quick_spread: PositiveFloat = 0.0906  # a smaller, faster change on top of that
    quick_hours: PositiveFloat = 13.1
    frame_lead_hours: float = 7.19  # clouds change before the wind does
    frame_gain: PositiveFloat = 0.877
    frame_offset: float = 0.0314
    trend_weight: float = 0.675
    frame_noise: PositiveFloat = 0.0433
    frame_drift: PositiveFloat = 0.164
    drift_hours: PositiveFloat = 8.3
    storm_bias: PositiveFloat = 0.0596
    bulletin_noise: PositiveFloat = 0.0404
    width_power: float = Field(default=-0.17, ge=-2, le=2)  # how the interval's width changes with the wind


class Sighting(NamedTuple):
    """What the network made of one frame."""

    time: datetime
    wind_kt: float
    trend_kt: float

    def features(self) -> tuple[float, float]:
        wind = min(max(self.wind_kt, _WEAKEST_KT), _STRONGEST_KT)
        return _level(wind), _level(min(max(wind + self.trend_kt, _WEAKEST_KT), _STRONGEST_KT)) - _level(wind)


class Estimate(NamedTuple):
    wind_kt: float
    wind_low_kt: float
    wind_high_kt: float
    flags: Tuple[str, ...] = ()


class Memory(NamedTuple):
    """All that a storm carries between frames: 90 sums, at even times over its last 60 hours.

    A frame is shared between the two times around it, so neither jitter nor the order of arrival matters.
    """

    hours: float = -1e12  # the latest frame's time
    sums: np.ndarray = np.zeros((_NODES, 3))  # of weights, and of the weighted features

    def with_sighting(self, sighting: Sighting) -> Memory:
        hours = epoch_hours(sighting.time)
        latest = max(self.hours, hours)
        sums, row = self._seen_at(latest), _step(latest) - _step(hours)
        share, rows = hours / _STEP_HOURS % 1, sums[row : row + 2]
        rows += np.outer((share, 1 - share), (1, *sighting.features()))[: len(rows)]
        return Memory(latest, sums)

    def before(self, hours: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's time from `hours`, and its sums."""
        sums = self._seen_at(hours)
        if hours < self.hours:
            sums[:2] = 0  # a late frame: later ones have a share in the rows around it
        return _NODE_HOURS + ((_step(hours) + 1) * _STEP_HOURS - hours), sums

    def _seen_at(self, hours: float) -> np.ndarray:
        """The sums, from the first even time after `hours` backwards."""
        shift = min(max(_step(hours) - _step(self.hours), -_NODES), _NODES)
        sums = np.zeros((_NODES, 3))
        if shift >= 0:
            sums[shift:] = self.sums[: _NODES - shift]
        else:
            sums[: _NODES + shift] = self.sums[-shift:]
        return sums


def _step(hours: float) -> int:
    return int(hours // _STEP_HOURS)


def epoch_hours(time: datetime) -> float:
    """Hours since EPOCH. A time with no zone is in UTC."""
    if time.tzinfo:
        time = time.astimezone(timezone.utc).replace(tzinfo=None)
    return (time - EPOCH) / timedelta(hours=1)


def estimate(
    tracking: Tracking, sighting: Sighting, memory: Memory, bulletins: Sequence[tuple[datetime, float]] = ()
) -> Estimate:
    """The wind at a frame's time, given the `memory` of earlier frames and the times and winds received."""
    now = epoch_hours(sighting.time)
    lags, sums = memory.before(now)
    kept = sums[:, 0] > _NO_WEIGHT
    weights = np.append(sums[kept, 0], 1)
    features = np.concatenate([sums[kept, 1:] / sums[kept, :1], [sighting.features()]])
    reports = sorted(bulletins)[-MOST_BULLETINS:]
    process = _Process(tracking, np.append(lags[kept], 0), weights, features, now, reports)
    flags: tuple[str, ...] = ()
    while True:
        precision = np.linalg.inv(process.covariance)
        scores = precision @ process.values
        misses_kt, sigmas = process.misses(precision, scores)
        suspects = np.where(misses_kt > _IGNORED_MISS_KT, sigmas, 0)
        if not suspects.size or suspects.max() <= _IGNORED_MISS_SIGMAS:
            break
        process.leave_out(int(suspects.argmax()))
        flags = (IGNORED,)
    level = process.with_now @ scores
    wind = float(_kt(level))
    if misses_kt.size and (
        misses_kt.max() > _FLAGGED_MISS_KT or abs(wind - process.from_frames()) > _FLAGGED_PULL_KT
    ):
        flags += (DISAGREES,)
    variance = max(process.variance - process.with_now @ precision @ process.with_now, 0)
    half = _SIGMAS_OF_80_PERCENT * math.sqrt(variance) * process.widening(wind)
    low, high = _kt(np.array([level - half, level + half])).tolist()
    return Estimate(wind, low, high, flags)


class LoneFrames:
    """`estimate` for many frames that have no past and no bulletin, from a table of it."""

    def __init__(self, tracking: Tracking) -> None:
        self._weights, self._grid = (1, tracking.trend_weight), np.linspace(*_LEVELS, 100)
        lone = (Sighting(EPOCH, wind, 0) for wind in _kt(self._grid).tolist())
        self._levels = _level(np.array([estimate(tracking, each, Memory())[:3] for each in lone])).T

    def winds(self, sighted: np.ndarray) -> np.ndarray:
        """(3, N) from the network's wind and trend, (N, 2)."""
        features = np.reshape([Sighting(EPOCH, *row).features() for row in sighted.tolist()], (-1, 2))
        return _kt([np.interp(features @ self._weights, self._grid, levels) for levels in self._levels])


def _smooth(apart: np.ndarray, spread: float, hours: float) -> np.ndarray:
    """Matern's covariance of order 3/2: that of a quantity whose rate of change wanders."""
    scaled = apart / hours
    return spread**2 * (1 + scaled) * np.exp(-scaled)


class _Process:
    """The measurements, frames first, with their covariance among themselves and with the wind now."""

    def __init__(
        self,
        tracking: Tracking,
        lags: np.ndarray,
        weights: np.ndarray,
        features: np.ndarray,
        now: float,
        reports: Sequence[tuple[datetime, float]],
    ) -> None:
        self._frames, self._width_power, frames = len(lags), tracking.width_power, slice(0, len(lags))
        framed = np.minimum(np.maximum(features @ (1, tracking.trend_weight), _LEVELS[0]), _LEVELS[1])
        self.values = np.append(framed - tracking.frame_offset, [_level(wind) for _, wind in reports])
        times = np.append(
            lags + tracking.frame_lead_hours, [*(epoch_hours(time) - now for time, _ in reports), 0]
        )
        apart = np.abs(times[:, None] - times)
        joint = _smooth(apart, tracking.wind_spread, tracking.wind_hours)
        joint += _smooth(apart, tracking.quick_spread, tracking.quick_hours)
        joint[frames] *= tracking.frame_gain
        joint[:, frames] *= tracking.frame_gain
        drift = tracking.frame_drift**2 * np.exp(apart[frames, frames] / -tracking.drift_hours)
        joint[frames, frames] += drift + tracking.storm_bias**2
        # Frames minutes apart share their errors, so more than one an hour adds no certainty.
        noise = np.full(len(self.values), tracking.bulletin_noise**2)
        noise[frames] = tracking.frame_noise**2 / np.minimum(weights, _STEP_HOURS)
        self.covariance = joint[:-1, :-1] + np.diag(noise)
        self.with_now, self.variance = joint[-1, :-1], joint[-1, -1]

    def misses(self, precision: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each bulletin is from what everything else says of its time: in knots, and in sigmas."""
        reports = slice(self._frames, None)
        own = precision.diagonal()[reports]
        excess = scores[reports] / own
        expected = _kt(self.values[reports] - excess)
        return abs(_kt(self.values[reports]) - expected), abs(excess) * own**0.5 / self.widening(expected)

    def widening(self, wind_kt: Any) -> Any:
        """What the process's own uncertainty must be multiplied by, at this wind."""
        return (wind_kt / _USUAL_KT) ** self._width_power

    def leave_out(self, report: int) -> None:
        kept = np.arange(len(self.values)) != self._frames + report
        self.values, self.with_now = self.values[kept], self.with_now[kept]
        self.covariance = self.covariance[np.ix_(kept, kept)]

    def from_frames(self) -> float:
        frames = slice(0, self._frames)
        return _kt(
            self.with_now[frames] @ np.linalg.solve(self.covariance[frames, frames], self.values[frames])
        )
