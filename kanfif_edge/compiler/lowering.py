"""From a trained model to an FP32 graph for one target: rewrites, the export, then each pass."""

import logging
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import onnx
import onnx_ir as ir
from torch import nn

from kanfif_edge.compiler.export import export
from kanfif_edge.compiler.passes import CPU_PASSES, NPU_PASSES, OPTIMISATIONS, RESPANNING
from kanfif_edge.compiler.passes.editing import DECLINED
from kanfif_edge.compiler.rewrites import rewrite
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.compiler.sources.graph_file import GraphSource
from kanfif_edge.errors import CheckError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.copies import copied

log = logging.getLogger(__name__)

Check = Callable[[str, ir.Model], None]

# A model is lowered several times, and each reason is worth saying once.
_said: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


def lower(
    trained: TrainedModel, target: Target, feeds: Sequence[np.ndarray], batch: int | None, check: Check
) -> ir.Model:
    """The graph takes `batch` samples, or any number; InputError says that the model is tied to one size.

    `check` is given the stage's name and the graph, after the export and after each pass that changed it.
    """
    if isinstance(trained.module, GraphSource):
        graph = trained.module.graph(trained.task, batch)
    elif target.rewritten:
        module = trained.module if trained.lowerable is None else trained.lowerable
        graph = export(rewrite(module, target), trained.task, feeds, batch)
    else:
        graph = export(copied(trained.module).requires_grad_(False), trained.task, feeds, batch)
    check("the export", graph)
    said = _said.setdefault(trained.module, set())
    for name, run in (NPU_PASSES if target.npu else CPU_PASSES).items():
        if (name in OPTIMISATIONS and not target.rewritten) or (name == RESPANNING and not target.respanned):
            continue
        before, graph = graph, run(graph)
        for node in graph.graph:
            reason = node.meta.pop(DECLINED, None)
            if reason and reason not in said:
                said.add(reason)
                log.warning("%s is left as it stands: %s.", node.name, reason)
        if graph is not before:
            _require_valid(name, graph)
            check(f"the pass {name}", graph)
    return graph


def _require_valid(name: str, graph: ir.Model) -> None:
    try:
        onnx.checker.check_model(ir.to_proto(graph))
    except onnx.checker.ValidationError as error:
        raise CheckError(
            f"The pass {name} made a graph that is not valid ONNX: {error}. This is a fault in "
            "kanfif-edge, and not in the model. Please report it."
        ) from error
