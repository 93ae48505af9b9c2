"""The base wheel, as `.ci/board-python` installs it on Python 3.7, with bundles that this Python made."""

import csv
import io
import json
import os
import shutil
import subprocess
import urllib.request
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import kanfif_edge
from kanfif_edge.cli import COMMANDS
from kanfif_edge.datasets.drawn_scans import draw_window, scene
from kanfif_edge.tasks.cyclone.vortex import Vortex
from tests.daemons import Daemon, assert_floods_are_dropped
from tests.datasets.satellite_files import write_agri
from tests.frames import START, predicted, winds_in
from tests.passes import BULLETINS, assert_predicted, write_bulletins, write_scans
from tests.standins.atc import Toolkit
from tests.standins.board import Board
from tests.support import ROOT, run_cli, write_storm

PYTHON = os.environ.get("KANFIF_BOARD_PYTHON", "")
WORKSTATION = {"nets", "compiler", "training", "datasets", "evaluation"}

pytestmark = pytest.mark.skipif(
    not PYTHON,
    reason="needs Python 3.7: run .ci/board-python, and set KANFIF_BOARD_PYTHON=.venv37/bin/python",
)


@pytest.fixture(scope="module")
def python():
    return Path(PYTHON).absolute()


@pytest.fixture
def on_board(python, tmp_path):
    """Runs a command away from the checkout, so that it is the installed wheel that runs."""

    def on_board(*arguments, status=0, env=None, python=python):
        result = run_cli(*arguments, python=python, cwd=tmp_path, env=env)
        assert result.returncode == status, result.stderr
        return result

    return on_board


@pytest.fixture(scope="module")
def storm(tmp_path_factory):
    return write_storm(tmp_path_factory.mktemp("storm"))[0].parent


@pytest.fixture(scope="module")
def expected(cyclone_bundle, storm):
    """What this Python predicts."""
    return estimates(run_cli("predict", cyclone_bundle, storm, "--device", "cpu").stdout)


def estimates(text):
    rows = [[float(row["wind_kt"]), float(row["rmw_nmi"])] for row in csv.DictReader(io.StringIO(text))]
    assert len(rows) >= 3
    return rows


