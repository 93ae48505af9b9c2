"""The V2 pipeline's augmentations, on one preprocessed frame of shape (channel, azimuth, range).

Missing gates stay missing, the mask stays binary, and the inverse range keeps step with the fields.
"""

import numpy as np

from kanfif_edge.tasks.tornado.layout import AZIMUTHS, BACKGROUND, CLIP, FIELD_CHANNELS, GATES

_CHANCE = 0.5  # of each step
_ZOOM, _SHIFT = 0.1, 0.05
_GAIN, _CONTRAST, _BRIGHTNESS = 0.05, 0.1, 0.05
_NOISE, _CHANNEL_NOISE = 0.02, 0.05
_PATCHES, _PATCH_GATES = 3, 8


def augment(radar: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    radar = radar.copy()
    if rng.random() < _CHANCE:
        radar = radar[:, ::-1]
    if rng.random() < _CHANCE:
        radar = _zoomed_and_shifted(radar, rng)
    fields = radar[:FIELD_CHANNELS]
    missing = fields == BACKGROUND
    for change in (_scale_channels, _change_contrast_and_brightness, _add_noise, _add_channel_noise):
        if rng.random() < _CHANCE:
            change(fields, rng)
    if rng.random() < _CHANCE:
        for azimuth, gate in rng.integers((AZIMUTHS, GATES), size=(_PATCHES, 2)):
            missing[:, azimuth : azimuth + _PATCH_GATES, gate : gate + _PATCH_GATES] = True
    np.clip(fields, -CLIP, CLIP, out=fields)
    fields[missing] = BACKGROUND
    return np.ascontiguousarray(radar)


def _zoomed_and_shifted(radar: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Takes the nearest gate: interpolation would blend echoes with the background."""
    zoom = 1 + rng.uniform(-_ZOOM, _ZOOM)
    for axis, size in ((1, AZIMUTHS), (2, GATES)):
        source = (np.arange(size) - size / 2) / zoom + size * (0.5 + rng.uniform(-_SHIFT, _SHIFT))
        radar = radar.take(source.round().astype(int), axis, mode="clip")
    return radar


def _scale_channels(fields: np.ndarray, rng: np.random.Generator) -> None:
    fields *= 1 + rng.uniform(-_GAIN, _GAIN, (len(fields), 1, 1)).astype(np.float32)


def _change_contrast_and_brightness(fields: np.ndarray, rng: np.random.Generator) -> None:
    fields *= 1 + rng.uniform(-_CONTRAST, _CONTRAST)
    fields += rng.uniform(-_BRIGHTNESS, _BRIGHTNESS)


def _add_noise(fields: np.ndarray, rng: np.random.Generator) -> None:
    fields += _NOISE * rng.standard_normal(fields.shape, np.float32)


def _add_channel_noise(fields: np.ndarray, rng: np.random.Generator) -> None:
    fields[rng.integers(len(fields))] += _CHANNEL_NOISE * rng.standard_normal(fields.shape[1:], np.float32)
