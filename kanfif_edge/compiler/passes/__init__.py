"""The graph passes, by name and in order.

A pass leaves its argument alone. It returns a new model, or may return the same one if it has nothing to do.
"""

from collections.abc import Callable

import onnx_ir as ir

from kanfif_edge.compiler.passes.hard_sigmoid import fuse_hard_sigmoids
from kanfif_edge.compiler.passes.opset11 import lower_to_opset11
from kanfif_edge.compiler.passes.subnormals import lift_subnormal_weights

Passes = dict[str, Callable[[ir.Model], ir.Model]]

CPU_PASSES: Passes = {"hard-sigmoid": fuse_hard_sigmoids}
NPU_PASSES: Passes = {"opset11": lower_to_opset11, "subnormals": lift_subnormal_weights}
