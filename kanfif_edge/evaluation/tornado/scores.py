"""How well probabilities and alerts match labels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sklearn import metrics


class Scores(NamedTuple):
    """None stands for a score that these samples leave undefined."""

    accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None
    roc_auc: float | None
    pr_auc: float | None  # average precision
    csi: float | None
    kappa: float | None
    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int

    @property
    def one_class(self) -> str | None:
        """What the model does, if it gives every sample the same answer."""
        if not self.true_positives + self.false_positives:
            return "never alerts"
        return None if self.true_negatives + self.false_negatives else "always alerts"


def score(labels: np.ndarray, outputs: Mapping[str, np.ndarray]) -> Scores:
    probability, alerts = outputs["probability"], outputs["alert"] > 0
    counts = metrics.confusion_matrix(labels, alerts, labels=[False, True])
    quiet, false_alarms, misses, hits = counts.ravel().tolist()
    mixed = 0 < labels.sum() < len(labels)
    return Scores(
        accuracy=(hits + quiet) / len(labels),
        precision=_ratio(hits, hits + false_alarms),
        recall=_ratio(hits, hits + misses),
        f1=_ratio(2 * hits, 2 * hits + false_alarms + misses),
        roc_auc=float(metrics.roc_auc_score(labels, probability)) if mixed else None,
        pr_auc=float(metrics.average_precision_score(labels, probability)) if mixed else None,
        csi=_ratio(hits, hits + false_alarms + misses),
        kappa=None if len(labels) in (hits, quiet) else float(metrics.cohen_kappa_score(labels, alerts)),
        true_positives=hits,
        false_positives=false_alarms,
        true_negatives=quiet,
        false_negatives=misses,
    )


def best_threshold(labels: np.ndarray, probability: np.ndarray) -> float:
    """The threshold with the highest F1, midway between two samples, so that rounding flips neither."""
    precision, recall, thresholds = metrics.precision_recall_curve(labels, probability)
    best = int((precision * recall / np.maximum(precision + recall, 1e-12))[:-1].argmax())
    below = thresholds[best - 1] if best else np.float32(0)
    middle = (below + thresholds[best]) / 2
    return float(middle if middle > below else thresholds[best])


def formatted(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
