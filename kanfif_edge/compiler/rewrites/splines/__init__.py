"""Spline layers as features of their input, then one matrix product."""
