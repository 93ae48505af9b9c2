"""Scores, and the way from `train` through `convert` to `predict` and `eval`."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kanfif_edge
from kanfif_edge.evaluation.api import evaluate
from kanfif_edge.evaluation.page import write_page
from kanfif_edge.evaluation.tornado.scores import best_threshold, score
from tests.commands import invoke
from tests.tornado import save_small_tornado


def test_scores_match_the_papers_first_row():
    labels = np.repeat([True, False, False, True], [879, 1812, 27_664, 1112])
    alerts = np.repeat([1.0, 0.0], [879 + 1812, 27_664 + 1112])
    scores = score(labels, {"probability": alerts, "alert": alerts})
    published = (0.907077, 0.326644, 0.441487, 0.375481, 0.326495)
    assert (*scores[:4], scores.kappa) == pytest.approx(published, abs=1e-6)
    assert scores[-4:] == (879, 1812, 27_664, 1112)
    assert scores.csi == pytest.approx(879 / 3803)
    assert scores.one_class is None


def test_areas_and_undefined_scores():
    outputs = {"probability": np.array([0.9, 0.8, 0.7, 0.1]), "alert": np.zeros(4)}
    scores = score(np.array([True, False, True, False]), outputs)
    assert (scores.roc_auc, scores.pr_auc) == pytest.approx((3 / 4, 5 / 6))
    assert (scores.precision, scores.f1, scores.one_class) == (None, 0, "never alerts")
    assert score(np.zeros(4, bool), outputs)[:8] == (1, *[None] * 7)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.25, 0.5, 1 - 2**-24, 1])), max_size=12))
def test_no_threshold_has_a_higher_f1(samples):
    labels, probability = map(np.array, zip((True, 0.5), (False, 0.5), *samples))

    def f1(threshold):
        alerts = probability.astype(np.float32) >= np.float32(threshold)
        return 2 * (alerts & labels).sum() / (alerts.sum() + labels.sum())

    assert f1(best_threshold(labels, probability.astype(np.float32))) == max(map(f1, probability))


@pytest.fixture(scope="module")
def trained(tornado_recipe, radar_scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("trained")
    assert invoke("train", tornado_recipe, "--data", radar_scenes, "-o", run).returncode == 0
    assert invoke("convert", run / "best.pth", "-o", run / "bundle").returncode == 0
    return run


def test_a_tiny_detector_learns_and_keeps_its_validation_threshold(trained, radar_scenes, tmp_path):
    history = list(csv.DictReader((trained / "history.csv").read_text().splitlines()))
    assert float(history[-1]["train_loss"]) < float(history[0]["train_loss"])
    best = min(history, key=lambda row: float(row["valid_loss"]))
    page = tmp_path / "report.html"
    result = invoke("eval", trained / "bundle", radar_scenes, "--device", "cpu,sim", "--json", "-o", page)
    found = json.loads(result.stdout)
    assert (result.returncode, found["samples"], found["tornadic"], found["synthetic"]) == (0, 6, 2, True)
    assert len(found["models"]) == page.read_text().count("<img") == 2
    for scores in found["models"].values():
        assert scores["threshold"] == float(best["threshold"]) != 0.5
        assert scores["roc_auc"] > 0.8
        curves = scores["curves"]
        area = np.trapezoid([0, *curves["recall"]], [0, *curves["false_positive_rate"]])
        assert area == pytest.approx(scores["roc_auc"])


def test_predict_gives_each_good_file_a_probability_and_an_alert(trained, radar_scenes, tmp_path):
    data = shutil.copytree(radar_scenes / "test", tmp_path / "data")
    (data / "2013/bad.nc").write_text("not netCDF")
    result = invoke("predict", trained / "bundle", data, "--device", "cpu", "--threads", 3)
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert (result.returncode, len(rows)) == (1, 6)
    assert "bad.nc" in result.stderr
    assert list(rows[0]) == ["file", "site", "time", "probability", "alert", "flags"]
    with kanfif_edge.load(trained / "bundle", "cpu") as model:
        for row in rows:
            (item,) = model.task.scan(data / row["file"]).entries
            probability = model.predict(**item.read())["probability"][0]
            assert float(row["probability"]) == pytest.approx(probability, abs=1e-5)
            assert float(row["alert"]) == (probability >= model.task.threshold)


def test_the_real_file_is_scored_though_it_is_one_class(trained, shared):
    result = invoke("eval", trained / "bundle", shared / "tornet/retagged.nc", "--json", "--no-report")
    found = json.loads(result.stdout)
    (scores,) = found["models"].values()
    assert (result.returncode, found["tornadic"], scores["roc_auc"], scores["curves"]) == (0, 1, None, None)


def test_a_model_that_predicts_one_class_is_called_out(radar_scenes, tmp_path):
    kanfif_edge.convert(save_small_tornado(tmp_path / "a.pth", threshold=0, head="dense"), tmp_path / "eager")
    result = invoke("eval", tmp_path / "eager", radar_scenes, "--device", "cpu", "-o", tmp_path / "a.html")
    assert "ONE CLASS: eager (cpu) always alerts" in result.stdout
    assert "SYNTHETIC" in result.stdout


def test_training_files_are_not_scored_as_a_test_split(trained, radar_scenes, tmp_path):
    (tmp_path / "train").symlink_to(radar_scenes / "train")
    result = invoke("eval", trained / "bundle", tmp_path, "--no-report")
    assert result.returncode == 2
    assert "no test split" in result.stderr


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_report_and_each_figure_say_what_the_scores_are_worth(trained, radar_scenes, tmp_path, split):
    found = evaluate([trained / "bundle"], radar_scenes / split, ["cpu"])
    charts = list(found.charts())
    write_page(found._replace(charts=lambda: charts), tmp_path / "report.html")
    marks = ["SYNTHETIC", "NOT HELD OUT"][: 1 + (split == "train")]
    assert (
        re.findall('class="warning">(SYNTHETIC|NOT HELD OUT)', (tmp_path / "report.html").read_text())
        == marks
    )
    assert [re.findall("^[A-Z ]+", chart.figure.get_supxlabel(), re.M) for chart in charts] == [marks] * 2
    assert found.summary["trained_on"] == (split == "train")
