"""Scoring the on-board model."""
