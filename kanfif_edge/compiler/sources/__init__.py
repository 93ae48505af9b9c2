"""Every way in: a module, a checkpoint with or without its class, an ONNX file or a .pt2."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from kanfif_edge.errors import InputError
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.nets.checkpoint import ExampleReader, TrainedModel, load_trained
from kanfif_edge.nets.formats import ONNX, PT2, model_format
from kanfif_edge.nets.libraries.modules import adopt_module
from kanfif_edge.nets.libraries.unrecorded import require_own_outputs
from kanfif_edge.nets.libraries.user_class import restored_class
from kanfif_edge.nets.signature import example_tensors
from kanfif_edge.tasks.cyclone.ranges import Ranges

_NOT_INPUTS = ("output", "outputs", "y", "label", "labels", "target", "targets")


class Description(NamedTuple):
    """What the user says of a model, beyond what it records. Each is `convert`'s option of that name."""

    ranges: Ranges | None = None
    prefix: str | None = None
    library: str | None = None
    module: str | None = None
    example_inputs: Mapping[str, Any] | None = None

    def require_only(self, kind: str, *applying: str) -> None:
        for name, value in zip(self._fields, self):
            if value is not None and name not in applying:
                raise InputError(f"The option {name} does not apply to {kind}. Leave it out.")


@contextmanager
def open_source(
    source: Path | nn.Module, said: Description, read_examples: ExampleReader | None
) -> Iterator[TrainedModel]:
    if isinstance(source, nn.Module):
        said.require_only("a live module", "example_inputs")
        yield _with_examples(source, said, read_examples)
    elif (kind := model_format(source)) in (ONNX, PT2):
        from kanfif_edge.compiler.sources.graph_file import adopt_graph
        from kanfif_edge.compiler.sources.onnx_file import read_onnx_file
        from kanfif_edge.compiler.sources.pt2_file import read_pt2_file

        said.require_only(f"{source}, which holds a whole model", "example_inputs")
        graph = read_onnx_file(source) if kind == ONNX else read_pt2_file(source)
        yield adopt_graph(graph, source, said.example_inputs, read_examples)
    elif said.module is not None:
        said.require_only("a checkpoint with --module", "module", "prefix", "example_inputs")
        if said.example_inputs is None and read_examples is None:
            raise InputError("A class does not say what inputs it takes. Give typical ones with --data FILE.")
        with restored_class(said.module, source, said.prefix) as module:
            yield replace(_with_examples(module, said, read_examples), source_sha256=file_sha256(source))
    else:
        said.require_only("a checkpoint without --module", "ranges", "prefix", "library", "example_inputs")
        if said.example_inputs is not None:
            arrays = {name: each.numpy() for name, each in example_tensors(said.example_inputs).items()}
            read_examples = lambda shapes: arrays  # noqa: E731
        yield load_trained(source, said.ranges, said.prefix, said.library, read_examples)


def _with_examples(module: nn.Module, said: Description, read_examples: ExampleReader | None) -> TrainedModel:
    if said.example_inputs is not None or read_examples is None:
        return adopt_module(module, said.example_inputs)
    given = read_examples(None)
    wanted = _needed_by(module)
    arrays = {name: each for name, each in given.items() if name in wanted or name not in _NOT_INPUTS}
    if wanted and set(wanted) <= set(given):  # whatever else the file holds, such as labels by another name
        arrays = {
            name: each
            for name, each in arrays.items()
            if name in inspect.signature(module.forward).parameters
        }
    trained = _adopted(module, arrays)
    if "output" in given and "output" not in arrays:
        require_own_outputs(trained.module, list(arrays.values()), given["output"])
    return trained


def _adopted(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> TrainedModel:
    try:
        return adopt_module(module, arrays)
    except InputError as error:
        # A file's types need not be the model's: tables hold ids as reals, and arrays counts as integers.
        try:
            return adopt_module(module, {name: _other_type(array) for name, array in arrays.items()})
        except InputError:
            raise error from None


def _needed_by(module: nn.Module) -> list[str]:
    """The arguments that its `forward` needs."""
    parameters = inspect.signature(module.forward).parameters.values()
    return [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind == each.POSITIONAL_OR_KEYWORD
    ]


def _other_type(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "f":
        return array.astype(np.float32) if array.dtype.kind in "iub" else array
    return array.astype(np.int64) if np.isfinite(array).all() and (array == array.round()).all() else array
