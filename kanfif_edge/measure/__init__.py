"""Measures a bundle: its agreement with the original, its speed and its accuracy."""
