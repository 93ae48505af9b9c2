"""Makes one form of the NPU's graph, and proves it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from kanfif_edge.ascend.chips import Chip, all_chips
from kanfif_edge.ascend.estimate import estimate
from kanfif_edge.bundle.manifest import Form, Tensor, errors_of
from kanfif_edge.compiler.forms import Plan
from kanfif_edge.compiler.inspection.kernels import predict_kernels
from kanfif_edge.compiler.lint import Finding, lint
from kanfif_edge.compiler.lowering import lower
from kanfif_edge.compiler.passes.fp16 import FP16, expand_hard_sigmoids, whole_number_nodes, with_fp16_inputs
from kanfif_edge.compiler.passes.near_ties import mark_near_ties
from kanfif_edge.compiler.passes.products import equalise_ranks, products_as_convolutions
from kanfif_edge.compiler.precision import Precision
from kanfif_edge.compiler.proof import Fp16Trial, Fp32Proof
from kanfif_edge.compiler.samples import Samples
from kanfif_edge.compiler.simulator import static_runner
from kanfif_edge.compiler.tensors import static_shape
from kanfif_edge.errors import CheckError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.tasks.agreement import Allowed


class Lowered(NamedTuple):
    """An FP32 graph that is not yet proved."""

    graph: ir.Model
    proof: Fp32Proof


class Proved(NamedTuple):
    form: Form
    trial: Fp16Trial
    fp32_graph: ir.Model  # with the inputs of `trial.graph`
    allowed: Allowed


def lower_for_npu(trained: TrainedModel, plan: Plan, examples: Samples) -> Lowered:
    proof = Fp32Proof(trained, examples)
    graph = lower(trained, plan.target, examples.feeds, plan.batch, proof.note)
    passes = {"hard-sigmoid": expand_hard_sigmoids}
    if plan.target.rewritten:
        passes["equal-ranks"] = equalise_ranks
    if plan.convolutions:
        passes["convolutions"] = products_as_convolutions
    for name, run in passes.items():
        graph = run(graph)
        proof.note(f"the pass {name}", graph)
    whole = [values.dtype.kind != "f" for values in examples.expected.values()]
    return Lowered(mark_near_ties(graph, whole, examples.feeds), proof)


def prove(
    trained: TrainedModel, plan: Plan, lowered: Lowered, examples: Samples, precision: Precision
) -> Proved:
    """Raises CheckError unless the graph equals the original in FP32, and then settles its FP16."""
    graph, task = lowered.graph, trained.task
    in_fp32 = lowered.proof.require(static_runner(graph, "sim"), precision.tolerances.fp32, "the NPU's graph")
    plain = Fp16Trial(task, graph, examples, whole_number_nodes(graph), plan.fp16_inputs)
    trial, allowed, refused, fp16_range = precision.settle(plain)
    halves = [str(value.name) for value in trial.graph.graph.inputs if value.dtype == FP16]
    kernels = predict_kernels(trial.graph)
    form = Form(
        name=plan.name,
        summary=plan.summary,
        inputs=[
            Tensor(name=name, shape=(plan.batch, *shape), dtype="float16" if name in halves else "float32")
            for name, shape in task.graph_inputs.items()
        ],
        outputs=[Tensor(name=name, shape=(plan.batch, *shape)) for name, shape in task.graph_outputs.items()],
        checks={
            name: errors_of(each) for name, each in {"sim-fp32": in_fp32, **trial.agreements(allowed)}.items()
        },
        keep_fp32=[str(node.name) for node in graph.graph if node.name in trial.keep_fp32],
        refused_chips=refused,
        fp16_range=fp16_range,
        estimated_ms={chip.soc: estimate(kernels, chip)[:2] for chip in all_chips()},
    )
    return Proved(form, trial, with_fp16_inputs(graph, halves) if halves else graph, allowed)


def require_clean_lint(graph: ir.Model, chips: Sequence[Chip]) -> list[str]:
    """Raises CheckError if a chip rejects the graph. Returns a warning for each other kind of finding."""
    kinds: dict[tuple[str, str], dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for chip in chips:
        findings = lint(graph, chip)
        rejected = [str(finding) for finding in findings if finding.verdict == "rejected"]
        if rejected:
            raise CheckError("\n  ".join([f"The {chip.soc} cannot run this graph:", *rejected[:10]]))
        for finding in findings:
            kinds[finding.operator, finding.verdict][chip.soc].append(finding)
    warnings = []
    for by_chip in kinds.values():
        first, *others = next(iter(by_chip.values()))
        count = len({finding.node for finding in others} - {first.node})
        more = f" So it is with {count} more of its kind." if count else ""
        warnings.append(f"On the {' and '.join(by_chip)}, {first}{more}")
    return warnings


def tensor_sizes(graph: ir.Model) -> list[int]:
    """The number of values in each tensor that a node writes."""
    return [math.prod(static_shape(value) or ()) for node in graph.graph for value in node.outputs]
