"""Fixes the batch size, and with it every shape."""

import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common as passes

from kanfif_edge.compiler.passes.editing import tidy


def pin_batch(model: ir.Model, batch: int) -> ir.Model:
    model = model.clone()
    for node in model.graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None
    for value in [*model.graph.inputs, *model.graph.outputs]:
        assert value.shape is not None
        value.shape = ir.Shape([batch, *value.shape[1:]])
    onnxscript.optimizer.optimize(tidy(model))
    for index, node in enumerate(model.graph):
        if "/" not in (node.name or ""):  # made by the optimiser
            layer = next((each.name or "" for each in node.predecessors()), "model").partition("/")[0]
            node.name = f"{layer}/{node.op_type}_at{index}"
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.ClearMetadataAndDocStringPass()(model)
    return tidy(model)
