"""curves.json: a few learned edge functions, kept for reports because the graphs fold them away."""

from typing import List

from kanfif_edge.files.settings import Settings


class Curve(Settings):
    """What one input of a layer adds to one of its outputs."""

    layer: str
    input: int
    output: int
    x: List[float]
    y: List[float]


class Curves(Settings):
    curves: List[Curve]  # the largest first
