"""Scores bundles against labels, beside a baseline, and reports the result."""
