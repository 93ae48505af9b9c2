"""Tornado detection from one frame of dual-polarisation radar, in TorNet's layout."""
