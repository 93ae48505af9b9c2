"""What passes share: adding nodes, and tidying up afterwards."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

DECLINED = "declined"  # a node's `meta` has this key, and the reason, if a rule left it as it stands


class Emitter:
    """Adds nodes just before `node`, or just after it, named after it."""

    def __init__(self, node: ir.Node, after: bool = False, tag: str = "") -> None:
        assert node.graph is not None
        self._graph, self._node, self._after, self._tag = node.graph, node, after, tag
        self._last, self._count = node, 0

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Inputs that are not values become constants; plain numbers and lists become float32."""
        values = [each if isinstance(each, ir.Value) else self.constant(each) for each in inputs]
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

    def _fresh(self, kind: str) -> str:
        self._count += 1
        return f"{self._node.name}/{self._tag}{kind}_{self._count}"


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
    return passes.ShapeInferencePass(data_prop=False)(model).model
