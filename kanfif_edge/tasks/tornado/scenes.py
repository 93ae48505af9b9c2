"""Synthetic radar frames: a storm cell in a steady wind, with or without a velocity couplet.

A couplet widens the spectrum around it and, in half of the frames, lofts debris. The rest of the storm is
drawn alike for both kinds, so a model that tells them apart has found the vortex.
"""

from __future__ import annotations

import numpy as np

from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.tornado.layout import (
    AZIMUTHS,
    FILL,
    FRAME_SHAPE,
    GATE_METRES,
    GATES,
    LIMITS,
    MASK,
)

_STEPS = {"DBZ": 1 / 2, "VEL": 1 / 2, "KDP": 1 / 16, "RHOHV": 1 / 256, "ZDR": 1 / 16, "WIDTH": 1 / 2}


def draw_frame(tornadic: bool, rng: np.random.Generator) -> Arrays:
    """`predict`'s inputs, without the batch axis."""
    azimuth, gate, sweep = np.ogrid[:AZIMUTHS, :GATES, :2]
    centre = rng.uniform((40, 75), (80, 165))
    extent = rng.uniform((18, 32), (26, 48)) * 2 ** rng.uniform(-0.8, 0.8)
    across, along = (azimuth - centre[0]) / extent[0], (gate - centre[1]) / extent[1]
    core = np.exp(-(across**2 + along**2 + rng.uniform(-0.8, 0.8) * across * along) / 2) * (1 - 0.05 * sweep)
    vortex, radius = centre + rng.uniform(-0.6, 0.6, 2) * extent, rng.uniform(3, 6)
    offset = (azimuth - vortex[0]) / radius, (gate - vortex[1]) / radius
    speed, nearness = tornadic * rng.uniform(25, 45), np.exp(-(offset[0] ** 2 + offset[1] ** 2) / 4)
    debris = tornadic * rng.integers(2) * nearness**2
    wind = rng.uniform(3, 18) * np.cos(np.radians(azimuth / 2) + rng.uniform(0, 2 * np.pi))
    means_and_noise = {
        "DBZ": (rng.uniform(55, 75) * core - 8, 2.0),
        "VEL": (wind + rng.uniform(-4, 4) * along + speed * _rankine(*offset), 1.5),
        "KDP": (rng.uniform(1, 4) * core**3, 0.2),
        "RHOHV": (0.99 - 0.05 * core**2 - 0.4 * debris, 0.008),
        "ZDR": (rng.uniform(2, 4) * core * (1 - debris), 0.3),
        "WIDTH": (2 + rng.uniform(1, 4) * core + 0.3 * speed * nearness, 0.4),
    }
    echo = core > 0.3
    band = vortex[1] + rng.choice([-1, 1]) * rng.uniform(25, 45)
    folded = echo & (np.abs(gate - band) < rng.uniform(-8, 8))
    frame = {}
    for name, (mean, noise) in means_and_noise.items():
        # Coarse steps, like a radar's, also let the files compress.
        values = ((mean + rng.normal(0, noise, FRAME_SHAPE)) / _STEPS[name]).round() * _STEPS[name]
        frame[name] = np.where(echo & ~folded if name in ("VEL", "WIDTH") else echo, values, FILL)
    near = GATE_METRES * rng.integers(20, 600)
    frame.update({MASK: folded, LIMITS: np.array([near, near + GATES * GATE_METRES])})
    return {name: values.astype(np.float32) for name, values in frame.items()}


def _rankine(across: np.ndarray, along: np.ndarray) -> np.ndarray:
    """The radial wind of a cyclonic vortex of unit radius and speed: outbound on the clockwise side."""
    return across / np.maximum(across**2 + along**2, 1)
