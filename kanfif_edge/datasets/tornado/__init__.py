"""Folders in TorNet's layout: reading, checking and synthesising them."""

from kanfif_edge.datasets.tornado.checking import check
from kanfif_edge.datasets.tornado.synth import synthesize, write_scene

__all__ = ["check", "synthesize", "write_scene"]
