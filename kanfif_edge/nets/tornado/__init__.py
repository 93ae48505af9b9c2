"""The tornado detectors: a CNN, VGG19 or Xception backbone under a dense or FastKAN head."""

from kanfif_edge.nets.tornado.network import build_tornado_net

__all__ = ["build_tornado_net"]
