"""What the cyclone task accepts, flags and refuses."""

import json

import numpy as np
import pytest

from kanfif_edge import InputError
from kanfif_edge.tasks.cyclone.ranges import read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from tests.support import RANGES, pictures
from tests.textbook import scaled_track

TASK = CycloneTask(read_ranges(RANGES))
TRACK = np.array([[[10, 185.5, 3, 1, 990], [11, 186, 6, 1, 985], [12, 186.5, 9, 2, 980]]] * 2)
IMAGE = pictures(2).astype(np.float16).astype(np.float32)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        lambda array: array.astype(">f8"),
        lambda array: array.astype(np.float16),
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    ],
)
def test_any_dtype_byte_order_or_layout_gives_the_same_feeds(form):
    (track, image), flags = TASK.encode({"track": form(TRACK), "image": form(IMAGE)})
    np.testing.assert_allclose(track, scaled_track(TRACK, RANGES), atol=1e-7)
    np.testing.assert_array_equal(image, IMAGE)
    assert all(feed.dtype == np.float32 and feed.flags.c_contiguous for feed in (track, image))
    assert flags == [(), ()]


def test_west_longitudes_mean_the_same_place():
    west = (TRACK - [0, 360, 0, 0, 0]).astype(np.float32)
    (track, _), flags = TASK.encode({"track": west, "image": IMAGE})
    np.testing.assert_allclose(track, scaled_track(TRACK, RANGES), atol=1e-7)
    assert flags == [(), ()] and west[0, 0, 1] == -174.5


def test_values_outside_their_range_are_flagged_and_not_clamped():
    inputs = {"track": changed(TRACK, (1, 0, 4), 878), "image": changed(IMAGE, (0, 0, 0, 0), 1.25)}
    (track, image), flags = TASK.encode(inputs)
    assert (track[1, 0, 4], image[0, 0, 0, 0]) == (pytest.approx(-0.1), 1.25)
    result = TASK.decode([np.float32([0.5, 1.1]), np.float32([-0.01, 0])], flags)
    assert result["wind_kt"] == pytest.approx([94.5, 185.1]) and result["rmw_nmi"] == pytest.approx([3.05, 5])
    assert result.flags == [
        ("image_out_of_range", "rmw_out_of_range"),
        ("pressure_out_of_range", "wind_out_of_range"),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": changed(IMAGE, (1, 3, 4, 5), np.nan)}, r"image\[1\] holds NaN.*\(3, 4, 5\)"),
        ({"image": changed(IMAGE, (0, 0, 0, 0), -np.inf)}, "infinite"),
        ({"image": changed(IMAGE, (0, 0, 0, 0), -999)}, "fill values"),
        ({"image": 190 + 110 * IMAGE}, "in kelvin"),
        ({"image": 255 * IMAGE}, r"0\.\.255"),
        ({"image": (255 * IMAGE).astype(np.uint8)}, r"0\.\.255"),
        ({"image": IMAGE.transpose(0, 2, 3, 1)}, r"must be \(N, 8, 156, 156\)"),
        ({"image": IMAGE[:1]}, "different numbers"),
        ({"image": np.ma.masked_greater(IMAGE, 0.9)}, "masked"),
        ({"track": TRACK[:, ::-1]}, r"track\[0\] runs backwards"),
        ({"track": TRACK[0]}, "batch axis"),
        ({"track": changed(TRACK, (0, 0, 2), np.nan)}, "track holds NaN"),
        ({"track": TRACK * [1, 1, 1, 1, 100]}, "in Pa"),
        ({"track": TRACK[..., [1, 0, 2, 3, 4]]}, "lat 185.5"),
        ({"track": scaled_track(TRACK, RANGES)}, "unscaled"),
        ({"track": TRACK.astype(str)}, "real numbers"),
        ({"img": IMAGE}, "takes the inputs"),
    ],
)
def test_bad_inputs_are_refused_with_their_cause(change, message):
    with pytest.raises(InputError, match=message):
        TASK.encode({"track": TRACK, "image": IMAGE, **change})


@pytest.mark.parametrize(
    ("track", "flags"),
    [
        (TRACK[:, [1, 0, 2]], ("track_not_3_hourly",)),
        (TRACK[:, [2, 2, 2]], ("track_not_3_hourly",)),
        (TRACK * [1, 1, 2, 1, 1], ("track_not_3_hourly",)),
        (changed(TRACK, np.s_[:, 0, 1], 145), ("track_jumps",)),
        (changed(TRACK, np.s_[:, 2, 1], -173.5), ()),
        (changed(TRACK, np.s_[:, 1, 2], 6.1), ()),
    ],
)
def test_a_window_must_be_one_storm_moving_forward(track, flags):
    assert TASK.encode({"track": track, "image": IMAGE})[1] == [flags] * 2


def test_kelvin_is_scaled_by_recorded_limits():
    task = CycloneTask(read_ranges({**RANGES, "kelvin": [[190, 320], [180, 260], [170, 300], [175, 305]]}))
    low, high = np.array([[190, 180, 170, 175] * 2, [320, 260, 300, 305] * 2])[..., None, None]
    mixed = np.stack([low + (high - low) * IMAGE[0], IMAGE[1]]).astype(np.float32)
    (_, image), flags = task.encode({"track": TRACK, "image": mixed})
    np.testing.assert_allclose(image, IMAGE, atol=1e-6)
    assert flags == [(), ()] and mixed[0].min() > 100


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_ranges_file_as_editors_save_it(encoding, tmp_path):
    typed = {name.upper(): [str(span["min"]), span["max"]] for name, span in RANGES.items()}
    (tmp_path / "r.json").write_text(json.dumps(typed, indent="\t"), encoding, newline="\r\n")
    assert read_ranges(tmp_path / "r.json") == read_ranges(RANGES)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"t":', '"time":', "t is missing.*time is not a known key"),
        ('"lon":', '"lat":', "'lat' appears twice"),
        ('"max": 400', '"max": 0', "t: min .* must be below max"),
        ('"max": 400', '"max": NaN', "t.max.*finite"),
        ('"max": 1010', '"max": 101000', "hPa"),
        ("44.9", "44,9", "line 1"),
    ],
)
def test_a_bad_ranges_file_is_explained(old, new, message, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(RANGES).replace(old, new))
    with pytest.raises(InputError, match=message):
        read_ranges(tmp_path / "r.json")
