"""`build` against the stand-in ATC."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import pytest
import torch

import kanfif_edge
from kanfif_edge.ascend import cann
from kanfif_edge.ascend.atc import build_om
from kanfif_edge.ascend.atc_errors import DIAGNOSES, AtcError
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import write_manifest
from kanfif_edge.errors import CheckError, InputError, SetupError
from tests.commands import invoke
from tests.daemons import is_running, wait_for
from tests.standins.atc import Toolkit, add_om
from tests.standins.atc_om import read_om
from tests.support import ROOT, run_cli

SOC = "Ascend310B1"


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No CANN but what a test installs, and this project's virtual environment activated."""
    for name in [name for name in os.environ if name.startswith(("ASCEND", "TE_PARALLEL", "MAX_COMPILE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(cann, "_INSTALL_ROOTS", ("~/Ascend",))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")


@pytest.fixture
def toolkit(tmp_path):
    """Installed, but its set_env.sh has not been sourced."""
    return Toolkit(tmp_path)


@pytest.fixture
def bundle(cyclone_bundle, tmp_path):
    return Bundle(shutil.copytree(cyclone_bundle, tmp_path / "my bundle; (new) é.om"))


def amended(bundle, **fields):
    write_manifest(bundle.manifest.model_copy(update=fields), bundle.path / "manifest.json")
    return Bundle(bundle.path)


def test_build_adds_a_hashed_om_and_a_log_without_torch_or_onnx(toolkit, bundle, tmp_path):
    before = set(bundle.path.iterdir())
    env = {**toolkit.env, "PYTHONPROFILEIMPORTTIME": "1"}
    result = run_cli("build", bundle.path, "--soc", "310b1", env=env, cwd=tmp_path)
    assert result.returncode == 0
    assert {"torch", "onnx"}.isdisjoint(line.split("|")[-1].strip() for line in result.stderr.splitlines())
    added = {path.name for path in set(bundle.path.iterdir()) - before}
    assert added == {f"model.{SOC}.om", f"atc.{SOC}.log"}
    assert read_om(bundle.path / f"model.{SOC}.om") == (SOC, (bundle.path / "model.onnx").read_bytes())
    assert Bundle(bundle.path).built_socs == [SOC]
    assert "ATC run success" in (bundle.path / f"atc.{SOC}.log").read_text()
    assert not (tmp_path / "fusion_result.json").exists()
    flags = toolkit.calls[0]["flags"]
    assert flags["input_shape"] == "seq_input:1,3,5;img_input:1,8,156,156"
    assert (flags["op_select_implmode"], flags["output_type"]) == ("high_precision", "FP32")
    assert "keep_dtype" not in flags


def test_atc_gets_canns_environment_and_not_ours(toolkit, bundle, tmp_path, monkeypatch):
    venv, spaced = tmp_path / "venv", tmp_path / "temporary files"
    (venv / "bin").mkdir(parents=True)
    (venv / "pyvenv.cfg").touch()
    (venv / "bin" / "python3").symlink_to(sys.executable)
    spaced.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spaced))
    monkeypatch.setenv("PATH", f"{venv / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PYTHONHOME", str(venv))
    monkeypatch.setenv("PYTHONPATH", f"{venv}/lib/site-packages:/opt/mine")
    build_om(bundle, SOC)
    env = toolkit.calls[0]["env"]
    assert env["PYTHONPATH"] == f"{toolkit.home}/python/site-packages:/opt/mine"
    assert "VIRTUAL_ENV" not in env and str(venv) not in env["PATH"]
    assert env["LD_LIBRARY_PATH"].endswith("devlib") != Path("/dev/davinci_manager").exists()


@pytest.mark.parametrize(("gib", "chosen", "expected"), [(8, None, "1"), (64, None, "8"), (8, "3", "3")])
def test_compiler_processes_suit_the_memory(toolkit, monkeypatch, gib, chosen, expected):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": gib << 18, "SC_PAGE_SIZE": 4096}.get)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(32))
    names = ("TE_PARALLEL_COMPILER", "MAX_COMPILE_CORE_NUMBER")
    for name in names if chosen else ():
        monkeypatch.setenv(name, chosen)
    environment = cann.require_atc().compiler_environment()
    assert [environment[name] for name in names] == [expected, expected]


