"""Reads users' PNG and JPEG pictures, upright and on the scale 0 to 255 whatever their bit depth."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.extras import explain_missing_extra

if TYPE_CHECKING:
    from PIL.Image import Image

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
MAX_PICTURE_BYTES = 1 << 28
MAX_PIXELS = 64_000_000
_TINT = 12  # levels between a pixel's channels that JPEG's rounding can explain
_MOST_TINTED = 0.05  # of the pixels: enough for coastlines and a caption drawn in colour
_PATCH = 8  # pixels across. An enhancement may colour only the coldest tops, but in patches, not lines


def open_picture(path: Path) -> Image:
    """The decoded picture, turned as its EXIF orientation says."""
    with explain_missing_extra():
        from PIL import Image, ImageOps

    too_large = f"{path.name} is over the limit of {MAX_PIXELS:,} pixels and 256 MiB. Crop or shrink it."
    try:
        if path.stat().st_size > MAX_PICTURE_BYTES:
            raise InputError(too_large)
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise InputError(too_large)
            picture.load()
            is_turned = picture.getexif().get(0x0112, 1) != 1
            return (ImageOps.exif_transpose(picture) or picture) if is_turned else picture
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(too_large) from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path.name} is not a PNG or JPEG picture. Save it as one.") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        raise InputError(f"{path.name} is cut short or damaged ({error}). Copy or save it again.") from None


def is_deep(picture: Image) -> bool:
    """Whether it has 16 bits of grey, which Pillow's conversions would clip at 255."""
    return picture.mode.startswith("I")


def levels(picture: Image) -> np.ndarray:
    """Float32 of shape (height, width, 1 or 3), with NaN where the picture is wholly transparent."""
    if is_deep(picture):
        counts = np.asarray(picture)
        values = counts.astype(np.float32)[..., None] / np.float32(257)
        if "transparency" in picture.info:
            values[counts == picture.info["transparency"]] = np.nan
        return values
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if "A" not in picture.mode and "transparency" not in picture.info:
        return np.atleast_3d(
            np.asarray(picture if picture.mode == mode else picture.convert(mode), np.float32)
        )
    pixels = np.asarray(picture.convert("RGBA"))
    values = pixels[..., : len(mode)].astype(np.float32)
    values[pixels[..., 3] == 0] = np.nan
    return values


def read_grey(path: Path) -> np.ndarray:
    """Float32 of shape (height, width), with NaN where it is transparent or has a line drawn in colour."""
    values = levels(open_picture(path))
    if values.shape[2] == 1:
        return values[..., 0]
    red, green, blue = np.moveaxis(values, 2, 0)
    tinted = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue) > _TINT
    if tinted.sum() > _MOST_TINTED * np.isfinite(green).sum() or _has_patch(tinted):
        raise InputError(
            f"{path.name} is colour-enhanced, so its brightness does not measure one quantity. "
            "Give the plain grey picture."
        )
    # JPEG's own luma, arranged to be exact for a true grey.
    grey = green + 0.299 * (red - green) + 0.114 * (blue - green)
    grey[tinted] = np.nan
    return grey


def _has_patch(marks: np.ndarray) -> bool:
    rows, columns = (size // _PATCH for size in marks.shape)
    blocks = marks[: rows * _PATCH, : columns * _PATCH].reshape(rows, _PATCH, columns, _PATCH)
    return bool(blocks.all(axis=(1, 3)).any())
