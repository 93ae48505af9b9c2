"""Fixes the sizes that an ONNX file leaves open."""

import re
from collections.abc import Iterable

import onnx_ir as ir

from kanfif_edge.compiler.tensors import dimensions
from kanfif_edge.errors import InputError

_SIZES = re.compile(r"\s*[1-9][0-9]{0,8}\s*(,\s*[1-9][0-9]{0,8}\s*)*")


def fix_input_shapes(model: ir.Model, options: Iterable[str]) -> None:
    """Each option is as for ATC's --input_shape: `a:1,3,8,8;b:1,4`. A name may itself hold colons."""
    inputs = {str(value.name): value for value in model.graph.inputs if not value.is_initializer()}
    given: dict[str, list[int]] = {}
    for entry in filter(str.strip, ";".join(options).split(";")):
        name, colon, sizes = entry.rpartition(":")
        name = name if name in inputs else name.strip()
        if not colon or not _SIZES.fullmatch(sizes):
            raise InputError(
                f"--input-shape {entry!r} is not a name, a colon and positive sizes, such as "
                f"{next(iter(inputs), 'image')}:1,3,224,224."
            )
        if name not in inputs:
            raise InputError(f"The model has no input {name!r}. Its inputs are {', '.join(inputs)}.")
        shape, declared = [int(size) for size in sizes.split(",")], inputs[name].shape
        if declared is not None and len(declared) != len(shape):
            raise InputError(f"The input {name} has the shape {declared}. Give it {len(declared)} sizes.")
        if given.setdefault(name, shape) != shape:
            raise InputError(f"--input-shape gives {name} two shapes. Give it one.")
        # The first size is a batch, which any model may be asked to change; weights depend on the others.
        if any(fixed not in (None, size) for fixed, size in zip(dimensions(inputs[name])[1:], shape[1:])):
            raise InputError(
                f"--input-shape {entry.strip()} contradicts the model, which fixes {name} as {declared}. "
                "Keep the fixed sizes, in that order, or export the model with them open."
            )
        inputs[name].shape = ir.Shape(shape)


def assume_batch_of_one(model: ir.Model) -> list[str]:
    """Fixes each input's first size, where that is open. Returns the inputs' names."""
    inputs = [value for value in model.graph.inputs if dimensions(value)[:1] == [None]]
    for value in inputs:
        value.shape = ir.Shape([1, *dimensions(value)[1:]])
    return [str(value.name) for value in inputs]
