"""The other forms of the NPU's graph, and the stage values by which a board finds a fault."""

import numpy as np
import onnx
import pytest
import torch

import kanfif_edge
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.compiler.simulator import open_simulator
from kanfif_edge.nets.kan.spline import SplineLayer


def test_every_form_computes_the_model(tmp_path):
    torch.manual_seed(0)
    layer, x = SplineLayer(3, 2, degree=2).eval(), torch.rand(64, 3)
    bundle = kanfif_edge.convert(layer, tmp_path / "out", example_inputs={"x": x}, all_forms=True)
    forms = bundle.manifest.forms
    wanted = [
        "default",
        "fp16-inputs",
        "batch-4",
        "convolutions",
        "splines-bases",
        "splines-recursion",
        "baseline",
    ]
    assert list(forms) == wanted
    assert forms["fp16-inputs"].inputs[0].dtype == "float16" and forms["batch-4"].batch == 4
    fresh = torch.rand(9, 3)
    operators = {}
    for name, form in forms.items():
        with kanfif_edge.load(bundle.path, device="sim", form=name) as model:
            result = model.predict(x=fresh.numpy())["output"]
        np.testing.assert_allclose(
            result, layer(fresh).detach(), atol=bundle.manifest.tolerance.fp16["output"]
        )
        for precision in ("fp32", "fp16"):
            graph = onnx.load(bundle.onnx_path(name, precision))
            onnx.checker.check_model(graph, full_check=True)
            kind = onnx.helper.tensor_dtype_to_np_dtype(graph.graph.input[0].type.tensor_type.elem_type)
            assert kind == form.inputs[0].dtype
        operators[name] = {node.op_type for node in graph.graph.node}
    assert [name for name in forms if "Less" in operators[name]] == ["baseline"]
    assert [name for name in forms if "MatMul" not in operators[name]] == ["convolutions"]


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_first_wrong_stage_is_named(cyclone_bundle, precision):
    bundle = Bundle(cyclone_bundle)
    stages, model = bundle.stages(), onnx.load(bundle.onnx_path(precision=precision))
    feeds = stages.feeds(bundle.task.feeds(bundle.reference().inputs))

    def first_wrong():
        return stages.first_wrong(
            open_simulator(stages.graph(model.SerializeToString()), False, 1).infer(feeds)
        )

    assert first_wrong() is None
    pool = [node for node in model.graph.node if node.op_type == "MaxPool"][1]
    pool.op_type = "AveragePool"
    kept = [each for each in pool.attribute if each.name in ("kernel_shape", "pads", "strides")]
    del pool.attribute[:]
    pool.attribute.extend(kept)
    order, wrong = [node.name for node in model.graph.node], first_wrong()
    assert order.index(wrong.last_right.node) < order.index(pool.name) <= order.index(wrong.stage.node)
    assert order.index(wrong.stage.node) - order.index(pool.name) <= 1
