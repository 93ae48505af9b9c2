"""`nan_to_num`'s test for an infinity as a clip, which needs no comparison, and which FP16 can hold."""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, apply_rules, constant_of, made_by, operand
from kanfif_edge.compiler.tensors import operands

LARGEST_FP32 = float(np.finfo(np.float32).max)


def clip_infinities(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"Where": _replaced_infinity}, "clip")


def _replaced_infinity(node: ir.Node, emit: Emitter) -> ir.Value | None:
    """Where(And(IsInf(x), x > 0), the largest number, x), or its mirror image."""
    both, bound = made_by(node.inputs[0], "And"), constant_of(node.inputs[1])
    if both is None or bound is None or bound.size != 1 or abs(bound.item()) != LARGEST_FP32:
        return None
    tests = {test.op_type: test for value in operands(both) if (test := value.producer())}
    sign = tests.get("Greater" if bound.item() > 0 else "Less")
    if sign is None or "IsInf" not in tests or np.any(constant_of(sign.inputs[1]) != 0):
        return None
    if len({_source(operand(each)) for each in (sign, tests["IsInf"])} | {_source(operand(node, 2))}) > 1:
        return None
    low, high = (-np.inf, LARGEST_FP32) if bound.item() > 0 else (-LARGEST_FP32, np.inf)
    return emit("Clip", operand(node, 2), low, high)


def _source(value: ir.Value) -> ir.Value:
    """`value` before the other steps of `nan_to_num`."""
    while node := value.producer():
        if node.op_type == "Where" and made_by(node.inputs[0], "IsNaN"):
            value = operand(node, 2)
        elif is_unbounded_clip(node) or node.op_type == "Cast":
            value = operand(node)
        else:
            break
    return value


def is_unbounded_clip(node: ir.Node) -> bool:
    """A Clip that changes no finite number."""
    bounds = map(constant_of, operands(node)[1:])
    return node.op_type == "Clip" and all(each is not None and abs(each) >= LARGEST_FP32 for each in bounds)
