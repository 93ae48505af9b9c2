"""A model that arrives as a graph. It is proved against the file as it is, and lowered from a copy."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from kanfif_edge.compiler.export import finish
from kanfif_edge.compiler.passes.editing import Emitter, retype
from kanfif_edge.compiler.probing import tensors_in
from kanfif_edge.compiler.sources.batches import padded_to, with_batch, with_open_batch
from kanfif_edge.compiler.tensors import dimensions
from kanfif_edge.errors import InputError
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.nets.checkpoint import ExampleReader, TrainedModel
from kanfif_edge.nets.signature import Positional, example_tensors, task_of
from kanfif_edge.tasks.base import Task

log = logging.getLogger(__name__)

_GENERATED, _GENERATED_BYTES = 1024, 24 << 20
_FLOAT = ir.DataType.FLOAT


class GraphFile(NamedTuple):
    model: ir.Model  # in the exporter's opset, and FP32 wherever it is real
    run: Callable[[Sequence[np.ndarray]], Sequence[Any]]  # the file itself, in the order of `model`


class _Unconverted(nn.Module):
    """Runs the file on any number of samples, though it may take only `batch`."""

    def __init__(self, file: GraphFile, batch: int | None) -> None:
        super().__init__()
        self.run, self.batch = file.run, batch
        self.names = [str(value.name) for value in file.model.graph.outputs]

    def __deepcopy__(self, memo: Any) -> "_Unconverted":
        return self

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        count = len(inputs[0])
        size = self.batch or count
        rows = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
        parts = [self.run([each.cpu().numpy()[chosen] for each in inputs]) for chosen in rows]
        outputs = (
            np.concatenate(each)[:count] if np.shape(each[0])[:1] == (size,) else each[0]
            for each in zip(*parts)
        )
        return {name: torch.tensor(output) for name, output in zip(self.names, outputs)}


class GraphSource(Positional):
    """A module that runs the file, and that gives the graph in place of an export."""

    def __init__(self, file: GraphFile, batch: int | None, examples: Mapping[str, Tensor]) -> None:
        super().__init__(_Unconverted(file, batch), examples)
        self._graph, self._batch = file.model, batch

    def prepare(self, task: Task, examples: Sequence[Tensor]) -> None:
        """Gives the graph the task's signature and, where that leaves its answers alone, any batch size."""
        _exchange_floats(self._graph.graph, self.kept, task)
        if self._batch is None:
            return
        arrays = [each.float().numpy() for each in examples]
        feeds = [each[np.arange(5) % len(each)] for each in arrays]
        try:
            opened = with_open_batch(self._graph, self._batch, arrays)
            trial = with_batch(opened, None)
            actual = tensors_in(trial, trial.graph.outputs, feeds)
        except Exception:  # onnxruntime's errors share no narrower base
            actual = []
        expected = [each.numpy() for each in self(*map(torch.from_numpy, feeds))]
        if actual and all(map(_close, actual, expected)):
            self._graph, self._batch = opened, None
        elif self._batch > 1:
            log.warning(
                "The graph is tied to %d samples, so each call computes that many. "
                "Export it with a dynamic first axis, or from one sample, for speed.",
                self._batch,
            )

    def graph(self, task: Task, batch: int | None) -> ir.Model:
        """The graph for `batch` samples, or any number, in the form that `export` gives."""
        if self._batch is None:
            return finish(with_batch(self._graph, batch), task, batch)
        if batch is None or batch > self._batch:
            raise InputError(
                f"The graph is tied to batches of {self._batch}. Export it with a dynamic first axis, "
                "or use a smaller --batch."
            )
        return finish(with_batch(padded_to(self._graph, self._batch, batch), batch), task, batch)


def _close(actual: np.ndarray, expected: np.ndarray) -> bool:
    within = 1e-4 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max()
    return actual.shape == expected.shape and np.allclose(actual, expected, atol=within, equal_nan=True)


