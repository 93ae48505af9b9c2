"""Fits the constants that join frames and bulletins, on storms that the network has not learnt from."""

from collections.abc import Sequence

import numpy as np

from kanfif_edge.evaluation.onboard.series import BULLETIN_STEP_KT, Case, bulletins_from, cases_of, winds_of
from kanfif_edge.tasks.onboard.frames import Frame
from kanfif_edge.tasks.onboard.tracking import Memory, Tracking

_QUANTILES = np.array([0.5, 0.1, 0.9])  # that the wind and its interval's ends stand for
_RESTRAINT = 3  # keeps a constant that the storms say little about near its start
_ROUNDING_KT = 0.5  # smooths the loss's corner, for the search's sake
# Bulletins as they come: hours late (None for absent), and their noise in knots before rounding.
_SCENARIOS = ((None, 0), (None, 0), (3, 1), (6, 2), (12, 0), (12, 0), (24, 0), (24, 1), (42, 2))
# Every storm in a record starts weak, but a satellite or a user may first see one at its height.
_FIRST_SIGHTS = 0.15
_SIGNED = {
    "frame_lead_hours": 10,
    "frame_offset": 0.2,
    "trend_weight": 1,
    "width_power": 1,
}  # with their units
_FRAME_ERRORS = ("frame_noise", "frame_drift", "storm_bias")
_ERROR_SCALES = (1, 0.7, 1.4, 2, 3, 5)
_CASES_TO_RESCALE, _CASES_TO_FIT = 150, 2700
_WORTHWHILE = 0.9  # of the loss: a few storms cannot show a smaller gain


def drawn_cases(frames: Sequence[Frame], sighted: np.ndarray, count: int = _CASES_TO_FIT) -> list[Case]:
    """Frames drawn evenly, with bulletins that are absent, late, noisy and rounded."""
    rng, cases = np.random.default_rng(0), []
    for delay, noise in _SCENARIOS:
        bulletins = [
            said._replace(wind_kt=max(1, round(wind / BULLETIN_STEP_KT)) * BULLETIN_STEP_KT)
            for said in ([] if delay is None else bulletins_from(frames, delay, step_kt=1))
            for wind in [(said.wind_kt or 0) + rng.normal(0, noise)]
        ]
        chosen = set(rng.permutation(len(frames))[: count // len(_SCENARIOS)].tolist())
        cases += [case for at, case in enumerate(cases_of(frames, sighted, bulletins)) if at in chosen]
    return [case._replace(memory=Memory()) if rng.random() < _FIRST_SIGHTS else case for case in cases]


def _misses(tracking: Tracking, cases: Sequence[Case]) -> np.ndarray:
    """Errors weighted so that their sizes sum to the quantile loss, which rewards an honest interval too."""
    errors = np.array([case.true_kt for case in cases])[:, None] - winds_of(tracking, cases)
    return (errors * np.where(errors > 0, _QUANTILES, 1 - _QUANTILES)).ravel()


def fitted(start: Tracking, cases: Sequence[Case], steps: int = 15) -> Tracking:
    """All the constants. This needs some twenty storms."""
    from scipy.optimize import least_squares

    def moved(moves: np.ndarray) -> Tracking:
        changes = {
            name: value + move * _SIGNED[name] if name in _SIGNED else value * np.exp(move)
            for (name, value), move in zip(start, moves.tolist())
        }
        return start.model_copy(update=changes)

    count = len(Tracking.model_fields)
    best = least_squares(
        lambda moves: np.r_[_misses(moved(moves), cases), _RESTRAINT * moves],
        np.zeros(count),
        bounds=(-1.5, 1.5),
        loss="soft_l1",
        f_scale=_ROUNDING_KT,
        max_nfev=steps,
        ftol=1e-4,
    )
    return Tracking(**{name: float(f"{value:.3g}") for name, value in moved(best.x)})


def rescaled(start: Tracking, frames: Sequence[Frame], sighted: np.ndarray) -> Tracking:
    """`start`, with the frames' errors scaled to those that this network makes."""
    cases = list(cases_of(frames, sighted))[:: -(-len(frames) // _CASES_TO_RESCALE)]
    choices = [
        start.model_copy(update={name: getattr(start, name) * scale for name in _FRAME_ERRORS})
        for scale in _ERROR_SCALES
    ]
    losses = [np.abs(_misses(choice, cases)).mean() for choice in choices]
    return choices[int(np.argmin(losses))] if min(losses) < _WORTHWHILE * losses[0] else start
