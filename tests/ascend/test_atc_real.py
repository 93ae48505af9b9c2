"""Runs Huawei's own ATC, where it is installed."""

import shutil

import pytest

from kanfif_edge.ascend.atc import build_om
from kanfif_edge.ascend.cann import require_atc
from kanfif_edge.ascend.om_contents import read_om
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import SetupError


@pytest.fixture(scope="module")
def cann():
    try:
        return require_atc()
    except SetupError:
        pytest.skip("needs the real atc, from Huawei's CANN toolkit")


@pytest.mark.parametrize("from_fp32", [False, True])
@pytest.mark.parametrize("soc", ["Ascend310", "Ascend310B1"])
def test_atc_builds_the_graph_wholly_for_the_ai_core(cann, request, tmp_path, soc, from_fp32):
    bundle = Bundle(shutil.copytree(request.getfixturevalue("cyclone_bundle"), tmp_path / "my bundle"))
    kernels = read_om(build_om(bundle, soc, from_fp32)).kernels
    assert kernels and [kernel for kernel in kernels if kernel.engine != "ai_core"] == []
