"""Results on their way out: the export formats, and the ground side of the space packets."""
