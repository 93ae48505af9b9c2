"""Inputs around and beyond a model's examples, and the bounds of the region that they cover.

A region has a level. Level 0 just holds the examples. Level 1 adds what their tails predict that fresh
samples will need, and level 2 twice that.
"""

import math
from collections.abc import Callable, Collection
from functools import cache

import numpy as np

from kanfif_edge.bundle.fp16_range import Bounds
from kanfif_edge.compiler.samples import Samples, answered, by_sample
from kanfif_edge.nets.checkpoint import TrainedModel

_MISSED_SHARE = 0.002  # of fresh samples, which level 1 aims to leave outside
_MOST_VALUES = 4096  # that get bounds of their own
_MOST_CHANNELS = 64
_STEP = 0.1  # of the examples' spread, to a probe's farthest neighbours
_WORST = 8


def _tail(values: np.ndarray, sides: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's largest value, and how far past it fresh ones go if its tail is exponential."""
    count, ordered = len(values), np.sort(values.astype(np.float64), axis=0)
    top = min(round(2 * math.sqrt(count)), count // 2)
    decay = ordered[-top:].mean(0) - ordered[-top - 1]
    # Exponential gaps shrink as 1/rank. Where they do not, the values end at an edge, as uniform ones do.
    crowded = ordered[-1] - ordered[-top // 2 - 1] < 0.6 * (ordered[-top // 2 - 1] - ordered[-2 * top])
    predicted = (
        np.where(crowded, min(1, 8 / top), 1) * decay * max(3.0, math.log(sides / (count * _MISSED_SHARE)))
    )
    # Few examples show little of a tail.
    return ordered[-1], np.maximum(predicted, (ordered[-1] - ordered[0]) * 8 / count)


class _Region:
    """Where one input's examples lie."""

    def __init__(self, feed: np.ndarray) -> None:
        shape, size = feed.shape[1:], feed[0].size
        by_value = len(shape) < 3 and size <= _MOST_VALUES
        runs = size if by_value else shape[0] if len(shape) > 1 and shape[0] <= _MOST_CHANNELS else 1
        self.values = values = feed.reshape(len(feed), runs, -1)
        (self.high, self.above), (low, self.below) = (
            _tail(ends, 2 * runs) for ends in (values.max(2), -values.min(2))
        )
        self.low, self.centre = -low, values.mean((0, 2), dtype=np.float64)
        self.whole = (values % 1 == 0).all((0, 2))
        # A value that is nearly always zero, such as a border pixel, can be as large as others of its kind.
        sparse = (np.median(values, (0, 2)) == 0) & (self.low == 0)
        seen = sparse & (self.high > 0)
        if seen.any():
            self.high, self.above = (
                np.where(sparse, np.maximum(own, np.median(own[seen])), own)
                for own in (self.high, self.above)
            )
        self.spread = np.where(self.high > self.low, self.high - self.low, 1)
        self._mean_tails = [_tail(sign * values.mean(2, dtype=np.float64), 2 * runs) for sign in (-1, 1)]
        self.radius = self.further = 0.0
        if by_value and size > 1:
            radius, further = _tail(self._distance(values), 2)
            # The examples chose the centre and the spreads, so they lie nearer than fresh samples will.
            self.radius, self.further = float(radius), float(max(further, radius * (0.1 + 8 / len(feed))))

    def _distance(self, values: np.ndarray) -> np.ndarray:
        return np.linalg.norm((values[..., 0] - self.centre) / self.spread, axis=1)

    def pin_whole_numbers(self) -> None:
        self.above, self.below = np.where(self.whole, 0, self.above), np.where(self.whole, 0, self.below)

    def _box(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self.low - level * self.below, self.high + level * self.above

    def _radius(self, level: float) -> float | None:
        return 1.001 * (self.radius + level * self.further) or None

    def _means(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Limits on each run's mean: a whole channel can shift far, though each value stays in its range."""
        slack = 1e-5 * np.maximum(np.abs(self.low), np.abs(self.high))  # a device sums in FP32
        shift = level * (self.below + self.above) / 2  # as far as `probes` moves a run
        below, above = (end + further + shift + slack for end, further in self._mean_tails)
        return -below, above

    def bounds(self, level: float) -> Bounds:
        (low, high), radius = self._box(level), self._radius(level)
        if radius is None:
            means = np.transpose(self._means(level)).tolist() if self.values.shape[2] > 1 else []
            return Bounds(low=low.tolist(), high=high.tolist(), means=means)
        reach = radius * self.spread
        return Bounds(low=low.tolist(), high=high.tolist(), centre=self.centre.tolist(), reach=reach.tolist())

    def probes(self, rows: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        """Those examples, blended, stretched about the centre and given outliers, within the bounds."""
        (low, high), radius, centre = self._box(level), self._radius(level), self.centre[:, None]
        count, (_, runs, length) = len(rows), self.values.shape
        swapped = rng.random((count, runs, 1)) < rng.choice([0, 0.5], (count, 1, 1))
        offsets = np.where(swapped, self.values[rng.permutation(rows)], self.values[rows]) - centre
        if radius is None:
            widest = np.full(count, np.max((high - low) / self.spread))
            offsets += rng.uniform(-0.5, 0.5, (count, runs, 1)) * (high - low - self.spread).clip(0)[:, None]
        else:
            widest = radius / np.maximum(self._distance(offsets + centre), 1e-9)
        stretch = np.where(rng.random(count) < 0.6, widest * np.sqrt(rng.random(count)), 1)
        probes = centre + offsets * stretch[:, None, None]
        for row in np.flatnonzero(stretch == 1):
            run, (start, last) = rng.integers(runs), np.sort(rng.integers(length, size=2))
            share = rng.uniform(-0.25, 1.25)  # so that a third land on a bound
            last = min(last, start + length // 16)
            probes[row, run, start : last + 1] = low[run] + share * (high[run] - low[run])
        return self._within(probes, level)

    def neighbours(self, feed: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        values = feed.reshape(len(feed), *self.values.shape[1:])
        steps = _STEP * rng.random((len(feed), 1, 1)) * rng.normal(size=(*values.shape[:2], 1))
        return self._within(values + steps * self.spread[:, None], level)

    def _within(self, probes: np.ndarray, level: float) -> np.ndarray:
        (low, high), radius, centre = self._box(level), self._radius(level), self.centre[:, None]
        if probes.shape[2] > 1:
            means = probes.mean(2)
            probes = probes + (means.clip(*self._means(level)) - means)[..., None]
        probes = probes.clip(low[:, None], high[:, None])
        if radius is not None:
            inward = radius / np.maximum(self._distance(probes), radius)
            probes = centre + (probes - centre) * inward[:, None, None]
        whole = probes.round().clip(np.ceil(low)[:, None], np.floor(high)[:, None])
        return np.where(self.whole[:, None], whole, probes).astype(np.float32)


class Probes:
    """`count` probes at each level. Inputs named in `fixed`, such as ids, keep their examples' values."""

    def __init__(self, trained: TrainedModel, examples: Samples, count: int, fixed: Collection[str]) -> None:
        self._trained, self._examples, self._count = trained, examples, count
        feeds = dict(zip(trained.task.graph_inputs, examples.feeds))
        self._regions = {name: _Region(feed) for name, feed in feeds.items() if name not in fixed}
        self.at = cache(self._draw)
        if self.at(1) is None:  # whole numbers may be indices, which the model refuses past its table
            for region in self._regions.values():
                region.pin_whole_numbers()
            self.at.cache_clear()

    def bounds(self, level: float) -> dict[str, Bounds]:
        return {name: region.bounds(level) for name, region in self._regions.items()}

    def near_the_worst(self, probes: Samples, errors: np.ndarray, level: float) -> Samples | None:
        """Where a model amplifies rounding, a probe's neighbours show how much worse it can get."""
        rng = np.random.default_rng(0)
        worst = probes[np.resize(np.argsort(-errors)[:_WORST], self._count // 2)]
        return self._answered(worst, lambda region, feed: region.neighbours(feed, level, rng))

    def _draw(self, level: float, seed: int = 0) -> Samples | None:
        rng = np.random.default_rng([seed, round(100 * level)])
        rows = rng.integers(len(self._examples), size=self._count)
        return self._answered(self._examples[rows], lambda region, _: region.probes(rows, level, rng))

    def _answered(self, start: Samples, vary: Callable[[_Region, np.ndarray], np.ndarray]) -> Samples | None:
        """The variations that the original has a finite answer for, or None if it refuses them."""
        feeds = [
            vary(self._regions[name], feed).reshape(feed.shape) if name in self._regions else feed
            for name, feed in zip(self._trained.task.graph_inputs, start.feeds)
        ]
        try:
            probes = answered(self._trained, feeds)
        except Exception:  # users' code can raise anything
            return None
        defined = np.all([np.isfinite(by_sample(each)).all(1) for each in probes.expected.values()], axis=0)
        return probes[defined] if defined.any() else None
