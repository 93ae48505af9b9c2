"""One-byte codes for the devices, flags and kinds of problem that packets carry, and their times."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import BinaryIO, Sequence

from kanfif_edge.tasks.times import format_time, parse_time

_RANGED = ("lat", "lon", "t", "pre_category", "pressure", "image", "wind", "rmw")
_RADAR = ("DBZ", "VEL", "KDP", "RHOHV", "ZDR", "WIDTH")

# A place here is a code on the air: only append, and raise the packets' version.
WORDS = (
    *("npu", "cpu", "sim", "cuda", "suspect"),
    *(f"{name}_out_of_range" for name in _RANGED),
    *("revised", "synthetic_model", "outside_fp16_range", "kelvin_limits_assumed"),
    *("image_gaps", "image_noisy", "image_inverted"),
    *("history_bridged", "track_jumps", "track_not_3_hourly"),
    *("history_revised", "history_quarantined", "withdrawn"),
    *("scan_repaired", "scan_gaps", "scan_edge", "near_limb", "no_storm_cloud", "centre_uncertain"),
    *("estimated_calibration", "no_bulletin", "bulletin_disagrees", "bulletin_ignored"),
    *("no_DBZ", "no_VEL", *(f"{name}_clipped" for name in _RADAR)),
    *("worker", "files", "revert", "bundle", "checks", "model", "paused", "inbox", "setup"),
    *("quarantine", "storm", "ignored", "file", "journal", "lost", "other", "scan"),
)

_CODES = {word: bytes([code]) for code, word in enumerate(WORDS)}
_SPELLED_OUT = 255
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)


def encode_words(device: str, words: Sequence[str]) -> bytes:
    """The number of `words`, then the device, then each of them."""
    return bytes([len(words)]) + b"".join(map(_encode_word, (device, *words)))


def decode_words(stream: BinaryIO) -> tuple[str, tuple[str, ...]]:
    device, *words = (_decode_word(stream) for _ in range(1 + stream.read(1)[0]))
    return device, tuple(words)


def encode_time(text: str) -> bytes:
    return ((parse_time(text) - _EPOCH) // _SECOND).to_bytes(5, "big", signed=True)


def decode_time(seconds: bytes) -> str:
    return format_time(_EPOCH + _SECOND * int.from_bytes(seconds, "big", signed=True))


def _encode_word(word: str) -> bytes:
    return _CODES.get(word) or bytes([_SPELLED_OUT, len(word.encode())]) + word.encode()


def _decode_word(stream: BinaryIO) -> str:
    code = stream.read(1)[0]
    return stream.read(stream.read(1)[0]).decode() if code == _SPELLED_OUT else WORDS[code]
