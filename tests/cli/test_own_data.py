"""Tables, pictures and labels through `convert`, `predict`, `parity` and `eval`, against PyTorch."""

import csv
import io
import json
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import kanfif_edge
from kanfif_edge import InputError
from kanfif_edge.tasks.tensor.files import read_examples, read_file
from kanfif_edge.tasks.tensor.reading import Reading, ReadingOptions, choose_reading
from tests.commands import invoke
from tests.support import run_cli

NAMES = ["length", "width", "mass (kg)", "age"]
CLASSES = np.array(["ash", "elm", "oak"])
X = np.random.default_rng(0).uniform(-1, 1, (200, 4)).astype(np.float32)


def write(path, columns, separator=","):
    with path.open("w", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([list(columns), *zip(*columns.values())])
    return path


def features(**others):
    return {**dict(zip(NAMES, X.T)), **others}


def scores(bundle, *arguments, status=0):
    result = invoke("eval", bundle, *arguments, "--json", "--no-report")
    assert result.returncode == status, result.stderr
    return [model["outputs"]["output"] for model in json.loads(result.stdout)["models"].values()]


@pytest.fixture(scope="module")
def tabular(tmp_path_factory):
    """A bundle that knows its columns, and PyTorch's outputs for X."""
    folder = tmp_path_factory.mktemp("tabular")
    torch.manual_seed(0)
    module = torch.nn.Linear(4, 3)
    data = write(folder / "train.csv", {"": range(200), **features(label=[1] * 200, site=["a"] * 200)})
    kanfif_edge.convert(module, folder / "bundle", example_inputs={"x": X}, data=data)
    return folder / "bundle", module(torch.from_numpy(X)).detach().numpy()


def test_columns_are_matched_by_name_and_every_format_holds_the_same_results(tabular, tmp_path):
    bundle, expected = tabular
    saved = {name.upper(): [str(v).replace(".", ",") for v in X[:, i]] for i, name in enumerate(NAMES)}
    data = write(tmp_path / "new.csv", {"id": range(200), **dict(reversed(saved.items()))}, ";")
    rows = list(csv.reader(io.StringIO(invoke("predict", bundle, data).stdout)))[1:]
    for name in ("y.npy", "y.npz", "y.npy", "y.npz"):
        assert invoke("predict", bundle, data, "-o", tmp_path / name).returncode == 0
    with np.load(tmp_path / "y.npz") as both:
        assert (both["file"][7], both["row"][7], both["flags"][7]) == ("new.csv", 7, "")
        for actual in (np.float32([row[2:5] for row in rows]), np.load(tmp_path / "y.npy"), both["output"]):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_results_never_replace_data_and_are_not_read_as_data(tabular, tmp_path):
    bundle, table = tabular[0], write(tmp_path / "a.csv", features())
    np.save(tmp_path / "b.npy", X)
    for data, out in ((tmp_path, table), (tmp_path, tmp_path / "b.npy"), (table, tmp_path / "b.npy")):
        assert "would replace" in invoke("predict", bundle, data, "-o", out).stderr
    for _ in range(2):
        assert invoke("predict", bundle, tmp_path, "-o", tmp_path / "out.csv").returncode == 0
        assert len((tmp_path / "out.csv").read_text().splitlines()) == 401


def test_a_missing_column_or_value_is_named(tabular, tmp_path):
    for columns, words in (
        (dict(zip(NAMES[:3], X.T)), "no column called age"),
        (features(age=[1, ""] * 100), "line 3, column age: it has no value"),
    ):
        result = invoke("predict", tabular[0], write(tmp_path / "a.csv", columns))
        assert (result.returncode, result.stdout) == (2, "")
        assert words in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,4\n",
        "1,5;2\n3;4\n",
        "# a0,a1\n1.5,2\n3,4\n",
        ",0,1\n0,1.5,2\n1,3,4\n",
        "Trees,2021\n\nname,f1,f2\noak,1.5,2\nelm,3,4\n",
        "x_1,x_0\n2,1.5\n4,3\n",
        "Feature 2,Feature 1\n2,1.5\n4,3\n",
        "Trees\nRows,2\n\nname,a1,a2,y\n,(m),(s),\noak,1.5,2,0\nelm,3,4,1\nTotal,4.5,6,1\n",
    ],
)
def test_a_bundle_without_names_takes_the_features_in_order(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert read_file(tmp_path / "a.csv", {"x": (2,)}, Reading())["x"].tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("header", ["height,age", "pm10,pm25", "a1,b2"])
def test_a_bundle_without_names_does_not_guess_the_order_of_named_columns(header, tmp_path):
    (tmp_path / "a.csv").write_text(f"{header}\n1.5,2\n3,4\n")
    with pytest.raises(kanfif_edge.InputError, match=r"which order.*--columns"):
        read_file(tmp_path / "a.csv", {"x": (2,)}, Reading())


@pytest.mark.parametrize("text", ["a,b,c\n1,2,3\n", "a,label\n1,2\n", "0,1\n2,3\n", "1,\n2,3\n"])
def test_features_are_not_guessed(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=r"--columns|a header"):
        read_file(tmp_path / "a.csv", {"x": (2,)}, Reading())


def test_examples_are_read_before_the_model_is_known(tmp_path):
    examples = read_examples(write(tmp_path / "a.csv", features(output=X[:, 0])), None, ReadingOptions())
    np.testing.assert_allclose(
        np.hstack([examples["x"], examples["output"]]), X[:, [0, 1, 2, 3, 0]], atol=1e-7
    )


def test_parity_on_new_inputs_finds_the_sample_that_fp16_cannot_hold(tabular, tmp_path):
    data = write(tmp_path / "a.csv", features())
    for device in ("cpu", "sim"):
        assert invoke("parity", tabular[0], "--device", device, "--data", data).returncode == 0
    write(data, features(age=[0] * 7 + [1e6] + [0] * 192))
    result = invoke("parity", tabular[0], "--device", "sim", "--data", data, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["samples"], report["flags"]["x_beyond_fp16"]) == (1, 200, 1)
    assert report["outputs"]["output"]["worst"][0]["source"] == "a.csv, row 7"


def test_a_classifier_scores_the_same_wherever_its_labels_are(tabular, tmp_path):
    bundle, outputs = tabular
    labels = outputs.argmax(axis=1)
    labels[:50] = (labels[:50] + 1) % 3
    np.savez(tmp_path / "a.npz", x=X, y=np.eye(3)[labels])
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", labels)
    for arguments in (
        [write(tmp_path / "a.csv", features(label=labels, weight=X[:, 0])), "--device", "cpu,sim"],
        [write(tmp_path / "b.csv", features(species=CLASSES[labels]))],
        [write(tmp_path / "c.csv", features(a=labels, b=3 - labels)), "--labels", "B", "--classes", "3,2,1"],
        [tmp_path / "a.npz"],
        [tmp_path / "x.npy", "--labels", tmp_path / "y.npy"],
        [tmp_path / "x.npy", "--labels", write(tmp_path / "y.csv", {"class": CLASSES[labels]})],
    ):
        for found in scores(bundle, *arguments):
            assert (found["accuracy"], np.trace(found["confusion"])) == (0.75, 150)
    for arguments, words in (
        ([tmp_path / "x.npy"], "--labels"),
        ([tmp_path / "c.csv"], "--labels"),
        ([tmp_path / "c.csv", "--labels", "b"], "--classes"),
    ):
        result = invoke("eval", bundle, *arguments, "--no-report")
        assert (result.returncode, words in result.stderr) == (2, True)


def test_a_regressor_is_scored_without_its_unlabelled_rows(tabular, tmp_path):
    bundle, outputs = tabular
    labels = {f"output_{index}": list(outputs[:, index] + index) for index in range(3)}
    labels["output_1"][3] = ""
    (found,) = scores(bundle, write(tmp_path / "a.csv", features(**labels)), status=1)
    assert [found[key] for key in ("mae", "rmse", "bias")] == pytest.approx([1, (5 / 3) ** 0.5, -1], abs=1e-5)
    assert found["columns"][0]["r2"] == pytest.approx(1)


def test_pictures_are_prepared_as_in_training_and_labelled_by_folder_or_table(tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 4 * 4, 1), torch.nn.Sigmoid())
    pixels = np.random.default_rng(0).integers(0, 256, (80, 12, 18, 3), np.uint8)
    x = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    x = torch.nn.functional.interpolate(x, (6, 9), mode="bilinear", antialias=True)[..., 1:5, 2:6]
    x = (x - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    expected, data, bundle = module(x).detach().numpy(), tmp_path / "data", tmp_path / "bundle"
    kept = np.flatnonzero(abs(expected - 0.5) > 0.01)
    names = [f"{'yes' if expected[index] > 0.5 else 'no'}/{index}.png" for index in kept]
    for index, name in zip(kept, names):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index]).save(data / name)
    with pytest.raises(InputError, match="--pixels"):
        kanfif_edge.convert(module, bundle, example_inputs={"x": x}, data=data)
    kanfif_edge.convert(module, bundle, example_inputs={"x": x}, data=data, pixels="imagenet", resize=6)
    assert invoke("predict", bundle, data, "-o", tmp_path / "y.npy").returncode == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected[kept[np.argsort(names)]], atol=3e-3)
    assert scores(bundle, data)[0]["accuracy"] == 1
    write(data / "labels.csv", {"File": names, "Label": [int(name.startswith("no")) for name in names]})
    assert scores(bundle, data)[0]["roc_auc"] == 0
    write(data / "labels.csv", {"File": [f"{index}.png" for index in kept], "Label": kept % 2})
    assert invoke("eval", bundle, data).returncode == 0
    (data / "more").mkdir()
    Image.fromarray(pixels[kept[1]]).save(data / "more" / f"{kept[0]}.png")
    result = invoke("eval", bundle, data)
    assert result.returncode == 1 and "Several folders" in result.stdout + result.stderr


