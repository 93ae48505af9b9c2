"""Lifts weights out of FP16's subnormal range, which the chip may flush to zero."""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, constant_of, redirect, tidy
from kanfif_edge.compiler.passes.fp16 import SMALLEST_NORMAL

_HARMLESS_SHARE = 2.0**-10  # of the weights' norm: FP16's own precision
_MOST_LIFT = 12


def lift_subnormal_weights(model: ir.Model) -> ir.Model:
    """Scales such weights by a power of two and their product back, which is exact."""
    model = model.clone()
    for node in list(model.graph):
        arrays = [constant_of(value) for value in node.inputs[1:]]
        if node.op_type not in ("MatMul", "Conv") or any(array is None for array in arrays):
            continue
        constants = [array for array in arrays if array is not None]
        size = np.abs(constants[0])
        if np.linalg.norm(size[size < SMALLEST_NORMAL]) <= _HARMLESS_SHARE * np.linalg.norm(size):
            continue
        # No weight passes 4, so the lifted product is hardly likelier to overflow than an ordinary layer's.
        lift = min(_MOST_LIFT, int(2 - np.log2(max(np.abs(array).max() for array in constants))))
        if lift > 0:
            emit, product = Emitter(node, after=True, tag="lift_"), node.outputs[0]
            for index, array in enumerate(constants, 1):
                node.replace_input_with(index, emit.constant(array * np.float32(2**lift)))
            uses = product.uses()
            redirect(product, emit("Mul", product, 2.0**-lift), uses)
    return tidy(model)
