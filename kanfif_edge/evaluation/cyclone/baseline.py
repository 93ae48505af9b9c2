"""What the track alone predicts. Pressure gives most of the wind, so a model has to beat this."""

from typing import NamedTuple

import numpy as np

from kanfif_edge.evaluation.cyclone.cases import Cases
from kanfif_edge.tasks.cyclone.history import NEW_STORM_AFTER
from kanfif_edge.tasks.cyclone.layout import TRACK_FEATURES

_LAT, _LON, _PRESSURE = map(TRACK_FEATURES.index, ("lat", "lon", "pressure"))
_FEWEST_STORMS = 3  # to fit on
_FEWEST_FOR_TREES = 1000  # windows
_FOLDS = 5


class Baseline(NamedTuple):
    predicted: np.ndarray  # (N, 2), as TARGETS
    kind: str  # "train", "cross-validation" or "published"
    method: str  # in words


def track_baseline(scored: Cases, train: Cases | None) -> Baseline:
    """Never fitted on a storm that it is scored on."""
    train = train and _apart_from(scored, train)
    if train and len(set(train.storms)) >= _FEWEST_STORMS:
        method = f"fitted on {len(set(train.storms))} training storms, none of them scored"
        return Baseline(_fit_and_predict(train, scored.track), "train", method)
    count = len(set(scored.storms))
    if count <= _FEWEST_STORMS:
        method = (
            "Atkinson and Holliday's pressure-wind relation and Willoughby's RMW, "
            "since there are too few storms to fit on (see --train)"
        )
        return Baseline(_published(scored.track), "published", method)
    folds = scored.storm_numbers % _FOLDS
    predicted = np.empty_like(scored.truth)
    for fold in np.unique(folds):
        predicted[folds == fold] = _fit_and_predict(scored.where(folds != fold), scored.track[folds == fold])
    method = (
        f"cross-validated in {min(count, _FOLDS)} folds of whole storms, for want of others (see --train)"
    )
    return Baseline(predicted, "cross-validation", method)


def _apart_from(scored: Cases, train: Cases) -> Cases:
    """Leaves out each storm that has a scored storm's name and season, or one of its windows."""
    windows, storms = {track.tobytes() for track in scored.track}, set(scored.storms)
    shared = {storm for storm, track in zip(train.storms, train.track) if track.tobytes() in windows}
    shared |= {
        storm
        for storm in set(train.storms)
        if any(
            other.name == storm.name and abs(other.start - storm.start) <= 2 * NEW_STORM_AFTER
            for other in storms
        )
    }
    return train.where(np.array([storm not in shared for storm in train.storms]))


def _published(track: np.ndarray) -> np.ndarray:
    wind_kt = 6.7 * np.maximum(1010 - track[:, -1, _PRESSURE], 0) ** 0.644
    rmw_km = 46.4 * np.exp(-0.0155 * 0.5144 * wind_kt + 0.0169 * abs(track[:, -1, _LAT]))
    return np.stack([wind_kt, rmw_km / 1.852], axis=1)


def _features(track: np.ndarray) -> np.ndarray:
    track = track.copy()
    track[..., _LON] %= 360
    return np.hstack([track.reshape(len(track), -1), _published(track)])


def _fit_and_predict(train: Cases, track: np.ndarray) -> np.ndarray:
    """Ridge regression and, given enough windows, boosted trees on what it leaves."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    known, asked = _features(train.track), _features(track)
    linear = make_pipeline(StandardScaler(), Ridge()).fit(known, train.truth)
    predicted = linear.predict(asked)
    if len(known) >= _FEWEST_FOR_TREES:
        for column, left in zip(predicted.T, (train.truth - linear.predict(known)).T):
            trees = HistGradientBoostingRegressor(
                loss="absolute_error", max_depth=4, early_stopping=False, random_state=0
            )
            column += trees.fit(known, left).predict(asked)
    return np.maximum(predicted, 0)
