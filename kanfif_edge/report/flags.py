"""What each flag means, for people. A new flag gets its words here."""

from __future__ import annotations

import re

_WORDS = {
    "suspect": "Suspect: the device failed a check after computing it",
    "superseded": "A later file took its name before this was acknowledged",
    "revised": "Revised since it was first computed",
    "synthetic_model": "No real estimate: the model was trained on synthetic data",
    "outside_fp16_range": "The input is outside the range over which FP16 was proved",
    "kelvin_limits_assumed": "The image's temperature scale was assumed",
    "estimated_calibration": "The model learnt from pictures whose temperatures were estimated",
    "history_bridged": "A missed observation was interpolated",
    "history_revised": "An earlier observation was corrected or came late: send this one's file again",
    "history_quarantined": "Its history uses the track of a quarantined file",
    "withdrawn": "Withdrawn: a later version of its file has no such row",
    "track_jumps": "The track jumps further than a storm can move",
    "track_not_3_hourly": "The track's rows are not 3 hours apart",
    "image_gaps": "Parts of the image are missing",
    "image_noisy": "The image is noisy",
    "image_inverted": "The image looks inverted",
    "scan_repaired": "Bad pixels or lines were repaired",
    "scan_gaps": "Holes in the scan were filled",
    "scan_edge": "The storm is partly off the scan",
    "near_limb": "Seen at a slant, near the Earth's limb",
    "no_storm_cloud": "No storm-like cloud is near the position",
    "centre_uncertain": "The centre is uncertain: no eye, and no recent position",
    "hemisphere_assumed": "No latitude was given, so the storm was taken as northern",
    "no_bulletin": "No bulletin gave a wind",
    "bulletin_disagrees": "The bulletin and the images disagree",
    "bulletin_ignored": "An implausible bulletin was left out",
}
# Flags that hold the name of an input or output.
_PATTERNS = {
    r"(.+)_out_of_range": "{} is outside the training range",
    r"(.+)_beyond_fp16": "{} is too large for FP16",
    r"(.+)_not_finite": "{} is not a finite number",
    r"(.+)_near_tie": "{} is a near tie, which rounding could change",
    r"(.+)_rounded": "{} is too large to be exact",
    r"(.+)_clipped": "{} had extreme values, which were clipped",
    r"no_(DBZ|VEL)": "{} is missing at every gate",
    r"rotate(\d+)": "A copy rotated by {} degrees",
}
_NAMES = {
    "lat": "The latitude",
    "lon": "The longitude",
    "t": "The storm's age",
    "pre_category": "The previous category",
    "pressure": "The pressure",
    "image": "The image",
    "wind": "The wind",
    "rmw": "The radius of maximum wind",
    "DBZ": "Reflectivity",
    "VEL": "Velocity",
    "WIDTH": "Spectrum width",
}


def in_words(flag: str) -> str:
    """A sentence, without its full stop. An unknown flag gives its own name with spaces."""
    if flag in _WORDS:
        return _WORDS[flag]
    for pattern, words in _PATTERNS.items():
        match = re.fullmatch(pattern, flag)
        if match:
            return words.format(_NAMES.get(match[1], match[1]))
    return flag.replace("_", " ")
