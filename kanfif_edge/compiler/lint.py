"""Predicts from atc/ what ATC will reject in a graph, or send to the slow AI CPU. It needs no CANN."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from kanfif_edge.ascend.chips import Chip, Operator, Verdict, operator_table
from kanfif_edge.compiler.passes.editing import attribute, constant_of


class Finding(NamedTuple):
    verdict: Verdict
    node: str
    operator: str
    reason: str
    remedy: str

    def __str__(self) -> str:
        outcome = "is rejected" if self.verdict == "rejected" else "falls to the AI CPU"
        return f"{self.node} ({self.operator}) {outcome}: {self.reason}. {self.remedy}."


class _Quantity(NamedTuple):
    measure: Callable[[ir.Node], int]
    remedy: str


def _dimensions(value: ir.Value | None) -> list[int]:
    """Unknown sizes count as 0; they are reported on their own."""
    shape = value.shape if value is not None else None
    return [size if isinstance(size, int) else 0 for size in shape or ()]


def _kernel(node: ir.Node) -> list[int]:
    return list(attribute(node, "kernel_shape") or _dimensions(node.inputs[1])[2:]) or [0]


def _largest(name: str) -> Callable[[ir.Node], int]:
    return lambda node: max(attribute(node, name) or [0])


def _negative_indices(node: ir.Node) -> int:
    indices = constant_of(node.inputs[1])
    return 0 if indices is None else int((indices < 0).sum())


def _computed_bounds(node: ir.Node) -> int:
    return sum(bound is not None and constant_of(bound) is None for bound in node.inputs[1:])


_IN_STAGES = "Do it in two smaller stages, or as a product with a constant matrix"
_QUANTITIES = {
    "stride": _Quantity(_largest("strides"), _IN_STAGES),
    "kernel side": _Quantity(lambda node: max(_kernel(node)), _IN_STAGES),
    "kernel area": _Quantity(lambda node: math.prod(_kernel(node)), _IN_STAGES),
    "padding": _Quantity(_largest("pads"), "Pad in a separate operator"),
    "dilation": _Quantity(_largest("dilations"), "Use a smaller dilation"),
    "input width": _Quantity(lambda node: [0, *_dimensions(node.inputs[0])][-1], "Cut the input into tiles"),
    "rank": _Quantity(lambda node: max(len(_dimensions(each)) for each in node.inputs), "Merge leading axes"),
    "input count": _Quantity(lambda node: len(node.inputs), "Concatenate in groups"),
    "output count": _Quantity(lambda node: len(node.outputs), "Do not ask for indices"),
    "negative index count": _Quantity(_negative_indices, "Count indices from the front"),
    "computed bound count": _Quantity(_computed_bounds, "Make the bounds constants"),
}


def lint(model: ir.Model, chip: Chip) -> list[Finding]:
    """`model` should have had its shapes inferred."""
    findings = list(_graph_findings(model))
    opset = model.opset_imports.get("", 0)
    for index, node in enumerate(model.graph):
        for verdict, reason, remedy in _node_findings(node, opset, chip):
            findings.append(Finding(verdict, node.name or f"node {index}", node.op_type, reason, remedy))
    return findings


def _graph_findings(model: ir.Model) -> Iterator[Finding]:
    if len(model.opset_imports) != 1:
        reason = f"it has {len(model.opset_imports)} opset imports, and older releases take 1 (E16005)"
        yield Finding("rejected", "the model", "opset_import", reason, "Keep only the ai.onnx import")
    for value in model.graph.inputs:
        if not value.is_initializer() and (value.shape is None or 0 in _dimensions(value)):
            reason = f"its shape is {value.shape}, and every size must be fixed and positive"
            yield Finding("rejected", str(value.name), "input", reason, "Export with static shapes")


def _node_findings(node: ir.Node, opset: int, chip: Chip) -> Iterator[tuple[Verdict, str, str]]:
    table = operator_table()
    operator: Operator | None = None if node.domain else table.operators.get(node.op_type)
    if operator is None:
        yield "rejected", "ATC has no known parser for it (E19010)", "Replace that layer"
        return
    first, last = operator.opsets
    if not first <= opset <= last:
        reason = f"the opset is {opset}, and its parser takes {first} to {last} (E19010)"
        yield "rejected", reason, "Export at one of those, or replace that layer"
    if chip.family in operator.ai_cpu:
        yield "ai_cpu", f"the {chip.soc} has no AI Core kernel for it", "Replace that layer"
    for value in node.outputs:
        if value.dtype == ir.DataType.DOUBLE:
            yield "ai_cpu", f"{value.name} is float64, and the AI Core takes at most 32 bits", "Use float32"
        if len(_dimensions(value)) > table.max_rank:
            yield (
                "rejected",
                f"{value.name} has rank {len(_dimensions(value))}, over {table.max_rank}",
                "Merge axes",
            )
    for limit in operator.limits:
        quantity = _QUANTITIES[limit.quantity]
        measured = quantity.measure(node)
        if measured > limit.max:
            yield (
                limit.verdict,
                f"its {limit.quantity} is {measured}, over the limit of {limit.max}",
                quantity.remedy,
            )
