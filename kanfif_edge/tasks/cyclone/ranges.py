"""The min-max scaling that a model was trained with. It is never guessed: wrong ranges give wrong winds."""

from __future__ import annotations

from pathlib import Path
from typing import Any, List, Mapping, Optional

from pydantic import ValidationInfo, field_validator, model_validator

from kanfif_edge.files.settings import Settings, read_json, validate
from kanfif_edge.scans import scan
from kanfif_edge.tasks.cyclone.layout import BANDS, TRACK_FEATURES

# No real value lies outside these, so one that does is in other units or in the wrong column.
POSSIBLE = {
    "lat": (-90, 90, "degrees north"),
    "lon": (-180, 360, "degrees east"),
    "t": (-2400, 2400, "hours since naming"),
    "pre_category": (-5, 5, "Saffir-Simpson categories"),
    "pressure": (800, 1100, "hPa"),
}
POSSIBLE_KELVIN = scan.POSSIBLE_KELVIN


class Range(Settings):
    min: float
    max: float

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, value: Any) -> Any:
        is_pair = isinstance(value, (list, tuple)) and len(value) == 2
        return dict(zip(("min", "max"), value)) if is_pair else value

    @model_validator(mode="after")
    def _ascends(self) -> Range:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) must be below max ({self.max:g})")
        return self


class Ranges(Settings):
    """Keyed as in the authors' code. `kelvin` holds each channel's limits, where they are known."""

    lat: Range
    lon: Range
    t: Range
    pre_category: Range
    pressure: Range
    wind: Range
    RMW: Range
    kelvin: Optional[List[Range]] = None

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, content: Any) -> Any:
        if not isinstance(content, Mapping):
            return content
        spelling = {name.lower(): name for name in cls.model_fields}
        respelled = {spelling.get(str(key).strip().lower(), key): value for key, value in content.items()}
        if len(respelled) < len(content):
            raise ValueError("a key appears twice, in different spellings; keep one")
        return respelled

    @field_validator(*TRACK_FEATURES)
    @classmethod
    def _is_possible(cls, span: Range, info: ValidationInfo) -> Range:
        low, high, unit = POSSIBLE[str(info.field_name)]
        if span.min < low or span.max > high:
            raise ValueError(f"{span.min:g}..{span.max:g} is outside {low}..{high}; give it in {unit}")
        return span

    @field_validator("kelvin")
    @classmethod
    def _one_per_channel(cls, spans: Optional[List[Range]]) -> Optional[List[Range]]:
        if spans is None:
            return None
        if len(spans) not in (len(BANDS), 2 * len(BANDS)):
            raise ValueError(f"give a range for each of the 4 bands or of the 8 channels, not {len(spans)}")
        if any(span.min < POSSIBLE_KELVIN[0] or span.max > POSSIBLE_KELVIN[1] for span in spans):
            raise ValueError(f"limits must lie within {POSSIBLE_KELVIN} K; give them in kelvin")
        return spans * 2 if len(spans) == len(BANDS) else spans


# The authors' training code fixes these, and takes `t` and `pressure` from the folder that it reads.
AUTHORS_FIXED = {
    "lat": (-32.0377, 44.9),
    "lon": (86.27, 193.7),
    "pre_category": (-1, 5),
    "wind": (19, 170),
    "RMW": (5, 200),
}
_AUTHORS_BOARD_SCRIPT = {**AUTHORS_FIXED, "t": (3, 387), "pressure": (922, 1006)}


def read_ranges(source: str | Path | Mapping[str, Any] | Ranges) -> Ranges:
    """Ranges from a JSON file, a mapping, or the word `published` for the authors' board script's."""
    if source == "published":
        source = _AUTHORS_BOARD_SCRIPT
    if isinstance(source, (str, Path)):
        return read_json(Path(source), Ranges)
    return validate(Ranges, source, "ranges")
