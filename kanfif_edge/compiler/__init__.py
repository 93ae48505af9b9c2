"""Module, rewritten module, ONNX, passes, proof, bundle: the one path from a model to a device."""

from kanfif_edge.extras import require_workstation

require_workstation()
