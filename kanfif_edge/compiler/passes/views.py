"""Merges changes of shape that follow one another, since each is a call of its own on the CPU."""

import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import VIEWS, Emitter, apply_rules, constant_of, made_by, operand
from kanfif_edge.compiler.tensors import dimensions


def merge_views(model: ir.Model) -> ir.Model:
    return apply_rules(model, dict.fromkeys(VIEWS, _merged), "view")


def _merged(node: ir.Node, emit: Emitter) -> ir.Value | None:
    x, result = operand(node), node.outputs[0]
    sizes = dimensions(result)
    if result.shape is None or sizes.count(None) > 1 or 0 in sizes or result.is_graph_output():
        return None
    computed = node.op_type == "Reshape" and constant_of(node.inputs[1]) is None
    return emit.reshaped(x, sizes) if made_by(x, *VIEWS) or computed or dimensions(x) == sizes else None
