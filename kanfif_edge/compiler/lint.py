"""Predicts from atc/ what ATC will reject in a graph, or send to the slow AI CPU. It needs no CANN."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from kanfif_edge.ascend.chips import Chip, Operator, Verdict, operator_table
from kanfif_edge.compiler.quantities import QUANTITIES, holds_topk_indices, mark_origins
from kanfif_edge.compiler.tensors import dimensions, is_folded, mark_folded, operands, static_shape

OUTCOMES = {
    "rejected": "is rejected",
    "ai_cpu": "falls to the AI CPU",
    "doubtful": "may fail or give other results",
}
INVALID = "invalid"  # a node's `meta` has this key, and the reason, if it breaks ONNX's own rules

_WIDE_TYPES = (ir.DataType.DOUBLE, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)
_OF_ONE_TYPE = {
    *("Add", "Concat", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"),
    *("Mod", "Mul", "Sub", "Where"),
}
_REPLACE = "Replace that layer with one built from operators in atc/operators.toml"

_Fault = tuple[Verdict, str, str]


class Finding(NamedTuple):
    verdict: Verdict
    node: str
    operator: str
    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.node} ({self.operator}) {OUTCOMES[self.verdict]}: {self.reason}. {self.remedy}."


def lint(model: ir.Model, chip: Chip) -> list[Finding]:
    """`model` should have had its shapes inferred."""
    return [*lint_signature(model), *lint_nodes(model, chip)]


def lint_signature(model: ir.Model) -> Iterator[Finding]:
    if len(model.opset_imports) != 1:
        reason = f"it has {len(model.opset_imports)} opset imports, and older releases take 1 (E16005)"
        yield Finding("rejected", "the model", "opset_import", reason, "Keep only the ai.onnx import")
    for value in model.graph.inputs:
        shape = static_shape(value)
        if not value.is_initializer() and (shape is None or 0 in shape):
            declared = "unknown" if value.shape is None else value.shape
            reason = f"its shape is {declared}, and every size must be fixed and positive"
            remedy = "Fix the sizes with --input-shape NAME:1,3,224,224 here, and --input_shape in ATC"
            yield Finding("rejected", str(value.name), "input", reason, remedy)


def lint_nodes(model: ir.Model, chip: Chip) -> Iterator[Finding]:
    mark_folded(model)
    mark_origins(model)
    for index, node in enumerate(model.graph.all_nodes()):
        for verdict, reason, remedy in _faults(node, model, chip):
            yield Finding(verdict, node.name or f"node {index}", node.op_type, reason, remedy)


def _faults(node: ir.Node, model: ir.Model, chip: Chip) -> Iterator[_Fault]:
    from_torch_npu = node.domain == "npu" and node.op_type.startswith("NPU")
    operator = None if node.domain and not from_torch_npu else operator_table().operators.get(node.op_type)
    if operator is None:
        where = f" in the domain {node.domain}" if node.domain else ""
        remedy = "Expand it with onnx.inliner" if node.op_identifier() in model.functions else _REPLACE
        yield "rejected", f"ATC has no known parser for it{where} (E19010)", remedy
        return
    (first, last), opset = operator.opsets, model.opset_imports.get("", 0)
    if not (from_torch_npu or first <= opset <= last):
        reason = f"the opset is {opset}, and its parser takes {first} to {last} (E19010)"
        yield "rejected", reason, "Export at an opset that the parser takes; 11 is the safest"
    if INVALID in node.meta:
        yield "rejected", f"it is not valid ONNX ({node.meta[INVALID]})", "Export the model again"
    elif not is_folded(node):
        yield from _kernel_faults(node, operator, chip)
        yield from _limit_faults(node, operator)


def _kernel_faults(node: ir.Node, operator: Operator, chip: Chip) -> Iterator[_Fault]:
    if operator.doubt:
        yield "doubtful", operator.doubt, _REPLACE
    if chip.family in operator.ai_cpu:
        yield "ai_cpu", f"the {chip.family} has no AI Core kernel for it", _REPLACE
    values = [*operands(node), *node.outputs]
    wide = next((value for value in values if value.dtype in _WIDE_TYPES), None)
    if wide is not None:
        yield "ai_cpu", f"{wide.name} is {wide.dtype}, and the AI Core's widest real is FLOAT", "Use float32"
    # Where's first input is its condition; later inputs of others are axes or shapes, always INT64.
    data = operands(node)[-1:] if node.op_type == "Where" else operands(node)[:1]
    if not operator.runs_in_int64(chip) and any(value.dtype == ir.DataType.INT64 for value in data):
        yield "ai_cpu", f"its input is INT64, for which the {chip.family} has no kernel", "Cast to int32"
    peers = operands(node)[-2:] if node.op_type == "Where" else operands(node)
    kinds = {holds_topk_indices(value) for value in peers if value.dtype == ir.DataType.INT64}
    if node.op_type in _OF_ONE_TYPE and len(kinds) > 1:
        reason = "it mixes INT64 with TopK's indices, which CANN gives as INT32 (E89999)"
        yield "doubtful", reason, "Put a Cast to INT64 after the TopK"
    rank, most = max((len(dimensions(value)) for value in values), default=0), operator_table().max_rank
    if rank > most:
        yield "rejected", f"it has a tensor of rank {rank}, over the limit of {most}", "Merge axes"


def _limit_faults(node: ir.Node, operator: Operator) -> Iterator[_Fault]:
    for limit in operator.limits:
        quantity = QUANTITIES[limit.quantity]
        measured = quantity.measure(node)
        if measured > limit.max:
            reason = f"its {limit.quantity} is {measured:.10g}, over the limit of {limit.max}"
            yield limit.verdict, reason, quantity.remedy
