import json
import math

import numpy as np
import pytest

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.measure.latency import LEAST_RUNS, describe_noise, summarise
from tests.commands import invoke
from tests.standins.board import Board


def test_the_default_run_supports_every_percentile_and_names_its_subject(cyclone_bundle):
    result = invoke("bench", cyclone_bundle, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["device"], report["paper_ms"]) == (
        0,
        True,
        "cpu",
        None,
    )
    assert report["bundle"]["model_hash"] == Bundle(cyclone_bundle).model_hash
    assert report["machine"]["architecture"]
    for times in (report["model_only_ms"], report["end_to_end_ms"]):
        assert 0 < times["min"] <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
    figures = [report[key] for key in ("load_ms", "first_inference_ms", "throughput_per_s")]
    assert min(*figures, *report["stages_ms"].values(), report["peak_memory_mb"]["main"]) > 0


def test_sim_is_never_presented_as_an_npu(cyclone_bundle):
    result = invoke("bench", cyclone_bundle, "--device", "sim", "--runs", 11)
    assert result.returncode == 0
    assert "simulated on the CPU" in result.stdout and "the default form" in result.stdout
    assert "14.41" not in result.stdout
    assert "nothing of an NPU's speed" in result.stderr
    assert "p90 needs 64" in result.stderr


def test_without_an_npu_it_says_what_is_missing(cyclone_bundle):
    result = invoke("bench", cyclone_bundle, "--device", "npu")
    assert (result.returncode, result.stdout) == (2, "")
    assert "npu-smi" in result.stderr


def test_an_npu_is_shown_beside_the_paper_and_its_outputs_are_checked(cyclone_bundle, tmp_path, monkeypatch):
    board = Board(tmp_path / "board", delay_ms=3).install(monkeypatch)
    arguments = ("bench", board.build(cyclone_bundle), "--device", "npu", "--runs", 11)
    result = invoke(*arguments)
    assert result.returncode == 0
    for words in ("14.41 ms", "npu, Ascend310B1, ais_bench", "MB worker"):
        assert words in result.stdout
    board.set(fault="wrong", once=True, after=20)  # one answer, well after the known ones
    result = invoke(*arguments, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"]) == (1, False)
    assert report["model_only_ms"]["min"] >= 3


@pytest.mark.parametrize(("rank", "least"), LEAST_RUNS.items())
def test_a_percentile_needs_enough_runs(rank, least):
    def chance_of_at_most_one_above(runs):
        share = rank / 100
        return sum(math.comb(runs, k) * (1 - share) ** k * share ** (runs - k) for k in (0, 1))

    assert chance_of_at_most_one_above(least) <= 0.01 < chance_of_at_most_one_above(least - 1)
    assert summarise(np.ones(least - 1))[f"p{rank}"] is None
    assert summarise(np.linspace(0, 0.1, least))[f"p{rank}"] == pytest.approx(rank)


def test_drift_and_long_tails_are_noise():
    steady = np.random.default_rng(0).normal(1, 0.03, 1000)
    assert describe_noise(steady) is None
    assert "median moved" in describe_noise(steady * np.linspace(1, 1.5, 1000))
    assert "p99" in describe_noise(steady + 9 * (np.arange(1000) % 30 == 0))
