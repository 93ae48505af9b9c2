"""Draws plausible, synthetic infrared pictures of a cyclone."""

from __future__ import annotations

import numpy as np

from kanfif_edge.tasks.cyclone.layout import DEGREES_PER_PIXEL, SIDE

# Limits that hold every band that `Vortex.draw` can draw.
SYNTHETIC_KELVIN = ((190.0, 320.0), (180.0, 260.0), (180.0, 305.0), (180.0, 305.0))

# A picture shows the wind and the RMW only to within these standard deviations.
_WIND_NOISE_KT = 4.0
_RMW_NOISE_SHARE = 0.15
_MEMORY = 0.8  # the correlation of everything random between one frame and the next

_OFFSETS = (np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2) * DEGREES_PER_PIXEL * 60
_EAST, _NORTH = np.meshgrid(_OFFSETS, -_OFFSETS)
_RADIUS_NMI = np.hypot(_EAST, _NORTH)
_BEARING = np.arctan2(_NORTH, _EAST)
_SPIRAL = 2 * _BEARING + 7 * np.log1p(_RADIUS_NMI / 30)


def _blur(cells: int) -> np.ndarray:
    """Spreads `cells` random numbers along a side into smooth noise of about unit variance."""
    distance = np.linspace(0, cells - 1, SIDE)[:, None] - np.arange(cells)
    return (np.exp(-(distance**2)) * (abs(distance) < 4)).astype(np.float32)


_OCTAVES = ((0.09, _blur(8)), (0.06, _blur(22)), (0.03, _blur(60)))


def _bell(distance: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(distance * distance, 30))  # the floor avoids slow subnormal numbers


class Vortex:
    """One northern storm, north up. Each `draw` gives its next frame, whose clouds resemble the last's."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._phase = float(rng.uniform(0, 2 * np.pi))
        shapes = [(5,), *((blur.shape[1],) * 2 for _, blur in _OCTAVES)]
        self._noises = [rng.standard_normal(shape, np.float32) for shape in shapes]

    def draw(self, wind_kt: float, rmw_nmi: float) -> np.ndarray:
        """The four bands in kelvin: a cold eyewall at the RMW, and an eye that clears as the wind grows."""
        self._advance()
        wind_error, rmw_error, size, shear_east, shear_north = self._noises[0].tolist()
        strength = min(max((wind_kt + _WIND_NOISE_KT * wind_error - 10) / 170, 0), 1)
        radius = float(max(rmw_nmi, 3) * np.exp(_RMW_NOISE_SHARE * rmw_error))
        # Shear pushes a weak storm's cloud off its centre.
        tilt = 12 * (1 - strength)
        offset = np.hypot(_EAST - tilt * shear_east, _NORTH - tilt * shear_north)
        shield = _bell((offset / (100 + 70 * strength + 0.5 * radius + 6 * size)) ** 2)
        eyewall = _bell((_RADIUS_NMI - 1.2 * radius) / (6 + 0.4 * radius))
        eye = _bell((_RADIUS_NMI / (0.75 * radius)) ** 2)
        arms = np.cos(_SPIRAL - self._phase) * _bell(_RADIUS_NMI / 260)
        texture = sum(
            size * (blur @ noise @ blur.T) for (size, blur), noise in zip(_OCTAVES, self._noises[1:])
        )
        cloud = (0.25 + 0.62 * strength) * shield + 0.1 * eyewall + 0.25 * arms * (1 - shield)
        cloud += texture * (1 - 0.85 * shield) + 0.12 - 0.07 * shield
        cloud *= 1 - (0.25 + 0.7 * strength) * eye
        window = 298 - 112 * np.clip(cloud, 0, 1)
        bands = [0.9 * window + 36, np.minimum(window + 2, 205 + 0.12 * window), window, 0.97 * window + 5]
        return np.stack(bands).astype(np.float32)

    def _advance(self) -> None:
        self._phase += 0.6
        for noise in self._noises:
            noise *= _MEMORY
            noise += (1 - _MEMORY**2) ** 0.5 * self._rng.standard_normal(noise.shape, np.float32)


def draw_bands(wind_kt: float, rmw_nmi: float, rng: np.random.Generator) -> np.ndarray:
    """One frame of a new storm."""
    return Vortex(rng).draw(wind_kt, rmw_nmi)
