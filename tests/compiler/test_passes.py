"""The FP16 pass and the simulator, on graphs small enough to work out with NumPy's float16."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanfif_edge.compiler.passes.editing import tidy
from kanfif_edge.compiler.passes.fp16 import to_fp16
from kanfif_edge.compiler.passes.subnormals import lift_subnormal_weights
from kanfif_edge.compiler.simulator import open_simulator


def graph(body, **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 11]> g (float[1,4] x) => (float[1,4] y) {{ {body} }}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return tidy(ir.from_proto(model))


def simulate(model, values, flush=False, keep=()):
    runner = open_simulator(ir.to_proto(to_fp16(model, keep)).SerializeToString(), flush, 1)
    return runner.run([np.array([values], np.float32)])[0][0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(-15, 15, width=32), min_size=4, max_size=4))
def test_every_tensor_is_rounded_as_float16_would(values):
    half = np.array(values, np.float16)
    chain = graph("a = Mul(x, x)  b = Sub(a, x)  y = Mul(b, a)")
    np.testing.assert_array_equal(simulate(chain, values), (half * half - half) * (half * half))


def test_overflow_saturates_unless_the_nodes_are_kept_in_fp32():
    model, values = graph("a = Mul(x, x)  y = Div(a, x)"), [300, -300, 2, 1e6]
    np.testing.assert_array_equal(simulate(model, values), np.float16([65504 / 300, -65504 / 300, 2, 1]))
    np.testing.assert_allclose(simulate(model, values, keep=["make_a", "make_y"]), values)


def test_subnormals_are_kept_or_flushed():
    model, values = graph("y = Mul(x, x)"), [2**-8, 2**-7, -(2**-10), 1]
    assert simulate(model, values).tolist() == [2**-16, 2**-14, 2**-20, 1]
    assert simulate(model, values, flush=True).tolist() == [0, 2**-14, 0, 1]


def test_lifted_weights_survive_flushing():
    model = graph("y = MatMul(x, w)", w=np.full((4, 4), 3e-5, np.float32))
    assert not simulate(model, [100] * 4, flush=True).any()
    assert simulate(lift_subnormal_weights(model), [100] * 4, flush=True) == pytest.approx(0.012, rel=1e-3)
