import logging
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import kanfif_edge
from kanfif_edge import BundleError, DeviceError, InputError
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.fp16_range import Bounds

CLOSE = {"atol": 1e-3, "rtol": 0}


@pytest.fixture(scope="module", params=[{}, {"threads": 3}, {"isolate": True}], ids=str)
def model(request, cyclone_bundle):
    with kanfif_edge.load(cyclone_bundle, "cpu", **request.param) as model:
        yield model


def many(model, known):
    """More samples than three calls hold, and the known sample that each repeats."""
    rows = np.random.default_rng(0).integers(0, 8, 3 * model.queue.batch + 1)
    return {name: array[rows] for name, array in known.inputs.items()}, rows


def test_any_number_of_samples_matches_pytorch(model, known):
    inputs, rows = many(model, known)
    for count in (0, 1, model.queue.batch, model.queue.batch + 1, len(rows)):
        result = model.predict(**{name: array[:count] for name, array in inputs.items()})
        assert len(result.flags) == count
        for name, expected in known.outputs.items():
            assert result[name].shape == (count,)
            assert_allclose(result[name], expected[rows[:count]], **CLOSE)


def test_many_samples_may_have_any_dtype_or_layout(model, known):
    inputs, rows = many(model, known)
    wide = np.asfortranarray(inputs["image"].astype(">f8"))
    for track in (inputs["track"].astype(np.float64), inputs["track"].tolist()):
        result = model.predict(image=wide, track=track)
        assert_allclose(result["wind_kt"], known.outputs["wind_kt"][rows], **CLOSE)


def test_flags_and_errors_number_samples_as_the_caller_does(model, known):
    inputs, rows = many(model, known)
    last = len(rows) - 1
    inputs["track"][last, :, 0] = 60
    flags = model.predict(**inputs).flags
    assert [index for index, each in enumerate(flags) if "lat_out_of_range" in each] == [last]
    inputs["image"][last - 1, 2, 3, 4] = np.nan
    with pytest.raises(InputError, match=rf"image\[{last - 1}\] holds NaN"):
        model.predict(**inputs)


def test_mismatched_inputs_are_refused_whole(model, known):
    inputs, rows = many(model, known)
    with pytest.raises(InputError, match="different numbers"):
        model.predict(track=inputs["track"][:-1], image=inputs["image"])
    with pytest.raises(InputError, match=rf"shape \({len(rows)}, 156, 156\)"):
        model.predict(track=inputs["track"], image=inputs["image"][:, 0])
    with pytest.raises(InputError, match="batch axis"):
        model.predict(image=inputs["image"][0], track=inputs["track"][:1])
    for wrong in ({}, {"track": None, "image": 3}, {"images": inputs["image"]}):
        with pytest.raises(InputError):
            model.predict(**wrong)


def test_threads_share_a_model_without_mixing_answers(model, known, samples):
    def work(index):
        call = model.predict if index % 2 else lambda **inputs: model.submit(**inputs).result()
        return call(**samples[index % 8])["wind_kt"][0]

    with ThreadPoolExecutor(8) as pool:
        assert_allclose(list(pool.map(work, range(160))), np.tile(known.outputs["wind_kt"], 20), **CLOSE)


def flags_by_every_route(model, inputs):
    one = {name: array[:1] for name, array in inputs.items()}
    results = [model.predict(**one), model.predict(**inputs), model.submit(**inputs).result()]
    results += model.map([one, lambda: inputs])
    return [flags for result in results for flags in result.flags]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_models_own_flags_come_by_every_route(cyclone_bundle, known, device):
    bundle = Bundle(cyclone_bundle)
    narrow = {"seq_input": Bounds(low=[0], high=[0])}
    for synthetic in (True, False):
        changes = {"synthetic": synthetic, "fp16_range": narrow if synthetic else {}}
        bundle.manifest = bundle.manifest.model_copy(update=changes)
        with kanfif_edge.load(bundle, device) as model:
            for flags in flags_by_every_route(model, many(model, known)[0]):
                assert flags.count("synthetic_model") == synthetic
                assert flags.count("outside_fp16_range") == (synthetic and device == "sim")


