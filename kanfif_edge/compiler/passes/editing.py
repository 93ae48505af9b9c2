"""What passes share: applying rules to nodes, adding nodes, and tidying up afterwards."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from kanfif_edge.compiler.tensors import Dimensions, dimensions
from kanfif_edge.nets.declined import Declined

VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")  # the same elements, in the same order
DECLINED = "declined"  # a node's `meta` has this key, and the reason, if a rule left it as it stands


class Emitter:
    """Adds nodes just before `node`, or just after it, named after it."""

    def __init__(self, node: ir.Node, after: bool = False, tag: str = "") -> None:
        assert node.graph is not None
        self._graph, self._node, self._after, self._tag = node.graph, node, after, tag
        self._last, self._count = node, 0

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Inputs that are not values become constants; plain numbers and lists become float32."""
        values = [each if isinstance(each, ir.Value | None) else self.constant(each) for each in inputs]
        added = ir.node(op_type, values, attributes, name=self._fresh(op_type))
        added.outputs[0].name = f"{added.name}_out"
        if self._after:
            self._graph.insert_after(self._last, added)
        else:
            self._graph.insert_before(self._node, added)
        self._last = added
        return added.outputs[0]

    def constant(self, array: Any) -> ir.Value:
        array = array if isinstance(array, np.ndarray) else np.array(array, np.float32)
        return add_constant(self._graph, self._fresh("constant"), array)

    def reshaped(self, value: ir.Value, sizes: Dimensions) -> ir.Value:
        """One of `sizes` may be None: that which grows with the batch."""
        if list(sizes).count(None) > 1:
            raise Declined("more than one of its sizes depends on the batch")
        value = unviewed(value)
        shape = np.array([-1 if size is None else size for size in sizes], np.int64)
        if (array := constant_of(value)) is not None:
            return self.constant(array.reshape(shape))
        if value.shape is not None and dimensions(value) == list(sizes):
            return value
        return self("Reshape", value, shape)

    def transposed(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        if list(order) == sorted(order):
            return value
        array = constant_of(value)
        return (
            self("Transpose", value, perm=list(order))
            if array is None
            else self.constant(array.transpose(order))
        )

    def sliced(self, value: ir.Value, axis: int, start: int, stop: int) -> ir.Value:
        return self("Slice", value, *(np.array([each], np.int64) for each in (start, stop, axis)))

    def _fresh(self, kind: str) -> str:
        self._count += 1
        name = f"{self._node.name}/{self._tag}{kind}_{self._count}"
        return self._fresh(kind) if name in self._graph.initializers else name


# Gives the value that replaces the node's first output, or None if the node stays. May raise Declined.
Rule = Callable[[ir.Node, Emitter], ir.Value | None]


def apply_rules(model: ir.Model, rules: Mapping[str, Rule], tag: str) -> ir.Model:
    """A pass that gives each node, in order, to the rule for its operator. `tag` marks new nodes' names."""
    if not any(node.op_type in rules for node in model.graph):
        return model
    edited, changed = model.clone(), False
    for original, node in zip(model.graph, list(edited.graph)):
        if node.op_type not in rules:
            continue
        emit = Emitter(node, tag=f"{tag}_")
        try:
            replacement = rules[node.op_type](node, emit)
        except Declined as reason:
            node.meta[DECLINED] = original.meta[DECLINED] = str(reason)
            continue
        if replacement is not None:
            substitute(node.outputs[0], replacement, emit)
            changed = True
    return tidy(edited) if changed else model


def substitute(old: ir.Value, new: ir.Value, emit: Emitter) -> None:
    """Like `redirect` for every use, where `new` may be a value that the graph had already."""
    if new is old:
        return
    is_old = new.shape is not None
    if is_old and not old.is_graph_output():
        old.replace_all_uses_with(new)
    else:
        redirect(old, emit("Identity", new) if is_old else new, old.uses())


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of those operators."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def optional_constant(node: ir.Node, index: int) -> np.ndarray | None:
    return constant_of(node.inputs[index]) if index < len(node.inputs) else None


def unviewed(value: ir.Value) -> ir.Value:
    """`value` as it was before any change of shape."""
    while node := made_by(value, *VIEWS):
        value = operand(node)
    return value


def add_constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    tensor = ir.tensor(array.copy(order="C"), name=name)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: each.value for name, each in node.attributes.items()}


def bounds_within_one(value: ir.Value) -> tuple[float, float] | None:
    """The least and the greatest of `value`, if the operator that makes it keeps it within -1..1."""
    if made_by(value, "Tanh", "Sigmoid", "Sin", "Cos", "Softsign"):
        return (0 if made_by(value, "Sigmoid") else -1), 1
    clip = made_by(value, "Clip")
    low, high = (optional_constant(clip, index) if clip else None for index in (1, 2))
    return None if low is None or high is None or low < -1 or high > 1 else (low.item(), high.item())


def retype(value: ir.Value, dtype: ir.DataType) -> None:
    """Setting `value.dtype` would also change every clone, since clones share their type objects."""
    value.type = ir.TensorType(dtype)


def redirect(old: ir.Value, new: ir.Value, uses: Any) -> None:
    """Makes `uses`, and the graph's outputs, read `new`. An output keeps its name."""
    new.shape, new.type = old.shape, old.type
    for user, index in uses:
        user.replace_input_with(index, new)
    if old.is_graph_output():
        assert old.graph is not None
        old.graph.outputs[old.graph.outputs.index(old)] = new
        old.name, new.name = new.name, old.name
        retype(new, ir.DataType.FLOAT)


def tidy(model: ir.Model) -> ir.Model:
    """Drops what is unused, and works out every tensor's type and shape."""
    passes.RemoveUnusedNodesPass()(model)
    # Not strictly: ONNX infers a wrong shape for an Einsum that broadcasts, where the exporter knew better.
    return passes.ShapeInferencePass(strict_mode=False, data_prop=False)(model).model
