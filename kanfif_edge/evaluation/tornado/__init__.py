"""Scoring tornado detectors."""

from kanfif_edge.evaluation.tornado.report import evaluate

__all__ = ["evaluate"]
