"""Converting KAN-FIF, from the checkpoint to the numbers."""

import csv
import io
import json

import numpy as np
import onnx
import pytest
import torch

import kanfif_edge
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.compiler.simulator import open_simulator
from tests import textbook
from tests.models import small_kanfif
from tests.pasted import KANLinear
from tests.support import RANGES, ROOT, run_cli

BRANCHING = {
    "LSTM",
    "If",
    "Loop",
    "Scan",
    "Where",
    "Less",
    "Greater",
    "GreaterOrEqual",
    "Equal",
    "And",
    "Not",
}


def assert_is_a_deploy_graph(path, batch):
    model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    graph = model.graph
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 11)]
    assert model.ir_version <= 8
    assert not BRANCHING & {node.op_type for node in graph.node}
    signature = [
        (
            value.name,
            value.type.tensor_type.elem_type,
            [dim.dim_value for dim in value.type.tensor_type.shape.dim],
        )
        for value in [*graph.input, *graph.output]
    ]
    shapes = {"seq_input": [3, 5], "img_input": [8, 156, 156], "wind": [], "rmw": []}
    assert signature == [(name, onnx.TensorProto.FLOAT, [batch, *shape]) for name, shape in shapes.items()]
    inside = [value.type.tensor_type.elem_type for value in graph.value_info]
    assert onnx.TensorProto.FLOAT not in inside + [tensor.data_type for tensor in graph.initializer]
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    ranks.update({value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info})
    assert all(
        ranks[node.input[0]] == ranks[node.input[1]] for node in graph.node if node.op_type == "MatMul"
    )
    return graph


def errors(bundle, device, state, inputs):
    expected = textbook.predict(state, RANGES, **inputs)
    with kanfif_edge.load(bundle, device=device) as model:
        result = model.predict(**inputs)
    return np.abs([result[name] - expected[name] for name in expected])


@pytest.mark.parametrize("name", ["kan", "mlp"])
def test_the_authors_network_loses_nothing(name, shared, tmp_path):
    folder, out = shared / "kanfif", tmp_path / "out"
    kanfif_edge.convert(folder / f"{name}.pth", out, ranges=folder / "ranges.json")
    expected = list(csv.DictReader((folder / f"expected_{name}.csv").read_text().splitlines()))
    for device, most, mean in [("cpu", 0.001, 0.001), ("sim", 0.2, 0.04), ("sim-flush", 0.2, 0.04)]:
        result = run_cli("predict", out, folder / "samples", "--device", device)
        assert result.returncode == 0, result.stderr
        rows = list(csv.DictReader(io.StringIO(result.stdout)))
        assert [(row["storm"], row["time"]) for row in rows] == [
            (row["storm"], row["time"]) for row in expected
        ]
        for column in ("wind_kt", "rmw_nmi"):
            error = np.abs([float(row[column]) - float(known[column]) for row, known in zip(rows, expected)])
            assert error.max() <= most and error.mean() <= mean, (device, column)
    graph = assert_is_a_deploy_graph(out / "model.onnx", batch=1)
    if name == "kan":
        assert sum(node.op_type != "Reshape" for node in graph.node) <= 110
        assert sum(len(tensor.raw_data) for tensor in graph.initializer) <= 2_000_000
        assert "Transpose" not in {node.op_type for node in graph.node}


def test_uneven_knots_two_stage_pooling_and_batches_stay_exact(tmp_path):
    state = small_kanfif().state_dict()
    for key in [key for key in state if key.endswith(".grid")]:
        stem = key.removesuffix("grid")
        outputs, inputs = state[f"{stem}base_weight"].shape
        uneven = KANLinear(inputs, outputs, intervals=7 if "rmw" in key else 5, uniform=False)
        state.update({key: uneven.grid, f"{stem}spline_weight": uneven.spline_weight.detach()})
    torch.save(state, tmp_path / "uneven.pth")
    bundle = kanfif_edge.convert(
        tmp_path / "uneven.pth", tmp_path / "out", ranges=RANGES, pooling="two-stage", batch=2
    )
    graph = assert_is_a_deploy_graph(bundle.path / "model.onnx", batch=2)
    pools = [
        {each.name: each.ints for each in node.attribute}
        for node in graph.node
        if node.op_type == "AveragePool"
    ]
    assert len(pools) > 39
    assert all(np.prod(pool["kernel_shape"]) <= 255 and max(pool["strides"]) <= 63 for pool in pools)
    inputs = bundle.task.example_inputs(5, seed=9)
    assert errors(bundle.path, "cpu", state, inputs).max() < 0.001
    assert 0.001 < errors(bundle.path, "sim", state, inputs).max() < 0.5