@pytest.mark.parametrize("clue", ["PATH", "ASCEND_HOME_PATH"])
def test_the_install_that_the_shell_points_at_wins(toolkit, tmp_path, monkeypatch, clue):
    chosen = Toolkit(tmp_path / "other place", version="8.1.RC1")
    assert cann.find_cann().version == "6.0.1"
    monkeypatch.setenv(clue, chosen.env[clue])
    found = cann.find_cann()
    assert (found.version, found.atc, found.script) == ("8.1.RC1", chosen.home / "bin/atc", chosen.script)


def test_without_atc_it_says_what_to_install(bundle, tmp_path):
    with pytest.raises(SetupError, match=r"not on PATH.*Install the CANN toolkit"):
        build_om(bundle, SOC)
    Toolkit(tmp_path, with_atc=False)
    with pytest.raises(SetupError, match=r"runtime alone.*Install the CANN toolkit"):
        build_om(bundle, SOC)


def test_convert_keeps_the_bundle_when_there_is_no_atc(cyclone_checkpoint, tmp_path):
    with pytest.raises(CheckError, match="Install the CANN toolkit"):
        kanfif_edge.convert(cyclone_checkpoint, tmp_path / "out", soc=SOC)
    assert Bundle(tmp_path / "out").built_socs == []


def test_the_fp32_graph_serves_a_release_that_rejects_fp16(toolkit, bundle):
    toolkit.misbehave("rejects-fp16")
    result = invoke("build", bundle.path, "--soc", SOC)
    assert result.returncode == 0 and "Trying the FP32 graph" in result.stderr
    assert read_om(bundle.path / f"model.{SOC}.om")[1] == (bundle.path / "model.fp32.onnx").read_bytes()
    assert [call["flags"]["precision_mode"] for call in toolkit.calls] == ["allow_fp32_to_fp16", "force_fp16"]
    assert Bundle(bundle.path).manifest.om(SOC).precision == "fp32"
    assert re.search("(?s)run failed.*run success", (bundle.path / f"atc.{SOC}.log").read_text())


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("EZ3003: No supported Ops kernel and engine are found for [c], optype [Conv2D].", "kernels package"),
        ("E10044: The available memory is [1700000] KB.", "2 GiB"),
        ("E40000: Failed to import te.platform.log_util.", "ATC's Python"),
        ("E40001: Value [x] for environment variable [PATH] is invalid.", "environment variables"),
        ("E20002: Value [x] for environment variable [ASCEND_OPP_PATH] is invalid.", "environment variables"),
    ],
)
def test_a_fault_of_the_set_up_is_not_blamed_on_the_graph(toolkit, bundle, block, words):
    toolkit.misbehave(f"say:{block}")
    result = invoke("build", bundle.path, "--soc", SOC)
    assert (result.returncode, len(toolkit.calls)) == (2, 1) and words in result.stderr


def test_a_missed_kernel_is_reported_after_success(toolkit, bundle):
    toolkit.misbehave("ai-cpu")
    assert "no preferred kernel for Cast_1" in invoke("build", bundle.path, "--soc", SOC).stderr


@pytest.mark.parametrize("from_fp32", [False, True])
def test_nodes_kept_in_fp32_reach_atc(toolkit, bundle, from_fp32):
    names = [node.name for node in onnx.load(bundle.path / "model.fp32.onnx").graph.node[-2:]]
    build_om(amended(bundle, keep_fp32=names), SOC, from_fp32)
    assert toolkit.calls[0]["kept"] == names