@pytest.mark.parametrize("shape", [(2, 5), (1, 2, 5), (2, 5, 1), (3, 2, 5), (2, 5, 3), (10,)])
def test_a_grey_picture_fits_any_layout_at_either_depth(shape, tmp_path):
    grey = np.arange(10, dtype=np.uint8).reshape(2, 5) * 20
    expected = (
        np.broadcast_to(grey[..., None], shape) if shape[0] == 2 and shape[2:] else np.resize(grey, shape)
    )
    for levels in (grey, grey.astype(np.uint16) * 257):
        Image.fromarray(levels).save(tmp_path / "a.png")
        reading = choose_reading({"x": shape}, tmp_path, ReadingOptions(mean="10", std="2", pixels="0..255"))
        actual = read_file(tmp_path / "a.png", {"x": shape}, reading)["x"][0]
        np.testing.assert_allclose(actual, (expected - 10.0) / 2, atol=1e-4)
    for picture, words in ((Image.new("L", (2, 5)), "--resize"), (Image.new("LA", (5, 2)), "transparent")):
        picture.save(tmp_path / "a.png")
        with pytest.raises(InputError, match=words):
            read_file(tmp_path / "a.png", {"x": shape}, reading)


def test_closed_standard_streams_give_no_traceback(tabular, tmp_path):
    data = shutil.copy(tabular[0].parent / "train.csv", tmp_path)
    result = run_cli("predict", tabular[0], data, preexec_fn=lambda: os.close(1))
    assert (result.returncode, "Standard output is closed" in result.stderr) == (2, True)
    result = run_cli(
        "predict", tabular[0], data, "-o", tmp_path / "y.npy", preexec_fn=lambda: os.closerange(0, 3)
    )
    assert (result.returncode, np.load(tmp_path / "y.npy").shape) == (0, (200, 3))
