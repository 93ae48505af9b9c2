"""Shows the network a frame as another satellite, calibration or first guess would have."""

import math

import numpy as np
from PIL import Image
from pydantic import Field

from kanfif_edge.files.settings import Settings
from kanfif_edge.tasks.onboard.frames import filled, resampled
from kanfif_edge.tasks.onboard.task import HALF_RANGE_K, MIDDLE_K, View

# A stored frame is wider than the view, to be turned, and finer, so that turning it blurs no more than
# resampling does in flight.
WIDER, FINER = 1.5, 1.5
_WARM_K, _STEPS_A_KELVIN = MIDDLE_K + HALF_RANGE_K, 100


class Jitter(Settings):
    """The largest errors that the model is made to bear."""

    centre_deg: float = Field(default=0.35, ge=0, le=1)
    scale: float = Field(default=0.15, ge=0, le=0.5)  # of the picture's width
    calibration: float = Field(default=0.1, ge=0, le=0.3)  # of the depth below 300 K


def stored_side(view: View) -> int:
    return round(view.side * WIDER * FINER)


def to_store(kelvin: np.ndarray, width_deg: float, view: View) -> np.ndarray:
    """Each pixel's depth below 300 K, as int16. Beyond the picture's edge it is mirrored."""
    side, pixel = stored_side(view), view.degrees_per_pixel / FINER
    reach = width_deg * min(kelvin.shape[1:]) / kelvin.shape[2] / pixel
    margin = max(0, math.ceil((side - reach) / 2))
    inner = resampled(kelvin, width_deg, side - 2 * margin, pixel)
    depth = _WARM_K - np.stack([filled(band, np.isfinite(band)) for band in inner])
    whole = np.pad(depth, ((0, 0), (margin, margin), (margin, margin)), "reflect")
    return (whole * _STEPS_A_KELVIN).round().astype(np.int16)


def jittered(stored: np.ndarray, view: View, jitter: Jitter, rng: np.random.Generator) -> np.ndarray:
    """A network input from a stored frame."""
    turn, zoom, heading, gain, offset, curve, noise = rng.uniform(-1, 1, 7).tolist()
    off_centre = jitter.centre_deg * math.sqrt(rng.random()) * (1 if rng.random() < 0.5 else 0.3)
    shift = off_centre / view.degrees_per_pixel * FINER * np.exp(1j * math.pi * heading)
    depth = _cut(stored, view, FINER * np.exp(jitter.scale * zoom + 1j * math.pi * turn), shift)
    error = jitter.calibration
    depth = np.copysign(np.abs(depth) ** math.exp(1.5 * error * curve), depth) * (1 + error * gain)
    depth += 0.3 * error * offset + 0.02 * noise * rng.standard_normal(depth.shape, np.float32)
    return 2 * depth - 1


def plain(stored: np.ndarray, view: View) -> np.ndarray:
    return 2 * _cut(stored, view, FINER, 0) - 1


def _cut(stored: np.ndarray, view: View, step: complex, shift: complex) -> np.ndarray:
    """`step` is the move in the stored frame for one pixel across the view, and `shift` its centre's."""
    corner = (stored.shape[-1] / 2 - step * view.side / 2) * (1 + 1j) + shift
    matrix = step.real, -step.imag, corner.real, step.imag, step.real, corner.imag
    size, smooth = (view.side, view.side), Image.Resampling.BILINEAR
    bands = (Image.fromarray(band) for band in stored.astype(np.float32))
    cuts = [np.asarray(band.transform(size, Image.Transform.AFFINE, matrix, smooth)) for band in bands]
    return np.stack(cuts) / np.float32(2 * HALF_RANGE_K * _STEPS_A_KELVIN)
