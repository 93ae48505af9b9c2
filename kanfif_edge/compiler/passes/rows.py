"""Lays a basis out function by function, so that its operators have long runs.

Models put a feature's few basis functions along the last axis. A product does not mind the order if its
weights are permuted to match, nor does a sum, and a transpose that follows is then not needed.
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    VIEWS,
    Emitter,
    apply_rules,
    attribute,
    attributes_of,
    constant_of,
    made_by,
    operand,
    optional_constant,
    unviewed,
)
from kanfif_edge.compiler.tensors import broadcast_dimensions, dimensions, operands

_ELEMENTWISE = {
    *("Abs", "Add", "Clip", "Cos", "Div", "Erf", "Exp", "HardSigmoid", "Max", "Min", "Mul", "Neg", "Pow"),
    *("Reciprocal", "Relu", "Sigmoid", "Sin", "Softplus", "Sqrt", "Sub", "Tanh"),
}
_MOST_NODES = 200
_SHORT = 16


def stack_in_rows(model: ir.Model) -> ir.Model:
    rules = {"Transpose": _transpose, "MatMul": _product, "Gemm": _product, "ReduceSum": _sum}
    return apply_rules(model, rules, "rows")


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


def _transpose(node: ir.Node, emit: Emitter) -> ir.Value | None:
    basis, order = operand(node), attribute(node, "perm")
    return _in_order(basis, order, emit) if order and _can_reorder(basis, order) else None


def _product(node: ir.Node, emit: Emitter) -> ir.Value | None:
    given = operand(node)
    basis, sizes = unviewed(given), dimensions(unviewed(given))
    order = [*range(len(sizes) - 2), len(sizes) - 1, len(sizes) - 2]
    if len(sizes) < 3 or None in sizes[-2:] or dimensions(given).count(None) > 1:
        return None
    stack = made_by(basis, "Concat")
    is_in_columns = len(stack.inputs) == sizes[-1] if stack else (sizes[-1] or 0) < (sizes[-2] or 0)
    if not is_in_columns or not _can_reorder(basis, order) or not read_in_rows(basis, emit):
        return None
    node.replace_input_with(0, emit.reshaped(_in_order(basis, order, emit), dimensions(given)))
    return node.outputs[0]


def _sum(node: ir.Node, emit: Emitter) -> ir.Value | None:
    basis, axes = operand(node), optional_constant(node, 1)
    sizes = dimensions(basis)
    order = [0, len(sizes) - 1, *range(1, len(sizes) - 1)]
    if len(sizes) < 3 or axes is None or axes.tolist() not in ([-1], [len(sizes) - 1]):
        return None
    if (sizes[-1] or _SHORT) >= _SHORT or not _can_reorder(basis, order):
        return None
    total = emit("ReduceSum", _in_order(basis, order, emit), np.array([1], np.int64), keepdims=0)
    return emit.reshaped(total, dimensions(node.outputs[0]))


def _is_source(value: ir.Value, order: list[int]) -> bool:
    """Whether its axes can be put in that order with no work at run time."""
    sizes = broadcast_dimensions(value, len(order))
    long = [axis for axis in order if sizes[axis] != 1]
    return constant_of(value) is not None or long == sorted(long)


def _can_reorder(basis: ir.Value, order: list[int]) -> bool:
    """Whether it is made from such sources, element by element, with no arithmetic that others also need."""
    nodes: set[ir.Node] = set()
    pending = [basis]
    while pending:
        value = pending.pop()
        node = value.producer()
        if value.shape is None or dimensions(value).count(None) > 1 or len(nodes) > _MOST_NODES:
            return False
        if node in nodes or _is_source(value, order):
            continue
        if node is None or value.is_graph_output() or len(dimensions(value)) != len(order):
            return False
        is_slice = node.op_type == "Slice" and optional_constant(node, 3) is not None
        if not is_slice and node.op_type not in (*_ELEMENTWISE, "Concat"):
            return False
        nodes.add(node)
        pending += [operand(node)] if is_slice else operands(node)
    inner = [node.outputs[0] for node in nodes if node.op_type != "Concat" and node.outputs[0] is not basis]
    is_private = len(basis.uses()) == 1 and all(nodes.issuperset(each.consumers()) for each in inner)
    return bool(nodes) and is_private


def _in_order(basis: ir.Value, order: list[int], emit: Emitter) -> ir.Value:
    """`basis` transposed, and made that way from the start."""
    places = np.argsort(order)  # of the old axes among the new

    @cache
    def remade(value: ir.Value) -> ir.Value:
        sizes, node = broadcast_dimensions(value, len(order)), value.producer()
        if not dimensions(value):
            return value
        if constant_of(value) is not None:
            return emit.transposed(emit.reshaped(value, sizes), order)
        if node is None or _is_source(value, order):
            return emit.reshaped(value, [sizes[axis] for axis in order])
        if node.op_type == "Slice":
            x, starts, ends, axes, *steps = operands(node)
            return emit("Slice", remade(x), starts, ends, places[constant_of(axes)], *steps)
        inputs = [None if each is None else remade(each) for each in node.inputs]
        if node.op_type == "Concat":
            return emit("Concat", *inputs, axis=int(places[attribute(node, "axis")]))
        return emit(node.op_type, *inputs, **attributes_of(node))

    return remade(basis)
