"""Lowers a static opset-18 graph to opset 11, which every CANN release parses, in the forms that suit ATC."""

import numpy as np
import onnx
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, Rule, attribute, constant_of, redirect, tidy
from kanfif_edge.compiler.passes.fp16 import SMALLEST_NORMAL
from kanfif_edge.compiler.passes.hazards import pads_by_axis
from kanfif_edge.errors import CheckError

OPSET = 11


# Attributes that came after opset 11, with the values at which they change nothing.
_NEUTRAL = {
    **dict.fromkeys(["antialias", "batch_dims", "layout", "select_last_index", "training_mode"], (0,)),
    "noop_with_empty_axes": (0,),
    "allowzero": (0, 1),
    "keep_aspect_ratio_policy": ("stretch",),
    "reduction": ("none",),
}


def lower_to_opset11(model: ir.Model) -> ir.Model:
    model = model.clone()
    for node in list(model.graph):
        for name, neutral in _NEUTRAL.items():
            if attribute(node, name) in neutral:
                del node.attributes[name]
        lowering = LOWERINGS.get(node.op_type)
        replacement = lowering(node, Emitter(node)) if lowering else None
        if replacement is not None:
            redirect(node.outputs[0], replacement, node.outputs[0].uses())
            model.graph.remove(node, safe=True)
    for node in model.graph:
        require_form_in(OPSET, node)
    model.opset_imports.clear()
    model.opset_imports[""] = OPSET
    return tidy(model)


def require_form_in(opset: int, node: ir.Node) -> None:
    if onnx.defs.has(node.op_type, opset, node.domain):
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        fits = set(node.attributes) <= set(schema.attributes) and len(node.inputs) <= schema.max_input
        if fits and all(
            value.dtype != ir.DataType.INT64 or "tensor(int64)" in formal.types
            for value, formal in zip(node.inputs, schema.inputs)
            if value is not None and isinstance(value.type, ir.TensorType)
        ):
            return
    raise CheckError(
        f"{node.name}: this {node.op_type} has no form in ONNX opset {opset}, which the bundle needs. "
        "Replace that layer with one built from simpler operators."
    )


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None and value.shape is not None
    return value.shape.numpy()


def _axes_as_attribute(node: ir.Node, emit: Emitter) -> None:
    axes = constant_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if axes is not None:
        rank = len(_shape(node.outputs[0] if node.op_type == "Unsqueeze" else node.inputs[0]))
        node.attributes.add(ir.AttrInt64s("axes", sorted(int(axis) % rank for axis in axes.flat)))
        node.resize_inputs(1)


def _axis_from_front(node: ir.Node) -> int:
    axis = attribute(node, "axis", 0) % len(_shape(node.inputs[0]))
    node.attributes.add(ir.AttrInt64("axis", axis))
    return axis


def _concat(node: ir.Node, emit: Emitter) -> None:
    _axis_from_front(node)


def _split(node: ir.Node, emit: Emitter) -> None:
    axis = _axis_from_front(node)
    node.attributes.pop("num_outputs", None)
    node.attributes.add(ir.AttrInt64s("split", [_shape(part)[axis] for part in node.outputs]))
    node.resize_inputs(1)


def _gather(node: ir.Node, emit: Emitter) -> None:
    size, indices = _shape(node.inputs[0])[_axis_from_front(node)], constant_of(node.inputs[1])
    if indices is not None:  # the AI Core takes no negative index
        node.replace_input_with(1, emit.constant(np.asarray(indices % size)))


def _reshape(node: ir.Node, emit: Emitter) -> None:
    node.replace_input_with(1, emit.constant(np.array(_shape(node.outputs[0]), np.int64)))


def _softmax(node: ir.Node, emit: Emitter) -> ir.Value:
    """Opset 11's flattens from its axis onward, so only the last axis means the same."""
    order = list(range(len(_shape(node.inputs[0]))))
    axis, last = attribute(node, "axis", -1) % len(order), len(order) - 1
    if axis == last:
        return emit(node.op_type, node.inputs[0], axis=last)
    order[axis], order[last] = last, axis
    moved = emit("Transpose", node.inputs[0], perm=order)
    return emit("Transpose", emit(node.op_type, moved, axis=last), perm=order)


def _gemm(node: ir.Node, emit: Emitter) -> ir.Value:
    """Older CANN releases do not take Gemm's bias or its factors."""

    def operand(value: ir.Value | None, transposed: int, factor: float) -> ir.Value | None:
        array = constant_of(value)
        if array is not None and (transposed or factor != 1):
            return emit.constant(np.asarray((array.T if transposed else array) * np.float32(factor)))
        value = emit("Transpose", value, perm=[1, 0]) if transposed else value
        return value if factor == 1 else emit("Mul", value, factor)

    left = operand(node.inputs[0], attribute(node, "transA", 0), 1)
    right = operand(node.inputs[1], attribute(node, "transB", 0), attribute(node, "alpha", 1))
    product = emit("MatMul", left, right)
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return product
    return emit("Add", product, operand(node.inputs[2], 0, attribute(node, "beta", 1)))


