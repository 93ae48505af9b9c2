"""What the bulletins give with no picture: the latest one's wind, and a regression on the last three."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from kanfif_edge.datasets.onboard import lives
from kanfif_edge.evaluation.onboard.series import bulletins_from, hours_of
from kanfif_edge.tasks.onboard.bulletins import Bulletins
from kanfif_edge.tasks.onboard.frames import Frame

LATEST, REGRESSION = "latest bulletin", "regression on bulletins"

_FOLDS = 11
_FEWEST_STORMS = 2  # to fit on


def baselines(scored: Sequence[Frame], others: Sequence[Frame], delay_hours: float) -> dict[str, np.ndarray]:
    """Each scored frame's winds, with NaN until a bulletin has come. All frames are labelled.

    The regression is fitted on `others` and on the scored storms, but never on the storm that it predicts.
    """
    from sklearn.linear_model import HuberRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    features = np.concatenate([_features(frames, delay_hours) for frames in (scored, others)])
    truth = np.array([frame.labels["wind_kt"] for frame in (*scored, *others)])
    storms = [number for number, (_, at) in enumerate([*lives(scored), *lives(others)]) for _ in at]
    storm, is_scored = np.array(storms), np.arange(len(truth)) < len(scored)
    has_bulletin = np.isfinite(features[:, 0])
    regression = np.full(len(truth), np.nan)
    for fold in range(_FOLDS):
        left_out = is_scored & (storm % _FOLDS == fold)
        predicted, fitted = has_bulletin & left_out, has_bulletin & ~left_out
        if not predicted.any():
            continue
        if len(set(storm[fitted])) < _FEWEST_STORMS:
            return {LATEST: features[is_scored, 0]}
        model = make_pipeline(StandardScaler(), HuberRegressor(max_iter=1000))
        regression[predicted] = model.fit(features[fitted], truth[fitted]).predict(features[predicted])
    return {LATEST: features[is_scored, 0], REGRESSION: regression[is_scored]}


def _features(frames: Sequence[Frame], delay_hours: float) -> np.ndarray:
    """The latest wind and its changes over 6 and 12 hours, then each times the bulletin's age."""
    received, rows = Bulletins(bulletins_from(frames, delay_hours)), np.full((len(frames), 7), np.nan)
    for row, frame in zip(rows, frames):
        if known := received.known_at(frame.storm, frame.time):
            hours, winds = hours_of([each.time for each in known]), [each.wind_kt or 0 for each in known]
            latest, *earlier = np.interp(hours[-1] - np.array([0, 6, 12]), hours, winds)
            values = np.array([latest, *(latest - earlier)])
            age = (frame.time - known[-1].time) / timedelta(days=1)
            row[:] = *values, *values * age, age
    return rows