def test_any_module_builds_whatever_its_input_is_called(toolkit, tmp_path):
    class Halve(torch.nn.Module):
        def forward(self, x):
            return x / 2

    examples = {"depth; m": torch.linspace(-1, 1, 48).reshape(16, 3)}
    bundle = kanfif_edge.convert(Halve(), tmp_path / "out", example_inputs=examples, soc="310B4")
    assert bundle.built_socs == ["Ascend310B4"] and toolkit.calls[0]["flags"]["input_format"] == "ND"


def test_a_refused_chip_and_its_twins_are_refused_with_the_reason(toolkit, bundle):
    bundle = amended(bundle, refused_chips={SOC: "It is too coarse."})
    for soc in (SOC, "Ascend310B2"):
        with pytest.raises(InputError, match="too coarse"):
            build_om(bundle, soc)
    assert toolkit.calls == []


@pytest.mark.parametrize("behaviour", ["platform-suffix", "long-length"])
def test_other_releases_outputs_are_accepted(toolkit, bundle, behaviour, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("kanfif_edge"), "propagate", True)
    toolkit.misbehave(behaviour)
    add_om(bundle.path, "Ascend310")
    assert build_om(bundle, SOC) == bundle.path / f"model.{SOC}.om"
    assert Bundle(bundle.path).built_socs == ["Ascend310", SOC]
    assert ("linux_x86_64 hosts only" in caplog.text) == (behaviour == "platform-suffix")


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ("truncated", "cut short"),
        ("not-an-om", "IMOD"),
        ("no-output", "wrote no .om"),
        ("killed", "want of memory"),
        ("say:E19010: No parser is registered for Op [a, optype [ai.onnx::11::DFT]].", "no parser.*::DFT"),
        ("say:EZ3002: [PID: 41] 2025-01-09-10:00:00.1 Optype [Conv2D] is unsupported.", "No kernel.*Conv2D"),
        ("say:[PID: 41] 2026-01-09-10:00:00.1 Not_Supported(EZ3003): No engine for [a].", r"\(EZ3003\)"),
        (
            "say:E19999: Inner Error!\nE20001: Failed.\nEC0010: Failed to import [np.float_]",
            "Python.*numpy<2",
        ),
        ("say:E19999: Inner Error!\nE19999  The trace", "internally.*The trace"),
        ("say:E19999: Inner Error!\nE77777: Something new", r"ATC failed \(E77777\).*Something new"),
        ("say:atc.bin: error while loading shared libraries: libascend_hal.so", "libascend_hal.*set_env"),
    ],
)
def test_a_failure_is_explained_and_logged_and_keeps_the_earlier_om(toolkit, bundle, behaviour, words):
    earlier = add_om(bundle.path, SOC, built_for="Ascend-earlier")
    toolkit.misbehave(behaviour)
    with pytest.raises(AtcError, match=f"(?s){words}.*atc.{SOC}.log"):
        build_om(Bundle(bundle.path), SOC)
    assert "ATC start working" in (bundle.path / f"atc.{SOC}.log").read_text()
    assert Bundle(bundle.path).built_socs == [SOC] and read_om(earlier)[0] == "Ascend-earlier"


def test_a_hang_times_out(toolkit, bundle):
    toolkit.misbehave("hang")
    with pytest.raises(AtcError, match=r"timed out after 1 s.*--timeout"):
        build_om(bundle, SOC, timeout=1)
    wait_for(lambda: not any(is_running(call["pid"]) for call in toolkit.calls))


def test_stopping_build_stops_atcs_own_children(toolkit, bundle):
    toolkit.misbehave("hang")
    command = [sys.executable, "-m", "kanfif_edge", "build", bundle.path, "--soc", SOC]
    with subprocess.Popen(command, env={**os.environ, **toolkit.env}) as build:
        try:
            wait_for(lambda: toolkit.calls)
        finally:
            build.send_signal(signal.SIGTERM)
    wait_for(lambda: not is_running(toolkit.calls[0]["pid"]))


def test_every_explained_code_is_in_the_manual():
    manual = (ROOT / "docs" / "troubleshooting.md").read_text()
    assert [code for each in DIAGNOSES for code in each.codes.split() if code not in manual] == []
