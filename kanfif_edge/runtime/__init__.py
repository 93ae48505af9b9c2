"""Runs a bundle on a device."""
