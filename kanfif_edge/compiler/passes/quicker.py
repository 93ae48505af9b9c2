"""Puts in the operators that onnxruntime runs more quickly, where they give the same values."""

import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, apply_rules, constant_of, made_by, operand

_HIGHEST_POWER = 8


def use_quicker_operators(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"Clip": _hard_sigmoid, "Pow": _multiplied}, "quick")


def _multiplied(power: ir.Node, emit: Emitter) -> ir.Value | None:
    """Its Pow takes three times as long as Mul for a square, and far longer past a cube."""
    x, exponent = operand(power), _scalar(power.inputs[1])
    if x.dtype != ir.DataType.FLOAT or exponent is None or exponent not in range(_HIGHEST_POWER + 1):
        return None
    if not exponent:
        return emit("Expand", 1.0, emit("Shape", x))
    result = x
    for bit in f"{int(exponent):b}"[1:]:
        result = emit("Mul", result, result)
        result = emit("Mul", result, x) if bit == "1" else result
    return result


def _hard_sigmoid(clip: ir.Node, emit: Emitter) -> ir.Value | None:
    """clip(x * alpha + beta, 0, 1) in one pass."""
    if [_scalar(bound) for bound in clip.inputs[1:]] != [0, 1]:
        return None
    scaled, beta = _undone(clip.inputs[0], "Add")
    x, alpha = _undone(scaled, "Mul")
    if x is None or x.dtype != ir.DataType.FLOAT:
        return None
    return emit("HardSigmoid", x, alpha=alpha, beta=beta)


def _scalar(value: ir.Value | None) -> float | None:
    array = constant_of(value)
    return None if array is None or array.ndim else float(array)


def _undone(value: ir.Value | None, op_type: str) -> tuple[ir.Value | None, float | None]:
    """The tensor and the number that `op_type` made `value` from."""
    node = made_by(value, op_type)
    number = None if node is None else _scalar(node.inputs[1])
    return (None, None) if node is None or number is None else (node.inputs[0], number)
