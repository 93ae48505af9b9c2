"""The quantities that atc/operators.toml puts limits on: how each is measured, and how to reduce it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import attribute, constant_of
from kanfif_edge.compiler.tensors import dimensions, is_constant, operands, static_shape


class Quantity(NamedTuple):
    measure: Callable[[ir.Node], float]
    remedy: str


_SELECTING = ("Compress", "NonZero", "Unique")  # the values of their inputs decide their outputs' sizes
_REARRANGING = {
    *("Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"),
    *("Transpose", "Unsqueeze"),
}
_SIZED_BY_DATA, _TOPK_INDICES = "sized by data", "TopK's indices"


def mark_origins(model: ir.Model) -> None:
    """Finds the tensors whose sizes depend on the data, and those that hold TopK's indices."""
    for node in model.graph.all_nodes():
        varies = node.op_type in _SELECTING or any(map(_sized_by_data, operands(node)))
        moved = node.op_type in _REARRANGING and any(map(holds_topk_indices, operands(node)[:1]))
        for place, value in enumerate(node.outputs):
            value.meta[_SIZED_BY_DATA] = varies and static_shape(value) is None
            value.meta[_TOPK_INDICES] = moved or (node.op_type, place) == ("TopK", 1)


def holds_topk_indices(value: ir.Value) -> bool:
    """Valid after `mark_origins`."""
    return value.meta.get(_TOPK_INDICES, False)


def _sized_by_data(value: ir.Value) -> bool:
    return value.meta.get(_SIZED_BY_DATA, False) and not is_constant(value)


def _sizes(value: ir.Value | None) -> list[int]:
    """Unknown sizes count as 0; they are reported on their own."""
    return [size or 0 for size in dimensions(value)]


def _input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def _numbers(node: ir.Node, index: int) -> np.ndarray:
    """Empty unless the input is a known, real constant."""
    array = constant_of(_input(node, index))
    return np.zeros(0) if array is None or array.dtype.kind not in "iuf" else array.ravel()


def _kernel(node: ir.Node) -> list[int]:
    return list(attribute(node, "kernel_shape") or _sizes(_input(node, 1))[2:]) or [0]


def _largest(name: str) -> Callable[[ir.Node], int]:
    return lambda node: max(attribute(node, name) or [0])


def _counted_padding(node: ir.Node) -> int:
    return _largest("pads")(node) if attribute(node, "count_include_pad") else 0


def _padding_beyond_kernel(node: ir.Node) -> int:
    return max(
        (pad - side + 1 for pad, side in zip(attribute(node, "pads", ()), 2 * _kernel(node))), default=0
    )


def _one_column_height(node: ir.Node) -> int:
    sizes = _sizes(node.outputs[0])
    return sizes[2] if sizes[3:] == [1] else 0


def _last_step(node: ir.Node) -> int:
    steps, axes, last = _numbers(node, 4), _numbers(node, 3), len(_sizes(node.inputs[0])) - 1
    pairs = zip(axes if axes.size else range(steps.size), steps)
    return max((abs(int(step)) for axis, step in pairs if axis in (-1, last)), default=1)


def _ignored_attributes(node: ir.Node) -> int:
    usual = ["Sigmoid", "Tanh", "Tanh"] if node.op_type == "LSTM" else ["Sigmoid", "Tanh"]
    unusual = list(attribute(node, "activations", ())) not in ([], usual, 2 * usual)
    return unusual + sum(bool(attribute(node, name)) for name in ("layout", "clip", "input_forget"))


def _fill(node: ir.Node) -> float:
    return float(max(map(abs, [attribute(node, "value", 0), *_numbers(node, 2)])))


def _channel_padding(node: ir.Node) -> int:
    pads, rank = list(attribute(node, "pads") or _numbers(node, 1)), len(_sizes(node.inputs[0]))
    axes = _numbers(node, 3) % 4 if _input(node, 3) else range(rank)
    return sum(max(0, int(pad)) for axis, pad in zip(2 * list(axes), pads) if axis == 1) if rank == 4 else 0


