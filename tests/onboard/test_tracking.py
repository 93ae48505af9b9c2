from datetime import timedelta, timezone

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from kanfif_edge.evaluation.onboard.series import Case, winds_of
from kanfif_edge.tasks.onboard.tracking import Memory, Sighting, Tracking, estimate
from kanfif_edge.training.onboard.calibration import fitted
from tests.frames import START

PLAIN = Tracking(width_power=0)


def level(wind):
    return 3 * (np.cbrt(np.divide(wind, 55)) - 1)


def knots(level):
    return 55 * (1 + level / 3) ** 3


def at(hours):
    return START + timedelta(hours=float(hours))


def remembered(sightings):
    memory = Memory()
    for sighting in sightings:
        memory = memory.with_sighting(sighting)
    return memory


def steady(wind, hours):
    return [Sighting(at(hour), wind, 0) for hour in hours]


def covariances(tracking, frame_hours, true_hours):
    """Of frames and then true winds, from scikit-learn's kernels."""
    frames = np.array(frame_hours, float)[:, None]
    times = np.concatenate([frames + tracking.frame_lead_hours, np.array(true_hours, float)[:, None]])
    gains = np.r_[[tracking.frame_gain] * len(frames), [1] * len(true_hours)]
    slow = tracking.wind_spread**2 * Matern(tracking.wind_hours * 3**0.5, nu=1.5)
    quick = tracking.quick_spread**2 * Matern(tracking.quick_hours * 3**0.5, nu=1.5)
    joint = (slow + quick)(times) * np.outer(gains, gains)
    errors = tracking.frame_drift**2 * Matern(tracking.drift_hours, nu=0.5)(frames) + tracking.storm_bias**2
    joint[: len(frames), : len(frames)] += errors + tracking.frame_noise**2 * np.eye(len(frames))
    return joint


@pytest.mark.parametrize("seed", range(5))
def test_it_is_the_textbooks_conditional_distribution(seed):
    rng = np.random.default_rng(seed)
    hours = [*sorted(rng.choice(range(0, 40, 2), 12, replace=False)), 41.5]
    winds, reports = rng.normal(70, 4, len(hours)), {12: 65.0, 24: 70.0}
    joint = covariances(PLAIN, hours, [*reports, hours[-1]])
    seen = joint[:-1, :-1] + np.diag([0] * len(hours) + [PLAIN.bulletin_noise**2] * len(reports))
    values = np.r_[level(winds) - PLAIN.frame_offset, level(list(reports.values()))]
    weights = np.linalg.solve(seen, joint[-1, :-1])
    spread = (joint[-1, -1] - weights @ joint[-1, :-1]) ** 0.5
    expected = knots(weights @ values + spread * np.array([0, -1.2816, 1.2816]))

    *earlier, now = (Sighting(at(hour), wind, 0) for hour, wind in zip(hours, winds))
    actual = estimate(PLAIN, now, remembered(earlier), [(at(hour), wind) for hour, wind in reports.items()])
    assert actual[:3] == pytest.approx(expected) and not actual.flags


@pytest.mark.parametrize("minutes", [10, 30, 60, 180, 720])
def test_seconds_of_jitter_and_the_order_of_arrival_change_nothing(minutes):
    rng = np.random.default_rng(minutes)
    hours = np.arange(0, 80, minutes / 60)
    winds = 50 + hours / 2 + rng.normal(0, 8, len(hours))
    exact, jittered = (
        [Sighting(at(hour), wind, 0) for hour, wind in zip(times, winds)]
        for times in (hours, hours + rng.uniform(-3, 3, len(hours)) / 3600)
    )
    shuffled = remembered(jittered[index] for index in rng.permutation(len(hours) - 1))
    expected = estimate(PLAIN, exact[-1], remembered(exact[:-1]))
    assert estimate(PLAIN, jittered[-1], shuffled)[:3] == pytest.approx(expected[:3], abs=0.05)
    assert shuffled.sums.shape == Memory().sums.shape


