"""Reads anyone's ONNX file into the form that our own exports have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common as passes

from kanfif_edge.compiler.export import OPSET
from kanfif_edge.compiler.inspection.reading import read_onnx
from kanfif_edge.compiler.passes.editing import attribute, optional_constant, retype
from kanfif_edge.compiler.passes.opset11 import require_form_in
from kanfif_edge.compiler.probing import evaluator
from kanfif_edge.compiler.sources.graph_file import GraphFile
from kanfif_edge.errors import InputError
from kanfif_edge.report.text import printable

_OTHER_REALS = (ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_DATA_SHAPED = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


def read_onnx_file(path: Path) -> GraphFile:
    model, unreadable = read_onnx(path)
    if unreadable:
        raise InputError(
            f"{path} keeps its weights in {printable(unreadable[0])}, which cannot be read. "
            "Put that file beside it."
        )
    for node in model.graph.all_nodes():
        is_standard = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)
        if not is_standard and node.op_identifier() not in model.functions:
            raise InputError(
                f"{path}: {printable(node.name)} is a {printable(node.op_type)}, "
                "which is not standard ONNX. Export the model with standard operators."
            )
    try:
        ir.external_data.load_to_model(model)
        passes.RemoveInitializersFromInputsPass()(model)
        _compute_in_fp32(model)
        for node in model.graph.all_nodes():  # PyTorch's older exporter leaves negative axes here
            if node.op_type == "Transpose" and (order := attribute(node, "perm")):
                node.attributes.add(ir.AttrInt64s("perm", [axis % len(order) for axis in order]))
        proto = ir.to_proto(model)
        evaluate = evaluator(proto)
        model = ir.from_proto(_in_our_opset(proto))
    except Exception as error:  # onnx's and onnxruntime's errors share no narrower base
        raise InputError(
            f"{path} is ONNX, but cannot be run: {printable(error)[:400]}. Export it again."
        ) from error
    names = [str(value.name) for value in model.graph.inputs]

    def run(arrays: Sequence[np.ndarray]) -> Sequence[Any]:
        return evaluate(None, dict(zip(names, arrays)))

    return GraphFile(normalised(model), run)


def _compute_in_fp32(model: ir.Model) -> None:
    """Makes every real tensor FP32, as is done to a module in another precision."""

    def single(tensor: Any) -> Any:
        return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)

    for graph in model.graphs():
        for value in (
            *graph.inputs,
            *graph.initializers.values(),
            *(each for node in graph for each in node.outputs),
        ):
            if value.const_value is not None and value.const_value.dtype in _OTHER_REALS:
                value.const_value = single(value.const_value)
            if value.dtype in _OTHER_REALS:
                retype(value, ir.DataType.FLOAT)
        for node in graph:
            if node.op_type == "Cast" and attribute(node, "to") in _OTHER_REALS:
                node.attributes.add(ir.AttrInt64("to", ir.DataType.FLOAT))
            if getattr(attribute(node, "value"), "dtype", None) in _OTHER_REALS:
                node.attributes.add(ir.AttrTensor("value", single(attribute(node, "value"))))


def _in_our_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Older graphs are converted. In newer ones, each new operator becomes its own definition."""
    proto = onnx.inliner.inline_local_functions(proto) if proto.functions else proto
    if next(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")) < OPSET:
        proto = onnx.version_converter.convert_version(proto, OPSET)
    proto = onnx.shape_inference.infer_shapes(proto)
    if newer := {("", node.op_type) for node in proto.graph.node if not onnx.defs.has(node.op_type, OPSET)}:
        proto = onnx.inliner.inline_selected_functions(proto, list(newer), inline_schema_functions=True)
        proto = onnx.shape_inference.infer_shapes(proto)
    return proto


def normalised(model: ir.Model) -> ir.Model:
    """Labels it with our opset, which every node must have a form in, and gives every node a name."""
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for index, node in enumerate(model.graph.all_nodes()):
        node.name = node.name or f"{node.op_type}_{index}"
        if node.op_type in _DATA_SHAPED:
            raise InputError(
                f"{node.name}: the size of this {node.op_type}'s result depends on the data, and the NPU "
                "needs fixed shapes. Export the model without it, and do that step afterwards."
            )
        for name in ("saturate", "round_mode"):  # only 8-bit reals heed these
            node.attributes.pop(name, None)
        if node.op_type == "AveragePool" and set(attribute(node, "dilations", ())) == {1}:
            del node.attributes["dilations"]
        if node.op_type == "DFT" and model.opset_imports[""] >= 20:
            axis = optional_constant(node, 2)
            node.attributes.add(ir.AttrInt64("axis", -2 if axis is None else int(axis.item())))
            node.resize_inputs(min(2, len(node.inputs)))
        require_form_in(OPSET, node)
    model.opset_imports.clear()
    model.opset_imports[""] = OPSET
    passes.NameFixPass()(model)
    return model