def run_code(python, folder, code):
    result = subprocess.run([python, "-c", code], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_this_is_the_base_install_on_the_boards_versions(python, tmp_path):
    code = """
import importlib.util, sys, numpy, onnxruntime, pydantic
print(*sys.version_info[:2], *(module.__version__ for module in (numpy, onnxruntime, pydantic)))
print(*map(importlib.util.find_spec, ["torch", "onnx"]))"""
    assert run_code(python, tmp_path, code) == "3 7 1.21.6 1.14.1 2.5.3\nNone None\n"


def test_every_module_of_the_boards_side_imports(python, tmp_path):
    paths = [path.relative_to(ROOT).with_suffix("") for path in (ROOT / "kanfif_edge").glob("*/**/*.py")]
    names = [
        ".".join(path.parts).removesuffix(".__init__") for path in paths if path.parts[1] not in WORKSTATION
    ]
    assert "kanfif_edge.runtime.npu.acllite" in names
    need_scipy = {f"kanfif_edge.scans.{name}" for name in ("centre", "repair", "views")}
    run_code(python, tmp_path, "\n".join(f"import {name}" for name in names if name not in need_scipy))


def test_help_lists_every_command(on_board):
    assert set(COMMANDS) <= set(on_board("--help").stdout.split())


def test_the_cpu_predicts_and_is_timed(on_board, cyclone_bundle, storm, expected):
    np.testing.assert_allclose(
        estimates(on_board("predict", cyclone_bundle, storm).stdout), expected, atol=0.005
    )
    report = json.loads(on_board("bench", cyclone_bundle, "--device", "cpu", "--runs", 20, "--json").stdout)
    assert (report["device"], report["passed"]) == ("cpu", True)


def assert_parity(on_board, bundle, folder, **options):
    board = Board(folder / "board", year=2023)
    built = board.build(bundle)
    for device in ("cpu", "npu"):
        result = on_board("parity", built, "--device", device, "--json", env=board.env, **options)
        assert json.loads(result.stdout).items() >= {"device": device, "passed": True}.items()


def test_both_cyclone_graphs_keep_parity(on_board, cyclone_bundle, tmp_path):
    assert_parity(on_board, cyclone_bundle, tmp_path)


def test_both_graphs_of_any_kan_keep_parity(on_board, tmp_path):
    import torch

    from kanfif_edge.nets.kan.spline import SplineStack

    torch.manual_seed(0)
    kanfif_edge.convert(SplineStack([3, 4, 2]), tmp_path / "out", example_inputs={"x": torch.rand(16, 3)})
    assert_parity(on_board, tmp_path / "out", tmp_path)


def test_a_tornado_detector_runs_with_its_extra(on_board, python, tmp_path):
    from kanfif_edge.datasets.tornado import write_scene
    from tests.tornado import save_small_tornado

    with_extra = python.parents[1] / "tornado/bin/python"
    kanfif_edge.convert(save_small_tornado(tmp_path / "small.pth"), tmp_path / "out")
    assert_parity(on_board, tmp_path / "out", tmp_path, python=with_extra)
    write_scene(tmp_path / "scene.nc", True, 0)
    (row,) = csv.DictReader(io.StringIO(on_board("predict", "out", "scene.nc", python=with_extra).stdout))
    assert 0 < float(row["probability"]) < 1


def test_scans_become_fixes_with_their_extra(on_board, python, onboard_bundle, tmp_path):
    scans = write_scans(tmp_path / "scans")
    bulletins = write_bulletins(
        tmp_path / "bulletins.csv", f"{BULLETINS}WP03,2024-08-01T12:00Z,20,125,100,\n"
    )
    place, time = (20, 125), START + timedelta(hours=12)
    storms = [(place, draw_window(Vortex(np.random.default_rng(0)), 110))]
    scans.append(write_agri(tmp_path / "scans", time, "B", place, scene=lambda *at: scene(*at, storms)))
    command = "predict", onboard_bundle, tmp_path / "scans", "--bulletins", bulletins
    assert "pip install" in on_board(*command, status=2).stderr
    with_extra = python.parents[1] / "tornado/bin/python"
    rows = list(csv.DictReader(io.StringIO(on_board(*command, python=with_extra).stdout)))
    assert len(rows) == 13
    np.testing.assert_allclose(winds_in(rows), winds_in(predicted(*command[1:])), atol=0.01)

    daemon = Daemon(onboard_bundle, tmp_path / "state", launcher=[with_extra, "-m", "kanfif_edge"])
    try:
        daemon.wait_until_ready().deliver([bulletins, *scans])
        assert_predicted(daemon.wait_for_results(len(rows)), rows)
    finally:
        daemon.kill()


def test_from_a_bundle_to_a_timed_model_on_the_npu(
    on_board, cyclone_bundle, storm, expected, tmp_path, monkeypatch
):
    bundle = shutil.copytree(cyclone_bundle, tmp_path / "bundle")
    assert "No Ascend NPU" in on_board("bench", bundle, "--device", "npu", status=2).stderr

    for name, value in Toolkit(tmp_path).env.items():
        monkeypatch.setenv(name, value)
    board = Board(tmp_path / "board", ["ais_bench", "acllite"], soc="Ascend310B4")
    on_board("build", bundle, "--soc", "Ascend310B4", env=board.env)
    assert "model.Ascend310B4.om" in on_board("doctor", bundle, env=board.env).stdout
    on_npu = on_board("predict", bundle, storm, "--runtime", "acllite", env=board.env)
    np.testing.assert_allclose(estimates(on_npu.stdout), expected, atol=0.5)
    report = json.loads(on_board("bench", bundle, "--runs", 20, "--json", env=board.env).stdout)
    assert (report["device"], report["passed"]) == ("npu", True)
    assert board.events() == ["init", "load", "unload", "finalize"] * 3  # doctor, predict and bench

    board.set(fault="wrong")
    assert on_board("predict", bundle, storm, "--device", "npu", env=board.env, status=2).stdout == ""


def test_the_daemon_serves_from_the_npu(on_board, python, cyclone_bundle, expected, tmp_path):
    board = Board(tmp_path / "board")
    launcher = [python.with_name("kanfif-edge")]
    daemon = Daemon(
        board.build(cyclone_bundle), tmp_path / "state", device="npu", env=board.env, launcher=launcher
    )
    try:
        daemon.wait_until_ready()
        write_storm(daemon.inbox)
        assert {result.device for result in daemon.wait_for_results(len(expected))} == {"npu"}
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{daemon.url}/metrics"
        ) as reply:
            assert b"# TYPE" in reply.read()
        assert_floods_are_dropped(daemon.port, pipelined=True)  # under the oldest aiohttp that is allowed
        assert daemon.stop() == 0, daemon.log
    finally:
        daemon.kill()
    assert "Traceback" not in daemon.log
    np.testing.assert_allclose(
        estimates(on_board("results", "--state", daemon.state).stdout), expected, atol=0.5
    )
    on_board("results", "--state", daemon.state, "--format", "ccsds", "-o", "pass.bin")
    np.testing.assert_allclose(estimates(on_board("decode", "pass.bin").stdout), expected, atol=0.6)


@pytest.mark.parametrize(
    "command",
    [
        "convert {checkpoint} -o out",
        "parity {bundle} --device sim",
        "parity {checkpoint} --record cpu.npz",
        "inspect {bundle}/model.onnx",
        "demo",
        "train kanfif --data . -o out",
        "dataset synth -o out",
    ],
)
def test_the_workstations_commands_say_what_they_need(on_board, command, cyclone_checkpoint, cyclone_bundle):
    arguments = [
        word.format(checkpoint=cyclone_checkpoint, bundle=cyclone_bundle) for word in command.split()
    ]
    assert "Python 3.10" in on_board(*arguments, status=2).stderr
