"""Training the on-board model."""
