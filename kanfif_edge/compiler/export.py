"""A rewritten module as an FP32 ONNX graph, named after its layers and free of local paths."""

import ast
import logging
import re
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import nn
from torch.export import ExportedProgram

from kanfif_edge.compiler.exportable import with_complex_in_parts, with_constants_read
from kanfif_edge.compiler.passes.editing import Emitter, redirect, tidy
from kanfif_edge.compiler.passes.explicit import make_explicit
from kanfif_edge.compiler.tensors import BATCH_AXIS, dimensions
from kanfif_edge.errors import InputError, KanfifError
from kanfif_edge.tasks.base import Task

# The newest that onnxruntime 1.14.1, the last release for Python 3.7, loads.
OPSET = 18
IR_VERSION = 8


def export(module: nn.Module, task: Task, feeds: Sequence[np.ndarray], batch: int | None = None) -> ir.Model:
    """The graph takes `batch` samples, or any number."""
    # torch.export would take an example's size of 1 for a constant.
    examples = tuple(torch.from_numpy(feed[np.arange(batch or 2) % len(feed)]) for feed in feeds)
    with quietly(), _naming_the_failing_layer(module) as forget_layers:
        try:
            model = to_onnx(
                _traced(module, examples, batch), list(task.graph_inputs), list(task.graph_outputs)
            )
        except Exception:  # seldom needed, and it costs a run
            forget_layers()
            with with_constants_read(module, examples):
                program = _traced(module, examples, batch)
            model = to_onnx(program, list(task.graph_inputs), list(task.graph_outputs))
    return finish(model, task, batch)


def _traced(module: nn.Module, examples: tuple[torch.Tensor, ...], batch: int | None) -> ExportedProgram:
    axis = torch.export.Dim.STATIC if batch else torch.export.Dim(BATCH_AXIS)
    shapes = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: axis}
    return torch.export.export(
        module, examples, dynamic_shapes=shapes.dynamic_shapes(module, examples), strict=False
    )


def to_onnx(program: ExportedProgram, inputs: list[str], outputs: list[str] | None) -> ir.Model:
    with quietly():
        exported = torch.onnx.export(
            with_complex_in_parts(program),
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSET,
            verbose=False,
        )
    assert exported is not None
    return exported.model


def finish(model: ir.Model, task: Task, batch: int | None) -> ir.Model:
    """Brings a graph of our opset, with the task's inputs and outputs, into the form that passes expect."""
    model.ir_version = IR_VERSION
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _name_after_layers(model.graph)
    make_explicit(model.graph)
    _declare_shapes(model.graph, task, batch)
    passes.ClearMetadataAndDocStringPass()(model)
    model.metadata_props.clear()
    for value in [*model.graph.inputs, *model.graph.initializers.values()]:
        value.metadata_props.clear()
    return tidy(model)


def _declare_shapes(graph: ir.Graph, task: Task, batch: int | None) -> None:
    for index, (value, shape) in enumerate(zip(list(graph.outputs), task.graph_outputs.values())):
        producer = value.producer()
        if producer is not None and len(dimensions(value)) == len(shape):  # squeeze() took a batch of 1
            emit = Emitter(producer, after=True, tag=f"batch{index}_")
            redirect(value, emit("Reshape", value, np.array([1, *shape], np.int64)), ())
    declared = [*task.graph_inputs.values(), *task.graph_outputs.values()]
    for value, shape in zip([*graph.inputs, *graph.outputs], declared):
        value.shape = ir.Shape([batch or BATCH_AXIS, *shape])


def _name_after_layers(graph: ir.Graph) -> None:
    """Names such as `decoder.features/Clip_0` let a message say where in the model a node is."""
    counts: Counter[str] = Counter()
    layer = "model"
    for node in graph:
        scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes")
        # A node that the optimiser made belongs with the one before it.
        if scopes or (node.name or "").startswith("/"):  # as PyTorch's older exporter names nodes
            path = (
                ["", *ast.literal_eval(scopes)][-2] if scopes else ".".join(str(node.name).split("/")[1:-1])
            )
            layer = re.sub(r"[^\w.]", "_", path, flags=re.ASCII) or "model"
        stem = f"{layer}/{node.op_type}"
        node.name = f"{stem}_{counts[stem]}"
        counts[stem] += 1
        for index, value in enumerate(node.outputs):
            value.metadata_props.clear()
            if not value.is_graph_output() and (value.name or value.uses()):
                value.name = f"{node.name}_out{index or ''}"


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter reports on its own internals, which users can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


@contextmanager
def _naming_the_failing_layer(module: nn.Module) -> Iterator[Callable[[], None]]:
    """Gives a function to call before a second attempt."""
    running: list[str] = []

    def leave(*_: object) -> None:
        running.pop()

    hooks = []
    for name, layer in module.named_modules():
        hooks.append(layer.register_forward_pre_hook(lambda *_, name=name: running.append(name)))
        hooks.append(layer.register_forward_hook(leave))
    try:
        yield running.clear
    except Exception as error:  # users' code, and the exporter, can raise anything
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, KanfifError):
            cause = cause.__cause__
        name = next(filter(None, reversed([*running, *_layers_in_translation(cause)])), "")
        where = f"The layer {name}" if name else "The model"
        reason = str(cause).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(
            f"{where} cannot be lowered to a static graph: {reason}. Replace it with layers built from "
            "common operators, with no branch on the data."
        ) from error
    finally:
        for hook in hooks:
            hook.remove()


def _layers_in_translation(error: BaseException) -> list[str]:
    """An operator with no ONNX form fails after tracing, and only the exporter's frames know its layer."""
    nodes = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    stacks = [node.meta.get("nn_module_stack", {}) for node in nodes if isinstance(node, torch.fx.Node)]
    return [name for stack in stacks for name, _ in stack.values()]
