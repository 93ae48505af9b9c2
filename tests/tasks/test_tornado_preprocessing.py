"""The pipelines and augmentations, against the paper's description."""

import numpy as np
import pytest
from scipy import ndimage

from kanfif_edge.errors import InputError
from kanfif_edge.tasks.tornado.task import TornadoTask
from kanfif_edge.training.tornado.augment import augment

V1, V2 = TornadoTask("v1"), TornadoTask("v2")
SPANS = {
    "DBZ": (-20, 60),
    "VEL": (-60, 60),
    "KDP": (-2, 5),
    "RHOHV": (0.2, 1.04),
    "ZDR": (-1, 8),
    "WIDTH": (0, 9),
}
INSIDE = np.s_[..., 8:-8, 8:-8]


@pytest.fixture
def frame():
    """Noise at every gate, from 5 to 65 km."""
    rng = np.random.default_rng(0)
    fields = {name: rng.uniform(*span, (1, 120, 240, 2)).astype(np.float32) for name, span in SPANS.items()}
    return {**fields, "range_folded_mask": rng.random((1, 120, 240, 2)) // 0.9, "range_limits": [[5e3, 65e3]]}


def radar(task, frame):
    return task.encode(frame)[0][0][0]


def test_v1_only_scales(frame):
    before = frame["VEL"].copy()
    expected = [
        np.interp(frame[name][0, ..., sweep], SPANS[name], (-1, 1)) for name in SPANS for sweep in (0, 1)
    ]
    np.testing.assert_allclose(radar(V1, frame), expected, atol=1e-6)
    np.testing.assert_array_equal(frame["VEL"], before)


def test_v2_filters_each_variable_in_its_own_way(frame):
    plain, result = radar(V1, frame).reshape(6, 2, 120, 240), radar(V2, frame)

    def smooth(field, sigma):
        return ndimage.gaussian_filter(field, (0, sigma, sigma))

    kilometres = 5.125 + np.arange(240) / 4
    far = kilometres / 230
    expected = [
        (1 - far) * smooth(plain[0], 1) + far * smooth(plain[0], 2),
        ndimage.median_filter(plain[1], (1, 3, 3)),
        smooth(plain[2], 0.5),
        plain[3],
        smooth(plain[4], 1),
        plain[5],
    ]
    np.testing.assert_allclose(result[:12][INSIDE], np.concatenate(expected)[INSIDE], atol=1e-5)
    np.testing.assert_array_equal(result[12], frame["range_folded_mask"][0].any(-1))
    np.testing.assert_allclose(result[13], np.tile(np.minimum(1, 10 / kilometres), (120, 1)), rtol=1e-6)


@pytest.mark.parametrize("fill", [-999, np.nan])
def test_missing_gates_neither_spread_nor_fill_in(frame, fill):
    missing = np.random.default_rng(1).random((120, 240)) < 0.4
    frame["VEL"][0, missing] = fill
    for name in ("DBZ", "KDP", "ZDR"):
        frame[name][0] = np.where(missing[..., None], fill, SPANS[name][1])
    result = radar(V2, frame)
    np.testing.assert_allclose(result[[0, 4, 8]], [np.where(missing, 0, 1)] * 3, atol=1e-5)
    assert (result[2][missing] == 0).all()
    velocity = np.where(missing, np.nan, frame["VEL"][0, ..., 0] / 60)
    for azimuth, gate in np.argwhere(~missing)[::97]:
        window = velocity[max(azimuth - 1, 0) : azimuth + 2, max(gate - 1, 0) : gate + 2]
        assert result[2, azimuth, gate] == pytest.approx(np.nanmedian(window), abs=1e-6)


def test_doubtful_frames_are_flagged(frame):
    frame["VEL"][:] = -999
    frame["WIDTH"][0, 0, 0, 0] = 1e30
    (result,), flags = V2.encode(frame)
    assert flags == [("no_VEL", "WIDTH_clipped")]
    assert result.max() == 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"range_limits": [[5, 65]]}, "in metres"),
        ({"range_limits": [[np.nan, 65e3]]}, "in metres"),
        ({"range_folded_mask": np.full((1, 120, 240, 2), 255)}, "other than 0 and 1"),
        ({"KDP": np.full((1, 120, 240, 2), np.inf)}, "KDP holds infinite"),
        ({"KDP": np.zeros((120, 240, 2))}, "batch axis"),
    ],
)
def test_unusable_frames_are_refused(frame, change, message):
    with pytest.raises(InputError, match=message):
        V2.encode({**frame, **change})


def test_an_infinite_value_is_refused_even_where_there_is_no_echo(frame):
    frame["DBZ"][0, 0, 0, 0], frame["ZDR"][0, 0, 0, 0] = -999, np.inf
    with pytest.raises(InputError, match="ZDR holds infinite"):
        V2.encode(frame)


def test_a_boolean_mask_is_taken(frame):
    as_boolean = {**frame, "range_folded_mask": frame["range_folded_mask"] > 0}
    np.testing.assert_array_equal(radar(V2, as_boolean), radar(V2, frame))


def test_an_alert_is_a_probability_at_the_threshold_or_over():
    result = TornadoTask(threshold=0.5).decode([np.float32([-1e4, -np.log(3), 0, 1e4])], [()] * 4)
    np.testing.assert_allclose(result["probability"], [0, 0.25, 0.5, 1], atol=1e-7)
    assert result["alert"].tolist() == [0, 0, 1, 1]


def test_synthetic_tornadoes_have_a_cyclonic_couplet_and_others_none():
    velocity = V2.example_inputs(10, seed=5)["VEL"][..., 0]
    velocity[velocity == -999] = np.nan
    shear = np.nanmax(velocity[:, 8:] - velocity[:, :-8], axis=(1, 2))
    assert shear[::2].min() > 30 > 15 > shear[1::2].max()


def test_augmentations_vary_a_frame_and_keep_its_meaning():
    clean = radar(V2, V2.example_inputs(1, seed=2))
    clean[10, :10] = 10  # marks one side, at the edge of the range
    before = clean.copy()
    results = [augment(clean, np.random.default_rng(seed)) for seed in range(30)]
    np.testing.assert_array_equal(clean, before)
    np.testing.assert_array_equal(augment(clean, np.random.default_rng(0)), results[0])
    assert len({result.tobytes() for result in results}) > 25
    assert 5 < sum(result[10, -2].mean() > 5 for result in results) < 25
    for result in results:
        assert (result.shape, result.dtype) == (clean.shape, np.float32)
        assert np.abs(result).max() <= 10
        assert np.isin(result[12:], clean[12:]).all()
        assert (result[2][result[12] == 1] == 0).all()
        assert (result[0] == 0).mean() == pytest.approx((clean[0] == 0).mean(), abs=0.1)
        assert result[6][result[6] != 0].mean() == pytest.approx(clean[6][clean[6] != 0].mean(), abs=0.2)
