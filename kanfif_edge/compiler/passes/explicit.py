"""Spells out what the exporter leaves implicit, so that a graph means the same in every runtime and batch."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, attribute
from kanfif_edge.compiler.tensors import dimensions, operands
from kanfif_edge.errors import CheckError


def make_explicit(graph: ir.Graph) -> None:
    for node in list(graph):
        if node.op_type in _RULES:
            _RULES[node.op_type](node)


def _append_input(node: ir.Node, array: np.ndarray) -> None:
    index = len(operands(node))
    node.resize_inputs(index + 1)
    node.replace_input_with(index, Emitter(node, tag="explicit_").constant(array))


def _squeeze(node: ir.Node) -> None:
    """Without axes it would also drop the batch axis of a single sample."""
    if len(operands(node)) > 1:
        return
    axes = [axis for axis, size in enumerate(dimensions(node.inputs[0])) if size == 1]
    if axes:
        _append_input(node, np.array(axes, np.int64))
    else:
        node.op_type = "Identity"
        node.resize_inputs(1)


def _layer_norm(node: ir.Node) -> None:
    """onnxruntime 1.14 aborts on one that has no bias."""
    if len(operands(node)) == 2:
        sizes = dimensions(node.inputs[0])[attribute(node, "axis", -1) :]
        _append_input(node, np.zeros([size or 1 for size in sizes], np.float32))


def _pool(node: ir.Node) -> None:
    """Older runtimes keep a last window that starts in the padding, and count its overhang as padding."""
    pads = attribute(node, "pads", ())
    if not any(pads):  # then it means nothing, and older CANN releases refuse it
        node.attributes.pop("count_include_pad", None)
    if not attribute(node, "ceil_mode"):
        return
    before, after = (np.array(dimensions(value)[2:]) for value in (node.inputs[0], node.outputs[0]))
    reach = (np.array(attribute(node, "kernel_shape")) - 1) * attribute(node, "dilations", 1) + 1
    windows = (before + np.reshape(pads or [0, 0], (2, -1)).sum(0) - reach) / attribute(
        node, "strides", 1
    ) + 1
    if (np.floor(windows) == after).all():
        del node.attributes["ceil_mode"]
    elif (np.ceil(windows) != after).any() or attribute(node, "count_include_pad"):
        raise CheckError(
            f"{node.name}: runtimes disagree on this pool's last window. Pad in a layer of its own, "
            "and leave out ceil_mode."
        )


_RULES: dict[str, Callable[[ir.Node], None]] = {
    "AveragePool": _pool,
    "LayerNormalization": _layer_norm,
    "MaxPool": _pool,
    "Squeeze": _squeeze,
}
