"""Makes a graph FP16 inside, and leaves its inputs and outputs FP32."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    Emitter,
    add_constant,
    attribute,
    constant_of,
    redirect,
    retype,
    tidy,
)

FP32, FP16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST = float(np.finfo(np.float16).max)
SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_WITHOUT_FP16 = ("CumSum",)  # in opset 11


def to_fp16(model: ir.Model, keep_fp32: Collection[str] = ()) -> ir.Model:
    """The nodes named in `keep_fp32` stay as they are, with casts around them."""
    model = model.clone()
    graph = model.graph
    nodes = list(graph)
    converted: dict[ir.Value, ir.Value] = {}
    for node in nodes:
        precision = FP32 if node.name in keep_fp32 or node.op_type in _WITHOUT_FP16 else FP16
        emit = Emitter(node, tag="input_")
        for index, value in enumerate(node.inputs):
            if value is None or value.dtype not in (FP32, FP16) or value.dtype == precision:
                continue
            if node.op_type == "Resize" and index:  # its scales are FP32 by definition
                continue
            if value not in converted:
                array = constant_of(value)
                if array is None:
                    converted[value] = emit("Cast", value, to=precision)
                else:
                    half = np.asarray(array.clip(-LARGEST, LARGEST), np.float16)
                    converted[value] = add_constant(graph, f"{value.name}_fp16", half)
            node.replace_input_with(index, converted[value])
        if node.op_type == "Cast" and attribute(node, "to") == FP32:
            node.attributes.add(ir.AttrInt64("to", precision))
        for value in node.outputs:
            if value.dtype == FP32:
                retype(value, precision)
    for index, value in enumerate(list(graph.outputs)):
        producer = value.producer()
        if producer is not None and value.dtype == FP16:
            redirect(value, Emitter(producer, after=True, tag=f"output{index}_")("Cast", value, to=FP32), ())
    return tidy(model)
