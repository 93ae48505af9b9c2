"""Reads anyone's ONNX file."""

from pathlib import Path

import onnx
import onnx_ir as ir

from kanfif_edge.compiler.inspection.shapes import SMALL
from kanfif_edge.compiler.tensors import operands
from kanfif_edge.errors import InputError
from kanfif_edge.report.text import printable

_LARGEST_FILE = onnx.checker.MAXIMUM_PROTOBUF


def read_onnx(path: Path) -> tuple[ir.Model, list[str]]:
    """The model, and the files of external weights that cannot be read. Their tensors keep their shapes."""
    remedy = "Name an .onnx file, or a bundle folder."
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. {remedy}")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over 2 GiB, which no ONNX file is. {remedy}")
    try:
        model = ir.load(path, format="protobuf")
        _check_wiring(model)
        model.graph.sort()
        return model, _drop_unreadable_weights(model)
    except OSError:
        raise
    except Exception as error:  # protobuf, onnx_ir and NumPy each have their own for a damaged file
        cause = printable(error)[:160]
        raise InputError(f"{path} is not an ONNX model, or is damaged: {cause}. {remedy}") from None


def _check_wiring(model: ir.Model) -> None:
    if not len(model.graph):
        raise ValueError("it has no nodes")
    for node in model.graph.all_nodes():
        # protobuf gives bytes for a name that is not UTF-8.
        if any(isinstance(name, bytes) for name in (node.name, node.op_type, node.domain)):
            raise ValueError(f"the name of the node {node.name} is not text")
        for value in operands(node):
            if not (value.producer() or value.is_initializer() or value.is_graph_input()):
                raise ValueError(f"{node.name} reads {value.name}, which nothing writes")


def _drop_unreadable_weights(model: ir.Model) -> list[str]:
    weights = [value for graph in model.graphs() for value in graph.initializers.values()]
    for node in model.graph.all_nodes():
        if node.op_identifier() == ("", "Constant", "") and "sparse_value" not in node.attributes:
            value = node.outputs[0]
            value.const_value = ir.convenience.get_const_tensor(value)
            weights.append(value)
    unreadable = set()
    for value in weights:
        tensor = value.const_value
        assert tensor is not None
        value.shape, value.dtype = ir.Shape(tensor.shape.numpy()), tensor.dtype
        external = isinstance(tensor, ir.ExternalTensor)
        try:
            if external or tensor.size <= SMALL or not tensor.dtype.is_floating_point():
                tensor.numpy()  # an external one is only mapped
        except (OSError, ValueError):
            if not isinstance(tensor, ir.ExternalTensor):
                raise
            unreadable.add(str(tensor.location))
            value.const_value = None
            if producer := value.producer():
                producer.attributes.clear()
    return sorted(unreadable)
