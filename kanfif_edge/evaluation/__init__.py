"""Scores bundles against labels, beside a baseline, and reports the result."""

from kanfif_edge.extras import require_workstation

require_workstation()
