"""Turns a picture into a model's input, as torchvision's Resize, CenterCrop, ToTensor and Normalize do."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Tuple, Union

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator
from typing_extensions import Literal

from kanfif_edge.errors import InputError
from kanfif_edge.files.pictures import MAX_PIXELS, is_deep, levels, open_picture
from kanfif_edge.files.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image


class Preprocessing(Settings):
    """The model gets `(level / 255 - mean) / std`, for levels from 0 to 255 in the order red, green, blue."""

    channels: Literal[1, 3]
    height: PositiveInt
    width: PositiveInt
    channels_last: bool = False
    resize: Union[Literal["never", "stretch"], PositiveInt] = "never"  # or the shorter side, before a crop
    mean: Tuple[float, ...]
    std: Tuple[PositiveFloat, ...]

    @model_validator(mode="after")
    def _check(self) -> Preprocessing:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(f"give one mean and one std, or one for each of the {self.channels} channels")
        if isinstance(self.resize, int) and self.resize < max(self.height, self.width):
            raise ValueError(
                f"--resize must be at least {max(self.height, self.width)}, the size of the crop"
            )
        return self

    def read(self, path: Path) -> np.ndarray:
        """Float32, with the channels first or last."""
        picture = open_picture(path)
        if ("A" in picture.mode or "transparency" in picture.info) and np.isnan(levels(picture)).any():
            raise InputError(
                f"{path.name} has transparent parts. Save it on a background like the model's data."
            )
        if is_deep(picture):
            picture, white = picture.convert("F"), 65535
        else:
            picture.info.pop("transparency", None)
            picture, white = picture.convert("L" if self.channels == 1 else "RGB"), 255
        values = np.atleast_3d(np.asarray(self._fitted(picture, path.name), np.float32)) / np.float32(white)
        values = (values - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        values = np.broadcast_to(values, (self.height, self.width, self.channels))
        return values if self.channels_last else values.transpose(2, 0, 1)

    def _fitted(self, picture: Image, name: str) -> Image:
        from PIL.Image import Resampling

        size = (self.width, self.height)
        if self.resize == "stretch":
            return picture.resize(size, Resampling.BILINEAR)
        if self.resize == "never":
            if picture.size != size:
                raise InputError(
                    f"{name} is {picture.width} by {picture.height} pixels, and the model takes {self.width} "
                    f"by {self.height}. Resize it, or convert with --resize, as the model was trained."
                )
            return picture
        width, height = (self.resize * side // min(picture.size) for side in picture.size)
        if width * height > MAX_PIXELS:
            raise InputError(f"{name} is too long and thin to resize. Crop it.")
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        resized = picture.resize((width, height), Resampling.BILINEAR)
        return resized.crop((left, top, left + self.width, top + self.height))
