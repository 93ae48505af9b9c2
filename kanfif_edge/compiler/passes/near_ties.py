"""Marks an index that FP16's rounding could have changed, so that the task can flag it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, attribute, redirect, tidy
from kanfif_edge.compiler.passes.fp16 import FP32, SMALLEST_NORMAL, to_fp16, whole_number_nodes
from kanfif_edge.compiler.simulator import trace, with_rounding
from kanfif_edge.compiler.tensors import static_shape

_MARK = 0.25  # added to the index
_SAFETY = 1.5
_KEEP_THE_ORDER = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def mark_near_ties(model: ir.Model, feeds: Sequence[np.ndarray]) -> ir.Model:
    """For each output that is an ArgMax or an ArgMin. `feeds` show how far rounding moves its scores."""
    if not any(map(_choice_behind, model.graph.outputs)):
        return model
    marked = model.clone()
    for index, output in enumerate(list(marked.graph.outputs)):
        choice, last = _choice_behind(output), output.producer()
        scores = None if choice is None else choice.inputs[0]
        if choice is None or last is None or scores is None or scores.dtype != FP32:
            continue
        axes, sign = [attribute(choice, "axis", 0)], 1 if choice.op_type == "ArgMax" else -1
        floor, share = _doubt(model, scores, axes[0], sign, feeds)
        emit = Emitter(last, after=True, tag=f"tie{index}_")
        scores = scores if sign > 0 else emit("Neg", scores)
        doubt = emit("Add", emit("Mul", emit("ReduceMax", emit("Abs", scores), axes=axes), share), floor)
        slack = emit("Sub", doubt, emit("Sub", emit("ReduceMax", scores, axes=axes), scores))
        rivals = emit("Sub", emit("ReduceSum", emit("Relu", emit("Sign", slack)), axes=axes), 1.0)
        mark = emit("Mul", emit("Clip", rivals, 0.0, 1.0), _MARK)
        redirect(output, emit("Add", output, emit("Reshape", mark, np.array(static_shape(output)))), ())
    return tidy(marked)


def _choice_behind(value: ir.Value | None) -> ir.Node | None:
    node = None if value is None else value.producer()
    if node is not None and node.op_type in _KEEP_THE_ORDER:
        return _choice_behind(node.inputs[0])
    return node if node is not None and node.op_type in ("ArgMax", "ArgMin") else None


def _doubt(
    model: ir.Model, scores: ir.Value, axis: int, sign: int, feeds: Sequence[np.ndarray]
) -> tuple[float, float]:
    """The lead that rounding can undo: a constant, and a share of the largest score."""
    producer = scores.producer()
    if producer is None or scores.index() != 0:
        return 2 * SMALLEST_NORMAL, 2.0**-9
    shape = (-1, *(static_shape(scores) or ()))
    exact, rounded = (
        sign * trace(graph, [str(producer.name)], feeds, False)[0].reshape(shape)
        for graph in (model, with_rounding(to_fp16(model, whole_number_nodes(model)), True))
    )
    axis = axis % (len(shape) - 1) + 1
    leaders = np.take(exact.argsort(axis), [-1, -2], axis, mode="wrap")
    shift = np.ptp(np.take_along_axis(rounded.astype(np.float16) - exact, leaders, axis), axis)
    size = np.abs(exact).max(axis)
    typical = float(np.median(size)) or 1.0
    share = _SAFETY * float(np.nanmax(shift / (size + typical)))
    return max(share * typical, 2 * SMALLEST_NORMAL), share
