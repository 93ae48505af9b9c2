"""One frame in physical units as a network's channels. Training and deployment both come through here."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.tornado.filters import filtered
from kanfif_edge.tasks.tornado.layout import (
    BACKGROUND,
    CLIP,
    FILL,
    GATE_METRES,
    GATES,
    LIMITS,
    MASK,
    MASK_CHANNEL,
    RANGE_CHANNEL,
    SPANS,
    SWEEPS,
    Pipeline,
    gate_ranges,
)

_NEAREST_METRES = 10e3  # the inverse range is 1 here and nearer


def preprocess(frame: Mapping[str, np.ndarray], pipeline: Pipeline, out: np.ndarray) -> tuple[str, ...]:
    """Fills `out`, which is (channel, azimuth, range), and returns the frame's flags."""
    _check_geometry(frame)
    ranges = gate_ranges(frame[LIMITS])
    fields = {name: _scaled(name, frame[name]) for name in SPANS}
    # Where there is no echo, TorNet's ZDR holds the bottom of its scale in place of the fill value.
    np.putmask(fields["ZDR"], np.isnan(fields["DBZ"]), np.nan)
    largest = {name: np.fmax.reduce(np.abs(field), axis=None) for name, field in fields.items()}
    flags = [f"no_{name}" for name in ("DBZ", "VEL") if np.isnan(largest[name])]
    for index, (name, field) in enumerate(fields.items()):
        if largest[name] > CLIP:
            flags.append(f"{name}_clipped")
            np.clip(field, -CLIP, CLIP, out=field)
        planes = out[index * SWEEPS : (index + 1) * SWEEPS]
        planes[...] = filtered(name, field, ranges) if pipeline == "v2" else field
        np.putmask(planes, np.isnan(field), BACKGROUND)
    if pipeline == "v2":
        out[MASK_CHANNEL] = np.maximum(frame[MASK][..., 0], frame[MASK][..., 1])
        out[RANGE_CHANNEL] = _NEAREST_METRES / np.maximum(ranges, _NEAREST_METRES)
    return tuple(flags)


def _scaled(name: str, values: np.ndarray) -> np.ndarray:
    if np.isinf(values).any():
        raise InputError(f"{name} holds infinite values. Mark missing gates with NaN or {FILL:.0f}.")
    low, high = SPANS[name]
    field = values.transpose(2, 0, 1).copy()
    np.putmask(field, field == FILL, np.nan)
    field -= (low + high) / 2
    field /= (high - low) / 2
    return field


def _check_geometry(frame: Mapping[str, np.ndarray]) -> None:
    near, far = frame[LIMITS].tolist()
    if not abs(far - near - GATES * GATE_METRES) <= 4 * GATE_METRES:
        raise InputError(
            f"{LIMITS} is [{near:g}, {far:g}]. Give the frame's near and far edges in metres, 60,000 apart."
        )
    if not ((frame[MASK] == 0) | (frame[MASK] == 1)).all():
        raise InputError(f"{MASK} holds values other than 0 and 1. Give 1 at range-folded gates, else 0.")
