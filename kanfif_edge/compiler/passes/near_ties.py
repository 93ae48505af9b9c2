"""Marks an index or a truth value that FP16's rounding could have changed, so that the task can flag it."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    VIEWS,
    Emitter,
    attribute,
    made_by,
    operand,
    redirect,
    retype,
    tidy,
)
from kanfif_edge.compiler.passes.fp16 import FP32, SMALLEST_NORMAL, to_fp16, whole_number_nodes
from kanfif_edge.compiler.simulator import trace, with_rounding
from kanfif_edge.compiler.tensors import COMPARISONS, static_shape

_MARK = 0.25  # added to the answer
_SAFETY, _THRESHOLD_SAFETY = 1.5, 2  # times the largest shift that the examples show
_CHOICES = ("ArgMax", "ArgMin", *COMPARISONS)
_KEEP_THE_CHOICE = (*VIEWS, "Cast", "Not")


def mark_near_ties(model: ir.Model, whole: Sequence[bool], feeds: Sequence[np.ndarray]) -> ir.Model:
    """For each output that is an ArgMax, an ArgMin or a comparison. `feeds` show how far rounding goes.

    `whole` says which outputs the task decodes as integers. Any other would hand the mark to the user.
    """
    if not any(map(_choice_behind, compress(model.graph.outputs, whole))):
        return model
    marked = model.clone()
    for index, output in enumerate(list(compress(marked.graph.outputs, whole))):
        choice, last = _choice_behind(output), output.producer()
        if choice is None or last is None or operand(choice).dtype != FP32:
            continue
        emit = Emitter(last, after=True, tag=f"tie{index}_")
        if choice.op_type in COMPARISONS:
            doubtful = _near_the_threshold(marked, choice, emit, feeds)
        else:
            doubtful = _has_a_rival(model, choice, emit, feeds)
        mark = emit("Reshape", emit("Mul", doubtful, _MARK), np.array(static_shape(output)))
        redirect(output, emit("Add", output, mark), ())
    return tidy(marked)


def _choice_behind(value: ir.Value) -> ir.Node | None:
    while node := made_by(value, *_KEEP_THE_CHOICE):
        value = operand(node)
    return made_by(value, *_CHOICES)


def _near_the_threshold(
    model: ir.Model, comparison: ir.Node, emit: Emitter, feeds: Sequence[np.ndarray]
) -> ir.Value:
    """1 where the two sides are closer than rounding moves them, and 0 elsewhere."""
    gap = emit("Sub", *comparison.inputs)
    retype(gap, FP32)
    model.graph.outputs.append(gap)  # only while it is traced
    exact, rounded = _exact_and_rounded(tidy(model.clone()), gap, feeds)
    model.graph.outputs.pop()
    # Far from the threshold, errors are larger and do no harm.
    nearer = np.abs(exact) <= np.median(np.abs(exact))
    doubt = max(_THRESHOLD_SAFETY * float(np.abs(rounded - exact)[nearer].max()), 2 * SMALLEST_NORMAL)
    return emit("Relu", emit("Sign", emit("Sub", doubt, emit("Abs", gap))))


def _has_a_rival(model: ir.Model, choice: ir.Node, emit: Emitter, feeds: Sequence[np.ndarray]) -> ir.Value:
    """1 where another score is within rounding of the chosen one, and 0 elsewhere."""
    scores, axes, sign = (
        operand(choice),
        [attribute(choice, "axis", 0)],
        1 if choice.op_type == "ArgMax" else -1,
    )
    floor, share = _doubt(model, scores, axes[0], sign, feeds)
    scores = scores if sign > 0 else emit("Neg", scores)
    doubt = emit("Add", emit("Mul", emit("ReduceMax", emit("Abs", scores), axes=axes), share), floor)
    slack = emit("Sub", doubt, emit("Sub", emit("ReduceMax", scores, axes=axes), scores))
    rivals = emit("Sub", emit("ReduceSum", emit("Relu", emit("Sign", slack)), axes=axes), 1.0)
    return emit("Clip", rivals, 0.0, 1.0)


def _exact_and_rounded(model: ir.Model, value: ir.Value, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A node's first output over all the samples, flat: in FP32, and in FP16."""
    producer = value.producer()
    assert producer is not None
    graphs = model, with_rounding(to_fp16(model, whole_number_nodes(model)), True)
    return [trace(graph, [str(producer.name)], feeds, False)[0] for graph in graphs]


def _doubt(
    model: ir.Model, scores: ir.Value, axis: int, sign: int, feeds: Sequence[np.ndarray]
) -> tuple[float, float]:
    """The lead that rounding can undo: a constant, and a share of the largest score."""
    if scores.producer() is None or scores.index() != 0:
        return 2 * SMALLEST_NORMAL, 2.0**-9
    shape = (-1, *(static_shape(scores) or ()))
    exact, rounded = (sign * each.reshape(shape) for each in _exact_and_rounded(model, scores, feeds))
    axis = axis % (len(shape) - 1) + 1
    leaders = np.take(exact.argsort(axis), [-1, -2], axis, mode="wrap")
    shift = np.ptp(np.take_along_axis(rounded.astype(np.float16) - exact, leaders, axis), axis)
    size = np.abs(exact).max(axis)
    typical = float(np.median(size)) or 1.0
    share = _SAFETY * float(np.nanmax(shift / (size + typical)))
    return max(share * typical, 2 * SMALLEST_NORMAL), share
