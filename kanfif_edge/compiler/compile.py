"""Compiles a trained model, proves the result, and only then publishes it."""

import logging
import math
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from kanfif_edge.ascend.chips import Chip, all_chips, find_chip
from kanfif_edge.bundle.folder import CPU_GRAPH, CURVES, NPU_GRAPH, NPU_GRAPH_FP32, Bundle, publish
from kanfif_edge.bundle.manifest import CPU_FORM, DEFAULT_FORM, Error, Graph, Manifest, Tensor, errors_of
from kanfif_edge.bundle.reference import Reference
from kanfif_edge.compiler.check_inputs import stored_samples, thinned
from kanfif_edge.compiler.lint import lint
from kanfif_edge.compiler.lowering import lower
from kanfif_edge.compiler.options import Options
from kanfif_edge.compiler.precision import keep_fewest_in_fp32
from kanfif_edge.compiler.proof import Fp16Trial, Prover, describe_miss
from kanfif_edge.compiler.rewrites.target import CPU, Target
from kanfif_edge.errors import CheckError, InputError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.kan.curves import largest_curves
from kanfif_edge.nets.reference import record_reference
from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session
from kanfif_edge.tasks.base import Arrays, Task, Tolerance

log = logging.getLogger(__name__)

_TOOLS = ("kanfif-edge", "torch", "onnx", "onnx-ir", "onnxscript", "onnxruntime", "numpy")
_CACHE_BYTES = 1 << 20
_SAMPLES_ALONE = 4


def compile_bundle(
    trained: TrainedModel,
    inputs: Arrays,
    path: Path,
    options: Options,
    approximation: dict[str, Error] | None = None,
) -> Bundle:
    """`inputs` are those to prove it on. `approximation` is an inexact step's error, to be recorded."""
    task = trained.task
    chips = [find_chip(options.soc)] if options.soc else list(all_chips())
    reference = record_reference(trained, inputs)
    prover = Prover(task, reference)
    tolerance = _tolerance(task, reference, options.tolerance)

    fp32_graph = lower(
        trained, Target(npu=True, pooling=options.pooling), prover.feeds, options.batch, _unchecked
    )
    _require_clean_lint(fp32_graph, chips)

    cpu_graph, any_batch = _cpu_graph(trained, prover.feeds)
    cpu_batch = _cpu_batch(fp32_graph, options.batch) if any_batch else 1
    cpu_bytes = _serialise(cpu_graph)
    session = open_session(cpu_bytes, 1)
    on_cpu = prover.measure(OnnxRunner(session, "cpu", cpu_batch, False), tolerance.fp32)
    # A model that mixes its samples agrees with itself in one large batch, but not on a sample alone.
    alone = Prover(task, _thinned(reference, _SAMPLES_ALONE)).measure(
        OnnxRunner(session, "cpu", 1, False), tolerance.fp32
    )
    trial = Fp16Trial(prover, fp32_graph, tolerance.fp16)
    if not trial.passed and not options.allow_fp32:
        raise CheckError(
            f"{trial.fault()}. No bundle was written. "
            "Check the ranges and the weights, raise --tolerance, or use --allow-fp32."
        )
    if miss := describe_miss(on_cpu) or describe_miss(alone):
        raise CheckError(
            f"The FP32 graph differs from the unconverted model: {miss}. No bundle was "
            "written. Check that the model is deterministic and treats each sample on its own."
        )
    refused: dict[str, str] = {}
    if not trial.passed:
        trial, refused = keep_fewest_in_fp32(trial, all_chips())

    manifest = Manifest(
        created=datetime.now(timezone.utc),
        task=task.record(),
        inputs=[
            Tensor(name=name, shape=(options.batch, *shape)) for name, shape in task.graph_inputs.items()
        ],
        outputs=[
            Tensor(name=name, shape=(options.batch, *shape)) for name, shape in task.graph_outputs.items()
        ],
        cpu_batch=cpu_batch,
        options=options.model_dump(),
        source_sha256=trained.source_sha256,
        synthetic=trained.synthetic,
        trained_on=list(trained.trained_on),
        tools={tool: version(tool) for tool in _TOOLS},
        reference_device=reference.origin.device,
        tolerance=tolerance,
        checks={device: errors_of(each) for device, each in {"cpu": on_cpu, **trial.agreements}.items()},
        approximation=approximation,
        keep_fp32=list(trial.keep_fp32),
        refused_chips=refused,
        graphs=[
            Graph(file=NPU_GRAPH, form=DEFAULT_FORM, precision="fp16", batch=options.batch),
            Graph(file=NPU_GRAPH_FP32, form=DEFAULT_FORM, precision="fp32", batch=options.batch),
            Graph(file=CPU_GRAPH, form=CPU_FORM, precision="fp32", batch=cpu_batch),
        ],
    )
    contents = {
        CPU_GRAPH: cpu_bytes,
        NPU_GRAPH: _serialise(trial.graph),
        NPU_GRAPH_FP32: _serialise(fp32_graph),
    }
    contents[CURVES] = largest_curves(trained.module).model_dump_json().encode()
    for reason in refused.values():
        log.warning("%s Use --device cpu, or convert with a larger --tolerance.", reason)
    return publish(path, manifest, contents, _thinned(reference, stored_samples(task)))


def _unchecked(stage: str, graph: ir.Model) -> None:
    """The finished graphs are compared below."""


def _thinned(reference: Reference, most: int) -> Reference:
    return Reference(thinned(reference.inputs, most), thinned(reference.outputs, most), reference.origin)


def _cpu_graph(trained: TrainedModel, feeds: list[np.ndarray]) -> tuple[ir.Model, bool]:
    """The graph, and whether it takes any number of samples."""
    try:
        return lower(trained, CPU, feeds, None, _unchecked), True
    except InputError:  # code such as len(x) ties a graph to one batch size
        return lower(trained, CPU, feeds, 1, _unchecked), False


def _tolerance(task: Task, reference: Reference, asked: float | None) -> Tolerance:
    default = task.tolerance(reference.outputs)
    if asked is None:
        return default
    # FP32's limit is its own rounding, so it loosens with a larger tolerance but never tightens.
    fp32 = {name: allowed * max(1, asked / default.fp16[name]) for name, allowed in default.fp32.items()}
    return Tolerance(fp32=fp32, fp16=dict.fromkeys(default.fp16, asked))


def _require_clean_lint(graph: ir.Model, chips: list[Chip]) -> None:
    for chip in chips:
        findings = lint(graph, chip)
        rejected = [str(finding) for finding in findings if finding.verdict == "rejected"]
        if rejected:
            raise CheckError("\n  ".join([f"The {chip.soc} cannot run this graph:", *rejected[:10]]))
        for finding in findings:
            log.warning("On the %s, %s", chip.soc, finding)


def _cpu_batch(graph: ir.Model, batch: int) -> int:
    """As many samples as keep the largest tensor in a core's cache, or a few to share the weights."""
    shapes = [value.shape for node in graph.graph for value in node.outputs if value.shape is not None]
    largest = 4 * max([batch, *(math.prod(shape.numpy()) for shape in shapes)]) // batch
    return max(1, _CACHE_BYTES // largest, min(4, 4 * _CACHE_BYTES // largest))


def _serialise(model: ir.Model) -> bytes:
    proto = ir.to_proto(model)
    proto.producer_name, proto.producer_version = "kanfif-edge", version("kanfif-edge")
    onnx.checker.check_model(proto)
    return proto.SerializeToString(deterministic=True)
