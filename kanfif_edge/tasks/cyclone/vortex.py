"""Draws a plausible, synthetic infrared picture of a cyclone."""

from __future__ import annotations

import numpy as np

from kanfif_edge.tasks.cyclone.layout import DEGREES_PER_PIXEL, SIDE

# Limits that hold every band that `draw_bands` can draw.
SYNTHETIC_KELVIN = ((190.0, 320.0), (180.0, 260.0), (180.0, 305.0), (180.0, 305.0))

_OFFSETS = (np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2) * DEGREES_PER_PIXEL * 60
_RADIUS_NMI = np.hypot(*np.meshgrid(_OFFSETS, _OFFSETS))
_BEARING = np.arctan2(*np.meshgrid(_OFFSETS, _OFFSETS))


def _texture(rng: np.random.Generator, cells: int) -> np.ndarray:
    """Smooth noise of about unit variance, with `cells` bumps along a side."""
    distance = np.linspace(0, cells - 1, SIDE)[:, None] - np.arange(cells)
    blur = np.exp(-(distance**2)).astype(np.float32)
    return blur @ rng.standard_normal((cells, cells), np.float32) @ blur.T


def draw_bands(wind_kt: float, rmw_nmi: float, rng: np.random.Generator) -> np.ndarray:
    """The four bands in kelvin: a cold eyewall at the RMW, and an eye that clears as the wind grows."""
    strength = float(np.clip((wind_kt - 15) / 150, 0, 1))
    shield = np.exp(-((_RADIUS_NMI / (90 + 90 * strength + rmw_nmi)) ** 2))
    eyewall = np.exp(-(((_RADIUS_NMI - rmw_nmi) / (6 + 0.4 * rmw_nmi)) ** 2))
    eye = np.exp(-((_RADIUS_NMI / (0.7 * rmw_nmi)) ** 4))
    spiral = np.cos(2 * _BEARING - 4 * np.log1p(_RADIUS_NMI / 30) + rng.uniform(0, 2 * np.pi))
    cloud = (0.45 + 0.35 * strength) * shield + 0.2 * eyewall + 0.12 * spiral * (1 - shield)
    cloud += (0.1 * _texture(rng, 8) + 0.05 * _texture(rng, 30)) * (1 - 0.7 * shield) + 0.1
    cloud *= 1 - (0.2 + 0.75 * strength) * eye
    window = 298 - 112 * np.clip(cloud, 0, 1)
    bands = [0.9 * window + 36, np.minimum(window + 2, 205 + 0.12 * window), window, 0.97 * window + 5]
    return np.stack(bands).astype(np.float32)
