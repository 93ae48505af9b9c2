"""ROC and precision-recall curves."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from kanfif_edge.evaluation.tornado.scores import Scores
from kanfif_edge.report.findings import Chart

_MOST_POINTS = 500


class Curves(NamedTuple):
    """The rates at each threshold, from the highest down."""

    threshold: np.ndarray
    recall: np.ndarray
    false_positive_rate: np.ndarray
    precision: np.ndarray


def trace_curves(labels: np.ndarray, probability: np.ndarray) -> Curves | None:
    """None if the labels are all of one class."""
    if labels.all() or not labels.any():
        return None
    points = np.array(roc_curve(labels, probability, drop_intermediate=False))[:, 1:]
    # Evenly along the curve, which keeps its steep start however rare tornadoes are.
    length = points[0] + points[1]
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS)))
    false_positive_rate, recall, threshold = points[:, kept]
    hits, false_alarms = recall * labels.sum(), false_positive_rate * (~labels).sum()
    return Curves(threshold, recall, false_positive_rate, hits / (hits + false_alarms))


def draw_curves(curves: Mapping[str, Curves | None], scores: Mapping[str, Scores]) -> Iterator[Chart]:
    from matplotlib.figure import Figure

    traced = {label: each for label, each in curves.items() if each}
    if not traced:
        return
    figures = Figure(figsize=(5, 4)), Figure(figsize=(5, 4))
    roc, precision_recall = (figure.subplots() for figure in figures)
    for label, curve in traced.items():
        each = scores[label]
        negatives = each.false_positives + each.true_negatives
        (line,) = roc.plot([0, *curve.false_positive_rate], [0, *curve.recall], label=label)
        roc.plot(each.false_positives / negatives, each.recall or 0, "o", color=line.get_color())
        precision_recall.step([0, *curve.recall], [curve.precision[0], *curve.precision], label=label)
        if each.precision is not None:
            precision_recall.plot(each.recall or 0, each.precision, "o", color=line.get_color())
    roc.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    precision_recall.axhline(curve.precision[-1], linestyle=":", color="grey", label="chance")
    roc.set(xlabel="false positive rate", ylabel="recall")
    precision_recall.set(xlabel="recall", ylabel="precision", ylim=(0, 1.05))
    for axes, figure, title in zip((roc, precision_recall), figures, ("ROC", "Precision and recall")):
        axes.legend()
        yield Chart(title, "Each dot marks a bundle's stored threshold.", figure)