def _layer_norm(node: ir.Node, emit: Emitter) -> ir.Value:
    """Divides by the largest deviation before squaring. FP16 cannot hold the square of 256, or of 0.0002."""
    x, scale, bias = node.inputs  # `make_explicit` has supplied any missing bias
    rank = len(_shape(x))
    axes = list(range(attribute(node, "axis", -1) % rank, rank))
    root_epsilon = attribute(node, "epsilon", 1e-5) ** 0.5
    centred = emit("Sub", x, emit("ReduceMean", x, axes=axes))
    largest = emit("ReduceMax", emit("Abs", centred), axes=axes)
    unit = emit("Add", largest, max(root_epsilon, SMALLEST_NORMAL))
    small, floor = emit("Div", centred, unit), emit("Div", root_epsilon, unit)
    variance = emit(
        "Add", emit("ReduceMean", emit("Mul", small, small), axes=axes), emit("Mul", floor, floor)
    )
    return emit("Add", emit("Mul", emit("Div", small, emit("Sqrt", variance)), scale), bias)


def _batch_norm(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """The chip's kernel needs four axes and FP32 parameters; a scale and a shift need neither."""
    scale, bias, mean, variance = map(constant_of, node.inputs[1:])
    if scale is None or bias is None or mean is None or variance is None:
        return None
    shape = (-1, *[1] * (len(_shape(node.inputs[0])) - 2))
    factor = (scale / np.sqrt(variance + np.float32(attribute(node, "epsilon", 1e-5)))).reshape(shape)
    return emit(
        "Add", emit("Mul", node.inputs[0], factor), bias.reshape(shape) - mean.reshape(shape) * factor
    )


def _power(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """The chip computes Pow through a logarithm, which loses precision."""
    base, exponent = node.inputs[0], constant_of(node.inputs[1])
    if exponent is None or exponent.size != 1:
        return None
    power = float(exponent.item())
    if power not in range(2, 9):
        return emit("Sqrt", base) if power == 0.5 else emit("Pow", base, power)
    result = emit("Mul", base, base)
    for _ in range(int(power) - 2):
        result = emit("Mul", result, base)
    return result


def _resize(node: ir.Node, emit: Emitter) -> None:
    """Opset 11's needs its region and its scales, even where they are unused."""
    for index in (1, 2):
        if node.inputs[index] is None:
            node.replace_input_with(index, emit.constant([]))


def _pad(node: ir.Node, emit: Emitter) -> None:
    """Opset 11's takes the pads of every axis."""
    pads = pads_by_axis(node)
    if pads is not None:
        node.replace_input_with(1, emit.constant(pads.T.flatten()))
        node.resize_inputs(min(3, len(node.inputs)))


def _is_infinite(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """IsInf takes no FP16 in opset 11, and runs on the AI CPU. Above 1, only an infinity equals its half."""
    x = node.inputs[0]
    signs = attribute(node, "detect_positive", 1), attribute(node, "detect_negative", 1)
    size = emit("Abs", x) if all(signs) else x if signs[0] else emit("Neg", x)
    return emit("And", emit("Equal", emit("Mul", size, 0.5), size), emit("Greater", size, 1.0))


def _integer_bounds(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """Opset 11's Clip, Max and Min take only reals."""
    result, *bounds = node.inputs
    if result is None or result.dtype is None or result.dtype.is_floating_point():
        return None
    tests = {"Clip": ["Less", "Greater"], "Max": ["Less"] * len(bounds), "Min": ["Greater"] * len(bounds)}
    for test, bound in zip(tests[node.op_type], bounds):
        result = result if bound is None else emit("Where", emit(test, result, bound), bound, result)
    return emit("Identity", result) if result is node.inputs[0] else result


def _celu(node: ir.Node, emit: Emitter) -> ir.Value:
    alpha = attribute(node, "alpha", 1.0)
    return emit("Mul", emit("Elu", emit("Div", node.inputs[0], alpha)), alpha)


def _negation_of(opposite: str) -> Rule:
    return lambda node, emit: emit("Not", emit(opposite, *node.inputs))


def _hard_swish(node: ir.Node, emit: Emitter) -> ir.Value:
    return emit("Mul", node.inputs[0], emit("HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5))


def _mish(node: ir.Node, emit: Emitter) -> ir.Value:
    return emit("Mul", node.inputs[0], emit("Tanh", emit("Softplus", node.inputs[0])))


_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
LOWERINGS: dict[str, Rule] = {
    **dict.fromkeys(["Squeeze", "Unsqueeze", *(f"Reduce{kind}" for kind in _REDUCTIONS)], _axes_as_attribute),
    **dict.fromkeys(["Clip", "Max", "Min"], _integer_bounds),
    "BatchNormalization": _batch_norm,
    "Celu": _celu,
    "Concat": _concat,
    "Gather": _gather,
    "Gemm": _gemm,
    "GreaterOrEqual": _negation_of("Less"),
    "LessOrEqual": _negation_of("Greater"),
    "HardSwish": _hard_swish,
    "IsInf": _is_infinite,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "Mish": _mish,
    "Pad": _pad,
    "Pow": _power,
    "Reshape": _reshape,
    "Resize": _resize,
    "Softmax": _softmax,
    "Split": _split,
}
