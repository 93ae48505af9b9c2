"""Predicts the kernels that ATC makes of a graph: fused, padded to 16, and with its layout changes."""

import math
from collections.abc import Iterable

import onnx_ir as ir

from kanfif_edge.ascend.estimate import Kernel
from kanfif_edge.compiler.inspection.costs import NOT_OPERATORS, SELECTIONS, VIEWS, is_sized, macs
from kanfif_edge.compiler.passes.editing import attribute
from kanfif_edge.compiler.tensors import is_constant, is_folded, mark_folded, operands, static_shape

_BLOCK = 16  # the matrix unit's side
_BYTES = 2  # ATC computes in FP16 unless told otherwise
_PLAIN, _IMAGE, _MATRIX = "ND", "NC1HWC0", "FRACTAL_NZ"
_WINDOWS = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "LpPool"}
_ON_IMAGES = {"Conv", "ConvTranspose", "Resize", "Upsample", *_WINDOWS}
_ON_MATRICES = {"MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN"}
# The vector instructions for each element: a rough count, of one for arithmetic and several for a series.
_ELEMENTWISE = {
    **dict.fromkeys(("Abs", "Add", "And", "Cast", "Ceil", "Equal", "Floor", "Greater", "Less", "Max"), 1),
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual", "Min", "Mul", "Neg", "Not", "Or", "Relu", "Sub"), 1),
    **dict.fromkeys(("BatchNormalization", "Clip", "LeakyRelu", "PRelu", "Sign", "Sum", "Where"), 2),
    **dict.fromkeys(("Div", "Exp", "HardSigmoid", "HardSwish", "Log", "Reciprocal", "Sqrt"), 4),
    **dict.fromkeys(("Cos", "Elu", "Erf", "Mish", "Pow", "Sigmoid", "Sin", "Softplus", "Tanh"), 8),
}


def predict_kernels(model: ir.Model) -> list[Kernel]:
    """`model` should have had its shapes inferred. Nodes of unknown shape are left out."""
    mark_folded(model)
    plan = _Plan()
    for value in model.graph.inputs:
        if not value.is_initializer():
            plan.cast(value)
    for node in model.graph.all_nodes():
        if not is_folded(node) and is_sized(node):
            plan.add(node)
    for value in model.graph.outputs:
        plan.arrange(value, _PLAIN)
        plan.cast(value)
    return plan.kernels


class _Plan:
    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self._layouts: dict[ir.Value, list[str]] = {}  # those in which each value exists, its own first
        self._open: dict[ir.Value, Kernel] = {}  # results that element-wise work can still be fused onto

    def cast(self, value: ir.Value) -> None:
        if value.dtype == ir.DataType.FLOAT:
            self.kernels.append(Kernel(str(value.name), "Cast", (4 + _BYTES) * _size(value, _PLAIN)))

    def arrange(self, value: ir.Value, layout: str) -> None:
        held = self._layouts.setdefault(value, [_PLAIN])
        if layout not in held:
            size = _size(value, held[0]) + _size(value, layout)
            self.kernels.append(Kernel(str(value.name), "TransData", _BYTES * size))
            held.append(layout)

    def add(self, node: ir.Node) -> None:
        data = [value for value in operands(node) if not is_constant(value)]
        layout = self._layout_for(node, data)
        # A smaller operand of element-wise work is broadcast from wherever it lies.
        for value in data:
            if node.op_type not in _ELEMENTWISE or static_shape(value) == static_shape(node.outputs[0]):
                self.arrange(value, layout)
        self._layouts.update({value: [layout] for value in node.outputs})
        if node.op_type in VIEWS or _changes_nothing(node) or _is_written_in_place(node, layout):
            return
        written = _bytes(node.outputs, layout)
        read = written if node.op_type in SELECTIONS else _bytes(data, layout)
        weights = 0 if node.op_type in SELECTIONS else _bytes(filter(is_constant, operands(node)), _PLAIN)
        kernel = Kernel(node.name or node.op_type, node.op_type, read + written + weights, _padded_macs(node))
        kernel.vector_steps = _steps(node) * written // _BYTES
        host = self._fused_onto(node, data)
        if host is None:
            self.kernels.append(kernel)
        else:
            added, kernel = kernel, self._open[host]
            kernel.bytes += added.bytes - 2 * _bytes([host], layout)
            kernel.vector_steps += added.vector_steps
        if kernel.macs or node.op_type in _ELEMENTWISE:
            self._open[node.outputs[0]] = kernel

    def _layout_for(self, node: ir.Node, data: list[ir.Value]) -> str:
        if node.op_type in _ON_IMAGES:
            return _IMAGE
        if node.op_type in _ON_MATRICES:
            return _MATRIX
        largest = max(data, key=lambda value: _size(value, _PLAIN), default=None)
        held = self._layouts.get(largest, [_PLAIN])[0] if largest else _PLAIN
        keeps = node.op_type in _ELEMENTWISE or node.op_type in NOT_OPERATORS
        return held if keeps or (held == _IMAGE and _keeps_channel_blocks(node, data)) else _PLAIN

    def _fused_onto(self, node: ir.Node, data: list[ir.Value]) -> ir.Value | None:
        def fits(value: ir.Value) -> bool:
            alone = len(value.consumers()) == 1 and not value.is_graph_output()
            return value in self._open and alone and static_shape(value) == static_shape(node.outputs[0])

        return next(filter(fits, data), None) if node.op_type in _ELEMENTWISE else None


