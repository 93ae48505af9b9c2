"""The shipped weights, on the chips' graph and on real storms from other satellites."""

import math
from datetime import datetime

import numpy as np
import onnx
import pytest

from kanfif_edge.ascend.chips import all_chips
from kanfif_edge.files.shipped import RECIPES
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.tasks.onboard.tracking import Tracking
from tests.commands import invoke
from tests.frames import predicted, winds_in, write_rows


def test_it_is_small_and_suits_every_chip(onboard_bundle):
    assert (RECIPES / "kanfif-onboard.pth").stat().st_size <= 1.5e6
    graph = onnx.shape_inference.infer_shapes(onnx.load(onboard_bundle / "model.onnx")).graph
    shapes = {each.name: list(each.dims) for each in graph.initializer}
    for each in [*graph.input, *graph.value_info, *graph.output]:
        shapes[each.name] = [axis.dim_value for axis in each.type.tensor_type.shape.dim]
    depths = {"Conv": lambda x, w: math.prod(w[1:]), "MatMul": lambda x, w: x[-1], "Gemm": lambda x, w: x[-1]}
    products = sum(
        math.prod(shapes[node.output[0]]) * depths[node.op_type](*map(shapes.get, node.input[:2]))
        for node in graph.node
        if node.op_type in depths
    )
    assert 10e6 < products <= 28e6
    for chip in all_chips():
        assert invoke("inspect", onboard_bundle, "--soc", chip.soc).returncode == 0


def test_fp16_costs_under_a_fifth_of_a_knot(onboard_bundle):
    assert invoke("parity", onboard_bundle, "--device", "sim", "--tolerance", 0.2).returncode == 0


def test_new_models_start_from_the_shipped_constants():
    assert load_trained(RECIPES / "kanfif-onboard.pth").task.config.tracking == Tracking()


def test_its_own_source_needs_no_flag(onboard_bundle, shared, tmp_path):
    header, *lines = (shared / "goes/frames.csv").read_text().splitlines()
    (tmp_path / "frames.csv").write_text(
        "\n".join([header, *(f"{shared}/goes/{line}" for line in lines[::40])])
    )
    results = predicted(onboard_bundle, tmp_path / "frames.csv")
    assert {row["flags"] for row in results if float(row["wind_kt"]) < 140} == {""}


def test_it_tells_a_super_typhoon_from_a_weak_storm(onboard_bundle, shared, tmp_path):
    imagery = shared / "cyclone/imagery"
    lingling, rows = np.load(imagery / "crops156_200718.npz"), []
    for stamp, crop in zip(lingling["time"][::4], lingling["centikelvin"][::4]):
        np.save(tmp_path / f"{stamp}.npy", crop / 100)
        rows.append({"file": f"{stamp}.npy", "storm": "LINGLING", "time": stamp, "width_deg": 7.1})
    weak = predicted(onboard_bundle, write_rows(tmp_path / "frames.csv", rows))
    assert winds_in(weak).mean() == pytest.approx(38, abs=10)

    guess = {"storm": "NEPARTAK", "time": datetime(2016, 7, 6, 8), "lat": 19.7, "lon": 127.9}
    (scan,) = imagery.glob("HS_H08_*")
    strong = predicted(onboard_bundle, scan, "--bulletins", write_rows(tmp_path / "b.csv", [guess]))
    assert 125 < winds_in(strong)[0] < 170
    assert all("estimated_calibration" in row["flags"] for row in weak + strong)
