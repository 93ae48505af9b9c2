"""Scoring users' own classifiers and regressors."""
