"""What each flag means, for people. A new flag gets its words here."""

from __future__ import annotations

import re

_WORDS = {
    "suspect": "suspect: the device failed a check after computing it",
    "revised": "revised since it was first computed",
    "synthetic_model": "no real estimate: the model was trained on synthetic data",
    "outside_fp16_range": "the input is outside the range over which FP16 was proved",
    "kelvin_limits_assumed": "the image's temperature scale was assumed",
    "estimated_calibration": "the model learnt from pictures whose temperatures were estimated",
    "history_bridged": "a missed observation was interpolated",
    "history_revised": "an earlier observation was corrected or came late: send this one's file again",
    "history_quarantined": "its history uses the track of a quarantined file",
    "withdrawn": "withdrawn: a later version of its file has no such row",
    "track_jumps": "the track jumps further than a storm can move",
    "track_not_3_hourly": "the track's rows are not 3 hours apart",
    "image_gaps": "parts of the image are missing",
    "image_noisy": "the image is noisy",
    "image_inverted": "the image looks inverted",
    "scan_repaired": "bad pixels or lines were repaired",
    "scan_gaps": "holes in the scan were filled",
    "scan_edge": "the storm is partly off the scan",
    "near_limb": "seen at a slant, near the Earth's limb",
    "no_storm_cloud": "no storm-like cloud is near the position",
    "centre_uncertain": "the centre is uncertain: no eye, and no recent position",
    "no_bulletin": "no bulletin gave a wind",
    "bulletin_disagrees": "the bulletin and the images disagree",
    "bulletin_ignored": "an implausible bulletin was left out",
}
# Flags that hold the name of an input or output.
_PATTERNS = {
    r"(.+)_out_of_range": "{} is outside the training range",
    r"(.+)_beyond_fp16": "{} is too large for FP16",
    r"(.+)_not_finite": "{} is not a finite number",
    r"(.+)_near_tie": "{} is a near tie, which rounding could change",
    r"(.+)_rounded": "{} is too large to be exact",
    r"(.+)_clipped": "extreme values of {} were clipped",
    r"no_(DBZ|VEL)": "{} is missing at every gate",
    r"rotate(\d+)": "a copy rotated by {} degrees",
}
_NAMES = {
    "lat": "the latitude",
    "lon": "the longitude",
    "t": "the storm's age",
    "pre_category": "the previous category",
    "pressure": "the pressure",
    "image": "the image",
    "wind": "the wind",
    "rmw": "the radius of maximum wind",
    "DBZ": "reflectivity",
    "VEL": "velocity",
    "WIDTH": "spectrum width",
}


def in_words(flag: str) -> str:
    """A phrase. An unknown flag, as from a later release, gives its own name with spaces."""
    if flag in _WORDS:
        return _WORDS[flag]
    for pattern, words in _PATTERNS.items():
        match = re.fullmatch(pattern, flag)
        if match:
            return words.format(_NAMES.get(match[1], match[1]))
    return flag.replace("_", " ")
