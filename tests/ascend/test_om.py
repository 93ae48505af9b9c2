"""Reading an .om with no ATC."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanfif_edge.ascend.om_report import inspect_om
from kanfif_edge.errors import BundleError
from tests.commands import invoke
from tests.standins.atc_om import om_bytes

KERNELS = [
    ("x", "Data", "DNN_VM_GE_LOCAL_OP_STORE"),
    ("first", "Conv2D", "AIcoreEngine"),
    ("second", "Conv2D", "AIcoreEngine"),
    ("slow\x1b", "AvgPool", "aicpu_tf_kernel"),
]


def test_a_real_om_gives_its_chip_command_and_kernels(shared):
    report = json.loads(invoke("inspect", shared / "ascend/nanotrack_head.om", "--json").stdout)
    assert {"Conv2D": 42, "TransData": 20, "Cast": 4, "FullyConnection": 4}.items() <= report[
        "kernels"
    ].items()
    assert not {"Const", "Data", "NetOutput"} & report["kernels"].keys()
    assert report["atc_command"].endswith("--soc_version=Ascend310B4") and report["weight_bytes"] == 858_624
    low, high = report["chips"]["Ascend310B4"]["estimated_ms"]
    assert 0 < low < high


@pytest.mark.parametrize("long_length", [False, True])
def test_both_layouts_are_read_whatever_the_files_name(tmp_path, long_length):
    path = tmp_path / "model.bin"
    path.write_bytes(om_bytes("Ascend310", b"", long_length, KERNELS, "atc --x=1"))
    report = json.loads(invoke("inspect", path, "--json").stdout)
    assert (report["kernels"], report["engines"]) == (
        {"Conv2D": 2, "AvgPool": 1},
        {"ai_core": 2, "ai_cpu": 1},
    )
    other = invoke("inspect", path, "--soc", "310B1")
    assert other.returncode == 1 and "runs only on the Ascend310." in other.stderr
    assert all(words in other.stdout for words in ("atc --x=1", "slow\\x1b", "too low", "Estimated"))


def test_a_chip_with_no_profile_gets_no_estimate(tmp_path):
    (tmp_path / "m.om").write_bytes(om_bytes("Ascend910B4", b"", kernels=KERNELS))
    assert "estimated_ms" not in inspect_om(tmp_path / "m.om").summary["chips"]["Ascend910B4"]


@pytest.mark.parametrize("spoil", [lambda om: b"", lambda om: om[:-1], lambda om: om[:256] + om[:255:-1]])
def test_a_file_that_is_not_whole_is_refused_by_name(tmp_path, spoil):
    (tmp_path / "m.om").write_bytes(spoil(om_bytes("Ascend310", b"", kernels=KERNELS)))
    result = invoke("inspect", tmp_path / "m.om")
    assert result.returncode == 2 and result.stderr.startswith("error: m.om ")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.booleans(), st.lists(st.tuples(st.integers(256, 600), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_om_is_reported_or_refused(tmp_path_factory, long_length, damage):
    content = bytearray(om_bytes("Ascend310", b"", long_length, KERNELS))
    for index, byte in damage:
        content[index] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.om"
    path.write_bytes(content)
    with suppress(BundleError):
        assert sum(json.loads(inspect_om(path).as_json())["kernels"].values()) <= 3