def _changes_nothing(node: ir.Node) -> bool:
    """Every real number is FP16 here, and the casts at the graph's ends are counted apart."""
    types = [value.dtype for value in (*operands(node), *node.outputs)]
    reals = node.op_type == "Cast" and all(each and each.is_floating_point() for each in types)
    return reals or node.op_type in NOT_OPERATORS


def _is_written_in_place(node: ir.Node, layout: str) -> bool:
    """One image's blocks of channels lie end to end, so a real .om has no kernel to join them."""
    joins_channels = node.op_type == "Concat" and layout == _IMAGE and attribute(node, "axis") in (1, -3)
    return joins_channels and (static_shape(node.outputs[0]) or [])[:1] == [1]


def _keeps_channel_blocks(node: ir.Node, data: list[ir.Value]) -> bool:
    shapes = [static_shape(value) or [] for value in (*data, *node.outputs)]
    if node.op_type not in ("Concat", "Pad", "ReduceMean", "Slice", "Split") or {*map(len, shapes)} != {4}:
        return False
    channels = {shape[1] for shape in shapes}
    return len(channels) == 1 or not any(count % _BLOCK for count in channels)


def _padded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _size(value: ir.Value, layout: str) -> int:
    shape = static_shape(value) or []
    axes = {_PLAIN: (), _IMAGE: (1,), _MATRIX: (len(shape) - 2, len(shape) - 1)}[layout]
    return math.prod(_padded(size) if axis in axes else size for axis, size in enumerate(shape))


def _bytes(values: Iterable[ir.Value], layout: str) -> int:
    return _BYTES * sum(_size(value, layout) for value in set(values) if value.name)


def _steps(node: ir.Node) -> int:
    return math.prod(attribute(node, "kernel_shape") or [_ELEMENTWISE.get(node.op_type, 1)]) * (
        not macs(node)
    )


def _padded_macs(node: ir.Node) -> int:
    """Those that the matrix unit performs, with each side of a product rounded up to its blocks."""
    exact = macs(node)
    if not exact or node.op_type not in ("Conv", "MatMul", "Gemm"):
        return exact
    output = static_shape(node.outputs[0]) or []
    summed = exact // math.prod(output)
    if node.op_type == "Conv":
        _, channels, *window = static_shape(node.inputs[1]) or [1, 1]
        summed = _padded(channels) * math.prod(window)
        return summed * _size(node.outputs[0], _IMAGE)
    return _padded(summed) * _size(node.outputs[0], _MATRIX)
