"""Fuses clip(x * alpha + beta, 0, 1) into HardSigmoid, which onnxruntime computes in one pass."""

import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, apply_rules, constant_of, made_by


def fuse_hard_sigmoids(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"Clip": _fused}, "fused")


def _fused(clip: ir.Node, emit: Emitter) -> ir.Value | None:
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
