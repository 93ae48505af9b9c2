"""Pictures that show nothing are refused, damaged ones are flagged, and real ones are neither."""

import csv

import numpy as np
import pytest

from kanfif_edge import InputError
from kanfif_edge.tasks.cyclone.quality import judge
from kanfif_edge.tasks.cyclone.ranges import read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from kanfif_edge.tasks.cyclone.vortex import draw_bands
from tests.support import RANGES, TRACK, pictures

TASK = CycloneTask(read_ranges(RANGES))
STORMS = TASK.example_inputs(6, seed=1)["image"]
NOISE = np.random.default_rng(0).random((8, 156, 156), np.float32)


def flags_of(image):
    return TASK.encode({"track": TRACK, "image": image[None]})[1][0]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (0 * NOISE, "flat"),
        (0 * NOISE + np.linspace(0.1, 0.8, 8)[:, None, None], "flat"),
        (NOISE, "noise"),
        (np.random.default_rng(1).normal(0.5, 0.01, NOISE.shape), "noise"),
        *(((NOISE * levels).astype(int) / np.float32(levels), "noise") for levels in (2, 3, 8, 32)),
        (np.float32(NOISE < 0.15), "noise"),
        (np.float32(NOISE < 0.001), "one flat value"),
    ],
)
def test_what_holds_no_picture_is_refused_unless_it_is_a_stored_reference(image, cause):
    with pytest.raises(InputError, match=f"no picture.*{cause}"):
        flags_of(image)
    assert np.allclose(TASK.feeds({"track": np.flip(TRACK, 1), "image": image[None]})[1], image)


@pytest.mark.parametrize("fill", [0, 0.4, 1])
@pytest.mark.parametrize(
    "where",
    [np.s_[:, 78:], np.s_[:, :, :78], np.s_[4:], np.s_[1], np.s_[:, ::10], np.s_[3, 155], np.s_[6, :, 31]],
)
def test_lost_bands_halves_and_lines_are_flagged(where, fill):
    image = STORMS[0].copy()
    image[where] = fill
    assert flags_of(image) == ("image_gaps",)


@pytest.mark.parametrize("where", [np.s_[:, :60, :60], np.s_[6, 10:40, 100:130], NOISE < 0.03])
def test_holes_are_flagged(where):
    image = STORMS[1].copy()
    image[where] = 0
    assert "image_gaps" in flags_of(image)


def test_noise_over_a_picture_or_in_one_band_is_flagged():
    assert flags_of(0.4 * STORMS[0] + 0.6 * NOISE) == ("image_noisy",)
    assert flags_of(np.concatenate([STORMS[0, :7], NOISE[7:]])) == ("image_noisy",)


@pytest.mark.parametrize("where", [np.s_[:, 78:], np.s_[:, :78], np.s_[:, :, 78:], np.s_[:, :, :78]])
def test_a_half_that_is_noise_is_flagged(where):
    image = STORMS[0].copy()
    image[where] = NOISE[where]
    assert flags_of(image) == ("image_noisy",)


def test_inverted_storms_are_flagged():
    assert [flags_of(1 - image) for image in STORMS].count(("image_inverted",)) >= 5  # not the weakest


def test_drawn_storms_are_sound_in_any_scale_and_size():
    rng = np.random.default_rng(0)
    drawn = [draw_bands(rng.uniform(20, 170), rng.uniform(5, 90), rng).astype(np.float16) for _ in range(100)]
    assert not any(judge(bands, 2) or judge(bands[2, 14:-14, 14:-14]) for bands in drawn)
    assert not any(map(flags_of, [*STORMS, *pictures(10)]))


def test_real_frames_are_sound(shared):
    image = pytest.importorskip("PIL.Image")
    with (shared / "goes/frames.csv").open() as table:
        files = [row["file"] for row in csv.DictReader(table)][::20]
    frames = [-np.asarray(image.open(shared / "goes" / file), float)[27:-27, 27:-27] for file in files]
    frames += list(np.load(shared / "cyclone/imagery/crops156_200718.npz")["centikelvin"])
    assert not any(map(judge, frames))
    samples = [np.load(path) for path in (shared / "kanfif/samples").iterdir()]
    assert not any(map(flags_of, samples))
    assert [flags_of(1 - sample) for sample in samples].count(("image_inverted",)) >= 21
