"""Compiles a trained model, proves the result, and only then publishes it."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from kanfif_edge.ascend.chips import Chip, all_chips, find_chip
from kanfif_edge.bundle.folder import CURVES, STAGES, Bundle, graph_name, publish
from kanfif_edge.bundle.manifest import CPU_FORM, CPU_GRAPH, Error, Form, Graph, Manifest, errors_of
from kanfif_edge.bundle.reference import Reference
from kanfif_edge.bundle.stages import stages_bytes
from kanfif_edge.compiler.board_script import for_board_script
from kanfif_edge.compiler.check_inputs import require_telling, spread, stored_samples
from kanfif_edge.compiler.forms import Plan, default_plan, other_plans
from kanfif_edge.compiler.lowering import lower
from kanfif_edge.compiler.npu_graph import Proved, lower_for_npu, prove, require_clean_lint, tensor_sizes
from kanfif_edge.compiler.options import Options
from kanfif_edge.compiler.passes import RESPANNING
from kanfif_edge.compiler.passes.fp16 import LARGEST
from kanfif_edge.compiler.precision import Precision
from kanfif_edge.compiler.probes import Probes
from kanfif_edge.compiler.proof import SAMPLES_ALONE, Agreements, Fp32Proof
from kanfif_edge.compiler.rewrites.target import CPU, Target
from kanfif_edge.compiler.samples import Samples, decoded
from kanfif_edge.compiler.stages import record_stages
from kanfif_edge.compiler.tolerance import Tolerances, column_tolerances, fixed_tolerances, recorded
from kanfif_edge.errors import CheckError, InputError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.kan.curves import largest_curves
from kanfif_edge.nets.reference import record_reference
from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session
from kanfif_edge.tasks.agreement import Allowed
from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.tensor.task import TensorTask

log = logging.getLogger(__name__)

_TOOLS = ("kanfif-edge", "torch", "onnx", "onnx-ir", "onnxscript", "onnxruntime", "numpy")
_CACHE_BYTES = 1 << 20
_RESPANNED_SHARE = 0.2  # of the tolerance
_PROBED_VALUES = 30_000_000  # that a level's probes may compute


def compile_bundle(
    trained: TrainedModel,
    inputs: Arrays,
    path: Path,
    options: Options,
    approximation: dict[str, Error] | None = None,
) -> Bundle:
    """Writes a bundle that is proved on `inputs`. `approximation` is an inexact step's error, to record."""
    reference, curves = record_reference(trained, inputs), largest_curves(trained.module)
    if options.board_script:
        trained = for_board_script(trained)
    task, plan = trained.task, default_plan(options)
    examples = Samples(task.feeds(inputs), reference.outputs)
    chips = [find_chip(options.soc)] if options.soc else list(all_chips())

    lowered = lower_for_npu(trained, plan, examples)
    warnings = require_clean_lint(lowered.graph, chips)
    sizes = [size // plan.batch for size in tensor_sizes(lowered.graph)]
    tolerances, probes = _tolerances_and_probes(trained, examples, options.tolerance, sum(sizes))
    lowered.proof.require_independent_samples(tolerances.fp32)
    precision = Precision(tolerances, probes, chips, options.allow_fp32)
    default = prove(trained, plan, lowered, examples, precision)
    cpu_bytes, cpu_batch, on_cpu = _cpu_graph(trained, examples, tolerances.fp32, sizes)

    proved = [default]
    if options.all_forms:
        same_tolerance = replace(precision, tolerances=Tolerances(tolerances.fp32, [default.allowed], []))
        proved += _other_forms(trained, plan, default, same_tolerance, chips)
    contents = {CPU_GRAPH: cpu_bytes, CURVES: curves.model_dump_json().encode()}
    graphs = [Graph(file=CPU_GRAPH, form=CPU_FORM, precision="fp32", batch=cpu_batch)]
    for form, trial, fp32_graph, _ in proved:
        half = Graph(file=graph_name(form.name, "onnx"), form=form.name, precision="fp16", batch=form.batch)
        full = half.model_copy(update={"file": graph_name(form.name, "fp32.onnx"), "precision": "fp32"})
        graphs += [half, full]
        contents.update({half.file: _serialise(trial.graph), full.file: _serialise(fp32_graph)})
    known = _known_answers(default)
    first = list(examples[known[:1]].feeds)
    contents[STAGES] = stages_bytes(
        {each.form.name: record_stages(each.trial, each.form, first) for each in proved}
    )

    tolerance, column_tolerance = recorded(tolerances.fp32, default.allowed)
    manifest = Manifest(
        **default.form.model_dump(exclude={"name", "summary", "checks"}),
        created=datetime.fromtimestamp(
            float(os.environ.get("SOURCE_DATE_EPOCH") or time.time()), timezone.utc
        ),
        task=task.record(),
        cpu_batch=cpu_batch,
        options=options.model_dump(),
        source_sha256=trained.source_sha256,
        synthetic=trained.synthetic,
        trained_on=list(trained.trained_on),
        tools={tool: version(tool) for tool in _TOOLS},
        reference_device=reference.origin.device,
        tolerance=tolerance,
        column_tolerance=column_tolerance,
        checks={"cpu": errors_of(on_cpu), **default.form.checks},
        approximation=approximation,
        other_forms=[each.form for each in proved[1:]],
        graphs=graphs,
    )
    for warning in [*warnings, *_precision_warnings(default.form, chips)]:
        log.warning("%s", warning)
    if default.allowed is not tolerances.fp16[0]:
        is_slight = any(default.allowed is each for each in tolerances.fp16)
        log.log(
            logging.INFO if is_slight else logging.WARNING,
            "FP16 needs a wider tolerance for this model, up to %.2g times the usual: %s. To set it, give "
            "--tolerance.",
            max(np.max(default.allowed[name] / usual) for name, usual in tolerances.fp16[0].items()),
            ", ".join(f"{name} {allowed:.3g}" for name, allowed in tolerance.fp16.items()),
        )
    stored = {name: array[known] for name, array in inputs.items()}
    return publish(path, manifest, contents, Reference(stored, examples[known].expected, reference.origin))


def _tolerances_and_probes(
    trained: TrainedModel, examples: Samples, asked: float | None, work: int
) -> tuple[Tolerances, Probes | None]:
    """What to hold the graphs to. `work` is the number of values that one sample computes.

    A family checks its inputs and knows what its outputs mean. Of other models we know only the examples.
    """
    task = trained.task
    if not isinstance(task, TensorTask):
        return fixed_tolerances(task.tolerance(examples.expected), asked), None
    require_telling(examples)
    task.wide = tuple(name for name, feed in zip(task.inputs, examples.feeds) if np.abs(feed).max() > LARGEST)
    ids = [name for name, own in zip(task.graph_inputs, task.inputs) if own in task.integers]
    probes = Probes(trained, examples, int(np.clip(_PROBED_VALUES // max(1, work), 24, 512)), ids)
    return column_tolerances(trained, examples, probes.at(1), asked), probes


def _cpu_graph(
    trained: TrainedModel, examples: Samples, allowed: Allowed, sizes: Sequence[int], target: Target = CPU
) -> tuple[bytes, int, Agreements]:
    """The proved graph, the samples to run at a time, and its errors. `sizes` are one sample's tensors'."""
    proof = Fp32Proof(trained, examples)
    # As many samples as keep the largest tensor in a core's cache, or a few to share the weights.
    largest = 4 * max([1, *sizes])
    batch = max(1, _CACHE_BYTES // largest, min(4, 4 * _CACHE_BYTES // largest))
    try:
        graph = lower(trained, target, examples.feeds, None, proof.note)
    except InputError:  # code such as len(x) ties a graph to one batch size
        graph, batch = lower(trained, target, examples.feeds, 1, proof.note), 1
    content = _serialise(graph)
    session = open_session(content, 1)
    runner = OnnxRunner(session, "cpu", batch, False)
    # Only the examples show whether a basis's input stays so small that other polynomials would cancel.
    with_margin = {name: each * _RESPANNED_SHARE for name, each in allowed.items()}
    if proof.has_stage(f"the pass {RESPANNING}") and not proof.holds(runner, with_margin):
        return _cpu_graph(trained, examples, allowed, sizes, target._replace(respanned=False))
    alone = Fp32Proof(trained, examples[:SAMPLES_ALONE])
    agreements = proof.require(runner, allowed, "the CPU's graph")
    alone.require(OnnxRunner(session, "cpu", 1, False), allowed, "the CPU's graph on one sample")
    return content, batch, agreements


def _other_forms(
    trained: TrainedModel, first: Plan, default: Proved, precision: Precision, chips: Sequence[Chip]
) -> Iterator[Proved]:
    """The other forms that differ from every earlier one and pass the same proof."""
    examples, seen = default.trial.examples, {(_serialise(default.fp32_graph), False)}
    plans = other_plans(first, trained.lowerable or trained.module)
    for number, plan in enumerate(plans, 1):
        log.info("Proving form %d of %d: %s.", number, len(plans), plan.name)
        try:
            lowered = lower_for_npu(trained, plan, examples)
            identity = (_serialise(lowered.graph), plan.fp16_inputs)
            if identity in seen:
                continue
            seen.add(identity)
            require_clean_lint(lowered.graph, chips)
            proved = prove(trained, plan, lowered, examples, precision)
            refused = proved.form.refused_chips
            if all(chip.soc in refused for chip in chips):
                raise CheckError(refused[chips[0].soc])
        except (CheckError, InputError) as error:
            log.warning("The form %s is left out. %s", plan.name, str(error).partition(" No bundle")[0])
        else:
            if not plan.fp16_inputs or proved.form.inputs != default.form.inputs:
                yield proved


def _known_answers(proved: Proved) -> np.ndarray:
    """The examples to store. A near tie is not among them, since a sound device may decide it either way."""
    trial = proved.trial
    rows = np.arange(len(trial.examples))
    if any(values.dtype.kind != "f" for values in trial.examples.expected.values()):
        flags = decoded(trial.task, trial.run("sim", trial.examples)).flags
        rows = np.array([row for row in rows if not flags[row]] or rows)
    return rows[spread(len(rows), stored_samples(trial.task))]


def _precision_warnings(form: Form, chips: Sequence[Chip]) -> Iterator[str]:
    """One for each family of chips that the user may have, or one for them all."""
    by_family = {chip.family: chip.soc for chip in reversed(chips) if chip.soc in form.refused_chips}
    socs, remedy = sorted(by_family.values()), "There, use --device cpu, or convert with a larger --tolerance"
    if len(chips) > 1 and all(chip.soc in form.refused_chips for chip in chips):
        yield f"{form.refused_chips[socs[-1]]} Nor can any other chip. {remedy}."
        return
    for soc in socs:
        or_soc = f" or with --soc {soc}, which widens it" if len(chips) > 1 and form.fp16_range else ""
        yield f"{form.refused_chips[soc]} {remedy}{or_soc}."


def _serialise(model: ir.Model) -> bytes:
    proto = ir.to_proto(model)
    proto.producer_name, proto.producer_version = "kanfif-edge", version("kanfif-edge")
    onnx.checker.check_model(proto)
    return proto.SerializeToString(deterministic=True)
