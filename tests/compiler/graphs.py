"""Small ONNX graphs, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import tidy
from kanfif_edge.runtime.onnx_runner import open_session


def save_graph(path, text, opset=11, imports=""):
    """`text` is a signature and a body. Nodes without a name take that of their first output."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{imports}]> main {text}')
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    onnx.save(model, path)
    return path


def graph_of(body, x, **constants):
    """An opset-18 graph from `x`, of that array's shape, to `y`, with its shapes worked out."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> g (float{list(x.shape)} x) => (float[] y) {{ {body} }}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()
    )
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return tidy(ir.from_proto(model))


def run_graph(model, x):
    session = open_session(ir.to_proto(model).SerializeToString(), 1, optimise=False)
    return session.run(None, {model.graph.inputs[0].name: x})[0]


def operators(model):
    return {node.op_type for node in model.graph}
