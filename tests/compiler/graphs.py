"""Small ONNX graphs, written in ONNX's text syntax."""

import onnx


def save_graph(path, text, opset=11, imports=""):
    """`text` is a signature and a body. Nodes without a name take that of their first output."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{imports}]> main {text}')
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    onnx.save(model, path)
    return path