def test_predict_starts_no_thread(cyclone_bundle, known):
    before = set(threading.enumerate())
    with kanfif_edge.load(cyclone_bundle, "cpu") as model:
        model.predict(**known.inputs)
        assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("isolate", [False, True])
def test_closing_finishes_what_was_submitted_and_refuses_the_rest(cyclone_bundle, known, samples, isolate):
    with kanfif_edge.load(cyclone_bundle, "cpu", 2, isolate=isolate) as model:
        futures = [model.submit(**sample) for sample in samples]
    assert_allclose([future.result(0)["rmw_nmi"][0] for future in futures], known.outputs["rmw_nmi"], **CLOSE)
    for call in (
        lambda: model.predict(**samples[0]),
        lambda: model.predict(**many(model, known)[0]),
        lambda: model.submit(**samples[0]),
        lambda: list(model.map(samples)),
        model.check_known_answers,
    ):
        with pytest.raises(DeviceError, match="closed"):
            call()
    model.close()


FORKING = """
import os, pathlib, signal, sys, time, kanfif_edge
from kanfif_edge.bundle.folder import Bundle
bundle = Bundle(sys.argv[1])
bundle.manifest = bundle.manifest.model_copy(update={"cpu_batch": 1})  # onnxruntime then starts threads
model = kanfif_edge.load(bundle, "cpu", threads=3)
others = [task for task in pathlib.Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
while any(") R " in (task / "stat").read_text() for task in others):  # they spin before they sleep
    time.sleep(0.05)
if not os.fork():
    signal.alarm(60)
    print(model.check_known_answers()["wind_kt"].passed)
else:
    print(os.wait()[1])
"""


def test_a_forked_child_can_use_a_large_model_and_exit(cyclone_bundle):
    output = subprocess.check_output([sys.executable, "-c", FORKING, cyclone_bundle], text=True)
    assert output.split() == ["True", "0"]


def test_auto_says_what_it_took(cyclone_bundle, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("kanfif_edge"), "propagate", True)
    with caplog.at_level(logging.INFO, "kanfif_edge"), kanfif_edge.load(cyclone_bundle) as model:
        assert model.device == "cpu"
    assert "cpu (no NPU was found)" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"device": "tpu"},
        {"device": "cpu:1"},
        {"device": "npu:"},
        {"form": "none"},
        {"threads": 0},
        {"threads": 1.5},
        {"timeout": 0},
        {"timeout": np.nan},
    ],
    ids=str,
)
def test_bad_options_are_named(cyclone_bundle, options):
    with pytest.raises(InputError, match=next(iter(options))):
        kanfif_edge.load(cyclone_bundle, **options)


def test_a_damaged_bundle_is_refused(cyclone_bundle, tmp_path):
    graph = shutil.copytree(cyclone_bundle, tmp_path / "bundle") / "model.cpu.onnx"
    graph.write_bytes(graph.read_bytes()[:-1] + b"?")
    with pytest.raises(BundleError, match="hash"):
        kanfif_edge.load(graph.parent, "cpu")


HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.mark.skipif(not HAS_CUDA, reason="needs onnxruntime-gpu and a GPU")
def test_cuda_gives_the_known_answers(cyclone_bundle):
    with kanfif_edge.load(cyclone_bundle, "cuda") as model:
        assert model.check_known_answers()["wind_kt"].max <= 0.005


@pytest.mark.skipif(HAS_CUDA, reason="needs an onnxruntime without CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back(cyclone_bundle, monkeypatch, capsys):
    with pytest.raises(DeviceError, match="onnxruntime-gpu"):
        kanfif_edge.load(cyclone_bundle, "cuda")
    # As when the provider is installed but its libraries do not load.
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(DeviceError, match="could not start CUDA"):
        kanfif_edge.load(cyclone_bundle, "cuda")
    assert not capsys.readouterr().out
