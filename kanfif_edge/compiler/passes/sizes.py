"""Settles what a graph for any batch size would otherwise work out on every call."""

import re

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, apply_rules, made_by, operand, tidy
from kanfif_edge.compiler.probing import probe
from kanfif_edge.compiler.tensors import BATCH_AXIS, broadcast_dimensions, dimensions, operands

_FEW, _MORE = 2, 5  # batch sizes
_SMALL = 4096  # elements
_SETTLED = re.compile(rf"(\d+\*)?{BATCH_AXIS}")
_RECURRENT, _STATES = ("LSTM", "GRU", "RNN"), slice(5, 7)
_BROADCASTING = ("Add", "Sub", "Mul", "Div")


def settle_sizes(model: ir.Model) -> ir.Model:
    """Gives each tensor its shape, and makes a constant of each that is the same at any batch size.

    onnxruntime fuses some operators only where it can see that two tensors have one shape.
    """
    if all(_is_settled(value) for node in model.graph for value in node.outputs if value.uses()):
        return model
    model = model.clone()
    try:
        few, more = probe(model, _FEW), probe(model, _MORE)
    except Exception:  # zeros may be no valid input, and onnxruntime's errors share no narrower base
        return model
    # A constant that the graph expands is not stored at that size.
    largest = max([_SMALL, *(few.fixed[each].size for each in model.graph.initializers.values())])
    for node in list(model.graph):
        # A recurrent operator starts from zero unless it is given a state.
        for index, state in list(enumerate(node.inputs))[_STATES] if node.op_type in _RECURRENT else ():
            if state in few.fixed and not few.fixed[state].any():
                node.replace_input_with(index, None)
    for node in list(model.graph):
        emit = Emitter(node, tag="settled_")
        for value in (each for each in node.outputs if each in few.shapes and not each.is_graph_output()):
            value.shape = ir.Shape(map(_size, few.shapes[value], more.shapes[value]))
            array = few.fixed.get(value)
            if array is None or array.size > largest or not np.array_equal(array, more.fixed[value]):
                continue
            if any(user.outputs[0] not in few.fixed for user in value.consumers()):
                value.replace_all_uses_with(emit.constant(array))
    return tidy(model)


def _is_settled(value: ir.Value) -> bool:
    sizes = [None] if value.shape is None else value.shape
    return all(isinstance(size, int) or _SETTLED.fullmatch(str(size)) for size in sizes)


def _size(few: int, more: int) -> int | str | None:
    if few == more:
        return few
    if few * _MORE != more * _FEW:
        return None
    return BATCH_AXIS if few == _FEW else f"{few // _FEW}*{BATCH_AXIS}"


def skip_expansions(model: ir.Model) -> ir.Model:
    """Leaves to broadcasting what the model spelt out with `expand`."""
    return apply_rules(model, dict.fromkeys(_BROADCASTING, _broadcast), "broadcast")


def _broadcast(node: ir.Node, emit: Emitter) -> ir.Value | None:
    given, sizes = operands(node), dimensions(node.outputs[0])
    smaller = [operand(spread) if (spread := made_by(each, "Expand")) else each for each in given]
    if smaller == given or not sizes or sizes.count(None) > 1 or any(each.shape is None for each in smaller):
        return None
    left, right = (broadcast_dimensions(each, len(sizes)) for each in smaller)
    if max(len(dimensions(each)) for each in smaller) < len(sizes):
        return None
    covered = all(size in pair for size, *pair in zip(sizes, left, right))
    return emit(node.op_type, *smaller) if covered else None
