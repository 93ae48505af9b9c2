import csv

import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge import InputError
from kanfif_edge.datasets.splits import labelled_windows, read_splits
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.nets.reference import record_reference
from kanfif_edge.training.distill import flatten_temporal
from tests.models import save_small_kanfif


def test_a_real_checkpoint_flattens_from_19_windows(shared, tmp_path):
    folder = shared / "kanfif"
    bundle = kanfif_edge.convert(
        folder / "kan.pth",
        tmp_path / "b",
        ranges=folder / "ranges.json",
        temporal="flatten",
        data=folder / "samples",
    )
    with (folder / "expected_kan.csv").open() as stream:
        expected = {(row["storm"], row["time"]): float(row["wind_kt"]) for row in csv.DictReader(stream)}
    with kanfif_edge.load(tmp_path / "b", device="cpu") as model:
        windows, _ = labelled_windows(folder / "samples")
        errors = [abs(model.predict(**each.read())["wind_kt"][0] - expected[each.key]) for each in windows]
    assert 0.001 < max(errors) < 0.3
    assert bundle.manifest.approximation["wind_kt"].max == pytest.approx(max(errors[::2]), abs=0.001)


def test_flattening_needs_no_labels_and_is_repeatable(small_run, storms, tmp_path):
    for index, path in enumerate((storms / "train").iterdir()):
        *numbers, storm, time = path.stem.split("_")
        track = np.array(numbers[:5], float)
        np.savez(tmp_path / f"{index}.npz", storm=storm, time=time, track=track, image=np.load(path))
    original = load_trained(small_run.best)
    flattened, errors = flatten_temporal(original, tmp_path)
    torch.manual_seed(1)
    again, _ = flatten_temporal(original, storms / "train")
    state = flattened.module.state_dict()
    torch.testing.assert_close(state, again.module.state_dict(), atol=0, rtol=0)

    shapes = [tuple(state[key].shape) for key in state if key.startswith("shared_lstm") and "base_w" in key]
    assert shapes == [(128, 15), (8, 128)]
    assert not any(".lstm." in key for key in state)
    inputs = read_splits(storms).test[0].read()
    before, after = (record_reference(model, inputs).outputs for model in (original, flattened))
    for name in ("wind_kt", "rmw_nmi"):
        assert after[name] == pytest.approx(before[name], abs=0.3)
        assert 0 < errors[name].mean <= errors[name].max < 0.1


def test_flattening_is_refused_without_samples_or_an_lstm(cyclone_checkpoint, storms, tmp_path):
    (tmp_path / "junk.npy").touch()
    flat = save_small_kanfif(tmp_path / "flat.pth", temporal="flatten")
    cases = [
        (cyclone_checkpoint, None, "--data"),
        (cyclone_checkpoint, tmp_path, "no usable"),
        (flat, storms, "no LSTM"),
    ]
    for checkpoint, data, cause in cases:
        with pytest.raises(InputError, match=cause):
            kanfif_edge.convert(checkpoint, tmp_path / "bundle", temporal="flatten", data=data)
    assert not (tmp_path / "bundle").exists()
