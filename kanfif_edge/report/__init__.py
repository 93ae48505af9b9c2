"""Findings, CSV and printable text, which many layers write."""
