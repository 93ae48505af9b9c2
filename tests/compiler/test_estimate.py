import pytest

from bench.estimate import HELD_OUT, estimates
from kanfif_edge.compiler.inspection.kernels import predict_kernels
from kanfif_edge.compiler.inspection.reading import read_onnx
from kanfif_edge.compiler.inspection.report import inspect
from kanfif_edge.compiler.inspection.shapes import infer_shapes
from tests.compiler.graphs import save_graph

SMALL = """(float[1,3,8,8] x) => (float[1,5] y) <int64[4] a = {20,3,1,1}, int64[2] b = {1280,5}> {
    w = ConstantOfShape(a)  v = ConstantOfShape(b)
    c = Conv(x, w)  r = Relu(c)  f = Flatten(r)  y = MatMul(f, v) }"""


def test_kernels_are_fused_padded_and_joined_by_layout_changes(tmp_path):
    model, _ = read_onnx(save_graph(tmp_path / "m.onnx", SMALL))
    infer_shapes(model)
    kernels = predict_kernels(model)
    assert (
        " ".join(each.operator for each in kernels)
        == "Cast TransData Conv TransData TransData MatMul TransData Cast"
    )
    convolution, product = (each for each in kernels if each.macs)
    assert (convolution.macs, convolution.bytes) == (64 * 32 * 16, 2 * (64 * 16 + 64 * 32 + 60))
    assert product.macs == 16 * 1280 * 16


def test_each_chip_has_a_range_that_is_called_an_estimate(tmp_path):
    report = inspect(save_graph(tmp_path / "m.onnx", SMALL))
    fast, slow = (report.summary["chips"][soc] for soc in ("Ascend310B1", "Ascend310B4"))
    assert 0 < fast["estimated_ms"][0] < slow["estimated_ms"][0] < slow["estimated_ms"][1]
    assert fast["costliest"][0]["node"] == "y" and "Estimated time" in report.as_text()


@pytest.mark.parametrize("name", ["mobilenet_v2", "efficientnet_b0", "yolo_v4", "resnet50", "yolo_v3"])
def test_published_timings_that_took_no_part_in_the_fit_are_met(name):
    *_, published, estimate = next(estimates(row for row in HELD_OUT if row[0].__name__ == name))
    assert estimate.likeliest == pytest.approx(published, rel=0.35)
    assert estimate.low < published < estimate.high
