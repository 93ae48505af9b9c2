"""Lays a basis out function by function, where a product with constant weights reads it.

Models put a feature's few basis functions along the last axis, which gives every operator short runs. The
product does not mind the order if its weights are permuted to match.
"""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import VIEWS, Emitter, apply_rules, attribute, constant_of
from kanfif_edge.compiler.tensors import dimensions, operands


def stack_in_rows(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"Concat": _stack}, "rows")


def read_in_rows(basis: ir.Value, emit: Emitter) -> bool:
    """Makes the product that reads `basis`, (..., I, C), take (..., C, I) in its place, if there is one."""
    sizes, value = dimensions(basis), basis
    if len(sizes) < 2 or not sizes[-1] or not sizes[-2]:
        return False
    while len(value.uses()) == 1 and not value.is_graph_output():
        ((node, index),) = value.uses()
        if index or node.op_type not in (*VIEWS, "MatMul", "Gemm") or attribute(node, "transA"):
            break
        if node.op_type in VIEWS:
            value = node.outputs[0]
            continue
        weights, axis = constant_of(node.inputs[1]), attribute(node, "transB", 0)
        if weights is None or weights.ndim != 2 or weights.shape[axis] != sizes[-2] * sizes[-1]:
            break
        order = np.arange(weights.shape[axis]).reshape(sizes[-2], sizes[-1]).T.flatten()
        node.replace_input_with(1, emit.constant(weights.take(order, axis)))
        return True
    return False


def _stack(node: ir.Node, emit: Emitter) -> ir.Value | None:
    sizes = dimensions(node.outputs[0])
    if len(sizes) < 3 or attribute(node, "axis") not in (-1, len(sizes) - 1) or sizes.count(None) > 1:
        return None
    if len(node.inputs) != sizes[-1] or not read_in_rows(node.outputs[0], emit):
        return None
    rows = emit("Concat", *(emit.reshaped(each, sizes[:-1]) for each in operands(node)), axis=len(sizes) - 2)
    return emit.reshaped(rows, sizes)
