"""One training loop, and what each task family plugs into it."""

from kanfif_edge.extras import require_workstation

require_workstation()
