"""Learns a graph's shapes and constants by running it, where ONNX's own inference gives up."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from kanfif_edge.compiler.tensors import dimensions, has_subgraph, is_random, operands
from kanfif_edge.runtime.onnx_runner import open_session


class Probe(NamedTuple):
    shapes: dict[ir.Value, tuple[int, ...]]
    fixed: dict[ir.Value, np.ndarray]  # the tensors that do not depend on the inputs' values


def probe(model: ir.Model, batch: int) -> Probe:
    """Runs `model` on zeros. `batch` is the size of any axis that its inputs leave open."""
    graph = model.graph
    fixed = {value: value.const_value.numpy() for value in graph.initializers.values() if value.const_value}
    known: list[ir.Value] = []
    varying: list[ir.Value] = list(graph.inputs)
    settled = set(fixed)
    for node in graph:
        is_fixed = node.op_type in ("Shape", "Size") or (
            settled.issuperset(operands(node)) and not has_subgraph(node) and not is_random(node)
        )
        settled.update(node.outputs if is_fixed else ())
        tensors = [each for each in node.outputs if each.name and not isinstance(each.type, ir.SequenceType)]
        (known if is_fixed else varying).extend(tensors)
    proto = ir.to_proto(model)
    proto.graph.ClearField("output")
    proto.graph.ClearField("value_info")
    proto.graph.node.extend(
        onnx.helper.make_node("Shape", [str(each.name)], [f"{each.name}?"]) for each in varying
    )
    names = [*(str(each.name) for each in known), *(f"{each.name}?" for each in varying)]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feeds = {
        value.name: np.zeros([size or batch for size in dimensions(value)], value.dtype.numpy())
        for value in graph.inputs
        if value.dtype
    }
    results = evaluator(proto)(names, feeds)
    fixed.update(zip(known, results))
    shapes = {value: tuple(shape.tolist()) for value, shape in zip(varying, results[len(known) :])}
    return Probe(shapes | {value: array.shape for value, array in fixed.items()}, fixed)


def evaluator(
    proto: onnx.ModelProto,
) -> Callable[[Sequence[Any] | None, Mapping[Any, np.ndarray]], list[Any]]:
    """Runs a graph as it is written, for the outputs of these names. Failures are not printed."""
    session, silent = open_session(proto.SerializeToString(), 1, optimise=False), onnxruntime.RunOptions()
    silent.log_severity_level = 4
    return lambda names, feeds: session.run(names, feeds, silent)


def tensors_in(model: ir.Model, values: Sequence[ir.Value], feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
    proto = ir.to_proto(model)
    proto.graph.ClearField("output")
    proto.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    return evaluator(proto)(None, {value.name: feed for value, feed in zip(model.graph.inputs, feeds)})


def function_of(
    x: ir.Value, nodes: Sequence[ir.Node], outputs: Iterable[ir.Value], fixed: Mapping[ir.Value, np.ndarray]
) -> Callable[[np.ndarray, ir.Value], np.ndarray]:
    """Runs `nodes`, which read only `x`, each other and `fixed`, and gives one of `outputs`."""
    assert x.graph is not None
    constants = {value.name: fixed[value] for node in nodes for value in operands(node) if value in fixed}
    graph = onnx.helper.make_graph(
        [ir.to_proto(node) for node in nodes],
        "part",
        [onnx.helper.make_tensor_value_info(str(x.name), onnx.TensorProto.FLOAT, None)],
        [onnx.ValueInfoProto(name=value.name) for value in outputs],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opset = onnx.helper.make_opsetid("", x.graph.opset_imports[""])
    proto = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8)
    run = evaluator(proto)
    return lambda array, output: run([output.name], {x.name: array})[0]
