"""Reading KAN-FIF checkpoints as users save them."""

import os
import zipfile

import pytest
import safetensors.torch
import torch

from kanfif_edge import InputError
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.tasks.cyclone.ranges import read_ranges
from tests.models import small_kanfif
from tests.support import RANGES


@pytest.fixture
def state():
    return small_kanfif().state_dict()


def loaded(content, folder, save=torch.save):
    save(content, folder / "model.pth")
    return load_trained(folder / "model.pth", read_ranges(RANGES)).module


def save_from_cuda(state, path):
    """What a GPU writes differs only in each storage's location."""
    torch.save(state, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert sum(b"X\x03\0\0\0cpu" in content for content in members.values()) == 1
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"))


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize(
    "wrap", [dict, lambda state: {"epoch": 3, "model_state_dict": state, "train_losses": [1.0]}]
)
def test_wrappers_are_seen_through(prefix, wrap, state, tmp_path):
    module = loaded(wrap({prefix + key: value for key, value in state.items()}), tmp_path)
    torch.testing.assert_close(module.state_dict(), state, atol=0, rtol=0)


@pytest.mark.parametrize("save", [torch.save, save_from_cuda, safetensors.torch.save_file])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_container_and_precision(save, dtype, state, tmp_path):
    state = {key: value.to(dtype) for key, value in state.items()}
    torch.testing.assert_close(loaded(state, tmp_path, save).state_dict(), state, check_dtype=False)


@pytest.mark.parametrize(
    "kinds",
    [
        {},
        {"temporal": "flatten"},
        {"temporal": "last"},
        {"scene": "mlp", "attention": "mlp", "constraint": "fourier"},
    ],
)
def test_kinds_and_widths_are_inferred(kinds, tmp_path):
    network = small_kanfif(**kinds)
    inputs = torch.rand(1, 3, 5), torch.rand(1, 8, 156, 156)
    torch.testing.assert_close(loaded(network.state_dict(), tmp_path)(*inputs), network(*inputs))


def test_whichever_tensor_is_missing_or_misshapen_is_named(state, tmp_path):
    for key in list(state)[::3]:
        with pytest.raises(InputError, match=f"model: {key} is missing\\."):
            loaded({other: value for other, value in state.items() if other != key}, tmp_path)
        with pytest.raises(InputError, match=f"model: {key} has shape [^;]*$"):
            loaded({**state, key: torch.cat([state[key], state[key][:1]])}, tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("wind_decoder.bias", torch.ones(1), "wind_decoder.bias is surplus"),
        ("shared_lstm.lstm.bias_hh_l0", torch.full((48,), torch.inf), "bias_hh_l0 holds NaN or infinite"),
        ("wind_decoder.spline_weight", torch.ones(1, 46, 7), "wind_decoder.spline_weight has shape"),
    ],
)
def test_a_bad_tensor_is_named(key, value, message, state, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded({**state, key: value}, tmp_path)


def test_pickled_code_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in ({"model_state_dict": Payload()}, small_kanfif()):
        with pytest.raises(InputError, match="pickled code"):
            loaded(content, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[:5000], lambda content: b"hello"]
)
def test_a_damaged_file_is_explained(damage, cyclone_checkpoint, tmp_path):
    (tmp_path / "bad.pth").write_bytes(damage(cyclone_checkpoint.read_bytes()))
    with pytest.raises(InputError, match="cut short, damaged"):
        load_trained(tmp_path / "bad.pth")


def test_ranges_are_never_guessed_or_overridden(state, cyclone_checkpoint, tmp_path):
    torch.save(state, tmp_path / "bare.pth")
    with pytest.raises(InputError, match=r"--ranges-from.*--ranges FILE.*--ranges published"):
        load_trained(tmp_path / "bare.pth")
    assert load_trained(cyclone_checkpoint).task.ranges == read_ranges(RANGES)
    with pytest.raises(InputError, match="differ in t, pressure"):
        load_trained(cyclone_checkpoint, read_ranges("published"))


def test_a_newer_format_is_refused(cyclone_checkpoint, tmp_path):
    content = torch.load(cyclone_checkpoint, weights_only=True)
    content["kanfif_edge"]["format_version"] = 2
    with pytest.raises(InputError, match="upgrade"):
        loaded(content, tmp_path)
