import csv
import json
import re
import shutil
from datetime import datetime

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb

import kanfif_edge
from kanfif_edge.datasets.output import write_description
from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.api import evaluate
from kanfif_edge.evaluation.drawing import line_style, panels
from kanfif_edge.evaluation.page import write_page
from kanfif_edge.tasks.cyclone.observation import parse_name
from kanfif_edge.tasks.description import Description
from tests.support import RANGES, run_cli, write_storm

LIMITS = [(180, 320), (180, 270), (180, 310), (170, 300)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval") / "data"
    synthesize(folder, count=16, steps=4)
    return folder


@pytest.fixture(scope="module")
def kelvin_bundle(tmp_path_factory):
    """Records its kelvin limits, has no splines, and is not marked as synthetic."""
    import torch

    from tests.models import small_kanfif

    folder = tmp_path_factory.mktemp("kelvin")
    network = small_kanfif(1, past="mlp", scene="mlp", attention="mlp", constraint="fourier", decoder="mlp")
    torch.save({"model_state_dict": network.state_dict()}, folder / "best.pth")
    kanfif_edge.convert(folder / "best.pth", folder / "cyclone", ranges={**RANGES, "kelvin": LIMITS})
    return folder / "cyclone"


def test_scores_are_those_of_what_predict_prints(cyclone_bundle, data, tmp_path):
    result = run_cli("eval", cyclone_bundle, data, "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    labels = {
        (each.storm, f"{each.time.isoformat()}Z"): each.labels
        for each in (parse_name(path.name) for path in (data / "test").iterdir())
    }
    rows = list(csv.DictReader(run_cli("predict", cyclone_bundle, data / "test").stdout.splitlines()))
    assert summary["samples"] == len(rows) == 4
    for target in ("wind_kt", "rmw_nmi"):
        errors = np.array([float(row[target]) - labels[row["storm"], row["time"]][target] for row in rows])
        scores = summary["models"]["cyclone (cpu)"][target]
        expected = [abs(errors).mean(), np.sqrt((errors**2).mean()), errors.mean()]
        assert [scores["mae"], scores["rmse"], scores["bias"]] == pytest.approx(expected, abs=1e-3)
    assert summary["synthetic"] and "fitted on 12 training storms" in summary["baseline"]["method"]
    assert "in the test split" in summary["notes"][1]

    page = (tmp_path / "eval-report.html").read_text()
    titles = re.findall('<img alt="([^"]*)" src="data:image/png;base64,iVBOR', page)
    assert [title.split()[0] for title in dict.fromkeys(titles)] == ["Predicted", "Each", "True", "Largest"]
    assert "SYNTHETIC" in page and "track-only baseline" in page
    assert not re.search('href=|src="(?!data:)|<script', page)


@pytest.mark.parametrize(("split", "kind"), [("val", "train"), ("train", "cross-validation")])
def test_a_split_finds_its_dataset(kelvin_bundle, data, split, kind):
    summary = evaluate([kelvin_bundle], data / split, ["cpu"]).summary
    assert summary["synthetic"] and summary["baseline"]["kind"] == kind


def test_bundles_and_devices_side_by_side(cyclone_bundle, kelvin_bundle, data):
    found = evaluate([cyclone_bundle, kelvin_bundle], data, ["cpu", "sim"])
    first_cpu, first_sim, second_cpu, _ = found.summary["models"].values()
    assert 0 < abs(first_cpu["wind_kt"]["bias"] - first_sim["wind_kt"]["bias"]) < 0.5
    assert abs(first_cpu["wind_kt"]["bias"] - second_cpu["wind_kt"]["bias"]) > 0.5
    assert first_cpu["ms"] > 0 and first_sim["ms"] is None
    assert [row[0] for row in found.tables[0].rows][2:] == [
        f"{kelvin_bundle} (cpu)",
        f"{kelvin_bundle} (sim)",
        "track-only baseline",
    ]


def test_the_same_temperatures_score_alike_however_they_are_stored(kelvin_bundle, tmp_path):
    biases = []
    for name, limits in {"own": LIMITS, "other": [(150, 350)] * 4, "kelvin": None}.items():
        low, high = np.array((limits or [(0, 1)] * 4) * 2).T[..., None, None]
        for path in write_storm(tmp_path / name, count=4):
            np.save(path, ((200 + 60 * np.load(path) - low) / (high - low)).astype(np.float32))
        write_description(tmp_path / name, Description(task="cyclone", synthetic=False, kelvin=limits))
        found = evaluate([kelvin_bundle], tmp_path / name, ["cpu"])
        assert "SYNTHETIC" not in found.as_text()
        biases.append(found.summary["models"]["cyclone (cpu)"]["wind_kt"]["bias"])
    assert biases == pytest.approx([biases[0]] * 3, abs=1e-4)


def test_bad_files_are_left_out_and_rotated_copies_are_not_counted(cyclone_bundle, tmp_path):
    paths = write_storm(tmp_path)
    for path in paths:
        shutil.copy(path, path.with_stem(path.stem + "_rotate90"))
    paths[-1].write_bytes(b"")
    result = run_cli("eval", cyclone_bundle, tmp_path, "--no-report", cwd=tmp_path)
    assert result.returncode == 1 and paths[-1].name in result.stderr
    assert "Samples: 2. Storms: 1." in result.stdout and "Atkinson" in result.stdout
    assert "SYNTHETIC: the model's" in result.stdout
    assert not list(tmp_path.glob("*.html"))


def test_names_stay_text_and_only_a_report_is_replaced(kelvin_bundle, tmp_path):
    folder = tmp_path / "<script>"
    write_storm(folder, "$\\x{$<b>", 3, datetime(2020, 1, 1))
    (folder / "<img onerror=x>.npy").touch()
    found = evaluate([kelvin_bundle], folder, ["cpu"])
    page = tmp_path / "report.html"
    write_page(found._replace(charts=tuple), page)
    write_page(found, page)
    assert "<script" not in page.read_text() and "&lt;img onerror=x&gt;" in page.read_text()
    page.write_text("<!doctype html>\n")
    with pytest.raises(InputError, match="not an earlier report"):
        write_page(found, page)


def test_data_that_cannot_be_scored(cyclone_bundle, tmp_path):
    def refused(folder, cause):
        with pytest.raises(InputError, match=cause):
            evaluate([cyclone_bundle], folder, ["cpu"])

    refused(tmp_path / "absent", "Check the path")
    first, _ = write_storm(tmp_path / "train", count=2)
    refused(first, "is a file")
    refused(tmp_path, "no test split")
    refused(tmp_path / "train", "three consecutive")
    write_description(tmp_path, Description(task="tornado", synthetic=True))
    refused(tmp_path, "a tornado dataset")


@pytest.mark.parametrize("count", [2, 3, 4])
def test_lines_that_coincide_all_show(count):
    figure, (axes,) = panels(1)
    styles = [line_style(rank, count) for rank in range(count)]
    for style in styles:
        axes.axhline(0.5, **style)
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(200)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3] / 255
    assert all((abs(pixels - to_rgb(style["color"])).max(axis=2) < 0.02).sum() > 200 for style in styles)
