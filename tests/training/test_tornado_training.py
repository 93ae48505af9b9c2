"""The tornado family's part of the training loop, and the sweep."""

import csv
import shutil

import h5py
import numpy as np
import pytest
import torch

from kanfif_edge.errors import InputError
from kanfif_edge.training.recipe import read_recipe
from kanfif_edge.training.tornado import TornadoFamily
from kanfif_edge.training.tornado.imbalance import without_tomek_links
from tests.commands import invoke

RNG = np.random.default_rng


@pytest.fixture
def family(tornado_recipe, radar_scenes):
    def build(folder=radar_scenes, **tables):
        return TornadoFamily(read_recipe(tornado_recipe).model_copy(update=tables), folder)

    return build


def test_only_v2s_training_samples_are_augmented(family):
    def varies(chosen, split):
        return len({chosen.read(split, 0, RNG(seed))[0].tobytes() for seed in range(3)}) > 1

    v2 = family()
    assert sum(v2.sizes.values()) == 24
    assert varies(v2, "train")
    assert not varies(v2, "valid")
    assert not varies(family(data={"pipeline": "v1"}), "train")


def test_oversampling_repeats_tornadoes_and_keeps_every_sample(family):
    chosen = family(data={"oversample": 1, "pipeline": "v1"})
    labels = np.array([chosen.read("train", index, None)[1][0] for index in range(chosen.sizes["train"])])
    drawn = chosen.draw(RNG(0))
    assert set(drawn) == set(range(len(labels)))
    assert labels.mean() < labels[drawn].mean() == 0.5

    balanced = family(loss={"tornado_weight": "balanced"})
    missed, false_alarm = (balanced.loss(torch.zeros(1, 1), torch.full((1, 1), each)) for each in (1.0, 0.0))
    assert missed / false_alarm == pytest.approx((1 - labels.mean()) / labels.mean())
    assert len(family(data={"oversample": 0.1}).draw(RNG(0))) == len(labels)


def test_the_losses_have_their_textbook_values(family):
    logits, targets = torch.tensor([[0.8], [0.4], [0.1]]).logit(), torch.tensor([[1.0], [1], [0]])
    weighted = family(loss={"tornado_weight": 7}).loss(logits, targets)
    assert weighted == pytest.approx(-(7 * np.log(0.8) + 7 * np.log(0.4) + np.log(0.9)) / 3)
    tversky = family(loss={"kind": "tversky"}).loss(logits, targets)
    assert tversky == pytest.approx(1 - (1.2 + 1) / (1.2 + 0.3 * 0.1 + 0.7 * 0.8 + 1))


def test_tomek_links_drop_the_lookalike_of_a_tornado(family):
    levels, labels = [0.1, 0.2, 1, 1.02, 2, 2.1], np.array([0, 0, 0, 1, 1, 1], bool)
    kept = without_tomek_links(labels, lambda index: np.full((12, 2, 2), levels[index]))
    assert kept.tolist() == [0, 1, 3, 4, 5]
    cleaned, whole = family(data={"tomek_links": True, "pipeline": "v1"}), family()
    assert cleaned.sizes["valid"] == whole.sizes["valid"]
    assert cleaned.sizes["train"] <= whole.sizes["train"]


def test_only_spline_weights_are_penalised(family):
    network = family(loss={"spline_l2": 0.5}).build_network().double()
    (0 * network(torch.randn(2, 14, 16, 16).double())).sum().backward()
    for name, weight in network.named_parameters():
        torch.testing.assert_close(weight.grad, weight.detach() * name.endswith("spline_linear.weight"))


def test_bad_and_unplaced_files_are_left_out_and_one_class_is_refused(family, radar_scenes, tmp_path):
    data = shutil.copytree(radar_scenes, tmp_path / "data")
    (data / "train/2013/empty.nc").touch()
    (data / "more").mkdir()
    shutil.copy(next(data.rglob("TOR*")), data / "more/stray.nc")
    assert [each.source for each in family(data).rejected] == ["train/2013/empty.nc", "more/stray.nc"]
    (data / "more").rename(data / "val")
    with pytest.raises(InputError, match="1 of the 1 samples in the valid split"):
        family(data)
    with pytest.raises(InputError, match=r"no usable training sample.*empty\.nc is cut short"):
        family(data / "train/2013/empty.nc")


