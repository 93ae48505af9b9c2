"""MAE, RMSE and bias, with intervals from resampling storms: a storm's errors are far from independent."""

from typing import Any

import numpy as np

from kanfif_edge.datasets.splits import TARGETS
from kanfif_edge.datasets.storms import category_of

METRICS = ("mae", "rmse", "bias")
CATEGORIES = {-1: "TD", 0: "TS", **{number: str(number) for number in range(1, 6)}}

_DRAWS = 2000


class Scorer:
    """Scores errors of shape (N, 2). Every model meets the same draws, so differences are paired."""

    def __init__(self, storms: np.ndarray) -> None:
        self._storm = np.unique(storms, return_inverse=True)[1]
        self.storms, self.windows = int(self._storm.max()) + 1, len(storms)
        draws = np.random.default_rng(0).multinomial(self.storms, [1 / self.storms] * self.storms, _DRAWS)
        self._weights = np.vstack([np.ones(self.storms), draws])  # the data itself, then each draw

    def scores(self, errors: np.ndarray) -> dict[str, dict[str, Any]]:
        """By target: each of METRICS, and its 95% interval, which one storm cannot give."""
        return {
            target: self._entry("mae", self._means(abs(error)))
            | self._entry("rmse", np.sqrt(self._means(error**2)))
            | self._entry("bias", self._means(error))
            for target, error in zip(TARGETS, errors.T)
        }

    def difference(self, errors: np.ndarray, others: np.ndarray) -> dict[str, dict[str, Any]]:
        """By target: the MAE of `errors` less that of `others`."""
        excess = abs(errors) - abs(others)
        return {target: self._entry("mae", self._means(column)) for target, column in zip(TARGETS, excess.T)}

    def _means(self, values: np.ndarray) -> np.ndarray:
        return self._weights @ np.bincount(self._storm, values) / (self._weights @ np.bincount(self._storm))

    def _entry(self, metric: str, means: np.ndarray) -> dict[str, Any]:
        interval = np.percentile(means[1:], [2.5, 97.5]).tolist() if self.storms > 1 else None
        return {metric: float(means[0]), f"{metric}_interval": interval}


def summarize(errors: np.ndarray, truth: np.ndarray, storms: np.ndarray) -> dict[str, Any]:
    """The scores overall, and in each Saffir-Simpson category of the true wind."""
    categories = np.array([category_of(wind) for wind in truth[:, 0]])
    by_category = {}
    for category in np.unique(categories).tolist():
        within = categories == category
        scorer = Scorer(storms[within])
        counts = {"samples": scorer.windows, "storms": scorer.storms}
        by_category[CATEGORIES[category]] = {**counts, **scorer.scores(errors[within])}
    return {**Scorer(storms).scores(errors), "by_category": by_category}
