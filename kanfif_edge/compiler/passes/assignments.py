"""Assignments to slices, such as `basis[:, :, k] = ...`, as concatenations.

Exporters write each as a scatter, which copies the whole tensor and which the Ascend 310 runs on its AI CPU.
"""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    Emitter,
    apply_rules,
    attribute,
    constant_of,
    made_by,
    operand,
)
from kanfif_edge.compiler.tensors import dimensions, operands

_MOST_COLUMNS = 64


def concatenate_assignments(model: ir.Model) -> ir.Model:
    if not any(node.op_type.startswith("Scatter") for node in model.graph):
        return model
    rules = {"ScatterElements": _column_assignment, "ScatterND": _block_assignment, "Gather": _column_read}
    return apply_rules(model, rules, "assign")


def _plain(value: ir.Value) -> ir.Value:
    while node := made_by(value, "Identity"):
        value = operand(node)
    return value


def _stacked(value: ir.Value, axis: int) -> list[ir.Value] | None:
    """The columns that `value` was concatenated from, if each is one wide."""
    node, sizes = made_by(_plain(value), "Concat"), dimensions(value)
    if node is None or attribute(node, "axis") % len(sizes) != axis or len(node.inputs) != sizes[axis]:
        return None
    return operands(node)


def _column_assignment(node: ir.Node, emit: Emitter) -> ir.Value | None:
    data, indices, update = operands(node)
    sizes = dimensions(data)
    axis, spread = attribute(node, "axis", 0) % len(sizes), made_by(indices, "Expand")
    index, count = constant_of(operand(spread) if spread else indices), sizes[axis]
    whole_column = dimensions(update) == [*sizes[:axis], 1, *sizes[axis + 1 :]]
    if index is None or np.ptp(index) or not whole_column or attribute(node, "reduction", "none") != "none":
        return None
    if count is None or count > _MOST_COLUMNS:
        return None
    columns = _stacked(data, axis) or [emit.sliced(data, axis, each, each + 1) for each in range(count)]
    columns[int(index.flat[0])] = update
    return emit("Concat", *columns, axis=axis)


def _block_assignment(node: ir.Node, emit: Emitter) -> ir.Value | None:
    data, indices, update = operands(node)
    index, count = constant_of(indices), dimensions(data)[0]
    if index is None or index.shape[1:] != (1,) or not index.size or count is None:
        return None
    rows = index[:, 0] % count
    if (np.diff(rows) != 1).any() or attribute(node, "reduction", "none") != "none":
        return None
    first, last = (
        [emit.sliced(data, 0, start, stop)] if start < stop else []
        for start, stop in ((0, rows[0]), (rows[-1] + 1, count))
    )
    return emit("Concat", *first, update, *last, axis=0)


def _column_read(node: ir.Node, emit: Emitter) -> ir.Value | None:
    data, index = operand(node), constant_of(node.inputs[1])
    if index is None or index.ndim or not dimensions(data):
        return None
    columns = _stacked(data, attribute(node, "axis", 0) % len(dimensions(data)))
    return None if columns is None else emit.reshaped(columns[int(index)], dimensions(node.outputs[0]))
