import json
import re
import shutil

import numpy as np
import pytest
import torch

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.reference import read_reference, write_reference
from tests.commands import invoke
from tests.measure.gpu_reference import GPU_REFERENCE, record
from tests.standins.board import Board


def parity(*arguments):
    result = invoke("parity", *arguments, "--json")
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert result.returncode == (0 if report["passed"] else 1)
    return report


def hold_to(bundle, path, origin):
    for device, tolerance in (("cpu", 0.005), ("sim", 0.5), ("sim-flush", 0.5)):
        report = parity(bundle, "--reference", path, "--device", device, "--tolerance", tolerance)
        assert report["reference"]["device"].startswith(origin), f"not recorded on {origin}"
        assert report["passed"], report["outputs"]


@pytest.mark.skipif(
    not GPU_REFERENCE.exists(),
    reason="no GPU reference is recorded yet; on a CUDA machine run `python -m tests.measure.gpu_reference`",
)
def test_cpu_and_sim_match_a_real_gpu(cyclone_bundle):
    hold_to(cyclone_bundle, GPU_REFERENCE, "cuda")


def test_the_same_recording_on_the_cpu_is_small_and_does_not_pass_for_a_gpu(cyclone_bundle, tmp_path):
    path = tmp_path / "reference.npz"
    assert record(path, "cpu").returncode == 0
    assert path.stat().st_size < 200_000
    origin = read_reference(path).origin
    assert (origin.device, origin.tf32, origin.versions["torch"]) == ("cpu", None, torch.__version__)
    hold_to(cyclone_bundle, path, "cpu")
    with pytest.raises(AssertionError, match="not recorded on cuda"):
        hold_to(cyclone_bundle, path, "cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_recording_on_cuda_never_falls_back(tmp_path):
    result = record(tmp_path / "gpu.npz", "cuda")
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "no CUDA device" in result.stderr


def test_recording_replaces_only_a_reference(cyclone_checkpoint, cyclone_bundle, tmp_path):
    other = shutil.copy(cyclone_checkpoint, tmp_path / "best.pth")
    for target in (other, cyclone_bundle / "reference.npz"):
        before = target.read_bytes()
        assert invoke("parity", cyclone_checkpoint, "--record", target).returncode == 2
        assert target.read_bytes() == before


@pytest.fixture
def reference(cyclone_bundle):
    return Bundle(cyclone_bundle).reference()


def test_errors_are_reported_in_physical_units(cyclone_bundle, reference, tmp_path):
    reference.outputs["wind_kt"][[2, 5]] += [1.2341, -0.4]
    write_reference(reference, tmp_path / "shifted.npz")
    arguments = (cyclone_bundle, "--reference", tmp_path / "shifted.npz")
    report = parity(*arguments)
    wind = report["outputs"]["wind_kt"]
    assert (report["passed"], wind["passed"], report["outputs"]["rmw_nmi"]["passed"]) == (False, False, True)
    assert [wind["max"], wind["mean"], wind["bias"]] == pytest.approx(
        [1.2341, 1.6341 / 8, -0.8341 / 8], abs=1e-3
    )
    assert [row["sample"] for row in wind["worst"][:2]] == [2, 5]
    assert wind["worst"][0]["expected"] == reference.outputs["wind_kt"][2]
    smallest = re.search(r"FAIL\. The smallest .* is (.+)\.", invoke("parity", *arguments).stdout).group(1)
    assert smallest == "1.24"
    assert parity(*arguments, "--tolerance", smallest)["passed"]


def test_nan_never_passes(cyclone_bundle, reference, tmp_path):
    reference.outputs["rmw_nmi"][4] = np.nan
    write_reference(reference, tmp_path / "nan.npz")
    arguments = (cyclone_bundle, "--reference", tmp_path / "nan.npz", "--tolerance", 1e30)
    report = parity(*arguments)
    assert (report["passed"], report["smallest_passing_tolerance"]) == (False, None)
    assert "No tolerance would pass" in invoke("parity", *arguments).stdout


def test_the_tolerance_is_that_of_the_coarser_side(cyclone_bundle, reference, tmp_path):
    origin = reference.origin.model_copy(update={"tf32": True})
    write_reference(reference._replace(origin=origin), tmp_path / "tf32.npz")
    runs = [("--device", "cpu"), ("--device", "sim"), ("--reference", tmp_path / "tf32.npz")]
    reports = [parity(cyclone_bundle, *arguments) for arguments in runs]
    assert [report["outputs"]["wind_kt"]["tolerance"] for report in reports] == [0.005, 0.5, 0.5]
    assert [report["simulated"] for report in reports] == [False, True, False]


def test_an_npu_that_gives_wrong_numbers_gets_a_report(cyclone_bundle, tmp_path, monkeypatch):
    board = Board(tmp_path / "board").install(monkeypatch)
    bundle = board.build(cyclone_bundle)
    report = parity(bundle, "--device", "npu")
    assert (report["passed"], report["chip"]["soc"]) == (True, "Ascend310B1")
    board.set(fault="wrong")
    assert parity(bundle, "--device", "npu")["outputs"]["wind_kt"]["max"] > 1


def test_mistakes_are_explained(cyclone_bundle, reference, tmp_path):
    write_reference(reference._replace(inputs={"x": np.zeros((8, 3))}), tmp_path / "other.npz")
    write_reference(reference._replace(outputs={"wind_kt": np.zeros(7)}), tmp_path / "short.npz")
    for arguments, words in [
        (("--reference", tmp_path / "other.npz"), "does not fit"),
        (("--reference", tmp_path / "short.npz"), "lacks a value of wind_kt"),
        (("--reference", tmp_path / "absent.npz"), "Cannot read"),
        (("--tolerance", "nan"), "--tolerance"),
        (("--ranges-from", tmp_path), "only with --record"),
        (("--record", tmp_path / "new.npz"), "Name a checkpoint"),
    ]:
        result = invoke("parity", cyclone_bundle, *arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert words in result.stderr
