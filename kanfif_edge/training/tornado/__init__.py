"""Training the tornado detectors."""

from kanfif_edge.training.tornado.family import TornadoFamily

__all__ = ["TornadoFamily"]
