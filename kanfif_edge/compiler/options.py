"""The choices in a conversion, which its manifest records."""

from typing import Literal

from pydantic import Field, PositiveFloat

from kanfif_edge.compiler.rewrites.target import Pooling
from kanfif_edge.files.settings import Settings


class Options(Settings):
    soc: str | None = None
    batch: int = Field(1, ge=1, le=1024)
    temporal: Literal["unroll", "flatten"] = "unroll"
    pooling: Pooling = "matmul"
    tolerance: PositiveFloat | None = None
    allow_fp32: bool = False
    all_forms: bool = False
    board_script: bool = False
