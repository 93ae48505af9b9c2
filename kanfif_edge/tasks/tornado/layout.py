"""TorNet's grid and variables, and the channels that the networks see."""

from __future__ import annotations

import numpy as np
from typing_extensions import Literal

Pipeline = Literal["v1", "v2"]

AZIMUTHS, GATES, SWEEPS = 120, 240, 2
FRAME_SHAPE = (AZIMUTHS, GATES, SWEEPS)
GATE_METRES = 250
FILL = -999.0

# The values that scale to -1 and 1, as in TorNet's baseline.
SPANS = {
    "DBZ": (-20.0, 60.0),
    "VEL": (-60.0, 60.0),
    "KDP": (-2.0, 5.0),
    "RHOHV": (0.2, 1.04),
    "ZDR": (-1.0, 8.0),
    "WIDTH": (0.0, 9.0),
}
MASK = "range_folded_mask"
LIMITS = "range_limits"
INPUT_SHAPES: dict[str, tuple[int, ...]] = {**dict.fromkeys([*SPANS, MASK], FRAME_SHAPE), LIMITS: (2,)}

# A missing gate, once scaled. With the baseline's -3, echo edges swamp a vortex and magnify FP16's rounding.
BACKGROUND = 0.0
CLIP = 10.0
FIELD_CHANNELS = len(SPANS) * SWEEPS
MASK_CHANNEL, RANGE_CHANNEL = FIELD_CHANNELS, FIELD_CHANNELS + 1
CHANNELS = {"v1": FIELD_CHANNELS, "v2": FIELD_CHANNELS + 2}


def gate_ranges(limits: np.ndarray) -> np.ndarray:
    """Each gate's distance from the radar in metres, given the frame's near and far edges."""
    near, far = limits
    return (near + (far - near) * (np.arange(GATES) + 0.5) / GATES).astype(np.float32)
