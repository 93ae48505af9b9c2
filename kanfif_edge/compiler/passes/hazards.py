"""Exact detours round operators that a real Ascend 310B was seen to compute wrongly, or that ATC mistypes."""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    Emitter,
    apply_rules,
    attribute,
    operand,
    optional_constant,
    redirect,
)
from kanfif_edge.compiler.tensors import static_shape
from kanfif_edge.nets.declined import Declined

_CHANNELS = 1


def avoid_hazards(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"Pad": _channel_pad, "Resize": _half_pixel_resize, "TopK": _top_k}, "safe")


def pads_by_axis(node: ir.Node) -> np.ndarray | None:
    """(rank, 2): what a Pad adds before and after each axis, if that is constant."""
    given, axes, shape = optional_constant(node, 1), optional_constant(node, 3), operand(node).shape
    if given is None or shape is None:
        return None
    pads = np.zeros((len(shape), 2), np.int64)
    pads[slice(None) if axes is None else axes] = given.reshape(2, -1).T
    return pads


def _channel_pad(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """Pads the other axes as before, then concatenates the new channels."""
    x, pads, shape = operand(node), pads_by_axis(node), static_shape(node.outputs[0])
    if pads is None or shape is None or len(shape) != 4 or not pads[_CHANNELS].any():
        return None
    (before, after), mode = pads[_CHANNELS].tolist(), attribute(node, "mode", "constant")
    channels, pads[_CHANNELS] = shape[_CHANNELS] - before - after, 0
    given_fill = [value for value in node.inputs[2:3] if value is not None]
    fill = optional_constant(node, 2) if given_fill else 0
    if fill is None:
        raise Declined("it pads channels with a computed value")
    if pads.any():
        x = emit("Pad", x, pads.T.flatten(), *given_fill, mode=mode)
    kept = np.arange(max(0, -before), channels - max(0, -after))
    added = max(0, before), max(0, after)
    if mode != "constant":
        return emit("Gather", x, np.pad(kept, added, mode), axis=_CHANNELS)
    if len(kept) < channels:
        x = emit.sliced(x, _CHANNELS, kept[0], kept[-1] + 1)
    dtype = (operand(node).dtype or ir.DataType.FLOAT).numpy()
    first, last = ([np.full([shape[0], count, *shape[2:]], fill, dtype)] if count else [] for count in added)
    return emit("Concat", *first, x, *last, axis=_CHANNELS)


def _half_pixel_resize(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """Linear interpolation along an axis is a product with a constant matrix."""
    grid = attribute(node, "coordinate_transformation_mode", "half_pixel")
    if attribute(node, "mode") != "linear" or grid not in ("half_pixel", "pytorch_half_pixel"):
        return None
    x, before, after = operand(node), static_shape(operand(node)), static_shape(node.outputs[0])
    if before is None or after is None or attribute(node, "antialias"):
        raise Declined("only a resize to a fixed size, without antialiasing, can become a product")
    rank, given = len(before), optional_constant(node, 2)
    scales = np.divide(after, before)
    if given is not None and given.size:
        scales[list(attribute(node, "axes", range(rank)))] = given
    for axis in np.flatnonzero(scales != 1)[::-1].tolist():
        sources = (np.arange(after[axis]) + 0.5) / scales[axis] - 0.5
        if grid == "pytorch_half_pixel" and after[axis] == 1:
            sources[:] = 0
        distances = np.abs(sources.clip(0, before[axis] - 1)[:, None] - np.arange(before[axis]))
        weights = (1 - distances).clip(0).astype(np.float32)[(None,) * (rank - 2)]
        if axis == rank - 2:
            x = emit("MatMul", weights, x)
        else:
            order = list(range(rank))
            order[axis], order[-1] = rank - 1, axis
            x = emit.transposed(emit("MatMul", emit.transposed(x, order), weights.swapaxes(-1, -2)), order)
    return x


def _top_k(node: ir.Node, emit: Emitter) -> ir.Value:
    """CANN's indices are INT32 whatever the graph declares, so their readers need a Cast."""
    indices = node.outputs[1]
    if uses := indices.uses():
        after = Emitter(node, after=True, tag="indices_")
        redirect(indices, after("Cast", indices, to=ir.DataType.INT64), uses)
    return node.outputs[0]
