"""ROC and precision-recall curves."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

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
    from kanfif_edge.evaluation.drawing import GREY, add_legend, line_style, panels, point_style

    traced = {label: each for label, each in curves.items() if each}
    if not traced:
        return
    (first, (roc,)), (second, (precision_recall,)) = panels(3.2), panels(3.2)
    drawn: dict[str, Any] = {}
    for rank, (label, curve) in enumerate(traced.items()):
        each, line, point = scores[label], line_style(rank, len(traced)), point_style(rank, 11)
        negatives = each.false_positives + each.true_negatives
        drawn[label] = (
            *roc.plot([0, *curve.false_positive_rate], [0, *curve.recall], **line),
            *roc.plot(each.false_positives / negatives, each.recall or 0, **point),
        )
        precision_recall.step([0, *curve.recall], [curve.precision[0], *curve.precision], **line)
        if each.precision is not None:
            precision_recall.plot(each.recall or 0, each.precision, **point)
    (drawn["chance"],) = roc.plot([0, 1], [0, 1], ":", color=GREY)
    precision_recall.axhline(curve.precision[-1], linestyle=":", color=GREY)
    roc.set(title="ROC", xlabel="false positive rate", ylabel="recall")
    precision_recall.set(title="Precision and recall", xlabel="recall", ylabel="precision", ylim=(0, 1.05))
    for figure in (first, second):
        add_legend(figure, drawn)
        yield Chart("At every threshold", "Each mark is at a bundle's stored threshold.", figure)
