import csv
import json
from datetime import timedelta

import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.nets.onboard import OnboardConfig, OnboardNet
from kanfif_edge.tasks.onboard.frames import resampled
from kanfif_edge.training.family import open_family
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import Recipe
from tests.commands import invoke
from tests.datasets import track_files
from tests.datasets.satellite_files import expected_crop, gridded, write_gridded
from tests.frames import START, predicted, storm_rows, winds_in, write_rows


def recipe(**data):
    training = {"schedule": "cosine", "epochs": 6, "batch_size": 8, "learning_rate": 0.02}
    network = {"widths": [16, 32, 32], "hidden": 4, "dropout": 0}
    data = {"side": 33, "degrees_per_pixel": 0.15, **data}
    return Recipe(task="onboard", network=network, data=data, training=training)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Eight storms that rise and fall. Only the first has an RMW, and none has a pressure."""
    folder, rows = tmp_path_factory.mktemp("frames"), []
    for number in range(8):
        winds = (30 + (50 + 10 * (number % 5)) * np.sin(np.linspace(0, 2.6, 10))).round()
        start, more = START + timedelta(days=20 * number), {} if number else {"rmw_nmi": 20}
        rows += storm_rows(folder, f"S{number}", winds, 6, number, start, pressure_hpa="", **more)
    return write_rows(folder / "frames.csv", rows)


@pytest.fixture(scope="module")
def data(table):
    assert invoke("dataset", "build", "--table", table, "-o", table.parent / "data").returncode == 0
    return table.parent / "data"


@pytest.fixture(scope="module")
def bundle(data):
    return kanfif_edge.convert(
        train(recipe(), data, data.parent / "run", "cpu").best, data.parent / "out"
    ).path


def evaluated(*arguments):
    result = invoke("eval", *arguments, "--device", "cpu", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_training_mirrors_a_southern_storm_whose_latitude_is_given_once(tmp_path):
    rows = storm_rows(tmp_path, winds=[80, 90, 100])
    northern = open_family(recipe(), write_rows(tmp_path / "north.csv", rows))
    for row in rows:
        np.save(tmp_path / row["file"], np.load(tmp_path / row["file"])[::-1])
    rows[0]["lat"] = -15
    southern = open_family(recipe(), write_rows(tmp_path / "south.csv", rows))
    for index in range(3):
        np.testing.assert_array_equal(*(each.read("valid", index, None)[0] for each in (southern, northern)))


def test_a_dataset_keeps_storms_whole_and_blanks_blank(data, table, bundle):
    rows = list(csv.DictReader((data / "frames.csv").read_text().splitlines()))
    assert len({(row["storm"], row["split"]) for row in rows}) == 8
    assert {row["split"] for row in rows} == {"train", "val", "test"}
    assert [sum(bool(row[label]) for row in rows) for label in ("rmw_nmi", "pressure_hpa")] == [10, 0]
    assert predicted(bundle, data) == predicted(bundle, table)
    checked = json.loads(invoke("dataset", "check", data, "--json").stdout)
    assert checked["splits"]["train"]["storms"] == 6 and not checked["problems"]


def test_it_learns_the_labels_that_exist_and_no_others(bundle, table):
    results = predicted(bundle, table)
    truth = winds_in(csv.DictReader(table.read_text().splitlines()))
    assert np.corrcoef(winds_in(results), truth)[0, 1] > 0.7
    assert "pressure_hpa" not in results[0] and not any("calibration" in row["flags"] for row in results)
    assert np.mean([float(row["rmw_nmi"]) for row in results]) == pytest.approx(20, abs=6)


def test_training_sees_what_flight_sees(data):
    family = open_family(recipe(), data)
    rows = csv.DictReader((data / "frames.csv").read_text().splitlines())
    row = [row for row in rows if row["split"] == "val"][5]
    frame, _ = family.read("valid", 5, None)
    in_flight = resampled(np.load(data / row["file"])[None], 7.8, 33, 0.15)
    assert np.abs(237.5 - 62.5 * frame - in_flight).mean() < 0.6


def test_a_band_that_the_data_lacks_is_refused(data):
    with pytest.raises(kanfif_edge.InputError, match="the model takes 8 13"):
        open_family(recipe(bands=[8, 13]), data)


def test_kanfifs_own_datasets_feed_it_with_every_band_and_label(tmp_path):
    synthesize(tmp_path / "data", count=4, steps=4)
    outcome = train(recipe(bands=[13, 8]).with_training(epochs=1), tmp_path / "data", tmp_path / "run", "cpu")
    assert outcome.synthetic and {"rmw_nmi_mae", "pressure_hpa_mae"} <= outcome.history[0].keys()


def test_scans_at_any_time_become_frames(tmp_path):
    deck = track_files.write_lines(
        tmp_path / "bwp.dat",
        [track_files.deck_line(hours, "200N", "1250E", 50 + 5 * hours) for hours in (0, 6)],
    )
    for minutes in (60, 90):
        write_gridded(tmp_path / "scans", track_files.START + timedelta(minutes=minutes), gridded((20, 125)))
    sources = "--tracks", deck, "--imagery", tmp_path / "scans"
    assert invoke("dataset", "build", *sources, "--every-scan", "-o", tmp_path / "data").returncode == 0
    rows = list(csv.DictReader((tmp_path / "data/frames.csv").read_text().splitlines()))
    assert winds_in(rows) == pytest.approx([55, 57.5], abs=0.5)
    crop = np.load(tmp_path / "data" / rows[0]["file"])
    np.testing.assert_allclose(crop[0, 18:-18, 18:-18], expected_crop((20, 125))[2], atol=0.01)


def test_a_quarter_turn_changes_nothing_and_plain_convolutions_are_the_same():
    torch.manual_seed(0)
    network, frames = OnboardNet(OnboardConfig(widths=(16, 16, 32)), 2, 33, 2), torch.randn(4, 2, 33, 33)
    with torch.no_grad():
        for _ in range(30):
            network(torch.cat([frames.rot90(turn, (2, 3)) for turn in range(4)]))
        expected = network.eval()(frames)
        torch.testing.assert_close(network(frames.rot90(1, (2, 3))), expected, atol=1e-4, rtol=0)
        assert (network(frames.flip(2)) - expected).abs().max() > 1e-3
        network.layers = torch.nn.Sequential(*(layer.as_plain() for layer in network.layers))
        torch.testing.assert_close(network(frames), expected, atol=1e-4, rtol=0)


def test_eval_scores_what_predict_gives_on_storms_that_are_new(bundle, table, tmp_path):
    summary = evaluated(bundle, table, "--bulletin-delay", 18, "-o", tmp_path / "report.html")
    rows = [row for row in csv.DictReader(table.read_text().splitlines()) if row["storm"] == "S7"]
    truth, issued = winds_in(rows), (winds_in(rows) / 5).round() * 5
    said = [
        {"storm": "S7", "time": row["time"], "wind_kt": wind, "received": later["time"]}
        for row, wind, later in zip(rows, issued, rows[3:])
    ]
    results = predicted(bundle, table, "--bulletins", write_rows(tmp_path / "b.csv", said))[-7:]
    scores = summary["with_a_bulletin"]
    ours = scores["out (cpu), bulletins 18 h late"]
    assert ours["mae"] == pytest.approx(np.abs(winds_in(results) - truth[3:]).mean(), abs=1e-3)
    held = [
        float(row["wind_low_kt"]) <= wind <= float(row["wind_high_kt"])
        for row, wind in zip(results, truth[3:])
    ]
    assert ours["coverage"] == np.mean(held)
    assert scores["latest bulletin"]["mae"] == pytest.approx(np.abs(issued[:-3] - truth[3:]).mean())
    assert scores["regression on bulletins"]["mae"] < scores["latest bulletin"]["mae"]
    assert summary["held_out"] and summary["notes"][0].startswith("Cannot tell")
    assert "Worst storms" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("delay", "steady", "verdict"), [(36, False, "better"), (6, True, "worse")])
def test_the_verdict_follows_the_scores(bundle, tmp_path, delay, steady, verdict):
    rng, rows = np.random.default_rng(0), []
    for number in range(6):
        winds = np.interp(np.arange(16) / 5, range(4), rng.permutation([30, 50, 100, 120]))
        storm = storm_rows(tmp_path, f"NEW{number}", winds.round(), 6, number)
        rows += [{**row, "wind_kt": 40 + 10 * number} for row in storm] if steady else storm
    summary = evaluated(
        bundle, write_rows(tmp_path / "new.csv", rows), "--bulletin-delay", delay, "--no-report"
    )
    assert summary["verdict"] == verdict and summary["notes"][0].lower().startswith(verdict)


def test_storms_that_were_learnt_give_no_verdict(bundle, table):
    rows = list(csv.DictReader(table.read_text().splitlines()))[:50]
    summary = evaluated(bundle, write_rows(table.with_name("seen.csv"), rows), "--no-report")
    assert summary["verdict"] == "cannot tell" and any("NOT HELD OUT" in note for note in summary["notes"])
