from datetime import datetime

import numpy as np
import pytest

from kanfif_edge.datasets.splits import StormKey
from kanfif_edge.evaluation.cyclone.baseline import track_baseline
from kanfif_edge.evaluation.cyclone.cases import Cases
from kanfif_edge.evaluation.cyclone.scores import summarize


def test_scores_overall_and_by_category():
    errors = np.array([[3.0, 1], [-4, 1], [1, 1]])
    scores = summarize(errors, np.array([[33, 9], [34, 9], [63, 9]]), np.array([0, 0, 0]))
    assert scores["wind_kt"] == {
        "mae": pytest.approx(8 / 3),
        "rmse": pytest.approx((26 / 3) ** 0.5),
        "bias": 0,
        **dict.fromkeys(["mae_interval", "rmse_interval", "bias_interval"]),
    }
    by_category = {
        name: (each["samples"], each["wind_kt"]["bias"]) for name, each in scores["by_category"].items()
    }
    assert by_category == {"TD": (1, 3), "TS": (2, -1.5)}


def test_intervals_are_as_wide_as_the_storms_make_them_however_many_samples_each_has():
    offsets = np.random.default_rng(0).normal(0, 5, (100, 2))
    storms = np.repeat(np.arange(100), 50)
    low, high = summarize(offsets[storms], np.full((5000, 2), 50), storms)["wind_kt"]["bias_interval"]
    assert high - low == pytest.approx(2 * 1.96 * offsets[:, 0].std() / 10, rel=0.1)


def storms(numbers, windows=20):
    """Wind is 1010 less the pressure, and RMW twice the latitude."""
    keys = [StormKey(datetime(2020, 1, 1), f"S{number}") for number in numbers for _ in range(windows)]
    rngs = map(np.random.default_rng, numbers)
    track = np.concatenate(
        [rng.uniform([5, 120, 0, 0, 900], [30, 160, 99, 5, 1000], (windows, 3, 5)) for rng in rngs]
    )
    truth = np.stack([1010 - track[:, -1, 4], 2 * track[:, -1, 0]], 1)
    return Cases([None] * len(keys), keys, track, truth)


@pytest.mark.parametrize(
    ("scored", "train", "kind"),
    [
        (storms([0]), storms(range(6)), "train"),
        (storms([0], 250), storms(range(5), 250), "train"),
        (storms(range(6)), None, "cross-validation"),
        (storms(range(6)), storms(range(6)), "cross-validation"),
    ],
)
def test_the_baseline_learns_the_track_but_never_from_the_storm_that_it_answers(scored, train, kind):
    baseline = track_baseline(scored, train)
    assert baseline.kind == kind
    assert abs(baseline.predicted - scored.truth).mean() < 1.5

    def spoiled(cases):
        first = np.array([storm.name == "S0" for storm in cases.storms])
        return cases._replace(truth=cases.truth + 100 * first[:, None])

    again = track_baseline(spoiled(scored), train and spoiled(train))
    np.testing.assert_array_equal(again.predicted[:20], baseline.predicted[:20])


def test_too_few_storms_take_the_published_relations():
    scored = storms([0, 1])
    scored.track[0, -1] = [-20, 130, 0, 0, 950]
    scored.track[1, -1, 4] = 1013
    baseline = track_baseline(scored, storms([2]))
    assert baseline.kind == "published"
    assert baseline.predicted[0] == pytest.approx([93.6, 16.66], abs=0.05)
    assert baseline.predicted[1, 0] == 0