def test_the_same_inputs_give_the_same_bytes(cyclone_checkpoint, cyclone_bundle, tmp_path):
    result = run_cli("convert", cyclone_checkpoint, "-o", tmp_path / "with space", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "kanfif-edge build" in result.stderr and not result.stdout
    first, second = Bundle(cyclone_bundle).manifest, Bundle(tmp_path / "with space").manifest
    assert first.is_older_than(second) and not second.is_older_than(first)
    assert second.model_copy(update={"created": first.created}) == first
    assert not any(str(ROOT).encode() in path.read_bytes() for path in cyclone_bundle.iterdir())


def test_the_reference_is_the_unconverted_models(cyclone_bundle):
    reference = Bundle(cyclone_bundle).reference()
    expected = textbook.predict(small_kanfif().state_dict(), RANGES, **reference.inputs)
    for name, values in expected.items():
        np.testing.assert_allclose(reference.outputs[name], values, atol=0.001)
    assert json.loads((cyclone_bundle / "manifest.json").read_text())["reference_device"] == "cpu"


def test_saturation_fails_and_names_the_first_tensor(tmp_path):
    state = small_kanfif().state_dict()
    state["shared_cnn.conv_block.main_conv.0.weight"].abs_().mul_(30_000)
    state["shared_cnn.conv_block.main_conv.3.weight"].div_(30_000)
    torch.save(state, tmp_path / "huge.pth")
    with pytest.raises(
        kanfif_edge.CheckError, match=r"saturates.*first tensor at fault is conv_block.main_conv.0/"
    ):
        kanfif_edge.convert(tmp_path / "huge.pth", tmp_path / "out", ranges=RANGES)
    assert [path.name for path in tmp_path.iterdir()] == ["huge.pth"]


def test_a_missed_tolerance_fails_and_keeps_the_earlier_bundle(cyclone_checkpoint, cyclone_bundle):
    before = Bundle(cyclone_bundle).manifest
    with pytest.raises(
        kanfif_edge.CheckError, match=r"over the tolerance of 0.001. The first tensor at fault is \S+/"
    ):
        kanfif_edge.convert(cyclone_checkpoint, cyclone_bundle, tolerance=0.001)
    assert Bundle(cyclone_bundle).manifest == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"soc": "Ascend910"}, "Ascend310B1"),
        ({"batch": 0}, "batch"),
        ({"pooling": "max"}, "two-stage"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"ranges": RANGES, "ranges_from": "."}, "Use one of them"),
        ({"data": "nowhere"}, "nowhere"),
    ],
)
def test_bad_options_are_explained(options, message, cyclone_checkpoint, tmp_path):
    with pytest.raises(kanfif_edge.InputError, match=message):
        kanfif_edge.convert(cyclone_checkpoint, tmp_path / "out", **options)


def test_the_board_scripts_scaling_gives_the_true_winds(cyclone_checkpoint, tmp_path):
    bundle = kanfif_edge.convert(cyclone_checkpoint, tmp_path / "out", board_script=True)
    state, inputs = small_kanfif().state_dict(), bundle.task.example_inputs(4, seed=3)
    assert errors(bundle.path, "cpu", state, inputs).max() < 0.001
    # What the script does around the .om, with the ranges that are written into it.
    low, high = np.array([(-32.0377, 44.9), (86.27, 193.7), (3, 387), (-1, 5), (922, 1006)], np.float32).T
    graph = open_simulator((bundle.path / "model.onnx").read_bytes(), False, 1)
    wind, rmw = graph.run([(inputs["track"] - low) / (high - low), inputs["image"]])
    expected = textbook.predict(state, RANGES, **inputs)
    np.testing.assert_allclose([19 + 151 * wind, 5 + 195 * rmw], list(expected.values()), atol=0.5)
