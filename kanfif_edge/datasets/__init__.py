"""Makes, splits and checks the folders that models are trained and scored on."""

from kanfif_edge.extras import require_workstation

require_workstation()
