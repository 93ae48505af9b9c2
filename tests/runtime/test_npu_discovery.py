import subprocess
import sys

import pytest

from kanfif_edge.ascend.discovery import find_npu, find_npu_smi, read_health, run_probe
from kanfif_edge.errors import DeviceError
from tests.standins.board import Board

HEAD = """| npu-smi 21.0.4          Version: 21.0.4                  |
| NPU     Name      | Health          | Power(W)     Temp(C)          |
| Chip    Device    | Bus-Id          | AICore(%)    Memory-Usage(MB) |
"""
SECOND_ROW = "| 0       0         | 0000:00:00.0    | 0            2433 / 7564      |\n"


@pytest.fixture
def npu_smi_prints(tmp_path, monkeypatch):
    board = Board(tmp_path / "board", libraries=[]).install(monkeypatch)
    return lambda text: (board.folder / "bin/npu-smi").write_text(f"#!/bin/sh\ncat <<'END'\n{text}\nEND\n")


@pytest.mark.parametrize(
    ("row", "soc", "health"),
    [
        ("| 0  310B1 | OK | 8.2  51  15 / 15 |", "Ascend310B1", ("OK", 51, 8.2)),
        ("| 0  310B4 | Alarm | 0.0  65  15 / 15 |", "Ascend310B4", ("Alarm", 65, None)),
        ("| 0  310 | OK | 12.8  -12 |", "Ascend310", ("OK", -12, 12.8)),
        ("| 128  310P3 | Warning | NA  0  0 / 0 |", "Ascend310P3", ("Warning", 0, None)),
        ("| 0  Ascend310B1 | OK | 14.1  NA  0 / 0 |", "Ascend310B1", ("OK", None, 14.1)),
    ],
)
def test_the_first_device_is_read_from_npu_smi(npu_smi_prints, row, soc, health):
    npu_smi_prints(f"{HEAD}{row}\n{SECOND_ROW}| 1  910B3 | OK | 90.0  40 |\n{SECOND_ROW}")
    assert find_npu() == (soc, health, "21.0.4")
    assert read_health() == health


def test_an_empty_table_is_no_npu(npu_smi_prints):
    npu_smi_prints(HEAD)
    with pytest.raises(DeviceError, match="lists no device"):
        find_npu()
    assert read_health() is None


def test_a_refusing_driver_is_quoted(tmp_path, monkeypatch):
    Board(tmp_path / "board", driver="refuse").install(monkeypatch)
    with pytest.raises(DeviceError, match=r"dcmi module initialize failed.*doctor"):
        find_npu()


def test_pyacl_names_the_chip_from_another_process(tmp_path, monkeypatch):
    Board(tmp_path / "board", ["pyacl"], driver="refuse", soc="Ascend310B4").install(monkeypatch)
    assert find_npu() == ("Ascend310B4", None, None)
    assert "acl" not in sys.modules


@pytest.mark.skipif(find_npu_smi() is not None, reason="this machine has an Ascend driver")
def test_without_a_driver_no_process_is_started(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(DeviceError, match=r"npu-smi.* is not installed.*--device cpu"):
        find_npu()
    assert read_health() is None


@pytest.mark.parametrize(
    ("command", "complaint"),
    [(["sleep", "600"], "no answer"), (["sh", "-c", "kill -9 $$"], "signal 9"), (["/"], "cannot be started")],
)
def test_a_probe_that_hangs_or_dies_is_an_error(command, complaint):
    with pytest.raises(DeviceError, match=complaint):
        run_probe(command, "It", patience_s=0.1 if command[0] == "sleep" else 60)
