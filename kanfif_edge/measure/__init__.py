"""Measures a bundle: its agreement with the original, and its speed."""
