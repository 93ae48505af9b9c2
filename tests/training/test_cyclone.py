import shutil

import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge import InputError
from kanfif_edge.datasets.splits import read_splits
from kanfif_edge.evaluation.api import evaluate
from kanfif_edge.tasks.cyclone.vortex import SYNTHETIC_KELVIN
from kanfif_edge.training.family import open_family
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import read_recipe
from tests import textbook
from tests.support import run_cli, write_storm


def by_time(folder):
    return sorted(folder.glob("*.npy"), key=lambda path: path.stem.split("_")[9:])


def stored_ranges(path):
    return torch.load(path, weights_only=True)["kanfif_edge"]["task"]["settings"]["ranges"]


def scaled(kelvin):
    low, high = np.array(SYNTHETIC_KELVIN * 2, np.float32).T[..., None, None]
    return (kelvin - low) / (high - low)


def test_ranges_are_the_training_splits_extremes(small_run, storms):
    fields = np.array([path.name.split("_")[:7] for path in by_time(storms / "train")], float).reshape(
        -1, 5, 7
    )
    ranges = stored_ranges(small_run.best)
    for column, name in enumerate(["lat", "lon", "t", "pre_category", "pressure", "wind", "RMW"]):
        values = fields[:, 0 if column < 5 else 2 :, column]  # a storm's first two labels are never targets
        assert ranges[name] == pytest.approx({"min": values.min(), "max": values.max()})
    assert [(span["min"], span["max"]) for span in ranges["kelvin"]] == list(SYNTHETIC_KELVIN) * 2


def test_the_logged_loss_is_the_papers_on_the_validation_split(small_run, storms):
    state, ranges = (
        torch.load(small_run.best, weights_only=True)["model_state_dict"],
        stored_ranges(small_run.best),
    )
    paths = by_time(storms / "val")
    fields = np.array([path.name.split("_")[:7] for path in paths], float)
    track = np.stack([fields[start : start + 3, :5] for start in range(3)])
    predicted = textbook.predict(
        state, ranges, track, np.stack([scaled(np.load(path)) for path in paths[2:]])
    )
    wind, rmw = np.abs(np.stack(list(predicted.values()), 1) - fields[2:, 5:]).mean(0)
    wind_span, rmw_span = (ranges[name]["max"] - ranges[name]["min"] for name in ("wind", "RMW"))
    row = small_run.history[small_run.best_epoch - 1]
    assert [row["wind_mae_kt"], row["rmw_mae_nmi"]] == pytest.approx([wind, rmw], rel=1e-4)
    assert row["valid_loss"] == pytest.approx(0.3 * wind / wind_span + 0.7 * rmw / rmw_span, rel=1e-4)


@pytest.fixture(scope="module")
def bundle(small_run, tmp_path_factory):
    return kanfif_edge.convert(small_run.best, tmp_path_factory.mktemp("trained") / "bundle")


def test_eval_never_takes_training_storms_for_held_out_ones(bundle, storms, tmp_path):
    for path in storms.glob("*/*.npy"):
        (tmp_path / path.name).symlink_to(path)
    flat, split, seen = (
        evaluate([bundle.path], data, ["cpu"]) for data in (tmp_path, storms, storms / "val")
    )
    assert flat.summary["samples"] == 3
    assert flat.summary["baseline"]["kind"] == "train"
    assert (
        flat.summary["models"]["bundle (cpu)"]["wind_kt"]
        == split.summary["models"]["bundle (cpu)"]["wind_kt"]
    )
    assert ["NOT HELD OUT" in found.as_text() for found in (flat, split, seen)] == [False, False, True]


def test_the_checkpoint_converts_with_no_flags_and_takes_kelvin(small_run, bundle, storms):
    assert bundle.manifest.synthetic
    inputs = read_splits(storms).test[0].read()
    state = torch.load(small_run.best, weights_only=True)["model_state_dict"]
    expected = textbook.predict(
        state, stored_ranges(small_run.best), inputs["track"], scaled(inputs["image"])
    )
    with kanfif_edge.load(bundle.path, device="cpu") as model:
        actual = model.predict(**inputs)
    assert actual["wind_kt"] == pytest.approx(expected["wind_kt"], abs=0.005)


def test_each_training_image_is_seen_in_four_turns_and_no_more(storms, tmp_path):
    data = shutil.copytree(storms, tmp_path / "data")
    family = open_family(read_recipe("kanfif"), data)
    assert family.sizes == {"train": 4 * 15, "valid": 3}
    image = scaled(np.load(by_time(data / "train")[2]))
    for turn in range(4):
        np.testing.assert_array_equal(family.read("train", turn, None)[1], image)
        image = image.transpose(0, 2, 1)[:, ::-1]
    for path in by_time(data / "train"):
        path.with_name(f"{path.stem}_rotate90.npy").symlink_to(path)
    assert open_family(read_recipe("kanfif"), data).sizes["train"] == 2 * 15


def test_bad_samples_are_named_and_left_out(small_recipe_file, storms, tmp_path):
    data = shutil.copytree(storms, tmp_path / "data")
    cut, holed, filled, after_gap = by_time(data / "train")[4::5][:4]
    cut.write_bytes(cut.read_bytes()[:1000])
    np.save(holed, np.full((8, 156, 156), np.nan))
    fields = filled.name.split("_")
    filled = filled.rename(filled.with_name("_".join([*fields[:6], "999.0", *fields[7:]])))
    by_time(data / "train")[18].unlink()
    result = run_cli("train", small_recipe_file, "--data", data, "-o", tmp_path / "run", "--epochs", 1)
    assert result.returncode == 1
    assert [path.name in result.stderr for path in (cut, holed, filled, after_gap)] == [True] * 3 + [False]
    assert "10 training" in result.stderr and "synthetic" in result.stderr
    assert stored_ranges(tmp_path / "run/best.pth")["RMW"]["max"] < 200


def test_one_changed_pixel_makes_other_data_and_a_copy_does_not(small_recipe, storms, tmp_path):
    data, original = shutil.copytree(storms, tmp_path / "data"), open_family(small_recipe, storms).fingerprint
    assert open_family(small_recipe, data).fingerprint == original
    path = by_time(data / "val")[-1]
    image = np.load(path)
    image[0, 0, 0] /= 2
    np.save(path, image)
    assert open_family(small_recipe, data).fingerprint != original


def test_a_flat_folder_needs_two_storms_and_may_hold_constant_features(small_recipe, tmp_path):
    write_storm(tmp_path / "data", "ALPHA")
    with pytest.raises(InputError, match="two storms"):
        train(small_recipe, tmp_path / "data", tmp_path / "run")
    write_storm(tmp_path / "data", "BETA")
    outcome = train(small_recipe.with_training(epochs=1), tmp_path / "data", tmp_path / "run")
    assert stored_ranges(outcome.best)["RMW"] == {"min": 19, "max": 21}
    assert not outcome.synthetic