def adopt_graph(
    file: GraphFile, path: Path, example_inputs: Mapping[str, Any] | None, read_examples: ExampleReader | None
) -> TrainedModel:
    inputs = {str(value.name): value for value in file.model.graph.inputs}
    batches = {tuple(dimensions(value)[:1]) for value in inputs.values()}
    if len(batches) != 1 or () in batches:
        listed = ", ".join(f"{name} {value.shape}" for name, value in inputs.items()) or "none"
        raise InputError(
            f"The inputs of {path} ({listed}) do not share a first axis of samples. Export it with one."
        )
    ((batch,),) = batches
    shapes = {name: tuple(size for size in dimensions(value)[1:] if size) for name, value in inputs.items()}
    is_open = any(None in dimensions(value)[1:] for value in inputs.values())
    if example_inputs is None and read_examples is not None:
        example_inputs = read_examples(None if is_open else shapes)
    generated = example_inputs is None
    if example_inputs is None and (is_open or any(value.dtype != _FLOAT for value in inputs.values())):
        raise InputError(
            f"{path} takes integers or leaves a size open, so its inputs cannot be generated. "
            "Give typical ones with --data FILE."
        )
    examples = _typed(_noise(shapes) if example_inputs is None else example_inputs, inputs)
    source = GraphSource(file, batch, examples).eval()
    task = task_of(source, examples)
    if generated:
        log.warning(
            "Without --data, the conversion is proved on standard normal inputs, and FP16 devices flag "
            "samples beyond the range that held."
        )
        with torch.no_grad():
            outputs = source(*examples.values())
        usable = torch.stack([each.isfinite().reshape(len(each), -1).all(1) for each in outputs]).all(0)
        if usable.any():
            task.examples = {name: each[usable].numpy() for name, each in examples.items()}
    source.prepare(task, list(examples.values()))
    return TrainedModel(source, task, file_sha256(path))


def _noise(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    size = sum(4 * int(np.prod(shape)) for shape in shapes.values())
    rng, count = np.random.default_rng(0), int(np.clip(_GENERATED_BYTES // size, 16, _GENERATED))
    return {name: rng.standard_normal((count, *shape), np.float32) for name, shape in shapes.items()}


def _typed(given: Mapping[str, Any], inputs: Mapping[str, ir.Value]) -> dict[str, Tensor]:
    """In the graph's order and types. Exporters make up names, so an only input may be given as `x`."""
    if len(inputs) == 1 and not set(inputs) <= set(given) and (len(given) == 1 or "x" in given):
        given = dict.fromkeys(inputs, given.get("x", next(iter(given.values()))))
    if not set(inputs) <= set(given):
        raise InputError(
            f"The model takes {list(inputs)}, and the examples hold {list(given)}. Use its names."
        )
    tensors = example_tensors({name: given[name] for name in inputs})
    for name, value in inputs.items():
        tensor, sizes = tensors[name], dimensions(value)[1:]
        if len(sizes) != tensor.ndim - 1 or any(
            size not in (None, own) for size, own in zip(sizes, tensor.shape[1:])
        ):
            raise InputError(
                f"The examples of {name} have shape {tuple(tensor.shape)}, and the model takes {value.shape}."
            )
        assert value.dtype is not None
        tensors[name] = torch.from_numpy(tensor.numpy().astype(value.dtype.numpy()))
        if value.dtype != _FLOAT and (tensors[name] != tensor).any():
            raise InputError(
                f"The model takes {name} as {value.dtype}, which its examples do not fit. Mend them."
            )
    return tensors


def _exchange_floats(graph: ir.Graph, kept: Sequence[str], task: Task) -> None:
    """The graph's inputs and `kept` outputs become FP32, under the task's names."""
    outputs = [next(value for value in graph.outputs if value.name == name) for name in kept]
    graph.outputs.clear()
    before, after = Emitter(graph[0], tag="input_"), Emitter(graph[-1], after=True, tag="output_")
    for value in outputs:
        producer = value.producer()
        if value.dtype != _FLOAT or producer is None or value.is_graph_output():
            value = after("Cast", value, to=_FLOAT)
            retype(value, _FLOAT)
        graph.outputs.append(value)
    for value in outputs:
        if not value.is_graph_output() and not value.is_graph_input():
            value.name = f"{value.name}_typed"
    for value, name in zip(graph.outputs, task.graph_outputs):
        value.name = name
    for value, (name, shape) in zip(graph.inputs, task.graph_inputs.items()):
        value.name, value.shape = name, ir.Shape([dimensions(value)[0], *shape])
        if value.dtype != _FLOAT:
            uses, dtype = value.uses(), value.dtype
            typed = before("Cast", value, to=dtype)
            typed.type, typed.shape = value.type, value.shape
            retype(value, _FLOAT)
            for node, index in uses:
                node.replace_input_with(index, typed)
