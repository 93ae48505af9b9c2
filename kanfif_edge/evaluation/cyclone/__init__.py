"""Scoring estimates of wind and RMW."""
