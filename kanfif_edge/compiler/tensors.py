"""What is known of a graph's tensors before it runs."""

import math
from collections.abc import Sequence

import onnx_ir as ir

Dimensions = Sequence[int | None]

BATCH_AXIS = "batch"
COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_RANDOM = ("Random", "Multinomial", "Bernoulli")


def dimensions(value: ir.Value | None) -> list[int | None]:
    """Some exporters write an unknown size as -1."""
    shape = value.shape if value is not None else None
    return [size if isinstance(size, int) and size >= 0 else None for size in shape or ()]


def element_count(sizes: Dimensions) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def broadcast_dimensions(value: ir.Value, rank: int) -> list[int | None]:
    """With the leading axes of one that broadcasting to that rank adds."""
    return [1] * (rank - len(dimensions(value))) + dimensions(value)


def static_shape(value: ir.Value | None) -> list[int] | None:
    if value is None or value.shape is None:
        return None
    sizes = [size for size in dimensions(value) if size is not None]
    return sizes if len(sizes) == len(value.shape) else None


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def has_subgraph(node: ir.Node) -> bool:
    kinds = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
    return any(attribute.type in kinds for attribute in node.attributes.values())


def is_random(node: ir.Node) -> bool:
    return node.op_type.startswith(_RANDOM)


def mark_folded(model: ir.Model) -> None:
    """Finds the nodes that do not depend on the inputs' values. ATC computes those while it compiles."""
    for node in model.graph.all_nodes():
        if node.op_type in ("Shape", "Size"):
            folded = all(static_shape(value) is not None for value in operands(node))
        else:
            deterministic = not (node.domain or is_random(node) or has_subgraph(node))
            folded = deterministic and all(map(is_constant, operands(node)))
        node.meta["folded"] = folded


def is_folded(node: ir.Node | None) -> bool:
    """Valid after `mark_folded`."""
    return node is not None and node.meta.get("folded", False)


def is_constant(value: ir.Value) -> bool:
    return value.is_initializer() or is_folded(value.producer())
