"""The forms that a matrix product takes on the chip."""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from kanfif_edge.compiler.passes.editing import Emitter, constant_of, redirect, tidy
from kanfif_edge.compiler.tensors import static_shape


def equalise_ranks(model: ir.Model) -> ir.Model:
    """Gives each MatMul operands of one rank, two where it can. Older kernels refuse unequal ranks."""
    model = model.clone()
    for node in list(model.graph):
        left, right = map(static_shape, node.inputs) if node.op_type == "MatMul" else (None, None)
        if not left or not right or not all(left + right):
            continue
        left, right = [1] * (len(left) < 2) + left, right + [1] * (len(right) < 2)
        if math.prod(right[:-2]) == 1:
            left, right = [math.prod(left[:-1]), left[-1]], right[-2:]
        rank = max(len(left), len(right))
        shapes = [[1] * (rank - len(shape)) + shape for shape in (left, right)]
        while len(shapes[0]) > 3 and shapes[0][0] == shapes[1][0] == 1:
            shapes = [shape[1:] for shape in shapes]
        if shapes != list(map(static_shape, node.inputs)):
            emit = Emitter(node, tag="ranks_")
            operands = [_reshaped(value, shape, emit) for value, shape in zip(node.inputs, shapes)]
            _replace(node, "MatMul", operands, emit)
    return _without_repeated_reshapes(model)


def products_as_convolutions(model: ir.Model) -> ir.Model:
    """Makes each product with a constant matrix on its right a 1x1 convolution, after `equalise_ranks`."""
    model = model.clone()
    for node in list(model.graph):
        weight = constant_of(node.inputs[1]) if node.op_type == "MatMul" else None
        rows = static_shape(node.inputs[0]) if weight is not None else None
        if weight is not None and rows and weight.ndim == 2:
            emit = Emitter(node, tag="convolution_")
            operands = [
                _reshaped(node.inputs[0], [*rows, 1, 1], emit),
                emit.constant(weight.T[..., None, None]),
            ]
            _replace(node, "Conv", operands, emit, kernel_shape=[1, 1], strides=[1, 1], pads=[0] * 4)
    return _without_repeated_reshapes(model)


def _replace(
    node: ir.Node, op_type: str, operands: list[ir.Value], emit: Emitter, **attributes: list[int]
) -> None:
    """The new node takes the old one's name, and is reshaped to its output."""
    assert node.graph is not None
    product, old = emit(op_type, *operands, **attributes), node.outputs[0]
    redirect(old, emit("Reshape", product, np.array(static_shape(old), np.int64)), old.uses())
    node.graph.remove(node, safe=True)
    added = product.producer()
    assert added is not None
    added.name = node.name


def _reshaped(value: ir.Value | None, shape: list[int], emit: Emitter) -> ir.Value:
    assert value is not None
    if static_shape(value) == shape:
        return value
    array = constant_of(value)
    return (
        emit("Reshape", value, np.array(shape, np.int64))
        if array is None
        else emit.constant(array.reshape(shape))
    )


def _without_repeated_reshapes(model: ir.Model) -> ir.Model:
    """Every shape is spelled out in full by now, so a Reshape can read its first source."""
    for node in list(model.graph):
        if node.op_type != "Reshape" or node.inputs[0] is None:
            continue
        source = node.inputs[0].producer()
        if source is not None and source.op_type == "Reshape":
            node.replace_input_with(0, source.inputs[0])
    model = tidy(model)
    for node in model.graph:
        value, output = next(iter(node.inputs), None), node.outputs[0]
        unchanged = node.op_type == "Reshape" and value is not None and value.shape == output.shape
        if unchanged and value is not None and not output.is_graph_output():
            output.replace_all_uses_with(value)
    passes.DeduplicateHashedInitializersPass()(model)  # products that shared weights still do
    return tidy(model)
