"""Joins a frame's estimate with its storm's earlier ones and with late bulletins.

The wind's logarithm is a Gaussian process in time. A frame measures it with errors that last for hours, and a
bulletin measures it closely but late, so a bulletin also shows how far off the frames are.
"""

from __future__ import annotations

import math
from datetime import datetime, timedelta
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
_EPOCH = datetime(2000, 1, 1)
_WEAKEST_KT, _STRONGEST_KT = 10.0, 220.0
_LOG_LIMITS = math.log(_WEAKEST_KT), math.log(_STRONGEST_KT)
_SIGMAS_OF_80_PERCENT = 1.2816
_MOST_MISS_KT, _MOST_MISS_SIGMAS, _MOST_PULL_KT = 22.0, 3.5, 20.0


class Tracking(Settings):
    """The process's constants. Spreads are of logarithms, so 0.1 is about 10%.

    The defaults were fitted to the shipped network's estimates for storms that it had not seen.
    """

    usual_kt: PositiveFloat = 61.9
    wind_spread: PositiveFloat = 0.495
    wind_hours: PositiveFloat = 38.6
    frame_lead_hours: float = 4.45  # clouds change before the wind does
    frame_gain: PositiveFloat = 0.862
    frame_offset: float = 0.0712
    trend_weight: float = 0.573
    frame_noise: PositiveFloat = 0.0877
    frame_drift: PositiveFloat = 0.152
    drift_hours: PositiveFloat = 5.28
    storm_bias: PositiveFloat = 0.0607
    bulletin_noise: PositiveFloat = 0.0607
    error_power: float = Field(default=-0.162, ge=-2, le=2)  # how a frame's errors change with the wind
    width_power: float = Field(default=-0.547, ge=-2, le=2)  # and how the interval's width does


class Sighting(NamedTuple):
    """What the network made of one frame."""

    time: datetime
    wind_kt: float
    trend_kt: float

    def features(self) -> tuple[float, float]:
        wind = min(max(self.wind_kt, _WEAKEST_KT), _STRONGEST_KT)
        return math.log(wind), min(max(self.trend_kt / wind, -1), 1)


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
        hours = _hours(sighting.time)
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


def _hours(time: datetime) -> float:
    return (time - _EPOCH) / timedelta(hours=1)


def estimate(
    tracking: Tracking, sighting: Sighting, memory: Memory, bulletins: Sequence[tuple[datetime, float]] = ()
) -> Estimate:
    """The wind at a frame's time, given the `memory` of earlier frames and the times and winds received."""
    now = _hours(sighting.time)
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
        suspects = np.where(misses_kt > _MOST_MISS_KT, sigmas, 0)
        if not suspects.size or suspects.max() <= _MOST_MISS_SIGMAS:
            break
        process.leave_out(int(suspects.argmax()))
        flags = (IGNORED,)
    wind = process.kt(process.with_now @ scores)
    if suspects.any() or (suspects.size and abs(wind - process.from_frames()) > _MOST_PULL_KT):
        flags += (DISAGREES,)
    variance = tracking.wind_spread**2 - process.with_now @ precision @ process.with_now
    spread = math.sqrt(max(variance, 0)) * process.widening(wind)
    factor = math.exp(_SIGMAS_OF_80_PERCENT * spread)
    return Estimate(wind, wind / factor, wind * factor, flags)


class LoneFrames:
    """`estimate` for many frames that have no past and no bulletin, from a table of it."""

    def __init__(self, tracking: Tracking) -> None:
        self._weights = (1, tracking.trend_weight)
        lone = [Sighting(_EPOCH, wind, 0) for wind in np.geomspace(_WEAKEST_KT, _STRONGEST_KT, 100).tolist()]
        self._grid = [each.features()[0] for each in lone]
        self._logs = np.log([estimate(tracking, each, Memory())[:3] for each in lone]).T

    def winds(self, sighted: np.ndarray) -> np.ndarray:
        """(3, N) from the network's wind and trend, (N, 2)."""
        features = np.reshape([Sighting(_EPOCH, *row).features() for row in sighted.tolist()], (-1, 2))
        return np.exp([np.interp(features @ self._weights, self._grid, logs) for logs in self._logs])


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
        self._usual, self._frames = math.log(tracking.usual_kt), len(lags)
        self._width_power, frames = tracking.width_power, slice(0, len(lags))
        framed = np.clip(features @ (1, tracking.trend_weight), *_LOG_LIMITS) - tracking.frame_offset
        self.values = np.append(framed, [math.log(wind) for _, wind in reports]) - self._usual
        times = np.append(lags + tracking.frame_lead_hours, [*(_hours(time) - now for time, _ in reports), 0])
        gains = np.full(len(times), tracking.wind_spread)
        gains[frames] *= tracking.frame_gain
        apart = np.abs(times[:, None] - times)
        scaled = apart / tracking.wind_hours
        joint = (1 + scaled) * np.exp(-scaled) * np.outer(gains, gains)
        drift = tracking.frame_drift**2 * np.exp(apart[frames, frames] / -tracking.drift_hours)
        sizes = np.exp(tracking.error_power * self.values[frames])
        joint[frames, frames] += (drift + tracking.storm_bias**2) * np.outer(sizes, sizes)
        # Frames minutes apart share their errors, so more than one an hour adds no certainty.
        noise = np.full(len(self.values), tracking.bulletin_noise**2)
        noise[frames] = (tracking.frame_noise * sizes) ** 2 / np.minimum(weights, _STEP_HOURS)
        self.covariance, self.with_now = joint[:-1, :-1] + np.diag(noise), joint[-1, :-1]

    def kt(self, value: float) -> float:
        return min(max(math.exp(min(value + self._usual, 9)), _WEAKEST_KT), _STRONGEST_KT)

    def misses(self, precision: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each bulletin is from what everything else says of its time: in knots, and in sigmas."""
        reports = slice(self._frames, None)
        own = precision.diagonal()[reports]
        excess = scores[reports] / own
        said = np.exp(self.values[reports] + self._usual)
        expected = said * np.exp(-excess)
        return abs(said - expected), abs(excess) * own**0.5 / self.widening(expected)

    def widening(self, wind_kt: Any) -> Any:
        """What the process's own uncertainty must be multiplied by, at this wind."""
        return (wind_kt / math.exp(self._usual)) ** self._width_power

    def leave_out(self, report: int) -> None:
        kept = np.arange(len(self.values)) != self._frames + report
        self.values, self.with_now = self.values[kept], self.with_now[kept]
        self.covariance = self.covariance[np.ix_(kept, kept)]

    def from_frames(self) -> float:
        frames = slice(0, self._frames)
        scores = np.linalg.solve(self.covariance[frames, frames], self.values[frames])
        return self.kt(self.with_now[frames] @ scores)