def _half_pixel_interpolations(node: ir.Node) -> int:
    has_choice = len(node.inputs) > 2  # opset 10 has two inputs, and no half pixels
    coordinates = attribute(node, "coordinate_transformation_mode", "half_pixel" if has_choice else "")
    return attribute(node, "mode") == "linear" and "half_pixel" in coordinates


_WRONG = "a real 310B computed this wrongly, and `convert` rewrites it"
_IN_STAGES = "Do it in two smaller stages, or as a product with a constant matrix"
_PAD_APART = "Pad in a separate operator"
QUANTITIES = {
    "stride": Quantity(_largest("strides"), _IN_STAGES),
    "kernel side": Quantity(lambda node: max(_kernel(node)), _IN_STAGES),
    "kernel area": Quantity(lambda node: math.prod(_kernel(node)), _IN_STAGES),
    "padding": Quantity(_largest("pads"), _PAD_APART),
    "counted padding": Quantity(_counted_padding, f"{_PAD_APART}; older releases ignore count_include_pad"),
    "padding beyond the kernel": Quantity(
        _padding_beyond_kernel, f"{_PAD_APART}; a window that holds only padding has no defined value"
    ),
    "dilation": Quantity(_largest("dilations"), "Use a smaller dilation"),
    "input width": Quantity(lambda node: [0, *_sizes(node.inputs[0])][-1], "Cut the input into tiles"),
    "height of a one-column output": Quantity(
        _one_column_height, "Swap height and width; older releases reject this shape"
    ),
    "rank": Quantity(lambda node: max(len(_sizes(each)) for each in node.inputs), "Merge leading axes"),
    "output count": Quantity(
        lambda node: sum(bool(value.name) for value in node.outputs), "Do not ask for indices"
    ),
    "storage order": Quantity(lambda node: attribute(node, "storage_order", 0), "Leave storage_order at 0"),
    "negative index count": Quantity(
        lambda node: int((_numbers(node, 1) < 0).sum()), "Count from the front; older releases require it"
    ),
    "computed parameter count": Quantity(
        lambda node: sum(not is_constant(value) for value in operands(node)[1:]),
        "Make its bounds or shape constant, by exporting with static shapes",
    ),
    "last axis's step": Quantity(_last_step, "Use a Gather; older releases step that axis only by 1"),
    "empty output count": Quantity(
        lambda node: sum(0 in dimensions(value) for value in node.outputs), "Drop the empty parts"
    ),
    "input type count": Quantity(
        lambda node: len({value.dtype for value in operands(node)} - {None}), "Cast the inputs to one type"
    ),
    "ignored attribute count": Quantity(
        _ignored_attributes, "Unroll it; ATC's parser does not read layout, clip, input_forget or activations"
    ),
    "fill magnitude": Quantity(_fill, "Concatenate a constant; older releases pad only with 0"),
    "half-precision parameter count": Quantity(
        lambda node: sum(value.dtype == ir.DataType.FLOAT16 for value in operands(node)[1:]),
        "Keep its parameters in FP32, or fold it into the layer before",
    ),
    "channel padding": Quantity(_channel_padding, f"Concatenate zeros; {_WRONG}"),
    "half-pixel interpolation count": Quantity(
        lambda node: int(_half_pixel_interpolations(node)), f"Multiply by constant matrices; {_WRONG}"
    ),
    "count of inputs sized by the data": Quantity(
        lambda node: sum(map(_sized_by_data, operands(node))),
        "Keep every size fixed: mask the unwanted entries, or take a fixed number with TopK",
    ),
    "interpolation degree": Quantity(
        lambda node: 3 if attribute(node, "mode") == "cubic" else 1, "Use linear or nearest interpolation"
    ),
}
