"""Merges changes of shape that follow one another, since each is a call of its own on the CPU."""

import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    VIEWS,
    Emitter,
    apply_rules,
    attribute,
    constant_of,
    made_by,
    operand,
    unviewed,
)
from kanfif_edge.compiler.tensors import dimensions, operands


def merge_views(model: ir.Model) -> ir.Model:
    return apply_rules(model, {**dict.fromkeys(VIEWS, _merged), "Split": _unsplit, "Concat": _stack}, "view")


def _merged(node: ir.Node, emit: Emitter) -> ir.Value | None:
    x, result = operand(node), node.outputs[0]
    sizes = dimensions(result)
    if result.shape is None or sizes.count(None) > 1 or 0 in sizes or result.is_graph_output():
        return None
    computed = node.op_type == "Reshape" and constant_of(node.inputs[1]) is None
    return emit.reshaped(x, sizes) if made_by(x, *VIEWS) or computed or dimensions(x) == sizes else None


def _unsplit(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """Code for grouped layers splits even one group, which copies it."""
    return operand(node) if len(node.outputs) == 1 else None


def _stack(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """Joins the parts along the axis that they have, where each was given a new one for the purpose."""
    sizes, axis = dimensions(node.outputs[0]), attribute(node, "axis")
    if not 0 <= axis < len(sizes) - 1 or sizes[axis] != len(node.inputs) or sizes.count(None) > 1:
        return None
    parts, part = operands(node), [*sizes[:axis], *sizes[axis + 1 :]]
    if sum(dimensions(unviewed(each)) == part for each in parts) <= max(len(parts) // 2, 1):
        return None
    return emit.reshaped(emit("Concat", *(emit.reshaped(each, part) for each in parts), axis=axis), sizes)
