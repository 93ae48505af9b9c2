"""Works out shapes node by node, computing the small constants that they depend on.

ONNX's own inference gives up at the shape arithmetic that exporters leave in, and at any unknown operator.
"""

import math
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from kanfif_edge.compiler.lint import INVALID
from kanfif_edge.compiler.tensors import dimensions, has_subgraph, operands, static_shape

SMALL = 4096  # elements in the largest tensor that is computed here

_SHAPE_ARITHMETIC = {
    *("Add", "Cast", "Ceil", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather"),
    *("Greater", "Identity", "Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Range", "ReduceProd"),
    *("Reshape", "Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}


def infer_shapes(model: ir.Model) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": _opset(model)}

    def visit(node: ir.Node) -> None:
        if has_subgraph(node):
            _infer_branches(node)
        elif node.op_type != "Constant" and not node.domain and onnx.defs.has(node.op_type):
            try:
                proto = ir.to_proto(node)
                onnx.checker.check_node(proto, context)
            except (onnx.checker.ValidationError, ValueError, ir.serde.SerdeError) as error:
                if onnx.defs.has(node.op_type, _opset(model)):
                    node.meta[INVALID] = str(error).partition("\n")[0][:160]
            else:
                _infer(node, proto, _opset(model))

    def walk(graph: ir.Graph) -> None:
        for node in graph:
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH:
                    walk(attribute.as_graph())
            visit(node)

    walk(model.graph)


def _opset(model: ir.Model) -> int:
    return max(1, min(model.opset_imports.get("", 1), onnx.defs.onnx_opset_version()))


def _infer_branches(node: ir.Node) -> None:
    branches = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    if node.op_type == "If" and len(branches) == 2:
        for value, one, other in zip(node.outputs, *(branch.outputs for branch in branches)):
            if one.shape is not None and one.shape == other.shape:
                value.shape, value.type = one.shape, one.type


def _infer(node: ir.Node, proto: onnx.NodeProto, opset: int) -> None:
    inputs = {str(value.name): value for value in operands(node)}
    if any(value.type is None for value in inputs.values()):
        return
    known = {
        name: value.const_value.numpy()
        for name, value in inputs.items()
        if value.const_value is not None and value.const_value.size <= SMALL
    }
    # A node whose operands do not fit keeps the shapes that the file gives it.
    with suppress(Exception):
        graph = onnx.helper.make_graph(
            [proto],
            "one node",
            [_described(value) for value in inputs.values()],
            [],
            [onnx.numpy_helper.from_array(array, name) for name, array in known.items()],
        )
        alone = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        types = {each.name: each.type for each in onnx.shape_inference.infer_shapes(alone).graph.value_info}
        for value in node.outputs:
            if value.name in types:
                _adopt(value, types[value.name])
        for value, array in zip(node.outputs, _computed(node, alone, known)):
            value.const_value = ir.tensor(array)


def _described(value: ir.Value) -> onnx.ValueInfoProto:
    if not isinstance(value.type, ir.TensorType):
        return ir.serde.serialize_value(value)
    shape = None if value.shape is None else dimensions(value)
    return onnx.helper.make_tensor_value_info(str(value.name), value.type.dtype, shape)


def _adopt(value: ir.Value, inferred: onnx.TypeProto) -> None:
    value.type = ir.serde.deserialize_type_proto_for_type(inferred) or value.type
    shape = ir.serde.deserialize_type_proto_for_shape(inferred)
    if shape is not None and (shape.is_static() or static_shape(value) is None):
        value.shape = shape


def _computed(node: ir.Node, alone: onnx.ModelProto, known: dict[str, np.ndarray]) -> list[np.ndarray]:
    if node.op_type == "Shape":
        shape = static_shape(node.inputs[0])
        span = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
        return [] if shape is None else [np.array(shape[span], np.int64)]
    shapes = [static_shape(value) for value in node.outputs]
    small = all(shape is not None and math.prod(shape) <= SMALL for shape in shapes)
    if not (small and node.op_type in _SHAPE_ARITHMETIC and len(known) == len(alone.graph.input)):
        return []
    with np.errstate(all="ignore"):
        arrays = ReferenceEvaluator(alone).run([str(value.name) for value in node.outputs], {})
    return [np.asarray(array) for array in arrays]
