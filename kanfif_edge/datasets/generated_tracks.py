"""Invents best tracks that behave like the western Pacific's."""

import math
from datetime import datetime, timedelta

import numpy as np

from kanfif_edge.datasets.storms import GALE_KT, Fix, Storm

_YEARS = range(2015, 2023)
_INTERVAL = timedelta(hours=6)


def generate_storms(count: int, seed: int) -> list[Storm]:
    """Spread evenly over the paper's years."""
    storms = []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        year = _YEARS[(2 * index + 1) * len(_YEARS) // (2 * count)]
        start = datetime(year, 5, 1) + _INTERVAL * int(rng.integers(800))
        name = f"SYNTH{index + 1:03}"
        storms.append(Storm(name, name, _life(start, rng)))
    return storms


def _life(start: datetime, rng: np.random.Generator) -> list[Fix]:
    """It drifts west, recurves, peaks and decays. Pressure follows the wind only loosely."""
    peak = rng.uniform(50, 160)
    count = int(rng.uniform(10, 16) + peak / 8)
    lat, lon, size = rng.uniform(7, 20), rng.uniform(128, 165), rng.lognormal(0, 0.3)
    turn, skew = rng.uniform(0.3, 2.2), rng.uniform(0.7, 1.4)
    wobble = rng.standard_normal(4)
    fixes = []
    for index, phase in enumerate(np.linspace(0, 1, count).tolist()):
        wobble = 0.85 * wobble + 0.53 * rng.standard_normal(4)
        gust, depth, spread, veer = wobble.tolist()
        wind = 35 + (peak - 35) * math.sin(math.pi * phase**skew) ** 2 + 3 * gust
        wind = 5.0 * round(min(max(wind, GALE_KT), 170) / 5)
        pressure = round(1010 - (max(wind + 6 * depth, 15) / 6.2) ** 1.47)
        rmw = round(min(max(size * 1500 / wind * math.exp(0.25 * spread), 5), 150))
        fix = (round(lat, 1), round(lon, 1), wind, pressure, rmw, round(rmw + size * wind))
        fixes.append(Fix(start + _INTERVAL * index, *fix))
        heading = -1.3 + turn * phase + 0.2 * veer
        lat, lon = lat + 0.8 * math.cos(heading), lon + 0.9 * math.sin(heading)
    return fixes