def test_a_time_may_have_a_zone():
    memory, in_tokyo = (
        remembered(steady(100, range(24))),
        at(24 + 9).replace(tzinfo=timezone(timedelta(hours=9))),
    )
    assert estimate(PLAIN, Sighting(in_tokyo, 70, 0), memory) == estimate(
        PLAIN, Sighting(at(24), 70, 0), memory
    )


def test_a_gap_widens_the_interval_until_the_past_is_forgotten():
    memory = remembered(steady(100, range(24)))
    soon, later, forgotten = (estimate(PLAIN, Sighting(at(hour), 70, 0), memory) for hour in (24, 48, 2400))
    assert forgotten == estimate(PLAIN, Sighting(at(0), 70, 0), Memory())
    assert soon.wind_kt > later.wind_kt > forgotten.wind_kt - 1
    assert soon.wind_high_kt / soon.wind_kt < later.wind_high_kt / later.wind_kt


@pytest.mark.parametrize("late", [20.0, 20.5, 21.9])
def test_a_late_frame_owes_nothing_to_later_ones(late):
    past, sighting = steady(60, range(20)), Sighting(at(late), 62, 0)
    calm, violent = (remembered(past + steady(wind, late + np.arange(0.05, 9))) for wind in (30, 150))
    assert estimate(PLAIN, sighting, calm) == estimate(PLAIN, sighting, violent)
    assert estimate(PLAIN, sighting, calm) != estimate(PLAIN, sighting, Memory())


@pytest.mark.parametrize("wind", [30, 60, 100, 140])
@pytest.mark.parametrize("history", [0, 3, 48])
@pytest.mark.parametrize("earlier", [0, 3])
def test_a_bulletin_that_is_40_kt_wrong_is_flagged(wind, history, earlier):
    tracking, memory = Tracking(), remembered(steady(wind, range(48 - history, 48)))
    now, before = Sighting(at(48), wind, 0), [(at(36 - 6 * back), wind) for back in range(earlier)]
    right = estimate(tracking, now, memory, [*before, (at(42), wind)])
    assert not right.flags and right.wind_kt == pytest.approx(wind, rel=0.06)
    for wrong in [wind + 40] + [wind - 40] * (wind > 50):
        result = estimate(tracking, now, memory, [*before, (at(42), wrong)])
        assert result.flags
        if earlier:
            assert result.flags == ("bulletin_ignored",)
            assert result[:3] == pytest.approx(estimate(tracking, now, memory, before)[:3])


@pytest.mark.parametrize(("miss", "flags"), [(14, ()), (16, ("bulletin_disagrees",))])
def test_a_bulletin_over_15_kt_from_the_frames_is_flagged(miss, flags):
    now = Sighting(at(0), 100, 0)
    said = estimate(PLAIN, now, Memory()).wind_kt - miss
    assert estimate(PLAIN, now, Memory(), [(at(0), said)]).flags == flags


def test_fitting_makes_an_overconfident_interval_hold_its_share():
    rng, hours = np.random.default_rng(0), [0, 4, 8]
    draws = rng.multivariate_normal(np.zeros(4), covariances(PLAIN, hours, hours[-1:]), 100)
    cases = []
    for *seen, truth in knots(np.maximum(draws + np.r_[[PLAIN.frame_offset] * 3, 0], level(10))):
        *earlier, now = (Sighting(at(hour), wind, 0) for hour, wind in zip(hours, seen))
        cases.append(Case(now, remembered(earlier), [], truth))

    def coverage(tracking):
        _, low, high = winds_of(tracking, cases).T
        return np.mean([below <= case.true_kt <= above for below, case, above in zip(low, cases, high)])

    names = ("wind_spread", "quick_spread", "frame_noise", "frame_drift", "storm_bias")
    narrow = PLAIN.model_copy(update={name: getattr(PLAIN, name) / 3 for name in names})
    assert coverage(narrow) < 0.5 and 0.7 <= coverage(fitted(narrow, cases, steps=12)) <= 0.9