def test_damaged_radar_fields_are_found_before_training(family, radar_scenes, tmp_path):
    data = shutil.copytree(radar_scenes, tmp_path / "data")
    infinite, garbled = sorted(data.glob("train/*/NUL*"))[:2]
    with h5py.File(infinite, "a") as file:
        file["VEL"][-1, 0, 0, 0] = np.inf
    with h5py.File(garbled, "a") as file:
        file["DBZ"].id.write_direct_chunk((3, 0, 0, 0), b"not deflated")
    chosen = family(data)
    assert [data / each.source for each in chosen.rejected] == [infinite, garbled]
    assert sum(chosen.sizes.values()) == 22


def test_a_copy_of_a_test_file_is_not_trained_on(family, radar_scenes, tmp_path):
    data = shutil.copytree(radar_scenes, tmp_path / "data", ignore=shutil.ignore_patterns("catalog.csv"))
    copy = shutil.copy(next(data.glob("test/*/*.nc")), data / "train/2013")
    chosen = family(data)
    assert [str(data / each.source) for each in chosen.rejected] == [copy]
    assert sum(chosen.sizes.values()) == 24


def test_a_sweep_resumes_and_yields_both_tables(tornado_recipe, radar_scenes, tmp_path):
    def sweep(*options, data=radar_scenes):
        return invoke("sweep", tornado_recipe, "--data", data, "-o", tmp_path, "--epochs", 1, *options)

    def table(number):
        return list(csv.DictReader((tmp_path / f"table{number}.csv").read_text().splitlines()))

    assert sweep("--optimizers", "Lion").returncode == 0
    first = tmp_path / "v1/tiny-kan-lion/last.pth"
    written, (baseline,) = first.stat().st_mtime_ns, table(4)
    result = sweep("--optimizers", "lion,rmsprop", "--pipelines", "v1")
    assert result.returncode == 0
    assert "SYNTHETIC" in result.stdout
    assert "already done" in result.stderr
    assert first.stat().st_mtime_ns == written
    assert baseline in table(4)
    assert {row["Model Name"] for row in table(4)} == {"Tiny-KAN_Lion", "Tiny-KAN_RMSprop"}
    assert [row["Model Name"] for row in table(5)] == ["Tiny-KAN_Lion"]
    assert table(4)[0]["F1_Score"] >= table(4)[1]["F1_Score"]
    assert [baseline[f"{kind}_Samples"] for kind in ("Total", "Positive", "Negative")] == ["6", "2", "4"]
    stored = torch.load(first)
    assert stored["run"]["recipe"]["loss"]["tornado_weight"] == 1
    settings = stored["kanfif_edge"]["task"]["settings"]
    assert settings == {
        "pipeline": "v1",
        "threshold": pytest.approx(float(baseline["Optimal_Threshold"]), abs=1e-4),
    }


def test_a_sweep_outlives_a_run_that_diverges(tornado_recipe, radar_scenes, tmp_path):
    wild = tmp_path / "wild.toml"
    wild.write_text(tornado_recipe.read_text() + "learning_rates = { sgd = 1e30 }\n")
    options = ["--optimizers", "sgd,adagrad", "--pipelines", "v1", "--epochs", 1]
    result = invoke("sweep", wild, "--data", radar_scenes, "-o", tmp_path / "out", *options)
    assert result.returncode == 1
    _, finished, diverged = (tmp_path / "out/table4.csv").read_text().splitlines()
    assert finished.startswith(("Wild_Adagrad,0.", "Wild_Adagrad,1."))
    assert diverged.startswith("Wild_SGD,-,")
    assert "diverged" in diverged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["kanfif"], "takes tornado recipes"),
        (["--pipelines", "v3"], "no pipeline 'v3'"),
        (["--optimizers", "adma"], "adma"),
        ([], "not empty"),
    ],
)
def test_a_sweep_refuses_before_it_trains(radar_scenes, tmp_path, options, message):
    (tmp_path / "table4.csv").write_text("mine")
    result = invoke("sweep", "--data", radar_scenes, "-o", tmp_path, *options)
    assert (result.returncode, (tmp_path / "table4.csv").read_text()) == (2, "mine")
    assert message in result.stderr
