"""Gives someone else's graph another batch size, and settles the shape arithmetic that exporters leave in."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common as passes

from kanfif_edge.compiler.export import quietly
from kanfif_edge.compiler.passes.editing import Emitter, attribute, constant_of, operand, redirect
from kanfif_edge.compiler.probing import Probe, probe, tensors_in
from kanfif_edge.compiler.tensors import BATCH_AXIS, dimensions, operands

_SMALL = 4096  # elements in a constant that is always worth storing


def with_batch(model: ir.Model, batch: int | None) -> ir.Model:
    """A copy for `batch` samples, or any number, with every shape known."""
    model = model.clone()
    for value in model.graph.inputs:
        value.shape = ir.Shape([batch or BATCH_AXIS, *dimensions(value)[1:]])
    _settle(model, batch)
    with quietly():
        onnxscript.optimizer.optimize(model)
    passes.NameFixPass()(model)
    _settle(model, batch)
    return model


def _settle(model: ir.Model, batch: int | None) -> None:
    """Records every shape, and makes constants of what is the same in runs of 2 and of 3 samples."""
    for node in model.graph.all_nodes():
        for value in node.outputs:
            value.shape = None
    one = probe(model, batch or 2)
    other = one if batch else probe(model, 3)
    for node in list(model.graph):
        for value in node.outputs:
            if value in one.shapes and len(one.shapes[value]) == len(other.shapes[value]):
                value.shape = ir.Shape(
                    [a if a == b else None for a, b in zip(one.shapes[value], other.shapes[value])]
                )
        emit, sizes = Emitter(node, tag="settled_"), dimensions(node.outputs[0])
        if node.op_type == "Reshape" and node.outputs[0].shape is not None and sizes.count(None) < 2:
            node.replace_input_with(
                1, emit.constant(np.array([-1 if each is None else each for each in sizes], np.int64))
            )
        given = sum(one.fixed[each].size for each in operands(node) if each in one.fixed)
        for value in node.outputs:
            array = one.fixed.get(value)
            if array is None or value.is_graph_output() or not value.uses():
                continue
            small = node.op_type == "Constant" or array.size <= max(_SMALL, given)
            if small and np.array_equal(array, other.fixed[value], equal_nan=array.dtype.kind == "f"):
                value.replace_all_uses_with(emit.constant(array))
    passes.RemoveUnusedNodesPass()(model)


def with_open_batch(model: ir.Model, batch: int, examples: Sequence[np.ndarray]) -> ir.Model:
    """A copy with the number of samples taken out of its constants. It is a guess, to be tested."""
    model = with_batch(model, batch)
    known = probe(model, batch)
    axes = _batch_axes(model, known, batch, examples)
    for node in list(model.graph):
        if node.outputs[0] not in known.fixed and node.outputs[0] in known.shapes:
            emit, shape = Emitter(node, tag="open_"), known.shapes[node.outputs[0]]
            if node.op_type == "Reshape" and shape:
                axis = axes.get(node.outputs[0], 0)
                node.replace_input_with(
                    1, emit.constant(np.array([*shape[:axis], -1, *shape[axis + 1 :]], np.int64))
                )
            elif node.op_type == "Expand" and (target := constant_of(node.inputs[1])) is not None:
                given = (1,) * len(target) + known.shapes[operand(node)]
                node.replace_input_with(
                    1, emit.constant(np.where(target == given[len(given) - len(target) :], 1, target))
                )
            elif (
                node.op_type == "Resize"
                and len(node.inputs) == 4
                and (sizes := constant_of(node.inputs[3])) is not None
            ):
                node.replace_input_with(3, emit("Concat", _count(node, emit), sizes[1:], axis=0))
            else:
                _open_constants(node, known.fixed, len(shape), batch, emit)
    return model


def _count(node: ir.Node, emit: Emitter) -> ir.Value:
    assert node.graph is not None
    return emit("Shape", node.graph.inputs[0], end=1)


def _batch_axes(
    model: ir.Model, known: Probe, batch: int, examples: Sequence[np.ndarray]
) -> dict[ir.Value, int]:
    """For each Reshape's result, the axis of which a change to one sample reaches only its share."""
    values = [
        node.outputs[0]
        for node in model.graph
        if node.op_type == "Reshape" and node.outputs[0] not in known.fixed
    ]
    if batch == 1 or not values:
        return {}
    before, after = (
        tensors_in(model, values, [each[[first, *[0] * (batch - 1)]] for each in examples])
        for first in (0, -1)
    )
    axes = {}
    for value, one, other in zip(values, before, after):
        changed = np.nonzero(np.atleast_1d(one != other))
        fitting = (
            axis
            for axis, size in enumerate(one.shape)
            if size % batch == 0 and len(np.unique(changed[axis])) * batch <= size
        )
        axes[value] = next(fitting, 0)
    return axes


def _open_constants(
    node: ir.Node, fixed: dict[ir.Value, np.ndarray], rank: int, batch: int, emit: Emitter
) -> None:
    """A constant with a copy for each sample: a class token, an initial state, or a block of ones."""
    recurrent = node.op_type in ("GRU", "LSTM", "RNN")
    exact = (
        recurrent
        or node.op_type == "ScatterElements"
        or (node.op_type == "Concat" and attribute(node, "axis") % rank)
    )
    if not exact and (batch == 1 or node.op_type not in ("Add", "Div", "Mul", "Sub", "Where")):
        return
    for index, value in enumerate(node.inputs):
        array, axis = None if value is None else fixed.get(value), int(recurrent)
        if (
            array is None
            or (index < 5 if recurrent else array.ndim != rank)
            or array.shape[axis : axis + 1] != (batch,)
        ):
            continue
        one = array.take([0], axis)
        if (array == one).all():
            ones = [np.ones(count, np.int64) for count in (axis, array.ndim - axis - 1)]
            target = [
                each
                for each in (ones[0], _count(node, emit), ones[1])
                if isinstance(each, ir.Value) or each.size
            ]
            node.replace_input_with(
                index, emit("Expand", one, emit("Concat", *target, axis=0)) if exact else emit.constant(one)
            )


def padded_to(model: ir.Model, tied: int, batch: int) -> ir.Model:
    """A copy that takes `batch` samples, and repeats the last to make the `tied` number that it computes."""
    model = model.clone()
    if batch == tied:
        return model
    graph = model.graph
    before, after = Emitter(graph[0], tag="repeat_"), Emitter(graph[-1], after=True, tag="first_")
    for value in graph.inputs:
        uses = value.uses()
        repeated = before("Gather", value, np.arange(tied).clip(max=batch - 1), axis=0)
        for node, index in uses:
            node.replace_input_with(index, repeated)
    for value in list(graph.outputs):
        redirect(value, after.sliced(value, 0, 0, batch), ())
    return model
