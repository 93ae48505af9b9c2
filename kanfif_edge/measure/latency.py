"""Percentiles that the runs can support, and signs that a run was disturbed."""

from __future__ import annotations

import numpy as np

# The fewest runs with which MLPerf's rule (a binomial bound, 99% confidence) estimates each percentile.
LEAST_RUNS = {50: 11, 90: 64, 99: 662}
_STRETCHES = 10
_MOST_DRIFT = 0.2
_LONGEST_TAILS = {90: 1.5, 99: 3.0}  # as multiples of the median


def summarise(seconds: np.ndarray) -> dict[str, float | None]:
    """In milliseconds. A percentile is None if there were too few runs for it."""
    times = 1000 * seconds
    percentiles = {
        f"p{rank}": float(np.percentile(times, rank)) if len(times) >= least else None
        for rank, least in LEAST_RUNS.items()
    }
    return {"min": float(times.min()), "mean": float(times.mean()), **percentiles, "max": float(times.max())}


def format_ms(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def describe_noise(times: np.ndarray) -> str | None:
    """What shows that the run was disturbed, if anything does."""
    median = np.median(times)
    drift = np.ptp([np.median(stretch) for stretch in np.array_split(times, _STRETCHES)]) / median
    if drift > _MOST_DRIFT:
        return f"the median moved by {drift:.0%} during it"
    for rank, longest in _LONGEST_TAILS.items():
        tail = np.percentile(times, rank) / median
        if len(times) >= LEAST_RUNS[rank] and tail > longest:
            return f"p{rank} is {tail:.1f} times the median"
    return None
