"""Every choice that tells one KAN-FIF variant from another."""

from typing import Literal

from pydantic import Field, PositiveInt

from kanfif_edge.files.settings import Settings

HEADS = 4  # not stored in a checkpoint; the authors' code fixes it


class Widths(Settings):
    """The defaults are the paper's."""

    lstm: PositiveInt = 64
    past_hidden: PositiveInt = 128
    past: PositiveInt = 32
    conv1: PositiveInt = 16
    conv2: PositiveInt = 32
    multiscale: PositiveInt = 32
    residual: PositiveInt = 64
    fusion: PositiveInt = 64
    scene_hidden: PositiveInt = 256
    scene: PositiveInt = 32
    attention: int = Field(default=32, gt=0, multiple_of=HEADS)
    task: PositiveInt = 32
    key_hidden: PositiveInt = 5  # this and the next two exist only without KAN
    query_hidden: PositiveInt = 8
    fourier: PositiveInt = 64


class KanFifConfig(Settings):
    # "flatten" is the paper's deploy variant, and "last" its no-sequence ablation.
    temporal: Literal["lstm", "flatten", "last"] = "lstm"
    past: Literal["kan", "mlp"] = "kan"
    scene: Literal["kan", "mlp"] = "kan"
    attention: Literal["kan", "mlp"] = "kan"
    constraint: Literal["kan", "fourier"] = "kan"
    decoder: Literal["kan", "mlp"] = "kan"
    widths: Widths = Widths()
