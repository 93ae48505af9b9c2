"""PyTorch networks, and readers of their checkpoints."""

from kanfif_edge.extras import require_workstation

require_workstation()
