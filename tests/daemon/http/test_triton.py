"""A real daemon, through the real tritonclient and the command line."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import psutil
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

import kanfif_edge
from tests.daemons import wait_for
from tests.support import run_cli, write_storm


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon()


@pytest.fixture
def client(daemon):
    with InferenceServerClient(daemon.address) as client:
        yield client


@pytest.fixture(scope="module")
def model(cyclone_bundle):
    with kanfif_edge.load(cyclone_bundle, device="cpu") as model:
        yield model


def tensors(arrays, binary=("track", "image")):
    return [
        InferInput(name, array.shape, "FP32").set_data_from_numpy(array, name in binary)
        for name, array in arrays.items()
    ]


def assert_as_predicted(answer, model, arrays):
    for name, expected in model.predict(**arrays).items():
        np.testing.assert_array_equal(answer.as_numpy(name), expected, strict=True)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("kanfif") and client.is_model_ready("kanfif", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("kanfif", "2")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("kanfif")
    assert [tuple(tensor.values()) for tensor in metadata["inputs"] + metadata["outputs"]] == [
        ("track", "FP32", [-1, 3, 5]),
        ("image", "FP32", [-1, 8, 156, 156]),
        ("wind_kt", "FP32", [-1]),
        ("rmw_nmi", "FP32", [-1]),
    ]


@pytest.mark.parametrize(
    "count, binary, compression",
    [
        (1, ("track", "image"), None),
        (32, ("track", "image"), None),
        (2, ("track", "image"), "gzip"),
        (1, ("track", "image"), "deflate"),
        (2, (), None),
        (1, (), "gzip"),
        (1, ("image",), None),
        (1, ("track",), None),
    ],
)
def test_every_mode_gives_predicts_numbers(client, model, count, binary, compression):
    arrays = model.task.example_inputs(count, seed=count)
    answer = client.infer(
        "kanfif",
        tensors(arrays, binary),
        outputs=[
            InferRequestedOutput("wind_kt", bool(binary)),
            InferRequestedOutput("rmw_nmi", len(binary) > 1),
        ],
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert_as_predicted(answer, model, arrays)


def test_the_answer_has_the_id_the_flags_and_only_the_outputs_asked_for(client, model):
    arrays = model.task.example_inputs(3, seed=0)
    arrays["track"][1, :, 0], arrays["track"][1, :, 4] = 60, 880
    asked = [InferRequestedOutput("rmw_nmi")]
    answer = client.infer("kanfif", tensors(arrays), "1", asked, request_id="r1").get_response()
    flags = [tuple(filter(None, sample.split(";"))) for sample in answer["parameters"]["flags"].split(",")]
    assert flags == model.predict(**arrays).flags and "lat_out_of_range" in flags[1]
    assert all("synthetic_model" in own for own in flags)
    assert (answer["id"], answer["model_name"], answer["parameters"]["device"]) == ("r1", "kanfif", "cpu")
    assert [output["name"] for output in answer["outputs"]] == ["rmw_nmi"]


def test_mistakes_reach_the_client_with_their_remedy(client, model):
    arrays = model.task.example_inputs(2, seed=0)
    doubles = InferInput("track", [2, 3, 5], "FP64").set_data_from_numpy(arrays["track"].astype(float))
    mistakes = {
        "Send it as FP32": [doubles, tensors(arrays)[1]],
        "takes the inputs": tensors(arrays)[:1],
        r"must be \[N, 3, 5\]": tensors({**arrays, "track": arrays["track"][0]}),
        "different numbers of samples": tensors({**arrays, "track": arrays["track"][:1]}),
        "NaN": tensors({**arrays, "track": arrays["track"] * np.nan}, binary=["image"]),
        "Send fewer samples": tensors({name: array.repeat(25, axis=0) for name, array in arrays.items()}),
    }
    for remedy, inputs in mistakes.items():
        with pytest.raises(InferenceServerException, match=remedy) as raised:
            client.infer("kanfif", inputs)
        assert raised.value.status() in ("400", "413")
    assert_as_predicted(client.infer("kanfif", tensors(arrays)), model, arrays)


def test_concurrent_clients_each_get_their_own_answers(daemon, model):
    batches = [model.task.example_inputs(20 if seed < 2 else 1 + seed % 3, seed) for seed in range(8)]

    def ask(arrays):
        with InferenceServerClient(daemon.address) as client:
            return [client.infer("kanfif", tensors(arrays)) for _ in range(3)]

    with ThreadPoolExecutor(8) as pool:
        for arrays, answers in zip(batches, list(pool.map(ask, batches))):
            for answer in answers:
                assert_as_predicted(answer, model, arrays)


def test_results_go_down_and_are_acknowledged_while_the_daemon_runs(daemon, cyclone_bundle, tmp_path):
    write_storm(tmp_path / "storm")
    write_storm(daemon.inbox)
    daemon.wait_for_results(3)
    run_cli("results", "--state", daemon.state, "--format", "ccsds", "-o", tmp_path / "pass.bin")
    with (tmp_path / "pass.bin").open("rb") as packets:
        decoded = run_cli("decode", "-", stdin=packets)
    predicted = run_cli("predict", cyclone_bundle, tmp_path / "storm", "--device", "cpu")
    assert [row[:5] for row in csv.reader(io.StringIO(decoded.stdout))] == [
        row[:5] for row in csv.reader(io.StringIO(predicted.stdout))
    ]
    assert (
        "0 pending" in run_cli("results", "--state", daemon.state, "--ack", decoded.stderr.split()[-1]).stderr
    )


def test_a_port_in_use_is_explained(daemon, cyclone_bundle, tmp_path):
    run = run_cli("serve", cyclone_bundle, "--state", tmp_path / "state", "--port", daemon.port)
    assert run.returncode == 2 and "Address already in use" in run.stderr


@pytest.mark.parametrize("last_pixel", [0.5, np.nan])
def test_memory_is_given_back_after_large_requests_good_or_bad(daemon, client, model, last_pixel):
    arrays = {name: array.repeat(30, axis=0) for name, array in model.task.example_inputs(1, seed=0).items()}
    arrays["image"].flat[-1] = last_pixel
    process = psutil.Process(daemon.process.pid)
    before = process.memory_info().rss
    for _ in range(3):
        with pytest.raises(InferenceServerException) if np.isnan(last_pixel) else nullcontext():
            client.infer("kanfif", tensors(arrays))
    assert wait_for(lambda: process.memory_info().rss < before + 15e6, "the 23 MB to be freed", seconds=30)
