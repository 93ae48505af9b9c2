"""Records values from inside an NPU graph, for a board to compare with its chip's."""

import numpy as np
import onnx
import onnx_ir as ir

from kanfif_edge.bundle.manifest import Form, Tensor
from kanfif_edge.bundle.stages import Stage, Stages, sampled
from kanfif_edge.compiler.check_inputs import spread
from kanfif_edge.compiler.passes.fp16 import FP32, LARGEST, MOVES
from kanfif_edge.compiler.proof import Fp16Trial
from kanfif_edge.compiler.simulator import trace, with_rounding
from kanfif_edge.compiler.tensors import static_shape

_MOST_STAGES = 64
# The chip's functions are approximate, so a stage is wrong only well beyond what rounding explains.
_TIMES_THE_ROUNDING = 8
_SHARE_OF_THE_PEAK = 0.01


def record_stages(trial: Fp16Trial, form: Form, feeds: list[np.ndarray]) -> Stages:
    """`feeds` hold one sample. Every node that computes is a stage, or in a large graph an even spread."""
    computing = [
        node
        for node in trial.fp32_graph.graph
        if node.outputs[0].dtype == FP32
        and static_shape(node.outputs[0])
        and (node.op_type not in MOVES or node.outputs[0].is_graph_output())
    ]
    nodes = [computing[index] for index in spread(len(computing), _MOST_STAGES)]
    names = [str(node.name) for node in nodes]
    exact = map(sampled, trace(trial.fp32_graph, names, feeds, False))
    rounded = map(sampled, trace(with_rounding(trial.graph, True), names, feeds, False))
    stages: list[Stage] = []
    expected, extra = [], onnx.ModelProto()
    for node, want, got in zip(nodes, exact, rounded):
        if not np.abs([want, got]).max(initial=0) <= LARGEST:  # it is clipped next, or was never finite
            continue
        output = Tensor(name=f"stage_{len(stages)}", shape=tuple(static_shape(node.outputs[0]) or ()))
        tolerance = _TIMES_THE_ROUNDING * np.abs(got - want).max() + _SHARE_OF_THE_PEAK * np.abs(want).max()
        stages.append(
            Stage(node=str(node.name), operator=node.op_type, output=output, tolerance=max(tolerance, 1e-4))
        )
        expected.append(want)
        extra.graph.node.append(_cast(node.outputs[0], output.name))
        extra.graph.output.append(onnx.helper.make_tensor_value_info(output.name, FP32, output.shape))
    return Stages(form, stages, expected, extra.SerializeToString(deterministic=True))


def _cast(value: ir.Value, name: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Cast", [str(value.name)], [name], f"{name}/Cast", to=int(FP32))
