"""Makes a graph FP16 inside, and leaves its inputs and outputs FP32."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    VIEWS,
    Emitter,
    add_constant,
    attribute,
    constant_of,
    redirect,
    retype,
    tidy,
)
from kanfif_edge.compiler.tensors import operands

FP32, FP16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST = float(np.finfo(np.float16).max)
SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_WITHOUT_FP16 = ("CumSum",)  # in opset 11
MOVES = frozenset([*VIEWS, "Concat", "Gather", "Slice", "Split", "Transpose"])  # these change no value
_WHOLE_ARITHMETIC = ("Add", "Clip", "Floor", "Mul", "Round", "Sub")


def whole_number_nodes(model: ir.Model) -> list[str]:
    """The nodes that carry whole numbers from an input to a cast, or from a cast to an output.

    They must stay FP32, since FP16 holds no odd number past 2048.
    """
    sources: dict[ir.Value, set[ir.Node]] = {value: set() for value in model.graph.inputs}
    kept: set[ir.Node] = set()
    for node in model.graph:
        floats = [value for value in operands(node) if value.dtype == FP32 and not value.is_initializer()]
        paths = [sources[value] for value in floats if value in sources]
        if node.op_type == "Cast" and _is_integer(node.outputs[0]):
            kept.update(*paths, [node] if paths else [])
        elif node.op_type == "Cast" and _is_integer(node.inputs[0]):
            sources[node.outputs[0]] = {node}
        elif paths and (node.op_type in MOVES or node.op_type in _WHOLE_ARITHMETIC):
            sources.update(dict.fromkeys(node.outputs, {node}.union(*paths)))
    for value in model.graph.outputs:
        if any(node.op_type == "Cast" for node in sources.get(value, ())):
            kept |= sources[value]
    return [str(node.name) for node in model.graph if node in kept]


def _is_integer(value: ir.Value | None) -> bool:
    return value is not None and value.dtype is not None and value.dtype.is_integer()


def expand_hard_sigmoids(model: ir.Model) -> ir.Model:
    """onnxruntime 1.14, the last for Python 3.7, crashes on opening a graph that has one in FP16."""
    if not any(node.op_type == "HardSigmoid" for node in model.graph):
        return model
    model = model.clone()
    for node in list(model.graph):
        if node.op_type == "HardSigmoid":
            emit = Emitter(node)
            scaled = emit("Mul", node.inputs[0], attribute(node, "alpha", 0.2))
            clipped = emit("Clip", emit("Add", scaled, attribute(node, "beta", 0.5)), 0.0, 1.0)
            redirect(node.outputs[0], clipped, node.outputs[0].uses())
    return tidy(model)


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


def with_fp16_inputs(model: ir.Model, names: Collection[str]) -> ir.Model:
    """The host rounds these inputs. An FP16 graph loses its casts of them, and an FP32 one gains some."""
    model = model.clone()
    for index, value in enumerate(model.graph.inputs):
        if value.name not in names:
            continue
        uses = value.uses()
        if is_only_rounded(value):
            for cast in value.consumers():
                cast.outputs[0].replace_all_uses_with(value)
        else:
            redirect(value, Emitter(model.graph[0], tag=f"half{index}_")("Cast", value, to=FP32), uses)
        retype(value, FP16)
    return tidy(model)


def is_only_rounded(value: ir.Value) -> bool:
    return all(user.op_type == "Cast" and attribute(user, "to") == FP16 for user in value.consumers())
