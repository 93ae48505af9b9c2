import json
import os
import shutil
import site
from types import SimpleNamespace

import pytest

from kanfif_edge.ascend.discovery import find_npu_smi
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.runtime.npu import doctor
from tests.standins.atc import Toolkit, add_om
from tests.standins.board import Board
from tests.support import run_cli


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """Examines a sound board, changed as asked; gives its checks by name."""

    def examine(cann="7.0.RC1", sourced=True, atc_numpy="1.24.3", bundle=None, **settings):
        toolkit = Toolkit(tmp_path, version=cann, with_atc=atc_numpy is not None)
        (toolkit.home / "bin/python3").write_text(f"#!/bin/sh\necho {atc_numpy}\n")
        (toolkit.home / "bin/python3").chmod(0o755)
        for name, value in {"HOME": str(tmp_path), **(toolkit.env if sourced else {})}.items():
            monkeypatch.setenv(name, value)
        Board(tmp_path / "board", **settings).install(monkeypatch)
        checks = list(doctor.examine(bundle))
        assert all(check.fix for check in checks if check.status in (doctor.WARN, doctor.FAIL))
        return {check.name: check for check in checks}

    (tmp_path / "dev").mkdir()
    for node in ("davinci0", "davinci_manager", "null"):
        (tmp_path / "dev" / node).touch()
    monkeypatch.setattr(doctor, "DEVICE_FOLDER", tmp_path / "dev")
    return examine


def troubles(checks):
    return {
        name: check.status for name, check in checks.items() if check.status in (doctor.WARN, doctor.FAIL)
    }


def test_a_sound_board_has_no_troubles(examine):
    checks = examine()
    assert troubles(checks) == {}
    assert checks["Chip"].detail == "Ascend310B1 (Atlas 200I A2, 20 TOPS), health OK, 51 C, 8.2 W"
    assert checks["CANN"].detail.startswith("7.0.RC1 in ")


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        ({"cann": "6.0.RC1"}, {"CANN": "FAIL"}, "6.0.1 or later"),
        ({"cann": "6.0.1", "sourced": False}, {"CANN": "warn"}, "source /"),
        ({"cann": "6.2.RC1", "atc_numpy": "2.0.2"}, {"ATC": "warn"}, "numpy<2"),
        ({"driver": "Alarm", "atc_numpy": None}, {"Chip": "warn"}, "-t health"),
        ({"driver": "Critical"}, {"Chip": "FAIL"}, "-t health"),
        ({"soc": "Ascend910B3"}, {"Chip": "FAIL"}, "310 or 310B"),
        ({"driver": "refuse"}, {"Driver": "FAIL", "Chip": "FAIL"}, "dmesg"),
        ({"driver": "refuse", "libraries": ["acllite"]}, {"Driver": "warn"}, "dmesg"),
        ({"libraries": []}, {"acl": "FAIL", "ais_bench": "FAIL", "acllite": "FAIL"}, "set_env.sh"),
    ],
    ids=str,
)
def test_each_fault_is_found_with_its_fix(examine, change, expected, words):
    checks = examine(**change)
    assert troubles(checks) == expected
    assert words in checks[next(iter(expected))].fix


def test_nodes_that_the_user_cannot_open_are_named(examine, monkeypatch):
    # Root can open anything, so the refusal is imitated.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and "davinci0" not in str(path))
    checks = examine()
    assert troubles(checks) == {"Permissions": "FAIL"}
    assert checks["Permissions"].detail.endswith("dev/davinci0.")


def test_a_runtime_that_crashes_on_import_does_not_take_the_doctor_with_it(examine, tmp_path, monkeypatch):
    (tmp_path / "site/ais_bench/infer").mkdir(parents=True)
    (tmp_path / "site/ais_bench/infer/interface.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path / "site")
    checks = examine(libraries=["acllite"])
    assert troubles(checks) == {"ais_bench": "warn"}
    assert "signal 9" in checks["ais_bench"].detail


def test_a_bundle_is_matched_with_the_chip(examine, cyclone_bundle):
    checks = examine(bundle=Bundle(cyclone_bundle))
    assert troubles(checks) == {"Bundle": "FAIL"}
    assert "--soc Ascend310B1" in checks["Bundle"].fix


@pytest.mark.parametrize("fault", [None, "load"])
def test_a_bundle_is_sound_only_if_it_runs(examine, cyclone_bundle, tmp_path, fault):
    add_om(shutil.copytree(cyclone_bundle, tmp_path / "bundle"))
    checks = examine(bundle=Bundle(tmp_path / "bundle"), fault=fault)
    assert troubles(checks) == ({"Bundle": "FAIL"} if fault else {})


def test_the_runtime_alone_is_set_up_by_its_own_variable(examine, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_NNRT_HOME", str(tmp_path / "Ascend/nnrt/latest"))
    checks = examine(cann="6.0.1", atc_numpy=None, sourced=False)
    assert troubles(checks) == {} and checks["CANN"].detail.startswith("6.0.1 in ")


def test_what_a_new_user_of_a_module_lacks_is_named(examine, tmp_path, monkeypatch):
    names = {"HwHiAiUser": 1000, "HwDmUser": 1101, "HwBaseUser": 1102, "audio": 29}
    groups = [SimpleNamespace(gr_name=name, gr_gid=number) for name, number in names.items()]
    monkeypatch.setattr(doctor.grp, "getgrall", lambda: groups)
    monkeypatch.setattr(os, "getgroups", lambda: [1000])
    monkeypatch.setattr(os, "geteuid", lambda: 1001)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    monkeypatch.setattr(doctor, "BINDING_SCRIPT", tmp_path)
    (tmp_path / "user/ais_bench").mkdir(parents=True)
    monkeypatch.setattr(site, "getusersitepackages", lambda: str(tmp_path / "user"))
    (tmp_path / "sudo").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    checks = examine(libraries=["pyacl"])
    assert troubles(checks) == {"Groups": "warn", "Home": "warn", "sudo": "warn"}
    assert "-aG HwDmUser,HwBaseUser " in checks["Groups"].fix
    assert "include-system-site-packages" in checks["ais_bench"].fix


@pytest.mark.skipif(find_npu_smi() is not None, reason="this machine has an Ascend driver")
def test_the_command_fails_without_an_npu_and_says_what_still_works():
    result = run_cli("doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["ready"]) == (1, False)
    assert {"name": "Python", "status": "ok"}.items() <= report["checks"][0].items()
    assert all(check["fix"] for check in report["checks"] if check["status"] == "fail")
    assert "--device cpu" in result.stderr
