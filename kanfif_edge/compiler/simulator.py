"""The `sim` device: the NPU's graph on the CPU, with every FP16 tensor rounded as the chip would store it.

onnxruntime computes FP16 graphs in FP32 without rounding in between, so the rounding is made explicit.
Sums inside one operator stay FP32, as in the chip's matrix unit.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, attribute, constant_of, redirect, retype
from kanfif_edge.compiler.passes.fp16 import FP16, FP32, LARGEST, MOVES, SMALLEST_NORMAL
from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session
from kanfif_edge.runtime.runner import joined

_EXACT = {*MOVES, "MaxPool", "Relu"}  # these only move or choose values that are already rounded


def open_simulator(graph: bytes, flush: bool, threads: int) -> OnnxRunner:
    """`flush` turns subnormals into zero. Whether the chip does so is not documented."""
    model = with_rounding(ir.from_proto(onnx.load_from_string(graph)), flush)
    return static_runner(model, "sim-flush" if flush else "sim", threads)


def static_runner(model: ir.Model, device: str, threads: int = 0) -> OnnxRunner:
    """Runs a static graph node by node, as it is written."""
    shape = model.graph.inputs[0].shape
    assert shape is not None
    session = open_session(ir.to_proto(model).SerializeToString(), threads, optimise=False)
    return OnnxRunner(session, device, shape.numpy()[0], static=True)


def with_rounding(model: ir.Model, flush: bool) -> ir.Model:
    """An FP32 graph that computes what the FP16 one does. Each node's own output is the value unrounded."""
    model = model.clone()
    for value in model.graph.initializers.values():
        array = constant_of(value)
        if array is not None and value.dtype == FP16:
            array = np.where(flush & (np.abs(array) < SMALLEST_NORMAL), 0, array).astype(np.float32)
            value.const_value = ir.tensor(array, name=value.name)
            retype(value, FP32)
    nodes = list(model.graph)
    for index, value in enumerate(model.graph.inputs):
        if value.dtype == FP16:
            retype(value, FP32)
            uses = value.uses()
            redirect(value, _rounded(value, Emitter(nodes[0], tag=f"round_input{index}_"), flush), uses)
    for node in nodes:
        if node.op_type == "Cast" and attribute(node, "to") == FP16:
            node.attributes.add(ir.AttrInt64("to", FP32))
        emit = Emitter(node, after=True, tag="round_")
        for value in node.outputs:
            if value.dtype != FP16:
                continue
            retype(value, FP32)
            if node.op_type not in _EXACT:
                uses = value.uses()
                redirect(value, _rounded(value, emit, flush), uses)
    return model


def _rounded(value: ir.Value, emit: Emitter, flush: bool) -> ir.Value:
    rounded = emit("Cast", emit("Cast", emit("Clip", value, -LARGEST, LARGEST), to=FP16), to=FP32)
    return emit("Shrink", rounded, lambd=SMALLEST_NORMAL * (1 - 2.0**-11)) if flush else rounded


def trace(
    model: ir.Model, names: Sequence[str], feeds: Sequence[np.ndarray], peaks: bool
) -> list[np.ndarray]:
    """The first output of each node in `names`, for one batch; or its largest magnitude in each batch."""
    model = model.clone()
    nodes = {node.name: node for node in model.graph}
    model.graph.outputs.clear()
    for name in names:
        emit, value = Emitter(nodes[name], after=True, tag="probe_"), nodes[name].outputs[0]
        value = emit("Reshape", value, np.array([-1]))
        if peaks:
            # ReduceMax may skip a NaN.
            value = emit("ReduceMax", emit("Where", emit("IsNaN", value), np.inf, emit("Abs", value)))
        retype(value, FP32)
        model.graph.outputs.append(value)
    runner = static_runner(model, "sim")
    count, batch = len(feeds[0]), runner.batch
    rows = np.arange(-(-count // batch) * batch).clip(max=count - 1).reshape(-1, batch)
    runs = [runner.infer([feed[chosen] for feed in feeds]) for chosen in rows]
    return joined(runs)
