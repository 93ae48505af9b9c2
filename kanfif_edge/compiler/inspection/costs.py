"""Counts a graph's operators, multiply-accumulates and bytes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from kanfif_edge.compiler.lint import INVALID
from kanfif_edge.compiler.passes.editing import attribute
from kanfif_edge.compiler.tensors import is_folded, mark_folded, operands, static_shape

NOT_OPERATORS = ("Constant", "Identity")
SELECTIONS = ("Gather", "Slice")  # read only what they write
VIEWS = ("Dropout", "Flatten", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze")


@dataclass
class Cost:
    count: int = 0
    macs: int = 0
    bytes: int = 0  # read and written, if nothing were fused or padded
    unsized: int = 0  # nodes left out of `macs` and `bytes`, since a shape is unknown


def costs_by_operator(model: ir.Model) -> dict[str, Cost]:
    """A subgraph's nodes count once, however often they run."""
    mark_folded(model)
    costs: dict[str, Cost] = {}
    for node in model.graph.all_nodes():
        if node.op_type in NOT_OPERATORS:
            continue
        cost = costs.setdefault(node.op_type, Cost())
        cost.count += 1
        if is_folded(node) or node.op_type in VIEWS:
            continue
        if not is_sized(node):
            cost.unsized += 1
        elif node.op_type in SELECTIONS:
            cost.bytes += 2 * total_bytes(node.outputs)
        else:
            cost.macs += macs(node)
            cost.bytes += total_bytes(set(_tensors(node)))
    return dict(sorted(costs.items(), key=lambda item: (-item[1].macs, -item[1].count, item[0])))


def is_sized(node: ir.Node) -> bool:
    return INVALID not in node.meta and all(_bytes(value) is not None for value in _tensors(node))


def _tensors(node: ir.Node) -> list[ir.Value]:
    return [*operands(node), *(value for value in node.outputs if value.name)]


def weight_bytes(model: ir.Model) -> int:
    stored = [value for graph in model.graphs() for value in graph.initializers.values()]
    inline = [
        value for node in model.graph.all_nodes() if node.op_type == "Constant" for value in node.outputs
    ]
    return total_bytes([*stored, *inline])


def total_bytes(values: Iterable[ir.Value]) -> int:
    return sum(_bytes(value) or 0 for value in values)


def _bytes(value: ir.Value) -> int | None:
    shape = static_shape(value)
    if shape is None or value.dtype in (None, ir.DataType.STRING, ir.DataType.UNDEFINED):
        return None
    assert value.dtype is not None
    return math.prod(shape) * value.dtype.bitwidth // 8


def macs(node: ir.Node) -> int:
    """Those of products and convolutions; element-wise work shows in the bytes."""
    shapes = [static_shape(value) or [] for value in operands(node)]
    if node.domain or len(shapes) < 2 or not node.outputs:
        return 0
    first, second, outputs = shapes[0], shapes[1], math.prod(static_shape(node.outputs[0]) or [])
    match node.op_type:
        case "Conv":
            return outputs * math.prod(second[1:])
        case "ConvTranspose":
            return math.prod(first) * math.prod(second[1:])
        case "MatMul":
            return outputs * math.prod(first[-1:])
        case "Gemm":
            return outputs * math.prod(first[:1] if attribute(node, "transA") else first[-1:])
        case "LSTM" | "GRU" | "RNN":
            return math.prod(first[:2]) * sum(map(math.prod, shapes[1:3]))
        case "Einsum":
            return outputs * _summed_size(str(attribute(node, "equation")), shapes)
    return 0


def _summed_size(equation: str, shapes: list[list[int]]) -> int:
    left, arrow, right = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(left.split(","), shapes):
        before, _, after = term.partition("...")
        sizes.update([*zip(before, shape), *zip(reversed(after), reversed(shape))])
    summed = [label for label in sizes if (label not in right if arrow else left.count(label) > 1)]
    return math.prod(sizes[label] for label in summed)
